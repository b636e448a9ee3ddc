//! Serves gRPC services beside health and reflection until the process is told to stop.

use std::{convert::Infallible, io, net::SocketAddr, time::Duration};

use hyper_util::rt::TokioIo;
use tokio::{io::DuplexStream, sync::mpsc, task::JoinSet};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    body::Body,
    codegen::http::Request,
    server::NamedService,
    service::Routes,
    transport::{self, Channel, Endpoint, Uri},
};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::Service;
use tower_http::trace::{DefaultOnFailure, TraceLayer};
use tracing::Level;

use crate::{
    Drain, Health, ListenOptions, admin,
    dial::{PING_INTERVAL, PING_TIMEOUT},
    listen::Listener,
};

/// How long calls in flight may take to finish once draining has started.
const DRAIN_DEADLINE: Duration = Duration::from_secs(3);
/// With a bound, one connection cannot hold unbounded memory in streams.
const STREAMS_PER_CONNECTION: u32 = 1024;
const IN_PROCESS_BUFFER_BYTES: usize = 64 << 10;

/// Why a server could not start, or stopped by itself.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The address is open to other hosts, and nothing would protect it.
    #[error(
        "refusing to listen on {0}, which is not loopback: anyone who can connect could do anything. \
         Listen on 127.0.0.1, or pass --insecure if the network keeps others out"
    )]
    Exposed(SocketAddr),
    /// The address could not be bound.
    #[error("cannot listen on {address}")]
    Bind {
        /// The address.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// Signal handlers could not be installed.
    #[error("cannot handle signals")]
    Signals(#[source] io::Error),
    /// The API's descriptors could not be read.
    #[error("cannot set up reflection")]
    Reflection(#[from] tonic_reflection::server::Error),
    /// The transport failed.
    #[error("the server failed")]
    Transport(#[from] transport::Error),
}

/// A gRPC server whose ports are bound, and which does not answer yet.
#[derive(Debug)]
pub struct Server {
    main: Listener,
    admin: Option<Listener>,
    dial_in_process: mpsc::Sender<DuplexStream>,
    in_process: mpsc::Receiver<DuplexStream>,
    routes: Routes,
    services: Vec<&'static str>,
    health: Health,
    drain: Drain,
}

impl Server {
    /// Binds the ports, and arranges to drain on SIGTERM or SIGINT.
    pub async fn bind<const PORT: u16>(options: &ListenOptions<PORT>) -> Result<Self, ServeError> {
        let (main, admin) = options.bind().await?;
        let drain = Drain::default();
        drain.start_on_signal().map_err(ServeError::Signals)?;
        let (dial_in_process, in_process) = mpsc::channel(1);
        Ok(Self {
            main,
            admin,
            dial_in_process,
            in_process,
            routes: Routes::default(),
            services: Vec::new(),
            health: Health::default(),
            drain,
        })
    }

    /// The main port's address.
    pub fn address(&self) -> SocketAddr {
        self.main.address
    }

    /// The server's readiness.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The signal that the server is stopping. Every long-lived stream must end on it.
    pub fn drain(&self) -> &Drain {
        &self.drain
    }

    /// A channel to this server that needs no socket, for services in the same process.
    pub fn in_process_channel(&self) -> Channel {
        let dial = self.dial_in_process.clone();
        let connect = tower::service_fn(move |_: Uri| {
            let dial = dial.clone();
            async move {
                let (client, server) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
                dial.send(server).await.map_err(|_| io::Error::other("the server has stopped"))?;
                Ok::<_, io::Error>(TokioIo::new(client))
            }
        });
        Endpoint::from_static("http://in-process").connect_with_connector_lazy(connect)
    }

    /// Adds a gRPC service.
    pub fn add<S>(&mut self, service: S)
    where
        S: Service<Request<Body>, Error = Infallible>
            + NamedService
            + Clone
            + Send
            + Sync
            + 'static,
        S::Response: axum::response::IntoResponse,
        S::Future: Send + 'static,
    {
        self.services.push(S::NAME);
        self.routes = std::mem::take(&mut self.routes).add_service(service);
    }

    /// Serves until draining has started and calls have finished.
    pub async fn serve(self) -> Result<(), ServeError> {
        self.serve_after(std::future::ready(())).await
    }

    /// As [`Self::serve`], but connections to the main port wait until `open` has resolved.
    /// The in-process channel and the admin port answer from the start.
    pub async fn serve_after(self, open: impl Future<Output = ()>) -> Result<(), ServeError> {
        let Self { main, admin, in_process, routes, services, health, drain, .. } = self;
        let reporter = HealthReporter::new();
        let grpc_health = HealthServer::new(HealthService::from_health_reporter(reporter.clone()));
        let routes = with_reflection(routes.add_service(grpc_health.clone()), &services)?;
        let mut changes = health.changes();
        let starting = health.pending("starting");
        health.report(&reporter, &services).await;

        // These answer until the main port has drained, and end when the set is dropped.
        let mut side_servers = JoinSet::new();
        let in_process = ReceiverStream::new(in_process).map(Ok::<_, io::Error>);
        side_servers.spawn(builder().serve_with_incoming(routes.clone(), in_process));
        if let Some(admin) = admin {
            tracing::info!("admin port on {}", admin.address);
            let routes = admin::routes(Routes::new(grpc_health), health.clone());
            let builder = builder().accept_http1(true);
            side_servers.spawn(builder.serve_with_incoming(routes, admin.incoming()));
        }

        let serve_main = async {
            tokio::select! {
                () = open => drop(starting),
                () = drain.started() => return Ok(()),
            }
            health.report(&reporter, &services).await;
            tracing::info!("listening on {}", main.address);
            builder()
                .layer(
                    // Most failed calls are the caller's mistake, and the caller is told.
                    TraceLayer::new_for_grpc()
                        .on_failure(DefaultOnFailure::new().level(Level::DEBUG)),
                )
                .serve_with_incoming_shutdown(routes, main.incoming(), drain.started())
                .await
        };
        let report_health = async {
            while changes.changed().await.is_ok() {
                health.report(&reporter, &services).await;
            }
        };
        let drain_deadline = async {
            drain.started().await;
            let _draining = health.pending("draining");
            tokio::time::sleep(DRAIN_DEADLINE).await;
        };
        tokio::select! {
            served = serve_main => Ok(served?),
            () = report_health => Ok(()),
            () = drain_deadline => Ok(()),
        }
    }
}

fn builder() -> transport::Server {
    transport::Server::builder()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// Adds both versions of reflection, since older clients know only v1alpha. They list `services`
/// and health, and not the rest of the API, which this server may not have.
fn with_reflection(routes: Routes, services: &[&'static str]) -> Result<Routes, ServeError> {
    let builder = || {
        let descriptors = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(readyline_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // So that clients can decode the details of an error.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(HealthServer::<HealthService>::NAME);
        services.iter().fold(descriptors, |builder, name| builder.with_service_name(*name))
    };
    Ok(routes.add_service(builder().build_v1()?).add_service(builder().build_v1alpha()?))
}

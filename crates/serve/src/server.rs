//! Serves gRPC services beside health and reflection until the process is told to stop.

use std::{
    convert::Infallible, io, net::SocketAddr, num::NonZeroU32, path::PathBuf, sync::Arc,
    time::Duration,
};

use hyper_util::rt::TokioIo;
use tokio::{io::DuplexStream, sync::mpsc, task::JoinSet};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{
    body::Body,
    codegen::http::Request,
    server::NamedService,
    service::Routes,
    transport::{self, Endpoint, Uri},
};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::Service;

use crate::{
    accept,
    access::{Admission, Guard, LimitOptions},
    admin,
    dial::{Channel, PING_INTERVAL, PING_TIMEOUT},
    drain::Drain,
    error::ServeError,
    health::{Health, OpenHealth},
    listen::{ListenOptions, Listener},
    reload::Reloaded,
    telemetry,
    tls::Tls,
};

/// How long calls in flight may take to finish once draining has started.
const DRAIN_DEADLINE: Duration = Duration::from_secs(3);
/// With a bound, one connection cannot hold unbounded memory in streams.
const STREAMS_PER_CONNECTION: u32 = 1024;
/// How often files are read again, and open streams are checked.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A request holds the name of a file or a symbol.
const REFLECTION_REQUEST_BYTES: usize = 4 << 10;
const IN_PROCESS_BUFFER_BYTES: usize = 64 << 10;

/// A gRPC server whose ports are bound, and which does not answer yet.
pub struct Server {
    main: Listener,
    admin: Option<Listener>,
    webhook: Option<(Listener, Arc<Reloaded<Tls>>, axum::Router)>,
    dial_in_process: mpsc::Sender<DuplexStream>,
    in_process: mpsc::Receiver<DuplexStream>,
    routes: Routes,
    services: Vec<&'static str>,
    health: Health,
    tls: Option<Arc<Reloaded<Tls>>>,
    guard: Option<Arc<Guard>>,
    limits: LimitOptions,
    /// Starts on the signal, and `drain` once health has said so.
    stopping: Drain,
    drain: Drain,
}

impl Server {
    /// Binds the ports, and arranges to drain on SIGTERM or SIGINT.
    pub async fn bind<const PORT: u16>(options: &ListenOptions<PORT>) -> Result<Self, ServeError> {
        let (main, admin) = options.bind().await?;
        let ListenOptions { access, limits, .. } = options;
        let tls = match access.tls_cert.clone().zip(access.tls_key.clone()) {
            Some((chain, key)) => Some(Arc::new(Tls::load(chain, key, access.client_ca.clone())?)),
            None => None,
        };
        let guard = match &access.roles {
            Some(roles) => Some(Arc::new(Guard::new(roles, access, limits, tls.clone()).await?)),
            None => None,
        };
        let stopping = Drain::default();
        stopping.start_on_signal().map_err(ServeError::Signals)?;
        let (dial_in_process, in_process) = mpsc::channel(1);
        Ok(Self {
            main,
            admin,
            webhook: None,
            dial_in_process,
            in_process,
            routes: Routes::default(),
            services: Vec::new(),
            health: Health::default(),
            tls,
            guard,
            limits: limits.clone(),
            stopping,
            drain: Drain::default(),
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

    /// A channel to this server that needs no socket, for services in the same process. Its
    /// calls need no identity.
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
        Endpoint::from_static("http://in-process").connect_with_connector_lazy(connect).into()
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

    /// Binds a further port, which serves `routes` over TLS to anyone. The API server presents no
    /// identity to a webhook unless it is specially set up to.
    pub async fn add_webhook(
        &mut self,
        address: SocketAddr,
        chain: PathBuf,
        key: PathBuf,
        routes: axum::Router,
    ) -> Result<(), ServeError> {
        let tls = Arc::new(Tls::load_for_https(chain, key)?);
        self.webhook = Some((Listener::bind(address).await?, tls, routes));
        Ok(())
    }

    /// Serves until draining has started and calls have finished.
    pub async fn serve(self) -> Result<(), ServeError> {
        self.serve_after(std::future::ready(())).await
    }

    /// As [`Self::serve`], but connections to the main port wait until `open` has resolved.
    /// The in-process channel and the admin port answer from the start.
    pub async fn serve_after(self, open: impl Future<Output = ()>) -> Result<(), ServeError> {
        let Self { main, admin, in_process, routes, services, health, drain, .. } = self;
        let Self { tls, guard, limits, stopping, webhook, .. } = self;
        let max_connections = NonZeroU32::new(limits.max_connections);
        let reporter = HealthReporter::new();
        let grpc_health = OpenHealth::server(reporter.clone());
        let routes = with_reflection(routes.add_service(grpc_health.clone()), &services)?;
        let admission = |guard| Admission {
            routes: routes.clone(),
            guard,
            call_timeout: limits.call_timeout,
            drain: drain.clone(),
        };
        let mut changes = health.changes();
        let starting = health.pending("starting");
        telemetry::observe_readiness(&health, &services);
        health.report(&reporter, &services).await;

        // These answer until the main port has drained, and end when the set is dropped.
        let mut side_servers = JoinSet::new();
        let in_process = ReceiverStream::new(in_process).map(Ok::<_, io::Error>);
        side_servers.spawn(
            builder().layer(telemetry::layer()).serve_with_incoming(admission(None), in_process),
        );
        if let Some(admin) = admin {
            tracing::info!("admin port on {}", admin.address);
            let routes = admin::routes(Routes::new(grpc_health), health.clone());
            let builder = builder().accept_http1(true);
            let incoming = accept::connections(admin, None, max_connections);
            side_servers.spawn(builder.serve_with_incoming(routes, incoming));
        }
        let mut certificates: Vec<Arc<Reloaded<Tls>>> = tls.iter().cloned().collect();
        if let Some((listener, tls, routes)) = webhook {
            tracing::info!("webhook port on {}", listener.address);
            certificates.push(tls.clone());
            let incoming = accept::connections(listener, Some(tls), max_connections);
            side_servers.spawn(
                builder().accept_http1(true).serve_with_incoming(Routes::from(routes), incoming),
            );
        }

        let serve_main = async {
            tokio::select! {
                () = open => drop(starting),
                () = drain.started() => return Ok(()),
            }
            health.report(&reporter, &services).await;
            tracing::info!("listening on {}", main.address);
            let incoming = accept::connections(main, tls.clone(), max_connections);
            builder()
                .layer(telemetry::layer())
                .serve_with_incoming_shutdown(admission(guard.clone()), incoming, drain.started())
                .await
        };
        let report_health = async {
            while changes.changed().await.is_ok() {
                health.report(&reporter, &services).await;
            }
        };
        let stop = async {
            stopping.started().await;
            let _draining = health.pending("draining");
            health.report(&reporter, &services).await;
            tokio::time::sleep(limits.shutdown_delay).await;
            drain.start();
            tokio::time::sleep(DRAIN_DEADLINE).await;
        };
        tokio::select! {
            served = serve_main => Ok(served?),
            () = report_health => Ok(()),
            () = stop => Ok(()),
            died = sweep(certificates, guard.clone()) => Err(died),
        }
    }
}

/// Takes up rotated files, and ends the streams that have lost their right.
async fn sweep(tls: Vec<Arc<Reloaded<Tls>>>, guard: Option<Arc<Guard>>) -> ServeError {
    if tls.is_empty() && guard.is_none() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let (tls, guard) = (tls.clone(), guard.clone());
        let once = move || {
            tls.iter().for_each(|tls| _ = tls.refresh());
            guard.iter().for_each(|guard| guard.sweep());
        };
        if tokio::task::spawn_blocking(once).await.is_err() {
            return ServeError::SweepDied;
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
        // Envoy's descriptors are not at hand, and tools fail on a service that has none.
        let described = services.iter().filter(|name| name.starts_with("readyline."));
        described.fold(descriptors, |builder, name| builder.with_service_name(*name))
    };
    let v1 = builder().build_v1()?.max_decoding_message_size(REFLECTION_REQUEST_BYTES);
    let v1alpha = builder().build_v1alpha()?.max_decoding_message_size(REFLECTION_REQUEST_BYTES);
    Ok(routes.add_service(v1).add_service(v1alpha))
}

//! Probes starting backends and streams their readiness to routers.
//!
//! ```text
//! source: Pods, the store  --events-->  driver  <-->  core (no I/O)
//!                                      /   |   \
//!                              registry  probe  outlet: hub --> one stream for each router
//! ```
//!
//! This crate serves Readyline's own binaries. Routers link `readyline-client`.

mod clock;
mod driver;
mod kubernetes;
mod lost_node_options;
mod options;
mod outlet;
mod plan_traces;
mod probe;
mod problems;
mod program;
mod registry;
mod retries;
mod source;
mod tasks;
mod telemetry;

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use readyline_serve::{Channel, DeclaredCidrs, Drain, Health, Server};
use readyline_tracker_core::{Budgets, FIRST_LIST, FIRST_SYNC, LostNodesMode, Sources, Tracker};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    clock::Clock,
    driver::{Driver, Work},
    kubernetes::{ApiServer, each_or_all},
    outlet::{
        Ads, Hub, PodWriter, QUESTION_QUEUE, SendBudget, Service, SliceWriter, warn_without_right,
    },
    probe::{Heartbeats, PathService, Prober},
    problems::Problems,
    registry::{Registrations, Registry, STARTUP_QUEUE},
    source::{
        INPUT_QUEUE, Resumptions, StoreSource,
        pods::{Feed, FeedContext, NamespaceFeeds, Pods, Selection},
    },
    telemetry::Telemetry,
};
pub use crate::{options::TrackerOptions, program::main};

/// Why the tracker could not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrackerError {
    /// The probers' TLS settings were refused.
    #[error("cannot set up TLS for probes")]
    Tls(#[from] rustls::Error),
    /// There is neither a usable kubeconfig nor a cluster around the process.
    #[error("--kubernetes found no cluster; name a kubeconfig in KUBECONFIG")]
    Cluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The system refused a thread, or what it needs to wait on sockets.
    #[error("cannot start the thread that sends heartbeats")]
    Heartbeats(#[source] std::io::Error),
    /// A task ended that the tracker cannot do without.
    #[error("an essential task of the tracker died")]
    TaskDied,
}

/// A tracker that is attached to a server, and does nothing until it is run.
pub struct BackendTracker {
    tasks: Vec<BoxFuture<'static, ()>>,
    slice_writer: Option<SliceWriter>,
    hub: Hub,
    drain: Drain,
    /// Not ready until the first sync from the store, whether or not the server waits for that.
    store_health: Health,
}

impl BackendTracker {
    /// Adds the gRPC service to `server`, which is not ready until the first list of Pods or,
    /// without `--kubernetes`, the first sync from `store`.
    pub async fn add_to(
        server: &mut Server,
        options: &TrackerOptions,
        store: Channel,
        cidrs: DeclaredCidrs,
    ) -> Result<Self, TrackerError> {
        let (clock, namespaces) = (Clock::start(), options.namespaces());
        let (inputs, received) = mpsc::channel(INPUT_QUEUE);
        let cluster = match options.kubernetes {
            true => Some(ApiServer::infer().await.map_err(|e| TrackerError::Cluster(e.into()))?),
            false => None,
        };
        let mut selections = Selection::permanent(options.pods, &namespaces, options.knative);
        selections.retain(|_| cluster.is_some());

        let watched = selections.iter().map(|selection| selection.namespace.clone());
        let watches_namespaces = cluster.is_some() && options.pods == Pods::Namespaces;
        let mut sources = Sources::new(namespaces.clone(), watched, !cidrs.is_empty(), clock.now());
        if watches_namespaces {
            sources = sources.with_namespace_watch(clock.now());
        }
        let send_budget = SendBudget::of_mib(options.send_budget_mib);
        let hub = Hub::with_budget(Arc::new(sources.clone()), send_budget.clone());
        let problems = Problems::default();
        let slice_writer =
            (cluster.clone().filter(|_| options.slices.endpoint_slices)).map(|cluster| {
                SliceWriter::new(&options.slices, &namespaces, hub.clone(), cluster, &problems)
            });
        let (ask, questions) = mpsc::channel(QUESTION_QUEUE);
        let service =
            Service::new(hub.clone(), ask, problems.clone(), clock, options.nudge_kubelet);
        server.add(service.into_server());
        let prober = Arc::new(Prober::new()?);
        server.add(PathService::server(hub.clone(), prober.clone()));
        let ads = Ads::new(hub.clone());
        let xds_task_died = ads.task_died();
        server.add(ads.into_server());

        let store_health =
            if cluster.is_none() { server.health().clone() } else { Health::default() };
        let first_list = cluster.is_some().then(|| server.health().pending(FIRST_LIST));
        let first_sync = Some(store_health.pending(FIRST_SYNC));

        let (registry, (startups, to_record)) =
            (Registry::new(store.clone()), mpsc::channel(STARTUP_QUEUE));
        let budgets = Budgets::new(options.refused_budget, options.request_budget);
        let resumptions = Resumptions::default();
        let (lost_nodes, marks) =
            (options.lost.settings(), options.lost.mode() == Some(LostNodesMode::Mark));
        announce(options);
        let driver = Driver {
            tracker: Tracker::new(sources, budgets, options.early_routing.into())
                .nudging(options.nudge_kubelet)
                .watching_nodes(lost_nodes),
            clock,
            hub: hub.clone(),
            prober,
            registrations: Registrations::new(registry.clone()),
            nudger: (cluster.clone().filter(|_| options.nudge_kubelet))
                .map(|cluster| PodWriter::new(cluster, options.nudge_writes)),
            marker: (cluster.clone().filter(|_| marks))
                .map(|cluster| PodWriter::new(cluster, options.lost.mark_writes)),
            heartbeats: (lost_nodes.map(|_| Heartbeats::start()).transpose())
                .map_err(TrackerError::Heartbeats)?,
            startups,
            first_list,
            first_sync,
            resumptions: resumptions.clone(),
            telemetry: Telemetry::new(options, hub.clone(), problems.clone(), clock),
            work: Work::default(),
        };
        let mut tasks = vec![
            driver.run(received, questions).boxed(),
            send_budget.run().boxed(),
            xds_task_died.boxed(),
            registry.record(to_record, clock).boxed(),
            StoreSource::new(
                store,
                cidrs,
                namespaces.clone(),
                clock,
                inputs.clone(),
                resumptions.clone(),
            )
            .run()
            .boxed(),
        ];
        if let Some(server) = cluster {
            for namespace in each_or_all(&namespaces).filter(|_| marks) {
                tokio::spawn(warn_without_right(server.clone(), namespace));
            }
            let context =
                FeedContext { server, clock, inputs, resumptions, problems, needs_versions: marks };
            if watches_namespaces {
                let feeds = NamespaceFeeds {
                    context: context.clone(),
                    allowed: namespaces,
                    knative: options.knative,
                    first_id: selections.len(),
                };
                tasks.push(feeds.run().boxed());
            }
            tasks.extend(
                selections
                    .into_iter()
                    .enumerate()
                    .map(|(id, selection)| Feed::new(id, selection, context.clone()).run().boxed()),
            );
        }
        Ok(Self { tasks, slice_writer, hub, drain: server.drain().clone(), store_health })
    }

    /// Resolves once the running tracker has all that was in the store when it started.
    pub fn first_sync(&self) -> impl Future<Output = ()> + Send + use<> {
        self.store_health.done(FIRST_SYNC)
    }

    /// Tracks backends until the server drains, then ends every router's stream.
    pub async fn run(self) -> Result<(), TrackerError> {
        let mut tasks: JoinSet<()> = self.tasks.into_iter().collect();
        let mut writer: JoinSet<()> =
            self.slice_writer.into_iter().map(|writer| writer.run(self.drain.clone())).collect();
        let outcome = tokio::select! {
            biased;
            () = self.drain.started() => Ok(()),
            _ = tasks.join_next() => Err(TrackerError::TaskDied),
            Some(_) = writer.join_next() => Err(TrackerError::TaskDied),
        };
        self.hub.drain();
        if outcome.is_ok() {
            // It is releasing its Lease.
            writer.join_next().await;
        }
        outcome
    }
}

/// Logs what the tracker does beyond reading.
fn announce(options: &TrackerOptions) {
    if options.nudge_kubelet {
        tracing::info!("nudging kubelets, at most {} times a second", options.nudge_writes);
    }
    if let Some(settings) = options.lost.settings() {
        let after = humantime::format_duration(settings.lost_after);
        let what = match settings.mode {
            LostNodesMode::Observe => "reported",
            LostNodesMode::Withdraw => "withdrawn",
            LostNodesMode::Mark => "withdrawn and marked not Ready",
        };
        tracing::info!(
            "sending heartbeats; the Pods of a node that is silent for {after} are {what}"
        );
    }
}

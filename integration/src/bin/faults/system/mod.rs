//! The processes under test, with a proxy on every link between them, and how faults are injected.

mod proxy;
mod service;

use std::{fs, net::SocketAddr, path::Path};

use readyline_integration::{
    Launcher, Postgres,
    cluster::{Cluster, ControlPlane, Kubelet},
    free_address,
};
use rustix::process::Signal;
use tokio::sync::{Mutex, MutexGuard};

use self::{proxy::Proxy, service::Service};
use crate::{
    history::{Event, History},
    schedule::{Fault, Kind, Target},
};

/// Any pace shows whether a backend is routed too soon, and the default one takes a debug build a
/// large share of a core.
const SLOW_PROBES: &str = "--refused-budget 40 --request-budget 20";

pub(crate) struct System {
    pub(crate) kubelet: Kubelet,
    pub(crate) client: kube::Client,
    /// A fault holds its target's lock.
    parts: Vec<(Target, Mutex<Part>)>,
    links: Links,
    history: History,
}

enum Part {
    Service(Box<Service>),
    Postgres(Postgres),
    ApiServer(Box<ControlPlane>),
}

struct Links {
    to_planner: Proxy,
    to_store: [Proxy; 2],
    to_tracker: [Proxy; 2],
    store_to_postgres: [Proxy; 2],
    tracker_to_stores: [Proxy; 2],
    tracker_to_api: [Proxy; 2],
}

/// A fault that is in force.
pub(crate) struct Injected<'a> {
    fault: Fault,
    part: MutexGuard<'a, Part>,
    system: &'a System,
}

impl System {
    pub(crate) async fn start(history: &History, folder: &Path) -> Self {
        let Cluster { kubelet, control_plane, client } = Cluster::start().await;
        let postgres = Postgres::start().await;
        let [planner, stores @ .., tracker_0, tracker_1] = [(); 5].map(|()| free_address());
        let (trackers, api) = ([tracker_0, tracker_1], control_plane.api_address());
        let pair =
            async |a: &[SocketAddr], b: &[SocketAddr]| [Proxy::to(a).await, Proxy::to(b).await];
        let to_store = pair(&stores[..1], &stores[1..]).await;
        let [store_0, store_1] = to_store.each_ref().map(|proxy| proxy.address);
        let links = Links {
            to_planner: Proxy::to(&[planner]).await,
            to_store,
            to_tracker: pair(&[tracker_0], &[tracker_1]).await,
            store_to_postgres: pair(&[postgres.address()], &[postgres.address()]).await,
            tracker_to_stores: pair(&[store_0, store_1], &[store_1, store_0]).await,
            tracker_to_api: pair(&[api], &[api]).await,
        };

        let mut launchers = vec![(Target::Planner, Launcher::planner().at(planner).clone())];
        for (index, address) in stores.into_iter().enumerate() {
            let url = Postgres::url_at(links.store_to_postgres[index].address, "readyline");
            let mut store = Launcher::state(links.to_planner.address);
            store.at(address).allow_loopback_backends().args(["--database-url", &url]);
            launchers.push((Target::Store(index), store));
        }
        for (index, address) in trackers.into_iter().enumerate() {
            let direct = control_plane.admin_kubeconfig();
            let proxied = direct.with_file_name(format!("tracker-{index}.kubeconfig"));
            let proxy = links.tracker_to_api[index].address.to_string();
            let text = fs::read_to_string(direct).unwrap().replace(&api.to_string(), &proxy);
            fs::write(&proxied, text).unwrap();
            let mut tracker = Launcher::tracker(links.tracker_to_stores[index].address);
            tracker.at(address).allow_loopback_backends().kubernetes(proxied).flags(SLOW_PROBES);
            launchers.push((Target::Tracker(index), tracker));
        }

        let mut parts = Vec::new();
        for (target, launcher) in launchers {
            let mut service = Service::new(target, launcher, folder, history);
            service.start().await;
            parts.push((target, Part::Service(Box::new(service)).into()));
        }
        parts.push((Target::Postgres, Part::Postgres(postgres).into()));
        parts.push((Target::ApiServer, Part::ApiServer(Box::new(control_plane)).into()));
        Self { kubelet, client, parts, links, history: history.clone() }
    }

    /// Where clients reach the stores.
    pub(crate) fn stores(&self) -> [SocketAddr; 2] {
        self.links.to_store.each_ref().map(|proxy| proxy.address)
    }

    /// Where routers reach a tracker.
    pub(crate) fn tracker(&self, index: usize) -> SocketAddr {
        self.links.to_tracker[index].address
    }

    pub(crate) async fn inject(&self, fault: Fault) -> Injected<'_> {
        let (_, part) = self.parts.iter().find(|(t, _)| *t == fault.target).expect("it is a part");
        let mut part = part.lock().await;
        part.supervise().await;
        self.history.record(Event::Injected(fault));
        match fault.kind {
            Kind::Kill => part.stop(Signal::KILL).await,
            Kind::Terminate => part.stop(Signal::TERM).await,
            Kind::Pause => part.signal(Signal::STOP),
            Kind::Reset | Kind::BlackHole => self.links.set_cut(fault, true),
        }
        Injected { fault, part, system: self }
    }

    /// Notes and restarts any service that has ended by itself.
    pub(crate) async fn supervise(&self) {
        for (_, part) in &self.parts {
            part.lock().await.supervise().await;
        }
    }
}

impl Injected<'_> {
    pub(crate) async fn lift(mut self) {
        match self.fault.kind {
            Kind::Kill | Kind::Terminate => self.part.start().await,
            Kind::Pause => self.part.signal(Signal::CONT),
            Kind::Reset | Kind::BlackHole => self.system.links.set_cut(self.fault, false),
        }
        self.system.history.record(Event::Lifted(self.fault));
    }
}

impl Links {
    fn set_cut(&self, fault: Fault, is_cut: bool) {
        let mut links: Vec<&Proxy> = match fault.target {
            Target::Planner => vec![&self.to_planner],
            Target::Store(i) => vec![&self.to_store[i], &self.store_to_postgres[i]],
            Target::Tracker(i) => {
                vec![&self.to_tracker[i], &self.tracker_to_stores[i], &self.tracker_to_api[i]]
            }
            Target::Postgres => self.store_to_postgres.iter().collect(),
            Target::ApiServer => self.tracker_to_api.iter().collect(),
        };
        if let Some(index) = fault.link {
            links = vec![links[index % links.len()]];
        }
        links.iter().for_each(|link| link.set_cut(fault.kind, is_cut));
    }
}

impl Part {
    async fn supervise(&mut self) {
        if let Self::Service(service) = self {
            service.supervise().await;
        }
    }

    fn signal(&self, signal: Signal) {
        match self {
            Self::Service(service) => service.signal(signal),
            Self::Postgres(postgres) => postgres.signal(signal),
            Self::ApiServer(plane) => plane.signal_api_server(signal),
        }
    }

    async fn stop(&mut self, signal: Signal) {
        match self {
            Self::Service(service) => service.stop(signal).await,
            Self::Postgres(postgres) => postgres.kill().await,
            Self::ApiServer(plane) => plane.kill_api_server().await,
        }
    }

    async fn start(&mut self) {
        match self {
            Self::Service(service) => service.start().await,
            Self::Postgres(postgres) => postgres.restart().await,
            Self::ApiServer(plane) => plane.start_api_server().await,
        }
    }
}

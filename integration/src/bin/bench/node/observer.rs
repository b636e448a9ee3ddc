//! Notes, on this machine's clock, when each app opens its port and when its Pod turns Ready.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddrV4},
    sync::{Arc, Mutex},
    time::Instant,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use readyline_integration::{
    cluster::{
        Change, follow,
        guest::{GUEST_TIMEOUT, HOST},
        is_ready,
    },
    eventually_within,
};
use tokio::{net::UdpSocket, task::JoinSet};

/// Where apps say that they are about to listen.
pub(super) const ANNOUNCEMENTS: SocketAddrV4 = SocketAddrV4::new(HOST, 7000);

#[derive(Clone)]
pub(super) struct Seen {
    pub(super) pod: Pod,
    pub(super) ready: Option<Instant>,
    /// When its first nudge was stored.
    pub(super) nudged: Option<Instant>,
    /// Stored writes that changed nothing but the Pod's metadata.
    pub(super) metadata_writes: usize,
}

pub(super) struct Observer {
    pods_by_uid: Arc<Mutex<HashMap<String, Seen>>>,
    openings_by_address: Arc<Mutex<HashMap<IpAddr, Instant>>>,
    _tasks: JoinSet<()>,
}

impl Observer {
    pub(super) async fn start(client: &Client) -> anyhow::Result<Self> {
        let (socket, mut tasks) = (UdpSocket::bind(ANNOUNCEMENTS).await?, JoinSet::new());
        let pods_by_uid: Arc<Mutex<HashMap<String, Seen>>> = Arc::default();
        let openings_by_address: Arc<Mutex<HashMap<IpAddr, Instant>>> = Arc::default();
        let (pods, openings) = (pods_by_uid.clone(), openings_by_address.clone());
        tasks.spawn(async move {
            while let Ok((_, from)) = socket.recv_from(&mut [0; 16]).await {
                openings.lock().unwrap().insert(from.ip(), Instant::now());
            }
        });
        tasks.spawn(follow(Api::<Pod>::all(client.clone()), move |change| match change {
            Change::Present(pod) => note(&mut pods.lock().unwrap(), pod),
            Change::Gone(uid) => _ = pods.lock().unwrap().remove(&uid),
        }));
        Ok(Self { pods_by_uid, openings_by_address, _tasks: tasks })
    }

    /// Waits until `find` gets something from the Pods that there are.
    pub(super) async fn until<T>(&self, what: &str, find: impl Fn(Vec<&Seen>) -> Option<T>) -> T {
        let mut found = None;
        eventually_within(GUEST_TIMEOUT, what, async || {
            found = find(self.pods_by_uid.lock().unwrap().values().collect());
            found.is_some()
        })
        .await;
        found.expect("it was just found")
    }

    pub(super) fn opened(&self, pod: &Pod) -> Option<Instant> {
        let address: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        self.openings_by_address.lock().unwrap().remove(&address)
    }
}

fn note(pods: &mut HashMap<String, Seen>, pod: Pod) {
    let new = || Seen { pod: pod.clone(), ready: None, nudged: None, metadata_writes: 0 };
    let seen = pods.entry(pod.uid().unwrap_or_default()).or_insert_with(new);
    let is_write = seen.pod.resource_version() != pod.resource_version();
    let is_same = (&seen.pod.status, &seen.pod.spec) == (&pod.status, &pod.spec);
    seen.metadata_writes += usize::from(is_write && is_same);
    seen.ready = seen.ready.or(is_ready(&pod).then(Instant::now));
    seen.nudged =
        seen.nudged.or(pod.annotations().contains_key("readyline.dev/nudge").then(Instant::now));
    seen.pod = pod;
}

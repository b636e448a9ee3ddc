//! An app for the guest that opens its port when it is told to, so that no test races the kubelet.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{
    image::BUSYBOX,
    machine::{GUEST_TIMEOUT, Guest},
};
use crate::{
    cluster::running::Cluster,
    wait::{eventually, eventually_within},
};

/// Seconds between the kubelet's probes. What comes within a period of a start, it did not find by
/// its own timer.
pub const SWITCHED_PERIOD: u32 = 60;
/// A kubelet probes a few times as it reports a start, whatever the period.
const FIRST_PROBES: Duration = Duration::from_secs(5);

/// A container that serves HTTP on `port` from the first connection to the next port up, and
/// crashes at the second. Its readiness probe asks `port`.
pub fn switched_container(name: &str, port: u16) -> Value {
    let switch = format!("nc -l -p {} & wait $!", port + 1);
    let script = format!("trap 'exit 0' TERM; {switch}; httpd -p {port} -h /www; {switch}; exit 1");
    json!({
        "name": name,
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "ports": [{"containerPort": port}],
        "readinessProbe": {
            "httpGet": {"port": port},
            "periodSeconds": SWITCHED_PERIOD,
            "timeoutSeconds": 10,
        },
    })
}

/// Has the [`switched_container`] on `port` of `pod` open that port or, if it is open, crash.
pub async fn open_port(pod: &Pod, port: u16) {
    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).expect("it has an IP");
    let switch = SocketAddr::new(ip.parse().unwrap(), port + 1);
    eventually("the app hears", async || TcpStream::connect(switch).await.is_ok()).await;
}

impl Cluster<Guest> {
    /// Waits until a Pod runs and the kubelet has probed it in vain, and so will not for a period.
    pub async fn pod_between_probes(&self, namespace: &str, selector: &str) -> Pod {
        let is_running = |pod: &Pod| {
            pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
        };
        let pod = self.pod_when(namespace, selector, is_running).await;
        let fields = format!("involvedObject.name={},reason=Unhealthy", pod.name_any());
        let events = Api::<Event>::namespaced(self.client.clone(), namespace);
        eventually_within(GUEST_TIMEOUT, "the kubelet has probed", async || {
            !events.list(&ListParams::default().fields(&fields)).await.unwrap().items.is_empty()
        })
        .await;
        tokio::time::sleep(FIRST_PROBES).await;
        pod
    }

    /// Waits until the Pod is Ready, asserts that a nudge brought that about, and returns the Pod.
    pub async fn pod_ready_by_nudge(&self, namespace: &str, selector: &str) -> Pod {
        let pod = self.pod_when(namespace, selector, crate::cluster::is_ready).await;
        let status = serde_json::to_value(&pod.status).unwrap();
        let seconds = |time: &Value| humantime::parse_rfc3339(time.as_str().unwrap()).unwrap();
        let mut conditions = status["conditions"].as_array().unwrap().iter();
        let ready = &conditions.find(|one| one["type"] == "Ready").unwrap()["lastTransitionTime"];
        // The kubelet's timers start no sooner than it takes up the Pod.
        let took = seconds(ready).duration_since(seconds(&status["startTime"])).unwrap();
        assert!(took.as_secs() < SWITCHED_PERIOD.into(), "the kubelet's own timer came first");
        assert!(pod.annotations().contains_key("readyline.dev/nudge"), "it was not nudged");
        pod
    }
}

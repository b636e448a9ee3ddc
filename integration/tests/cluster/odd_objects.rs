//! Whatever the API server accepts in one object costs at most that object.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Duration,
};

use readyline_client::{Scope, Subscription, Update};
use readyline_integration::{
    Readyline, WAIT_TIMEOUT,
    cluster::{in_own_network, service_of_workload},
    endpoint, eventually,
};
use readyline_proto::v1::{Problem, ProblemReason};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    is_serving,
    mutator::{MICRO_TIME, Mutator, Stored, TIME, managed_fields, send},
    slices_rig::{MANAGED_BY, OURS, Rig, idle_pod, problems},
};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const NODES: &str = "/api/v1/nodes";
const NAMESPACES: &str = "/api/v1/namespaces";
const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/readyline/leases/readyline-endpointslices";
const WORKLOAD: &str = "readyline.dev/workload";
const CONTROL_IP: &str = "10.244.1.1";

/// A healthy object of the collection at `path`, with many fields set.
fn template(path: &str, index: usize) -> Value {
    let (name, ip) = (format!("odd-{index}"), format!("10.244.2.{}", index + 1));
    let condition = |kind: &str| json!({"type": kind, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": TIME});
    let mut object = match path {
        PODS => {
            let probe = json!({
                "httpGet": {"path": "/", "port": 8080, "httpHeaders": [{"name": "a", "value": "b"}]},
                "initialDelaySeconds": 1, "periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": 3,
            });
            let container = json!({
                "name": "app", "image": "none", "readinessProbe": probe, "startupProbe": probe,
                "ports": [{"name": "http", "containerPort": 8080}], "env": [{"name": "A", "value": "b"}],
            });
            let state = json!({
                "name": "app", "image": "none", "imageID": "", "containerID": "test://1", "restartCount": 1,
                "started": true, "ready": true, "state": {"running": {"startedAt": TIME}},
                "lastState": {"terminated": {"exitCode": 1, "startedAt": TIME, "finishedAt": TIME}},
            });
            let mut ready = condition("Ready");
            ready["status"] = if index % 5 == 4 { "False" } else { "True" }.into();
            json!({
                "metadata": {"labels": {WORKLOAD: "odd"}, "annotations": {"readyline.dev/port": "http"}},
                "spec": {
                    "containers": [container], "hostname": "host", "subdomain": "odd",
                    "terminationGracePeriodSeconds": 30,
                },
                "status": {
                    "phase": "Running", "podIP": ip, "hostIP": "10.244.0.1", "startTime": TIME,
                    "conditions": [condition("Initialized"), ready], "containerStatuses": [state],
                },
            })
        }
        SERVICES => json!({
            "metadata": {"labels": {"team": "shop"}, "annotations": {WORKLOAD: "control"}},
            "spec": {
                "type": "LoadBalancer", "clusterIP": format!("10.96.9.{}", index + 1),
                "publishNotReadyAddresses": false, "allocateLoadBalancerNodePorts": false,
                "ports": [
                    {"name": "a", "port": 80, "targetPort": "http", "appProtocol": "http"},
                    {"name": "b", "port": 81, "targetPort": 8081},
                ],
            },
            "status": {"conditions": [condition("Test")], "loadBalancer": {"ingress": [{"ip": ip}]}},
        }),
        SLICES => json!({
            "apiVersion": "discovery.k8s.io/v1", "addressType": "IPv4",
            "metadata": {"labels": {"kubernetes.io/service-name": "control", MANAGED_BY: OURS}},
            "ports": [{"name": "", "port": 8080, "protocol": "TCP"}],
            "endpoints": [{
                "addresses": [ip], "conditions": {"ready": true}, "hostname": "host", "zone": "north",
                "nodeName": "node", "hints": {"forZones": [{"name": "north"}]},
                "targetRef": {"kind": "Pod", "name": name, "uid": "1"},
            }],
        }),
        NODES => json!({
            "metadata": {"labels": {"topology.kubernetes.io/zone": "north"}},
            "spec": {"taints": [{"key": "a", "effect": "NoExecute", "timeAdded": TIME}]},
            "status": {
                "conditions": [condition("Ready")], "daemonEndpoints": {"kubeletEndpoint": {"Port": 1}},
                "addresses": [{"type": "InternalIP", "address": ip}],
            },
        }),
        NAMESPACES => json!({
            "metadata": {"labels": {"readyline.dev/track": "true"}, "annotations": {"a": "b"}},
            "status": {"phase": "Active", "conditions": [condition("Test")]},
        }),
        _ => json!({
            "apiVersion": "coordination.k8s.io/v1", "metadata": {"annotations": {"a": "b"}},
            "spec": {
                "holderIdentity": "gone", "leaseDurationSeconds": i32::MAX, "leaseTransitions": i32::MAX,
                "acquireTime": MICRO_TIME, "renewTime": MICRO_TIME,
            },
        }),
    };
    let api_version = object["apiVersion"].as_str().unwrap_or("v1").to_owned();
    object.as_object_mut().unwrap().remove("apiVersion");
    object["metadata"]["name"] = name.into();
    object["metadata"]["managedFields"] = managed_fields(index, &api_version);
    object
}

struct Trial {
    rig: Rig,
    mutator: Mutator,
    /// How many mutations the API server has accepted, by where they were sent.
    accepted: BTreeMap<String, usize>,
    checks: usize,
}

impl Trial {
    async fn send(&self, method: &str, path: &str, body: &Value) -> Option<Stored> {
        send(&self.rig.cluster.client, method, path, body).await
    }

    async fn get(&self, path: &str) -> Stored {
        self.send("GET", path, &Value::Null).await.expect("it can be read")
    }

    /// Sends mutations of the fields under `root` until the API server accepts one.
    async fn send_mutant(&mut self, method: &str, path: &str, object: &Value, root: &str) -> bool {
        for _ in 0..8 {
            let mut mutant = object.clone();
            let managed = mutant["metadata"]["managedFields"].take();
            // Only its subresource can set it.
            if root.is_empty() {
                mutant["status"].take();
            }
            self.mutator.mutate(&mut mutant, root);
            mutant["metadata"]["managedFields"] = managed;
            if path == LEASE {
                mutant["metadata"]["resourceVersion"] =
                    self.get(LEASE).await.metadata.resource_version.into();
            }
            if self.send(method, path, &mutant).await.is_some() {
                return true;
            }
        }
        false
    }

    async fn create_mutants(&mut self, collection: &str, indices: std::ops::Range<usize>) {
        for index in indices {
            let (object, path) = (template(collection, index), format!("{collection}/odd-{index}"));
            if !self.send_mutant("POST", collection, &object, "").await {
                continue;
            }
            *self.accepted.entry(collection.to_owned()).or_default() += 1;
            if collection == PODS {
                // A binding's name is not checked as a Node's is.
                let target = self.mutator.random.choice(["node", "odd-1", "Not_a.Node-"]);
                let binding = json!({"metadata": {"name": format!("odd-{index}")}, "target": {"name": target}});
                self.send("POST", &format!("{path}/binding"), &binding).await.expect("it is bound");
            }
            let mut update = object;
            update["metadata"]["managedFields"].take();
            if update["status"].is_object()
                && self.send_mutant("PUT", &format!("{path}/status"), &update, "/status").await
            {
                *self.accepted.entry(format!("{collection}/status")).or_default() += 1;
            }
            if collection == PODS && index % 9 == 8 {
                let grace =
                    json!({"gracePeriodSeconds": self.mutator.random.choice([1 << 33, i64::MAX])});
                self.send("DELETE", &path, &grace).await.expect("it is being deleted");
            }
        }
    }

    async fn mutate_lease(&mut self, indices: std::ops::Range<usize>) {
        for index in indices {
            let mut lease = template(LEASE, index);
            lease["metadata"]["name"] = "readyline-endpointslices".into();
            if self.send_mutant("PUT", LEASE, &lease, "").await {
                *self.accepted.entry(LEASE.to_owned()).or_default() += 1;
            }
            // Long enough for a candidate to read it.
            sleep(Duration::from_millis(450)).await;
        }
    }

    /// The ready endpoints in our slices, by Service.
    async fn ready_endpoints(&self) -> HashMap<String, Vec<Value>> {
        let mut by_service: HashMap<String, Vec<Value>> = HashMap::new();
        for slice in self.get(&format!("{SLICES}?labelSelector={MANAGED_BY}={OURS}")).await.items {
            let service = slice.metadata.labels["kubernetes.io/service-name"].as_str();
            let endpoints = slice.endpoints.as_array().into_iter().flatten();
            let ready = endpoints.filter(|own| own["conditions"]["ready"] != false).cloned();
            by_service.entry(service.unwrap_or_default().to_owned()).or_default().extend(ready);
        }
        by_service
    }

    /// Changes a Pod, a Node and a Namespace, and sees the tracker follow each.
    async fn check_controls(&mut self, tracker: &Readyline) {
        self.checks += 1;
        let (rig, fresh) = (&self.rig, format!("fresh-{}", self.checks));
        let zone = format!("label node node topology.kubernetes.io/zone={fresh} --overwrite");
        rig.cluster.kubectl(&zone).await.ok();
        let router = tracker.router("default/control");
        for is_ready in [false, true] {
            rig.set_ready("control", is_ready).await;
            router.until("control", |backend| backend.ready() == is_ready).await;
            eventually(&format!("the control's slices say {is_ready} in {fresh}"), async || {
                let ready = self.ready_endpoints().await.remove("control").unwrap_or_default();
                let is_control =
                    |own: &Value| own["addresses"][0] == CONTROL_IP && own["zone"] == fresh;
                ready.len() == usize::from(is_ready) && ready.iter().all(is_control)
            })
            .await;
        }
        let namespace =
            json!({"metadata": {"name": fresh, "labels": {"readyline.dev/track": "true"}}});
        let mut pod = idle_pod("", "unlabelled");
        pod["metadata"]["labels"].take();
        self.send("POST", NAMESPACES, &namespace).await.unwrap();
        self.send("POST", &format!("{NAMESPACES}/{fresh}/pods"), &pod).await.unwrap();
        tracker.router(&format!("{fresh}/pod.unlabelled")).until("unlabelled", |_| true).await;
        router.staleness(false).await;
        assert!(is_serving(tracker).await);
    }

    /// Every odd Pod is routed as Kubernetes would route it, and every odd Service is written.
    async fn check_mutants(&self, tracker: &Readyline) {
        let pods = self.get(&format!("{PODS}?labelSelector={WORKLOAD}=odd")).await.items;
        let verdicts: Vec<_> = pods.iter().filter_map(|pod| Some((pod, verdict(pod)?))).collect();
        assert!(verdicts.iter().filter(|(_, ip)| ip.is_some()).count() >= 20, "too few are Ready");
        let mut subscription = Subscription::new([endpoint(tracker.address)], Scope::Everything);
        let (mut routed, mut wrong) = (HashMap::<String, Option<IpAddr>>::new(), Vec::new());
        let agreement = timeout(WAIT_TIMEOUT, async {
            while routed.is_empty() || !wrong.is_empty() || subscription.is_stale() {
                let Update::Changed(changed) = subscription.next().await.unwrap() else { continue };
                for backend in changed {
                    let address = backend.addresses.first().filter(|_| backend.ready());
                    let address = address.map(|ip| ip.parse::<IpAddr>().unwrap().to_canonical());
                    routed.insert(backend.uid, address);
                }
                let is_wrong = |(pod, ip): &&(&Stored, _)| {
                    routed.get(&pod.metadata.uid).copied().flatten() != *ip
                };
                wrong = verdicts.iter().filter(is_wrong).collect();
            }
        });
        assert!(agreement.await.is_ok(), "stale, or not routed as they should be: {wrong:?}");

        let services = self.get(SERVICES).await.items;
        let services =
            services.iter().filter(|own| own.metadata.annotations[WORKLOAD] == "control");
        let services: Vec<_> = services.filter(|own| own.spec["ipFamilies"][0] == "IPv4").collect();
        let ordinary = verdicts.iter().filter_map(|(_, ip)| Some(ip.as_ref()?.to_string()));
        let ordinary: Vec<String> = ordinary.filter(|ip| ip.starts_with("10.")).collect();
        eventually("each Service lists its Ready Pods", async || {
            let ready = self.ready_endpoints().await;
            let lists = |service: &str, ip: &str| {
                ready.get(service).into_iter().flatten().any(|own| own["addresses"][0] == ip)
            };
            services.iter().all(|service| lists(&service.metadata.name, CONTROL_IP))
                && ordinary.iter().all(|ip| lists("odd", ip))
        })
        .await;
        eventually("no write is failing", async || {
            let is_failure = |row: &Problem| row.reason() == ProblemReason::WriteFailed;
            problems(tracker).await.is_some_and(|rows| !rows.iter().any(is_failure))
        })
        .await;
    }
}

/// The address at which Kubernetes routes to `pod`, if it does. `None` if that is ambiguous, as
/// with two Ready conditions that differ.
fn verdict(pod: &Stored) -> Option<Option<IpAddr>> {
    let conditions = pod.status["conditions"].as_array().into_iter().flatten();
    let mut ready =
        conditions.filter(|own| own["type"] == "Ready").map(|own| own["status"] == "True");
    let is_ready = ready.next().unwrap_or(false);
    let is_ending = !pod.metadata.deletion_timestamp.is_null()
        || matches!(pod.status["phase"].as_str(), Some("Succeeded" | "Failed"));
    // Kubernetes reads leading zeros as decimal.
    let text = pod.status["podIP"].as_str().unwrap_or_default();
    let octets = text.split('.').map(|octet| octet.parse().ok()).collect::<Option<Vec<u8>>>();
    let address = octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()).map(IpAddr::from);
    let address = address.or(text.parse().ok()).map(|ip| ip.to_canonical());
    ready.all(|other| other == is_ready).then(|| address.filter(|_| is_ready && !is_ending))
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn no_object_that_the_api_server_accepts_hurts_another() {
    in_own_network(async {
        let seed = std::env::var("READYLINE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let (rig, mutator) =
            (Rig::start().await, Mutator { random: fastrand::Rng::with_seed(seed) });
        rig.add(idle_pod("control", "control"), &[CONTROL_IP]).await;
        for name in ["control", "odd"] {
            rig.cluster.apply(service_of_workload(name, name)).await;
        }
        let flags =
            "--pods=namespaces --endpoint-slices --lease-namespace=readyline --lease-seconds=6";
        let flags: Vec<&str> = flags.split(' ').collect();
        let mut tracker = rig.cluster.up(&flags).await;
        let mut trial = Trial { rig, mutator, accepted: BTreeMap::new(), checks: 0 };
        trial.check_controls(&tracker).await;

        // They reach this tracker through its watches, and the next through its lists.
        let counts = [(NODES, 14), (NAMESPACES, 14), (PODS, 84), (SERVICES, 28), (SLICES, 28)];
        for (collection, count) in counts {
            trial.create_mutants(collection, 0..count).await;
        }
        trial.check_controls(&tracker).await;
        trial.check_mutants(&tracker).await;
        trial.mutate_lease(0..7).await;
        trial.check_controls(&tracker).await;

        assert!(tracker.process.stop(Signal::TERM).await.success());
        trial.create_mutants(SLICES, 28..42).await;
        trial.mutate_lease(14..16).await;
        let mut tracker = trial.rig.cluster.up(&flags).await;
        trial.check_controls(&tracker).await;
        trial.check_mutants(&tracker).await;
        assert!(tracker.process.stop(Signal::TERM).await.success());

        println!("accepted: {:?}", trial.accepted);
        for (collection, count) in counts.into_iter().chain([(LEASE, 9)]) {
            let has_status = ![SLICES, LEASE].contains(&collection);
            let status = has_status.then(|| format!("{collection}/status"));
            for target in [collection.to_owned()].into_iter().chain(status) {
                assert!(trial.accepted[&target] >= count * 3 / 4, "too few for {target}");
            }
        }
    })
    .await;
}

//! Nudges, against the real API server and the stand-in kubelet.

use std::{fs, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use readyline_integration::{
    App, Launcher, Readyline,
    cluster::{Cluster, copy_of_deploy, get, kustomize, workload_pod},
    eventually, free_address,
};
use readyline_proto::v1::Reason;
use serde_json::{Value, json};

use crate::{OPEN, WEB, probed, scenarios::report, switched_app};

const NUDGE: &str = "--nudge-kubelet";
/// The kubelet's timer does not come round in a test, so only a nudge can make a Pod Ready.
const NEVER: u32 = 600;

async fn pod(cluster: &Cluster, name: &str) -> Pod {
    Api::default_namespaced(cluster.client.clone()).get(name).await.unwrap()
}

async fn annotation(cluster: &Cluster, name: &str) -> Option<String> {
    pod(cluster, name).await.annotations().get("readyline.dev/nudge").cloned()
}

/// Starts a Pod of `web`, and opens its port once the kubelet has probed it in vain.
async fn start_and_open(cluster: &Cluster, tracker: &Readyline, name: &str, containers: &[Value]) {
    cluster.apply(workload_pod("web", name, containers)).await;
    probed(tracker, WEB, name, false).await;
    cluster.kubelet.first_probes_done(name).await;
    assert_eq!(annotation(cluster, name).await, None, "nudged with its port closed");
    cluster.kubelet.create_file(name, OPEN);
}

/// Installs the base with `components`, and starts a tracker with its account's rights.
pub(crate) async fn installed_tracker(
    cluster: &Cluster,
    components: &[&str],
    flags: &[&str],
) -> Readyline {
    let deploy = copy_of_deploy().await;
    let components: Vec<_> = components.iter().map(|name| format!("components/{name}")).collect();
    let overlay = json!({"resources": ["base"], "components": components});
    fs::write(deploy.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    cluster.apply(kustomize(deploy.path()).await).await;
    let kubeconfig = cluster.kubeconfig_for("readyline", "backend-tracker").await;
    Launcher::up().kubernetes(kubeconfig).args(flags).start().await
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_nudge_makes_the_kubelet_turn_a_pod_ready_and_every_command_shows_it() {
    let (cluster, admin) = (Cluster::start().await, free_address());
    let tracker =
        installed_tracker(&cluster, &["nudge"], &[NUDGE, &format!("--admin-listen={admin}")]).await;
    start_and_open(&cluster, &tracker, "web", &[switched_app(NEVER)]).await;
    tracker.router(WEB).told("web", Reason::KubernetesReady, "").await;

    tracker.shows(&format!("why {WEB}"), "nudge: the kubelet passed it").await;
    tracker.shows("status", " of 1").await;
    tracker.notes("history", "EST. GAIN is an estimate").await;
    let startup = &tracker.cli("history -o json").await.json()["startups"][0];
    assert!(
        startup["nudges"].as_u64() >= Some(1) && startup["nudgeToReady"].is_string(),
        "{startup}"
    );
    let metrics = get(admin, "/metrics").await.unwrap();
    assert!(metrics.contains("readyline_nudge_time_to_ready_seconds_count 1"), "{metrics}");
    assert!(!metrics.contains("readyline_time_saved_seconds"), "it is not saved against Ready");
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn without_the_flag_nothing_is_written() {
    let cluster = Cluster::start().await;
    let tracker = cluster.up(&[]).await;
    start_and_open(&cluster, &tracker, "web", &[switched_app(NEVER)]).await;
    let version = pod(&cluster, "web").await.resource_version();
    assert!(tracker.router(WEB).ready("web").await.early);
    tracker.tracker_runs_for(1).await;
    assert_eq!(pod(&cluster, "web").await.resource_version(), version);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn an_exec_probe_is_nudged_once_its_port_opens_and_again_until_it_passes() {
    let (cluster, mut app) = (Cluster::start().await, switched_app(NEVER));
    app["readinessProbe"] =
        json!({"exec": {"command": ["test", "-f", "warm"]}, "periodSeconds": NEVER});
    let tracker = cluster.up(&[NUDGE]).await;
    let router = tracker.router(WEB);
    start_and_open(&cluster, &tracker, "web", &[app]).await;
    eventually("it is nudged", async || annotation(&cluster, "web").await.is_some()).await;
    tracker.tracker_runs_for(1).await;
    assert_eq!(router.turns("web"), [false; 0]);
    cluster.kubelet.create_file("web", "warm");
    router.told("web", Reason::KubernetesReady, "").await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn two_trackers_store_each_attempt_once() {
    let cluster = Cluster::start().await;
    cluster.kubelet.ignore_nudges(true);
    let trackers = [cluster.up(&[NUDGE]).await, cluster.up(&[NUDGE]).await];
    start_and_open(&cluster, &trackers[0], "web", &[switched_app(NEVER)]).await;
    for tracker in &trackers {
        tracker.shows(&format!("why {WEB}"), "attempt 2 is stored").await;
    }
    trackers[0].tracker_runs_for(1).await;

    // Every stored write, from the Pod's creation on.
    let path = "/api/v1/namespaces/default/pods?watch=true&resourceVersion=1&timeoutSeconds=1";
    let events = cluster.kubectl(&format!("get --raw {path}")).await.ok();
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let nudged = events.filter_map(|e| {
        Some(e["object"]["metadata"]["annotations"]["readyline.dev/nudge"].as_str()?.to_owned())
    });
    assert_eq!(nudged.map(|value| value[16..].to_owned()).collect::<Vec<_>>(), ["-1", "-2"]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_kubelet_that_ignores_nudges_is_named_and_spared() {
    let cluster = Cluster::start().await;
    cluster.kubelet.ignore_nudges(true);
    let tracker = cluster.up(&[NUDGE]).await;
    let (router, app) = (tracker.router(WEB), [switched_app(30)]);
    tokio::join!(
        start_and_open(&cluster, &tracker, "a", &app),
        start_and_open(&cluster, &tracker, "b", &app),
        start_and_open(&cluster, &tracker, "c", &app),
    );
    tracker.notes("status", "nudges bring nothing on these nodes: node").await;
    tracker.process.printed("nudges bring nothing on this node").await;
    assert!(!tracker.cli("status -n default").await.stderr.contains("node"));

    start_and_open(&cluster, &tracker, "d", &app).await;
    assert!(router.ready("d").await.early);
    tracker.shows(&format!("why {WEB}"), "skipped, as nudges bring nothing on its node").await;
    assert_eq!(annotation(&cluster, "d").await, None);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn the_policy_lets_the_tracker_change_one_annotation_and_nothing_else() {
    let cluster = Cluster::start().await;
    drop(installed_tracker(&cluster, &["nudge"], &[]).await);
    let mut target = workload_pod("web", "web", &[json!({"name": "app", "image": "elsewhere"})]);
    target["metadata"]["annotations"] = json!({"kept": "yes"});
    cluster.apply(target).await;
    let deploy = copy_of_deploy().await;
    let moved = json!({
        "resources": ["base"], "components": ["components/nudge"], "namespace": "ops", "namePrefix": "eu-",
    });
    fs::write(deploy.path().join("kustomization.yaml"), moved.to_string()).unwrap();
    let moved = kustomize(deploy.path()).await;

    for account in ["readyline:backend-tracker", "ops:eu-backend-tracker"] {
        if account.starts_with("ops") {
            cluster.kubectl("delete validatingadmissionpolicy readyline-nudge").await.ok();
            cluster.apply(&moved).await;
        }
        let policy =
            if account.starts_with("ops") { "'eu-readyline-nudge'" } else { "'readyline-nudge'" };
        let patch = async |flags: &str, patch: Value| {
            // kubectl would first get the Pod, which the tracker may not.
            let path = format!("/api/v1/namespaces/default/pods/web{flags}");
            let request = http::Request::patch(path)
                .header("content-type", "application/merge-patch+json")
                .header("impersonate-user", format!("system:serviceaccount:{account}"));
            let sent = cluster.client.request_text(request.body(patch.to_string().into()).unwrap());
            sent.await.map(drop).map_err(|error| error.to_string())
        };
        let annotations = |all: Value| json!({"metadata": {"annotations": all}});
        let label = json!({"metadata": {"labels": {"app": "stolen"}}});
        eventually("the policy is in force", async || {
            patch("/status?dryRun=All", label.clone()).await.is_err_and(|why| why.contains(policy))
        })
        .await;

        let nudge = annotations(json!({"readyline.dev/nudge": account}));
        assert_eq!(patch("/status", nudge.clone()).await, Ok(()));
        assert!(patch("", nudge).await.unwrap_err().contains("cannot patch resource \"pods\""));
        for (change, why) in [
            (label, "labels"),
            (json!({"metadata": {"labels": {"pod": null}}}), "labels"),
            (json!({"metadata": {"finalizers": ["a.example/b"]}}), "finalizers"),
            (annotations(json!({"readyline.dev/nudge": "1", "other": "x"})), "no annotation but"),
            (annotations(json!({"kept": "no"})), "no annotation but"),
            (annotations(json!({"kept": null})), "no annotation but"),
            (annotations(json!({"readyline.dev/nudge": "x".repeat(65)})), "64 characters"),
            (json!({"status": {"podIP": "127.0.0.9"}}), "status"),
            (json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}), "status"),
            (
                json!({"metadata": {"uid": "another", "annotations": {"readyline.dev/nudge": "2"}}}),
                "metadata.uid",
            ),
        ] {
            let refusal = patch("/status", change.clone()).await.expect_err(&change.to_string());
            assert!(refusal.contains(why), "{change}: {refusal}");
        }
    }
    cluster
        .kubectl("patch pod web --subresource=status -p {\"status\":{\"podIP\":\"127.0.0.9\"}}")
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_missing_right_is_named_and_delays_no_router() {
    let (cluster, admin) = (Cluster::start().await, free_address());
    let tracker =
        installed_tracker(&cluster, &[], &[NUDGE, &format!("--admin-listen={admin}")]).await;
    start_and_open(&cluster, &tracker, "web", &[switched_app(NEVER)]).await;
    assert!(tracker.router(WEB).ready("web").await.early);
    tracker.shows(&format!("why {WEB}"), "attempt 2 failed: the API server answered 403").await;
    tracker.shows("status", "2 failed").await;
    assert!(
        get(admin, "/metrics")
            .await
            .unwrap()
            .contains(r#"nudge_writes_total{outcome="refused"} 2"#)
    );
    assert_eq!(
        tracker.process.stderr().matches(r#"cannot patch resource "pods/status""#).count(),
        1
    );
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_webhook_that_hangs_or_rejects_is_named_and_delays_no_router() {
    let (cluster, authority) =
        (Cluster::start().await, readyline_integration::Authority::default());
    let tracker = cluster.up(&[NUDGE]).await;
    let webhook = Webhook::start(&authority).await;
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "guard"},
        "webhooks": [{
            "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", webhook.address), "caBundle": k8s_openapi::ByteString(authority.pem().into())},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]}],
            "matchConditions": [{"name": "nudged", "expression": "'readyline.dev/nudge' in object.metadata.?annotations.orValue({})"}],
        }],
    })).await;
    let (router, why) = (tracker.router(WEB), format!("why {WEB}"));
    start_and_open(&cluster, &tracker, "first", &[switched_app(NEVER)]).await;
    tracker.shows(&why, "the API server has yet to answer attempt").await;
    start_and_open(&cluster, &tracker, "second", &[switched_app(NEVER)]).await;
    assert!(router.ready("first").await.early && router.ready("second").await.early);

    webhook.rejects.send_replace(true);
    tracker
        .shows(&why, r#"admission webhook "guard.example.com" denied the request: frozen"#)
        .await;
    assert_eq!(router.routable().len(), 2);
}

/// A validating webhook that holds every request until it is told to reject them.
struct Webhook {
    address: std::net::SocketAddr,
    rejects: tokio::sync::watch::Sender<bool>,
    _task: tokio::task::JoinSet<()>,
}

impl Webhook {
    async fn start(authority: &readyline_integration::Authority) -> Self {
        use http_body_util::BodyExt;
        let (address, rejects) = (free_address(), tokio::sync::watch::Sender::new(false));
        let (issued, told) =
            (authority.issue(&[&address.ip().to_string()], None), rejects.subscribe());
        let review = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
            let mut told = told.clone();
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                let mut review: Value = serde_json::from_slice(&body).unwrap();
                _ = told.wait_for(|rejects| *rejects).await.map(drop);
                let uid = review["request"].take()["uid"].take();
                review["response"] =
                    json!({"uid": uid, "allowed": false, "status": {"message": "frozen"}});
                let response = http::Response::builder().header("content-type", "application/json");
                response.body(tonic::body::Body::new(review.to_string()))
            }
        });
        let identity = tonic::transport::Identity::from_pem(issued.certificate, issued.key);
        let tls = tonic::transport::ServerTlsConfig::new().identity(identity);
        let server =
            tonic::transport::Server::builder().accept_http1(true).tls_config(tls).unwrap();
        let serve = async move { server.serve(address, review).await.unwrap() };
        Self { address, rejects, _task: tokio::task::JoinSet::from_iter([serve]) }
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_pod_whose_probes_istio_has_rewritten_is_admitted_and_nudged() {
    let (cluster, agent) = (Cluster::start().await, App::default());
    let tracker = cluster.up(&[NUDGE]).await;
    let container = |name: &str, declared: u16, probed: u16, path: &str| {
        let probe = json!({"httpGet": {"port": probed, "path": path}, "periodSeconds": NEVER});
        json!({"name": name, "image": "elsewhere", "ports": [{"containerPort": declared}], "readinessProbe": probe})
    };
    let containers = [
        container("app", 8080, 15020, "/app-health/app/readyz"),
        container("istio-proxy", 15090, 15021, "/healthz/ready"),
    ];
    // The proxy accepts connections to the app's port, while its agent finds the app down.
    agent.answer("/app-health/app/readyz", readyline_integration::Answer::Status(500));
    let (manifest, router) = (workload_pod("web", "web", &containers), tracker.router(WEB));
    cluster.apply(&manifest).await;
    report(&cluster, &manifest, &[agent.listen(8080).listen(15020).listen(15021).ip], false, false)
        .await;
    router.told("web", Reason::Probing, "HTTP 500").await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!((router.turns("web"), annotation(&cluster, "web").await), (vec![], None));

    agent.answer("/app-health/app/readyz", readyline_integration::Answer::Status(200));
    assert!(router.ready("web").await.early);
    eventually("it is nudged", async || annotation(&cluster, "web").await.is_some()).await;
}

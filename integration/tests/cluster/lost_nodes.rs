//! Lost nodes, with real packets: each node is a network namespace that nftables cuts off.

use k8s_openapi::api::{
    core::v1::{Event, Pod},
    discovery::v1::EndpointSlice,
};
use kube::{Api, api::ListParams};
use readyline_integration::{
    Launcher,
    cluster::{
        Cluster, Nodes, get, in_own_network, nft, running_status, service_of_pod,
        service_of_workload, workload_pod,
    },
    eventually, free_address, run,
};
use readyline_proto::v1::Reason;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{WEB, linger, nudges::installed_tracker};

const MARK: &str = "mark-lost-nodes";
const WHY: &str = "why default/web";

/// Three nodes, each with a Pod of `web`.
async fn three_nodes(cluster: &Cluster) -> Nodes {
    let mut nodes = Nodes::start(&cluster.client, 3, None).await;
    for node in 0..3 {
        nodes.add_pod("default", "web", node).await;
    }
    nodes
}

async fn has_ready_endpoints(cluster: &Cluster, service: &str, count: usize) {
    let slices = Api::<EndpointSlice>::default_namespaced(cluster.client.clone());
    let own = ListParams::default().labels(&format!("kubernetes.io/service-name={service}"));
    eventually(&format!("{service} has {count} ready endpoints"), async || {
        let endpoints = slices.list(&own).await.unwrap().into_iter().flat_map(|s| s.endpoints);
        let conditions = endpoints.flatten().filter_map(|endpoint| endpoint.conditions);
        conditions.filter(|own| own.ready == Some(true)).count() == count
    })
    .await;
}

async fn has_sent_to_a_pod() -> bool {
    let rules = run(Command::new("nft").arg("list chain bridge cuts to_node")).await.ok();
    !rules.contains("counter packets 0 ")
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare, nsenter, ip and nft on PATH"]
async fn a_dead_node_is_withdrawn_reported_and_brought_back() {
    in_own_network(async {
        let (cluster, admin) = (Cluster::start().await, free_address());
        let mut nodes = three_nodes(&cluster).await;
        nodes.add_pod("default", "alone", 0).await;
        nft("add rule bridge cuts to_node ip protocol tcp counter").await;
        let off = cluster.up(&[]).await;
        let unmoved = off.router(WEB);
        unmoved.ready("web-0").await;
        linger().await;
        assert!(!has_sent_to_a_pod().await && !off.cli("status").await.ok().contains("Nodes"));

        cluster.apply(service_of_workload("ours", "web")).await;
        let slices = ["--endpoint-slices", "--lease-namespace=default"];
        let tracker = cluster.up(&[&slices[..], &["--lost-nodes=withdraw"]].concat()).await;
        let observer =
            cluster.up(&["--lost-nodes=observe", &format!("--admin-listen={admin}")]).await;
        let (router, observed) = (tracker.router(WEB), observer.router(WEB));
        for one in [&tracker, &observer] {
            one.shows("status", "3 answering").await;
        }
        linger().await;
        assert!(has_sent_to_a_pod().await);

        nodes.kill(0..1).await;
        router.told("web-0", Reason::NodeLost, "its node has stopped answering").await;
        has_ready_endpoints(&cluster, "ours", 2).await;
        tracker.shows(WHY, "node: node-0 (lost) has not answered for").await;
        tracker.shows("why default/alone", "kept: its workload would be left with no").await;
        observer.shows(WHY, "would be withdrawn, but --lost-nodes is observe").await;
        let status = tracker.cli("status -o json").await.json();
        let node = &status["lostNodes"]["nodes"][0];
        assert_eq!(
            [&node["node"], &node["pods"], &node["withdrawn"]],
            [&json!("node-0"), &json!(2), &json!(1)]
        );
        assert!(tracker.cli("status -n default -o json").await.json()["lostNodes"].is_null());
        assert!(cluster.is_ready("web-0").await);

        nodes.restore().await;
        has_ready_endpoints(&cluster, "ours", 3).await;
        observer.shows("status", "since the tracker started: 1 answered").await;
        assert_eq!(router.turns("web-0"), [true, false, true]);

        nodes.kill(1..2).await;
        observer.shows(WHY, "would be withdrawn").await;
        let unready = r#"{"status":{"conditions":[{"type":"Ready","status":"False"}]}}"#;
        cluster.kubectl(&format!("patch pod web-1 --subresource=status -p {unready}")).await.ok();
        observer.shows("status", "1 confirmed, 1 answered").await;
        let metrics = get(admin, "/metrics").await.unwrap();
        assert!(metrics.contains(r#"node_losses_total{outcome="confirmed"} 1"#), "{metrics}");
        assert_eq!([observed.turns("web-0"), unmoved.turns("web-0")], [[true], [true]]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare, nsenter, ip and nft on PATH"]
async fn two_replicas_mark_a_pod_once_and_the_built_in_slices_follow() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let nodes = three_nodes(&cluster).await;
        let mut service = service_of_pod("web");
        service["spec"]["selector"] = json!({"app": "web"});
        cluster.apply(service).await;
        let mut trackers = Vec::new();
        for _ in 0..2 {
            let flags = ["--lost-nodes=mark", "--nudge-kubelet"];
            trackers.push(installed_tracker(&cluster, &["nudge", MARK], &flags).await);
            trackers.last().unwrap().shows("status", "3 answering").await;
        }
        let router = trackers[0].router(WEB);
        // The mark must be written over this version, though nothing else of it is read.
        cluster.kubectl("annotate pod web-0 example.com/owner=shop").await.ok();
        linger().await;

        nodes.kill(0..1).await;
        has_ready_endpoints(&cluster, "web", 2).await;
        router.told("web-0", Reason::NodeLost, "only its kubelet can undo").await;
        for tracker in &trackers {
            tracker.shows("status", "1 lost").await;
            tracker.shows("status -o json", r#""marked": 1"#).await;
        }
        // The kubelet comes back, and the path to its Pods does not.
        nodes.revive_kubelets();
        has_ready_endpoints(&cluster, "web", 3).await;
        for tracker in &trackers {
            tracker.shows(WHY, "its kubelet is alive, so it is not marked").await;
        }
        linger().await;
        assert!(cluster.is_ready("web-0").await);
        assert_eq!(router.turns("web-0"), [true, false]);
        let events = Api::<Event>::default_namespaced(cluster.client.clone());
        let ours = ListParams::default().fields("reason=ReadylineNodeLost");
        let [event] = &events.list(&ours).await.unwrap().items[..] else { panic!("not one Event") };
        assert_eq!(event.involved_object.name.as_deref(), Some("web-0"));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare, nsenter, ip and nft on PATH"]
async fn without_the_right_to_mark_the_refusal_is_named_and_the_pod_is_still_withdrawn() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let nodes = three_nodes(&cluster).await;
        let tracker = installed_tracker(&cluster, &[], &["--lost-nodes=mark"]).await;
        tracker.process.printed("will not be able to mark").await;
        tracker.shows("status", "3 answering").await;
        linger().await;
        nodes.kill(0..1).await;
        tracker.shows(WHY, "withdrawn, but marking it failed: the API server answered 403").await;
        assert!(cluster.is_ready("web-0").await);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn the_policy_lets_the_tracker_turn_ready_false_with_our_reason_and_nothing_else() {
    let cluster = Cluster::start().await;
    let pod = workload_pod("web", "web", &[json!({"name": "app", "image": "elsewhere"})]);
    cluster.apply(&pod).await;
    let set_ready = async |is_ready: bool| {
        let mut status = running_status(&pod, &["127.0.0.2".parse().unwrap()], true, is_ready);
        let conditions = status["status"]["conditions"].as_array_mut().unwrap();
        conditions.push(json!({"type": "ContainersReady", "status": "True"}));
        let pods = Api::<Pod>::default_namespaced(cluster.client.clone());
        let patch = kube::api::Patch::Merge(status);
        pods.patch_status("web", &Default::default(), &patch).await.unwrap();
    };
    let try_patch = async |patch: &Value| {
        let request = http::Request::patch("/api/v1/namespaces/default/pods/web/status?dryRun=All")
            .header("content-type", "application/strategic-merge-patch+json")
            .header("impersonate-user", "system:serviceaccount:readyline:backend-tracker");
        let sent = cluster.client.request_text(request.body(patch.to_string().into()).unwrap());
        sent.await.map(drop).map_err(|error| error.to_string())
    };
    let condition = |kind: &str, status: &str, reason: &str| json!({"status": {"conditions": [{"type": kind, "status": status, "reason": reason}]}});
    let mark = condition("Ready", "False", "ReadylineNodeLost");
    let with_mark = |part: &str, field: &str, value: Value| {
        let mut patch = mark.clone();
        patch[part][field] = value;
        patch
    };
    let nudge = json!({"metadata": {"annotations": {"readyline.dev/nudge": "1"}}});
    let long_nudge = json!({"metadata": {"annotations": {"readyline.dev/nudge": "x".repeat(65)}}});

    for components in [&[MARK][..], &[MARK, "nudge"]] {
        drop(installed_tracker(&cluster, components, &[]).await);
        set_ready(true).await;
        let has_nudges = components.len() == 2;
        eventually("the policies are in force", async || {
            let refusal = try_patch(&long_nudge).await.err().unwrap_or_default();
            refusal.contains(if has_nudges { "64 characters" } else { "no annotation but" })
        })
        .await;

        assert_eq!(try_patch(&mark).await, Ok(()));
        assert_eq!(try_patch(&nudge).await.is_ok(), has_nudges);
        let dropped = json!({"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}});
        for (patch, why) in [
            (condition("Ready", "False", "Other"), "only turn Ready"),
            (condition("Ready", "Unknown", "ReadylineNodeLost"), "only turn Ready"),
            (dropped, "only turn Ready"),
            (condition("ContainersReady", "False", "ReadylineNodeLost"), "but Ready"),
            (condition("example.com/gate", "True", ""), "but Ready"),
            (with_mark("status", "phase", "Failed".into()), "but Ready"),
            (with_mark("status", "message", "new".into()), "but Ready"),
            (with_mark("status", "containerStatuses", Value::Null), "but Ready"),
            (with_mark("metadata", "labels", json!({"app": "stolen"})), "labels"),
            (with_mark("metadata", "annotations", json!({"other": "x"})), "no annotation but"),
        ] {
            let refusal = try_patch(&patch).await.expect_err(&patch.to_string());
            assert!(refusal.contains(why), "{patch}: {refusal}");
        }
        set_ready(false).await;
        for patch in [condition("Ready", "True", "ReadylineNodeLost"), mark.clone()] {
            assert!(try_patch(&patch).await.unwrap_err().contains("only turn Ready"), "{patch}");
        }
    }
}

#[tokio::test]
async fn a_flag_that_could_do_nothing_or_harm_is_refused() {
    for (flags, cause) in [
        ("--lost-nodes=mark", "--kubernetes"),
        ("--kubernetes --lost-nodes=withdraw --lost-after=200ms", "from 1s to 30s"),
        ("--kubernetes --lost-nodes=withdraw --heartbeat-budget=0", "100..=100000"),
    ] {
        run(&mut Launcher::up().flags(flags).command()).await.fails(2, &[cause]);
    }
}

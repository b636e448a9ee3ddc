//! `readyline check` on an installation, with the subject of each check broken in turn.

use readyline_integration::{
    cluster::{
        Cluster, app_container, in_own_network, nft, ordinary_deployment, service_of_workload,
        workload_pod,
    },
    eventually,
};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    OPEN,
    installed::{apply_install, finds, install, readyline},
    switched_app,
};

const FLAGS: &str = "--overlay dev --component nudge,labelled-namespaces,endpointslices";

async fn shows(cluster: &Cluster, check: &str, status: &str, text: &str) {
    finds(cluster, "check", check, status, text).await;
}

/// Applies the manifests again, and waits until nothing is wrong.
async fn mend(cluster: &Cluster) {
    apply_install(cluster, FLAGS).await;
    eventually("every check passes", async || {
        readyline(cluster, "check --strict").await.status == 0
    })
    .await;
}

async fn track_a_ready_pod(cluster: &Cluster) {
    cluster.kubectl("create namespace shop").await.ok();
    cluster.kubectl("label namespace shop readyline.dev/track=true").await.ok();
    shows(cluster, "probes", "skipped", "no Ready Pod with a port to try in shop").await;
    cluster
        .apply(ordinary_deployment(
            "shop",
            "web",
            1,
            json!({"containers": [app_container(&[], 1)]}),
        ))
        .await;
    mend(cluster).await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare, ip and nft on PATH"]
async fn rights_policies_probes_and_services() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let _running = install(&cluster, FLAGS).await;
        shows(&cluster, "probes", "warning", "no Pod is tracked yet").await;
        track_a_ready_pod(&cluster).await;
        shows(&cluster, "versions", "ok", &format!("Readyline {}", env!("CARGO_PKG_VERSION"))).await;

        let patch = |kind: &str, spec| format!("patch {kind} readyline-nudge --type merge --patch {}", json!({"spec": spec}));
        let (policy, binding) = ("validatingadmissionpolicy", "validatingadmissionpolicybinding");
        let narrowed = json!({"matchResources": {"namespaceSelector": {"matchLabels": {"a": "b"}}}});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
        let elsewhere = json!({"matchConstraints": {"resourceRules": [rule]}});
        cluster.kubectl(&patch(policy, json!({"validations": [{"expression": "true"}]}))).await.ok();
        shows(&cluster, "policies", "warning", "differ from this release's").await;
        for (damage, check, text) in [
            ("delete clusterrolebinding readyline-nudge".to_owned(), "rights", "may not patch pods/status"),
            ("delete -n readyline rolebinding readyline-endpointslices-lease".to_owned(), "rights", "update leases"),
            (format!("delete {policy} readyline-nudge"), "policies", "is missing"),
            (patch(policy, json!({"failurePolicy": "Ignore"})), "policies", "failurePolicy"),
            (patch(binding, json!({"validationActions": ["Audit"]})), "policies", "Deny"),
            (patch(policy, elsewhere), "policies", "does not match updates"),
            (patch(binding, narrowed), "policies", "leaves some Pods out"),
            (format!("delete {binding} readyline-nudge"), "policies", "has no binding"),
        ] {
            cluster.kubectl(&damage).await.ok();
            shows(&cluster, check, "failure", text).await;
            apply_install(&cluster, FLAGS).await;
        }
        mend(&cluster).await;

        // As a network policy would. The stand-in kubelet must not notice, as a real one does not.
        cluster.kubelet.pause_probes();
        nft("table ip firewall { chain input { type filter hook input priority 0; tcp dport 8080 drop; }; }").await;
        shows(&cluster, "probes", "failure", "timed out while connecting").await;
        readyline(&cluster, "check").await.fails(1, &["in shop", "NetworkPolicies"]);
        nft("insert rule ip firewall input tcp dport 8080 reject with tcp reset").await;
        shows(&cluster, "probes", "warning", "refuses connections").await;
        nft("delete table ip firewall").await;
        cluster.kubelet.resume_probes();
        shows(&cluster, "probes", "ok", "they get through in shop").await;

        cluster.apply(service_of_workload("early", "typo")).await;
        shows(&cluster, "services", "warning", "default/early has no ready backend").await;
        apply_install(&cluster, "--overlay dev --component webhook").await;
        shows(&cluster, "certificates", "failure", "has no caBundle").await;
        shows(&cluster, "services", "failure", "no tracker writes").await;
        shows(&cluster, "probes", "warning", "on shop has no effect").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn nudges_health_and_versions() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let (mut running, _volumes) = install(&cluster, FLAGS).await;
        track_a_ready_pod(&cluster).await;

        cluster.kubelet.ignore_nudges(true);
        for pod in ["a", "b", "c"] {
            cluster.apply(workload_pod("slow", pod, &[switched_app(30)])).await;
        }
        for pod in ["a", "b", "c"] {
            cluster.kubelet.first_probes_done(pod).await;
            cluster.kubelet.create_file(pod, OPEN);
        }
        shows(&cluster, "nudges", "failure", "they bring nothing on node").await;

        running[0].stop(Signal::KILL).await;
        cluster.apply(workload_pod("new", "new", &[switched_app(31)])).await;
        shows(&cluster, "tracker", "warning", "Pods with no plan").await;
        cluster.kubectl("delete clusterrolebinding readyline-backend-tracker").await.ok();
        running[1].stop(Signal::KILL).await;
        shows(&cluster, "health", "failure", "revision-state: 0 of 1 ready").await;
        shows(&cluster, "tracker", "failure", "cannot reach revision-state").await;
        shows(&cluster, "tracker", "failure", "it has lost a source").await;
        cluster.kubectl("scale -n readyline deployment backend-tracker --replicas 2").await.ok();
        shows(&cluster, "health", "warning", "backend-tracker: 1 of 2 ready").await;
        cluster
            .kubectl("set image -n readyline deployment/probe-planner probe-planner=readyline:next")
            .await
            .ok();
        shows(&cluster, "versions", "warning", "readyline:dev, readyline:next").await;
        cluster.kubectl("delete -n readyline deployment probe-planner").await.ok();
        shows(&cluster, "health", "failure", "probe-planner has no Deployment").await;

        running[2].stop(Signal::KILL).await;
        shows(&cluster, "tracker", "failure", "no answer from backend-tracker").await;
        shows(&cluster, "probes", "skipped", "no tracker could be asked").await;
    })
    .await;
}

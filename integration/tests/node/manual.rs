//! The tutorial, the page of symptoms and the samples of commands, as a user would type them.

use readyline_integration::{
    Terminal,
    cluster::{
        Cluster,
        guest::{Guest, build_disk, write_busybox, write_readyline},
        in_own_network,
    },
};
use serde_json::{Value, json};

/// The tutorial's app.
const APP_IMAGE: &str = "docker.io/library/busybox:1.37";
const LAST_STEP: &str = "6. Uninstall";

#[tokio::test]
#[ignore = "needs root once, QEMU, strip, etcd, CoreDNS and all of Kubernetes' programs on PATH"]
async fn the_manual_is_true_on_a_real_kubelet() {
    let _alone = crate::ONE_MACHINE.lock().await;
    build_disk();
    in_own_network(async {
        let images = tempfile::tempdir().unwrap();
        let [app, readyline] = ["app.tar", "readyline.tar"].map(|name| images.path().join(name));
        write_busybox(APP_IMAGE, &app).await;
        write_readyline(&readyline).await;
        let cluster = Cluster::with_real_node(&[&app, &readyline], 1).await;
        let terminal = Terminal::new(&cluster.control_plane.admin_kubeconfig());

        terminal.follow("docs/tutorial.md", |step| step != LAST_STEP).await;
        let pods = cluster.kubectl("get pods --namespace shop --output json").await.ok();
        assert!(pods.contains("readyline.dev/nudge"), "the last rollout was not nudged");
        terminal.follow("README.md", |_| true).await;
        terminal.follow("docs/commands.md", |part| part == "In a cluster").await;
        break_pods(&cluster).await;
        terminal.follow("docs/symptoms.md", |_| true).await;
        terminal.follow("docs/tutorial.md", |step| step == LAST_STEP).await;

        let kinds = "namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
        let left = cluster.kubectl(&format!("get {kinds} --output name")).await.ok();
        assert!(!left.contains("readyline"), "{left}");
    })
    .await;
}

/// Pods of the workload `shop/api`, each with one cause for `why` to name.
async fn break_pods(cluster: &Cluster<Guest>) {
    let app = |fields: Value| {
        let mut app = json!({"name": "app", "image": APP_IMAGE, "command": ["sleep", "3600"]});
        app.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        app
    };
    let password = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}});
    let specs = [
        json!({"containers": [app(json!({"command": ["sh", "-c", "exit 3"]}))]}),
        json!({"containers": [app(json!({"env": [password]}))]}),
        json!({"containers": [app(json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}))],
               "volumes": [{"name": "tls", "secret": {"secretName": "api-tls"}}]}),
        json!({"containers": [app(json!({"image": "localhost:5000/api:1.3"}))]}),
        json!({"containers": [app(json!({}))], "initContainers": [app(json!({"name": "migrate"}))]}),
        json!({"containers": [app(json!({"resources": {"requests": {"cpu": "64"}}}))]}),
    ];
    for (index, mut spec) in specs.into_iter().enumerate() {
        spec["terminationGracePeriodSeconds"] = 0.into();
        let metadata = json!({"name": format!("api-{index}"), "namespace": "shop", "labels": {"readyline.dev/workload": "api"}});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await;
    }
}

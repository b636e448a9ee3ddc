//! `readyline install`, `uninstall` and `check --pre`.

use std::fs;

use readyline_integration::{
    cluster::{
        Cluster, app_container, copy_of_deploy, in_own_network, kustomize, ordinary_deployment,
        service_of_workload,
    },
    eventually, run,
};
use serde_json::json;
use tokio::process::Command;

use crate::installed::{finds, install, readyline, readyline_as};

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn install_prints_what_a_checkout_builds_for_every_component() {
    let (cluster, deploy) = (Cluster::start().await, copy_of_deploy().await);
    let components = fs::read_dir(deploy.path().join("components")).unwrap();
    for (index, component) in
        components.map(|it| it.unwrap().file_name().into_string().unwrap()).enumerate()
    {
        let (overlay, folder) =
            [("base", "base"), ("dev", "overlays/dev"), ("production", "overlays/production")]
                [index % 3];
        let own = json!({
            "resources": [folder], "components": [format!("components/{component}")],
            "images": [{"name": "readyline", "newName": "host:5000/r", "newTag": "7"}],
        });
        fs::write(deploy.path().join("kustomization.yaml"), own.to_string()).unwrap();
        let line =
            format!("install --image host:5000/r:7 --overlay {overlay} --component {component}");
        let printed = readyline(&cluster, &line).await.ok();
        assert_eq!(printed, kustomize(deploy.path()).await, "{line}");
        assert_eq!(printed.matches("image: host:5000/r:7\n").count(), 3);
    }

    let roles = deploy.path().join("roles.yaml");
    let with_roles =
        format!("install --image r:1 --overlay production --roles {}", roles.display());
    fs::write(&roles, "bindings: [{role: reader, namespaces: [shop], users: [ann]}]").unwrap();
    readyline(&cluster, &with_roles).await.fails(2, &["roles.yaml", "role tracker"]);
    fs::write(&roles, "bindings: [{role: tracker, namespaces: ['*'], users: [ann]}]").unwrap();
    assert!(readyline(&cluster, &with_roles).await.ok().contains("users: [ann]"));
    for (line, cause) in [
        ("install", "--image"),
        ("install --image r:1 --component nugde", "nudge"),
        ("install --image r:1 --component all-pods,labelled-namespaces", "choose one"),
    ] {
        readyline(&cluster, line).await.fails(2, &[cause]);
    }
    let without_kubectl =
        run(cluster.command("readyline").args(["install", "--image=r:1"]).env("PATH", "")).await;
    without_kubectl.fails(2, &["neither is on the PATH"]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn each_check_before_installing_fails_when_its_subject_is_broken() {
    let mut cluster = Cluster::start().await;
    const PRE: &str = "check --pre --component nudge,webhook";
    readyline(&cluster, "check").await.fails(1, &["not installed", "check --pre"]);
    readyline(&cluster, "status --kube").await.fails(2, &["no Pod of backend-tracker"]);
    readyline(&cluster, "wait web --kube --timeout 3s").await.fails(1, &["no word of default/web"]);
    readyline(&cluster, "check --context other").await.fails(2, &["no context other; it has test"]);
    readyline(&cluster, "check --pre --overlay dev --component nudge --strict").await.ok();

    finds(&cluster, PRE, "storage", "warning", "no default storage class").await;
    finds(&cluster, PRE, "secrets", "warning", "readyline-webhook-tls").await;
    assert_eq!(readyline(&cluster, PRE).await.status, 0);
    assert_eq!(readyline(&cluster, &format!("{PRE} --strict")).await.status, 1);
    let metadata = json!({"name": "fast", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    cluster.apply(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "none"})).await;
    finds(&cluster, PRE, "storage", "ok", "fast").await;

    for (version, status, text) in
        [("v1.38.0", "warning", "may ignore"), ("v1.21.9", "failure", "too old")]
    {
        let patch = json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        cluster
            .kubectl(&format!("patch node node --subresource status --patch {patch}"))
            .await
            .ok();
        finds(&cluster, PRE, "nudges", status, text).await;
    }

    cluster.kubectl("create serviceaccount nobody").await.ok();
    let nobody = readyline_as(&cluster.kubeconfig_for("default", "nobody").await, PRE).await;
    nobody
        .fails(1, &["FAIL  rights        you may not create clusterrolebindings", "SKIP  nudges"]);

    cluster.control_plane.kill_api_server().await;
    readyline(&cluster, PRE).await.fails(2, &["no answer from the API server"]);
    cluster.control_plane.add_api_flags(
        "--runtime-config=admissionregistration.k8s.io/v1=false \
         --disable-admission-plugins=ValidatingAdmissionPolicy,MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
    );
    cluster.control_plane.start_api_server().await;
    finds(&cluster, PRE, "policies", "failure", "unconfined").await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn uninstall_waits_until_every_service_is_moved_back_and_then_leaves_nothing() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let _running = install(&cluster, "--overlay dev --component all-pods,endpointslices,nudge,otlp").await;
        cluster.apply(ordinary_deployment("default", "web", 1, json!({"containers": [app_container(&[], 1)]}))).await;
        cluster.apply(service_of_workload("early", "deployment.web")).await;
        finds(&cluster, "check", "services", "ok", "each of the 1").await;

        let refused = readyline(&cluster, "uninstall").await;
        refused.fails(1, &["default/early has 1 ready", r#""selector":{"app":"web"}"#]);
        assert_eq!(refused.stdout, "");
        assert!(readyline(&cluster, "uninstall --force").await.ok().contains("kind: Namespace"));

        readyline(&cluster, "uninstall --component nudge").await.fails(2, &["--only"]);
        readyline(&cluster, "uninstall --only endpointslices").await.fails(1, &["default/early"]);
        let one = readyline(&cluster, "uninstall --only nudge --context test").await;
        one.fails(0, &["kubectl --context test delete"]);
        let kinds: Vec<&str> = one.stdout.lines().filter_map(|it| it.strip_prefix("kind: ")).collect();
        assert_eq!(kinds.join(" "), "ClusterRole ClusterRoleBinding ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding");

        let way_back = refused.stderr.lines().find(|line| line.contains("kubectl")).unwrap();
        let kubeconfig = cluster.control_plane.admin_kubeconfig();
        run(Command::new("sh").args(["-c", way_back]).env("KUBECONFIG", kubeconfig)).await.ok();
        eventually("no Service depends on it", async || readyline(&cluster, "uninstall").await.status == 0).await;
        let slices = cluster.kubectl("get endpointslices -l kubernetes.io/service-name=early -o json").await.json();
        assert_eq!(slices["items"][0]["endpoints"][0]["conditions"]["ready"], true);

        let manifests = tempfile::NamedTempFile::new().unwrap();
        fs::write(&manifests, readyline(&cluster, "uninstall --overlay dev").await.ok()).unwrap();
        // No kubelet ends the services' Pods here, so the Namespace cannot finish.
        cluster.kubectl(&format!("delete --wait=false -f {}", manifests.path().display())).await.ok();
        let kinds = "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
        assert!(!cluster.kubectl(&format!("get {kinds} -o name")).await.ok().contains("readyline"));
        assert_eq!(cluster.kubectl("get namespace readyline -o json").await.json()["status"]["phase"], "Terminating");
    })
    .await;
}

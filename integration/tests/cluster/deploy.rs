//! The manifests in `deploy/`, so that they cannot drift from the binaries or the API server.

use std::{collections::BTreeSet, fs, path::PathBuf};

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, api::ListParams};
use readyline_client::{Credentials, LiveView, Scope, Subscription};
use readyline_integration::{
    Authority, Postgres, Process, Readyline, WAIT_TIMEOUT, binary,
    cluster::{Cluster, copy_of_deploy, kustomize, workload_pod},
    eventually, repository, run,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

use crate::{
    OPEN, SLOW_PERIOD, WEB,
    installed::{Installed, NAMESPACE, SERVICES, apply_secret},
    open_and_see_routed_early, switched_app,
};

/// A copy of `deploy/` with more overlays: the manual's two, the base with Knative, and production
/// with the webhook.
async fn deploy_with_overlays() -> TempDir {
    let copy = copy_of_deploy().await;
    let [manual, secured] = ["kubernetes", "access"].map(|name| {
        let page = fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap();
        let block =
            page.split("```").find_map(|block| block.strip_prefix("yaml\n# deploy/overlays/"));
        block.expect("the manual shows an overlay").split_once('\n').unwrap().1.to_owned()
    });
    let knative = "{resources: [../../base], components: [../../components/knative]}";
    let webhook = "{resources: [../production], components: [../../components/webhook]}";
    for (name, text) in [
        ("manual", manual.as_str()),
        ("secured", &secured),
        ("knative", knative),
        ("webhook", webhook),
    ] {
        let folder = copy.path().join("overlays").join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("kustomization.yaml"), text).unwrap();
    }
    let roles = fs::read_to_string(copy.path().join("overlays/production/roles.yaml")).unwrap();
    let router = "  - {role: reader, namespaces: [default], serviceAccounts: [default/router]}\n";
    fs::write(copy.path().join("overlays/secured/roles.yaml"), roles + router).unwrap();
    copy
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn every_overlay_builds_plans_cleanly_and_is_admitted_as_restricted() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    let overlays = fs::read_dir(deploy.path().join("overlays")).unwrap();
    let mut folders: Vec<PathBuf> = overlays.map(|entry| entry.unwrap().path()).collect();
    folders.push(deploy.path().join("base"));

    for folder in folders {
        let (manifests, file) = (kustomize(&folder).await, deploy.path().join("built.yaml"));
        fs::write(&file, &manifests).unwrap();
        let mut plan = Command::new(binary("readyline"));
        let plan = run(plan.args(["plan", "--strict", "-o", "json", "-f"]).arg(&file)).await.json();
        assert_eq!(plan["workloads"].as_array().unwrap().len(), SERVICES.len());

        // Pod Security judges Pods, so the proof is that the controllers can make them.
        cluster.apply(manifests).await;
        let deployments = Api::<Deployment>::namespaced(cluster.client.clone(), NAMESPACE);
        eventually(&format!("{} has its Pods", folder.display()), async || {
            let all = deployments.list(&ListParams::default()).await.unwrap().items;
            let has_pods = |deployment: &Deployment| {
                let replicas = deployment.spec.replicas;
                deployment.status.as_ref().is_some_and(|s| s.updated_replicas == replicas)
            };
            all.len() == SERVICES.len() && all.iter().all(has_pods)
        })
        .await;
        cluster.kubectl("delete deployments --all -n readyline").await.ok();
    }
    let unrestricted = cluster.kubectl("run plain -n readyline --image plain").await;
    unrestricted.fails(1, &["violates PodSecurity \"restricted"]);
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn only_the_tracker_has_rights_and_only_to_list_and_watch_pods() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    cluster.apply(kustomize(&deploy.path().join("overlays/manual")).await).await;
    let rights = async |account: &str, namespace: &str| -> BTreeSet<String> {
        let user = format!("system:serviceaccount:readyline:{account}");
        let line = format!("auth can-i --list --no-headers -n {namespace} --as {user}");
        let table = cluster.kubectl(&line).await.ok();
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    for namespace in ["default", NAMESPACE] {
        let anyones = rights("nobody", namespace).await;
        for (account, own) in SERVICES.iter().zip(["", "", "pods [] [] [list watch]"]) {
            let granted = Vec::from_iter(&rights(account, namespace).await - &anyones);
            assert_eq!(granted.join("\n"), own, "{account} in {namespace}");
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn the_manifests_own_arguments_and_tokens_route_a_pod_early() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    // The manual's overlay tracks Knative too, and only observes.
    cluster.apply(kustomize(&deploy.path().join("overlays/manual")).await).await;
    drop(Installed::read(&cluster).await.start("backend-tracker").await);

    cluster.apply(kustomize(&deploy.path().join("overlays/knative")).await).await;
    let installed = Installed::read(&cluster).await;
    let _others = [installed.start("probe-planner").await, installed.start("revision-state").await];
    let process = installed.start("backend-tracker").await;
    let tracker = Readyline::at(process, installed.addresses_by_service["backend-tracker:7473"]);
    let router = tracker.router(WEB);

    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    open_and_see_routed_early(&cluster, &tracker, &router, "web").await;
    assert!(!tracker.process.stderr().contains("may not"), "{}", tracker.process.stderr());
}

#[tokio::test]
#[ignore = "needs PostgreSQL, etcd and the Kubernetes control plane"]
async fn the_production_overlay_routes_a_pod_early_for_a_router_with_a_token_and_no_other() {
    let (cluster, deploy) = (Cluster::start().await, deploy_with_overlays().await);
    let manifests = kustomize(&deploy.path().join("overlays/secured")).await;
    assert!(!manifests.contains("--insecure") && !manifests.contains("ersistentVolumeClaim"));
    cluster.apply(manifests).await;
    let (installed, authority) = (Installed::read(&cluster).await, Authority::default());
    let postgres = Postgres::start().await;
    apply_secret(&cluster, "readyline-database", json!({"url": postgres.url()})).await;
    let mut processes: Vec<Process> = Vec::new();
    for name in SERVICES {
        let issued = authority.issue(&[&installed.ip(name).to_string()], None);
        let data = json!({"tls.crt": issued.certificate, "tls.key": issued.key, "ca.crt": authority.pem()});
        apply_secret(&cluster, &format!("{name}-tls"), data).await;
        processes.push(installed.start(name).await);
    }

    let follow = async |account: &str| {
        cluster.kubectl(&format!("create serviceaccount {account}")).await.ok();
        let token = cluster.kubectl(&format!("create token {account} --audience readyline")).await;
        let ca = installed.volumes.path().join("backend-tracker/tls/ca.crt");
        let credentials = Credentials::default().server_ca(ca).token(token.ok());
        let tracker = format!("https://{}", installed.addresses_by_service["backend-tracker:7473"]);
        let scope = Scope::Workload(WEB.parse().unwrap());
        LiveView::new(Subscription::with_credentials(
            [tracker.parse().unwrap()],
            scope,
            credentials,
        ))
    };
    let (router, stranger) = (follow("router").await, follow("stranger").await);
    let refused = timeout(WAIT_TIMEOUT, stranger.wait()).await.unwrap().unwrap_err();
    assert_eq!(refused.status().code(), tonic::Code::PermissionDenied);

    // Only with a plan, which crosses all three services, is a Pod routed before it is Ready.
    cluster.kubelet.pause_probes();
    cluster.kubelet.create_file("web", OPEN);
    cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
    timeout(WAIT_TIMEOUT, router.wait()).await.unwrap().unwrap();
    assert!(router.backends()[0].early && !cluster.is_ready("web").await);
}

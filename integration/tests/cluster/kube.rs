//! Commands that reach an installation through the API server, and name workloads as kubectl does.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use readyline_integration::{
    Authority, Postgres, Process,
    cluster::{
        Cluster, app_container, deployment, in_own_network, ordinary_deployment, workload_pod,
    },
    eventually,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::installed::{
    Installed, SERVICES, apply_install, apply_secret, finds, install, readyline, readyline_as,
};

const DAY: Duration = Duration::from_secs(86_400);

async fn prints(cluster: &Cluster, line: &str, text: &str) {
    let what = format!("{line} prints {text}");
    eventually(&what, async || readyline(cluster, line).await.stdout.contains(text)).await;
}

/// The kinds alone, with no controller behind them.
async fn define_knative_kinds(cluster: &Cluster) {
    for kind in ["Service", "Revision"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        cluster.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.serving.knative.dev")},
            "spec": {"group": "serving.knative.dev", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                     "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
        })).await;
    }
    cluster.kubectl("wait --for condition=Established crd --all").await.ok();
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn workloads_are_named_as_kubectl_names_them() {
    in_own_network(async {
        let cluster = Cluster::start().await;
        let (mut running, _volumes) = install(&cluster, "--overlay dev --component all-pods").await;
        let app = app_container(&["--delay-ms", "1500"], 1);
        cluster.kubectl("create namespace shop").await.ok();
        cluster.apply(ordinary_deployment("shop", "web", 1, json!({"containers": [app]}))).await;
        let mut labelled = deployment("cart", 1, std::slice::from_ref(&app));
        labelled["metadata"]["name"] = "cart-v2".into();
        cluster.apply(labelled).await;

        let pod = format!("pod/{} -n shop", cluster.pods("app=web", 1).await[0]);
        for name in ["deploy/web -n shop", "svc/web -n shop", "web -n shop", &pod, "shop/deployment.web"] {
            prints(&cluster, &format!("why {name} --kube"), "shop/deployment.web: 1 of 1 routable").await;
            assert!(readyline(&cluster, &format!("wait {name} --kube")).await.ok().contains(":8080"));
        }
        prints(&cluster, "why deploy/cart-v2 --context test", "default/cart: 1 of 1").await;
        for verb in ["history", "revisions", "starts"] {
            prints(&cluster, &format!("{verb} deploy/web -n shop --kube"), "deployment.web-").await;
        }
        let starts = readyline(&cluster, "starts deploy/web -n shop --kube -o json").await.json();
        assert_eq!(starts["revisions"][0]["phases"].as_array().unwrap().len(), 7, "{starts}");

        readyline(&cluster, "why deploy/wbe -n shop --kube").await.fails(2, &["Did you mean web?"]);
        readyline(&cluster, "--kube -n shpo why deploy/web").await.fails(2, &["Did you mean -n shop?"]);
        prints(&cluster, "status -A --kube", "default/cart").await;
        for line in ["why wbe -n shop", "why default/web", "starts shop/wbe", "watch -n shop wbe"] {
            let mut command = cluster.command("readyline");
            Process::spawn(command.args(line.split(' ')).arg("--kube")).printed("Did you mean shop/deployment.web?").await;
        }
        readyline(&cluster, "status --replica other").await.fails(2, &["has no Pod other"]);
        readyline(&cluster, "status --kube --server a:1").await.fails(2, &["not both"]);

        cluster.apply(workload_pod("stuck", "stuck", &[json!({"name": "app", "image": "elsewhere"})])).await;
        let full = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"});
        cluster.kubectl(&format!("patch pod stuck --subresource status --patch {}", json!({"status": {"conditions": [full]}}))).await.ok();
        let cause = "it has no node (Unschedulable): full";
        prints(&cluster, "why pod/stuck --kube", cause).await;
        eventually("wait names the cause too", async || readyline(&cluster, "wait stuck --kube --timeout 3s").await.stderr.contains(cause)).await;

        define_knative_kinds(&cluster).await;
        let knative = |kind: &str, metadata: Value| json!({"apiVersion": "serving.knative.dev/v1", "kind": kind, "metadata": metadata});
        cluster.apply(knative("Service", json!({"name": "hello"}))).await;
        let start_revision = async |name: &str| {
            let labels = json!({"serving.knative.dev/service": "hello"});
            cluster.apply(knative("Revision", json!({"name": name, "labels": labels}))).await;
            let mut pod = workload_pod("", name, std::slice::from_ref(&app));
            pod["metadata"]["labels"] = json!({"serving.knative.dev/revision": name});
            cluster.apply(pod).await;
        };
        start_revision("hello-blue").await;
        let watch = Process::spawn(cluster.command("readyline").args(["watch", "ksvc/hello", "--kube"]));
        watch.printed("default/hello-blue").await;
        start_revision("hello-00002").await;
        watch.printed("default/hello-00002").await;
        for revision in ["hello-blue", "hello-00002"] {
            prints(&cluster, "why ksvc/hello --kube", &format!("default/{revision}: 1 of 1")).await;
            prints(&cluster, "starts ksvc/hello --kube", revision).await;
        }
        assert!(!watch.stdout().concat().contains("cart"));

        // A watch outlives the tracker that it began with.
        running[2].stop(Signal::TERM).await;
        watch.printed("retrying").await;
        let _next = Installed::read(&cluster).await.run("backend-tracker").await;
        watch.printed("connected").await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, etcd and the Kubernetes control plane"]
async fn under_tls_and_roles_a_token_is_asked_for_and_certificates_are_checked() {
    const FLAGS: &str = "--image readyline:1 --overlay production --component all-pods";
    let (cluster, postgres) = (Cluster::start().await, Postgres::start().await);
    apply_install(&cluster, FLAGS).await;
    finds(&cluster, "check", "certificates", "failure", "there is no tls.crt").await;
    let (installed, authority) = (Installed::read(&cluster).await, Authority::default());
    apply_secret(&cluster, "readyline-database", json!({"url": postgres.url()})).await;
    let issue = async |name: &str, expiry: Option<SystemTime>| {
        let issued = authority
            .issue(&[&installed.ip(name).to_string(), &format!("{name}.readyline.svc")], expiry);
        let data = json!({"tls.crt": issued.certificate, "tls.key": issued.key, "ca.crt": authority.pem()});
        apply_secret(&cluster, &format!("{name}-tls"), data).await;
    };
    let mut running: Vec<Process> = Vec::new();
    for name in SERVICES {
        issue(name, None).await;
        running.push(installed.run(name).await);
    }
    cluster.apply(workload_pod("web", "web", &[app_container(&[], 1)])).await;

    readyline(&cluster, "status --kube").await.fails(2, &["install the component cli"]);
    apply_install(&cluster, &format!("{FLAGS},cli")).await;
    prints(&cluster, "why pod/web --kube", "default/web: 1 of 1 routable").await;
    prints(&cluster, "revisions --kube", "default/web").await;
    eventually("every check passes", async || readyline(&cluster, "check").await.status == 0).await;
    readyline(&cluster, "backend remove default/web 10.0.0.1 --kube")
        .await
        .fails(2, &["writer role"]);

    // Someone who has the component's Role, and so may not read the Secret that holds the CA.
    cluster.kubectl("create serviceaccount oncall").await.ok();
    readyline(&cluster, "status --kube --service-account default/oncall")
        .await
        .fails(2, &["reader role"]);
    let oncall = cluster.kubeconfig_for("default", "oncall").await;
    readyline_as(&oncall, "status --kube").await.fails(2, &["cannot list resource \"pods\""]);
    cluster.kubectl("create rolebinding oncall -n readyline --role readyline-cli --serviceaccount default:oncall").await.ok();
    let folder = tempfile::tempdir().unwrap();
    let ca = folder.path().join("ca.crt");
    fs::write(&ca, authority.pem()).unwrap();
    let why = format!("why deploy/web --kube --server-ca {}", ca.display());
    eventually("the Role is enough", async || {
        readyline_as(&oncall, &why).await.stdout.contains("1 of 1")
    })
    .await;
    readyline_as(&oncall, "status --kube").await.fails(2, &["--server-ca"]);
    fs::write(&ca, Authority::default().pem()).unwrap();
    readyline_as(&oncall, &why).await.fails(2, &["certificate"]);

    // Ctrl-C leaves no token behind.
    let temporary = tempfile::tempdir().unwrap();
    let mut watch = Process::spawn(
        cluster.command("readyline").args(["watch", "--kube"]).env("TMPDIR", temporary.path()),
    );
    watch.printed("default/web").await;
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 1);
    watch.stop(Signal::INT).await;
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);

    issue("probe-planner", Some(SystemTime::now() + DAY * 3)).await;
    finds(&cluster, "check", "certificates", "warning", "probe-planner-tls expires in 2 d").await;
    issue("probe-planner", Some(SystemTime::now() - DAY * 3)).await;
    finds(&cluster, "check", "certificates", "failure", "expired 3 d ago").await;
    cluster.kubectl("delete clusterrolebinding readyline-token-reviewer").await.ok();
    finds(&cluster, "check", "rights", "failure", "revision-state may not create tokenreviews")
        .await;
}

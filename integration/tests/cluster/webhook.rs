//! The admission webhook behind the real API server, as kubectl shows it.

use std::fs;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, PostParams};
use readyline_integration::{
    Authority, Finished,
    cluster::{Cluster, Webhook, get},
};
use rustix::process::Signal;
use serde_json::{Value, json};

const APP: &str = "/spec/template/spec/containers/0";

fn with_port(name: &str, port: &str) -> Value {
    Webhook::deployment(name, json!({"httpGet": {"port": port}}))
}

async fn apply(cluster: &Cluster, object: &Value, flags: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, object.to_string()).unwrap();
    cluster.kubectl(&format!("apply --server-side {flags} -f {}", file.path().display())).await
}

/// The warnings with which `object` is admitted.
async fn admitted(cluster: &Cluster, object: &Value, flags: &str) -> String {
    let finished = apply(cluster, object, flags).await;
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    finished.stderr
}

async fn namespace(cluster: &Cluster, name: &str, admission: &str) {
    let metadata = json!({"name": name, "labels": {"readyline.dev/admission": admission}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn it_warns_everywhere_and_refuses_only_new_errors_where_asked_to() {
    let cluster = Cluster::start().await;
    for (name, admission) in
        [("strict", "refuse"), ("own", "refuse"), ("readyline", "refuse"), ("quiet", "off")]
    {
        namespace(&cluster, name, admission).await;
    }
    let mut old = with_port("old", "nope");
    admitted(&cluster, &old, "-n strict").await;
    let webhook = Webhook::start(&cluster).await;

    let (right, mut wrong) = (with_port("web", "http"), with_port("web", "nope"));
    assert_eq!(admitted(&cluster, &right, "-n strict").await, "");
    let warning = "Warning: readyline[unknown-port-name] app.readinessProbe: the port \"nope\" does not resolve";
    for flags in ["-n default --dry-run=server", "-n default", "-n own"] {
        assert!(admitted(&cluster, &wrong, flags).await.starts_with(warning), "{flags}");
    }
    for flags in ["-n readyline", "-n quiet"] {
        assert_eq!(admitted(&cluster, &wrong, flags).await, "");
    }
    for (object, flags) in [
        (&wrong, "-n strict"),
        (&with_port("new", "nope"), "-n strict"),
        (&wrong, "-n strict --dry-run=server"),
    ] {
        apply(&cluster, object, flags).await.fails(1, &["denied the request", "unknown-port-name"]);
    }

    // What was broken before can be changed and scaled, and its Pods are made.
    old.pointer_mut(APP).unwrap()["image"] = "example.com/app:2".into();
    old["spec"]["replicas"] = 1.into();
    assert!(admitted(&cluster, &old, "-n strict").await.starts_with(warning));
    cluster.pods("app=old", 1).await;
    old.pointer_mut(APP).unwrap()["name"] = "renamed".into();
    assert!(admitted(&cluster, &old, "-n strict").await.contains("renamed.readinessProbe"));
    // The probes are left alone here, though they lose their port.
    let mut renamed = right.clone();
    renamed.pointer_mut(APP).unwrap()["ports"][0]["name"] = "other".into();
    assert!(admitted(&cluster, &renamed, "-n strict").await.contains("unknown-port-name"));
    let guess = Webhook::deployment("guess", json!({"exec": {"command": ["test -f /up"]}}));
    assert!(admitted(&cluster, &guess, "-n strict").await.contains("command-in-one-item"));
    wrong["metadata"] =
        json!({"name": "web", "annotations": {"readyline.dev/ignore": "unknown-port-name"}});
    assert_eq!(admitted(&cluster, &wrong, "-n strict").await, "");

    let metrics = get(webhook.admin, "/metrics").await.unwrap();
    for outcome in ["clean", "warned", "refused"] {
        assert!(
            metrics.contains(&format!("readyline_admission_reviews_total{{outcome=\"{outcome}\"")),
            "{metrics}"
        );
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn its_warnings_are_short_and_few_and_repeat_no_value() {
    let cluster = Cluster::start().await;
    let webhook = Webhook::start(&cluster).await;
    let headers =
        json!([{"name": "Host", "value": "s3cret-a"}, {"name": "Token", "value": "$(s3cret)"}]);
    let mut telling =
        Webhook::deployment("web", json!({"httpGet": {"port": "http", "httpHeaders": headers}}));
    let variables = [
        ("ALLOWED_HOSTS", "s3cret-b"),
        ("CONTEXT_PATH", "/s3cret"),
        ("SHUTDOWN_DELAY", "7357ms"),
        ("SHUTDOWN_TIMEOUT", "7357s"),
    ];
    telling.pointer_mut(APP).unwrap()["env"] =
        variables.map(|(name, value)| json!({"name": name, "value": value})).into();
    let warnings = admitted(&cluster, &telling, "-n default").await;
    for code in [
        "host-not-allowed",
        "base-path-missing",
        "shutdown-outlasts-grace",
        "variable-not-expanded",
    ] {
        assert!(warnings.contains(code), "{warnings}");
    }
    assert!(["s3cret", "7357", "7364"].iter().all(|value| !warnings.contains(value)), "{warnings}");

    // Near etcd's limit. As an update it is sent twice.
    let mut large = with_port("large", "nope");
    let container = large.pointer(APP).unwrap().clone();
    let copy = |number: usize| {
        let mut copy = container.clone();
        (copy["name"], copy["args"]) =
            (format!("{}-{number}", "c".repeat(55)).into(), json!(["x".repeat(20_000)]));
        (copy["ports"], copy["livenessProbe"]) = (Value::Null, Value::Null);
        copy
    };
    large["spec"]["template"]["spec"]["containers"] = (0..60).map(copy).collect();
    for paused in [true, false] {
        large["spec"]["paused"] = paused.into();
        let warnings = admitted(&cluster, &large, "-n default").await;
        assert!(
            warnings.len() < 4096
                && warnings.lines().all(|line| line.len() <= "Warning: ".len() + 256)
        );
        assert!(
            warnings.ends_with("48 more findings; `readyline plan` shows them all\n"),
            "{warnings}"
        );
    }
    // The API server writes each `<` as six bytes, which makes this a review of 12 MB. The planner
    // will not read it, and it is let through where errors are refused.
    let mut oversized = with_port("oversized", "nope");
    oversized.pointer_mut(APP).unwrap()["args"] = json!(["<".repeat(2_000_000)]);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let api = Api::<Deployment>::namespaced(cluster.client.clone(), "canary");
    api.create(&dry_run, &serde_json::from_value(oversized).unwrap()).await.unwrap();
    assert!(get(webhook.admin, "/metrics").await.unwrap().contains("outcome=\"unchecked\""));
    assert!(!webhook.process.stderr().contains("s3cret"));
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn it_takes_up_a_new_certificate_and_fails_open() {
    let cluster = Cluster::start().await;
    let (mut webhook, authority) = (Webhook::start(&cluster).await, Authority::default());
    webhook.register(&cluster, &authority).await;
    webhook.until_called(&cluster, false).await;
    webhook.renew(&authority);
    webhook.until_called(&cluster, true).await;

    webhook.process.pause();
    assert_eq!(admitted(&cluster, &with_port("hung", "nope"), "-n canary").await, "");
    webhook.process.stop(Signal::KILL).await;
    assert_eq!(admitted(&cluster, &with_port("down", "nope"), "-n canary").await, "");
}

//! Installs Readyline from its image on a real kubelet, with the dev overlay and then the
//! production overlay. `deploy/smoke` builds the image and runs this.

use std::{fs, path::PathBuf, time::Duration};

use clap::Parser;
use readyline_integration::{
    Authority, Finished, Postgres, binary,
    cluster::{
        Cluster, copy_of_deploy, enter_own_network,
        guest::{
            GUEST_TIMEOUT, Guest, HOST, SWITCHED_PERIOD, build_disk, open_port, switched_container,
        },
        is_ready, kustomize, ordinary_deployment,
    },
    eventually, eventually_within, run,
};
use serde_json::{Value, json};
use tokio::process::Command;

const SERVICES: [&str; 3] = ["probe-planner", "revision-state", "backend-tracker"];

#[derive(Parser)]
struct Flags {
    /// An archive of the image readyline:dev
    archive: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let archive = Flags::parse().archive;
    build_disk();
    // Building may need the network.
    binary("readyline");
    enter_own_network();
    println!("booting the node");
    let cluster = Cluster::with_real_node(&[&archive], 1).await;
    dev(&cluster).await;
    cluster.kubectl("delete deployments --all --namespace readyline").await.ok();
    production(&cluster).await;
}

/// Applies `overlay` with nudges for labelled Namespaces and these further `settings`.
async fn install(cluster: &Cluster<Guest>, overlay: &str, mut settings: Value) {
    let deploy = copy_of_deploy().await;
    let folder = deploy.path().join("overlays/mine");
    settings["resources"] = json!([format!("../{overlay}")]);
    settings["components"] =
        json!(["../../components/nudge", "../../components/labelled-namespaces"]);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("kustomization.yaml"), settings.to_string()).unwrap();
    cluster.apply(kustomize(&folder).await).await;

    eventually_within(GUEST_TIMEOUT, "every replica is ready", async || {
        let all = cluster.kubectl("get deployments --namespace readyline -o json").await.json();
        let all = all["items"].as_array().unwrap();
        let is_up = |one: &Value| one["status"]["readyReplicas"] == one["spec"]["replicas"];
        tokio::time::sleep(Duration::from_secs(2)).await;
        all.len() == SERVICES.len() && all.iter().all(is_up)
    })
    .await;
    println!("{overlay}: every replica is ready, under the restricted profile");
}

/// Runs a command of the image in a tracker's container.
async fn exec(cluster: &Cluster<Guest>, line: &str) -> Finished {
    cluster
        .kubectl(&format!("exec --namespace readyline deployment/backend-tracker -- {line}"))
        .await
}

/// Starts a Deployment that knows nothing of Readyline, and opens its port between two probes.
async fn start_app(cluster: &Cluster<Guest>, name: &str) -> String {
    cluster.wait_until_older_than(SWITCHED_PERIOD).await;
    let (spec, selector) =
        (json!({"containers": [switched_container("app", 8080)]}), format!("app={name}"));
    cluster.apply(ordinary_deployment("shop", name, 1, spec)).await;
    open_port(&cluster.pod_between_probes("shop", &selector).await, 8080).await;
    selector
}

async fn dev(cluster: &Cluster<Guest>) {
    install(cluster, "dev", json!({})).await;
    for command in SERVICES.iter().chain(&["readyline"]) {
        let version = exec(cluster, &format!("{command} --version")).await.ok();
        assert!(version.starts_with(&format!("{command} ")), "{command} printed {version}");
    }
    // With no flags, it keeps its store in the working directory.
    cluster.kubectl("run alone --image readyline:dev --restart Never -- revision-state").await.ok();
    eventually("revision-state starts with its defaults", async || {
        cluster.kubectl("logs alone").await.stdout.contains("listening on")
    })
    .await;
    println!("dev: the four commands run");

    cluster.kubectl("create namespace shop").await.ok();
    let selector = start_app(cluster, "web").await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(!is_ready(&cluster.pod_when("shop", &selector, |_| true).await));
    cluster.kubectl("label namespace shop readyline.dev/track=true").await.ok();
    cluster.pod_ready_by_nudge("shop", &selector).await;
    println!(
        "dev: a Pod that was waiting for its next probe turned Ready once its Namespace was labelled"
    );

    cluster.pod_ready_by_nudge("shop", &start_app(cluster, "cart").await).await;
    let servers = "--tracker backend-tracker:7473 --state revision-state.readyline.svc:7472";
    for (verb, expected) in [
        ("status", "shop/deployment.cart"),
        ("why shop/deployment.cart", "nudge: the kubelet passed it"),
        ("history", "NUDGE TO READY"),
    ] {
        let output = exec(cluster, &format!("readyline {verb} {servers}")).await.ok();
        assert!(output.contains(expected), "{output}");
        println!("$ readyline {verb}\n{output}");
    }
}

async fn production(cluster: &Cluster<Guest>) {
    let (authority, host) = (Authority::default(), HOST.to_string());
    let secret = async |name: &str, data: Value| {
        let metadata = json!({"name": name, "namespace": "readyline"});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
    };
    for name in SERVICES {
        let issued = authority.issue(&[name, &format!("{name}.readyline.svc")], None);
        let data = json!({"tls.crt": issued.certificate, "tls.key": issued.key, "ca.crt": authority.pem()});
        secret(&format!("{name}-tls"), data).await;
    }
    let issued = authority.issue(&[&host], None);
    let files = [
        ("server.crt", issued.certificate.as_str()),
        ("server.key", &issued.key),
        ("pg_hba.conf", "hostssl all all all scram-sha-256\n"),
    ];
    let postgres =
        Postgres::start_with(&format!("ssl = on\nlisten_addresses = '{host}'"), &files).await;
    let url = Postgres::url_at((HOST, postgres.address().port()).into(), "readyline");
    let url = format!("{url}?sslmode=verify-full&sslrootcert=/etc/readyline/database/ca.crt");
    secret("readyline-database", json!({"url": url, "ca.crt": authority.pem()})).await;

    let roles = include_str!("../../../deploy/overlays/production/roles.yaml").to_owned()
        + "  - {role: reader, namespaces: [shop], serviceAccounts: [shop/reader]}\n";
    let roles = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"roles.yaml": roles},
                       "metadata": {"name": "readyline-roles", "namespace": "readyline"}});
    // The guest's one CPU cannot hold three trackers that ask for half of it.
    let less_cpu = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests/cpu", "value": "100m"}]);
    let less_cpu = json!({"target": {"kind": "Deployment", "name": "backend-tracker"}, "patch": less_cpu.to_string()});
    let settings = json!({
        "images": [{"name": "readyline", "newTag": "dev"}],
        "patches": [{"patch": roles.to_string()}, less_cpu],
    });
    install(cluster, "production", settings).await;
    cluster.pod_ready_by_nudge("shop", &start_app(cluster, "search").await).await;
    println!("production: a nudge made an unchanged Deployment Ready, with a plan from PostgreSQL");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ca.crt"), authority.pem()).unwrap();
    let state = cluster.service_address("readyline", "revision-state").await;
    let history = async |account: &str| {
        let line = format!("create token -n shop {account} --audience readyline");
        fs::write(folder.path().join("token"), cluster.kubectl(&line).await.ok()).unwrap();
        let line = format!(
            "history shop/deployment.search --state {state} --server-name revision-state \
             --server-ca ca.crt --token-file token"
        );
        run(Command::new(binary("readyline")).args(line.split(' ')).current_dir(&folder)).await
    };
    cluster.kubectl("create serviceaccount -n shop reader").await.ok();
    eventually("a reader sees the start", async || {
        history("reader").await.stdout.contains("NUDGED")
    })
    .await;
    history("default").await.fails(2, &["does not hold the reader role"]);
    println!("production: over TLS, a reader's token shows the history and another's is refused");

    // Without the system's roots, this would fail before it had looked at a certificate.
    exec(cluster, "readyline status --tls --server backend-tracker:7473")
        .await
        .fails(2, &["UnknownIssuer"]);
    println!("production: the image's CA roots load, and refuse a private certificate");
}

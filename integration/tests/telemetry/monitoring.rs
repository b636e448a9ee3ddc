//! The alerts, the dashboard and the manual, against each other and against a real Prometheus.

use std::{collections::BTreeSet, fs, net::SocketAddr, path::PathBuf};

use readyline_integration::{
    App, Process, Services,
    cluster::{
        Cluster, Webhook, app_container, copy_of_deploy, get, in_own_network, kustomize,
        workload_pod,
    },
    eventually, free_address, pod, repository, run,
};
use readyline_proto::v1::{Reason, WatchRequest};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{WEB, observed_services};

fn path(name: &str) -> PathBuf {
    repository().join("deploy/monitoring").join(name)
}

fn read(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path(name)).unwrap()).unwrap()
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

fn alerts() -> Vec<Value> {
    items(&read("alerts.yaml")["groups"])
        .flat_map(|group| items(&group["rules"]))
        .cloned()
        .collect()
}

#[test]
fn each_alert_links_to_its_entry_in_the_runbook_and_is_tested_firing_and_quiet() {
    let (runbook, tests) = (page("runbook.md"), read("alerts.test.yaml"));
    let entries: Vec<&str> = runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(entries, alerts().iter().map(|alert| text(&alert["alert"])).collect::<Vec<_>>());

    for (alert, name) in alerts().iter().zip(entries) {
        let link = format!("docs/runbook.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook_url"], link);
        let checks = items(&tests["tests"]).flat_map(|test| items(&test["promql_expr_test"]));
        let own = checks.filter(|check| text(&check["expr"]).contains(&format!("\"{name}\"")));
        let fires: BTreeSet<bool> = own.map(|check| check["exp_samples"] != json!([])).collect();
        assert_eq!(fires, [false, true].into(), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs promtool on PATH"]
async fn the_alerts_pass_promtool() {
    run(Command::new("promtool").args(["check", "rules"]).arg(path("alerts.yaml"))).await.ok();
    run(Command::new("promtool").args(["test", "rules"]).arg(path("alerts.test.yaml"))).await.ok();
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    async fn scrape(targets: &[SocketAddr]) -> Self {
        let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
        let settings = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": [path("alerts.yaml")],
            "scrape_configs": [{"job_name": "readyline", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("settings.yaml"), settings.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=settings.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}")).current_dir(folder.path());
        let process = Process::spawn(&mut command);
        process.printed("Server is ready").await;
        Self { address, _process: process, _folder: folder }
    }

    /// Waits until `query` gives a number. One that Prometheus refuses fails at once.
    async fn has_data(&self, query: &str) {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(&format!("there is data for {query}"), async || {
            let answer = get(self.address, &format!("/api/v1/query?query={escaped}")).await;
            let answer = answer.unwrap_or_else(|error| panic!("{query}: {error}"));
            let answer: Value = serde_json::from_str(&answer).unwrap();
            items(&answer["data"]["result"]).any(|series| series["value"][1] != "NaN")
        })
        .await;
    }
}

/// Every query of the dashboard, with its variables as Grafana would fill them in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_slice(&fs::read(path("dashboard.json")).unwrap()).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let variables = items(&dashboard["templating"]["list"]).filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
        let (series, label) = arguments.strip_suffix(')')?.rsplit_once(", ")?;
        Some(format!(r#"{series} and on ({label}) {{{label}=~".+"}}"#))
    });
    let values =
        [("$job", ".+"), ("$instance", ".+"), ("$__rate_interval", "10m"), ("$__range", "1h")];
    let fill =
        |query: String| values.iter().fold(query, |query, (name, is)| query.replace(name, is));
    targets.map(|target| text(&target["expr"])).chain(variables).map(fill).collect()
}

/// The metrics in `expression`, each with its matchers. A sound system makes an alert's whole
/// expression empty, and so does a misspelt name; its parts tell the two services.
fn selectors(expression: &str) -> Vec<String> {
    let selector = |(start, _): (usize, &str)| {
        let rest = &expression[start..];
        let name = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        let has_matchers = rest[name..].starts_with('{');
        rest[..if has_matchers { rest.find('}').unwrap() + 1 } else { name }].to_owned()
    };
    expression.match_indices("readyline_").map(selector).collect()
}

/// A metric's name, its type and its labels.
type Described = (String, String, BTreeSet<String>);

fn documented() -> BTreeSet<Described> {
    let describe = |row: &str| {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let labels = cells[3].split('`').skip(1).step_by(2).map(str::to_owned).collect();
        (cells[1].trim_matches('`').to_owned(), cells[2].to_owned(), labels)
    };
    page("telemetry.md")
        .lines()
        .filter(|row| row.starts_with("| `readyline_"))
        .map(describe)
        .collect()
}

fn scraped(exposition: &str) -> BTreeSet<Described> {
    let describe = |family: &str| {
        let (name, kind) = family.lines().next()?.split_once(' ')?;
        let sets = family.lines().filter_map(|line| line.split_once('{')?.1.split_once('}'));
        let labels = sets.flat_map(|(set, _)| set.split(',')).filter_map(|l| l.split_once('='));
        let labels = labels.map(|(label, _)| label.to_owned()).filter(|label| label != "le");
        Some((name.to_owned(), kind.to_owned(), labels.collect()))
    };
    let families = exposition.split("# TYPE ").filter(|family| family.starts_with("readyline_"));
    families.filter_map(describe).collect()
}

/// Starts a Pod and a declared backend, and sees both routed.
async fn start_backends(cluster: &Cluster, services: &Services, name: &str) {
    let (router, app) = (services.tracker.router("default/vm"), App::default());
    services.state.apply(&pod("vm", "")).await;
    services.state.declare("default/vm", app.ip, "").await;
    router.told(app.ip, Reason::Probing, "connection refused").await;
    router.ready(app.listen(8080).ip).await;

    // The kubelet waits, so that the tracker has the plan before the Pod is Ready.
    let router = services.tracker.router(WEB);
    cluster.kubelet.pause_probes();
    cluster.apply(workload_pod("web", name, &[app_container(&[], 1)])).await;
    router.ready(name).await;
    eventually("it is nudged", async || {
        services.tracker.cli(&format!("why {WEB}")).await.ok().contains("is stored")
    })
    .await;
    cluster.kubelet.resume_probes();
    router.told(name, Reason::KubernetesReady, "").await;

    // Only a start that is not nudged counts as saved against Ready: this has no readiness probe.
    let (name, mut app) = (format!("{name}-unprobed"), app_container(&[], 1));
    app["startupProbe"] = app.as_object_mut().unwrap().remove("readinessProbe").unwrap();
    app["startupProbe"]["failureThreshold"] = 600.into();
    cluster.kubelet.pause_probes();
    cluster.apply(workload_pod("web", &name, &[app])).await;
    router.ready(&name).await;
    cluster.kubelet.resume_probes();
    router.told(&name, Reason::KubernetesReady, "").await;
}

#[tokio::test]
#[ignore = "needs prometheus, etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn the_dashboard_the_alerts_and_the_manual_name_the_metrics_that_there_are() {
    in_own_network(async {
        let (cluster, dead_collector) = (Cluster::start().await, free_address());
        let mut services = observed_services(|launcher| {
            launcher.arg(format!("--otlp-endpoint=http://{dead_collector}"));
            if launcher.program() == "backend-tracker" {
                launcher.args(["--kubernetes", "--endpoint-slices", "--lease-namespace=default"]);
                launcher.args(["--nudge-kubelet", "--pods=namespaces", "--lost-nodes=observe"]);
                launcher.env("KUBECONFIG", cluster.control_plane.admin_kubeconfig());
            }
        })
        .await;
        let prometheus =
            Prometheus::scrape(&services.all().map(|service| service.admin.unwrap())).await;
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 8080}]},
            "metadata": {"name": "web", "annotations": {"readyline.dev/workload": "web"}},
        });
        cluster.apply(service).await;

        // A histogram appears with its first value, so a rate needs a scrape and then a second.
        start_backends(&cluster, &services, "first").await;
        prometheus.has_data("readyline_time_saved_seconds_count").await;
        prometheus.has_data(r#"readyline_rpc_calls_total{method=~".*/DeclareBackend"}"#).await;
        start_backends(&cluster, &services, "second").await;
        for query in dashboard_queries() {
            prometheus.has_data(&query).await;
        }

        let webhook = Webhook::start(&cluster).await;
        let mut exposition = get(webhook.admin, "/metrics").await.unwrap();
        for service in services.all() {
            exposition += &service.metrics().await;
        }
        let (scraped, documented) = (scraped(&exposition), documented());
        assert_eq!(Vec::from_iter(&scraped - &documented), Vec::from_iter(&documented - &scraped));

        // Some alerts read series that only trouble makes: a refusal, and a failure.
        let (mut state, mut watches) = (services.state.state(), Vec::new());
        while let Ok(watch) = state.watch(WatchRequest::default()).await {
            watches.push(watch);
            assert!(watches.len() < 1000, "the server refuses no watch");
        }
        services.planner.process.stop(Signal::KILL).await;
        let apply = format!("apply -f {}", readyline_integration::example("hello.yaml"));
        services.state.cli(&apply).await.fails(2, &["planner"]);
        for selector in alerts().iter().flat_map(|alert| selectors(&text(&alert["expr"]))) {
            prometheus.has_data(&format!("last_over_time({selector}[1h])")).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs kubectl on PATH"]
async fn the_manifests_tell_prometheus_where_to_scrape_and_let_it_and_the_exports_through() {
    let folder = copy_of_deploy().await;
    let overlay = json!({"resources": ["base"], "components": ["components/otlp"]});
    fs::write(folder.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
    let built = kustomize(folder.path()).await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&built).unwrap();
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let monitoring =
        json!([{"namespaceSelector": {"matchLabels": {"readyline.dev/monitoring": "true"}}}]);

    assert_eq!(of_kind("Deployment").count(), 3);
    for template in of_kind("Deployment").map(|deployment| &deployment["spec"]["template"]) {
        let (metadata, container) = (&template["metadata"], &template["spec"]["containers"][0]);
        let port = text(&metadata["annotations"]["prometheus.io/port"]);
        assert_eq!(metadata["annotations"]["prometheus.io/scrape"], "true");
        assert!(items(&container["args"]).any(|a| *a == format!("--admin-listen=0.0.0.0:{port}")));
        let settings = &container["envFrom"][0]["configMapRef"]["name"];
        assert!(of_kind("ConfigMap").any(|map| map["metadata"]["name"] == *settings));

        let selects = |policy: &&Value| {
            let labels = policy["spec"]["podSelector"]["matchLabels"].as_object();
            labels.into_iter().flatten().all(|(key, value)| metadata["labels"][key] == *value)
        };
        let allows = |direction: &str, rule: Value| {
            let mut policies = of_kind("NetworkPolicy").filter(selects);
            policies.any(|policy| items(&policy["spec"][direction]).any(|own| *own == rule))
        };
        let port: u16 = port.parse().unwrap();
        assert!(allows("ingress", json!({"from": monitoring, "ports": [{"port": port}]})));
        assert!(allows("egress", json!({"to": monitoring, "ports": [{"port": 4317}]})));
    }
}

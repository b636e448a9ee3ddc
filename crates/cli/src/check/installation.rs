//! The installed Deployments, and what each of their Pods says of itself on its admin port.

use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use http::{Request, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use readyline_serve::error_chain;
use serde_json::Value;

use super::report::{Findings, REINSTALL, Status};
use crate::cluster::{
    Cluster, PLANNER, STATE, Server, Service, TRACKER, is_forbidden, is_ready, is_running, items,
    text,
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// Far above what a server's metrics take.
const ANSWER_BYTES: usize = 16 << 20;

pub(super) struct Installation {
    pub(super) services: Vec<Installed>,
}

pub(super) struct Installed {
    pub(super) service: Service,
    deployment: Option<Value>,
    pub(super) replicas: Vec<Replica>,
}

pub(super) struct Replica {
    pub(super) pod: Value,
    /// The answer of `/readyz`. `None` if it does not run, or has no admin port.
    readiness: Option<anyhow::Result<String>>,
    /// The answer of `/metrics`. Empty if there is none.
    metrics: String,
}

impl Installation {
    pub(super) async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments", cluster.home);
        let (deployments, mut services) = (cluster.list(&path, "").await?, Vec::new());
        for service in [PLANNER, STATE, TRACKER] {
            // By label, since an overlay may have renamed it.
            let is_own = |it: &&Value| {
                it["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/name"]
                    == service.name
            };
            let pods = service.pods(cluster).await?;
            let replicas =
                join_all(pods.into_iter().map(|pod| Replica::ask(cluster, service, pod))).await;
            services.push(Installed {
                service,
                deployment: deployments.iter().find(is_own).cloned(),
                replicas,
            });
        }
        Ok(Self { services })
    }

    /// As its Deployment's template has it.
    pub(super) fn server(&self, service: Service) -> Option<Server<'_>> {
        let deployment =
            self.services.iter().find(|it| it.service == service)?.deployment.as_ref()?;
        Some(service.in_spec(&deployment["spec"]["template"]["spec"]))
    }

    pub(super) fn replicas(&self, service: Service) -> impl Iterator<Item = &Replica> {
        self.services.iter().filter(move |it| it.service == service).flat_map(|it| &it.replicas)
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = Server<'_>> {
        self.services.iter().filter_map(|installed| self.server(installed.service))
    }

    pub(super) fn check_health(
        &self,
        found: &mut Findings<'_>,
        cluster: &Cluster,
    ) -> anyhow::Result<()> {
        let Cluster { home, kubectl, .. } = cluster;
        if self.servers().next().is_none() {
            found.fail(
                format_args!("Readyline is not installed in the namespace {home}"),
                "Run `readyline check --pre`, then `readyline install`. For another namespace, pass --install-namespace.",
            );
            return Ok(());
        }
        for Installed { service, deployment, replicas } in &self.services {
            let name = service.name;
            let Some(deployment) = deployment else {
                found.fail(format_args!("{name} has no Deployment"), REINSTALL);
                continue;
            };
            let (own_name, wanted) = (
                text(deployment, "/metadata/name"),
                deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            );
            let ready = replicas.iter().filter(|replica| replica.trouble().is_none()).count();
            let count = format!("{name}: {ready} of {wanted} ready");
            let status = if ready == 0 { Status::Failure } else { Status::Warning };
            match replicas.iter().find_map(|replica| Some((replica, replica.trouble()?))) {
                Some((replica, (trouble, verb))) => {
                    let pod = text(&replica.pod, "/metadata/name");
                    found.add(
                        status,
                        format_args!("{count}; {pod} {trouble}"),
                        format_args!("See why with: {kubectl} -n {home} {verb} {pod}"),
                    );
                }
                None if wanted == 0 => found.fail(
                    count,
                    format_args!("{kubectl} -n {home} scale deployment {own_name} --replicas 1"),
                ),
                None if (ready as u64) < wanted => {
                    found.add(
                        status,
                        count,
                        format_args!(
                            "See why with: {kubectl} -n {home} describe replicasets -l {}",
                            service.selector()
                        ),
                    );
                }
                None => found.ok(count),
            }
        }
        Ok(())
    }
}

impl Replica {
    async fn ask(cluster: &Cluster, service: Service, pod: Value) -> Self {
        let port =
            service.in_spec(&pod["spec"]).port_of("admin-listen").filter(|_| is_running(&pod));
        let Some(port) = port else { return Self { pod, readiness: None, metrics: String::new() } };
        let get =
            |path: &'static str| admin_page(cluster, text(&pod, "/metadata/name"), port, path);
        let (readiness, metrics) = tokio::join!(get("/readyz"), get("/metrics"));
        Self { pod, readiness: Some(readiness), metrics: metrics.unwrap_or_default() }
    }

    pub(super) fn version(&self) -> Option<&str> {
        let about = self.metrics.lines().find(|line| line.starts_with("target_info{"))?;
        Some(about.split_once("service_version=\"")?.1.split_once('"')?.0)
    }

    /// The value of a series, written as it is scraped. 0 if there is none.
    pub(super) fn metric(&self, series: &str) -> f64 {
        let mut values =
            self.metrics.lines().filter_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        values.next().and_then(|value| value.parse().ok()).unwrap_or_default()
    }

    /// What is wrong with it, and the kubectl command that says more.
    fn trouble(&self) -> Option<(String, &'static str)> {
        let containers = items(&self.pod, "/status/containerStatuses").iter();
        let waiting =
            containers.map(|it| text(it, "/state/waiting/reason")).find(|it| !it.is_empty());
        let mut conditions = items(&self.pod, "/status/conditions").iter();
        let unscheduled =
            conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        Some(match (&self.readiness, waiting, unscheduled) {
            (_, Some("CrashLoopBackOff"), _) => {
                ("is in a crash loop".to_owned(), "logs --previous")
            }
            (_, Some(reason), _) => (format!("is in {reason}"), "describe pod"),
            (_, _, Some(it)) => (format!("has no node: {}", text(it, "/message")), "describe pod"),
            _ if !is_running(&self.pod) => ("is not running".to_owned(), "describe pod"),
            (Some(Ok(answer)), ..) if answer.trim() != "ok" => {
                (format!("is {}", answer.trim()), "logs")
            }
            // A user who may not forward ports is left with the kubelet's word.
            (Some(Err(error)), ..) if !is_forbidden(error) => {
                (format!("does not answer: {}", error_chain(&**error)), "logs")
            }
            _ if !is_ready(&self.pod) => ("is not Ready yet".to_owned(), "describe pod"),
            _ => return None,
        })
    }
}

/// The body, whatever the status.
async fn admin_page(cluster: &Cluster, pod: &str, port: u16, path: &str) -> anyhow::Result<String> {
    let stream = TokioIo::new(cluster.forward(pod, port).await?);
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::get(path).header(HOST, "localhost").body(String::new())?;
        let body = Limited::new(sender.send_request(request).await?.into_body(), ANSWER_BYTES);
        let body = body.collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
        Ok(String::from_utf8_lossy(&body).into_owned())
    };
    tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.context("its admin port is silent")?
}

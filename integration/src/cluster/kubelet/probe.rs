//! Probes, at the kubelet's pace and with its thresholds.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use http::{
    Request,
    header::{HOST, USER_AGENT},
};
use k8s_openapi::{
    api::core::v1::{Container, ContainerPort, HTTPGetAction, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use tokio::{
    net::TcpStream,
    process::Command,
    sync::{Notify, mpsc, watch},
    time::{Instant, Interval, MissedTickBehavior, interval, timeout},
};
use tonic::body::Body;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{cluster::request::send, readyline::endpoint};

/// A container to be probed.
#[derive(Clone, Debug)]
pub struct Target {
    /// Its Pod's address, which is dialled whatever `host` a probe names.
    pub ip: IpAddr,
    /// Its declared ports, which a probe may name.
    pub ports: Vec<ContainerPort>,
    /// Where exec probes run.
    pub folder: PathBuf,
}

impl Target {
    /// Makes one attempt, within the probe's timeout. HTTP is plaintext, and follows no redirect.
    pub async fn passes(&self, probe: &Probe) -> bool {
        let limit = seconds(probe.timeout_seconds).max(Duration::from_secs(1));
        matches!(timeout(limit, self.attempt(probe)).await, Ok(Ok(true)))
    }

    async fn attempt(&self, probe: &Probe) -> anyhow::Result<bool> {
        if let Some(http) = &probe.http_get {
            self.http_get(http).await
        } else if let Some(tcp) = &probe.tcp_socket {
            Ok(TcpStream::connect(self.address(&tcp.port)?).await.is_ok())
        } else if let Some(grpc) = &probe.grpc {
            let channel = endpoint(self.address(&IntOrString::Int(grpc.port))?).connect().await?;
            let request = HealthCheckRequest { service: grpc.service.clone().unwrap_or_default() };
            let answer = HealthClient::new(channel).check(request).await?;
            Ok(answer.get_ref().status() == ServingStatus::Serving)
        } else if let Some([program, arguments @ ..]) =
            probe.exec.as_ref().and_then(|exec| exec.command.as_deref())
        {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(&self.folder).kill_on_drop(true);
            Ok(command.output().await?.status.success())
        } else {
            bail!("the probe has no handler")
        }
    }

    async fn http_get(&self, http: &HTTPGetAction) -> anyhow::Result<bool> {
        let address = self.address(&http.port)?;
        let mut request = Request::get(http.path.as_deref().unwrap_or("/"))
            .header(HOST, address.to_string())
            .header(USER_AGENT, "kube-probe/1.34");
        for header in http.http_headers.iter().flatten() {
            request = request.header(&header.name, &header.value);
        }
        let status = send(address, request.body(Body::empty())?).await?.status();
        Ok(status.is_success() || status.is_redirection())
    }

    /// Where a port, given by number or by name, is.
    pub fn address(&self, port: &IntOrString) -> anyhow::Result<SocketAddr> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let named = self.ports.iter().find(|port| port.name.as_ref() == Some(name));
                named.context("no port has that name")?.container_port
            }
        };
        Ok(SocketAddr::new(self.ip, number.try_into()?))
    }
}

/// What the probes say of a running instance.
#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    pub(super) started: bool,
    pub(super) ready: bool,
    pub(super) must_restart: bool,
}

impl Verdict {
    pub(super) fn initial(spec: &Container) -> Self {
        let started = spec.startup_probe.is_none();
        Self { started, ready: started && spec.readiness_probe.is_none(), must_restart: false }
    }
}

/// Probes one instance for as long as it runs.
pub(super) struct Prober {
    pub(super) target: Target,
    pub(super) launched: Instant,
    pub(super) probing: watch::Receiver<bool>,
    pub(super) verdict: watch::Sender<Verdict>,
    pub(super) wake: mpsc::UnboundedSender<()>,
    /// Only the readiness probe heeds it.
    pub(super) nudge: Arc<Notify>,
}

impl Prober {
    pub(super) async fn run(self, spec: Container) {
        if let Some(probe) = &spec.startup_probe {
            if !self.next_result(probe, &mut ticker(probe), &Notify::new()).await {
                return self.publish(|verdict| verdict.must_restart = true);
            }
            let ready = spec.readiness_probe.is_none();
            self.publish(|verdict| (verdict.started, verdict.ready) = (true, ready));
        }
        let readiness = async {
            let Some(probe) = &spec.readiness_probe else { return };
            let mut ticker = ticker(probe);
            loop {
                let ready = self.next_result(probe, &mut ticker, &self.nudge).await;
                self.publish(|verdict| verdict.ready = ready);
            }
        };
        let liveness = async {
            let Some(probe) = &spec.liveness_probe else { return };
            let mut ticker = ticker(probe);
            while self.next_result(probe, &mut ticker, &Notify::new()).await {}
            self.publish(|verdict| verdict.must_restart = true);
        };
        tokio::join!(readiness, liveness);
    }

    /// Probes until a run of passes, or of failures, reaches its threshold.
    async fn next_result(&self, probe: &Probe, ticker: &mut Interval, nudge: &Notify) -> bool {
        let (mut last, mut run) = (false, 0);
        loop {
            tokio::select! {
                _ = ticker.tick() => {}
                // The period starts again, even if the probe then fails or is within its delay.
                () = nudge.notified() => ticker.reset(),
            }
            _ = self.probing.clone().wait_for(|probing| *probing).await;
            if self.launched.elapsed() < seconds(probe.initial_delay_seconds) {
                continue;
            }
            let passed = self.target.passes(probe).await;
            (last, run) = (passed, if passed == last { run + 1 } else { 1 });
            if Some(run) >= if passed { probe.success_threshold } else { probe.failure_threshold } {
                return passed;
            }
        }
    }

    fn publish(&self, change: impl FnOnce(&mut Verdict)) {
        self.verdict.send_modify(change);
        _ = self.wake.send(());
    }
}

/// Ticks at once, then every period. Rounds that were missed are not made up for.
fn ticker(probe: &Probe) -> Interval {
    let mut ticker = interval(seconds(probe.period_seconds));
    ticker.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticker
}

fn seconds(field: Option<i32>) -> Duration {
    Duration::from_secs(field.unwrap_or_default().unsigned_abs().into())
}

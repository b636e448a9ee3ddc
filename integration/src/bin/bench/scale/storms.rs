//! Starts that go on while the tracker has a great deal else to do, against the same starts alone.
//!
//! Each storm is repeated for as long as the starts last. Routers and `status` run at the lowest
//! priority, since they would be on other machines. The starting Pods have a watch of their own:
//! nothing is admitted early from the one that is lost.

use std::{net::SocketAddr, time::Duration};

use anyhow::ensure;
use futures_util::future::try_join_all;
use readyline_integration::{binary, eventually, run};
use readyline_proto::v1::watch_backends_request::Scope;
use tokio::{process::Command, runtime, sync::oneshot, time::timeout};

use super::{
    load::{Starts, run_starts},
    pod::Label,
    rig::{NAMESPACES, PODS_IN_WORKLOAD, Rig, connect, ready_pods, subscribe_to, workloads},
};
use crate::{
    builds::Build,
    report::{Report, percentile},
};

const ROUTERS: u32 = 1000;
const STARTS_A_SECOND: u32 = 100;
const STARTS: u32 = 1000;
const HEAD_START: Duration = Duration::from_millis(200);
const TARGET: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
enum Storm {
    /// Each has its own connection, and reads the snapshot of one namespace.
    Routers,
    LostWatch,
    Status,
}

pub(super) async fn measure(
    pods: u32,
    baseline: Option<&Build>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let ours = p99s(&Build::Own, pods).await?;
    let theirs = match baseline {
        Some(baseline) => p99s(baseline, pods).await?,
        None => Vec::new(),
    };
    for (index, (storm, p99, quiet)) in ours.into_iter().enumerate() {
        let mut figures =
            format!("p99 {p99:.1} ms; quiet {quiet:.1} ms; {:.1}x (target {TARGET}x)", p99 / quiet);
        figures.extend(
            theirs
                .get(index)
                .map(|(_, p99, quiet)| format!("; baseline {p99:.1} ms, {:.1}x", p99 / quiet)),
        );
        report.line(&format!("starts in a storm: {storm:?}"), &figures, p99 <= TARGET * quiet);
    }
    Ok(())
}

/// For each storm, the p99 in it and without any.
async fn p99s(build: &Build, pods: u32) -> anyhow::Result<Vec<(Storm, f64, f64)>> {
    let rig = Rig::of(build, ready_pods(&workloads(pods / PODS_IN_WORKLOAD), pods), &["--knative"])
        .await?;
    let starting = ["starting/web".into()];
    let p99_of_round = async |round: u32| {
        let first = pods + round * STARTS;
        let starts =
            Starts { numbers: first..first + STARTS, rate: STARTS_A_SECOND, label: Label::Knative };
        anyhow::Ok(percentile(&run_starts(&rig, &starting, starts).await?.waits, 99))
    };
    // The first starts wait for their plan.
    p99_of_round(0).await?;
    let (quiet, mut all) = (p99_of_round(1).await?, Vec::new());
    for (storm, round) in [Storm::Routers, Storm::LostWatch, Storm::Status].into_iter().zip(2..) {
        let (mut starts, mut p99) = (Box::pin(p99_of_round(round)), None);
        // Its subscriber must have a current snapshot first.
        ensure!(timeout(HEAD_START, &mut starts).await.is_err(), "the starts ended at once");
        while p99.is_none() {
            let mut wave = Box::pin(storm.once(&rig));
            tokio::select! {
                ended = &mut wave => ended?,
                figure = &mut starts => {
                    p99 = Some(figure?);
                    wave.await?;
                }
            }
        }
        all.extend(p99.map(|p99| (storm, p99, quiet)));
        rig.settle().await?;
    }
    Ok(all)
}

impl Storm {
    async fn once(self, rig: &Rig) -> anyhow::Result<()> {
        match self {
            Self::Routers => {
                let ((tell, told), address) = (oneshot::channel(), rig.address());
                std::thread::spawn(move || tell.send(reconnect_routers(address)));
                told.await??;
            }
            Self::LostWatch => {
                let watches = rig.api.pod_watches();
                rig.api.expire_watch();
                eventually("it has listed", async || rig.api.pod_watches() > watches).await;
                rig.services.tracker.router("team-0/service-0").staleness(false).await;
            }
            Self::Status => {
                let mut status = Command::new("nice");
                status.args(["-n", "19"]).arg(binary("readyline")).args(["status", "--server"]);
                let printed = run(status.arg(rig.address().to_string())).await.ok();
                ensure!(printed.contains("team-99/"), "status is not complete");
            }
        }
        Ok(())
    }
}

fn reconnect_routers(tracker: SocketAddr) -> anyhow::Result<()> {
    // On Linux this is the priority of the thread alone.
    rustix::process::nice(19)?;
    let router = async |number: u32| {
        let scope = Scope::Namespace(format!("team-{}", number % NAMESPACES));
        subscribe_to(&connect(tracker).await?, scope).await
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { try_join_all((0..ROUTERS).map(router)).await.map(drop) })
}

//! Kills, pauses and cuts off real processes while clients work, and checks what the clients saw.
//!
//! The method follows etcd's robustness tests. A planner, two replicas of revision-state on
//! PostgreSQL, two trackers and an API server run with a relay on each link. Meanwhile writers
//! register and delete workloads, watchers follow the store, Pods and declared backends start and
//! end, and routers follow both trackers. docs/faults.md has the results of 1,000 faults.

mod check;
mod clients;
mod history;
mod long_pause;
mod report;
mod run;
mod schedule;
mod system;

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Needs etcd, kube-apiserver and kube-controller-manager on PATH, and Debian's postgresql
#[derive(Parser)]
struct Flags {
    /// Decides the faults and their order
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many to inject. The default has every kind on every sort of target, and a long pause
    #[arg(long, value_name = "N", default_value_t = schedule::ONE_OF_EACH)]
    faults: usize,
    /// Fail if the trackers take longer than this to agree
    #[arg(long, value_name = "SECONDS")]
    agree_within: Option<u64>,
    /// Write the history and the services' logs here [default: a temporary folder, kept on failure]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run nothing, and check this history of an earlier run
    #[arg(long, value_name = "FILE", conflicts_with_all = ["seed", "faults", "out"])]
    check: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run kills every process that it started, paused or not.
    tokio::select! {
        passed = execute(Flags::parse()) => Ok(u8::from(!passed?).into()),
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn execute(flags: Flags) -> anyhow::Result<bool> {
    let bound = flags.agree_within.map(Duration::from_secs);
    if let Some(file) = &flags.check {
        return Ok(report::print(&history::read(file)?, bound));
    }
    let folder = match &flags.out {
        Some(folder) => folder.clone(),
        None => tempfile::Builder::new().prefix("readyline-faults-").tempdir()?.keep(),
    };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    eprintln!("seed {}; the history and the logs are in {}", flags.seed, folder.display());

    let history = history::History::create(&folder.join("history.jsonl"))?;
    let finished = run::run(flags.seed, flags.faults, &history, &folder).await;
    let passed = report::print(&history.take(), bound);
    finished?;
    if passed && flags.out.is_none() {
        fs::remove_dir_all(&folder)?;
    }
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL, and etcd and the Kubernetes control plane on PATH"]
    async fn the_promises_hold_through_one_fault_of_each_kind() {
        assert!(execute(Flags::parse_from(["faults"])).await.unwrap());
    }
}

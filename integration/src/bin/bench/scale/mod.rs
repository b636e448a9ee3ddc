//! The largest cluster that Kubernetes supports, fed to the real tracker by a fake API server.
//!
//! The API server, the backends and the subscribers all share this process's one thread, which
//! leaves the other core to the product. revision-state runs at the lowest priority.
//!
//! The 150,000 Ready Pods are in 10,000 workloads, 100 namespaces and 5,000 nodes. A whole run
//! takes 20 minutes with a baseline.

mod answers;
mod api;
mod fleet;
mod heartbeats;
mod load;
mod outlets;
mod plot;
mod pod;
mod protobuf;
mod rig;
mod slow;
mod stalled;
mod storms;
mod streams;
mod stuck;

use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
pub(crate) use fleet::bare_list;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{builds::Build, report::Report};

#[derive(clap::Args)]
pub(crate) struct Scale {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    works: Vec<Work>,
    /// Pods in the cluster
    #[arg(long, default_value_t = 150_000, value_parser = value_parser!(u32).range(6000..))]
    pods: u32,
    /// Pod changes a second. Half of that is measured too
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(2..))]
    changes: u32,
    /// Pod starts a second. Half of that is measured too
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(2..))]
    starts: u32,
    /// How long the changes go on. The starts go on for half as long
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(2..=600))]
    seconds: u32,
    /// Draw the waits for those two in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Work {
    Memory,
    Rest,
    AllPods,
    FirstSync,
    OneChange,
    FanOut,
    IdleStreams,
    Stalled,
    Changes,
    Unchanged,
    Starts,
    Storms,
    SlowStarts,
    Stuck,
    Outlets,
    Heartbeats,
}

impl Scale {
    pub(crate) async fn measure(
        &self,
        baseline: Option<&Build>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let Self { pods, changes, starts, seconds, .. } = *self;
        let works = if self.works.is_empty() { Work::value_variants() } else { &self.works };
        let mut curves: Vec<plot::Curve> = Vec::new();
        for (done, work) in works.iter().enumerate() {
            eprintln!("{work:?}, {} of {}", done + 1, works.len());
            match work {
                Work::Memory => fleet::memory(pods, baseline, report).await?,
                Work::Rest => fleet::rest(pods, report).await?,
                Work::AllPods => fleet::all_pods(pods, report).await?,
                Work::FirstSync => fleet::first_sync(pods, baseline, report).await?,
                Work::OneChange => fleet::one_change(pods, report).await?,
                Work::FanOut => streams::fan_out(report).await?,
                Work::IdleStreams => streams::idle(baseline, report).await?,
                Work::Stalled => stalled::measure(report).await?,
                Work::Changes => {
                    curves.push(load::churn(pods, changes, seconds, baseline, report).await?)
                }
                Work::Unchanged => {
                    load::unchanged(
                        pods,
                        [changes / 2, changes * 2],
                        seconds.div_ceil(4),
                        baseline,
                        report,
                    )
                    .await?
                }
                Work::Storms => storms::measure(pods, baseline, report).await?,
                Work::SlowStarts => slow::measure(baseline, report).await?,
                Work::Starts => {
                    curves.push(load::starts(starts, seconds / 2, baseline, report).await?)
                }
                Work::Stuck => stuck::measure(report).await?,
                Work::Heartbeats => heartbeats::measure(pods, report).await?,
                Work::Outlets => outlets::measure(report).await?,
            }
        }
        self.plot.iter().try_for_each(|file| plot::draw(&curves, file))
    }
}

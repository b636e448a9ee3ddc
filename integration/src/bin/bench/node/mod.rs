//! Ordinary Deployments on a real kubelet, with nudges and without, in one run.
//!
//! The two ways differ only in the label of their Namespace. Two trackers run on this machine and
//! not in the guest, where they would slow the kubelet that both ways depend on.
//!
//! The guest has two emulated CPUs and runs kubelet 1.34.3, containerd and kube-proxy, many times
//! slower than a real node. Each app has a Service with a selector, and the default period of 10 s.
//! A run takes 30 minutes. If the guest's kernel locks up as it boots, run it again.

mod observer;
mod rig;
mod rollouts;
mod starts;

use std::num::NonZeroUsize;

use clap::ValueEnum;
use readyline_integration::cluster::{Cluster, guest::with_test_backend};

use self::{
    observer::Observer,
    rig::{Rig, WAYS},
};
use crate::report::Report;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    works: Vec<Work>,
    /// Starts each way, of an app with an HTTP probe
    #[arg(long, default_value = "30")]
    starts: NonZeroUsize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Work {
    Starts,
    OtherProbes,
    Rollouts,
}

pub(crate) async fn measure(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    let image = with_test_backend(archive.path()).await;
    eprintln!("booting the node");
    let cluster = Cluster::with_real_node(&[archive.path()], 2).await;
    for way in WAYS {
        cluster.kubectl(&format!("create namespace {way}")).await.ok();
    }
    cluster.kubectl("label namespace nudged readyline.dev/track=true").await.ok();
    let flags = ["--pods=namespaces", "--nudge-kubelet"];
    let _trackers = [cluster.up(&flags).await, cluster.up(&flags).await];
    cluster.wait_until_older_than(10).await;
    let rig = Rig { observer: Observer::start(&cluster.client).await?, cluster, image };

    for work in if options.works.is_empty() { Work::value_variants() } else { &options.works } {
        match work {
            Work::Starts => starts::measure_http(&rig, options.starts.get(), report).await?,
            Work::OtherProbes => starts::measure_others(&rig, report).await?,
            Work::Rollouts => rollouts::measure(&rig, report).await?,
        }
    }
    Ok(())
}

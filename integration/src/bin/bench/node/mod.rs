//! Ordinary Deployments on a real kubelet, with nudges and without, in one run.
//!
//! The two ways differ only in the label of their Namespace. Two trackers run on this machine and
//! not in the guest, where they would slow the kubelet that both ways depend on.

mod observer;
mod rollouts;
mod starts;

use std::num::NonZeroUsize;

use clap::ValueEnum;
use readyline_integration::cluster::{
    Cluster,
    guest::{Guest, with_test_backend},
};
use serde_json::{Value, json};

use self::observer::{ANNOUNCEMENTS, Observer};
use crate::report::Report;

/// The Namespaces: without our label, and with it.
const WAYS: [&str; 2] = ["plain", "nudged"];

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

struct Rig {
    cluster: Cluster<Guest>,
    observer: Observer,
    image: &'static str,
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

impl Rig {
    /// An app that opens port 8080 after `delay_ms`, with a readiness probe of the default period.
    fn app(&self, delay_ms: u64) -> Value {
        json!({
            "name": "app",
            "image": self.image,
            "command": [
                "test-backend", "0.0.0.0:8080", format!("--delay-ms={delay_ms}"),
                format!("--announce={ANNOUNCEMENTS}"),
            ],
            "ports": [{"containerPort": 8080}],
            // The guest can take over a second to answer.
            "readinessProbe": {"httpGet": {"port": 8080}, "timeoutSeconds": 5},
        })
    }

    /// Deletes every Deployment and Service, and waits until the node is idle again.
    async fn clear(&self) {
        for way in WAYS {
            self.cluster.kubectl(&format!("delete deployments,services --all -n {way}")).await.ok();
        }
        self.observer.until("every Pod is gone", |pods| pods.is_empty().then_some(())).await;
    }
}

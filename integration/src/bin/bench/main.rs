//! Measures the release binaries from outside, each figure beside a baseline from the same run.
//!
//! A part exits with 1 if it misses a target. docs/performance.md has the headline figures, and
//! each module's header the rest. All are from a virtual machine with two cores of an AMD EPYC.
//! Look at `steal` in `top` before you trust a run.

mod api_server;
mod bare;
mod builds;
mod cluster;
mod idle;
mod lost;
mod node;
mod nudge_limit;
mod report;
mod routers;
mod scale;
mod starts;
mod store;
mod usage;
mod webhook;

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

/// The tracker's, so that it has no advantage over the baselines.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Run with: cargo run --release --bin bench
#[derive(Parser)]
struct Flags {
    #[command(subcommand)]
    part: Option<Part>,
    /// Backends to start for each kind of probe
    #[arg(long, default_value_t = 800)]
    starts: usize,
    /// A folder with another build's backend-tracker, which `scale` and `api-server` also measure
    #[arg(long, value_name = "FOLDER", global = true)]
    baseline: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Part {
    /// What a tracker costs a real API server. Needs the same as `cluster`, and ss
    ApiServer,
    /// Pods on a real control plane, in a network namespace of its own. Needs etcd, kube-apiserver,
    /// kube-controller-manager, unshare and ip on PATH
    Cluster {
        /// Pods to start for each case
        #[arg(long, default_value = "100")]
        pods: NonZeroUsize,
    },
    /// Nodes that die, and faults that only look like it. Needs the same as `cluster`, and nft and nsenter
    #[command(subcommand)]
    LostNodes(lost::Work),
    /// Deployments on a real kubelet, with nudges and without. Needs what the tests on a real node need
    Node(node::Options),
    /// The pace of nudges when many Pods start together. Needs the same as `cluster`
    NudgeLimit {
        /// Pods to start
        #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u16).range(100..=10_000))]
        pods: u16,
    },
    /// Register, get and list as the store grows, in SQLite and in PostgreSQL. Needs Debian's
    /// postgresql package
    Store(store::Options),
    /// Scale from zero through real routers. Needs the same, and traefik and a python3 with grpcio
    Routers {
        /// Workloads to start
        #[arg(long, default_value = "60")]
        pods: NonZeroUsize,
    },
    /// 150,000 Pods from a fake API server, in a network namespace of its own. Needs unshare, ip and nft
    Scale(scale::Scale),
    /// The time to create a Deployment, with the admission webhook and without. Needs the same as `cluster`, and kubectl
    Webhook {
        /// Deployments to create for each case
        #[arg(long, default_value = "1000")]
        deployments: NonZeroUsize,
    },
    /// The baselines, which the benchmark starts for itself
    #[command(hide = true)]
    BareServer { listen: SocketAddr },
    #[command(hide = true)]
    BareRepeater { listen: SocketAddr },
    #[command(hide = true)]
    BareList,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!cfg!(debug_assertions), "a debug build measures nothing; add --release");
    let flags = Flags::parse();
    let mut report = report::Report::default();
    let baseline = flags.baseline.map(builds::Build::Baseline);
    match flags.part {
        Some(Part::ApiServer) => {
            enter_own_network();
            api_server::measure(baseline.as_ref(), &mut report).await?;
        }
        Some(Part::BareServer { listen }) => bare::serve(listen).await?,
        Some(Part::BareRepeater { listen }) => {
            tokio::task::spawn_blocking(move || bare::repeat(listen)).await??;
        }
        Some(Part::BareList) => scale::bare_list().await?,
        Some(Part::Cluster { pods }) => {
            enter_own_network();
            cluster::measure(pods.get(), &mut report).await?;
        }
        Some(Part::LostNodes(work)) => {
            enter_own_network();
            work.measure(&mut report).await?;
        }
        Some(Part::Node(options)) => {
            readyline_integration::cluster::guest::build_disk();
            enter_own_network();
            node::measure(&options, &mut report).await?;
        }
        Some(Part::NudgeLimit { pods }) => {
            enter_own_network();
            nudge_limit::measure(pods.into(), &mut report).await?;
        }
        Some(Part::Routers { pods }) => {
            enter_own_network();
            routers::measure(pods.get(), &mut report).await?;
        }
        Some(Part::Scale(scale)) => {
            enter_own_network();
            scale.measure(baseline.as_ref(), &mut report).await?;
        }
        Some(Part::Store(options)) => store::measure(&options, &mut report).await?,
        Some(Part::Webhook { deployments }) => {
            enter_own_network();
            webhook::measure(deployments.get(), &mut report).await?;
        }
        None => {
            idle::measure(&mut report).await?;
            starts::measure(flags.starts, &mut report).await?;
        }
    }
    Ok(report.finish())
}

fn enter_own_network() {
    // Building may need the network.
    readyline_integration::binary("readyline");
    readyline_integration::cluster::enter_own_network();
}

//! Measures the release binaries from outside, each figure beside a baseline from the same run.

mod bare;
mod cluster;
mod idle;
mod report;
mod services;
mod starts;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Run with: cargo run --release --bin bench
#[derive(Parser)]
struct Flags {
    #[command(subcommand)]
    part: Option<Part>,
    /// Backends to start for each kind of probe
    #[arg(long, default_value_t = 800)]
    starts: usize,
}

#[derive(Subcommand)]
enum Part {
    /// Pods on a real control plane, in a network namespace of its own. Needs etcd, kube-apiserver,
    /// kube-controller-manager, unshare and ip on PATH
    Cluster {
        /// Pods to start for each case
        #[arg(long, default_value = "100")]
        pods: std::num::NonZeroUsize,
    },
    /// The baseline's server, which the benchmark starts for itself
    #[command(hide = true)]
    BareServer { listen: std::net::SocketAddr },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!cfg!(debug_assertions), "a debug build measures nothing; add --release");
    let flags = Flags::parse();
    let mut report = report::Report::default();
    match flags.part {
        Some(Part::BareServer { listen }) => bare::serve(listen).await?,
        Some(Part::Cluster { pods }) => {
            // Building may need the network.
            readyline_integration::binary("readyline");
            readyline_integration::cluster::enter_own_network();
            cluster::measure(pods.get(), &mut report).await?;
        }
        None => {
            idle::measure(&mut report).await?;
            starts::measure(flags.starts, &mut report).await?;
        }
    }
    Ok(report.finish())
}

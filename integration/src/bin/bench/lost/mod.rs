//! Lost nodes, under a real control plane. Each node is a network namespace behind a bridge.
//!
//! The node lifecycle controller runs, and a stand-in kubelet renews each Lease every 10 s. To kill
//! a node, nftables drops its frames and its Lease is left to expire.

mod cuts;
mod load;
mod noise;

use crate::report::Report;

#[derive(clap::Subcommand)]
pub(crate) enum Work {
    /// Kills nodes under steady requests, beside the built-in path. Needs traefik and a python3 with grpcio
    Cuts {
        /// How often to kill one node, and then a third of them
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=10))]
        rounds: u8,
    },
    /// Counts false withdrawals under loss, delay, short cuts and pauses. Needs python3
    Noise {
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=1200))]
        minutes: u16,
    },
}

impl Work {
    pub(crate) async fn measure(&self, report: &mut Report) -> anyhow::Result<()> {
        match *self {
            Self::Cuts { rounds } => cuts::measure(rounds, report).await,
            Self::Noise { minutes } => noise::measure(minutes, report).await,
        }
    }
}

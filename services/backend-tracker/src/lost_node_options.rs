//! The flags of `--lost-nodes`.

use std::{num::NonZeroU32, ops::RangeInclusive, time::Duration};

use readyline_tracker_core::{LostNodesMode, LostNodesSettings};
use rustix::process::{Resource, getrlimit};

/// Any shorter, and one lost packet could pass for a dead node. Any longer, and Kubernetes is first.
const LOST_AFTER: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
/// Heartbeats may hold one in so many of the process's file descriptors.
const FILES_DIVISOR: u64 = 4;
/// About 60 MB of kernel memory.
const MAX_IN_FLIGHT: u64 = 16_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum ModeFlag {
    /// No heartbeat is sent
    #[default]
    Off,
    /// Only report what would be withdrawn, and whether Kubernetes later agreed
    Observe,
    /// Take its Pods out of the stream, xDS and our EndpointSlices
    Withdraw,
    /// Also set their Ready to false, for every router. Needs patch on pods/status
    Mark,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct LostNodeOptions {
    /// What to do about a node on which no Ready Pod answers any more
    #[arg(
        long,
        env = "READYLINE_LOST_NODES",
        value_name = "MODE",
        value_enum,
        default_value_t,
        requires_ifs = [("observe", "kubernetes"), ("withdraw", "kubernetes"), ("mark", "kubernetes")]
    )]
    lost_nodes: ModeFlag,

    /// How long a node must be silent to be lost, from 1s to 30s. A cut of up to half as long is
    /// ridden out, even with packet loss
    #[arg(
        long,
        env = "READYLINE_LOST_AFTER",
        value_name = "DURATION",
        default_value = "2s",
        value_parser = parse_lost_after
    )]
    lost_after: Duration,

    /// The most regular heartbeats a second, over all nodes, from 100 to 100000. Silent nodes get
    /// up to four times as many more. At the default, each of 5000 nodes is asked every 2 s, so a
    /// loss takes 2 to 4 s
    #[arg(
        long,
        env = "READYLINE_HEARTBEAT_BUDGET",
        value_name = "N",
        default_value_t = 2500,
        value_parser = clap::value_parser!(u32).range(100..=100_000)
    )]
    heartbeat_budget: u32,

    /// The most Pods to mark in a second. At the default, a node of 110 Pods takes about a second,
    /// and past about 4000 lost Pods Kubernetes is first for the rest
    #[arg(long, env = "READYLINE_MARK_WRITES", value_name = "N", default_value = "100")]
    pub(crate) mark_writes: NonZeroU32,
}

impl LostNodeOptions {
    /// `None` for `off`.
    pub(crate) fn mode(&self) -> Option<LostNodesMode> {
        match self.lost_nodes {
            ModeFlag::Off => None,
            ModeFlag::Observe => Some(LostNodesMode::Observe),
            ModeFlag::Withdraw => Some(LostNodesMode::Withdraw),
            ModeFlag::Mark => Some(LostNodesMode::Mark),
        }
    }

    pub(crate) fn settings(&self) -> Option<LostNodesSettings> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Some(LostNodesSettings {
            mode: self.mode()?,
            lost_after: self.lost_after,
            per_second: NonZeroU32::new(self.heartbeat_budget)?,
            max_in_flight: (files / FILES_DIVISOR).min(MAX_IN_FLIGHT) as usize,
        })
    }
}

fn parse_lost_after(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    Some(duration).filter(|own| LOST_AFTER.contains(own)).ok_or("must be from 1s to 30s".into())
}

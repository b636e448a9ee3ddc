//! The tracker's flags.

use std::num::NonZeroU32;

use readyline_proto::parse_namespace;
use readyline_tracker_core::EarlyRouting;

use crate::{
    lost_node_options::LostNodeOptions,
    outlet::{DEFAULT_BUDGET_MIB, SliceOptions},
    source::pods::Pods,
};

/// The values of `--early-routing`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum EarlyRoutingFlag {
    /// Routers are told at once
    #[default]
    On,
    /// Routers get Kubernetes' verdict alone, and the time that would have been saved is recorded
    Observe,
}

impl From<EarlyRoutingFlag> for EarlyRouting {
    fn from(flag: EarlyRoutingFlag) -> Self {
        match flag {
            EarlyRoutingFlag::On => Self::On,
            EarlyRoutingFlag::Observe => Self::Observe,
        }
    }
}

/// The tracker's own flags.
#[derive(Clone, Debug, clap::Args)]
pub struct TrackerOptions {
    /// Track Pods, in the cluster that kubectl would use
    #[arg(long, env = "READYLINE_KUBERNETES")]
    pub(crate) kubernetes: bool,

    /// Which Pods to track. One without our label is named for its controller, as in deployment.web
    #[arg(
        long,
        env = "READYLINE_PODS",
        value_name = "WHICH",
        value_enum,
        default_value_t,
        requires = "kubernetes"
    )]
    pub(crate) pods: Pods,

    /// Also track Knative's pods, under the names of their Revisions
    #[arg(long, env = "READYLINE_KNATIVE", requires = "kubernetes")]
    pub(crate) knative: bool,

    /// Track only these namespaces [default: all]
    #[arg(
        long = "namespace",
        env = "READYLINE_NAMESPACE",
        value_name = "NAME",
        value_delimiter = ',',
        value_parser = parse_namespace
    )]
    namespaces: Vec<String>,

    /// What becomes of a Pod whose gates have all passed before it is Ready
    #[arg(
        long,
        env = "READYLINE_EARLY_ROUTING",
        value_name = "MODE",
        value_enum,
        default_value_t,
        requires = "kubernetes"
    )]
    pub(crate) early_routing: EarlyRoutingFlag,

    /// Have the kubelet probe a Pod as soon as it would pass, by patching one annotation. Needs patch on pods/status
    #[arg(long, env = "READYLINE_NUDGE_KUBELET", requires = "kubernetes")]
    pub(crate) nudge_kubelet: bool,

    /// The most nudges a second, over all Pods
    #[arg(
        long,
        env = "READYLINE_NUDGE_WRITES",
        value_name = "N",
        default_value = "50",
        requires = "nudge_kubelet"
    )]
    pub(crate) nudge_writes: NonZeroU32,

    /// The most fast retries a second, over all backends, after a refused connection
    #[arg(long, env = "READYLINE_REFUSED_BUDGET", value_name = "N", default_value = "20000")]
    pub(crate) refused_budget: NonZeroU32,

    /// The most fast retries a second, over all backends, after any other failure
    #[arg(long, env = "READYLINE_REQUEST_BUDGET", value_name = "N", default_value = "500")]
    pub(crate) request_budget: NonZeroU32,

    /// The most memory for data that clients have not read yet, over all of them. Past it, those that have stalled are ended
    #[arg(
        long,
        env = "READYLINE_SEND_BUDGET_MIB",
        value_name = "MIB",
        default_value_t = DEFAULT_BUDGET_MIB,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    pub(crate) send_budget_mib: u32,

    #[command(flatten)]
    pub(crate) lost: LostNodeOptions,

    #[command(flatten)]
    pub(crate) slices: SliceOptions,
}

impl TrackerOptions {
    /// Without repeats, which would be watched twice.
    pub(crate) fn namespaces(&self) -> Vec<String> {
        let mut namespaces = self.namespaces.clone();
        namespaces.sort_unstable();
        namespaces.dedup();
        namespaces
    }
}

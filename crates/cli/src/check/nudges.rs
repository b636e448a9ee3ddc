//! Whether nudges work on this cluster's kubelets: by their versions, and by what a tracker has seen.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::{
    report::{Findings, some_of},
    tracking::{TrackerView, skip_without_tracker},
    versions::minor,
};
use crate::cluster::{Cluster, Server, text};

/// The minor versions whose kubelet probes when a Pod's metadata changes. 1.38 may end that.
const HEEDING: RangeInclusive<u32> = 22..=37;

pub(super) async fn check(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    tracker: Server<'_>,
    view: Option<&TrackerView>,
) -> anyhow::Result<()> {
    if tracker.flag("nudge-kubelet").is_none() {
        found.ok("they are off; the component nudge turns them on");
        return Ok(());
    }
    if let Some(TrackerView { status, .. }) = view {
        let counts = || status.workloads.iter().filter_map(|it| Some((&it.workload, it.nudges?)));
        let (starts, followed) =
            counts().fold((0, 0), |sum, (_, it)| (sum.0 + it.starts, sum.1 + it.followed));
        // The counts are for a tracker's whole life, so a failure may be long past.
        let failing: Vec<&String> =
            counts().filter(|(_, it)| it.failed > it.followed).map(|(name, _)| name).collect();
        if !failing.is_empty() {
            found.warn(
                format_args!("most nudges of {} were refused, or got no answer", some_of(&failing)),
                format_args!("During a start, `readyline why {} --kube` shows the cause. So does the tracker's log.", failing[0]),
            );
        }
        if !status.nodes_ignoring_nudges.is_empty() {
            found.fail(
                format_args!("they bring nothing on {}", some_of(&status.nodes_ignoring_nudges)),
                "Turn off those kubelets' feature gate ContainerScopedProbes, or give readiness probes a short period.",
            );
        } else if starts > 0 && followed == 0 {
            found.warn(format_args!("Ready followed 0 of {starts} nudged starts"), "An exec probe that passes late does that. `readyline starts --kube` shows the waits.");
        } else if starts > 0 {
            found.ok(format_args!("Ready followed {followed} of {starts} nudged starts"));
        }
    } else {
        skip_without_tracker(found);
    }
    check_kubelets(found, cluster).await
}

pub(super) async fn check_kubelets(
    found: &mut Findings<'_>,
    cluster: &Cluster,
) -> anyhow::Result<()> {
    let brief = |node: Value| {
        let version = text(&node, "/status/nodeInfo/kubeletVersion");
        Some((minor(version), format!("{} ({version})", text(&node, "/metadata/name"))))
    };
    let nodes = cluster.list_with("/api/v1/nodes", ("labelSelector", ""), brief).await?;
    let those = |is: fn(Option<u32>) -> bool| {
        let names: Vec<&String> =
            nodes.iter().filter(|(minor, _)| is(*minor)).map(|(_, name)| name).collect();
        (!names.is_empty()).then(|| some_of(names))
    };
    if let Some(old) = those(|minor| minor.is_some_and(|minor| minor < *HEEDING.start())) {
        found.fail(
            format_args!("these kubelets are too old to heed them: {old}"),
            "Upgrade them to 1.22 or later.",
        );
    }
    if let Some(new) = those(|minor| minor.is_none_or(|minor| minor > *HEEDING.end())) {
        found.warn(
            format_args!("these kubelets may ignore them: {new}"),
            "They are known to work from 1.22 to 1.37. Check again after a few rollouts.",
        );
    }
    found.otherwise_ok("no kubelet is of a version that ignores them");
    Ok(())
}

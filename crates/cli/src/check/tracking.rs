//! What a tracker says of itself, and whether its probes get through in each tracked namespace.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use readyline_model::labels::{TRACK, TRACKED_NAMESPACES_SELECTOR};
use readyline_proto::v1::{
    CheckProbePathRequest, ListWorkloadsResponse, ProblemReason,
    probe_paths_client::ProbePathsClient,
};
use readyline_serve::error_chain;
use tonic::Code;

use super::{
    Check,
    installation::Installation,
    report::{Findings, Status, add_component, some_of},
    rights::watched_namespaces,
};
use crate::{
    cluster::{Cluster, NotRunning, Server, TRACKER, is_forbidden, text},
    remote::Remote,
    status::list_workloads,
};

const NAMESPACES_AT_ONCE: usize = 16;
/// A tracker that has just started, or whose store has just restarted, needs a moment.
const STORE_LOST_SECONDS: f64 = 5.0;
const BLOCKED: &str = "Let the Pods labelled app.kubernetes.io/name=backend-tracker in through its NetworkPolicies. Until then its Pods start at Kubernetes' pace.";

/// One tracker's answer to `readyline status`.
pub(super) struct TrackerView {
    remote: Remote,
    pub(super) status: ListWorkloadsResponse,
}

impl TrackerView {
    pub(super) async fn read(
        found: &mut Findings<'_>,
        cluster: &Cluster,
        flags: &Check,
    ) -> Option<Self> {
        let account = flags.cluster.service_account.as_ref();
        let ask = async {
            let remote = Remote::in_cluster(cluster, TRACKER, &flags.dial, account, None).await?;
            let status =
                list_workloads(&remote, flags.namespace.as_deref().unwrap_or_default()).await?;
            anyhow::Ok(Self { remote, status })
        };
        let view = match ask.await {
            Ok(view) => view,
            Err(error) if error.is::<NotRunning>() => {
                found.skip("no tracker is running", "See the check of health above.");
                return None;
            }
            Err(error) => {
                let status = if is_forbidden(&error) { Status::Skipped } else { Status::Failure };
                found.add(status, error_chain(&*error), "Mend that, or any failure above. `readyline status --kube` makes the same call.");
                return None;
            }
        };
        let ListWorkloadsResponse { stale, stale_reason, problems, workloads, .. } = &view.status;
        if *stale {
            found.fail(
                format_args!("it has lost a source: {stale_reason}"),
                "Bring that back. Until then, Ready Pods stay routable and new ones may gain nothing.",
            );
        }
        // The check of Services reports those that have no backend.
        let mut problems = problems.iter().filter(|it| it.reason() != ProblemReason::NoBackends);
        if let Some(first) = problems.next() {
            found.warn(
                format_args!("{} {}/{}: {}", first.kind, first.namespace, first.name, first.message),
                "`readyline status --kube` lists every object that the tracker cannot read or serve.",
            );
        }
        found
            .otherwise_ok(format_args!("it is up to date; workloads tracked: {}", workloads.len()));
        Some(view)
    }
}

/// A tracker that cannot get plans stays ready and up to date, and speeds up no new revision.
pub(super) fn check_plans(found: &mut Findings<'_>, cluster: &Cluster, installed: &Installation) {
    let Cluster { home, kubectl, .. } = cluster;
    for replica in installed.replicas(TRACKER) {
        let pod = text(&replica.pod, "/metadata/name");
        let remedy = format!("Its log has the cause: {kubectl} -n {home} logs {pod}");
        if replica.metric("readyline_staleness_seconds{watch=\"store\"}") > STORE_LOST_SECONDS {
            found.fail(format_args!("{pod} cannot reach revision-state"), remedy);
        } else if replica.metric("readyline_pods_unplanned") > 0.0 {
            found.warn(format_args!("{pod} has starting Pods with no plan"), remedy);
        }
    }
}

/// For a check that needs a [`TrackerView`], when there is none.
pub(super) fn skip_without_tracker(found: &mut Findings<'_>) {
    found.skip("no tracker could be asked", "See the check of the tracker above.");
}

pub(super) async fn check_probes(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    tracker: Server<'_>,
    view: Option<&TrackerView>,
    only: Option<&str>,
) -> anyhow::Result<()> {
    let Some(view) = view else {
        skip_without_tracker(found);
        return Ok(());
    };
    let workloads = view.status.workloads.iter();
    let mut namespaces: BTreeSet<&str> =
        workloads.filter_map(|it| Some(it.workload.split_once('/')?.0)).collect();
    // A user who may not list Namespaces still has those that have a workload.
    let labelled =
        cluster.list("/api/v1/namespaces", TRACKED_NAMESPACES_SELECTOR).await.unwrap_or_default();
    let labelled = labelled.iter().map(|it| text(it, "/metadata/name"));
    let watched = watched_namespaces(tracker);
    for name in labelled.filter(|name| only.is_none_or(|only| only == *name)) {
        if !matches!(tracker.flag("pods"), Some("namespaces" | "all")) {
            found.warn(
                format_args!("the label {TRACK} on {name} has no effect"),
                add_component("labelled-namespaces"),
            );
        } else if watched != [""] && !watched.contains(&name) {
            found.warn(
                format_args!("{name} is labelled, and not watched"),
                "Add it to the tracker's --namespace.",
            );
        } else {
            namespaces.insert(name);
        }
    }
    if namespaces.is_empty() {
        let remedy = match tracker.flag("pods") {
            Some("namespaces") => {
                format!("{} label namespace NAME {TRACKED_NAMESPACES_SELECTOR}", cluster.kubectl)
            }
            _ => {
                "Label Pods with readyline.dev/workload, or add the component labelled-namespaces."
                    .to_owned()
            }
        };
        found.warn("no Pod is tracked yet", remedy);
    }

    let client = ProbePathsClient::new(view.remote.channel());
    let calls = namespaces.into_iter().map(async |namespace| {
        let request = CheckProbePathRequest { namespace: namespace.to_owned() };
        (namespace, client.clone().check_probe_path(request).await)
    });
    let mut answers = stream::iter(calls).buffered(NAMESPACES_AT_ONCE);
    let (mut reached, mut untried): (Vec<&str>, Vec<&str>) = Default::default();
    while let Some((namespace, answer)) = answers.next().await {
        if answer.as_ref().is_err_and(|status| status.code() == Code::Unimplemented) {
            found.skip("this release of the tracker cannot test its path to Pods", "Upgrade it.");
            return Ok(());
        }
        let attempts = match view.remote.answer(answer) {
            Ok(answer) => answer.attempts,
            Err(error) => {
                found.fail(
                    format_args!("{namespace}: {error}"),
                    "See the checks of rights and of the tracker above.",
                );
                continue;
            }
        };
        match attempts.iter().filter(|it| !it.connected).min_by_key(|it| it.refused) {
            None if attempts.is_empty() => untried.push(namespace),
            None => reached.push(namespace),
            Some(first) if first.refused => found.warn(
                format_args!("the Ready Pod {namespace}/{} refuses connections at {}", first.pod, first.address),
                "Either it does not listen on the port that it declares, or a network policy rejects the tracker.",
            ),
            Some(first) => {
                let is_partly = attempts.iter().any(|attempt| attempt.connected);
                let (status, some) =
                    if is_partly { (Status::Warning, "some") } else { (Status::Failure, "any") };
                let what = format!("{} at {}: {}", first.pod, first.address, first.message);
                found.add(
                    status,
                    format_args!(
                        "they do not reach {some} of the Ready Pods tried in {namespace} ({what})"
                    ),
                    BLOCKED,
                );
            }
        }
    }
    if !reached.is_empty() {
        found.ok(format_args!("they get through in {}", some_of(reached)));
    }
    if !untried.is_empty() {
        found.skip(
            format_args!("there is no Ready Pod with a port to try in {}", some_of(untried)),
            "Check again once there is.",
        );
    }
    Ok(())
}

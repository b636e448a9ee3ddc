//! The part of `readyline why` that says what keeps a Pod from running, and where to look next.

use std::{collections::HashMap, io};

use readyline_proto::v1::{Backend, BackendExplanation, PodCause, PodCauseKind};
use serde_json::Value;

use crate::{
    cluster::{Cluster, text},
    print,
};

/// Adds the latest warning Event to each Pod that is being created. A missing Secret of a volume
/// shows nowhere else, and the tracker has no right to read Events.
pub(crate) async fn add_warnings(
    cluster: &Cluster,
    namespace: &str,
    backends: &mut [BackendExplanation],
) {
    let is_creating = |cause: &PodCause| cause.kind() == PodCauseKind::Creating;
    if !backends.iter().filter_map(|one| one.cause.as_ref()).any(is_creating) {
        return;
    }
    let brief = |event: Value| {
        let time = text(&event, "/lastTimestamp").max(text(&event, "/eventTime")).to_owned();
        let words = format!("{}: {}", text(&event, "/reason"), text(&event, "/message"));
        // That one is over, since the Pod has a node.
        (event["reason"] != "FailedScheduling")
            .then(|| (time, text(&event, "/involvedObject/uid").to_owned(), words))
    };
    let path = format!("/api/v1/namespaces/{namespace}/events");
    let events =
        cluster.list_with(&path, ("fieldSelector", "type=Warning,involvedObject.kind=Pod"), brief);
    // A user who may not read them is still told where to look.
    let mut events = events.await.unwrap_or_default();
    events.sort_unstable();
    let latest_by_uid: HashMap<String, String> =
        events.into_iter().map(|(_, uid, words)| (uid, words)).collect();
    for BackendExplanation { backend, cause, .. } in backends {
        let warning = backend.as_ref().and_then(|backend| latest_by_uid.get(&backend.uid));
        if let (Some(cause), Some(warning)) = (cause.as_mut().filter(|it| is_creating(it)), warning)
        {
            cause.message = format!("{}; {warning}", cause.message);
        }
    }
}

pub(crate) fn print_cause(pod: &Backend, cause: &PodCause, kubectl: &str) -> io::Result<()> {
    let namespace = pod.workload.split_once('/').map_or("", |(namespace, _)| namespace);
    let logs = format!("logs {} -c {}", pod.name, cause.container);
    let next = match cause.kind() {
        PodCauseKind::Restarted => format!("{logs} --previous"),
        // Until it runs again, its plain log is that of the run which ended.
        PodCauseKind::CrashLoop | PodCauseKind::Exited | PodCauseKind::InitContainer => logs,
        _ => format!("describe pod {}", pod.name),
    };
    print::line(format_args!("  cause: {}", cause.message))?;
    print::line(format_args!("  next: {kubectl} -n {namespace} {next}"))
}

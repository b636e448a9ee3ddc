//! Finds probes that a cluster admits and that cannot work, or are likely to hurt.
//! A false alarm costs more than a miss, so each check names what keeps it quiet.

mod knative;

use readyline_proto::v1::Plan;

use crate::{Code, admission::Admitted, findings::Findings, manifest::Workload};

/// A deployable workload, and all that is known about it.
pub(crate) struct Subject<'s> {
    pub(crate) workload: &'s Workload<'s>,
    pub(crate) admitted: &'s Admitted<'s>,
    pub(crate) plan: &'s Plan,
}

pub(crate) fn run(subject: &Subject<'_>, findings: &mut Findings) {
    if let Some(pod) = &subject.admitted.knative {
        knative::liveness_port(subject, pod, findings);
    }
    if subject.plan.traffic_ports.is_empty()
        && !matches!(subject.workload.kind.name, "Job" | "CronJob")
    {
        findings.add(
            Code::NoTrafficPort,
            format_args!("{}.containers[0].ports", subject.admitted.spec.path),
            "no TCP port is declared, so Readyline lists these backends without a port",
            "declare the port that takes traffic, or name it in the pod annotation readyline.dev/port",
        );
    }
}

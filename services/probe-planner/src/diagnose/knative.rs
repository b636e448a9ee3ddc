//! What Knative admits and deploys, and then does differently from what the manifest says.

use super::Subject;
use crate::{
    Code,
    cluster::KnativeFlag,
    findings::Findings,
    knative::KnativePod,
    manifest::spec::{Container, PortRef},
};

pub(super) fn liveness_port(subject: &Subject<'_>, pod: &KnativePod<'_>, findings: &mut Findings) {
    let written = &subject.admitted.spec.containers[pod.serving];
    let (Some(before), Some(after)) =
        (liveness_target(written), liveness_target(&pod.spec.containers[pod.serving]))
    else {
        return;
    };
    if matches!(before.port, PortRef::Number(number) if number != 0) && before.port != after.port {
        findings.add(
            Code::KnativeLivenessPortRewritten,
            format_args!("{}.livenessProbe.{}.port", written.path, before.field),
            format_args!("Knative overwrites port {} with the serving port {}; if the probe fails there, the container restarts in a loop", before.port, after.port),
            format_args!("answer it on the serving port, or {}", KnativeFlag::SIDECAR_PROBES.how_to_enable()),
        );
    }
}

fn liveness_target<'a>(container: &Container<'a>) -> Option<crate::manifest::spec::Target<'a>> {
    container.liveness.as_ref()?.handlers.target()
}

//! What Knative Serving does with a revision: its defaults, its admission, and the pod it generates.

mod admit;
mod defaults;
mod pod;

pub(crate) use pod::{KnativePod, LOOPBACK};

use crate::{cluster::Cluster, findings::Findings, manifest::spec::PodSpec};

/// The name that the serving port has in the pod.
pub(crate) const USER_PORT: &str = "user-port";
/// The ports of queue-proxy that a revision may not declare.
pub(crate) const RESERVED_PORTS: [i32; 6] = [8008, 8012, 8013, 8022, 9090, 9091];
/// queue-proxy's TLS port, which Knative does not reserve.
pub(crate) const QUEUE_TLS_PORT: i32 = 8112;

/// Applies Knative's defaults to `spec` and generates its pod, or reports why there will be none.
pub(crate) fn deploy<'a>(
    spec: &mut PodSpec<'a>,
    cluster: &Cluster,
    findings: &mut Findings,
) -> Option<KnativePod<'a>> {
    defaults::apply(spec);
    let refusals_before = findings.refusals();
    admit::validate(spec, cluster, findings);
    (findings.refusals() == refusals_before)
        .then(|| KnativePod::generate(spec, cluster, findings))
        .flatten()
}

//! What can be wrong with an annotated Service, in the words of its Event and its row in `status`.

use std::fmt;

use readyline_proto::WorkloadName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Warning {
    HasSelector,
    ExternalName,
    InvalidWorkload,
    UnusableAddress,
    NoBackends(WorkloadName),
    /// With the cause of the last failure.
    WriteFailed(String),
}

impl Warning {
    /// The Event's `reason`.
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::HasSelector => "HasSelector",
            Self::ExternalName => "ExternalName",
            Self::InvalidWorkload => "InvalidWorkload",
            Self::UnusableAddress => "UnusableAddress",
            Self::NoBackends(_) => "NoBackends",
            Self::WriteFailed(_) => "WriteFailed",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HasSelector => f.write_str(
                "The annotation readyline.dev/workload is ignored, because this Service has a selector \
                 and so Kubernetes writes its EndpointSlices. Remove the selector or the annotation.",
            ),
            Self::ExternalName => f.write_str(
                "The annotation readyline.dev/workload is ignored, because a Service of type \
                 ExternalName has no endpoints.",
            ),
            Self::InvalidWorkload => f.write_str(
                "The annotation readyline.dev/workload is ignored, because it is not a workload's name. \
                 Give the value of the Pods' label readyline.dev/workload, without a namespace.",
            ),
            Self::UnusableAddress => f.write_str(
                "A backend is left out, because its address is loopback, link-local or otherwise not \
                 allowed in an EndpointSlice. `readyline why` lists the backends.",
            ),
            Self::NoBackends(workload) => write!(
                f,
                "The workload {workload} has no Pod and no declared backend, so this Service has no \
                 endpoints. Unless it is scaled to zero, check the Pods' label readyline.dev/workload."
            ),
            Self::WriteFailed(cause) => write!(f, "Its EndpointSlices are out of date: {cause}"),
        }
    }
}

//! The labels that Readyline reads.

/// On a Pod: opts it in, and names its workload.
pub const WORKLOAD: &str = "readyline.dev/workload";
/// On a Knative Pod: names its workload, unless [`WORKLOAD`] does.
pub const KNATIVE_REVISION: &str = "serving.knative.dev/revision";
/// On a Pod: asks for Istio's ambient mode. See [`crate::mesh::is_ambient`].
pub const ISTIO_DATAPLANE_MODE: &str = "istio.io/dataplane-mode";
/// On a Namespace: `true` opts in all of its Pods.
pub const TRACK: &str = "readyline.dev/track";
/// The label selector of the Namespaces in which every Pod is tracked.
pub const TRACKED_NAMESPACES_SELECTOR: &str = "readyline.dev/track=true";
/// On an EndpointSlice: who writes it.
pub const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
/// The value of [`SLICE_MANAGER`] on the slices that a tracker writes.
pub const OUR_SLICE_MANAGER: &str = "readyline.dev";

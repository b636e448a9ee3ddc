//! What Kubernetes says keeps a Pod from running. It is shown to people, and no rule reads it.

use readyline_proto::v1::PodCauseKind;

/// What a Pod that is not Ready still waits for. Boxed in the Pod, since most Pods are Ready.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    /// Those of its `readinessGates` whose condition is not true.
    pub unmet_conditions: Box<[String]>,
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cause {
    pub kind: PodCauseKind,
    /// Empty if the cause is the whole Pod's.
    pub container: Box<str>,
    pub is_init_container: bool,
    /// Kubernetes' own word for it, such as `ImagePullBackOff`.
    pub reason: Box<str>,
    /// Kubernetes' own sentence. Never a container's termination message, which is its output.
    pub detail: Box<str>,
    pub restarts: i32,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    /// Such as `OOMKilled`.
    pub reason: Box<str>,
}

impl Obstacles {
    /// `None` if there are none.
    pub fn boxed(unmet_conditions: Box<[String]>, cause: Option<Cause>) -> Option<Box<Self>> {
        (!unmet_conditions.is_empty() || cause.is_some())
            .then(|| Box::new(Self { unmet_conditions, cause }))
    }
}

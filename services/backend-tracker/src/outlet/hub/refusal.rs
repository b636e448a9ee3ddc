//! Why the hub does not answer, and how a client is told.

use tonic::Status;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::outlet) enum Refusal {
    /// The tracker has yet to complete the sync that this names.
    NotSynced(String),
    /// The same, and it will not until the API server allows it to.
    Forbidden(String),
    /// This namespace is not among the tracker's.
    NotWatched(String),
    Draining,
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotSynced(what) | Refusal::Forbidden(what) => {
                Self::unavailable(format!("the tracker has not had its {what}"))
            }
            Refusal::NotWatched(namespace) => Self::failed_precondition(format!(
                "the tracker does not watch the namespace {namespace}; see its --namespace"
            )),
            Refusal::Draining => Self::unavailable("the tracker is shutting down"),
        }
    }
}

//! Only the leader knows whose writes fail, and `status` may ask any replica. So the leader lists
//! those Services in a note on the Lease, which the others read every second anyway.

use std::collections::BTreeSet;

use readyline_proto::{parse_namespace, v1::ProblemReason};
use serde::{Deserialize, Serialize};

use super::model::ServiceName;
use crate::problems::{Problems, Reporter};

/// Keeps the Lease small, since it is written every two seconds.
const MAX_SHARED: usize = 20;

#[derive(Deserialize, Serialize)]
struct Failure {
    namespace: String,
    service: String,
    message: String,
}

pub(super) struct SharedFailures {
    all: Problems,
    of_leader: Reporter,
}

impl SharedFailures {
    pub(super) fn new(problems: &Problems) -> Self {
        Self { all: problems.clone(), of_leader: problems.reporter() }
    }

    /// This tracker's own failures, if it has any.
    pub(super) fn note(&self) -> Option<String> {
        if self.all.count(ProblemReason::WriteFailed) == 0 {
            return None;
        }
        let rows = self.all.list(None, usize::MAX).0.into_iter();
        let rows =
            rows.filter(|row| row.kind == "Service" && row.reason() == ProblemReason::WriteFailed);
        let failures = rows.map(|row| Failure {
            namespace: row.namespace,
            service: row.name,
            message: row.message,
        });
        let failures: Vec<_> = failures.filter(Failure::names_a_service).take(MAX_SHARED).collect();
        serde_json::to_string(&failures).ok().filter(|_| !failures.is_empty())
    }

    /// Replaces the rows that came from another leader. A note that cannot be read has none.
    pub(super) fn observe_note(&self, note: Option<&str>) {
        let failures: Vec<Failure> =
            note.and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        let mut listed = BTreeSet::new();
        for failure in failures.into_iter().filter(Failure::names_a_service).take(MAX_SHARED) {
            let object =
                ServiceName { namespace: failure.namespace, name: failure.service }.object_name();
            self.of_leader.report(object.clone(), ProblemReason::WriteFailed, &failure.message);
            listed.insert(object);
        }
        self.of_leader.retain(|object| listed.contains(object));
    }
}

impl Failure {
    /// The row of a stalled watch does not. Both names are DNS labels.
    fn names_a_service(&self) -> bool {
        parse_namespace(&self.namespace).is_ok() && parse_namespace(&self.service).is_ok()
    }
}

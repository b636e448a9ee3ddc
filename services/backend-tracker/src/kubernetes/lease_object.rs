//! Reads and edits a Lease, whatever others have put in it. No I/O.

use std::{ops::RangeInclusive, time::Duration};

use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    error::ApiError,
    object::{Fields, Object},
};

/// The durations that a tracker can be given, and so the only ones that a holder relies on.
pub(crate) const LEASE_SECONDS: RangeInclusive<i64> = 2..=3600;

const NOTE_ANNOTATION: &str = "readyline.dev/write-failures";
/// The API server's limit on all of an object's annotations.
const ANNOTATION_BYTES: usize = 256 << 10;

/// The spec stays JSON, so that its times need not parse and its other fields are written back.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct LeaseFields {
    spec: Option<Map<String, Value>>,
}

impl Fields for LeaseFields {
    type Kind = Lease;
}

#[derive(Debug, Default, Serialize)]
#[serde(tag = "kind", rename = "Lease")]
pub(super) struct LeaseObject {
    metadata: ObjectMeta,
    spec: Map<String, Value>,
}

impl TryFrom<Object<LeaseFields>> for LeaseObject {
    type Error = ApiError;

    fn try_from(object: Object<LeaseFields>) -> Result<Self, ApiError> {
        let spec = object.fields.map_err(ApiError::Unreadable)?.spec.unwrap_or_default();
        Ok(Self { metadata: object.metadata, spec })
    }
}

impl LeaseObject {
    pub(super) fn named(name: &str) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { metadata, spec: Map::new() }
    }

    pub(super) fn is_stored(&self) -> bool {
        self.metadata.resource_version.is_some()
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.field("holderIdentity").as_str().filter(|holder| !holder.is_empty())
    }

    /// Whether it was acquired, or else last renewed, at just that time.
    pub(super) fn has_time(&self, acquired: &MicroTime, renewed: &MicroTime) -> bool {
        let time = |name: &str| MicroTime::deserialize(self.field(name)).ok();
        time("acquireTime").as_ref() == Some(acquired)
            || time("renewTime").as_ref() == Some(renewed)
    }

    /// Changes at each renewal, and not when someone edits a label or an annotation.
    pub(super) fn renewal(&self) -> String {
        format!("{} {}", self.field("holderIdentity"), self.field("renewTime"))
    }

    /// `None` unless a tracker could have written it.
    pub(super) fn duration(&self) -> Option<Duration> {
        let seconds = self.field("leaseDurationSeconds").as_i64()?;
        LEASE_SECONDS.contains(&seconds).then(|| Duration::from_secs(seconds.unsigned_abs()))
    }

    pub(super) fn count_transition(&mut self) {
        let count = self.field("leaseTransitions").as_i64().unwrap_or(0);
        let count = count.saturating_add(self.is_stored().into()).clamp(0, i32::MAX.into());
        self.spec.insert("leaseTransitions".to_owned(), count.into());
    }

    /// Always sets both times: the API server sends some that it refuses to take back.
    pub(super) fn set_holder(
        &mut self,
        holder: Option<&str>,
        seconds: u16,
        acquired: &MicroTime,
        renewed: &MicroTime,
    ) {
        let fields = [
            ("holderIdentity", json!(holder)),
            ("leaseDurationSeconds", json!(seconds)),
            ("acquireTime", json!(acquired)),
            ("renewTime", json!(renewed)),
        ];
        self.spec.extend(fields.map(|(name, value)| (name.to_owned(), value)));
    }

    pub(super) fn note(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(NOTE_ANNOTATION).map(String::as_str)
    }

    /// A note that does not fit is left out, or the API server would refuse the renewal.
    pub(super) fn set_note(&mut self, note: Option<String>) {
        let mut all = self.metadata.annotations.take().unwrap_or_default();
        all.remove(NOTE_ANNOTATION);
        let used: usize = all.iter().map(|(key, value)| key.len() + value.len()).sum();
        let note =
            note.filter(|note| used + NOTE_ANNOTATION.len() + note.len() <= ANNOTATION_BYTES);
        all.extend(note.map(|note| (NOTE_ANNOTATION.to_owned(), note)));
        self.metadata.annotations = Some(all).filter(|all| !all.is_empty());
    }

    fn field(&self, name: &str) -> &Value {
        self.spec.get(name).unwrap_or(&Value::Null)
    }
}

/// In the precision that a Lease keeps, so that it reads back equal.
pub(super) fn wall_time() -> MicroTime {
    MicroTime(Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(spec: Value) -> LeaseObject {
        let metadata = json!({
            "name": "lease", "resourceVersion": "7", "labels": {"team": "shop"},
            "managedFields": [{"time": "10000-01-01T22:59:59Z"}],
        });
        let object = json!({"metadata": metadata, "spec": spec});
        Object::<LeaseFields>::deserialize(object).unwrap().try_into().unwrap()
    }

    #[test]
    fn only_a_duration_that_a_tracker_could_have_written_is_believed() {
        let seconds = |n: i64| lease(json!({"leaseDurationSeconds": n})).duration();
        assert_eq!(seconds(3600), Some(Duration::from_secs(3600)));
        assert_eq!([i64::MIN, -1, 0, 3601, i32::MAX.into(), 1 << 31].map(seconds), [None; 6]);
    }

    #[test]
    fn a_note_is_left_out_of_a_lease_whose_annotations_are_full() {
        let mut lease = lease(json!({}));
        lease.set_note(Some("[]".into()));
        assert_eq!(lease.note(), Some("[]"));
        let annotations = lease.metadata.annotations.as_mut().unwrap();
        annotations.insert("a".into(), "b".repeat(ANNOTATION_BYTES - 32));
        lease.set_note(Some("[longer]".into()));
        assert_eq!((lease.note(), lease.metadata.annotations.iter().flatten().count()), (None, 1));
    }

    #[test]
    fn a_claim_replaces_odd_times_and_keeps_what_it_does_not_read() {
        let (mut lease, now) = (
            lease(json!({
                "holderIdentity": "gone", "strategy": "example.com/own", "leaseTransitions": i32::MAX,
                "acquireTime": "10000-01-01T22:59:59.000000Z", "renewTime": "-0001-12-31T01:00:00.000000Z",
            })),
            wall_time(),
        );
        assert!(!lease.has_time(&now, &now));
        lease.count_transition();
        lease.set_holder(Some("me"), 15, &now, &now);
        assert!(lease.has_time(&now, &now));
        let expected = json!({
            "kind": "Lease",
            "metadata": {"name": "lease", "resourceVersion": "7", "labels": {"team": "shop"}},
            "spec": {
                "holderIdentity": "me", "strategy": "example.com/own", "leaseTransitions": i32::MAX,
                "acquireTime": now, "renewTime": now, "leaseDurationSeconds": 15,
            },
        });
        assert_eq!(json!(lease), expected);
    }
}

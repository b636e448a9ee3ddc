//! Which call registered a revision, so that its trace can go on in the trackers that receive it.
//!
//! A trace's ID has no place in the store. It is remembered for a minute by the replica that took
//! the call, and found again by the time of registration, which the revision carries.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use opentelemetry::{Array, KeyValue, StringValue, Value, trace::get_active_span};
use readyline_proto::{
    time::from_timestamp,
    v1::{Registration, SyncTrackerResponse, event::Change},
};
use readyline_serve::{lock, telemetry::current_traceparent};

/// Far more calls than come between a commit and its delivery to a tracker that keeps up.
const MAX_CALLS: usize = 256;
/// A tracker that gets a revision later than this was not waiting for it.
const RETENTION: Duration = Duration::from_secs(60);
/// Keeps the span of a call with thousands of workloads small.
const MAX_NAMED: usize = 32;

/// The latest calls' times of registration and their `traceparent`s.
#[derive(Clone, Debug, Default)]
pub(crate) struct TraceParents(Arc<Mutex<VecDeque<(SystemTime, String)>>>);

impl TraceParents {
    fn lock(&self) -> MutexGuard<'_, VecDeque<(SystemTime, String)>> {
        lock(&self.0)
    }

    /// The current call is about to store `registrations` as of `now`. Noted afterwards, a tracker
    /// could be sent them first.
    pub(crate) fn note(&self, registrations: &[Registration], now: SystemTime) {
        let Some(traceparent) = current_traceparent() else { return };
        let revisions = registrations.iter().flat_map(|one| &one.revision).take(MAX_NAMED);
        let names = revisions.map(|revision| StringValue::from(revision.name.clone())).collect();
        let names = KeyValue::new("readyline.revisions", Value::Array(Array::String(names)));
        get_active_span(|span| span.set_attribute(names));

        let mut calls = self.lock();
        calls.truncate(MAX_CALLS - 1);
        calls.push_front((now, traceparent));
    }

    /// Adds the `traceparent`s that are known for the revisions in `message`.
    pub(crate) fn attach(&self, mut message: SyncTrackerResponse) -> SyncTrackerResponse {
        let mut calls = self.lock();
        calls.retain(|(at, _)| at.elapsed().unwrap_or_default() < RETENTION);
        let known = message.batch.iter().flat_map(|batch| &batch.events).filter_map(|event| {
            let Some(Change::Revision(revision)) = &event.change else { return None };
            let registered = from_timestamp(revision.register_time.as_ref()?)?;
            let (_, traceparent) = calls.iter().find(|(at, _)| *at == registered)?;
            Some((revision.name.clone(), traceparent.clone()))
        });
        message.trace_parents = known.collect();
        message
    }
}

//! Records a Service's warnings as Events: each once, and again before the API server drops it.

use std::{
    collections::BTreeMap, convert::Infallible, future::pending, num::NonZeroU32, sync::Mutex,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use readyline_serve::{Retry, lock};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    model::ServiceName,
    throttle::{Permit, Throttle},
    warning::Warning,
};
use crate::kubernetes::{ApiError, ApiServer, EVENT_CONTROLLER, Fence};

/// Apart from the limit on slices, so that many warnings at once delay no endpoint.
const EVENTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(5).unwrap();
/// The API server keeps an Event for an hour by default.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// A Service is often created a moment before its Pods.
const NO_BACKENDS_DELAY: Duration = Duration::from_secs(3);
/// The API server's limit.
const NOTE_BYTES: usize = 1024;

/// All that is wrong with one Service now.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Warnings {
    /// The Service's.
    pub(super) uid: String,
    pub(super) all: Vec<Warning>,
    /// If not, `NoBackends` is only what was last known, and is not recorded.
    pub(super) is_current: bool,
}

pub(super) struct EventApi {
    throttle: Throttle,
    reporter: Reporter,
    /// It keeps its client, so it is made again when that is renewed.
    recorder: Mutex<Recorder>,
}

impl EventApi {
    pub(super) fn new(server: ApiServer, fence: Fence, holder: &str) -> Self {
        let controller = EVENT_CONTROLLER.to_owned();
        let reporter = Reporter { controller, instance: Some(holder.to_owned()) };
        let recorder = Mutex::new(Recorder::new(server.client(), reporter.clone()));
        Self { throttle: Throttle::new(server, fence, EVENTS_PER_SECOND), reporter, recorder }
    }

    pub(super) async fn keep_recording(
        &self,
        service: &ServiceName,
        mut changes: watch::Receiver<Warnings>,
    ) -> Infallible {
        let mut schedule = Schedule::default();
        // The schedule sets the pace, so this only logs each cause once.
        let mut failures = Retry::new(RETRY_AFTER, RETRY_AFTER);
        loop {
            let next = async {
                let Some((due, warning)) = schedule.next() else { return pending().await };
                sleep_until(due).await;
                (self.throttle.permit().await, warning.clone())
            };
            let (permit, warning) = tokio::select! {
                biased;
                Ok(()) = changes.changed() => {
                    schedule.update(changes.borrow_and_update().clone());
                    continue;
                }
                next = next => next,
            };
            let pause = match self.record(permit, service, &schedule.warnings.uid, &warning).await {
                Ok(()) => REPEAT_AFTER,
                Err(ApiError::Fenced) => RETRY_AFTER,
                Err(error) => {
                    let ServiceName { namespace, name } = service;
                    let what = format!("cannot record an Event for the Service {namespace}/{name}");
                    failures.failed(what, &error, None);
                    RETRY_AFTER
                }
            };
            schedule.due_by_reason.insert(warning.reason(), Instant::now() + pause);
        }
    }

    async fn record(
        &self,
        permit: Permit<'_>,
        service: &ServiceName,
        uid: &str,
        warning: &Warning,
    ) -> Result<(), ApiError> {
        let mut note = warning.to_string();
        note.truncate(note.floor_char_boundary(NOTE_BYTES));
        let event = Event {
            type_: EventType::Warning,
            reason: warning.reason().into(),
            note: Some(note),
            action: "WriteEndpointSlices".into(),
            secondary: None,
        };
        let regarding = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Service".into()),
            namespace: Some(service.namespace.clone()),
            name: Some(service.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        let recorder = lock(&self.recorder).clone();
        let sent = permit.send(Box::pin(recorder.publish(&event, &regarding))).await;
        if matches!(sent, Err(ApiError::Unauthorized)) {
            *lock(&self.recorder) = Recorder::new(self.throttle.client(), self.reporter.clone());
        }
        sent
    }
}

/// When each of a Service's warnings is next recorded.
#[derive(Default)]
struct Schedule {
    warnings: Warnings,
    due_by_reason: BTreeMap<&'static str, Instant>,
}

impl Schedule {
    fn update(&mut self, warnings: Warnings) {
        let is_same_service = warnings.uid == self.warnings.uid;
        let due = warnings.all.iter().map(|warning| {
            let known = self.due_by_reason.get(warning.reason()).filter(|_| is_same_service);
            let delay = match warning {
                Warning::NoBackends(_) => NO_BACKENDS_DELAY,
                _ => Duration::ZERO,
            };
            (warning.reason(), known.copied().unwrap_or_else(|| Instant::now() + delay))
        });
        *self = Self { due_by_reason: due.collect(), warnings };
    }

    fn next(&self) -> Option<(Instant, &Warning)> {
        let Warnings { all, is_current, .. } = &self.warnings;
        let certain =
            all.iter().filter(|own| *is_current || !matches!(own, Warning::NoBackends(_)));
        let due = certain.filter_map(|own| Some((*self.due_by_reason.get(own.reason())?, own)));
        due.min_by_key(|(due, _)| *due)
    }
}

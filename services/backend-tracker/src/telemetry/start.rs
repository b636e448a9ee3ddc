//! What a starting backend waits for. It is recorded as it happens and becomes spans at the end:
//! one for the start, with an event for each thing that it waited for, and a child for each gate.
//!
//! Spans name gates and never say what they probe, since a path may hold a secret.

use std::sync::Arc;

use opentelemetry::{
    Context, KeyValue,
    global::BoxedTracer,
    trace::{Span, Status, TraceContextExt, Tracer},
};
use readyline_proto::v1::{GateState, Reason};
use readyline_tracker_core::{BackendView, Gate, GateView, Time};

use super::counts::State;
use crate::{clock::Clock, plan_traces::revision_attribute};

/// A Pod in a crash loop never stops starting. Its first waits are kept, and its latest.
pub(super) const MAX_WAITS: usize = 32;

#[derive(Debug)]
pub(super) struct StartTrace {
    began: Time,
    /// False while it may be a healthy backend that a tracker which has just started has found.
    is_a_start: bool,
    waits: Vec<Wait>,
}

#[derive(Debug)]
struct Wait {
    from: Time,
    reason: Reason,
    gate: Option<Arc<Gate>>,
}

impl StartTrace {
    pub(super) fn begin(began: Time, is_a_start: bool) -> Self {
        Self { began, is_a_start, waits: Vec::new() }
    }

    pub(super) fn began(&self) -> Time {
        self.began
    }

    pub(super) fn is_a_start(&self) -> bool {
        self.is_a_start
    }

    pub(super) fn record(&mut self, view: &BackendView) {
        let (reason, gate) = (view.status.reason, &view.status.gate);
        self.is_a_start |=
            reason != Reason::Probing || view.status.outcome.is_some_and(|o| o.is_failure());
        if self.waits.last().is_none_or(|last| (last.reason, &last.gate) != (reason, gate)) {
            self.waits.truncate(MAX_WAITS - 1);
            self.waits.push(Wait { from: view.updated, reason, gate: gate.clone() });
        }
    }

    /// Makes the spans of a start that ended in `end`. `gates` is called only if it is sampled.
    pub(super) fn emit_spans(
        &self,
        end: &BackendView,
        gates: impl FnOnce() -> Vec<GateView>,
        tracer: &BoxedTracer,
        clock: Clock,
    ) {
        // One reading of the wall clock, so that children lie exactly within their parent.
        let origin = clock.wall_time_of(self.began);
        let wall = |time: Time| origin + time.min(end.updated).since(self.began);
        let span = tracer.span_builder("start backend").with_start_time(origin);
        let mut span = span.start_with_context(tracer, &Context::new());
        if !span.is_recording() {
            return;
        }
        let (identity, outcome) = (&end.identity, reason_name(end.status.reason));
        span.set_attributes([
            KeyValue::new("readyline.workload", identity.workload.to_string()),
            KeyValue::new("readyline.backend", identity.name.to_string()),
            KeyValue::new("readyline.source", if end.is_pod() { "pod" } else { "declared" }),
            KeyValue::new("readyline.early", end.is_early()),
            KeyValue::new("readyline.outcome", outcome.clone()),
        ]);
        if !identity.revision_id.is_empty() {
            let revision = identity.workload.revision_name(&identity.revision_id);
            span.set_attribute(revision_attribute(revision));
        }
        if State::of(end) == Some(State::Withdrawn) {
            span.set_status(Status::error(outcome));
        }
        for Wait { from, reason, gate } in &self.waits {
            let gate = gate.iter().map(|gate| KeyValue::new("readyline.gate", gate.id.clone()));
            span.add_event_with_timestamp(reason_name(*reason), wall(*from), gate.collect());
        }

        let parent = Context::new().with_span(span);
        for view in gates() {
            let child = tracer.span_builder("gate").with_start_time(origin);
            let mut child =
                child.with_attributes(describe(&view)).start_with_context(tracer, &parent);
            child.end_with_timestamp(wall(self.passed_at(&view).unwrap_or(end.updated)));
        }
        parent.span().end_with_timestamp(wall(end.updated));
    }

    /// `None` if the gate had not passed before the start's end.
    fn passed_at(&self, view: &GateView) -> Option<Time> {
        if view.state != GateState::Passed {
            return None;
        }
        // The core keeps no time for the kubelet's verdicts, but the next wait began with one.
        let is_for_gate = |wait: &Wait| wait.gate.as_ref() == Some(&view.gate);
        match self.waits.iter().rposition(is_for_gate) {
            Some(last) => Some(self.waits.get(last + 1)?.from.max(view.since)),
            None => Some(view.since),
        }
    }
}

fn describe(view: &GateView) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("readyline.gate", view.gate.id.clone()),
        KeyValue::new("readyline.gate.passed", view.state == GateState::Passed),
        KeyValue::new("readyline.gate.probes", i64::try_from(view.attempts).unwrap_or(i64::MAX)),
    ];
    let last = view.last.map(|(outcome, _)| outcome.to_string());
    attributes.extend(last.map(|last| KeyValue::new("readyline.gate.last_result", last)));
    attributes
}

/// As in `probing` for `REASON_PROBING`.
fn reason_name(reason: Reason) -> String {
    reason.as_str_name().trim_start_matches("REASON_").to_lowercase()
}

//! The tracker's part in the trace of a plan: it asks for those of Pods, and is sent the others.

use opentelemetry::{
    Context, KeyValue,
    trace::{FutureExt, Span, Status, TraceContextExt, Tracer},
};
use readyline_proto::v1::{RevisionOrigin, SyncTrackerResponse, event::Change};
use readyline_serve::telemetry::{context_of, is_tracing, tracer};
use readyline_tracker_core::{Planned, Spec};

/// Runs the `registration` of a Pod's spec in a span, which its calls carry to the other services.
pub(crate) async fn trace_registration<E>(
    spec: &Spec,
    registration: impl Future<Output = Result<Planned, E>>,
) -> Result<Planned, E> {
    let mut span = tracer().start_with_context("register spec", &Context::new());
    span.set_attribute(KeyValue::new("readyline.workload", spec.workload.to_string()));
    let context = Context::new().with_span(span);
    let planned = registration.with_context(context.clone()).await;
    match &planned {
        Ok(Planned { revision_id, .. }) => {
            context
                .span()
                .set_attribute(revision_attribute(spec.workload.revision_name(revision_id)));
        }
        Err(_) => context.span().set_status(Status::error("refused")),
    }
    planned
}

/// Marks the arrival of each manifest's plan, in the trace of the call that registered it if
/// revision-state knows which that was. A listing brings old plans too, which get no span.
pub(crate) fn trace_plans(message: &SyncTrackerResponse, is_listing: bool) {
    let Some(batch) = message.batch.as_ref().filter(|_| is_tracing()) else { return };
    for event in &batch.events {
        let Some(Change::Revision(revision)) = &event.change else { continue };
        let parent = message.trace_parents.get(&revision.name).map(String::as_str);
        if revision.origin() == RevisionOrigin::Manifest && (parent.is_some() || !is_listing) {
            let mut span = tracer().start_with_context("receive plan", &context_of(parent));
            span.set_attribute(KeyValue::new("readyline.workload", revision.workload.clone()));
            span.set_attribute(revision_attribute(revision.name.clone()));
        }
    }
}

/// By this a search finds all the traces of one revision.
pub(crate) fn revision_attribute(name: String) -> KeyValue {
    KeyValue::new("readyline.revision", name)
}

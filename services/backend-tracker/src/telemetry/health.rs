//! The gauges that say what keeps the tracker from its work: stale sources, and bad objects.

use opentelemetry::{KeyValue, metrics::Meter};
use readyline_proto::v1::ProblemReason;
use readyline_tracker_core::Source;

use crate::{clock::Clock, outlet::Hub, problems::Problems};

const PROBLEM_REASONS: [(ProblemReason, &str); 4] = [
    (ProblemReason::Unreadable, "unreadable"),
    (ProblemReason::Invalid, "invalid"),
    (ProblemReason::NoBackends, "no_backends"),
    (ProblemReason::WriteFailed, "write_failed"),
];

pub(super) fn register(meter: &Meter, hub: Hub, problems: Problems, clock: Clock) {
    meter
        .f64_observable_gauge("readyline.staleness")
        .with_description("How long a watch has been lost or yet to sync; 0 while it is current")
        .with_unit("s")
        .with_callback(move |gauge| {
            let (sources, now) = (hub.sources(), clock.now());
            for watch in ["pods", "store", "namespaces"] {
                // Of the watches on Pods, the one that has been stale for longest is reported.
                let own = sources.stale_since().filter(|(source, _)| label(*source) == watch);
                let ages = own.map(|(_, since)| now.since(since.unwrap_or(now)));
                if let Some(longest) = ages.max() {
                    gauge.observe(longest.as_secs_f64(), &[KeyValue::new("watch", watch)]);
                }
            }
        })
        .build();
    meter
        .u64_observable_gauge("readyline.problems")
        .with_description("Kubernetes objects that the tracker cannot read or serve")
        .with_callback(move |gauge| {
            for (reason, label) in PROBLEM_REASONS {
                gauge.observe(problems.count(reason) as u64, &[KeyValue::new("reason", label)]);
            }
        })
        .build();
}

fn label(source: Source) -> &'static str {
    match source {
        Source::Pods(_) => "pods",
        Source::Store => "store",
        Source::Namespaces => "namespaces",
    }
}

//! What the metrics of nudges and of lost nodes share.

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Meter},
};

use crate::outlet::WriteOutcome;

/// A write is `stored` if the Pod has the value, even from another replica, and `gone` if the Pod
/// was deleted or had changed.
pub(super) const WRITE_OUTCOMES: [&str; 4] = ["stored", "gone", "refused", "failed"];

/// A counter with a series for each value of one label. An alert on an increase needs the series
/// to be there before it.
pub(super) fn counter_of(
    meter: &Meter,
    (name, description): (&'static str, &'static str),
    (key, values): (&'static str, &[&'static str]),
) -> Counter<u64> {
    let counter = meter.u64_counter(name).with_description(description).build();
    values.iter().for_each(|&value| counter.add(0, &[KeyValue::new(key, value)]));
    counter
}

pub(super) fn write_label(outcome: &WriteOutcome) -> KeyValue {
    let index = match outcome {
        WriteOutcome::Stored => 0,
        WriteOutcome::Gone => 1,
        WriteOutcome::Refused(_) => 2,
        WriteOutcome::Failed(_) => 3,
    };
    KeyValue::new("outcome", WRITE_OUTCOMES[index])
}

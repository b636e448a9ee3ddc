//! The metrics of routers: how many there are, how far behind, and how many have been ended.

use opentelemetry::{KeyValue, metrics::Meter};

use crate::outlet::Hub;

pub(super) fn register(meter: &Meter, hub: &Hub) {
    let counter = |name: &'static str, description: &'static str, read: fn(&Hub) -> u64| {
        let (counter, hub) = (meter.u64_observable_counter(name), hub.clone());
        counter
            .with_description(description)
            .with_callback(move |to| to.observe(read(&hub), &[]))
            .build();
    };
    counter(
        "readyline.subscriber.overflows",
        "Times that a subscriber fell so far behind that it was given a new snapshot",
        Hub::overflows,
    );
    counter(
        "readyline.subscriber.evictions",
        "Calls that were ended for not being read while the send budget was full",
        |hub| hub.budget().evictions(),
    );
    let own = hub.clone();
    meter
        .u64_observable_gauge("readyline.subscribers")
        .with_description("Subscriptions to the tracker's backends")
        .with_callback(move |to| to.observe(own.subscribers() as u64, &[]))
        .build();
    let own = hub.clone();
    meter
        .u64_observable_gauge("readyline.unsent")
        .with_description("Memory that waits for clients to read it, out of the send budget")
        .with_unit("By")
        .with_callback(move |to| {
            to.observe(own.backlog_bytes() as u64, &[KeyValue::new("queue", "backlog")]);
            to.observe(own.budget().unsent_bytes() as u64, &[KeyValue::new("queue", "transport")]);
        })
        .build();
}

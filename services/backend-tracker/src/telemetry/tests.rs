//! Plays what the real core put out, on its virtual clock, into telemetry of the test's own.

use std::sync::{Arc, Mutex};

use clap::{Args, FromArgMatches};
use opentelemetry::{
    global::BoxedTracer,
    metrics::MeterProvider,
    trace::{Status, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    metrics::SdkMeterProvider,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use prometheus::{Registry, TextEncoder};
use readyline_proto::v1::Reason;
use readyline_tracker_core::{
    Freshness, Pod, Source, Sources, Time,
    testing::{PASS, REFUSED, World, gate, opening_at, pod, ready},
};

use super::{Telemetry, start::MAX_WAITS};
use crate::{TrackerOptions, clock::Clock, outlet::Hub, problems::Problems};

#[derive(Clone, Debug, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Spans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

struct Recorded {
    telemetry: Telemetry,
    hub: Hub,
    registry: Registry,
    spans: Spans,
    _metrics: SdkMeterProvider,
}

impl Recorded {
    fn new() -> Self {
        let (registry, spans) = (Registry::new(), Spans::default());
        let reader = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let reader = reader.scope_info_enabled(false).build().unwrap();
        let metrics = SdkMeterProvider::builder().with_reader(reader).build();
        let traces = SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build();
        let tracer = Some(BoxedTracer::new(Box::new(traces.tracer("test"))));
        let flags = TrackerOptions::augment_args(clap::Command::new("test"));
        let options = TrackerOptions::from_arg_matches(&flags.get_matches_from(["test"])).unwrap();
        let sources = Sources::new(Vec::new(), [None, None], true, Time::default());
        let (hub, meter) = (Hub::new(Arc::new(sources)), metrics.meter("test"));
        let telemetry = Telemetry::with(
            &meter,
            tracer,
            &options,
            hub.clone(),
            Problems::default(),
            Clock::start(),
        );
        Self { telemetry, hub, registry, spans, _metrics: metrics }
    }

    /// Takes what `world` has put out since the last call, as the driver does.
    fn take(&mut self, world: &mut World) -> &mut Self {
        for view in world.views.drain(..) {
            let is_gone = view.status.reason == Reason::Removed;
            let old =
                if is_gone { self.hub.remove(view.clone()) } else { self.hub.update(view.clone()) };
            self.telemetry.published(old, &view);
        }
        world.startups.drain(..).for_each(|startup| self.telemetry.started(&startup));
        self.telemetry.finish_turn(&world.tracker);
        self
    }

    #[track_caller]
    fn value(&self, series: &str) -> f64 {
        let text = TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap();
        let prefix = format!("readyline_{series} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }

    fn pods(&self) -> [f64; 5] {
        ["starting", "early", "ready", "withdrawn", "ending"]
            .map(|state| self.value(&format!(r#"backends{{source="pod",state="{state}"}}"#)))
    }

    fn withdrawals(&self) -> [f64; 4] {
        ["probe_failed", "kubelet_silent", "deleted", "pod_changed"].map(|cause| {
            self.value(&format!(r#"early_withdrawals_total{{cause="{cause}",mode="on"}}"#))
        })
    }

    fn spans(&self) -> Vec<SpanData> {
        self.spans.0.lock().unwrap().clone()
    }
}

fn attribute(span: &SpanData, key: &str) -> String {
    span.attributes.iter().find(|one| one.key.as_str() == key).unwrap().value.to_string()
}

fn millis(span: &SpanData) -> u128 {
    span.end_time.duration_since(span.start_time).unwrap().as_millis()
}

#[test]
fn a_pod_moves_through_the_gauges_and_leaves_its_times_and_nothing_else() {
    let mut world = World::cluster([gate("app/readiness")], |_, _, time| opening_at(300, time));
    let mut recorded = Recorded::new();
    recorded.take(world.see(&pod("a")).run_until(100));
    assert_eq!(recorded.pods(), [1.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(recorded.value(r#"budget_demand{budget="refused"}"#), 500.0);
    assert_eq!(recorded.value("pods_unplanned"), 0.0);

    assert_eq!(recorded.take(world.run_until(3500)).pods(), [0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!(recorded.value(r#"budget_demand{budget="refused"}"#), 0.0);
    assert_eq!(recorded.take(world.see(&ready(&pod("a")))).pods(), [0.0, 0.0, 1.0, 0.0, 0.0]);
    assert_eq!(recorded.value(r#"time_to_routable_seconds_sum{source="pod"}"#), 0.3);
    assert_eq!(recorded.value(r#"time_saved_seconds_sum{mode="on"}"#), 3.2);
    assert_eq!(recorded.value(r#"early_admissions_total{mode="on"}"#), 1.0);
    assert!(recorded.telemetry.starts_by_uid.is_empty());

    world.delete("a");
    assert_eq!(recorded.take(world.run_until(4000)).pods(), [0.0; 5]);
    assert_eq!(recorded.withdrawals(), [0.0; 4]);
}

#[test]
fn an_early_admission_that_is_withdrawn_is_counted_by_its_cause() {
    type Then = fn(&mut World);
    let cases: [(u64, Then, [f64; 4]); 4] = [
        (500, |world| _ = world.run_until(2000), [1.0, 0.0, 0.0, 0.0]),
        (u64::MAX, |world| _ = world.run_until(60_000), [0.0, 1.0, 0.0, 0.0]),
        (u64::MAX, |w| _ = w.see(&Pod { terminating: true, ..pod("a") }), [0.0, 0.0, 1.0, 0.0]),
        (
            u64::MAX,
            |world| {
                let mut stopped = pod("a");
                stopped.containers[0].running = None;
                world.see(&stopped);
            },
            [0.0, 0.0, 0.0, 1.0],
        ),
    ];
    for (closes, then, expected) in cases {
        let app = move |_: &str, _: &str, time| if time < closes { PASS } else { REFUSED };
        let mut world = World::cluster([gate("app/readiness")], app);
        then(world.see(&pod("a")).run_until(100));
        assert_eq!(Recorded::new().take(&mut world).withdrawals(), expected);
    }
}

#[test]
fn a_pod_that_no_probe_reached_is_counted_once() {
    let mut world = World::cluster([gate("app/readiness")], |_, _, _| REFUSED);
    world.see(&pod("a")).run_until(2000).see(&ready(&pod("a"))).see(&ready(&pod("a")));
    assert_eq!(Recorded::new().take(&mut world).value("pods_unreached_total"), 1.0);
}

#[test]
fn each_gates_span_ends_when_it_passed_whoever_judged_it() {
    let gates = [gate("app/startup").exec(), gate("app/readiness").delay(1)];
    let mut world = World::cluster(gates, |_, _, time| opening_at(1500, time));
    let mut started = pod("a");
    started.containers[0].started = true;
    world.see(&pod("a")).run_until(400).see(&started).run_until(1600);

    let spans = Recorded::new().take(&mut world).spans();
    let (start, gates) = spans.split_last().unwrap();
    assert_eq!((millis(start), attribute(start, "readyline.early")), (1500, "true".into()));
    let waits: Vec<&str> = start.events.iter().map(|event| &*event.name).collect();
    assert_eq!(waits, ["awaiting_kubernetes", "awaiting_report", "initial_delay", "probing"]);
    assert!(gates.iter().all(|gate| gate.parent_span_id == start.span_context.span_id()));
    let gates: Vec<_> = gates.iter().map(|g| (attribute(g, "readyline.gate"), millis(g))).collect();
    let expected = [("app/running", 0), ("app/startup", 400), ("app/readiness", 1500)];
    assert_eq!(gates, expected.map(|(gate, millis)| (gate.to_owned(), millis)));
}

#[test]
fn a_crash_loop_makes_one_span_of_bounded_size() {
    let mut world = World::cluster([gate("app/readiness")], |_, _, _| REFUSED);
    for instance in 1..100 {
        let mut restarted = pod("a");
        restarted.containers[0].instance = instance;
        world.see(&restarted).run_until(instance * 10);
        restarted.containers[0].running = None;
        world.see(&restarted);
    }
    world.see(&Pod { terminating: true, ..pod("a") });
    let spans = Recorded::new().take(&mut world).spans();
    let starts: Vec<_> = spans.iter().filter(|span| span.name == "start backend").collect();
    let [start] = starts[..] else { panic!("{starts:?}") };
    assert_eq!((start.events.len(), &start.status), (MAX_WAITS, &Status::Unset));
    assert_eq!(attribute(start, "readyline.outcome"), "terminating");
}

#[test]
fn the_watch_that_has_been_stale_for_longest_speaks_for_all() {
    let recorded = Recorded::new();
    let is_stale = |recorded: &Recorded| {
        ["pods", "store"]
            .map(|w| recorded.value(&format!(r#"staleness_seconds{{watch="{w}"}}"#)) > 0.0)
    };
    recorded.hub.set_freshness(Source::Pods(0), Freshness::Current);
    assert_eq!(is_stale(&recorded), [true, true]);
    recorded.hub.set_freshness(Source::Pods(1), Freshness::Current);
    recorded.hub.set_freshness(Source::Store, Freshness::Current);
    assert_eq!(is_stale(&recorded), [false, false]);
    recorded.hub.set_freshness(Source::Pods(0), Freshness::Lost("lost".into()));
    assert_eq!(is_stale(&recorded), [true, false]);
}

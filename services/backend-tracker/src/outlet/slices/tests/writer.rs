//! The whole writer, with its watches and its Lease, on a paused clock.

use clap::Parser;
use readyline_proto::v1::ProblemReason::{Invalid, NoBackends, Unreadable, WriteFailed};
use readyline_serve::Drain;
use readyline_tracker_core::{Freshness, Source};
use serde_json::{Value, json};

use super::{
    fake_api::{Fixture, HANG, after},
    objects::{READY, pod, service},
};
use crate::{
    outlet::slices::{SliceOptions, SliceWriter},
    problems::Problems,
};

#[derive(Parser)]
struct Flags {
    #[arg(long)]
    kubernetes: bool,
    #[command(flatten)]
    slices: SliceOptions,
}

/// With the Service `default/web` and one Pod.
async fn start(fixture: &Fixture, namespaces: &[&str]) {
    fixture.store("services", service("default", "web"));
    fixture.hub.update(pod(1, READY));
    let flags = Flags::parse_from(["", "--kubernetes", "--endpoint-slices", "--lease-holder=me"]);
    let namespaces: Vec<String> = namespaces.iter().map(ToString::to_string).collect();
    let (hub, problems) = (fixture.hub.clone(), &fixture.problems);
    let writer =
        SliceWriter::new(&flags.slices, &namespaces, hub, fixture.server().await, problems);
    tokio::spawn(writer.run(Drain::default()));
}

fn lease(fixture: &Fixture) -> Value {
    fixture.all("leases").pop().unwrap_or_default()["spec"].clone()
}

fn held_by_another(fixture: &Fixture, seconds: i64, note: u32) {
    let annotations = json!({"note": note.to_string()});
    let metadata =
        json!({"namespace": "own", "name": "readyline-endpointslices", "annotations": annotations});
    let spec = json!({
        "holderIdentity": "other", "leaseDurationSeconds": seconds,
        "renewTime": "10000-01-01T22:59:59.000000Z",
    });
    fixture.store("leases", json!({"metadata": metadata, "spec": spec}));
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_watch_keeps_failing_says_so_and_gives_the_lease_up_until_it_is_back() {
    // In the last two, lists go on working.
    let refusals = [
        ("/services", 403, "Service /*"),
        ("GET /apis/discovery", 500, "EndpointSlice /*"),
        ("/services?watch=true", 403, "Service /*"),
        ("/endpointslices?watch=true", HANG, "EndpointSlice /*"),
    ];
    for (request, code, object) in refusals {
        let fixture = Fixture::new();
        start(&fixture, &[]).await;
        after(29).await;
        fixture.refuse(&[(request, code)]);
        after(10).await;
        assert_eq!((&lease(&fixture)["holderIdentity"], fixture.rows()), (&json!("me"), vec![]));
        after(if code == HANG { 45 } else { 15 }).await;
        for _ in 0..120 {
            assert_eq!(lease(&fixture)["holderIdentity"], Value::Null, "{request}");
            assert_eq!(fixture.rows(), [(object.into(), WriteFailed)]);
            after(1).await;
        }
        fixture.refuse(&[]);
        fixture.hub.update(pod(2, READY));
        after(if code == HANG { 75 } else { 15 }).await;
        assert_eq!((fixture.ready_addresses().len(), fixture.rows()), (2, vec![]), "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tracker_whose_list_gets_no_answer_says_so_and_never_takes_the_lease() {
    let fixture = Fixture::new();
    fixture.refuse(&[("/services", HANG)]);
    start(&fixture, &[]).await;
    after(16).await;
    assert_eq!(fixture.rows(), [("Service /*".into(), WriteFailed)]);
    assert_eq!(lease(&fixture), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_namespace_and_a_lost_watch_on_nodes_hold_back_nothing_else() {
    for (code, seconds) in [(403, 2), (HANG, 7)] {
        let fixture = Fixture::new();
        fixture.refuse(&[("/namespaces/shop/", 403), ("/nodes", code)]);
        start(&fixture, &["shop", "default"]).await;
        after(seconds).await;
        assert_eq!(fixture.ready_addresses(), ["10.0.0.1"]);
        after(120).await;
        assert_eq!(fixture.rows(), [("EndpointSlice shop/*".into(), WriteFailed)]);
        let lease = lease(&fixture);
        assert_eq!(
            (&lease["holderIdentity"], &lease["leaseTransitions"]),
            (&json!("me"), &json!(0))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn catching_up_does_not_cost_the_lease_and_a_lost_watch_on_pods_does() {
    let fixture = Fixture::new();
    start(&fixture, &[]).await;
    after(5).await;
    fixture.hub.set_freshness(Source::Pods(0), Freshness::CatchingUp("after a pause".into()));
    after(8).await;
    assert_eq!(lease(&fixture)["holderIdentity"], "me");
    fixture.hub.set_freshness(Source::Pods(0), Freshness::Lost("silent".into()));
    after(2).await;
    assert_eq!(lease(&fixture)["holderIdentity"], Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_no_tracker_wrote_is_taken_over_however_often_it_is_annotated() {
    for seconds in [i32::MAX.into(), 1 << 31, -1] {
        let fixture = Fixture::new();
        start(&fixture, &[]).await;
        for note in 0..14 {
            held_by_another(&fixture, seconds, note);
            after(1).await;
            assert_eq!(lease(&fixture)["holderIdentity"], "other");
        }
        after(3).await;
        assert_eq!(fixture.ready_addresses(), ["10.0.0.1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_cannot_be_used_gets_a_row() {
    let (fixture, row) =
        (Fixture::new(), ("Lease own/readyline-endpointslices".into(), WriteFailed));
    fixture.refuse(&[("/leases", 403)]);
    start(&fixture, &[]).await;
    after(12).await;
    assert_eq!(fixture.rows(), std::slice::from_ref(&row));
    fixture.refuse(&[]);
    held_by_another(&fixture, 3600, 0);
    after(2).await;
    assert_eq!(fixture.rows(), []);
    after(15).await;
    assert_eq!(fixture.rows(), [row]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_has_the_rows_of_services_and_changes_them_only_on_current_data() {
    let fixture = Fixture::new();
    held_by_another(&fixture, 15, 0);
    let edits = [
        ("empty", "/metadata/namespace", json!("shop")),
        ("misnamed", "/metadata/annotations/readyline.dev~1workload", json!("a/b")),
        ("selecting", "/spec", json!({"selector": {"app": "web"}})),
        ("unreadable", "/spec/ports", json!(80)),
    ];
    for (name, pointer, value) in edits {
        let mut service = service("default", name);
        *service.pointer_mut(pointer).unwrap() = value;
        fixture.store("services", service);
    }
    fixture.hub.set_freshness(Source::Pods(0), Freshness::Syncing);
    start(&fixture, &[]).await;
    after(2).await;
    let mut rows = vec![
        ("Service default/misnamed".into(), Invalid),
        ("Service default/selecting".into(), Invalid),
        ("Service default/unreadable".into(), Unreadable),
    ];
    assert_eq!(fixture.rows(), rows);
    rows.push(("Service shop/empty".into(), NoBackends));
    for freshness in [Freshness::Current, Freshness::Lost("silent".into())] {
        fixture.hub.set_freshness(Source::Pods(0), freshness);
        after(2).await;
        assert_eq!(fixture.rows(), rows);
    }
    assert_eq!(
        (&lease(&fixture)["holderIdentity"], fixture.all("events")),
        (&json!("other"), vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_has_the_row_of_a_service_whose_writes_fail_for_as_long_as_the_leader() {
    let leader = Fixture::new();
    let mut follower = leader.clone();
    follower.problems = Problems::default();
    leader.refuse(&[("POST /apis/discovery", 403)]);
    start(&leader, &[]).await;
    after(2).await;
    start(&follower, &[]).await;
    after(15).await;
    assert_eq!(leader.rows(), [("Service default/web".into(), WriteFailed)]);
    assert_eq!(follower.problems.list(None, 9), leader.problems.list(None, 9));
    leader.refuse(&[]);
    after(10).await;
    assert_eq!((leader.rows(), follower.rows()), (vec![], vec![]));
}

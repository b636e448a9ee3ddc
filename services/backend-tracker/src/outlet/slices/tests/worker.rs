//! One Service's worker, on a paused clock.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use readyline_proto::v1::{ProblemReason, Reason};
use readyline_tracker_core::{Freshness, Source};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinHandle, time::Instant};

use super::{
    fake_api::{Fixture, HANG, after},
    objects::{READY, parsed, pod, pod_identity, service, slice, view, web},
};
use crate::{
    kubernetes::Fence,
    outlet::slices::{
        api::SliceApi, events::EventApi, mailbox::Mailbox, service::Intent, throttle::Throttle,
        wire::BUILT_IN_MANAGER, worker::Worker, zones::Zones,
    },
};

const LEASE_SECONDS: u64 = 24 * 3600;

async fn start(fixture: &Fixture) -> (Arc<Mailbox>, JoinHandle<()>) {
    let (server, mailbox) = (fixture.server().await, Arc::<Mailbox>::default());
    let fence = Fence::open_until(Instant::now() + Duration::from_secs(LEASE_SECONDS));
    let throttle = Throttle::new(server.clone(), fence.clone(), NonZeroU32::new(50).unwrap());
    let (api, hub) = (Arc::new(SliceApi::new(throttle)), fixture.hub.clone());
    let problems = fixture.problems.reporter();
    let worker = Worker::new(web(), mailbox.clone(), api, hub, Zones::default(), problems);
    send(&mailbox, service("default", "web"));
    let events = Arc::new(EventApi::new(server, fence, "test"));
    (mailbox, tokio::spawn(worker.run(events, watch::channel(()).1)))
}

fn send(mailbox: &Mailbox, service: Value) {
    mailbox.send(|updates| updates.intent = Some(Intent::of(parsed(service))));
}

/// The reason of each Event, and how often it was recorded.
fn events(fixture: &Fixture) -> Vec<(String, u64)> {
    let count = |event: &Value| event["series"]["count"].as_u64().unwrap_or(1);
    fixture.all("events").iter().map(|e| (e["reason"].as_str().unwrap().into(), count(e))).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_while_catching_up_or_after_the_lease_has_run_out() {
    let fixture = Fixture::new();
    fixture.hub.update(pod(1, READY));
    let (mailbox, worker) = start(&fixture).await;
    after(1).await;
    fixture.hub.set_freshness(Source::Pods(0), Freshness::CatchingUp("after a pause".into()));
    fixture.hub.update(pod(2, READY));
    after(60).await;
    assert_eq!(fixture.ready_addresses(), ["10.0.0.1"]);
    fixture.hub.set_freshness(Source::Pods(0), Freshness::Current);
    after(1).await;
    assert_eq!(fixture.ready_addresses(), ["10.0.0.1", "10.0.0.2"]);

    after(LEASE_SECONDS).await;
    fixture.hub.update(pod(3, READY));
    after(60).await;
    assert_eq!((fixture.ready_addresses().len(), fixture.rows()), (2, vec![]));
    mailbox.close();
    worker.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_workload_without_backends_gets_one_event_and_only_from_current_data() {
    let fixture = Fixture::new();
    fixture.hub.set_freshness(Source::Pods(0), Freshness::Lost("silent".into()));
    let (mailbox, _worker) = start(&fixture).await;
    after(60).await;
    // Its first Pod follows the Service closely.
    fixture.hub.set_freshness(Source::Pods(0), Freshness::Current);
    after(2).await;
    fixture.hub.update(pod(1, Reason::Probing));
    after(60).await;
    assert_eq!(events(&fixture), []);

    fixture.hub.remove(pod(1, Reason::Removed));
    for (step, freshness) in
        [Freshness::Current, Freshness::Lost("again".into())].iter().cycle().take(9).enumerate()
    {
        fixture.hub.set_freshness(Source::Pods(0), freshness.clone());
        let mut edited = service("default", "web");
        edited["metadata"]["labels"] = json!({"step": step.to_string()});
        send(&mailbox, edited);
        after(60).await;
        assert_eq!(events(&fixture), [("NoBackends".into(), 1)]);
    }
    after(30 * 60).await;
    assert_eq!(events(&fixture), [("NoBackends".into(), 2)]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_gets_no_answer_delays_no_write() {
    let fixture = Fixture::new();
    fixture.refuse(&[("/events", HANG)]);
    let _worker = start(&fixture).await;
    after(4).await;
    fixture.hub.update(pod(1, READY));
    after(1).await;
    assert_eq!(fixture.ready_addresses(), ["10.0.0.1"]);
}

#[tokio::test(start_paused = true)]
async fn writes_that_keep_being_refused_are_reported_and_hold_back_no_other() {
    let fixture = Fixture::new();
    fixture.hub.update(pod(1, READY));
    let _worker = start(&fixture).await;
    after(1).await;
    fixture.refuse(&[("POST /apis/discovery", 403)]);
    for id in 10..20 {
        fixture.hub.update(view(pod_identity(id, 9000 + id as i32), READY));
    }
    fixture.hub.update(pod(2, READY));
    fixture.hub.update(pod(1, Reason::Terminating));
    after(2).await;
    assert_eq!((fixture.ready_addresses(), fixture.rows()), (vec!["10.0.0.2".into()], vec![]));
    after(10).await;
    assert_eq!(fixture.rows(), [("Service default/web".into(), ProblemReason::WriteFailed)]);
    assert_eq!(events(&fixture), [("WriteFailed".into(), 1)]);

    fixture.refuse(&[]);
    after(6).await;
    assert_eq!((fixture.ready_addresses().len(), fixture.rows()), (11, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_resolved_by_a_read_and_anothers_slice_is_left_alone() {
    let fixture = Fixture::new();
    let foreign = fixture.store("endpointslices", slice("web-readyline-0", "someone"));
    fixture.hub.update(pod(1, READY));
    let _worker = start(&fixture).await;
    after(1).await;
    let mut edited = fixture.all("endpointslices").remove(1);
    edited["metadata"]["annotations"] = json!({"note": "kept"});
    fixture.store("endpointslices", edited);
    fixture.hub.update(pod(2, READY));
    after(1).await;
    let slices = fixture.all("endpointslices");
    assert_eq!(
        (&slices[0], &slices[1]["metadata"]["annotations"]["note"]),
        (&foreign, &json!("kept"))
    );
    assert_eq!(fixture.ready_addresses(), ["10.0.0.1", "10.0.0.2"]);
}

#[tokio::test(start_paused = true)]
async fn our_slices_outlast_a_new_selector_until_the_built_in_controller_has_written_its_own() {
    let fixture = Fixture::new();
    fixture.hub.update(pod(1, READY));
    let (mailbox, _worker) = start(&fixture).await;
    after(1).await;
    let mut selecting = service("default", "web");
    selecting["spec"]["selector"] = json!({"app": "web"});
    send(&mailbox, selecting);
    after(60).await;
    assert_eq!(fixture.ready_addresses(), ["10.0.0.1"]);
    let built_in = fixture.store("endpointslices", slice("web-abcde", BUILT_IN_MANAGER));
    after(12).await;
    assert_eq!(fixture.all("endpointslices"), [built_in]);
    assert_eq!(events(&fixture), [("HasSelector".into(), 1)]);
}

//! The accounting, on a paused clock. A test that keeps a frame plays a transport that is stuck.

use std::{error::Error, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::{BodyExt, Full};
use readyline_proto::v1::{Backend, Port, Reason, watch_backends_response::Event};
use readyline_tracker_core::{Freshness, Source};
use tokio::time::{advance, sleep, timeout};
use tonic::{Code, Status, body::Body, codegen::Bytes};

use super::{
    Account, SendBudget,
    account::{FRAME_OVERHEAD, STALL_MILLIS},
    body::charged,
    streamed,
};
use crate::outlet::{
    hub::Hub,
    scope::Scope,
    stream::BackendStream,
    tests::{events, pod, summary, watch, watch_as},
};

const STALL: Duration = Duration::from_millis(STALL_MILLIS);

/// With a budget of 1 MiB, of which backlogs get 256 KiB.
pub(super) fn small_hub() -> Hub {
    let hub = Hub::with_budget(Arc::default(), SendBudget::of_mib(1));
    hub.set_freshness(Source::Store, Freshness::Current);
    hub
}

/// A stream that has had its snapshot, and the frame that its transport cannot get rid of.
fn stuck_watch(hub: &Hub, scope: Scope) -> (BackendStream, Bytes) {
    let account = hub.budget().open_account(None);
    let mut stream = watch_as(hub, scope, account.clone());
    events(&mut stream);
    (stream, account.charge(Bytes::new(), 0))
}

fn publish(hub: &Hub, workload: &str, uids: std::ops::Range<u32>) {
    for uid in uids {
        hub.update(pod(workload, &format!("{workload}{uid}"), Reason::KubernetesReady));
        assert!(hub.backlog_bytes() <= hub.budget().backlog_limit());
    }
}

fn ending(stream: &mut BackendStream) -> Option<Status> {
    stream.next().now_or_never()??.err()
}

/// An endless stream of messages of about `bytes` each.
fn endless(account: Arc<Account>, bytes: usize) -> Body {
    let message = Backend { name: "x".repeat(bytes), ..Backend::default() };
    let (_, _, extensions) = streamed(stream::repeat(message).map(Ok)).into_parts();
    let mut response = hyper::Response::new(Body::empty());
    *response.extensions_mut() = extensions;
    charged(response, account).into_body()
}

/// The data that `body` gives now, without any of it being dropped.
fn take_frames(body: &mut Body) -> Vec<Bytes> {
    std::iter::from_fn(|| body.frame().now_or_never()??.ok()?.into_data().ok()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_largest_stalled_backlogs_are_evicted_and_no_other() {
    let hub = small_hub();
    let namespace = |name: &str| Scope::Namespace(name.into());
    let mut large = [(); 8].map(|()| stuck_watch(&hub, namespace("shop")));
    let mut small = stuck_watch(&hub, namespace("blog"));
    let mut reading = watch(&hub, Scope::Everything);
    events(&mut reading);
    let internal = hub.subscribe(Scope::Everything).unwrap();
    internal.poll(std::task::Waker::noop()).unwrap();
    advance(STALL).await;

    publish(&hub, "blog/web", 0..1);
    publish(&hub, "shop/web", 0..1000);
    let endings: Vec<Status> = large.iter_mut().filter_map(|own| ending(&mut own.0)).collect();
    assert!((1..8).contains(&endings.len()), "{endings:?}");
    assert_eq!((hub.budget().evictions(), hub.overflows()), (endings.len() as u64, 0));
    assert_eq!(endings[0].code(), Code::ResourceExhausted);
    assert!(endings[0].message().contains("--send-budget-mib of 1"), "{endings:?}");
    assert_eq!(summary(&mut small.0)[0], "updated[blog/web0] removed[]");
    assert_eq!(summary(&mut reading).concat().matches("/web").count(), 1001);

    // The tracker's own subscriber still has its backlog, which was never counted.
    drop(large);
    assert_eq!(hub.backlog_bytes(), 0);
    let delivery = internal.poll(std::task::Waker::noop()).unwrap();
    assert!(matches!(delivery, Some(crate::outlet::hub::Delivery::Changes(_))));
}

#[tokio::test(start_paused = true)]
async fn removed_backends_count_for_their_size_and_are_freed() {
    let hub = small_hub();
    let (mut stalled, _frame) = stuck_watch(&hub, Scope::Everything);
    advance(STALL).await;
    let removed = (0..10).map(|uid| {
        let mut view = pod("shop/web", &uid.to_string(), Reason::Removed);
        let ports = (0..3000).map(|number| Port { name: "port".into(), number });
        Arc::make_mut(&mut Arc::make_mut(&mut view).identity).ports = ports.collect();
        let weak = Arc::downgrade(&view);
        hub.remove(view);
        weak
    });
    assert!(Vec::from_iter(removed).iter().all(|view| view.strong_count() == 0));
    assert_eq!(ending(&mut stalled).unwrap().code(), Code::ResourceExhausted);
}

#[tokio::test(start_paused = true)]
async fn a_removed_backend_counts_once_however_many_readers_wait_for_it() {
    let hub = small_hub();
    let mut readers = Vec::from_iter((0..2000).map(|_| watch(&hub, Scope::Everything)));
    readers.iter_mut().for_each(|stream| _ = events(stream));
    hub.remove(pod("shop/web", "a", Reason::Removed));
    assert!((1..2000).contains(&hub.backlog_bytes()));
    assert!(readers.iter_mut().all(|stream| summary(stream) == ["updated[] removed[!a]"]));
    assert_eq!(hub.backlog_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_storm_of_readers_is_served_within_the_budget_and_none_is_ended() {
    let hub = small_hub();
    publish(&hub, "shop/web", 0..500);
    let mut storm = [(); 40].map(|()| watch(&hub, Scope::Everything));
    storm.iter_mut().for_each(|stream| assert!(ending(stream).is_none()));
    assert_eq!(hub.backlog_bytes(), 0, "a snapshot that is being read costs nothing");

    publish(&hub, "shop/web", 0..500);
    assert!(hub.overflows() > 0 && hub.budget().evictions() == 0);
    for stream in &mut storm {
        let has_ended = |event: &Event| matches!(event, Event::Snapshot(chunk) if chunk.end);
        assert!(events(stream).iter().any(has_ended));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_lost_its_backlog_is_evicted_once_it_has_stalled() {
    let hub = small_hub();
    let mut stuck = [(); 20].map(|()| stuck_watch(&hub, Scope::Everything));
    publish(&hub, "shop/web", 0..500);
    assert!(hub.overflows() > 0 && hub.budget().evictions() == 0);
    advance(STALL).await;
    publish(&hub, "shop/web", 0..1);
    let ended = stuck.iter_mut().filter_map(|own| ending(&mut own.0)).count() as u64;
    assert_eq!((ended, hub.budget().evictions()), (hub.overflows(), hub.overflows()));
}

#[tokio::test(start_paused = true)]
async fn a_frame_is_charged_until_it_is_dropped_and_holds_the_next_back() {
    let budget = SendBudget::of_mib(1);
    let account = budget.open_account(None);
    let mut body = endless(account.clone(), 10_000);
    let frames = take_frames(&mut body);
    assert_eq!((frames.len(), budget.unsent_bytes()), (1, frames[0].len() + FRAME_OVERHEAD));
    assert!(!account.is_stalled());
    advance(2 * STALL).await;
    assert!(account.is_stalled());

    let next = tokio::spawn(async move { body.frame().await.is_some() });
    tokio::task::yield_now().await;
    drop(frames);
    assert!(timeout(STALL, next).await.unwrap().unwrap());
    assert!(budget.unsent_bytes() == 0 && !account.is_stalled());
}

#[tokio::test(start_paused = true)]
async fn a_full_budget_stops_large_messages_until_the_stalled_are_reset_but_never_small_ones() {
    let budget = SendBudget::of_mib(1);
    tokio::spawn(budget.clone().run());
    let open = |bytes| endless(budget.open_account(None), bytes);
    let (mut healthy, mut modest) = (open(100), open(9000));
    take_frames(&mut healthy);
    let _modest_frames = take_frames(&mut modest);
    let mut stuck: Vec<(Vec<Bytes>, Body)> =
        (0..100).map(|_| open(20_000)).map(|mut body| (take_frames(&mut body), body)).collect();
    assert!((600 << 10..700 << 10).contains(&budget.unsent_bytes()));
    assert!(!take_frames(&mut healthy).is_empty());

    let answer = hyper::Response::new(Body::new(Full::new(Bytes::from(vec![0; 50_000]))));
    let answer = charged(answer, budget.open_account(None)).into_body().collect().await.unwrap();
    let status = Status::from_header_map(answer.trailers().unwrap()).unwrap();
    assert_eq!(status.code(), Code::ResourceExhausted);

    let (_, mut waiting) = stuck.pop().unwrap();
    let waiting = tokio::spawn(async move { waiting.frame().await.unwrap().is_ok() });
    sleep(STALL / 2).await;
    assert!(budget.evictions() == 0 && !waiting.is_finished());
    sleep(STALL).await;
    stuck.retain_mut(|(frames, body)| {
        !frames.is_empty()
            && body.frame().now_or_never().is_none_or(|frame| {
                let status = frame.unwrap().unwrap_err();
                let reset: &h2::Error = status.source().unwrap().downcast_ref().unwrap();
                reset.reason() != Some(h2::Reason::ENHANCE_YOUR_CALM)
            })
    });
    assert!(budget.evictions() > 0 && budget.unsent_bytes() <= 256 << 10);
    assert!(modest.frame().now_or_never().is_none(), "the smallest is left");
    assert!(timeout(STALL, waiting).await.unwrap().unwrap());
}

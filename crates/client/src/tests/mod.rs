//! The client against trackers that say what the test tells them to, on real sockets.

mod ejection;

use std::{net::SocketAddr, time::Duration};

use futures_util::{FutureExt, StreamExt};
use readyline_proto::v1::{
    Changes, ExplainWorkloadRequest, ExplainWorkloadResponse, Heartbeat, ListWorkloadsRequest,
    ListWorkloadsResponse, Port, Reason, SnapshotChunk, WatchBackendsRequest,
    WatchBackendsResponse,
    backend_tracker_server::{BackendTracker, BackendTrackerServer},
    watch_backends_response::Event,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Code, Request, Response, Status,
    transport::{Endpoint, Server, server::TcpIncoming},
};
use tower::discover::Change;

use crate::{Backend, LiveView, Scope, Subscription, Update};

type Message = Result<WatchBackendsResponse, Status>;

struct Scripted(mpsc::UnboundedSender<Call>);

struct Call(mpsc::UnboundedSender<Message>);

#[tonic::async_trait]
impl BackendTracker for Scripted {
    type WatchBackendsStream = UnboundedReceiverStream<Message>;

    async fn watch_backends(
        &self,
        _: Request<WatchBackendsRequest>,
    ) -> Result<Response<Self::WatchBackendsStream>, Status> {
        let (sender, messages) = mpsc::unbounded_channel();
        _ = self.0.send(Call(sender));
        Ok(Response::new(messages.into()))
    }

    async fn explain_workload(
        &self,
        _: Request<ExplainWorkloadRequest>,
    ) -> Result<Response<ExplainWorkloadResponse>, Status> {
        unreachable!("the client only watches")
    }

    async fn list_workloads(
        &self,
        _: Request<ListWorkloadsRequest>,
    ) -> Result<Response<ListWorkloadsResponse>, Status> {
        unreachable!("the client only watches")
    }
}

fn tracker() -> (Endpoint, mpsc::UnboundedReceiver<Call>) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap()).parse().unwrap();
    let (sender, calls) = mpsc::unbounded_channel();
    let service = BackendTrackerServer::new(Scripted(sender));
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    (endpoint, calls)
}

impl Call {
    fn say(&self, event: Event) {
        self.0.send(Ok(WatchBackendsResponse { event: Some(event) })).unwrap();
    }

    fn snapshot(&self, hosts: &[u8], end: bool, stale: bool) {
        let backends = hosts.iter().map(|&host| backend(host, true)).collect();
        self.say(Event::Snapshot(SnapshotChunk { backends, end, stale, pods_only: false }));
    }

    fn update(&self, updated: Vec<Backend>) {
        self.say(Event::Changes(Changes { updated, removed: Vec::new() }));
    }
}

fn backend(host: u8, ready: bool) -> Backend {
    let port = |name: &str, number| Port { name: name.into(), number };
    Backend {
        uid: host.to_string(),
        name: host.to_string(),
        addresses: vec![address(host).ip().to_string()],
        ports: vec![port("http", 80), port("grpc", 81)],
        ready: Some(ready),
        ..Backend::default()
    }
}

fn address(host: u8) -> SocketAddr {
    ([127, 0, 0, host], 80).into()
}

fn subscription(trackers: impl IntoIterator<Item = Endpoint>) -> Subscription {
    Subscription::new(trackers, Scope::Workload("default/web".parse().unwrap()))
}

async fn until(view: &LiveView, hosts: &[u8], stale: bool) {
    let (mut view, expected) = (view.clone(), Vec::from_iter(hosts.iter().copied().map(address)));
    let wait = async {
        while *view.routable() != expected || view.is_stale() != stale {
            view.changed().await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(60), wait).await;
    assert!(waited.is_ok(), "not {hosts:?}: {view:?}");
}

#[tokio::test]
async fn waiting_ends_with_the_first_routable_backend() {
    let (endpoint, mut calls) = tracker();
    let view = LiveView::on_port(subscription([endpoint]), "grpc");
    assert!(view.is_stale());
    let call = calls.recv().await.unwrap();
    call.snapshot(&[], true, false);
    call.update(vec![backend(1, false)]);
    until(&view, &[], false).await;
    assert!(view.wait().now_or_never().is_none());

    call.update(vec![backend(2, true)]);
    assert_eq!(*view.wait().await.unwrap(), ["127.0.0.2:81".parse().unwrap()]);
    assert_eq!(view.backends().len(), 2);

    drop(view);
    call.0.closed().await;
}

#[tokio::test]
async fn the_last_view_is_kept_until_another_tracker_completes_a_snapshot() {
    let [(first, mut first_calls), (second, mut second_calls)] = [tracker(), tracker()];
    let view = LiveView::new(subscription([first, second]));
    let call = first_calls.recv().await.unwrap();
    call.snapshot(&[1, 2], true, false);
    until(&view, &[1, 2], false).await;

    drop(call);
    second_calls.recv().await.unwrap().snapshot(&[3], false, false);
    let call = first_calls.recv().await.unwrap();
    assert_eq!((&*view.routable(), view.is_stale()), (&[address(1), address(2)][..], true));

    call.snapshot(&[2], false, false);
    call.snapshot(&[4], true, false);
    until(&view, &[2, 4], false).await;
}

#[tokio::test]
async fn a_stale_tracker_is_left_only_for_one_that_is_current() {
    let [(first, mut first_calls), (second, mut second_calls)] = [tracker(), tracker()];
    let view = LiveView::new(subscription([first, second]));
    let call = first_calls.recv().await.unwrap();
    call.snapshot(&[1], true, false);
    call.say(Event::Heartbeat(Heartbeat { stale: true }));
    let no_better = second_calls.recv().await.unwrap();
    no_better.snapshot(&[2], true, true);
    no_better.0.closed().await;
    until(&view, &[1], true).await;

    let heartbeats = async {
        loop {
            call.say(Event::Heartbeat(Heartbeat { stale: true }));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let better = tokio::select! { call = second_calls.recv() => call.unwrap(), () = heartbeats => unreachable!() };
    better.snapshot(&[3], true, false);
    until(&view, &[3], false).await;
    call.0.closed().await;
}

#[tokio::test]
async fn a_stale_snapshot_is_taken_only_if_no_tracker_is_current() {
    let [(first, mut first_calls), (second, mut second_calls)] = [tracker(), tracker()];
    let mut subscription = subscription([first, second]);
    let names = |update| match update {
        Ok(Update::Changed(changed)) => Vec::from_iter(changed.into_iter().map(|b| b.name)),
        other => panic!("{other:?}"),
    };
    let (update, calls) = tokio::join!(subscription.next(), async {
        let stale = first_calls.recv().await.unwrap();
        stale.snapshot(&[1], true, true);
        let current = second_calls.recv().await.unwrap();
        current.snapshot(&[2], true, false);
        (stale, current)
    });
    assert_eq!(names(update), ["2"]);

    drop(calls);
    assert!(matches!(subscription.next().await, Ok(Update::Interrupted(_))));
    let (update, _call) = tokio::join!(subscription.next(), async {
        let stale = first_calls.recv().await.unwrap();
        stale.snapshot(&[2], false, true);
        stale.snapshot(&[3], true, true);
        second_calls.recv().await.unwrap().snapshot(&[4], true, true);
        stale
    });
    assert_eq!((names(update), subscription.is_stale()), (vec!["3".to_owned()], true));
}

#[tokio::test]
async fn a_caller_that_keeps_giving_up_still_gets_connected() {
    let (endpoint, mut calls) = tracker();
    let mut subscription = subscription([endpoint]);
    for _ in 0..10_000 {
        assert!(subscription.next().now_or_never().is_none());
        tokio::time::sleep(Duration::from_millis(1)).await;
        if let Ok(call) = calls.try_recv() {
            call.snapshot(&[1], true, false);
            assert!(matches!(subscription.next().await, Ok(Update::Changed(_))));
            return assert!(calls.is_empty());
        }
    }
    panic!("it never connected");
}

#[tokio::test]
async fn twelve_seconds_of_silence_interrupt_the_stream() {
    let (endpoint, mut calls) = tracker();
    let mut subscription = subscription([endpoint]);
    let (_, call) = tokio::join!(subscription.next(), async {
        let call = calls.recv().await.unwrap();
        call.snapshot(&[1], true, false);
        call
    });

    // The deadline is counted from the last message. With the clock paused first, that is exact.
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    call.update(vec![backend(1, false)]);
    // Yielding keeps the paused clock from jumping ahead while the message crosses the socket.
    let mut polls = 0..10_000_000;
    while subscription.next().now_or_never().is_none() {
        assert!(polls.next().is_some(), "the update never came");
        tokio::task::yield_now().await;
    }
    assert_eq!(began.elapsed(), Duration::ZERO);

    let Ok(Update::Interrupted(status)) = subscription.next().await else { panic!() };
    assert!(status.message().contains("silent"), "{status}");
    // tokio rounds a deadline up to the next millisecond.
    assert!((12_000..=12_001).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    assert!(subscription.is_stale() && subscription.backends().count() == 1);
}

#[tokio::test(start_paused = true)]
async fn retries_slow_down_to_two_to_four_a_second() {
    let (mut subscription, mut pauses) = (subscription([]), Vec::new());
    for _ in 0..12 {
        let began = tokio::time::Instant::now();
        subscription.next().await.unwrap_err();
        pauses.push(began.elapsed().as_millis());
    }
    assert!(pauses[1] <= 11 && pauses[8..].iter().all(|ms| (250..=501).contains(ms)), "{pauses:?}");
}

#[tokio::test]
async fn a_refusal_ends_a_wait_and_is_tried_again() {
    let (endpoint, mut calls) = tracker();
    let view = LiveView::new(subscription([endpoint]));
    calls.recv().await.unwrap().0.send(Err(Status::permission_denied("no"))).unwrap();
    assert_eq!(view.wait().await.unwrap_err().status().code(), Code::PermissionDenied);

    calls.recv().await.unwrap().snapshot(&[1], true, false);
    until(&view, &[1], true).await;
    assert_eq!(*view.wait().await.unwrap(), [address(1)]);
}

#[tokio::test]
async fn a_balancer_that_was_not_asking_is_told_only_what_differs_now() {
    let (endpoint, mut calls) = tracker();
    let view = LiveView::new(subscription([endpoint]));
    let mut discovery = view.discover(|address| address).map(|change| match change.unwrap() {
        Change::Insert(address, _) => (address, true),
        Change::Remove(address) => (address, false),
    });
    let call = calls.recv().await.unwrap();
    call.snapshot(&[1], true, false);
    assert_eq!(discovery.next().await, Some((address(1), true)));

    for host in 2..=200 {
        call.update(vec![backend(host, true), backend(host - 1, false)]);
    }
    until(&view, &[200], false).await;
    let told = Vec::from_iter(std::iter::from_fn(|| discovery.next().now_or_never().flatten()));
    assert_eq!(told, [(address(200), true), (address(1), false)]);
}

#[tokio::test]
async fn an_address_stays_while_any_backend_has_it() {
    let (endpoint, mut calls) = tracker();
    let view = LiveView::new(subscription([endpoint]));
    let call = calls.recv().await.unwrap();
    call.snapshot(&[1], true, false);
    call.update(vec![Backend { uid: "heir".into(), ..backend(1, true) }]);
    let removed = vec![Backend { reason: Reason::Removed.into(), ..backend(1, false) }];
    call.say(Event::Changes(Changes { updated: vec![backend(2, true)], removed }));
    until(&view, &[1, 2], false).await;
}

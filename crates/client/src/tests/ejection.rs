//! Each way of picking a backend, against ports that refuse or drop connections.

use std::{
    collections::HashSet,
    io::{self, ErrorKind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::{
    net::{TcpSocket, TcpStream},
    task::{JoinHandle, spawn_blocking},
    time::{advance, pause},
};
use tonic::body::Body;
use tower::{Service, ServiceExt, balance::p2c::Balance, load::Constant, service_fn};

use super::*;
use crate::BalancedChannel;

async fn view_of(hosts: &[u8]) -> (LiveView, Call) {
    let (endpoint, mut calls) = tracker();
    let view = LiveView::new(subscription([endpoint]));
    let call = calls.recv().await.unwrap();
    call.snapshot(hosts, true, false);
    until(&view, hosts, false).await;
    (view, call)
}

/// Pauses the clock. While the guard lives, it does not jump ahead when tasks wait on sockets.
fn stop_clock() -> (std::sync::mpsc::Sender<()>, JoinHandle<bool>) {
    pause();
    let (guard, dropped) = std::sync::mpsc::channel();
    (guard, spawn_blocking(move || dropped.recv().is_err()))
}

/// A port that refuses connections until it listens.
fn port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Echoes each call's body, or resets the stream if that is "reset". Returns the count of calls.
fn echo(socket: TcpSocket) -> Arc<AtomicUsize> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let service = service_fn(move |request: http::Request<Body>| {
        counter.fetch_add(1, Ordering::Relaxed);
        async {
            match request.into_body().collect().await?.to_bytes() {
                body if body == "reset" => Err(io::Error::other("reset").into()),
                body => {
                    Ok::<_, tower::BoxError>(http::Response::new(http_body_util::Full::new(body)))
                }
            }
        }
    });
    let incoming = TcpIncoming::from(socket.listen(128).unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    calls
}

/// Host 1 is dialled at the first of `ports`, and so on.
fn channel_to<const N: usize>(view: &LiveView, ports: [SocketAddr; N]) -> BalancedChannel {
    view.channel(move |backend| {
        let index = (1..).position(|host| address(host) == backend).unwrap();
        format!("http://{}", ports[index]).parse().unwrap()
    })
}

async fn send(channel: &BalancedChannel, text: &str) -> Result<(), Status> {
    let response = channel.clone().oneshot(http::Request::new(Body::new(text.to_owned()))).await?;
    assert_eq!(response.into_body().collect().await?.to_bytes(), text);
    Ok(())
}

fn fail(view: &LiveView, host: u8, error: impl Into<io::Error>) {
    let attempt = view.attempts().find(|attempt| attempt.address() == address(host));
    attempt.unwrap().failed_to_connect(&error.into());
}

fn is_ejected(view: &LiveView, host: u8) -> bool {
    (0..10).all(|_| view.attempts().next().unwrap().address() != address(host))
}

#[tokio::test]
async fn a_request_tries_at_most_three_backends_and_each_once() {
    for (hosts, expected) in [(&[][..], 0), (&[1, 2], 2), (&[1, 2, 3, 4, 5], 3)] {
        let (view, _call) = view_of(hosts).await;
        let tried = Vec::from_iter(view.attempts().map(|attempt| attempt.address()));
        assert_eq!((tried.len(), HashSet::<_>::from_iter(&tried).len()), (expected, expected));
    }
}

#[tokio::test]
async fn the_routers_own_lack_of_sockets_ejects_nothing() {
    let (view, _call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    const EMFILE: i32 = 24;
    fail(&view, 1, io::Error::from_raw_os_error(EMFILE));
    fail(&view, 1, ErrorKind::AddrNotAvailable);
    assert!(!is_ejected(&view, 1));
    fail(&view, 1, ErrorKind::HostUnreachable);
    assert!(is_ejected(&view, 1));
}

#[tokio::test]
async fn an_ejection_lasts_through_updates_and_goes_with_the_address() {
    let (view, call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    fail(&view, 1, ErrorKind::ConnectionRefused);
    call.update(vec![backend(1, true), backend(3, true)]);
    until(&view, &[1, 2, 3], false).await;
    assert!(is_ejected(&view, 1));

    let in_flight = Vec::from_iter(view.attempts());
    let moved = Backend { uid: "1".into(), ..backend(4, true) };
    call.update(vec![moved, backend(2, false), backend(3, false), backend(5, true)]);
    until(&view, &[4, 5], false).await;
    for attempt in in_flight {
        attempt.failed_to_connect(&io::Error::from(ErrorKind::TimedOut));
    }
    assert!(view.with_ejections(|ejections, _| ejections.is_empty()));
}

#[tokio::test]
async fn a_channel_sends_a_refused_call_elsewhere_and_returns_after_a_trial() {
    let (view, _call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    let [(down, first), (up, second)] = [port(), port()];
    let (channel, calls) = (channel_to(&view, [first, second]), echo(up));
    for result in join_all((0..20).map(|_| send(&channel, "order"))).await {
        result.unwrap();
    }
    assert_eq!(calls.load(Ordering::Relaxed), 20);

    let calls = echo(down);
    for (wait, expected) in [(499, 0), (1, 5)] {
        advance(Duration::from_millis(wait)).await;
        for _ in 0..10 {
            send(&channel, "order").await.unwrap();
        }
        assert_eq!(calls.load(Ordering::Relaxed), expected);
    }
}

#[tokio::test]
async fn a_channel_does_not_repeat_a_call_that_was_sent() {
    let (view, _call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    let [(one, first), (other, second)] = [port(), port()];
    let (channel, calls) = (channel_to(&view, [first, second]), [echo(one), echo(other)]);
    send(&channel, "reset").await.unwrap_err();
    assert_eq!(calls.map(|calls| calls.load(Ordering::Relaxed)), [1, 0]);
    assert!(!is_ejected(&view, 1));
}

#[tokio::test]
async fn a_channel_holds_a_call_from_zero_and_fails_it_if_every_backend_refuses() {
    let (view, call) = view_of(&[]).await;
    let [(_one, first), (_other, second)] = [port(), port()];
    let channel = channel_to(&view, [first, second]);
    let mut held = Box::pin(send(&channel, "order"));
    assert!((&mut held).now_or_never().is_none());
    call.update(vec![backend(1, true), backend(2, true)]);
    assert_eq!(held.await.unwrap_err().code(), Code::Unavailable);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn calls_queued_for_a_lost_node_wait_for_one_connect_timeout_in_all() {
    let (view, _call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    let [(lost, first), (up, second)] = [port(), port()];
    // Linux drops SYNs while the accept queue is full.
    let _lost = lost.listen(0).unwrap();
    let _queued = TcpStream::connect(first).await.unwrap();
    let (channel, calls) = (channel_to(&view, [first, second]), echo(up));

    let mut pending = futures_util::stream::FuturesUnordered::new();
    pending.extend((0..10).map(|_| send(&channel, "order")));
    for wait in [0, 3001] {
        advance(Duration::from_millis(wait)).await;
        for _ in 0..5 {
            pending.next().await.unwrap().unwrap();
        }
    }
    assert_eq!(calls.load(Ordering::Relaxed), 10);
    assert!(is_ejected(&view, 1));
}

#[tokio::test]
async fn towers_balancer_passes_over_an_ejected_backend_unless_it_is_the_last() {
    let (view, call) = view_of(&[1, 2]).await;
    let _clock = stop_clock();
    let [(_down, first), (up, second)] = [port(), port()];
    let _up = up.listen(1024).unwrap();
    let services = view.discover(|backend| {
        let port = if backend == address(1) { first } else { second };
        view.ejecting(backend, service_fn(move |()| TcpStream::connect(port)), |_| true)
    });
    let mut balancer = Balance::new(Constant::new(services, 0));
    let mut failures = async |requests| {
        let mut failed = 0;
        for _ in 0..requests {
            failed += usize::from(balancer.ready().await.unwrap().call(()).await.is_err());
        }
        failed
    };
    for (wait, expected) in [(0, 1), (499, 0), (2, 1), (998, 0), (3, 1)] {
        advance(Duration::from_millis(wait)).await;
        assert_eq!(failures(50).await, expected, "after {wait} ms");
    }

    call.update(vec![backend(2, false)]);
    until(&view, &[1], false).await;
    assert_eq!(failures(3).await, 3);
}

#[tokio::test]
async fn a_channel_without_a_backend_stops_being_ready_once_its_queue_is_full() {
    let (view, _call) = view_of(&[]).await;
    let (mut channel, mut held) = (channel_to(&view, []), Vec::new());
    for _ in 0..2000 {
        tokio::task::yield_now().await;
        if futures_util::FutureExt::now_or_never(channel.ready()).is_some() {
            held.push(channel.call(http::Request::new(Body::empty())));
        }
    }
    // The worker has taken one out of the queue.
    assert_eq!(held.len(), 1024 + 1);
}

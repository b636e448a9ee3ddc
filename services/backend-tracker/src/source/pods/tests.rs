//! The feed against a scripted API server on a paused clock.

use std::{io, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use http_body_util::StreamBody;
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
};
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;

use super::*;
use crate::{
    clock::Clock,
    kubernetes::ApiServer,
    problems::Problems,
    source::{Input, Resumptions},
};

type Chunks = mpsc::Sender<io::Result<String>>;

/// One request that awaits its answer, and which client, counted from 0, made it.
struct Call {
    uri: String,
    client: usize,
    answer: oneshot::Sender<(u16, mpsc::Receiver<io::Result<String>>)>,
}

struct Server {
    calls: mpsc::Receiver<Call>,
    inputs: mpsc::Receiver<Input>,
    context: FeedContext,
}

impl Server {
    async fn start() -> Self {
        let ((call, calls), (input, inputs)) = (mpsc::channel::<Call>(1), mpsc::channel(64));
        let clients = Arc::new(std::sync::atomic::AtomicUsize::new(0));
        let connect = Arc::new(move || {
            let (call, client) =
                (call.clone(), clients.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
            let service = tower::service_fn(move |request: Request<kube::client::Body>| {
                let (call, uri) = (call.clone(), request.uri().to_string());
                async move {
                    let (answer, answered) = oneshot::channel();
                    _ = call.send(Call { uri, client, answer }).await;
                    let (status, chunks) = answered.await.map_err(io::Error::other)?;
                    let frames = ReceiverStream::new(chunks)
                        .map(|chunk| chunk.map(|text| Frame::data(Bytes::from(text))));
                    Response::builder()
                        .status(status)
                        .header("Retry-After", if status == 429 { "5" } else { "" })
                        .body(StreamBody::new(frames))
                        .map_err(io::Error::other)
                }
            });
            std::future::ready(Ok(Client::new(service, "default"))).boxed()
        });
        let selection = Selection::permanent(Pods::Labelled, &["shop".to_owned()], false).remove(0);
        let server = ApiServer::new(connect).await.unwrap();
        let (resumptions, problems) = (Resumptions::default(), Problems::default());
        let context = FeedContext {
            server,
            clock: Clock::start(),
            inputs: input,
            resumptions,
            problems,
            needs_versions: false,
        };
        tokio::spawn(Feed::new(0, selection, context.clone()).run());
        Self { calls, inputs, context }
    }

    /// Answers the next request, which must have `expected` in its URI, and leaves its body open.
    async fn open(&mut self, expected: &str, status: u16) -> (Chunks, usize) {
        let (call, (chunks, body)) = (self.calls.recv().await.unwrap(), mpsc::channel(16));
        assert!(call.uri.contains(expected), "{} lacks {expected}", call.uri);
        _ = call.answer.send((status, body));
        (chunks, call.client)
    }

    async fn reply(&mut self, expected: &str, status: u16, body: Value) -> usize {
        let (chunks, client) = self.open(expected, status).await;
        chunks.send(Ok(body.to_string())).await.unwrap();
        client
    }

    async fn list(&mut self, version: &str, uids: &[&str]) -> usize {
        let items: Vec<Value> = uids.iter().map(|uid| object(uid, version)).collect();
        self.reply(
            "limit=500",
            200,
            json!({"metadata": {"resourceVersion": version}, "items": items}),
        )
        .await
    }

    /// Throttles the next watch, and then says that the cluster is at `version`.
    async fn throttle(&mut self, version: &str) {
        self.reply("watch=true", 429, status(429)).await;
        self.is_at(version).await;
    }

    async fn is_at(&mut self, version: &str) {
        self.reply("?&limit=1", 200, json!({"metadata": {"resourceVersion": version}})).await;
    }

    async fn pause(&self) {
        tokio::time::advance(Duration::from_secs(10)).await;
        self.context.resumptions.record(self.context.clock.now());
    }

    fn problems(&self) -> Vec<String> {
        let (rows, _) = self.context.problems.list(None, 9);
        rows.iter().map(|row| format!("{}: {}", row.name, row.message)).collect()
    }

    async fn watch(&mut self, version: &str) -> Chunks {
        self.open(&format!("allowWatchBookmarks=true&resourceVersion={version}"), 200).await.0
    }

    /// The next `count` things that the driver is told, in short.
    async fn told(&mut self, count: usize) -> Vec<String> {
        let mut told = Vec::new();
        while told.len() < count {
            told.push(match self.inputs.recv().await.unwrap() {
                Input::Pods(_, pods, _) => {
                    told.extend(pods.iter().map(|change| match change {
                        Ok(pod) => format!("pod {}", pod.identity.uid),
                        Err(departure) => format!("gone {}", departure.uid),
                    }));
                    continue;
                }
                Input::ListStarted(_) => continue,
                Input::PodsListed { listed, as_of, .. } => {
                    format!("listed {}{}", listed, if as_of.is_some() { "" } else { ", behind" })
                }
                Input::Current(..) => "current".to_owned(),
                Input::Lost(_, cause) | Input::Forbidden(_, cause) => cause,
                other => panic!("{other:?}"),
            });
        }
        told
    }

    async fn synced() -> (Self, Chunks) {
        let mut server = Self::start().await;
        server.list("10", &["a"]).await;
        let watch = server.watch("10").await;
        assert_eq!(server.told(2).await, ["pod a", "listed 1"]);
        (server, watch)
    }
}

fn object(uid: &str, version: &str) -> Value {
    json!({"metadata": {"name": uid, "namespace": "shop", "uid": uid, "resourceVersion": version,
                        "labels": {"readyline.dev/workload": "web"}}})
}

async fn send(watch: &Chunks, kind: &str, object: Value) {
    watch.send(Ok(format!("{}\n", json!({"type": kind, "object": object})))).await.unwrap();
}

fn bookmark(version: &str) -> Value {
    json!({"kind": "Pod", "apiVersion": "v1", "spec": {"containers": null}, "status": {},
           "metadata": {"resourceVersion": version, "creationTimestamp": null}})
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "no", "reason": "No"})
}

#[tokio::test(start_paused = true)]
async fn a_list_is_paged_and_a_clean_end_resumes_from_the_last_bookmark() {
    let mut server = Server::start().await;
    let first = json!({"metadata": {"continue": "more"}, "items": [object("a", "1")]});
    server
        .reply("/api/v1/namespaces/shop/pods?&labelSelector=readyline.dev%2Fworkload", 200, first)
        .await;
    server
        .reply(
            "continue=more",
            200,
            json!({"metadata": {"resourceVersion": "10"}, "items": [object("b", "2")]}),
        )
        .await;
    let watch = server.watch("10").await;
    send(&watch, "DELETED", object("a", "11")).await;
    send(&watch, "BOOKMARK", bookmark("15")).await;
    drop(watch);
    send(&server.watch("15").await, "ADDED", object("c", "16")).await;
    assert_eq!(server.told(5).await, ["pod a", "pod b", "listed 2", "gone a", "pod c"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_lost_after_45_seconds_without_an_event_or_a_bookmark() {
    let ((mut server, watch), start) = (Server::synced().await, Instant::now());
    tokio::time::sleep(Duration::from_secs(40)).await;
    send(&watch, "BOOKMARK", bookmark("15")).await;
    assert_eq!(server.told(1).await, ["the API server has been silent for 45 s"]);
    assert_eq!(start.elapsed().as_secs(), 85);

    server.list("20", &["b"]).await;
    let _watch = server.watch("20").await;
    assert_eq!(server.told(2).await, ["pod b", "listed 1"]);
}

#[tokio::test(start_paused = true)]
async fn gone_a_broken_connection_and_rubbish_each_lead_to_a_new_list() {
    let gone = format!("{}\n", json!({"type": "ERROR", "object": status(410)}));
    for (chunk, cause) in [
        (Ok(gone), "answered 410"),
        (Err(io::Error::other("reset")), "broke off"),
        (
            Ok("{\"type\": \"ADDED\", \"object\": {\"metadata\": \"secret\"}}\n".to_owned()),
            "not the JSON of Pods",
        ),
        (
            Ok("{\"type\": \"ADDED\", \"object\": {\"spec\": \"secret\"}}\n".to_owned()),
            "without a UID",
        ),
    ] {
        let (mut server, watch) = Server::synced().await;
        watch.send(chunk).await.unwrap();
        let told = server.told(1).await.remove(0);
        assert!(told.contains(cause) && !told.contains("secret"), "{told}");
        server.list("20", &[]).await;
        let _watch = server.watch("20").await;
        assert_eq!(server.told(1).await, ["listed 0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_right_is_named_and_a_refused_token_is_read_again() {
    let mut server = Server::start().await;
    server.reply("limit=500", 403, status(403)).await;
    assert!(server.told(1).await[0].contains("may not list pods in namespace shop"));
    server.list("10", &[]).await;
    server.reply("watch=true", 403, status(403)).await;
    assert!(server.told(1).await[0].contains("may not watch pods in namespace shop"));

    assert_eq!(server.reply("limit=500", 401, status(401)).await, 0);
    assert_eq!(server.list("10", &[]).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_page_is_asked_for_again_after_retry_after() {
    let (mut server, start) = (Server::start().await, Instant::now());
    let first = json!({"metadata": {"continue": "more"}, "items": [object("a", "1")]});
    server.reply("limit=500", 200, first).await;
    server.reply("continue=more", 429, json!("Too many requests")).await;
    server.reply("continue=more", 200, json!({"metadata": {"resourceVersion": "10"}})).await;
    assert_eq!(start.elapsed().as_secs(), 5);
    server.is_at("10").await;
    let _watch = server.watch("10").await;
    let told = server.told(3).await;
    assert!(told[1].contains("answered 429") && told[2] == "listed 1", "{told:?}");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_watch_is_stale_until_it_has_replayed_what_it_missed_and_needs_no_list() {
    let (mut server, watch) = Server::synced().await;
    drop(watch);
    let throttled = Instant::now();
    server.throttle("11").await;
    let replay = server.open("watch=true&timeoutSeconds=1&", 200).await.0;
    assert_eq!(throttled.elapsed().as_secs(), 1 + 5);
    send(&replay, "DELETED", object("a", "11")).await;
    drop(replay);
    let _watch = server.watch("11").await;
    assert_eq!(server.told(3).await, ["the API server answered 429: no", "gone a", "current"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_ends_before_the_replay_of_a_first_watch_that_was_throttled() {
    let mut server = Server::start().await;
    server.list("10", &["a"]).await;
    server.throttle("11").await;
    send(&server.watch("10").await, "ADDED", object("b", "11")).await;
    assert_eq!(server.told(5).await[2..], ["listed 1, behind", "pod b", "current"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_goes_on_until_it_reaches_the_clusters_version_or_finds_nothing() {
    let (mut server, watch) = Server::synced().await;
    drop(watch);
    server.throttle("20").await;
    send(&server.watch("10").await, "ADDED", object("b", "11")).await;
    send(&server.watch("11").await, "ADDED", object("c", "12")).await;
    drop(server.open("timeoutSeconds=1&", 200).await);
    let _watch = server.open("timeoutSeconds=30&", 200).await;
    assert_eq!(server.told(4).await[1..], ["pod b", "pod c", "current"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_list_is_served_at_once_and_is_current_only_when_its_changes_are_replayed() {
    let mut server = Server::start().await;
    let page = server.open("limit=500", 200).await.0;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let list = json!({"metadata": {"resourceVersion": "10"}, "items": [object("a", "1")]});
    page.send(Ok(list.to_string())).await.unwrap();
    drop(page);
    server.is_at("11").await;
    send(&server.watch("10").await, "DELETED", object("a", "11")).await;
    assert_eq!(server.told(4).await, ["pod a", "listed 1, behind", "gone a", "current"]);
}

#[tokio::test(start_paused = true)]
async fn after_each_pause_the_feed_replays_up_to_the_clusters_version() {
    let (mut server, _abandoned) = Server::synced().await;
    server.pause().await;
    server.is_at("12").await;
    let watch = server.watch("10").await;
    send(&watch, "DELETED", object("a", "11")).await;
    assert_eq!(server.told(1).await, ["gone a"]);

    server.pause().await;
    server.is_at("13").await;
    let watch = server.watch("11").await;
    send(&watch, "ADDED", object("b", "12")).await;
    send(&watch, "ADDED", object("c", "13")).await;
    assert_eq!(server.told(3).await, ["pod b", "pod c", "current"]);
}

fn with_a_bad_time(uid: &str, version: &str) -> Value {
    let mut pod = object(uid, version);
    pod["status"] =
        json!({"conditions": [{"type": "x", "lastTransitionTime": "9999-12-31T23:59:59Z"}]});
    pod
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_cannot_be_wholly_read_is_named_for_as_long_as_that_lasts_and_costs_no_other() {
    let mut server = Server::start().await;
    let items =
        [object("a", "1"), with_a_bad_time("b", "2"), with_a_bad_time("c", "3"), object("d", "4")];
    server
        .reply("limit=500", 200, json!({"metadata": {"resourceVersion": "10"}, "items": items}))
        .await;
    let watch = server.watch("10").await;
    assert_eq!(server.told(5).await, ["pod a", "pod b", "pod c", "pod d", "listed 4"]);
    assert!(
        server.problems()[0].starts_with("b: cannot read status.conditions[0].lastTransitionTime")
    );

    send(&watch, "MODIFIED", object("b", "11")).await;
    send(&watch, "DELETED", with_a_bad_time("c", "12")).await;
    send(&watch, "MODIFIED", with_a_bad_time("d", "13")).await;
    assert_eq!(server.told(3).await, ["pod b", "gone c", "pod d"]);
    assert!(matches!(&server.problems()[..], [one] if one.starts_with("d: ")));

    send(&watch, "ERROR", status(410)).await;
    server.list("20", &["a"]).await;
    let _watch = server.watch("20").await;
    assert_eq!(server.problems(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_page_of_huge_pods_is_asked_for_again_in_smaller_ones() {
    let mut server = Server::start().await;
    let page = server.open("limit=500", 200).await.0;
    for _ in 0..5 {
        _ = page.send(Ok(" ".repeat(8 << 20))).await;
    }
    let first = json!({"metadata": {"continue": "more"}, "items": [object("a", "1")]});
    server.reply("limit=63", 200, first).await;
    server.reply("limit=126", 200, json!({"metadata": {"resourceVersion": "10"}})).await;
    let _watch = server.watch("10").await;
    assert_eq!(server.told(2).await, ["pod a", "listed 1"]);
}

#[tokio::test(start_paused = true)]
async fn after_a_pause_the_watch_goes_on_while_the_api_server_throttles_lists() {
    let (mut server, watch) = Server::synced().await;
    server.pause().await;
    server.reply("?&limit=1", 429, status(429)).await;
    send(&watch, "DELETED", object("a", "11")).await;
    assert_eq!(server.told(1).await, ["gone a"]);
    server.is_at("11").await;
    assert_eq!(server.told(1).await, ["current"]);
}

fn with_annotation(key: &str, version: &str) -> Value {
    let mut pod = object("a", version);
    pod["metadata"]["annotations"] = json!({key: "off"});
    pod
}

#[tokio::test(start_paused = true)]
async fn only_an_event_that_changes_what_is_read_reaches_the_core() {
    let (mut server, watch) = Server::synced().await;
    send(&watch, "MODIFIED", with_annotation("example.com/owner", "11")).await;
    send(&watch, "ADDED", object("b", "12")).await;
    assert_eq!(server.told(1).await, ["pod b"]);

    // A change, its undoing, and the same state again after the Pod has been away.
    send(&watch, "MODIFIED", with_annotation("readyline.dev/early-routing", "13")).await;
    send(&watch, "MODIFIED", object("a", "14")).await;
    send(&watch, "DELETED", object("a", "15")).await;
    send(&watch, "ADDED", object("a", "16")).await;
    assert_eq!(server.told(4).await, ["pod a", "pod a", "gone a", "pod a"]);

    send(&watch, "ERROR", status(410)).await;
    server.list("20", &["a", "b"]).await;
    let _watch = server.watch("20").await;
    assert_eq!(server.told(4).await[1..], ["pod a", "pod b", "listed 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_replay_does_not_end_at_events_that_change_nothing() {
    let (mut server, watch) = Server::synced().await;
    drop(watch);
    server.throttle("12").await;
    send(&server.watch("10").await, "MODIFIED", object("a", "11")).await;
    send(&server.watch("11").await, "DELETED", object("a", "12")).await;
    assert_eq!(server.told(3).await[1..], ["gone a", "current"]);
}

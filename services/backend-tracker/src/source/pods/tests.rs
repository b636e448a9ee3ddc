//! The feed against a scripted API server on a paused clock, and the reading of Pods.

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

use super::{object::PodObject, *};
use crate::{
    clock::Clock,
    core::{Pod, Time},
    kubernetes::ApiServer,
    source::Input,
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
        tokio::spawn(Feed::new(0, selection, server, Clock::start(), input).run());
        Self { calls, inputs }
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
        self.reply("?&limit=1", 200, json!({"metadata": {"resourceVersion": version}})).await;
    }

    async fn watch(&mut self, version: &str) -> Chunks {
        self.open(&format!("allowWatchBookmarks=true&resourceVersion={version}"), 200).await.0
    }

    /// The next `count` things that the driver is told, in short.
    async fn told(&mut self, count: usize) -> Vec<String> {
        let mut told = Vec::new();
        while told.len() < count {
            told.push(match self.inputs.recv().await.unwrap() {
                Input::Pods(pods, _) => {
                    told.extend(pods.iter().map(|pod| format!("pod {}", pod.identity.uid)));
                    continue;
                }
                Input::PodGone(_, uid, _) => format!("gone {uid}"),
                Input::PodsListed(_, uids) => format!("listed {}", uids.len()),
                Input::PodsResumed(_) => "resumed".to_owned(),
                Input::Lost(_, cause) => cause,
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
            Ok("{\"type\": \"ADDED\", \"object\": {\"spec\": \"secret\"}}\n".to_owned()),
            "not the JSON of Pods",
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
    assert_eq!(server.told(3).await, ["the API server answered 429: no", "gone a", "resumed"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_appears_while_the_first_watch_is_throttled_counts_as_listed() {
    let mut server = Server::start().await;
    server.list("10", &["a"]).await;
    server.throttle("11").await;
    send(&server.watch("10").await, "ADDED", object("b", "11")).await;
    let _watch = server.watch("11").await;
    assert_eq!(server.told(4).await[2..], ["pod b", "listed 2"]);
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
    assert_eq!(server.told(4).await[1..], ["pod b", "pod c", "resumed"]);
}

fn read(metadata: Value, spec: Value) -> Pod {
    let mut pod = json!({"metadata": object("a", "1")["metadata"], "spec": spec});
    pod["metadata"].as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
    serde_json::from_value::<PodObject>(pod).unwrap().into_pod(0, |_| Time::default()).unwrap()
}

#[test]
fn the_spec_holds_no_command_no_variable_and_nothing_of_one_pod() {
    let spec = |node: &str, secret: &str| {
        json!({"nodeName": node, "initContainers": [{"name": secret}], "containers": [{
            "name": "app", "image": secret, "args": [secret], "env": [{"name": "SERVING_READINESS_PROBE", "value": secret}],
            "readinessProbe": {"exec": {"command": [secret]}, "novelty": 1}}]})
    };
    let (one, other) =
        (read(json!({}), spec("n1", "hunter2")), read(json!({"uid": "b"}), spec("n2", "other")));
    assert!(
        !one.spec.json.contains("hunter2") && one.spec.json.contains("novelty"),
        "{}",
        one.spec.json
    );
    assert_eq!(one.spec.key, other.spec.key);
    let meshed =
        read(json!({"annotations": {"readyline.dev/mesh": "true"}}), spec("n1", "hunter2"));
    assert_ne!(one.spec.key, meshed.spec.key);
}

#[test]
fn traffic_ports_come_from_the_pod_alone() {
    let container =
        |name: &str, ports: Value| json!({"name": name, "ports": ports, "restartPolicy": "Always"});
    let app = container(
        "app",
        json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 8080}, {"name": "grpc", "containerPort": 9000}]),
    );
    let spec = json!({
        "initContainers": [container("tunnel", json!([{"containerPort": 7000}]))],
        "containers": [container("istio-proxy", json!([{"containerPort": 15090}])), app],
    });
    let ports = |pod: Pod| pod.identity.ports.iter().map(|port| port.number).collect::<Vec<_>>();
    let annotated = |list: &str| json!({"annotations": {"readyline.dev/port": list}});
    assert_eq!(ports(read(json!({}), spec.clone())), [8080]);
    assert_eq!(ports(read(annotated("grpc, 81,9000, nope,0"), spec.clone())), [9000, 81]);
    assert!(read(annotated("nope"), spec.clone()).has_unknown_port);
    assert_eq!(ports(read(annotated("nope"), spec)), [8080]);

    let queue_proxy =
        container("queue-proxy", json!([{"name": "queue-port", "containerPort": 8012}]));
    let labels = json!({"labels": {"serving.knative.dev/revision": "hello-00001"}});
    let knative = read(labels, json!({"containers": [app, queue_proxy]}));
    assert_eq!(
        (knative.identity.workload.to_string(), ports(knative)),
        ("shop/hello-00001".into(), vec![8012])
    );
}

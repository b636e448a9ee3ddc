//! An API server in memory, for tests on a paused clock. Its watches carry no events.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
};
use kube::{Client, client::Body};
use readyline_proto::v1::ProblemReason;
use readyline_serve::lock;
use readyline_tracker_core::{Freshness, Source, Sources, Time};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{kubernetes::ApiServer, outlet::Hub, problems::Problems};

/// In place of a status code: the request is never answered.
pub(super) const HANG: u16 = 0;

/// What a tracker is surrounded by: the API server, a current hub, and the rows of `status`.
#[derive(Clone)]
pub(super) struct Fixture {
    state: Arc<Mutex<State>>,
    pub(super) hub: Hub,
    pub(super) problems: Problems,
}

#[derive(Default)]
struct State {
    /// By plural, namespace and name.
    objects: BTreeMap<(String, String, String), Value>,
    version: u64,
    /// The code for each request whose line, as in `GET /api/v1/nodes?watch=true`, has this text.
    refusals: Vec<(&'static str, u16)>,
}

impl Fixture {
    pub(super) fn new() -> Self {
        let hub = Hub::new(Arc::new(Sources::new(Vec::new(), [None], false, Time::default())));
        hub.set_freshness(Source::Pods(0), Freshness::Current);
        Self { state: Arc::default(), hub, problems: Problems::default() }
    }

    pub(super) async fn server(&self) -> ApiServer {
        let state = self.state.clone();
        let answer = tower::service_fn(move |request: Request<Body>| {
            let state = state.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap());
                let line = format!("{} {}", head.method, head.uri).replace("?&", "?");
                let (code, answer) = lock(&state).answer(&line, body.unwrap_or_default());
                if code == HANG {
                    pending::<()>().await;
                }
                let frames = match code == 200 && line.contains("watch=true") {
                    true => stream::pending().take_until(sleep(Duration::from_secs(30))).boxed(),
                    false => stream::iter([Frame::data(Bytes::from(answer.to_string()))]).boxed(),
                };
                Response::builder()
                    .status(code)
                    .body(StreamBody::new(frames.map(Ok::<_, Infallible>)))
            }
        });
        let connect = move || std::future::ready(Ok(Client::new(answer.clone(), "own"))).boxed();
        ApiServer::new(Arc::new(connect)).await.unwrap()
    }

    pub(super) fn refuse(&self, refusals: &[(&'static str, u16)]) {
        lock(&self.state).refusals = refusals.to_vec();
    }

    /// Returns it as it is stored.
    pub(super) fn store(&self, plural: &str, object: Value) -> Value {
        let namespace = object["metadata"]["namespace"].as_str().unwrap().to_owned();
        lock(&self.state).store(plural, &namespace, object)
    }

    pub(super) fn all(&self, plural: &str) -> Vec<Value> {
        let state = lock(&self.state);
        state.objects.iter().filter(|(key, _)| key.0 == plural).map(|(_, o)| o.clone()).collect()
    }

    pub(super) fn ready_addresses(&self) -> Vec<String> {
        let slices = self.all("endpointslices");
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        ready.map(|endpoint| endpoint["addresses"][0].as_str().unwrap().to_owned()).collect()
    }

    /// Each row of `status`, as its object and its reason.
    pub(super) fn rows(&self) -> Vec<(String, ProblemReason)> {
        let rows = self.problems.list(None, 100).0.into_iter();
        rows.map(|row| (format!("{} {}/{}", row.kind, row.namespace, row.name), row.reason()))
            .collect()
    }
}

impl State {
    fn answer(&mut self, line: &str, body: Value) -> (u16, Value) {
        let refusal = |code: u16| {
            let reason = if code == 404 { "NotFound" } else { "" };
            (code, json!({"status": "Failure", "code": code, "reason": reason, "message": "no"}))
        };
        if let Some((_, code)) = self.refusals.iter().find(|(text, _)| line.contains(text)) {
            return refusal(*code);
        }
        let (method, uri) = line.split_once(' ').unwrap();
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let parts: Vec<&str> = path.split_once("/v1/").unwrap().1.split('/').collect();
        let (plural, namespace, name) = match parts[..] {
            [plural] => (plural, "", ""),
            [_, namespace, plural] => (plural, namespace, ""),
            [_, namespace, plural, name] => (plural, namespace, name),
            _ => panic!("{line}"),
        };
        let name = body["metadata"]["name"].as_str().unwrap_or(name);
        let key = (plural.to_owned(), namespace.to_owned(), name.to_owned());
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        match (method, self.objects.get(&key)) {
            ("GET", _) if name.is_empty() => (200, self.list(plural, namespace, query)),
            ("POST", None) => (201, self.store(plural, namespace, body)),
            (_, None) => refusal(404),
            ("GET", Some(stored)) => (200, stored.clone()),
            ("DELETE", Some(_)) => (200, json!(self.objects.remove(&key))),
            ("PUT", Some(stored)) if version(stored) != version(&body) => refusal(409),
            ("PUT" | "PATCH", Some(_)) => (200, self.store(plural, namespace, body)),
            _ => refusal(409),
        }
    }

    /// Of all selectors, only that on the manager of a slice has an effect.
    fn list(&self, plural: &str, namespace: &str, query: &str) -> Value {
        let is_selected = |object: &Value| {
            let manager = &object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"];
            manager.as_str().is_none_or(|manager| query.contains(&format!("%3D{manager}")))
        };
        let items = self.objects.iter().filter(|(key, object)| {
            key.0 == plural && (namespace.is_empty() || key.1 == namespace) && is_selected(object)
        });
        let items: Vec<_> = items.map(|(_, object)| object).collect();
        json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items})
    }

    fn store(&mut self, plural: &str, namespace: &str, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        self.objects.insert((plural.to_owned(), namespace.to_owned(), name), object.clone());
        object
    }
}

/// Lets this many seconds pass on the paused clock.
pub(super) async fn after(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

//! A small API server: pages of Pods, watches on them, and plain storage for any other object.

use std::{
    collections::{BTreeMap, HashMap},
    io::Write,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use readyline_integration::{cluster::plain_kubeconfig, free_address};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{
    net::TcpListener,
    sync::{Notify, broadcast},
    task::JoinSet,
    time::sleep,
};
use tokio_stream::wrappers::BroadcastStream;
use tonic::body::Body;

use super::{
    answers::{Encoding, Event},
    pod::{Label, Pod},
};

pub(super) struct FakeApi {
    pub(super) kubeconfig: NamedTempFile,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

struct Shared {
    state: Mutex<State>,
    has_events: Notify,
    /// Changes to other objects, each with the plural of its kind.
    changes: broadcast::Sender<(String, Bytes)>,
}

#[derive(Default)]
struct State {
    pods: BTreeMap<u32, Pod>,
    version: u64,
    /// What each watch on Pods has not taken yet, by whether it is for Knative's. It grows if the
    /// tracker falls behind.
    events: [Vec<Event>; 2],
    /// Those on Knative's are not counted.
    pod_watches: usize,
    objects_by_kind: HashMap<String, BTreeMap<String, Value>>,
    writes_by_kind: HashMap<String, usize>,
}

impl FakeApi {
    pub(super) async fn start(pods: impl IntoIterator<Item = Pod>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(free_address()).await?;
        let mut kubeconfig = NamedTempFile::new()?;
        kubeconfig.write_all(plain_kubeconfig(listener.local_addr()?).as_bytes())?;

        let pods = pods.into_iter().map(|pod| (pod.number, pod)).collect();
        let shared = Arc::new(Shared {
            state: Mutex::new(State { pods, version: 1, ..State::default() }),
            has_events: Notify::new(),
            changes: broadcast::Sender::new(4096),
        });
        Ok(Self {
            kubeconfig,
            _server: JoinSet::from_iter([accept(listener, shared.clone())]),
            shared,
        })
    }

    pub(super) fn pod(&self, number: u32) -> Pod {
        self.shared.state().pods[&number].clone()
    }

    pub(super) fn put(&self, pod: Pod) {
        let is_new = self.shared.state().pods.insert(pod.number, pod.clone()).is_none();
        self.shared.announce(if is_new { "ADDED" } else { "MODIFIED" }, &pod);
    }

    pub(super) fn delete(&self, number: u32) -> Pod {
        let pod = self.shared.state().pods.remove(&number).expect("it was put");
        self.shared.announce("DELETED", &pod);
        pod
    }

    /// Ends the watch on Pods in the way that calls for a new list.
    pub(super) fn expire_watch(&self) {
        self.shared.state().events[0].push(Event::Expired);
        self.shared.has_events.notify_waiters();
    }

    pub(super) fn pod_watches(&self) -> usize {
        self.shared.state().pod_watches
    }

    pub(super) fn create(&self, kind: &str, object: Value) {
        self.shared.store(kind, "ADDED", object);
    }

    pub(super) fn objects(&self, kind: &str) -> Vec<Value> {
        self.shared.objects(kind)
    }

    pub(super) fn writes(&self, kind: &str) -> usize {
        self.shared.state().writes_by_kind.get(kind).copied().unwrap_or_default()
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections: JoinSet<hyper::Result<()>> = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        _ = socket.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| shared.clone().answer(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn announce(&self, event: &'static str, pod: &Pod) {
        let State { version, events, .. } = &mut *self.state();
        *version += 1;
        events[usize::from(pod.label == Label::Knative)].push(Event::Change(
            event,
            pod.clone(),
            *version,
        ));
        self.has_events.notify_waiters();
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let pairs = head.uri.query().unwrap_or_default().split('&');
        let query: HashMap<&str, &str> = pairs.filter_map(|pair| pair.split_once('=')).collect();
        let number = |name: &str| query.get(name).and_then(|value| value.parse::<u32>().ok());
        let lasts = Duration::from_secs(number("timeoutSeconds").unwrap_or(300).into());
        let mut path = head.uri.path().split('/').skip(1);
        let mut path = path.by_ref().skip_while(|part| *part != "v1").skip(1);
        let kind = match path.next().unwrap_or_default() {
            "namespaces" => path.nth(1).unwrap_or_default(),
            kind => kind,
        };
        let (kind, name) = (kind.to_owned(), path.next().map(str::to_owned));
        let stored = || self.state().objects_by_kind.get(&kind)?.get(name.as_ref()?).cloned();

        let encoding = Encoding::accepted(&head.headers);
        let is_knative = query.get("labelSelector").is_some_and(|it| it.starts_with("serving."));
        let typed = |mut response: Response<Body>| {
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static(encoding.media_type()));
            Ok(response)
        };
        let object = match (&head.method, &*kind, query.contains_key("watch")) {
            (_, "pods", true) => return typed(watch(self.pod_events(encoding, is_knative), lasts)),
            (_, "pods", false) => {
                let page = self.page(
                    encoding,
                    is_knative,
                    number("continue").unwrap_or(0),
                    number("limit"),
                );
                return typed(Response::new(Body::new(Full::new(Bytes::from(page)))));
            }
            (_, _, true) => {
                let changes = BroadcastStream::new(self.changes.subscribe());
                let own = changes.filter_map(move |change| {
                    std::future::ready(change.ok().filter(|c| c.0 == kind).map(|c| c.1))
                });
                return Ok(watch(own, lasts));
            }
            (&Method::GET, ..) if name.is_none() => {
                Some(json!({"metadata": {"resourceVersion": "1"}, "items": self.objects(&kind)}))
            }
            (&Method::GET, ..) => stored(),
            (&Method::DELETE, ..) => stored().map(|object| self.store(&kind, "DELETED", object)),
            (method, ..) => {
                let object = serde_json::from_slice(&body.collect().await?.to_bytes())?;
                Some(self.store(
                    &kind,
                    if method == Method::POST { "ADDED" } else { "MODIFIED" },
                    object,
                ))
            }
        };
        let status = if object.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let missing = || json!({"status": "Failure", "code": 404, "reason": "NotFound"});
        Ok(Response::builder()
            .status(status)
            .body(Body::new(object.unwrap_or_else(missing).to_string()))?)
    }

    fn page(&self, encoding: Encoding, is_knative: bool, from: u32, limit: Option<u32>) -> Vec<u8> {
        let state = self.state();
        let all = state.pods.range(from..).map(|(_, pod)| pod);
        let mut selected = all.filter(|pod| (pod.label == Label::Knative) == is_knative);
        let pods: Vec<&Pod> = selected.by_ref().take(limit.unwrap_or(u32::MAX) as usize).collect();
        let next = selected.next().map(|pod| pod.number.to_string());
        encoding.page(&pods, state.version, &next.unwrap_or_default())
    }

    fn pod_events(
        self: Arc<Self>,
        encoding: Encoding,
        is_knative: bool,
    ) -> impl Stream<Item = Bytes> {
        self.state().pod_watches += usize::from(!is_knative);
        stream::unfold(self, move |shared| async move {
            loop {
                let events = std::mem::take(&mut shared.state().events[usize::from(is_knative)]);
                if !events.is_empty() {
                    let mut bytes: Vec<u8> = Vec::with_capacity(5000 * events.len());
                    events.iter().for_each(|event| encoding.write_event(event, &mut bytes));
                    return Some((Bytes::from(bytes), shared));
                }
                // The benchmark has one thread, so no event can come between the check and this.
                shared.has_events.notified().await;
            }
        })
    }

    fn objects(&self, kind: &str) -> Vec<Value> {
        self.state()
            .objects_by_kind
            .get(kind)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }

    fn store(&self, kind: &str, event: &str, mut object: Value) -> Value {
        let mut state = self.state();
        state.version += 1;
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        object["metadata"]["resourceVersion"] = state.version.to_string().into();
        object["metadata"]["uid"] = format!("uid-of-{name}").into();
        *state.writes_by_kind.entry(kind.to_owned()).or_default() += 1;
        let objects = state.objects_by_kind.entry(kind.to_owned()).or_default();
        _ = if event == "DELETED" {
            objects.remove(&name)
        } else {
            objects.insert(name, object.clone())
        };
        let line = format!("{{\"type\":\"{event}\",\"object\":{object}}}\n");
        _ = self.changes.send((kind.to_owned(), line.into()));
        object
    }
}

fn watch(lines: impl Stream<Item = Bytes> + Send + 'static, lasts: Duration) -> Response<Body> {
    let frames =
        lines.take_until(sleep(lasts)).map(|line| Ok::<_, tonic::Status>(Frame::data(line)));
    Response::new(Body::new(StreamBody::new(frames)))
}

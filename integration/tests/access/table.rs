//! Every method, tried with no identity, with each role, and in the wrong namespace.
//!
//! The methods come from the descriptor set, so a new one fails here until it has a case.

use bytes::{Buf, BufMut};
use envoy_types::pb::{
    envoy::{
        config::core::v3::Node,
        service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
    },
    google::protobuf::{Struct, Value, value},
};
use futures_util::{StreamExt, stream};
use prost::Message;
use prost_types::FileDescriptorSet;
use readyline_client::Connection;
use readyline_integration::pod;
use readyline_proto::v1::{self, revision_state_client::RevisionStateClient};
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::fixture::{Guarded, PLACES, ROLES};

/// A probe header value, which is stored in every namespace.
const SECRET: &str = "hunter2";
const ADS: &str = "envoy.service.discovery.v3.AggregatedDiscoveryService";

/// What a request is about, and so where the role must be held.
#[derive(Clone, Copy, Debug, PartialEq)]
enum About {
    Nothing,
    Shop,
    Everything,
}

struct Case {
    /// `None` is anyone.
    role: Option<&'static str>,
    requests: Vec<(About, Vec<u8>)>,
}

fn methods() -> Vec<String> {
    let sets = [readyline_proto::FILE_DESCRIPTOR_SET, tonic_health::pb::FILE_DESCRIPTOR_SET];
    let mut methods = vec![
        format!("{ADS}/StreamAggregatedResources"),
        format!("{ADS}/DeltaAggregatedResources"),
        "grpc.reflection.v1.ServerReflection/ServerReflectionInfo".to_owned(),
        "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo".to_owned(),
    ];
    for file in sets.iter().flat_map(|set| FileDescriptorSet::decode(*set).unwrap().file) {
        for service in &file.service {
            let service_name = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|m| format!("{service_name}/{}", m.name())));
        }
    }
    methods
}

fn manifest(namespace: &str, name: &str, header: &str) -> serde_json::Value {
    let probes = format!(
        "startupProbe: {{exec: {{command: [started]}}}}, \
         readinessProbe: {{httpGet: {{port: 8080, httpHeaders: [{{name: X-Key, value: {header}}}]}}}}"
    );
    json!({"text": pod(&format!("{name}, namespace: {namespace}"), &probes)})
}

fn startup(revision: &str, namespace: &str) -> serde_json::Value {
    json!({"name": format!("{}/startups/a", revision.replace("shop", namespace))})
}

fn message<T: DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn discovery(kind: &str, names: &[&str], namespace: Option<&str>) -> Vec<u8> {
    let text = |text: &str| Value { kind: Some(value::Kind::StringValue(text.into())) };
    let fields = namespace.map(|name| ("namespace".to_owned(), text(name))).into_iter().collect();
    let request = DiscoveryRequest {
        node: Some(Node { metadata: Some(Struct { fields }), ..Node::default() }),
        type_url: format!("type.googleapis.com/envoy.config.{kind}"),
        resource_names: names.iter().map(ToString::to_string).collect(),
        ..DiscoveryRequest::default()
    };
    request.encode_to_vec()
}

/// `revision` is the name of one in `shop`.
fn case(method: &str, revision: &str) -> Case {
    use About::{Everything, Nothing, Shop};
    macro_rules! case {
        ($role:literal, $type:ident, $($about:ident => $json:tt),+) => {
            Case {
                role: Some($role),
                requests: vec![$(($about, message::<v1::$type>(json!($json)).encode_to_vec())),+],
            }
        };
    }
    let (parent, all_of_shop) = ("namespaces/shop/workloads/web", "namespaces/shop/workloads/-");
    let backend = format!("{parent}/backends/127.0.0.1");
    let own = manifest("shop", "web", "own");
    let container = json!({"name": "app", "readinessProbe": {"httpGet": {
        "port": 80, "httpHeaders": [{"name": "X-Key", "value": SECRET}],
    }}});
    let pod_json = json!({"spec": {"containers": [container]}}).to_string();
    let startup = |namespace| startup(revision, namespace);

    match method.strip_prefix("readyline.v1.").unwrap_or(method) {
        "ProbePlanner/Compile" => case!("reader", CompileRequest, Nothing => {"files": [own]}),
        "ProbePlanner/Render" => case!("reader", RenderRequest, Nothing => {"files": [own]}),
        "ProbePlanner/GetPlannerVersion" => {
            case!("reader", GetPlannerVersionRequest, Nothing => {})
        }
        "ProbePlanner/CompilePod" => {
            case!("tracker", CompilePodRequest, Nothing => {"podJson": pod_json})
        }
        "ProbePlanner/Recompile" => case!("tracker", RecompileRequest, Nothing => {}),

        "StartTimes/SummarizeStarts" => case!("reader", SummarizeStartsRequest,
            Shop => {"workloads": ["shop/web"]}, Everything => {"workloads": ["shop/web", "blog/web"]}),
        "StartTimes/RankStarts" => case!("reader", RankStartsRequest,
            Shop => {"namespace": "shop"}, Everything => {}),
        "ProbePaths/CheckProbePath" => {
            case!("reader", CheckProbePathRequest, Shop => {"namespace": "shop"})
        }

        "RevisionState/RegisterRevision" => case!("writer", RegisterRevisionRequest,
            Shop => {"files": [manifest("shop", "new", SECRET)]},
            Everything => {"files": [manifest("shop", "other", SECRET), manifest("blog", "other", SECRET)]}),
        "RevisionState/GetRevision" => {
            case!("reader", GetRevisionRequest, Shop => {"name": revision})
        }
        "RevisionState/ListRevisions" => case!("reader", ListRevisionsRequest,
            Shop => {"parent": parent}, Shop => {"parent": all_of_shop},
            Everything => {}, Everything => {"parent": "namespaces/-/workloads/-"}),
        "RevisionState/DeleteRevision" => case!("writer", DeleteRevisionRequest,
            Shop => {"name": revision, "force": true}),
        "RevisionState/DeclareBackend" => case!("writer", DeclareBackendRequest,
            Shop => {"parent": parent, "address": "127.0.0.1", "instance": "new"}),
        "RevisionState/GetDeclaredBackend" => case!("reader", GetDeclaredBackendRequest,
            Shop => {"name": backend}),
        "RevisionState/ListDeclaredBackends" => case!("reader", ListDeclaredBackendsRequest,
            Shop => {"parent": all_of_shop}, Everything => {}),
        "RevisionState/ReportGate" => case!("writer", ReportGateRequest,
            Shop => {"name": backend, "gate": "app/startup", "verdict": "VERDICT_FAILED"}),
        "RevisionState/DeleteDeclaredBackend" => case!("writer", DeleteDeclaredBackendRequest,
            Shop => {"name": backend}),
        "RevisionState/Watch" => case!("reader", WatchRequest,
            Shop => {"namespace": "shop"}, Everything => {}),
        "RevisionState/SyncTracker" => case!("tracker", SyncTrackerRequest,
            Shop => {"namespaces": ["shop"]},
            Everything => {}, Everything => {"namespaces": ["shop", "blog"]}),
        "RevisionState/RegisterPodRevision" => case!("tracker", RegisterPodRevisionRequest,
            Shop => {"parent": "namespaces/shop/workloads/pods", "podJson": pod_json}),
        "RevisionState/ListStartups" => case!("reader", ListStartupsRequest,
            Shop => {"parent": all_of_shop}, Everything => {}),
        "RevisionState/RecordStartups" => case!("tracker", RecordStartupsRequest,
            Shop => {"startups": [startup("shop")]},
            Everything => {"startups": [startup("shop"), startup("blog")]}),

        "BackendTracker/WatchBackends" => case!("reader", WatchBackendsRequest,
            Shop => {"workload": "shop/web"}, Shop => {"namespace": "shop"}, Everything => {}),
        "BackendTracker/ExplainWorkload" => case!("reader", ExplainWorkloadRequest,
            Shop => {"workload": "shop/web"}),
        "BackendTracker/ListWorkloads" => case!("reader", ListWorkloadsRequest,
            Shop => {"namespace": "shop"}, Everything => {}),

        "grpc.health.v1.Health/Check" | "grpc.health.v1.Health/Watch" => {
            Case { role: None, requests: vec![(Nothing, Vec::new())] }
        }
        // The request is `list_services`, field 7, with no text.
        _ if method.ends_with("/ServerReflectionInfo") => {
            Case { role: Some("reader"), requests: vec![(Nothing, vec![7 << 3 | 2, 0])] }
        }
        _ if method.ends_with("/DeltaAggregatedResources") => {
            Case { role: Some("reader"), requests: vec![(Nothing, Vec::new())] }
        }
        _ if method.ends_with("/StreamAggregatedResources") => Case {
            role: Some("reader"),
            requests: vec![
                (Shop, discovery("listener.v3.Listener", &["shop/web"], None)),
                (Shop, discovery("cluster.v3.Cluster", &["shop/web:8080"], None)),
                (Shop, discovery("endpoint.v3.ClusterLoadAssignment", &["shop/web"], Some("blog"))),
                (Shop, discovery("cluster.v3.Cluster", &[], Some("shop"))),
                (Everything, discovery("cluster.v3.Cluster", &[], None)),
                (Everything, discovery("cluster.v3.Cluster", &["*"], None)),
            ],
        },
        _ => panic!("{method} has no case: give it one, and a rule in the server"),
    }
}

/// `name` is `ROLE.PLACE`, a name without a binding, or empty for no identity.
fn expected(name: &str, needed: Option<&str>, about: About) -> Code {
    let Some(needed) = needed else { return Code::Ok };
    let is_allowed = name.split_once('.').is_some_and(|(role, place)| {
        let is_there =
            place == "all" || about == About::Nothing || (about, place) == (About::Shop, "shop");
        is_there && (role == needed || needed == "reader")
    });
    match (is_allowed, name) {
        (true, _) => Code::Ok,
        (false, "") => Code::Unauthenticated,
        (false, _) => Code::PermissionDenied,
    }
}

/// The first message of the answer.
async fn call(connection: &Connection, method: &str, request: &[u8]) -> Result<Vec<u8>, Status> {
    let mut grpc = Grpc::new(connection.clone());
    grpc.ready().await.unwrap();
    // An xDS client that closes its side has said that it wants nothing more.
    let rest = stream::pending().take(method.starts_with(ADS).into());
    let requests = Request::new(stream::iter([request.to_vec()]).chain(rest));
    let path = format!("/{method}").parse().unwrap();
    let mut answers = grpc.streaming(requests, path, Raw).await?.into_inner();
    let answer = answers.message().await?.expect("an answer");
    if method.starts_with(ADS) {
        // A name that is denied does not end the stream, which its client's other names share.
        let mut response = DiscoveryResponse::decode(&answer[..]).unwrap();
        if let Some(error) = response.resource_errors.pop().and_then(|error| error.error_detail) {
            assert_eq!(response.resources, []);
            return Err(Status::new(error.code.into(), error.message));
        }
    }
    Ok(answer)
}

/// Stores the same in both namespaces, and returns the name of the revision in `shop`.
async fn fill(writer: &Connection) -> String {
    let mut state = RevisionStateClient::new(writer.clone());
    let files =
        json!({"files": [manifest("shop", "web", SECRET), manifest("blog", "web", SECRET)]});
    let request: v1::RegisterRevisionRequest = message(files);
    let stored = state.register_revision(request).await.unwrap().into_inner().registrations;
    let revisions = Vec::from_iter(stored.into_iter().map(|one| one.revision.unwrap().name));
    for namespace in ["shop", "blog"] {
        // It is never probed, since nobody says that it has started.
        let parent = format!("namespaces/{namespace}/workloads/web");
        let backend = json!({"parent": parent, "address": "127.0.0.1"});
        state.declare_backend(message::<v1::DeclareBackendRequest>(backend)).await.unwrap();
    }
    revisions[0].clone()
}

async fn all_that_is_stored(reader: &Connection) -> Vec<Vec<u8>> {
    let mut all: Vec<Vec<u8>> = Vec::new();
    for list in ["ListRevisions", "ListDeclaredBackends", "ListStartups"] {
        all.push(call(reader, &format!("readyline.v1.RevisionState/{list}"), &[]).await.unwrap());
    }
    all
}

#[tokio::test]
async fn every_method_admits_its_role_in_its_namespace_and_nobody_else() {
    let guarded = Guarded::start(&[]).await;
    let mut callers = vec![(String::new(), guarded.connect(guarded.anonymous()))];
    let bound = ROLES.iter().flat_map(|role| PLACES.map(|place| format!("{role}.{place}")));
    for name in bound.chain(["stranger".to_owned()]) {
        callers.push((name.clone(), guarded.with_certificate(&name)));
        callers.push((name.clone(), guarded.with_token(&guarded.reviews.token(&name))));
    }
    let admin = guarded.with_certificate("spiffe://test/writer.all");
    let revision = fill(&admin).await;
    let mut tracker = RevisionStateClient::new(guarded.with_certificate("tracker.all"));
    let startups = ["shop", "blog"].map(|namespace| startup(&revision, namespace));
    let request: v1::RecordStartupsRequest = message(json!({"startups": startups}));
    tracker.record_startups(request).await.unwrap();

    for method in methods() {
        let Case { role, requests } = case(&method, &revision);
        for (about, request) in requests {
            let (allowed, denied): (Vec<_>, Vec<_>) =
                callers.iter().partition(|(name, _)| expected(name, role, about) == Code::Ok);
            let before = all_that_is_stored(&admin).await;
            for (name, connection) in denied {
                let code = call(connection, &method, &request).await.err().map(|s| s.code());
                assert_eq!(code, Some(expected(name, role, about)), "{name}: {method} {about:?}");
            }
            assert!(before == all_that_is_stored(&admin).await, "a denied {method} wrote");

            for (name, connection) in allowed {
                let answer = match call(connection, &method, &request).await {
                    Err(status) if method.contains("Delta") => {
                        assert_eq!(status.code(), Code::Unimplemented);
                        continue;
                    }
                    answer => answer.unwrap_or_else(|status| panic!("{name}: {method}: {status}")),
                };
                let text = String::from_utf8_lossy(&answer);
                assert!(role == Some("tracker") || !text.contains(SECRET), "{method}: {text}");
                assert!(!method.ends_with("SyncTracker") || text.contains(SECRET), "{text}");
                assert!(about != About::Shop || !text.contains("blog/"), "{method}: {text}");
                // So the line above has something to find.
                let shows_all = about == About::Everything && method.contains("/List");
                assert!(!shows_all || text.contains("blog/"), "{method}: {text}");
                if role == Some("writer") {
                    fill(&admin).await;
                }
            }
        }
    }
    for (name, connection) in &callers {
        let status = call(connection, "readyline.v1.RevisionState/New", &[]).await.unwrap_err();
        assert_eq!(status.code(), Code::PermissionDenied, "{name}");
    }
}

/// Messages as they are on the wire.
#[derive(Clone, Copy)]
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}

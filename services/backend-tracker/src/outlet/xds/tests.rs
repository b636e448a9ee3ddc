//! The protocol's rules, as a client sees them, on a paused clock.

use std::{sync::Arc, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::Cluster,
            core::v3::{HealthStatus, Node, address::Address, socket_address::PortSpecifier},
            endpoint::v3::{ClusterLoadAssignment, LbEndpoint, lb_endpoint::HostIdentifier},
            listener::v3::Listener,
        },
        service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
    },
    google::{
        protobuf::{Struct, Value, value},
        rpc,
    },
};
use futures_util::{StreamExt, stream::BoxStream};
use prost::Message;
use readyline_proto::v1::{Port, Reason};
use readyline_serve::Caller;
use readyline_tracker_core::{BackendView, Freshness, Source, Sources, Time};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::{
    Ads,
    resources::Kind::{
        Assignment as Eds, Cluster as Cds, Listener as Lds, {self},
    },
    session::MAX_NAMES,
    stream::{ACK_TIMEOUT, AdsStream, SYNC_TIMEOUT},
};
use crate::outlet::{
    Hub,
    tests::{hub_with_pods, pod, synced_hub, view},
};

struct Client {
    requests: mpsc::UnboundedSender<Result<DiscoveryRequest, Status>>,
    responses: BoxStream<'static, Result<DiscoveryResponse, Status>>,
    names: [Vec<String>; 3],
    nonces: [String; 3],
    node: Option<Node>,
}

impl Client {
    fn of(ads: &Ads) -> Self {
        let (requests, received) = mpsc::unbounded_channel();
        let received = UnboundedReceiverStream::new(received).boxed();
        let responses =
            AdsStream::new(ads.0.clone(), Caller::UNRESTRICTED, received).unwrap().responses();
        Self { requests, responses, names: <_>::default(), nonces: <_>::default(), node: None }
    }

    fn send(&mut self, kind: Kind, error_detail: Option<rpc::Status>) {
        let request = DiscoveryRequest {
            node: self.node.take(),
            type_url: kind.type_url().into(),
            resource_names: self.names[kind as usize].clone(),
            response_nonce: self.nonces[kind as usize].clone(),
            error_detail,
            ..DiscoveryRequest::default()
        };
        self.requests.send(Ok(request)).unwrap();
    }

    fn ask(&mut self, kind: Kind, names: &[impl ToString]) {
        self.names[kind as usize] = names.iter().map(ToString::to_string).collect();
        self.send(kind, None);
    }

    /// The next response, if one comes within a second. It is not acknowledged.
    async fn read(&mut self) -> Option<(Kind, DiscoveryResponse)> {
        let response = timeout(Duration::from_secs(1), self.responses.next()).await.ok()?;
        let response = response.unwrap().unwrap();
        Some((Kind::ALL.into_iter().find(|k| k.type_url() == response.type_url)?, response))
    }

    /// Acknowledges responses until none comes, and returns them in short.
    async fn heard(&mut self) -> Vec<String> {
        let mut heard = Vec::new();
        while let Some((kind, response)) = self.read().await {
            heard.push(short(kind, &response));
            self.nonces[kind as usize] = response.nonce;
            self.send(kind, None);
            assert!(heard.len() <= MAX_NAMES, "acknowledgements are answered");
        }
        heard
    }

    async fn ending(&mut self) -> Status {
        self.responses.next().await.unwrap().unwrap_err()
    }
}

fn short(kind: Kind, response: &DiscoveryResponse) -> String {
    let resources = response.resources.iter().map(|any| match (kind, &*any.value) {
        (Lds, bytes) => Listener::decode(bytes).unwrap().name,
        (Cds, bytes) => Cluster::decode(bytes).unwrap().name,
        (Eds, bytes) => {
            let assignment = ClusterLoadAssignment::decode(bytes).unwrap();
            let endpoints = assignment.endpoints.iter().flat_map(|locality| {
                assert!(locality.locality.is_some());
                assert_eq!(locality.load_balancing_weight.unwrap().value, 1);
                locality.lb_endpoints.iter().map(host_and_port)
            });
            format!("{}={}", assignment.cluster_name, Vec::from_iter(endpoints).join("+"))
        }
    });
    let errors = response.resource_errors.iter().map(|error| {
        let code = Code::from(error.error_detail.as_ref().unwrap().code);
        format!("{}!{code:?}", error.resource_name.as_ref().unwrap().name)
    });
    format!("{kind:?}[{}]", Vec::from_iter(resources.chain(errors)).join(" "))
}

fn host_and_port(endpoint: &LbEndpoint) -> String {
    assert_eq!(endpoint.health_status(), HealthStatus::Healthy);
    let Some(HostIdentifier::Endpoint(endpoint)) = &endpoint.host_identifier else { panic!() };
    let Some(Address::SocketAddress(socket)) = endpoint.address.clone().unwrap().address else {
        panic!()
    };
    let Some(PortSpecifier::PortValue(port)) = socket.port_specifier else { panic!() };
    format!("{}:{port}", socket.address.strip_prefix("10.0.0.").unwrap())
}

fn backend(workload: &str, uid: &str, host: u8, reason: Reason) -> Arc<BackendView> {
    let mut view = view(workload, uid, reason);
    let identity = Arc::make_mut(&mut Arc::make_mut(&mut view).identity);
    identity.addresses = [[10, 0, 0, host].into()].into();
    let port = |(name, number): (&str, i32)| Port { name: name.into(), number };
    identity.ports = [("http", 80), ("grpc", 81)].map(port).into();
    view
}

fn ready(workload: &str, host: u8) -> Arc<BackendView> {
    backend(workload, &host.to_string(), host, Reason::GatesPassed)
}

fn serving() -> (Hub, Ads) {
    let hub = synced_hub();
    (hub.clone(), Ads::new(hub))
}

#[tokio::test(start_paused = true)]
async fn an_assignment_lists_routable_addresses_once_each_and_is_sent_only_on_change() {
    let (hub, ads) = serving();
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web", "shop/web:grpc", "shop/web:9090"]);
    client.heard().await;

    hub.update(backend("shop/web", "1", 1, Reason::Probing));
    assert_eq!(client.heard().await, [""; 0]);
    hub.update(ready("shop/web", 1));
    let heard = client.heard().await.concat();
    assert!(heard.contains("shop/web=1:80") && heard.contains("shop/web:grpc=1:81"), "{heard}");
    assert!(!heard.contains("9090"), "{heard}");

    client.ask(Eds, &["shop/web"]);
    hub.update(backend("shop/web", "1", 1, Reason::KubernetesReady));
    hub.update(backend("shop/web", "heir", 1, Reason::KubernetesReady));
    hub.remove(backend("shop/web", "1", 1, Reason::Removed));
    assert_eq!(client.heard().await, [""; 0]);
    hub.update(backend("shop/web", "heir", 1, Reason::Terminating));
    assert_eq!(client.heard().await, ["Assignment[shop/web=]"]);
}

#[tokio::test(start_paused = true)]
async fn a_stale_nonce_is_not_answered_and_changes_merge_until_the_reply() {
    let (hub, ads) = serving();
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web"]);
    let (_, first) = client.read().await.unwrap();
    client.ask(Eds, &["shop/web", "shop/cart"]);
    assert!(client.read().await.is_none());
    (1..=100).for_each(|host| _ = hub.update(ready("shop/web", host)));
    (1..100).for_each(|host| {
        _ = hub.remove(backend("shop/web", &host.to_string(), host, Reason::Removed))
    });
    assert!(client.read().await.is_none());

    client.nonces[Eds as usize] = first.nonce;
    client.send(Eds, None);
    assert_eq!(client.heard().await, ["Assignment[shop/cart= shop/web=100:80]"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_response_is_not_repeated_and_the_next_change_is_sent() {
    let (hub, ads) = serving();
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web"]);
    client.nonces[Eds as usize] = client.read().await.unwrap().1.nonce;
    client.send(Eds, Some(rpc::Status::default()));
    assert_eq!(client.heard().await, [""; 0]);
    hub.update(ready("shop/web", 1));
    assert_eq!(client.heard().await, ["Assignment[shop/web=1:80]"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_asked_for_again_is_sent_again_even_under_a_stale_nonce() {
    let (_hub, ads) = serving();
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web", "shop/web"]);
    let (_, response) = client.read().await.unwrap();
    assert_eq!(short(Eds, &response), "Assignment[shop/web=]");
    client.ask(Eds, &[""; 0]);
    client.ask(Eds, &["shop/web"]);
    client.nonces[Eds as usize] = response.nonce;
    client.send(Eds, None);
    assert_eq!(client.heard().await, ["Assignment[shop/web=]"]);
}

#[tokio::test(start_paused = true)]
async fn listeners_go_all_together_and_a_bad_name_spoils_no_other() {
    let hub = Hub::new(Arc::new(Sources::new(vec!["shop".into()], [], true, Time::default())));
    hub.set_freshness(Source::Store, Freshness::Current);
    let mut client = Client::of(&Ads::new(hub));
    client.ask(Lds, &["shop/web"]);
    assert_eq!(client.heard().await, ["Listener[shop/web]"]);
    client.ask(Lds, &["shop/web", "shop/cart:80", "blog/web", "web", "shop/web:"]);
    assert_eq!(
        client.heard().await,
        ["Listener[shop/cart:80 shop/web blog/web!FailedPrecondition shop/web:!InvalidArgument \
          web!InvalidArgument]"]
    );
}

#[tokio::test(start_paused = true)]
async fn no_names_means_all_clusters_only_until_one_is_named() {
    let (hub, ads) = serving();
    hub.update(ready("blog/web", 1));
    hub.update(ready("shop/web", 2));
    let mut client = Client::of(&ads);
    let namespace = Value { kind: Some(value::Kind::StringValue("shop".into())) };
    let metadata = Some(Struct { fields: [("namespace".to_owned(), namespace)].into() });
    client.node = Some(Node { metadata, ..Node::default() });
    client.ask(Cds, &[""; 0]);
    client.ask(Lds, &[""; 0]);
    assert_eq!(client.heard().await, ["Cluster[shop/web]", "Listener[]"]);

    hub.update(ready("shop/cart", 3));
    hub.update(ready("news/web", 4));
    assert_eq!(client.heard().await, ["Cluster[shop/cart shop/web]"]);
    hub.remove(backend("shop/web", "2", 2, Reason::Removed));
    assert_eq!(client.heard().await, ["Cluster[shop/cart]"]);
    client.ask(Cds, &["*", "blog/web"]);
    assert_eq!(client.heard().await, ["Cluster[blog/web shop/cart]"]);

    client.ask(Cds, &[""; 0]);
    assert_eq!(client.heard().await, [""; 0]);
    hub.update(ready("shop/more", 5));
    assert_eq!(client.heard().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_is_followed_by_its_assignment_even_one_already_sent() {
    let (hub, ads) = serving();
    hub.update(ready("shop/web", 1));
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web"]);
    client.heard().await;
    client.ask(Cds, &["shop/web"]);
    assert_eq!(client.heard().await, ["Cluster[shop/web]", "Assignment[shop/web=1:80]"]);
    client.ask(Cds, &["shop/web", "shop/cart"]);
    assert_eq!(client.heard().await, ["Cluster[shop/cart shop/web]"]);
}

#[tokio::test(start_paused = true)]
async fn versions_are_the_same_on_every_replica() {
    let mut versions = Vec::new();
    for hosts in [[1, 2], [2, 1], [1, 3]] {
        let (hub, ads) = serving();
        hosts.into_iter().for_each(|host| _ = hub.update(ready("shop/web", host)));
        let mut client = Client::of(&ads);
        client.ask(Eds, &["shop/web"]);
        versions.push(client.read().await.unwrap().1.version_info);
    }
    assert!(versions[0] == versions[1] && versions[0] != versions[2], "{versions:?}");
}

#[tokio::test(start_paused = true)]
async fn a_version_is_the_start_of_the_sha256_of_its_resource() {
    let mut client = Client::of(&serving().1);
    client.ask(Eds, &["shop/web"]);
    // printf '\n\bshop/web' | sha256sum
    assert_eq!(client.read().await.unwrap().1.version_info, "1c501324b209da96");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_task_of_an_assignment_is_reported_and_its_normal_end_is_not() {
    let (_hub, ads) = serving();
    let mut client = Client::of(&ads);
    client.ask(Eds, &["shop/web"]);
    client.heard().await;
    drop(client);
    assert!(timeout(Duration::from_secs(1), ads.task_died()).await.is_err());
    assert_eq!(ads.0.assignments.len(), 0);

    ads.0.assignments.spawn(async { panic!("a bug") });
    assert!(timeout(Duration::from_secs(1), ads.task_died()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_client_keeps_no_old_assignment_alive() {
    let (hub, ads) = serving();
    let (mut stalled, name) = (Client::of(&ads), Arc::from("shop/web"));
    stalled.ask(Eds, &["shop/web"]);
    stalled.heard().await;
    let latest = ads.0.assignments.follow(&name, name.parse().unwrap(), &Caller::UNRESTRICTED);
    let mut latest = latest.unwrap();
    let old = Arc::downgrade(latest.borrow().as_ref().unwrap());
    hub.update(ready("shop/web", 1));
    latest.changed().await.unwrap();
    assert_eq!(old.strong_count(), 0);
    assert_eq!(stalled.heard().await, ["Assignment[shop/web=1:80]"]);
}

fn returning_wildcard_client(ads: &Ads) -> Client {
    let client = Client::of(ads);
    let (type_url, version_info) = (Cds.type_url().into(), "of another tracker".into());
    let request = DiscoveryRequest { type_url, version_info, ..DiscoveryRequest::default() };
    client.requests.send(Ok(request)).unwrap();
    client
}

#[tokio::test(start_paused = true)]
async fn a_returning_wildcard_client_hears_of_pods_without_the_store_and_loses_no_cluster() {
    let hub = hub_with_pods();
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    hub.update(pod("shop/web", "a", Reason::KubernetesReady));
    let mut client = returning_wildcard_client(&Ads::new(hub.clone()));
    assert_eq!(client.heard().await, [""; 0]);
    client.ask(Eds, &["shop/vm", "shop/vm:grpc"]);
    assert_eq!(client.heard().await, ["Cluster[shop/vm shop/web]"]);

    hub.set_freshness(Source::Store, Freshness::Current);
    assert!(client.heard().await.contains(&"Cluster[shop/web]".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_workload_joins_a_wildcard_once_settled_unless_the_client_has_it() {
    let (hub, ads) = serving();
    let vm = || Arc::new("shop/vm".parse().unwrap());
    hub.unsettle(vm());
    hub.update(view("shop/vm", "vm", Reason::Probing));
    hub.update(pod("shop/web", "a", Reason::KubernetesReady));
    assert_eq!(returning_wildcard_client(&ads).heard().await, ["Cluster[shop/vm shop/web]"]);
    let mut new = Client::of(&ads);
    new.ask(Cds, &[""; 0]);
    assert_eq!(new.heard().await, ["Cluster[shop/web]"]);
    hub.settle(&vm());
    assert_eq!(new.heard().await, ["Cluster[shop/vm shop/web]"]);

    hub.unsettle(vm());
    hub.update(pod("shop/cart", "b", Reason::KubernetesReady));
    assert_eq!(new.heard().await, ["Cluster[shop/cart shop/vm shop/web]"]);
}

#[tokio::test(start_paused = true)]
async fn a_tracker_that_has_not_synced_says_nothing_and_then_sends_the_client_on() {
    let hub = Hub::new(Arc::default());
    let ads = Ads::new(hub.clone());
    let mut early = Client::of(&ads);
    let began = tokio::time::Instant::now();
    Kind::ALL.into_iter().for_each(|kind| early.ask(kind, &["shop/web"]));
    assert_eq!(early.ending().await.code(), Code::Unavailable);
    assert_eq!(began.elapsed(), SYNC_TIMEOUT);

    let mut client = Client::of(&ads);
    client.ask(Cds, &[""; 0]);
    client.ask(Eds, &["shop/web"]);
    assert_eq!(client.heard().await, [""; 0]);
    hub.update(ready("shop/web", 1));
    hub.set_freshness(Source::Store, Freshness::Current);
    assert_eq!(client.heard().await, ["Cluster[shop/web]", "Assignment[shop/web=1:80]"]);

    hub.set_freshness(Source::Store, Freshness::Lost("lost".into()));
    tokio::time::advance(SYNC_TIMEOUT).await;
    assert_eq!(client.heard().await, [""; 0]);
    hub.drain();
    assert_eq!(client.ending().await.code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_a_wildcard_has_pods_alone_unless_that_would_delete_clusters() {
    let hub = hub_with_pods();
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    hub.set_freshness(Source::Store, Freshness::Failing("refused".into()));
    hub.update(ready("shop/web", 1));
    let ads = Ads::new(hub);
    let mut new = Client::of(&ads);
    new.ask(Cds, &[""; 0]);
    assert_eq!(new.heard().await, ["Cluster[shop/web]"]);
    assert_eq!(returning_wildcard_client(&ads).ending().await.code(), Code::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_acknowledges_gets_one_response_and_delays_nobody() {
    let (hub, ads) = serving();
    let [mut mute, mut deaf, mut good] = [(); 3].map(|()| Client::of(&ads));
    for client in [&mut mute, &mut deaf, &mut good] {
        client.ask(Eds, &["shop/web"]);
        client.read().await.unwrap();
        client.nonces[Eds as usize] = "1".into();
    }
    let began = tokio::time::Instant::now();
    deaf.send(Eds, None);
    good.send(Eds, None);
    hub.update(ready("shop/web", 1));
    assert_eq!(good.heard().await, ["Assignment[shop/web=1:80]"]);
    assert_eq!(mute.ending().await.code(), Code::DeadlineExceeded);
    assert_eq!(began.elapsed(), ACK_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn names_are_limited_on_each_stream_and_given_back_when_it_ends() {
    let (_hub, ads) = serving();
    let names = Vec::from_iter((0..=MAX_NAMES).map(|n| format!("shop/web-{n}")));
    let taken = || ads.0.subscriptions.taken();
    let mut client = Client::of(&ads);
    client.ask(Eds, &names[..MAX_NAMES]);
    assert_eq!(client.heard().await.concat().matches('=').count(), MAX_NAMES);
    assert_eq!((taken(), ads.0.assignments.len()), (MAX_NAMES, MAX_NAMES));
    client.ask(Eds, &names[..10]);
    client.heard().await;
    assert_eq!((taken(), ads.0.assignments.len()), (10, 10));

    client.ask(Eds, &names);
    assert_eq!(client.ending().await.code(), Code::ResourceExhausted);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((taken(), ads.0.assignments.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn all_clients_of_a_name_share_one_encoding() {
    let (hub, ads) = serving();
    let name = Arc::from("shop/web");
    let mut clients = [(); 2].map(|()| {
        ads.0.assignments.follow(&name, name.parse().unwrap(), &Caller::UNRESTRICTED).unwrap()
    });
    hub.update(ready("shop/web", 1));
    clients[0].changed().await.unwrap();
    let [first, second] = clients.map(|latest| latest.borrow().clone().unwrap());
    assert!(Arc::ptr_eq(&first, &second));
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_namespace_ends_no_stream_and_is_served_once_it_is_listed() {
    let names = ["shop".to_owned(), "blog".to_owned()];
    let hub =
        Hub::new(Arc::new(Sources::new(names.to_vec(), names.map(Some), false, Time::default())));
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    hub.set_freshness(Source::Pods(1), Freshness::Forbidden("403".into()));
    let mut client = Client::of(&Ads::new(hub.clone()));
    client.ask(Cds, &["shop/web", "blog/web"]);
    assert_eq!(client.heard().await, ["Cluster[blog/web shop/web]"]);
    client.ask(Eds, &["shop/web", "blog/web"]);
    assert!(matches!(&client.heard().await[..], [one] if !one.contains("blog")));

    tokio::time::sleep(Duration::from_secs(60)).await;
    hub.set_freshness(Source::Pods(1), Freshness::Current);
    assert!(matches!(&client.heard().await[..], [one] if one.contains("blog/web")));
}

//! Clients that stop reading, on real connections to the tracker's services.

use std::{sync::Arc, time::Duration};

use clap::Parser;
use envoy_types::pb::envoy::service::discovery::v3::{
    DiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
};
use futures_util::{StreamExt, stream};
use readyline_client::{Scope, Subscription, Update};
use readyline_proto::v1::{
    Port, Reason, WatchBackendsRequest, WatchBackendsResponse,
    backend_tracker_client::BackendTrackerClient, watch_backends_response::Event,
};
use readyline_serve::{ListenOptions, Server};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tonic::{
    Code, Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::{account::STALL_MILLIS, tests::small_hub};
use crate::{
    clock::Clock,
    outlet::{Ads, Service, hub::Hub, tests::pod},
    problems::Problems,
};

const PODS: usize = 1000;
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    listen: ListenOptions<0>,
}

/// A tracker with a budget of 1 MiB, and an endpoint whose streams take 1,000 bytes unread.
async fn serve() -> (Hub, Endpoint) {
    let hub = small_hub();
    (0..PODS).for_each(|number| publish(&hub, number));
    let flags = Flags::parse_from(["test", "--listen", "127.0.0.1:0"]);
    let mut server = Server::bind(&flags.listen).await.unwrap();
    let (questions, problems) = (mpsc::channel(1).0, Problems::default());
    server.add(Service::new(hub.clone(), questions, problems, Clock::start(), false).into_server());
    server.add(Ads::new(hub.clone()).into_server());
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address())).unwrap();
    tokio::spawn(server.serve());
    tokio::spawn(hub.budget().clone().run());
    (hub, endpoint.initial_stream_window_size(1000))
}

fn publish(hub: &Hub, number: usize) {
    let mut view = pod("shop/web", &number.to_string(), Reason::KubernetesReady);
    let identity = Arc::make_mut(&mut Arc::make_mut(&mut view).identity);
    identity.addresses = [[10, 0, (number >> 8) as u8, number as u8].into()].into();
    identity.ports = [Port { name: "http".into(), number: 80 }].into();
    hub.update(view);
}

async fn watch(channel: &Channel) -> Streaming<WatchBackendsResponse> {
    let mut client = BackendTrackerClient::new(channel.clone());
    client.watch_backends(WatchBackendsRequest::default()).await.unwrap().into_inner()
}

/// Reads until it has heard of the backend `uid`, and returns how many snapshots ended before that.
async fn hear_of(stream: &mut Streaming<WatchBackendsResponse>, uid: usize) -> usize {
    let mut snapshots = 0;
    loop {
        let message = timeout(DEADLINE, stream.message()).await.unwrap().unwrap().unwrap();
        let backends = match message.event.unwrap() {
            Event::Snapshot(chunk) => {
                snapshots += usize::from(chunk.end);
                chunk.backends
            }
            Event::Changes(changes) => changes.updated,
            Event::Heartbeat(_) => continue,
        };
        if backends.iter().any(|backend| backend.uid == uid.to_string()) {
            return snapshots;
        }
    }
}

async fn ending<T>(stream: &mut Streaming<T>) -> Status {
    let read_all = async {
        loop {
            if let Err(status) = stream.next().await.expect("a stream never ends with OK") {
                return status;
            }
        }
    };
    timeout(DEADLINE, read_all).await.unwrap()
}

async fn until(is_done: impl Fn() -> bool) {
    let wait = async {
        while !is_done() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(DEADLINE, wait).await.unwrap();
}

#[tokio::test]
async fn stalled_routers_are_told_why_and_return_while_a_healthy_one_misses_nothing() {
    let (hub, endpoint) = serve().await;
    let channel = endpoint.connect().await.unwrap();
    let mut client = Subscription::new([endpoint], Scope::Everything);
    assert!(matches!(client.next().await, Ok(Update::Changed(all)) if all.len() == PODS));
    let (mut stalled, mut healthy) = (watch(&channel).await, watch(&channel).await);
    hear_of(&mut healthy, 999).await;
    // Enough to fill the window of the client, which now reads no more.
    for number in PODS..PODS + 30 {
        publish(&hub, number);
        assert_eq!(hear_of(&mut healthy, number).await, 0);
    }
    sleep(Duration::from_millis(STALL_MILLIS + 100)).await;

    // Each removal is 100 KB that only the backlogs keep alive.
    for number in PODS + 30..PODS + 40 {
        let mut view = pod("shop/web", &number.to_string(), Reason::Removed);
        let identity = Arc::make_mut(&mut Arc::make_mut(&mut view).identity);
        let port = readyline_tracker_core::NamedPort {
            name: "p".repeat(100_000).into(),
            protocol: "TCP".into(),
            number: 1,
        };
        identity.named_ports = vec![port].into();
        hub.remove(view);
        publish(&hub, number + 10);
        assert_eq!(hear_of(&mut healthy, number + 10).await, 0);
    }
    let status = ending(&mut stalled).await;
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(status.message().contains("--send-budget-mib"), "{status}");

    let mut interruptions: Vec<Code> = Vec::new();
    while client.backends().count() < PODS + 40 {
        if let Update::Interrupted(status) =
            timeout(DEADLINE, client.next()).await.unwrap().unwrap()
        {
            interruptions.push(status.code());
        }
    }
    assert_eq!((interruptions, hub.budget().evictions()), (vec![Code::ResourceExhausted], 2));
}

#[tokio::test]
async fn stalled_xds_streams_are_reset_and_their_connection_goes_on() {
    let (hub, endpoint) = serve().await;
    let channel = endpoint.connect().await.unwrap();
    let mut healthy = watch(&channel).await;
    hear_of(&mut healthy, 999).await;
    let request = DiscoveryRequest {
        type_url: "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment".into(),
        resource_names: vec!["shop/web".into()],
        ..DiscoveryRequest::default()
    };
    let (mut client, mut stalled) = (AggregatedDiscoveryServiceClient::new(channel), Vec::new());
    for _ in 0..20 {
        let requests = stream::iter([request.clone()]).chain(stream::pending());
        stalled.push(client.stream_aggregated_resources(requests).await.unwrap().into_inner());
    }
    until(|| hub.budget().evictions() > 0 && hub.budget().unsent_bytes() <= 512 << 10).await;
    publish(&hub, PODS);
    assert_eq!(hear_of(&mut healthy, PODS).await, 0);
    let endings = stalled.iter_mut().map(|stream| Box::pin(ending(stream)));
    let (status, ..) = futures_util::future::select_all(endings).await;
    assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
}

/// With no window at all, hyper holds each stream's first message and never polls it again.
#[tokio::test]
async fn a_connection_whose_streams_cannot_be_reset_is_closed() {
    let (hub, endpoint) = serve().await;
    let mut healthy = watch(&endpoint.connect().await.unwrap()).await;
    hear_of(&mut healthy, 999).await;
    let channel = endpoint.initial_stream_window_size(0).connect().await.unwrap();
    let mut stalled = Vec::new();
    for _ in 0..300 {
        stalled.push(watch(&channel).await);
        if hub.budget().unsent_bytes() > 600 << 10 {
            break;
        }
    }
    publish(&hub, PODS);
    assert_eq!(hear_of(&mut healthy, PODS).await, 0);
    until(|| hub.subscribers() == 1 && hub.budget().unsent_bytes() == 0).await;
    assert!(hub.budget().evictions() > 0);
    ending(&mut stalled[0]).await;
}

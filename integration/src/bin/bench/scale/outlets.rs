//! xDS and EndpointSlices for one large workload in a rolling update.
//!
//! Among 5,000 Pods, one change cost 1,423 µs of CPU for the first xDS client, and 315 µs for each
//! further one, which shares the encoding. 50 single changes wrote 50 slices. After an update of
//! 250 Pods a second with 10 xDS clients, xDS was 5 ms behind and the slices 28 ms, with 1,071
//! writes. That took 1,042 µs a change: 77% of a core, and 55% for this process.

use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use envoy_types::pb::envoy::{
    config::endpoint::v3::{ClusterLoadAssignment, lb_endpoint::HostIdentifier},
    service::discovery::v3::{
        DiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient,
    },
};
use prost::Message;
use readyline_integration::{cluster::service_of_workload, eventually};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{sleep, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{
    pod::{Pod, State},
    rig::{Rig, connect},
};
use crate::report::{Report, percentile};

const PODS: u32 = 5000;
const REPLACED_A_SECOND: u32 = 250;
/// How many Pods are terminating at any time.
const DRAINING: u32 = 100;
const CLIENTS: usize = 10;
const LONE_CHANGES: u32 = 50;
const SLICES: &str = "endpointslices";
const WORKLOAD: &str = "default/web";

/// The latest assignment that a client has, and when it came.
type Latest = watch::Receiver<(Instant, Vec<u8>)>;

fn pod(number: u32, workload: &Arc<str>) -> Pod {
    // EndpointSlices take no loopback address.
    let ip = Ipv4Addr::from(Ipv4Addr::new(10, 244, 1, 0).to_bits() + number);
    Pod { ip, ..Pod::new(number, workload, State::Ready) }
}

pub(super) async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let workload: Arc<str> = WORKLOAD.into();
    let flags = ["--endpoint-slices", "--lease-namespace=default"];
    let rig = Rig::start((0..PODS).map(|number| pod(number, &workload)), &flags).await?;
    let mut tasks: JoinSet<anyhow::Result<()>> = JoinSet::new();

    // The cost of each further client shows whether the assignment is encoded again for it.
    let mut clients: Vec<Latest> = vec![subscribe(&rig, &mut tasks).await?];
    let with_one = lone_changes(&rig, &mut clients).await?;
    while clients.len() < CLIENTS {
        clients.push(subscribe(&rig, &mut tasks).await?);
    }
    let with_all = lone_changes(&rig, &mut clients).await?;
    let each = (with_all.1 - with_one.1) / (CLIENTS - 1) as f64;
    let figures = format!(
        "{:.2} ms and {:.0} us of CPU for one client; {each:.0} us for each further one",
        with_one.0, with_one.1
    );
    report.figure(&format!("xDS, a change among {PODS}"), &figures);

    let mut service = service_of_workload("web", "web");
    service["metadata"]["namespace"] = "default".into();
    service["spec"]["ipFamilies"] = vec!["IPv4"].into();
    rig.api.create("services", service);
    eventually("the slices are written", async || in_slices(&rig).len() == PODS as usize).await;
    rig.settle().await?;
    let before = rig.api.writes(SLICES);
    lone_changes(&rig, &mut clients).await?;
    let writes = rig.api.writes(SLICES) - before;
    let figures = format!("{writes} slices written for {LONE_CHANGES} changes");
    report.line(
        &format!("slices, a change among {PODS}"),
        &figures,
        writes == LONE_CHANGES as usize,
    );

    let (meter, before, began) = (rig.meter()?, rig.api.writes(SLICES), Instant::now());
    for step in 0..PODS + DRAINING {
        sleep_until((began + Duration::from_secs(step.into()) / REPLACED_A_SECOND).into()).await;
        if step < PODS {
            rig.api.put(pod(PODS + step, &workload));
            rig.api.put(rig.api.pod(step).turn(State::Terminating));
        }
        step.checked_sub(DRAINING).map(|old| rig.api.delete(old));
    }
    let summary = meter.summary(3 * PODS as usize, "a change")?;
    // One more withdrawal marks the end, whatever was merged before it.
    let (ended, mut last_write) = (Instant::now(), (rig.api.writes(SLICES), Instant::now()));
    rig.api.put(rig.api.pod(PODS).turn(State::Running));
    while last_write.1.elapsed() < Duration::from_secs(2) {
        sleep(Duration::from_millis(1)).await;
        if rig.api.writes(SLICES) != last_write.0 {
            last_write = (rig.api.writes(SLICES), Instant::now());
        }
    }

    let expected: BTreeSet<String> =
        (PODS + 1..2 * PODS).map(|n| pod(n, &workload).ip.to_string()).collect();
    ensure!(in_slices(&rig) == expected, "the slices do not list the routable Pods");
    let mut last_client = ended;
    for client in &clients {
        let (at, assignment) = &*client.borrow();
        ensure!(in_assignment(assignment)? == expected, "xDS does not list the routable Pods");
        last_client = last_client.max(*at);
    }
    let [xds, slices] = [last_client, last_write.1].map(|at| (at - ended).as_secs_f64() * 1000.0);
    let figures = format!(
        "behind at its end: {CLIENTS} xDS clients {xds:.0} ms, slices {slices:.0} ms; {} writes",
        last_write.0 - before
    );
    report.line(
        &format!("{REPLACED_A_SECOND} Pods replaced a second"),
        &figures,
        xds.max(slices) < 2000.0,
    );
    report.figure("", &summary);
    Ok(())
}

/// Withdraws and restores Pods, with rests between. Returns the median wait of the last client in
/// milliseconds, and the tracker's microseconds of CPU for a change.
async fn lone_changes(rig: &Rig, clients: &mut [Latest]) -> anyhow::Result<(f64, f64)> {
    let (meter, mut waits) = (rig.meter()?, Vec::new());
    for change in 0..LONE_CHANGES {
        let state = if change % 2 == 0 { State::Running } else { State::Ready };
        let began = Instant::now();
        rig.api.put(rig.api.pod(change / 2 * 199).turn(state));
        for client in &mut *clients {
            client.changed().await?;
        }
        waits.push(began.elapsed());
        sleep(Duration::from_millis(60)).await;
    }
    Ok((percentile(&waits, 50), meter.micros_for_each(LONE_CHANGES as usize)?))
}

/// A client that acknowledges everything and decodes nothing.
async fn subscribe(rig: &Rig, tasks: &mut JoinSet<anyhow::Result<()>>) -> anyhow::Result<Latest> {
    let request = DiscoveryRequest {
        type_url: "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment".into(),
        resource_names: vec![WORKLOAD.into()],
        ..DiscoveryRequest::default()
    };
    let (requests, queued) = mpsc::unbounded_channel();
    requests.send(request.clone())?;
    let mut client = AggregatedDiscoveryServiceClient::new(connect(rig.address()).await?);
    let mut responses = client
        .stream_aggregated_resources(UnboundedReceiverStream::new(queued))
        .await?
        .into_inner();
    let (sender, mut latest) = watch::channel((Instant::now(), Vec::new()));
    tasks.spawn(async move {
        while let Some(mut response) = responses.message().await? {
            sender
                .send((Instant::now(), response.resources.pop().context("no assignment")?.value))?;
            requests
                .send(DiscoveryRequest { response_nonce: response.nonce, ..request.clone() })?;
        }
        Ok(())
    });
    latest.changed().await?;
    Ok(latest)
}

fn in_assignment(encoded: &[u8]) -> anyhow::Result<BTreeSet<String>> {
    let localities = ClusterLoadAssignment::decode(encoded)?.endpoints.into_iter();
    let hosts = localities.flat_map(|locality| locality.lb_endpoints).filter_map(|endpoint| {
        let HostIdentifier::Endpoint(endpoint) = endpoint.host_identifier? else { return None };
        Some(endpoint.hostname.split_once(':')?.0.to_owned())
    });
    Ok(hosts.collect())
}

fn in_slices(rig: &Rig) -> BTreeSet<String> {
    let slices = rig.api.objects(SLICES);
    let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready.filter_map(|endpoint| Some(endpoint["addresses"][0].as_str()?.to_owned())).collect()
}

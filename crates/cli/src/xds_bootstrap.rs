//! `readyline xds-bootstrap`: the file that points a gRPC client, or Envoy, at a tracker.

use std::{net::SocketAddr, process::ExitCode};

use anyhow::ensure;
use readyline_proto::{WorkloadName, parse_namespace};
use serde_json::{Value, json};
use tonic::transport::Uri;

use crate::{print, remote::ServerFlags, xds_credentials::XdsCredentials};

/// Envoy's name for the tracker. It has no slash, so no workload's Cluster can clash with it.
const TRACKER_CLUSTER: &str = "readyline";

/// Print the bootstrap file for gRPC's own xDS client, or for Envoy
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    readyline xds-bootstrap > xds.json    # then set GRPC_XDS_BOOTSTRAP=xds.json\n  \
    readyline xds-bootstrap --envoy --route default/hello > envoy.json")]
pub(crate) struct XdsBootstrap {
    /// How the client is named in the tracker's log
    #[arg(long, value_name = "ID", default_value = "readyline-client", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node_id: String,

    /// Print Envoy's bootstrap, in which each workload is a cluster called NS/NAME
    #[arg(long)]
    envoy: bool,

    /// Give Envoy only this namespace's clusters [default: that of --route, or all]
    #[arg(short, long, requires = "envoy", value_parser = parse_namespace)]
    namespace: Option<String>,

    /// Give Envoy a listener that sends every request to this workload
    #[arg(long, requires = "envoy", value_name = "NS/NAME")]
    route: Option<WorkloadName>,

    /// Where that listener takes requests
    #[arg(long, requires = "route", value_name = "IP:PORT", default_value = "127.0.0.1:10000")]
    route_listen: SocketAddr,

    #[command(flatten)]
    server: ServerFlags,
}

impl XdsBootstrap {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let credentials = XdsCredentials::of(&self.server.dial)?;
        let bootstrap =
            if self.envoy { self.for_envoy(&credentials) } else { self.for_grpc(&credentials) };
        print::json(&bootstrap?)?;
        if credentials.has_token() && !self.envoy {
            print::note(
                "gRPC sends the token only with GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS=true",
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    fn for_grpc(&self, credentials: &XdsCredentials) -> anyhow::Result<Value> {
        let tracker = self.server.tracker_address()?;
        // Trust lets the tracker set each call's `:authority`.
        let features = ["xds_v3", "trusted_xds_server"];
        let mut server = json!({"server_uri": tracker, "server_features": features});
        credentials.add_for_grpc(&mut server)?;
        Ok(json!({"xds_servers": [server], "node": {"id": self.node_id}}))
    }

    fn for_envoy(&self, credentials: &XdsCredentials) -> anyhow::Result<Value> {
        let routed = self.route.as_ref().map(WorkloadName::namespace);
        let namespace = self.namespace.as_deref().or(routed);
        ensure!(routed.is_none() || routed == namespace, "--route is outside --namespace");
        let mut node = json!({"id": self.node_id, "cluster": self.node_id});
        if let Some(namespace) = namespace {
            node["metadata"] = json!({"namespace": namespace});
        }
        let tracker = self.server.tracker_address()?;
        let (service, cluster) = match credentials.envoy_service_with_token(&tracker) {
            Some(service) => (service, None),
            None => (
                json!({"envoy_grpc": {"cluster_name": TRACKER_CLUSTER}}),
                Some(tracker_cluster(&tracker.parse()?, credentials)?),
            ),
        };
        let listeners = self.route.iter().map(|workload| listener(self.route_listen, workload));
        Ok(json!({
            "node": node,
            "dynamic_resources": {
                "ads_config": {
                    "api_type": "GRPC",
                    "transport_api_version": "V3",
                    "grpc_services": [service],
                    "set_node_on_first_message_only": true,
                },
                "cds_config": {"ads": {}, "resource_api_version": "V3"},
            },
            "static_resources": {
                "clusters": cluster.as_slice(),
                "listeners": listeners.collect::<Value>(),
            },
        }))
    }
}

fn tracker_cluster(tracker: &Uri, credentials: &XdsCredentials) -> anyhow::Result<Value> {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let host = tracker.host().unwrap_or_default().trim_matches(['[', ']']);
    let address = json!({"socket_address": {"address": host, "port_value": tracker.port_u16()}});
    // Without pings, Envoy would keep its last endpoints for ever behind a dead connection. With
    // these, it leaves a dead tracker within about 15 s.
    let http2 = json!({"connection_keepalive": {"interval": "10s", "timeout": "5s"}});
    let mut cluster = json!({
        "name": TRACKER_CLUSTER,
        "type": "STRICT_DNS",
        "dns_lookup_family": "ALL",
        "connect_timeout": "3s",
        "typed_extension_protocol_options": {OPTIONS: {
            "@type": format!("type.googleapis.com/{OPTIONS}"),
            "explicit_http_config": {"http2_protocol_options": http2},
        }},
        "load_assignment": {
            "cluster_name": TRACKER_CLUSTER,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address}}]}],
        },
    });
    if let Some(socket) = credentials.envoy_socket(host)? {
        cluster["transport_socket"] = socket;
    }
    Ok(cluster)
}

fn listener(address: SocketAddr, workload: &WorkloadName) -> Value {
    const FILTERS: &str = "type.googleapis.com/envoy.extensions.filters";
    let route = json!({"match": {"prefix": "/"}, "route": {"cluster": workload.to_string()}});
    let manager = json!({
        "@type": format!("{FILTERS}.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "ingress",
        "route_config": {
            // The cluster comes later, over xDS.
            "validate_clusters": false,
            "virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}],
        },
        "http_filters": [{
            "name": "envoy.filters.http.router",
            "typed_config": {"@type": format!("{FILTERS}.http.router.v3.Router")},
        }],
    });
    json!({
        "name": "ingress",
        "address": {"socket_address": {"address": address.ip(), "port_value": address.port()}},
        "filter_chains": [{"filters": [{
            "name": "envoy.filters.network.http_connection_manager",
            "typed_config": manager,
        }]}],
    })
}

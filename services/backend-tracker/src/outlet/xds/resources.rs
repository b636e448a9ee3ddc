//! The names that clients ask for, and the Envoy resources that they stand for.

use std::{net::SocketAddr, str::FromStr, sync::Arc};

use envoy_types::pb::{
    envoy::{
        config::{
            cluster::v3::{
                Cluster,
                cluster::{ClusterDiscoveryType, CommonLbConfig, DiscoveryType, EdsClusterConfig},
            },
            core::v3::{
                self as core, Address, AggregatedConfigSource, ApiVersion, ConfigSource,
                HealthStatus, Locality, address, config_source::ConfigSourceSpecifier,
                socket_address::PortSpecifier,
            },
            endpoint::v3::{
                Endpoint, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
            },
            listener::v3::{ApiListener, Listener},
            route::v3::{
                Route, RouteAction, RouteConfiguration, RouteMatch, VirtualHost,
                route::Action,
                route_action::{ClusterSpecifier, HostRewriteSpecifier},
                route_match::PathSpecifier,
            },
        },
        extensions::filters::network::http_connection_manager::v3::{
            HttpConnectionManager, HttpFilter, http_connection_manager::RouteSpecifier,
            http_filter::ConfigType,
        },
        r#type::v3::Percent,
    },
    google::protobuf::{Any, BoolValue, Duration, UInt32Value},
};
use opentelemetry::KeyValue;
use prost::Message;
use readyline_proto::WorkloadName;
use sha2::{Digest, Sha256};
use tonic::Status;

const CONNECTION_MANAGER: &str = "type.googleapis.com/\
    envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const ROUTER: &str = "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router";

/// In the order in which they are sent, so that nothing refers to what has not arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Cluster,
    Assignment,
    Listener,
}

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Cluster, Self::Assignment, Self::Listener];

    pub(super) fn type_url(self) -> &'static str {
        match self {
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Assignment => {
                "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
            }
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.type_url().rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn label(self) -> KeyValue {
        KeyValue::new("type", self.name())
    }
}

/// What a name stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub(super) workload: WorkloadName,
    /// A traffic port's name or number. `None` for the first.
    pub(super) port: Option<String>,
}

impl FromStr for Target {
    type Err = Status;

    fn from_str(name: &str) -> Result<Self, Status> {
        let (workload, port) = name.split_once(':').map_or((name, None), |(w, p)| (w, Some(p)));
        let is_port = |port: &str| {
            !port.is_empty() && port.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        if !port.is_none_or(is_port) {
            return Err(Status::invalid_argument("expected a port's name or number after ':'"));
        }
        let workload = workload.parse().map_err(|e| Status::invalid_argument(format!("{e}")))?;
        Ok(Self { workload, port: port.map(str::to_owned) })
    }
}

/// An encoded resource.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Resource {
    /// The start of the content's SHA-256, so that every stream, replica and build agrees on it.
    pub(super) version: u64,
    pub(super) encoded: Vec<u8>,
}

impl Resource {
    fn of(message: &impl Message) -> Arc<Self> {
        let encoded = message.encode_to_vec();
        let digest = Sha256::digest(&encoded);
        let version = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        Arc::new(Self { version, encoded })
    }
}

/// What a gRPC client looks up first. Its one route is inline, so no RDS is needed.
pub(super) fn listener(name: &str) -> Arc<Resource> {
    let route = Route {
        r#match: Some(RouteMatch {
            path_specifier: Some(PathSpecifier::Prefix(String::new())),
            ..RouteMatch::default()
        }),
        action: Some(Action::Route(RouteAction {
            cluster_specifier: Some(ClusterSpecifier::Cluster(name.to_owned())),
            // gRPC's own `:authority` would be `default%2Fhello`, which hyper's servers refuse.
            host_rewrite_specifier: Some(HostRewriteSpecifier::AutoHostRewrite(BoolValue {
                value: true,
            })),
            ..RouteAction::default()
        })),
        ..Route::default()
    };
    let host = VirtualHost {
        name: name.to_owned(),
        // Clients differ in how they escape the slash of a target.
        domains: vec!["*".to_owned()],
        routes: vec![route],
        ..VirtualHost::default()
    };
    let router = Any { type_url: ROUTER.to_owned(), value: Vec::new() };
    let manager = HttpConnectionManager {
        stat_prefix: "readyline".to_owned(),
        route_specifier: Some(RouteSpecifier::RouteConfig(RouteConfiguration {
            name: name.to_owned(),
            virtual_hosts: vec![host],
            ..RouteConfiguration::default()
        })),
        http_filters: vec![HttpFilter {
            name: "router".to_owned(),
            config_type: Some(ConfigType::TypedConfig(router)),
            ..HttpFilter::default()
        }],
        ..HttpConnectionManager::default()
    };
    let manager = Any { type_url: CONNECTION_MANAGER.to_owned(), value: manager.encode_to_vec() };
    Resource::of(&Listener {
        name: name.to_owned(),
        api_listener: Some(ApiListener { api_listener: Some(manager) }),
        ..Listener::default()
    })
}

/// Round robin over the assignment of the same name.
pub(super) fn cluster(name: &str) -> Arc<Resource> {
    let source = ConfigSource {
        resource_api_version: ApiVersion::V3.into(),
        config_source_specifier: Some(ConfigSourceSpecifier::Ads(AggregatedConfigSource {})),
        ..ConfigSource::default()
    };
    Resource::of(&Cluster {
        name: name.to_owned(),
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::Eds.into())),
        eds_cluster_config: Some(EdsClusterConfig {
            eds_config: Some(source),
            service_name: name.to_owned(),
        }),
        // Left alone, Envoy would hold some changes back for a second, send traffic to unhealthy
        // hosts when they are the most, and keep a removed host that passes its own checks.
        common_lb_config: Some(CommonLbConfig {
            update_merge_window: Some(Duration::default()),
            healthy_panic_threshold: Some(Percent { value: 0.0 }),
            ..CommonLbConfig::default()
        }),
        ignore_health_on_host_removal: true,
        ..Cluster::default()
    })
}

/// One endpoint's part of an [`assignment`].
pub(super) fn endpoint(address: SocketAddr) -> Vec<u8> {
    let socket = core::SocketAddress {
        address: address.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(address.port().into())),
        ..core::SocketAddress::default()
    };
    let endpoint = Endpoint {
        address: Some(Address { address: Some(address::Address::SocketAddress(socket)) }),
        hostname: address.to_string(),
        ..Endpoint::default()
    };
    let endpoint = LbEndpoint {
        health_status: HealthStatus::Healthy.into(),
        host_identifier: Some(HostIdentifier::Endpoint(endpoint)),
        ..LbEndpoint::default()
    };
    LocalityLbEndpoints { lb_endpoints: vec![endpoint], ..LocalityLbEndpoints::default() }
        .encode_to_vec()
}

/// A ClusterLoadAssignment whose localities are already encoded.
#[derive(Message)]
struct Assignment {
    #[prost(string, tag = "1")]
    cluster_name: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    localities: Vec<Vec<u8>>,
}

/// Protobuf merges messages that follow one another, so a change encodes one [`endpoint`] and
/// copies the rest.
pub(super) fn assignment<'a>(
    name: &str,
    endpoints: impl ExactSizeIterator<Item = &'a [u8]>,
) -> Arc<Resource> {
    let mut localities: Vec<Vec<u8>> = Vec::new();
    if endpoints.len() > 0 {
        // gRPC refuses an assignment without a locality, and ignores a locality without a weight.
        let locality = LocalityLbEndpoints {
            locality: Some(Locality::default()),
            load_balancing_weight: Some(UInt32Value { value: 1 }),
            ..LocalityLbEndpoints::default()
        };
        let mut encoded = locality.encode_to_vec();
        endpoints.for_each(|endpoint| encoded.extend_from_slice(endpoint));
        localities.push(encoded);
    }
    Resource::of(&Assignment { cluster_name: name.to_owned(), localities })
}

//! A Kubernetes cluster made of plain processes: real etcd, kube-apiserver and
//! kube-controller-manager, found on `PATH`, and a stand-in [`Kubelet`] or else a real one in a
//! [`guest`].
//!
//! Pods have loopback addresses, which EndpointSlices refuse. Whatever needs slices runs in a
//! network namespace of its own: see [`in_own_network`].

mod control_plane;
pub mod guest;
mod guest_network;
mod kubeconfig;
mod kubelet;
mod kustomize;
mod lifecycle;
mod manifests;
mod network;
mod nodes;
mod request;
mod running;
mod short_watches;
mod traefik;
mod watch;
mod webhook;

pub use control_plane::ControlPlane;
pub use kubeconfig::plain_kubeconfig;
pub use kubelet::{Kubelet, Target};
pub use kustomize::{copy_of_deploy, kustomize};
pub use lifecycle::Lifecycle;
pub use manifests::{
    app_container, deployment, is_ready, ordinary_deployment, running_status, service_of_pod,
    service_of_workload, workload_pod,
};
pub use network::{enter_own_network, in_own_network};
pub use nodes::{Nodes, Noise, nft};
pub(crate) use request::ask;
pub use request::{get, send};
pub use running::Cluster;
pub use short_watches::ShortWatches;
pub use traefik::Traefik;
pub use watch::{Change, follow};
pub use webhook::Webhook;

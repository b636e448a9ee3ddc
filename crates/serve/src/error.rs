//! Why a server could not start, or stopped by itself.

use std::{io, net::SocketAddr};

use tonic::transport;

use crate::reload::FileError;

/// Why a server could not start, or stopped by itself.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The address is open to other hosts, and nothing would protect it.
    #[error(
        "refusing to listen on {0}, which is not loopback, without TLS and authentication. Pass \
         --tls-cert and --roles, or listen on 127.0.0.1, or pass --insecure if the network keeps others out"
    )]
    Exposed(SocketAddr),
    /// The address could not be bound.
    #[error("cannot listen on {address}")]
    Bind {
        /// The address.
        address: SocketAddr,
        /// What the system said.
        source: io::Error,
    },
    /// A certificate, a key or the roles cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// There is neither a usable kubeconfig nor a cluster around the process.
    #[error("--token-audience found no cluster; name a kubeconfig in KUBECONFIG")]
    Cluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// Rights that have ended would no longer be noticed.
    #[error("the check of open streams died")]
    SweepDied,
    /// Signal handlers could not be installed.
    #[error("cannot handle signals")]
    Signals(#[source] io::Error),
    /// The API's descriptors could not be read.
    #[error("cannot set up reflection")]
    Reflection(#[from] tonic_reflection::server::Error),
    /// The transport failed.
    #[error("the server failed")]
    Transport(#[from] transport::Error),
}

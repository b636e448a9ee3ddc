//! What a probe can come to. No variant holds text from the backend, so none can be shown.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// A 3xx that was not followed, which the kubelet counts as a pass and warns about.
    Redirected {
        status: u16,
        other_host: bool,
    },
    Failed(Failure),
    /// The request that failed was the one that a redirect led to.
    FailedAfter(Redirect, Failure),
    /// The response broke off or stalled in its body. The kubelet counts that neither way.
    BrokenBody,
    /// The tracker could not open a socket, which says nothing about the backend.
    NoSocket,
}

/// A redirect that was followed, and where to on the backend's own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redirect {
    pub status: u16,
    pub tls: bool,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Refused,
    Reset,
    Unreachable,
    ConnectTimeout,
    AnswerTimeout,
    Tls,
    NoHttpAnswer,
    NoPlaintextHttp2,
    Unsendable,
    Status(u16),
    BadRedirect,
    TooManyRedirects,
    NoHealthService,
    UnknownService,
    NotServing,
    HealthUnknown,
    /// Any other gRPC status, by its code.
    Rpc(i32),
}

impl Outcome {
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Passed | Self::Redirected { .. })
    }

    /// Whether a connection to the backend was made.
    pub fn got_through(self) -> bool {
        use Failure::{ConnectTimeout, Refused, Reset, Unreachable};
        !matches!(
            self,
            Self::NoSocket | Self::Failed(Refused | Reset | Unreachable | ConnectTimeout)
        )
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed(_) | Self::FailedAfter(..))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("passed"),
            Self::Redirected { status, other_host: true } => {
                write!(
                    f,
                    "passed on HTTP {status}, a redirect to another host that is not followed"
                )
            }
            Self::Redirected { status, .. } => {
                write!(f, "passed on HTTP {status}, which leads nowhere")
            }
            Self::Failed(failure) => failure.fmt(f),
            Self::FailedAfter(Redirect { status, tls, port }, failure) => {
                let scheme = if *tls { "https" } else { "http" };
                write!(f, "{failure}, after a {status} redirect to {scheme} on port {port}")
            }
            Self::BrokenBody => f.write_str(
                "the response broke off or stalled in its body, which counts neither way",
            ),
            Self::NoSocket => {
                f.write_str("the tracker could not open a socket, which is not the backend's fault")
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Status(status) => return write!(f, "HTTP {status}"),
            Self::Rpc(code) => return write!(f, "the health check failed with gRPC status {code}"),
            Self::Refused => "connection refused",
            Self::Reset => "connection reset",
            Self::Unreachable => "the address cannot be reached",
            Self::ConnectTimeout => "timed out while connecting",
            Self::AnswerTimeout => "connected, but timed out waiting for an answer",
            Self::Tls => "the TLS handshake failed; the port may be plaintext",
            Self::NoHttpAnswer => "the connection closed without a valid HTTP answer",
            Self::NoPlaintextHttp2 => {
                "no answer in plaintext HTTP/2; the port may need TLS or speak another protocol"
            }
            Self::Unsendable => "the probe's path or a header cannot be sent in a request",
            Self::BadRedirect => "redirected to a location that is not an HTTP URL",
            Self::TooManyRedirects => "too many redirects: stopped after 10 requests",
            Self::NoHealthService => "the server does not implement grpc.health.v1.Health",
            Self::UnknownService => "the health service does not know this service name",
            Self::NotServing => "the health service says NOT_SERVING",
            Self::HealthUnknown => "the health service says UNKNOWN",
        })
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

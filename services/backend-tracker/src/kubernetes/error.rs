//! Why a request to the API server came to nothing.

use std::time::Duration;

use kube::core::response::StatusDetails;
use tokio::time::timeout;

/// Room for a webhook's name and its reason.
const MESSAGE_CHARS: usize = 400;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("the API server does not accept the tracker's credentials")]
    Unauthorized,
    #[error("someone else has changed it")]
    Conflict,
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server has been silent for {} s", .0.as_secs())]
    Silent(Duration),
    #[error("cannot reach the API server")]
    Transport(#[source] Box<kube::Error>),
    #[error("the API server's answer cannot be read: {0}")]
    Unreadable(String),
    #[error("this tracker no longer holds the Lease")]
    Fenced,
}

impl ApiError {
    /// How long the API server has asked to be left alone.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { None }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            // Only the place is kept: serde's own message may quote an object's contents.
            kube::Error::SerdeError(e) => {
                return Self::Unreadable(format!("column {}", e.column()));
            }
            other => return Self::Transport(Box::new(other)),
        };
        let seconds = status.details.map_or(0, |details| details.retry_after_seconds);
        let message = status.message.chars().filter(|c| !c.is_control()).take(MESSAGE_CHARS);
        match status.code {
            401 => Self::Unauthorized,
            409 => Self::Conflict,
            code => Self::Refused {
                code,
                message: message.collect(),
                retry_after: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
            },
        }
    }
}

/// Details of a `Status` that say only how long to wait.
pub(super) fn retry_after(seconds: u32) -> StatusDetails {
    let (name, group, kind, uid, causes) = Default::default();
    StatusDetails { name, group, kind, uid, causes, retry_after_seconds: seconds }
}

/// `request`, unless it takes longer than `limit`.
pub(crate) async fn within<T, E: Into<ApiError>>(
    limit: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, ApiError> {
    timeout(limit, request).await.map_err(|_| ApiError::Silent(limit))?.map_err(Into::into)
}

//! A list and watch that is kept up until it is dropped.

use std::{convert::Infallible, fmt::Debug, time::Duration};

use futures_util::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{Config, Error, Event, watcher},
};
use readyline_serve::Retry;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{ApiError, ApiServer};

/// A watch that outlasts this in silence is opened again.
const WATCH_SECONDS: u32 = 30;
/// For one page of a list, to which kube's watcher sets no limit.
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// What a watch does after a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// Carries on where it was if it can, and says nothing until the next change.
    Resume,
    /// Lists again, which shows when it is back.
    Relist,
}

/// Passes each event to `handle`, and the cause of each failure.
pub(crate) async fn follow<K>(
    server: &ApiServer,
    api: impl Fn(Client) -> Api<K>,
    config: Config,
    recovery: Recovery,
    mut handle: impl FnMut(Result<Event<K>, String>),
) -> Infallible
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let open = || watcher(api(server.client()), config.clone().timeout(WATCH_SECONDS)).boxed();
    let (mut events, mut is_listing) = (open(), false);
    let mut retry = Retry::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let limit = if is_listing { LIST_TIMEOUT } else { Duration::MAX };
        let error = match timeout(limit, events.next()).await {
            Ok(Some(Ok(event))) => {
                is_listing = matches!(event, Event::Init | Event::InitApply(_));
                if !is_listing && retry.succeeded() {
                    tracing::info!("the watch on {} is back", K::plural(&()));
                }
                handle(Ok(event));
                continue;
            }
            Ok(Some(Err(error))) => cause_of(error),
            Ok(None) | Err(_) => ApiError::Silent(LIST_TIMEOUT),
        };
        let what = format!("no watch on {}", K::plural(&()));
        handle(Err(retry.failed(what, &error, error.retry_after())));
        retry.wait().await;
        server.renew_after(&error).await;
        if recovery == Recovery::Relist
            || matches!(error, ApiError::Unauthorized | ApiError::Silent(_))
        {
            events = open();
        }
    }
}

fn cause_of(error: Error) -> ApiError {
    match error {
        Error::InitialListFailed(error)
        | Error::WatchStartFailed(error)
        | Error::WatchFailed(error) => error.into(),
        Error::WatchError(status) => kube::Error::Api(status).into(),
        other => kube::Error::Service(other.into()).into(),
    }
}

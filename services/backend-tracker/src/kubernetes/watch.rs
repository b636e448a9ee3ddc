//! A list and watch that is kept up until it is dropped.

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{
        BoxStream, {self},
    },
};
use hyper::Request;
use kube::{
    Client, Resource,
    client::Body,
    runtime::watcher::{Config, Error, Event, watcher},
};
use readyline_serve::Retry;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    client::ApiServer,
    collection::Collection,
    error::ApiError,
    object::{Fields, Object},
    watch_health::WatchHealth,
};

/// The API server ends each watch after this long, and the next one is opened.
const WATCH_SECONDS: u32 = 30;
/// For a page of a list or a new watch, which kube's watcher would wait for without an error.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// A watch can be refused in its first event, so it counts as working only after this long.
const PROBATION: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// What a watch does after a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// Carries on where it was if it can, and has no event until the next change.
    Resume,
    /// Lists again, so that `InitDone` shows when it is back.
    Relist,
}

/// An event, or the cause of a failure that will be retried.
type Item<F> = Result<Event<Object<F>>, String>;

/// Does nothing until [`Self::next`] is called.
pub(crate) struct Watch<F> {
    items: BoxStream<'static, Item<F>>,
    health: WatchHealth,
}

impl<F: Fields> Watch<F> {
    /// `labels` is a label selector. Without it or `namespace`, all objects are watched.
    pub(crate) fn new(
        server: &ApiServer,
        namespace: Option<&str>,
        labels: Option<&str>,
        recovery: Recovery,
    ) -> Self {
        let health = WatchHealth::default();
        let state = State::<F> {
            server: server.clone(),
            namespace: namespace.map(str::to_owned),
            config: Config { label_selector: labels.map(str::to_owned), ..Config::default() }
                .timeout(WATCH_SECONDS),
            recovery,
            health: health.clone(),
            retry: Retry::new(FIRST_RETRY, LONGEST_RETRY),
            watcher: None,
            last_error: None,
            probation_end: None,
        };
        let items = stream::unfold(state, async |mut state| Some((state.next().await, state)));
        Self { items: items.boxed(), health }
    }

    pub(crate) fn health(&self) -> WatchHealth {
        self.health.clone()
    }

    /// Loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> Item<F> {
        match self.items.next().await {
            Some(item) => item,
            None => std::future::pending().await,
        }
    }
}

struct State<F> {
    server: ApiServer,
    namespace: Option<String>,
    config: Config,
    recovery: Recovery,
    health: WatchHealth,
    retry: Retry,
    watcher: Option<Watcher<F>>,
    last_error: Option<ApiError>,
    probation_end: Option<Instant>,
}

struct Watcher<F> {
    events: BoxStream<'static, Result<Event<Object<F>>, Error>>,
    /// Notified when the API server accepts a watch, for which kube has no event.
    opened: Arc<Notify>,
}

impl<F: Fields> State<F> {
    async fn next(&mut self) -> Item<F> {
        if let Some(error) = self.last_error.take() {
            self.retry.wait().await;
            self.server.renew_after(&error).await;
            if self.recovery == Recovery::Relist
                || matches!(error, ApiError::Unauthorized | ApiError::Silent(_))
            {
                self.watcher = None;
            }
        }
        let mut watcher = self.watcher.take().unwrap_or_else(|| self.new_watcher());
        let outcome = self.next_event(&mut watcher).await;
        self.watcher = Some(watcher);
        match &outcome {
            Ok(Event::Init | Event::InitApply(_)) => self.health.list_advanced(),
            Ok(Event::InitDone) => self.health.listed(),
            _ => {}
        }
        outcome.map_err(|error| {
            let what = format!("no watch on {}", self.subject());
            let cause = self.retry.failed(what, &error, error.retry_after());
            self.health.failed(&cause);
            (self.last_error, self.probation_end) = (Some(error), None);
            cause
        })
    }

    async fn next_event(&mut self, watcher: &mut Watcher<F>) -> Result<Event<Object<F>>, ApiError> {
        let mut deadline = Instant::now() + SILENCE_LIMIT;
        loop {
            tokio::select! {
                biased;
                event = watcher.events.next() => {
                    return event.ok_or(ApiError::Silent(SILENCE_LIMIT))?.map_err(cause_of);
                }
                () = watcher.opened.notified() => {
                    deadline = Instant::now() + SILENCE_LIMIT;
                    self.probation_end.get_or_insert(Instant::now() + PROBATION);
                }
                () = sleep_until(self.probation_end.unwrap_or(deadline)) => {
                    self.probation_end.take().ok_or(ApiError::Silent(SILENCE_LIMIT))?;
                    self.health.recovered();
                    if self.retry.succeeded() {
                        tracing::info!("the watch on {} is back", self.subject());
                    }
                }
            }
        }
    }

    fn new_watcher(&self) -> Watcher<F> {
        let opened = Arc::new(Notify::new());
        let client = notifying_of_watches(self.server.client(), opened.clone());
        let api = Collection::<F>::new(client, self.namespace.as_deref()).reader();
        Watcher { events: watcher(api, self.config.clone()).boxed(), opened }
    }

    fn subject(&self) -> String {
        let plural = F::Kind::plural(&());
        match &self.namespace {
            Some(namespace) => format!("{plural} in namespace {namespace}"),
            None => plural.into_owned(),
        }
    }
}

fn notifying_of_watches(inner: Client, opened: Arc<Notify>) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let (inner, opened) = (inner.clone(), opened.clone());
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        async move {
            let response = inner.send(request).await?;
            if is_watch && response.status().is_success() {
                opened.notify_one();
            }
            kube::Result::<_>::Ok(response)
        }
    };
    Client::new(tower::service_fn(send), namespace)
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

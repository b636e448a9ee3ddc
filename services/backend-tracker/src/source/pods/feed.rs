//! One list and watch of Pods, kept up for as long as the tracker runs.
//!
//! A watch never says when it has caught up, and admitting a Pod on an old event would be a guess.
//! So after a slow list, a throttled watch or a pause of the process, the feed asks which version the
//! cluster has reached, and is stale until it has replayed that far. After any other failure it
//! lists again.
//!
//! kube's `watcher` over the same Pod type is slower and larger. At 150,000 Pods its first sync took
//! 1.65 times as long as a bare list, against 1.38, and relists peaked at 234 MB, against 222. It also
//! fails a whole page for one Pod, cannot bound a page in bytes, and never says that a watch is open.

use std::{
    collections::HashSet,
    convert::Infallible,
    io,
    pin::pin,
    time::{Duration, SystemTime},
};

use futures_util::{AsyncBufReadExt, AsyncReadExt, future::BoxFuture};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use readyline_serve::Retry;
use readyline_tracker_core::{FeedId, Pod, Source, Time, Uid};
use serde::Deserialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    convert::Received,
    object::ListMetadata,
    page::parse_page,
    reader::Reader,
    selection::Selection,
    wire::{Event, Malformed, parse_event},
};
use crate::{
    clock::Clock,
    kubernetes::{ApiError, ApiServer, within},
    problems::Problems,
    source::input::{Input, Resumptions},
};

/// Asking for short watches makes the API server speak at least this often.
const WATCH_SECONDS: u32 = 30;
/// Watches of this length replay what was missed.
const REPLAY_SECONDS: u32 = 1;
/// A watch with no event, bookmark or clean end for this long is lost.
const SILENCE: Duration = Duration::from_secs(45);
/// A list that is faster than this leaves the watch no further behind than a watch often is.
const SLOW_LIST: Duration = Duration::from_millis(500);
/// How long a new watch waits to learn whether it must replay. It then opens all the same.
const VERSION_WAIT: Duration = Duration::from_secs(1);
const PAGE_SIZE: u32 = 500;
/// A page of ordinary Pods is 3 MB, and one of the largest 750. Past this, fewer are asked for.
const MAX_PAGE_BYTES: usize = 32 << 20;
/// Few enough that no probe result waits long behind them, and enough that the core can work through
/// one page while the next is read.
const PODS_AT_ONCE: usize = 50;
/// Several times the largest object that etcd accepts by default.
const MAX_EVENT_BYTES: u64 = 16 << 20;
/// Keeps a proxy that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A list is costly for the API server, and it may be down because it is overloaded.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum FeedError {
    #[error("the tracker may not {verb} pods in {place}; grant its account list and watch on pods")]
    Forbidden { verb: &'static str, place: String },
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the answer broke off")]
    Broken(#[from] io::Error),
    #[error("one Pod is larger than {} MiB", MAX_PAGE_BYTES >> 20)]
    TooLarge,
    #[error("cannot build the request")]
    Request(#[from] kube::core::request::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl FeedError {
    /// Whether the same request may be made again later.
    fn is_throttled(&self) -> bool {
        matches!(self, Self::Api(ApiError::Refused { code: 429, .. }))
    }
}

/// What all feeds share.
#[derive(Clone)]
pub(crate) struct FeedContext {
    pub(crate) server: ApiServer,
    pub(crate) clock: Clock,
    pub(crate) inputs: mpsc::Sender<Input>,
    pub(crate) resumptions: Resumptions,
    pub(crate) problems: Problems,
}

/// How far the feed has come.
#[derive(Clone, Copy, Debug)]
enum Progress {
    /// It has missed changes, and does not know how many.
    Behind,
    /// The cluster had reached `version` at `as_of`.
    Replaying { version: u64, as_of: Time },
    /// It has every change from before `as_of`, and gets the later ones as they are made.
    Current { as_of: Time, is_announced: bool },
}

impl Progress {
    fn current(as_of: Time) -> Self {
        Self::Current { as_of, is_announced: false }
    }
}

enum WatchEnd {
    Clean,
    ReplayNeeded,
}

pub(crate) struct Feed {
    id: FeedId,
    selection: Selection,
    context: FeedContext,
    retry: Retry,
    reader: Reader,
    /// Where the next watch starts.
    version: String,
    progress: Progress,
    /// The Pods of a list of whose end the core has yet to be told.
    listed: Option<HashSet<Uid>>,
}

impl Feed {
    pub(crate) fn new(id: FeedId, selection: Selection, context: FeedContext) -> Self {
        Self {
            id,
            reader: Reader::new(id, selection.clone(), context.problems.reporter()),
            selection,
            context,
            retry: Retry::new(FIRST_RETRY, LONGEST_RETRY),
            version: String::new(),
            progress: Progress::Behind,
            listed: None,
        }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let Err(error) = self.follow().await;
            self.back_off(&error).await;
        }
    }

    /// Marks the feed stale, and waits until it is time to try again.
    async fn back_off(&mut self, error: &FeedError) {
        let api_error = if let FeedError::Api(error) = error { Some(error) } else { None };
        let (what, source) = (format!("no watch on {}", self.selection), Source::Pods(self.id));
        let cause = self.retry.failed(what, error, api_error.and_then(ApiError::retry_after));
        self.send(match error {
            FeedError::Forbidden { .. } => Input::Forbidden(source, cause),
            _ => Input::Lost(source, cause),
        })
        .await;
        self.retry.wait().await;
        if let Some(error) = api_error {
            self.context.server.renew_after(error).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, FeedError> {
        let request = Request::new(match &self.selection.namespace {
            Some(namespace) => format!("/api/v1/namespaces/{namespace}/pods"),
            None => "/api/v1/pods".to_owned(),
        });
        self.list(&request).await?;
        loop {
            let began = Instant::now();
            match self.watch(&request).await {
                Ok(WatchEnd::ReplayNeeded) => {}
                Ok(WatchEnd::Clean) => {
                    self.retry.succeeded();
                    sleep_until(began + SHORTEST_WATCH).await;
                }
                Err(error) if error.is_throttled() => {
                    self.progress = Progress::Behind;
                    self.back_off(&error).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Asks for one page, again and again while it is throttled, and with fewer Pods while it is
    /// too large.
    async fn page(
        &mut self,
        request: &Request,
        params: &mut ListParams,
    ) -> Result<String, FeedError> {
        loop {
            match timeout(SILENCE, self.download(request, params)).await {
                Err(_) => return Err(ApiError::Silent(SILENCE).into()),
                Ok(Err(error)) if error.is_throttled() => self.back_off(&error).await,
                Ok(Err(FeedError::TooLarge)) if params.limit > Some(1) => {
                    params.limit = params.limit.map(|limit| limit.div_ceil(8));
                }
                Ok(text) => return text,
            }
        }
    }

    async fn download(&self, request: &Request, params: &ListParams) -> Result<String, FeedError> {
        let client = self.context.server.client();
        let body = client.request_stream(request.list(params)?).await;
        let mut body = pin!(body.map_err(|error| self.failure("list", error.into()))?);
        let mut page: Vec<u8> = Vec::new();
        while let chunk = body.fill_buf().await?
            && let length @ 1.. = chunk.len()
        {
            if page.len() + length > MAX_PAGE_BYTES {
                return Err(FeedError::TooLarge);
            }
            page.extend_from_slice(chunk);
            body.consume_unpin(length);
        }
        Ok(String::from_utf8(page).map_err(io::Error::other)?)
    }

    /// Hands over every Pod, a page at a time.
    async fn list(&mut self, request: &Request) -> Result<(), FeedError> {
        let (mut listed, began): (HashSet<Uid>, Time) = (HashSet::new(), self.context.clock.now());
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector.clone_from(&self.selection.labels);
        self.reader.begin_list();
        loop {
            let text = self.page(request, &mut params).await?;
            let (mut pods, received): (Vec<Pod>, Received) = (Vec::new(), self.received());
            let page = parse_page(&text, |object| pods.extend(self.reader.read(object, received)))?;
            listed.extend(pods.iter().map(|pod| pod.identity.uid.clone()));
            let mut pods = pods.into_iter();
            while pods.len() > 0 {
                self.send(Input::Pods(pods.by_ref().take(PODS_AT_ONCE).collect(), received.time))
                    .await;
            }
            if page.r#continue.is_empty() {
                self.reader.end_list();
                let is_slow = self.context.clock.now().since(began) > SLOW_LIST;
                self.progress = if is_slow { Progress::Behind } else { Progress::current(began) };
                (self.version, self.listed) = (page.resource_version, Some(listed));
                return Ok(());
            }
            if text.len() < MAX_PAGE_BYTES / 4 {
                params.limit = params.limit.map(|limit| PAGE_SIZE.min(2 * limit));
            }
            params.continue_token = Some(page.r#continue);
        }
    }

    /// A replay ends as soon as the feed's own version has come far enough.
    fn set_progress(&mut self, progress: Progress) {
        let has_reached =
            |version: u64| self.version.parse::<u64>().is_ok_and(|own| own >= version);
        self.progress = match progress {
            Progress::Replaying { version, as_of } if has_reached(version) => {
                Progress::current(as_of)
            }
            progress => progress,
        };
    }

    /// Resolves with how far there is to replay, once the feed is behind or the process has been
    /// paused. The watch goes on meanwhile, since the API server may be slow to say.
    fn next_replay(&self, request: &Request) -> BoxFuture<'static, Progress> {
        let (context, request, progress) = (self.context.clone(), request.clone(), self.progress);
        let what = format!("cannot tell whether the watch on {} has caught up", self.selection);
        Box::pin(async move {
            if let Progress::Replaying { as_of, .. } | Progress::Current { as_of, .. } = progress {
                context.resumptions.after(as_of).await;
            }
            let mut retry = Retry::new(FIRST_RETRY, LONGEST_RETRY);
            loop {
                match within(SILENCE, replay_from_now(&context, &request)).await {
                    Ok(progress) => return progress,
                    Err(error) => _ = retry.failed(&what, &error, error.retry_after()),
                }
                retry.wait().await;
            }
        })
    }

    /// Follows one watch, until it ends cleanly or one for a replay is needed.
    async fn watch(&mut self, request: &Request) -> Result<WatchEnd, FeedError> {
        let mut next_replay = self.next_replay(request);
        if matches!(self.progress, Progress::Behind)
            && let Ok(progress) = timeout(VERSION_WAIT, &mut next_replay).await
        {
            self.set_progress(progress);
            next_replay = self.next_replay(request);
        }
        let is_replay = matches!(self.progress, Progress::Replaying { .. });
        let seconds = if is_replay { REPLAY_SECONDS } else { WATCH_SECONDS };
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.selection.labels);
        let client = self.context.server.client();
        let opened = within(SILENCE, client.request_stream(request.watch(&params, &self.version)?));
        let mut body = pin!(opened.await.map_err(|error| self.failure("watch", error))?);

        let (mut line, mut has_changes): (Vec<u8>, bool) = (Vec::new(), false);
        loop {
            // Only once a watch has opened, since the right to list does not bring the right to watch.
            self.announce().await;
            let mut limited = body.as_mut().take(MAX_EVENT_BYTES.saturating_sub(line.len() as u64));
            let read = tokio::select! {
                progress = &mut next_replay => {
                    self.set_progress(progress);
                    if let Progress::Replaying { .. } = self.progress {
                        return Ok(WatchEnd::ReplayNeeded);
                    }
                    next_replay = self.next_replay(request);
                    continue;
                }
                read = timeout(SILENCE, limited.read_until(b'\n', &mut line)) => read,
            };
            if read.map_err(|_| ApiError::Silent(SILENCE))?? == 0 {
                // The version moves only with events, so a replay that finds none is at the end.
                if let (Progress::Replaying { as_of, .. }, false) = (self.progress, has_changes) {
                    self.progress = Progress::current(as_of);
                }
                return Ok(WatchEnd::Clean);
            }
            if let Some(input) = self.read_event(&line)? {
                has_changes = true;
                self.send(input).await;
            }
            line.clear();
            self.set_progress(self.progress);
        }
    }

    /// Tells the core that a list has ended or that the feed is current, unless it knows.
    async fn announce(&mut self) {
        let news = match self.progress {
            Progress::Current { as_of, is_announced: false } => {
                self.progress = Progress::Current { as_of, is_announced: true };
                Some(as_of)
            }
            _ => None,
        };
        if let Some(listed) = self.listed.take() {
            tracing::info!("watching {} {}", listed.len(), self.selection);
            self.send(Input::PodsListed { feed: self.id, listed, as_of: news }).await;
        } else if let Some(as_of) = news {
            self.send(Input::Current(Source::Pods(self.id), as_of)).await;
        }
    }

    /// Moves on to the event's version, and returns what the core must be told of it.
    fn read_event(&mut self, line: &[u8]) -> Result<Option<Input>, FeedError> {
        let received = self.received();
        let pod = match parse_event(line)? {
            Event::Present(object) => {
                self.version.clone_from(&object.metadata.resource_version);
                self.reader.read(*object, received)
            }
            Event::Deleted(metadata) => {
                self.version.clone_from(&metadata.resource_version);
                Err(self.reader.read_deletion(&metadata))
            }
            Event::Bookmark(version) => {
                self.version = version;
                return Ok(None);
            }
            Event::Error(error) => return Err(self.failure("watch", error.into())),
        };
        Ok(Some(match pod {
            Ok(pod) => Input::Pods(vec![pod], received.time),
            Err(departure) => Input::PodGone(departure, received.time),
        }))
    }

    fn received(&self) -> Received {
        Received { wall: SystemTime::now(), time: self.context.clock.now() }
    }

    async fn send(&self, input: Input) {
        _ = self.context.inputs.send(input).await;
    }

    fn failure(&self, verb: &'static str, error: ApiError) -> FeedError {
        match error {
            ApiError::Refused { code: 403, .. } => {
                FeedError::Forbidden { verb, place: self.selection.place() }
            }
            error => error.into(),
        }
    }
}

/// Asks which version the cluster has reached, through a list of one Pod.
async fn replay_from_now(context: &FeedContext, pods: &Request) -> kube::Result<Progress> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMetadata,
    }
    let request = pods.list(&ListParams::default().limit(1)).map_err(kube::Error::BuildRequest)?;
    let as_of = context.clock.now();
    let page: Page = context.server.client().request(request).await?;
    let version = page.metadata.resource_version.parse().unwrap_or(u64::MAX);
    Ok(Progress::Replaying { version, as_of })
}

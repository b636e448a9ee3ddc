//! One list and watch of Pods, kept up for as long as the tracker runs.
//!
//! A watch never says when it has caught up, and admitting a Pod on an old event would be a guess.
//! So after a slow list, a throttled watch or a pause of the process, the feed asks which version the
//! cluster has reached, and is stale until it has replayed that far. After any other failure it
//! lists again.
//!
//! kube's `watcher` reads only JSON, fails a whole page for one Pod, cannot bound a page in bytes,
//! and never says that a watch is open.

use std::{
    convert::Infallible,
    io,
    time::{Duration, SystemTime},
};

use futures_util::{
    StreamExt,
    future::{BoxFuture, join},
};
use hyper::body::Bytes;
use kube::api::ListParams;
use readyline_serve::Retry;
use readyline_tracker_core::{FeedId, Source, Time};
use tokio::{
    sync::mpsc,
    task::yield_now,
    time::{Instant, sleep_until, timeout},
};

use super::{
    convert::Received,
    reader::Reader,
    requests::{FeedError, MAX_PAGE_BYTES, Page, Requests, SILENCE},
    selection::Selection,
    wire::{Encoding, Event},
};
use crate::{
    clock::Clock,
    kubernetes::{ApiError, ApiServer},
    problems::Problems,
    source::input::{Input, PodChange, Resumptions},
};

/// Asking for short watches makes the API server speak at least this often.
const WATCH_SECONDS: u32 = 30;
/// Watches of this length replay what was missed.
const REPLAY_SECONDS: u32 = 1;
/// A list that is faster than this leaves the watch no further behind than a watch often is.
const SLOW_LIST: Duration = Duration::from_millis(500);
/// How long a new watch waits to learn whether it must replay. It then opens all the same.
const VERSION_WAIT: Duration = Duration::from_secs(1);
const PAGE_SIZE: u32 = 500;
/// Few enough that no probe result waits long behind them.
const PODS_AT_ONCE: usize = 50;
/// Keeps a proxy that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A list is costly for the API server, and it may be down because it is overloaded.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// What all feeds share.
#[derive(Clone)]
pub(crate) struct FeedContext {
    pub(crate) server: ApiServer,
    pub(crate) clock: Clock,
    pub(crate) inputs: mpsc::Sender<Input>,
    pub(crate) resumptions: Resumptions,
    pub(crate) problems: Problems,
    /// A mark is written only over a Pod's latest version, so no event may then be dropped.
    pub(crate) needs_versions: bool,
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
    requests: Requests,
    retry: Retry,
    reader: Reader,
    /// Where the next watch starts.
    version: String,
    progress: Progress,
    /// The size of a list of whose end the core has yet to be told.
    listed: Option<usize>,
}

impl Feed {
    pub(crate) fn new(id: FeedId, selection: Selection, context: FeedContext) -> Self {
        Self {
            id,
            reader: Reader::new(
                id,
                selection.clone(),
                context.problems.reporter(),
                context.needs_versions,
            ),
            requests: Requests::new(context.server.clone(), selection.clone()),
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
        let (what, source) = (format!("no watch on {}", self.selection), Source::Pods(self.id));
        let cause = self.retry.failed(what, error, error.retry_after());
        self.send(match error {
            FeedError::Forbidden { .. } => Input::Forbidden(source, cause),
            _ => Input::Lost(source, cause),
        })
        .await;
        self.retry.wait().await;
        if let FeedError::Api(error) = error {
            self.context.server.renew_after(error).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, FeedError> {
        self.list().await?;
        loop {
            let began = Instant::now();
            match self.watch().await {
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

    /// The page in `answer`, or else a later one: it is asked for again while it is throttled, and
    /// with fewer Pods while it is too large.
    async fn retry_page(
        &mut self,
        mut answer: Result<Page, FeedError>,
        params: &mut ListParams,
    ) -> Result<Page, FeedError> {
        loop {
            match answer {
                Err(error) if error.is_throttled() => self.back_off(&error).await,
                Err(FeedError::TooLarge) if params.limit > Some(1) => {
                    params.limit = params.limit.map(|limit| limit.div_ceil(8));
                }
                page => return page,
            }
            answer = self.requests.page(params).await;
        }
    }

    /// Hands over every Pod. Each page is read while the next is on its way.
    async fn list(&mut self) -> Result<(), FeedError> {
        let (requests, began) = (self.requests.clone(), self.context.clock.now());
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector.clone_from(&self.selection.labels);
        self.reader.begin_list();
        self.send(Input::ListStarted(self.id)).await;
        let (mut answer, mut listed): (_, usize) = (requests.page(&params).await, 0);
        loop {
            let (encoding, body) = self.retry_page(answer, &mut params).await?;
            let (page, items) = encoding.page(&body)?;
            if page.r#continue.is_empty() {
                listed += self.hand_over_items(encoding, &items).await?;
                self.reader.end_list();
                let is_slow = self.context.clock.now().since(began) > SLOW_LIST;
                self.progress = if is_slow { Progress::Behind } else { Progress::current(began) };
                (self.version, self.listed) = (page.resource_version, Some(listed));
                return Ok(());
            }
            if body.len() < MAX_PAGE_BYTES / 4 {
                params.limit = params.limit.map(|limit| PAGE_SIZE.min(2 * limit));
            }
            params.continue_token = Some(page.r#continue);
            let (next, tracked) =
                join(requests.page(&params), self.hand_over_items(encoding, &items)).await;
            (answer, listed) = (next, listed + tracked?);
        }
    }

    /// Returns how many of them are tracked.
    async fn hand_over_items(
        &mut self,
        encoding: Encoding,
        items: &[&[u8]],
    ) -> Result<usize, FeedError> {
        let (mut tracked, received): (usize, Received) = (0, self.received());
        for items in items.chunks(PODS_AT_ONCE) {
            let mut pods: Vec<PodChange> = Vec::with_capacity(items.len());
            for item in items {
                pods.extend(
                    self.reader.read_change(encoding.pod(item)?, received).filter(Result::is_ok),
                );
            }
            tracked += pods.len();
            self.send(Input::Pods(self.id, pods, received.time)).await;
            // Lets timers and sockets have their turn.
            yield_now().await;
        }
        Ok(tracked)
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
    fn next_replay(&self) -> BoxFuture<'static, Progress> {
        let (context, requests, progress) =
            (self.context.clone(), self.requests.clone(), self.progress);
        let what = format!("cannot tell whether the watch on {} has caught up", self.selection);
        Box::pin(async move {
            if let Progress::Replaying { as_of, .. } | Progress::Current { as_of, .. } = progress {
                context.resumptions.after(as_of).await;
            }
            let mut retry = Retry::new(FIRST_RETRY, LONGEST_RETRY);
            loop {
                let as_of = context.clock.now();
                match requests.latest_version().await {
                    Ok(version) => return Progress::Replaying { version, as_of },
                    Err(error) => _ = retry.failed(&what, &error, error.retry_after()),
                }
                retry.wait().await;
            }
        })
    }

    /// Follows one watch, until it ends cleanly or one for a replay is needed.
    async fn watch(&mut self) -> Result<WatchEnd, FeedError> {
        let mut next_replay = self.next_replay();
        if matches!(self.progress, Progress::Behind)
            && let Ok(progress) = timeout(VERSION_WAIT, &mut next_replay).await
        {
            self.set_progress(progress);
            next_replay = self.next_replay();
        }
        let is_replay = matches!(self.progress, Progress::Replaying { .. });
        let seconds = if is_replay { REPLAY_SECONDS } else { WATCH_SECONDS };
        let (encoding, frames) = self.requests.watch(&self.version, seconds).await?;

        let (mut frames, mut has_changes) = (frames.ready_chunks(PODS_AT_ONCE), false);
        loop {
            // Only once a watch has opened, since the right to list does not bring the right to watch.
            self.announce(encoding).await;
            let read = tokio::select! {
                progress = &mut next_replay => {
                    self.set_progress(progress);
                    if let Progress::Replaying { .. } = self.progress {
                        return Ok(WatchEnd::ReplayNeeded);
                    }
                    next_replay = self.next_replay();
                    continue;
                }
                read = timeout(SILENCE, frames.next()) => read,
            };
            let Some(arrived) = read.map_err(|_| ApiError::Silent(SILENCE))? else {
                // The version moves only with events, so a replay that finds none is at the end.
                if let (Progress::Replaying { as_of, .. }, false) = (self.progress, has_changes) {
                    self.progress = Progress::current(as_of);
                }
                return Ok(WatchEnd::Clean);
            };
            has_changes |= self.hand_over_events(encoding, arrived).await?;
            self.set_progress(self.progress);
        }
    }

    /// Tells the core that a list has ended or that the feed is current, unless it knows.
    async fn announce(&mut self, encoding: Encoding) {
        let news = match self.progress {
            Progress::Current { as_of, is_announced: false } => {
                self.progress = Progress::Current { as_of, is_announced: true };
                Some(as_of)
            }
            _ => None,
        };
        if let Some(listed) = self.listed.take() {
            tracing::info!("watching {listed} {}, in {encoding}", self.selection);
            self.send(Input::PodsListed { feed: self.id, listed, as_of: news }).await;
        } else if let Some(as_of) = news {
            self.send(Input::Current(Source::Pods(self.id), as_of)).await;
        }
    }

    /// Tells the core of the events in `frames`, up to any error. Returns whether there were any.
    async fn hand_over_events(
        &mut self,
        encoding: Encoding,
        frames: Vec<io::Result<Bytes>>,
    ) -> Result<bool, FeedError> {
        let (mut changes, mut has_events, received) = (Vec::new(), false, self.received());
        let outcome: Result<(), FeedError> = frames.into_iter().try_for_each(|frame| {
            let frame = frame?;
            let event = encoding.event(&frame)?;
            has_events |= matches!(event, Event::Present(_) | Event::Deleted(_));
            changes.extend(self.read_event(event, received)?);
            Ok(())
        });
        if has_events {
            self.send(Input::Pods(self.id, changes, received.time)).await;
        }
        outcome.map(|()| has_events)
    }

    /// Moves on to the event's version, and returns what the core must be told of it.
    fn read_event(
        &mut self,
        event: Event<'_>,
        received: Received,
    ) -> Result<Option<PodChange>, FeedError> {
        if let Event::Present(pod) | Event::Deleted(pod) = &event {
            (*pod.metadata.resource_version.0).clone_into(&mut self.version);
        }
        Ok(match event {
            Event::Present(pod) => self.reader.read_change(pod, received),
            Event::Deleted(pod) => Some(Err(self.reader.read_deletion(&pod.metadata))),
            Event::Bookmark(version) => {
                self.version = version;
                None
            }
            Event::Error(error) => return Err(self.requests.failure("watch", error.into())),
        })
    }

    fn received(&self) -> Received {
        Received { wall: SystemTime::now(), time: self.context.clock.now() }
    }

    async fn send(&self, input: Input) {
        _ = self.context.inputs.send(input).await;
    }
}

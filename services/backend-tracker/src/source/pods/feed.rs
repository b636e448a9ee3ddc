//! One list and watch of Pods, kept up for as long as the tracker runs.
//!
//! A watch is resumed if it ended cleanly, or was only throttled. After anything else the feed is
//! stale until it has listed again, because a resumed watch never says when it has caught up, and
//! admitting a Pod on an old event would be a guess.

use std::{collections::HashSet, convert::Infallible, io, pin::pin, time::Duration};

use futures_util::{AsyncBufReadExt, AsyncReadExt};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};
use readyline_serve::Retry;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Selection,
    object::PodObject,
    page::parse_page,
    sharing::Sharing,
    wire::{Event, Malformed, parse_event},
};
use crate::{
    clock::Clock,
    core::{FeedId, Pod, Source, Uid},
    kubernetes::{ApiError, ApiServer, within},
    source::input::Input,
};

/// Asking for short watches makes the API server speak at least this often.
const WATCH_SECONDS: u32 = 30;
/// After a throttled watch, watches of this length replay what was missed.
const CATCH_UP_SECONDS: u32 = 1;
/// A watch with no event, bookmark or clean end for this long is lost.
const SILENCE: Duration = Duration::from_secs(45);
/// Bounds the JSON that is held at once during a list.
const PAGE_SIZE: u32 = 500;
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
    #[error("the watch broke off")]
    Broken(#[from] io::Error),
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

/// What the core is yet to be told once a watch has opened.
enum Announcement {
    Listed(HashSet<Uid>),
    Resumed,
}

pub(crate) struct Feed {
    id: FeedId,
    selection: Selection,
    server: ApiServer,
    clock: Clock,
    inputs: mpsc::Sender<Input>,
    retry: Retry,
    sharing: Sharing,
    /// Where the next watch starts.
    version: String,
    announcement: Option<Announcement>,
}

impl Feed {
    pub(crate) fn new(
        id: FeedId,
        selection: Selection,
        server: ApiServer,
        clock: Clock,
        inputs: mpsc::Sender<Input>,
    ) -> Self {
        let (retry, sharing) = (Retry::new(FIRST_RETRY, LONGEST_RETRY), Sharing::default());
        let version = String::new();
        Self { id, selection, server, clock, inputs, retry, sharing, version, announcement: None }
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
        let what = format!("no watch on {}", self.selection);
        let cause = self.retry.failed(what, error, api_error.and_then(ApiError::retry_after));
        _ = self.inputs.send(Input::Lost(Source::Pods(self.id), cause)).await;
        self.retry.wait().await;
        if let Some(error) = api_error {
            self.server.renew_after(error).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, FeedError> {
        let request = Request::new(match &self.selection.namespace {
            Some(namespace) => format!("/api/v1/namespaces/{namespace}/pods"),
            None => "/api/v1/pods".to_owned(),
        });
        self.list(&request).await?;
        // After a throttled watch, the version that the cluster had reached.
        let mut catching_up_to: Option<u64> = None;
        loop {
            let began = Instant::now();
            match self.watch(&request, catching_up_to.is_some()).await {
                Ok(events) if catching_up_to.is_some() => {
                    // The version moves only with events, so a replay that finds none is at the end.
                    let reached = self.version.parse::<u64>().ok();
                    catching_up_to.take_if(|&mut latest| events == 0 || reached >= Some(latest));
                }
                Ok(_) => _ = self.retry.succeeded(),
                Err(error) if error.is_throttled() => {
                    self.announcement.get_or_insert(Announcement::Resumed);
                    self.back_off(&error).await;
                    let one = self.page(&request, &ListParams::default().limit(1)).await?;
                    catching_up_to =
                        Some(parse_page(&one, drop)?.resource_version.parse().unwrap_or(u64::MAX));
                    continue;
                }
                Err(error) => return Err(error),
            }
            sleep_until(began + SHORTEST_WATCH).await;
        }
    }

    /// Asks for one page, again and again while it is throttled.
    async fn page(&mut self, request: &Request, params: &ListParams) -> Result<String, FeedError> {
        loop {
            let client = self.server.client();
            let text = within(SILENCE, client.request_text(request.list(params)?)).await;
            match text.map_err(|error| self.failure("list", error)) {
                Err(error) if error.is_throttled() => self.back_off(&error).await,
                text => return text,
            }
        }
    }

    /// Hands over every Pod, a page at a time.
    async fn list(&mut self, request: &Request) -> Result<(), FeedError> {
        let mut listed: HashSet<Uid> = HashSet::new();
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector.clone_from(&self.selection.labels);
        loop {
            let text = self.page(request, &params).await?;
            let (mut pods, received) = (Vec::new(), self.clock.now());
            let page = parse_page(&text, |object| pods.extend(self.convert(object).ok()))?;
            listed.extend(pods.iter().map(|pod| pod.identity.uid.clone()));
            let mut pods = pods.into_iter();
            while pods.len() > 0 {
                let some = pods.by_ref().take(PODS_AT_ONCE).collect();
                _ = self.inputs.send(Input::Pods(some, received)).await;
            }
            if page.r#continue.is_empty() {
                self.version = page.resource_version;
                self.announcement = Some(Announcement::Listed(listed));
                return Ok(());
            }
            params.continue_token = Some(page.r#continue);
        }
    }

    /// Follows one watch to its clean end, and returns how many events it had. The feed is declared
    /// current only once a watch has opened, since the right to list does not bring the right to
    /// watch, and not by one that `is_behind`.
    async fn watch(&mut self, request: &Request, is_behind: bool) -> Result<usize, FeedError> {
        let seconds = if is_behind { CATCH_UP_SECONDS } else { WATCH_SECONDS };
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.selection.labels);
        let client = self.server.client();
        let opened = within(SILENCE, client.request_stream(request.watch(&params, &self.version)?));
        let mut body = pin!(opened.await.map_err(|error| self.failure("watch", error))?);
        if let Some(announcement) = self.announcement.take_if(|_| !is_behind) {
            self.announce(announcement).await;
        }

        let (mut line, mut events): (Vec<u8>, usize) = (Vec::new(), 0);
        loop {
            line.clear();
            let mut limited = body.as_mut().take(MAX_EVENT_BYTES);
            let read = timeout(SILENCE, limited.read_until(b'\n', &mut line)).await;
            if read.map_err(|_| ApiError::Silent(SILENCE))?? == 0 {
                return Ok(events);
            }
            events += 1;
            if let Some(input) = self.read_event(&line)? {
                _ = self.inputs.send(input).await;
            }
        }
    }

    async fn announce(&self, announcement: Announcement) {
        let input = match announcement {
            Announcement::Listed(listed) => {
                tracing::info!("watching {} {}", listed.len(), self.selection);
                Input::PodsListed(self.id, listed)
            }
            Announcement::Resumed => Input::PodsResumed(self.id),
        };
        _ = self.inputs.send(input).await;
    }

    /// Moves on to the event's version, and returns what the core must be told of it.
    fn read_event(&mut self, line: &[u8]) -> Result<Option<Input>, FeedError> {
        let received = self.clock.now();
        let pod = match parse_event(line)? {
            Event::Present(object) => {
                self.version.clone_from(&object.metadata.resource_version);
                self.convert(*object)
            }
            Event::Deleted(metadata) => {
                self.version = metadata.resource_version;
                Err(metadata.uid.into())
            }
            Event::Bookmark(version) => {
                self.version = version;
                return Ok(None);
            }
            Event::Error(error) => return Err(self.failure("watch", error.into())),
        };
        // The core removes the Pods that a list lacks, and this one may be newer than the list.
        if let (Some(Announcement::Listed(listed)), Ok(pod)) = (&mut self.announcement, &pod) {
            listed.insert(pod.identity.uid.clone());
        }
        Ok(Some(match pod {
            Ok(pod) => Input::Pods(vec![pod], received),
            Err(uid) => Input::PodGone(self.id, uid, received),
        }))
    }

    /// Fails with the UID of a Pod that cannot be tracked.
    fn convert(&mut self, object: PodObject) -> Result<Pod, Uid> {
        let mut pod = object.into_pod(self.id, |wall| self.clock.time_of(wall))?;
        pod.opted_in |= self.selection.is_opt_in;
        self.sharing.share(&mut pod);
        Ok(pod)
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

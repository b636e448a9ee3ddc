//! The requests that a feed makes of the API server.

use std::{io, time::Duration};

use futures_util::{TryStreamExt, stream::BoxStream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    body::Bytes,
    header::{ACCEPT, HeaderValue},
};
use kube::{
    api::{ListParams, WatchParams},
    client::Body,
    core::Request,
};
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use super::{
    selection::Selection,
    wire::{Encoding, Malformed},
};
use crate::kubernetes::{ApiError, ApiServer, within};

/// A watch with no event, bookmark or clean end for this long is lost, and so is a page.
pub(super) const SILENCE: Duration = Duration::from_secs(45);
/// A page of ordinary Pods is 2 MB, and one of the largest 750. Past this, fewer are asked for.
pub(super) const MAX_PAGE_BYTES: usize = 32 << 20;
/// As the kubelet asks.
const ENCODINGS: HeaderValue =
    HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");

#[derive(Debug, thiserror::Error)]
pub(super) enum FeedError {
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
    pub(super) fn is_throttled(&self) -> bool {
        matches!(self, Self::Api(ApiError::Refused { code: 429, .. }))
    }

    /// How long the API server has asked to be left alone.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        if let Self::Api(error) = self { error.retry_after() } else { None }
    }
}

pub(super) type Page = (Encoding, Bytes);
pub(super) type Frames = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone)]
pub(super) struct Requests {
    server: ApiServer,
    selection: Selection,
    pods: Request,
}

impl Requests {
    pub(super) fn new(server: ApiServer, selection: Selection) -> Self {
        let pods = Request::new(match &selection.namespace {
            Some(namespace) => format!("/api/v1/namespaces/{namespace}/pods"),
            None => "/api/v1/pods".to_owned(),
        });
        Self { server, selection, pods }
    }

    pub(super) async fn page(&self, params: &ListParams) -> Result<Page, FeedError> {
        let download = async {
            let (encoding, body) = self.open("list", self.pods.list(params)?).await?;
            match Limited::new(body, MAX_PAGE_BYTES).collect().await {
                Ok(page) => Ok((encoding, page.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(FeedError::TooLarge),
                Err(error) => Err(io::Error::other(error).into()),
            }
        };
        timeout(SILENCE, download).await.map_err(|_| ApiError::Silent(SILENCE))?
    }

    /// Asks which version the cluster has reached, through a list of one Pod.
    pub(super) async fn latest_version(&self) -> Result<u64, FeedError> {
        let (encoding, body) = self.page(&ListParams::default().limit(1)).await?;
        Ok(encoding.page(&body)?.0.resource_version.parse().unwrap_or(u64::MAX))
    }

    pub(super) async fn watch(
        &self,
        version: &str,
        seconds: u32,
    ) -> Result<(Encoding, Frames), FeedError> {
        let mut params = WatchParams::default().timeout(seconds);
        params.label_selector.clone_from(&self.selection.labels);
        let (encoding, body) = self.open("watch", self.pods.watch(&params, version)?).await?;
        let body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        Ok((encoding, encoding.frames(body)))
    }

    async fn open(
        &self,
        verb: &'static str,
        mut request: hyper::Request<Vec<u8>>,
    ) -> Result<(Encoding, Body), FeedError> {
        request.headers_mut().insert(ACCEPT, ENCODINGS);
        let response = within(SILENCE, self.server.stream(request)).await;
        let response = response.map_err(|error| self.failure(verb, error))?;
        Ok((Encoding::of(response.headers()), response.into_body()))
    }

    pub(super) fn failure(&self, verb: &'static str, error: ApiError) -> FeedError {
        match error {
            ApiError::Refused { code: 403, .. } => {
                FeedError::Forbidden { verb, place: self.selection.place() }
            }
            error => error.into(),
        }
    }
}

//! The two encodings in which Pods come. The tracker asks for protobuf, and takes what it is given.

use std::{fmt, io};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use hyper::HeaderMap;
use tokio::io::AsyncRead;
use tokio_util::{
    bytes::{Bytes, BytesMut},
    codec::{AnyDelimiterCodec, FramedRead, LengthDelimitedCodec},
};

use super::{
    json,
    object::{ListMetadata, PodObject},
    protobuf,
};
use crate::kubernetes::protobuf::{Invalid, Value, is_protobuf, status};

/// Several times the largest object that etcd accepts by default.
const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    /// Only the place is kept: serde's own message may quote a Pod's contents.
    #[error("the API server's answer is not the JSON of Pods, at column {0}")]
    Json(usize),
    #[error(transparent)]
    Protobuf(#[from] Invalid),
    #[error("the API server sent a Pod without a UID")]
    NoUid,
}

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error.column())
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Protobuf,
    Json,
}

pub(super) enum Event<'a> {
    Present(PodObject<'a>),
    Deleted(PodObject<'a>),
    /// Nothing has happened up to this version.
    Bookmark(String),
    Error(kube::Error),
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Protobuf => "protobuf",
            Self::Json => "JSON",
        })
    }
}

impl Encoding {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        if is_protobuf(headers) { Self::Protobuf } else { Self::Json }
    }

    /// Each item is for [`Self::pod`].
    pub(super) fn page(self, body: &[u8]) -> Result<(ListMetadata, Vec<&[u8]>), Malformed> {
        Ok(match self {
            Self::Protobuf => protobuf::page(body)?,
            Self::Json => json::page(body)?,
        })
    }

    pub(super) fn pod(self, item: &[u8]) -> Result<PodObject<'_>, Malformed> {
        Ok(match self {
            Self::Protobuf => protobuf::pod(item)?,
            Self::Json => json::pod(item)?,
        })
    }

    /// Cuts the body of a watch into frames, each of which is for [`Self::event`].
    pub(super) fn frames(
        self,
        body: impl AsyncRead + Send + 'static,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        match self {
            Self::Protobuf => {
                let mut codec = LengthDelimitedCodec::builder();
                let frames = codec.max_frame_length(MAX_EVENT_BYTES).new_read(body);
                frames.map_ok(BytesMut::freeze).boxed()
            }
            Self::Json => {
                let lines =
                    AnyDelimiterCodec::new_with_max_length(vec![b'\n'], vec![], MAX_EVENT_BYTES);
                FramedRead::new(body, lines).map_err(io::Error::other).boxed()
            }
        }
    }

    pub(super) fn event(self, frame: &[u8]) -> Result<Event<'_>, Malformed> {
        let (kind, object) = match self {
            Self::Protobuf => protobuf::event(frame)?,
            Self::Json => json::event(frame)?,
        };
        if kind == b"ERROR" {
            let status = match self {
                Self::Protobuf => status(Value::Bytes(object))?,
                Self::Json => json::status(object)?,
            };
            return Ok(Event::Error(kube::Error::Api(status.boxed())));
        }
        let pod = self.pod(object)?;
        Ok(match kind {
            b"ADDED" | b"MODIFIED" | b"DELETED" if pod.metadata.uid.is_empty() => {
                return Err(Malformed::NoUid);
            }
            b"ADDED" | b"MODIFIED" => Event::Present(pod),
            b"DELETED" => Event::Deleted(pod),
            _ => Event::Bookmark(pod.metadata.resource_version.0.into_owned()),
        })
    }
}

//! Response bodies whose frames are charged to an account.
//!
//! Streams are framed here, not by tonic, whose buffer stays as large as the largest message for
//! the life of a stream: a megabyte or two for each xDS client, which nothing could free.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use futures_util::{
    Stream, StreamExt,
    stream::{
        BoxStream, Empty, {self},
    },
};
use hyper::{HeaderMap, body::Frame};
use prost::Message;
use readyline_serve::lock;
use tonic::{Response, Status, body::Body, codegen::Bytes};

use super::account::Account;

/// A dozen backends or so. Sending such messages never waits behind snapshots.
const SMALL_MESSAGE_BYTES: usize = 4 << 10;
/// What hyper keeps for a call. Streams are limited in number, and unary calls only by the budget.
const UNARY_CALL_BYTES: usize = 4 << 10;
/// A flag for compression, and a length.
const GRPC_HEADER_BYTES: usize = 5;

type Frames = BoxStream<'static, Result<Bytes, Status>>;
type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// The stream type that a handler declares to tonic when it answers with [`streamed`].
pub(in crate::outlet) type Streamed<T> = Empty<Result<T, Status>>;

/// Carries a handler's messages past tonic's encoder, as an extension of the response.
#[derive(Clone)]
struct Handover(Arc<Mutex<Option<Frames>>>);

/// The response of a streaming method of a [`Budgeted`](super::Budgeted) service.
pub(in crate::outlet) fn streamed<T: Message>(
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Response<Streamed<T>> {
    let frames = messages.map(|message| frame(&message?)).boxed();
    let mut response = Response::new(stream::empty());
    response.extensions_mut().insert(Handover(Arc::new(Mutex::new(Some(frames)))));
    response
}

fn frame(message: &impl Message) -> Result<Bytes, Status> {
    let length = message.encoded_len();
    let prefix = u32::try_from(length).map_err(|_| Status::internal("a message is over 4 GiB"))?;
    let mut frame = Vec::with_capacity(GRPC_HEADER_BYTES + length);
    frame.push(0);
    frame.extend(prefix.to_be_bytes());
    message.encode(&mut frame).map_err(|error| Status::internal(error.to_string()))?;
    Ok(frame.into())
}

/// `response`, with a body whose frames are charged to `account`.
pub(super) fn charged(
    mut response: hyper::Response<Body>,
    account: Arc<Account>,
) -> hyper::Response<Body> {
    let frames = response.extensions_mut().remove().and_then(|Handover(own)| lock(&own).take());
    response.map(|body| {
        let source = match frames {
            Some(frames) => Source::Stream { frames, sends_small_messages: false },
            None => Source::Unary(body),
        };
        Body::new(ChargedBody { source, account })
    })
}

struct ChargedBody {
    source: Source,
    account: Arc<Account>,
}

enum Source {
    Stream { frames: Frames, sends_small_messages: bool },
    Unary(Body),
    Ended,
}

impl ChargedBody {
    fn end(&mut self, status: &Status) -> Polled {
        self.source = Source::Ended;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}

impl hyper::body::Body for ChargedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { source, account } = &mut *self;
        ready!(account.poll_flushed(cx))?;
        let data = match source {
            Source::Ended => return Poll::Ready(None),
            Source::Stream { frames, sends_small_messages } => {
                if !account.has_room(*sends_small_messages) {
                    return Poll::Pending;
                }
                let bytes = match ready!(frames.poll_next_unpin(cx)) {
                    Some(Ok(bytes)) => bytes,
                    Some(Err(status)) => return self.end(&status),
                    None => return self.end(&Status::ok("")),
                };
                let size = bytes.len();
                *sends_small_messages = size < SMALL_MESSAGE_BYTES;
                account.charge(bytes, size)
            }
            Source::Unary(body) => {
                let bytes = match ready!(Pin::new(body).poll_frame(cx)?).map(Frame::into_data) {
                    Some(Ok(bytes)) => bytes,
                    Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                    None => return Poll::Ready(None),
                };
                if let Err(status) = account.check_room(bytes.len() < SMALL_MESSAGE_BYTES) {
                    return self.end(&status);
                }
                // It lies in tonic's buffer, which starts at 8 KiB and grows by doubling.
                let size = UNARY_CALL_BYTES + (2 * bytes.len()).max(8 << 10);
                account.charge(bytes, size)
            }
        };
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    /// A refusal has its status in the headers, and must have no body.
    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Stream { .. } => false,
            Source::Unary(body) => body.is_end_stream(),
            Source::Ended => true,
        }
    }
}

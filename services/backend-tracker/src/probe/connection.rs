//! Speaks HTTP on a probe's connection, for as long as the probe lasts.

use futures_util::future::Either;
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;

/// The most that a response's headers may take, and the most of an HTTP/2 body that is buffered.
const BUFFER_BYTES: u32 = 256 << 10;
const MAX_HEADERS: usize = 1000;

/// An HTTP connection. Dropping it closes the socket, whatever the server is doing.
pub(super) struct Connection {
    sender: Sender,
    _tasks: DropGuard,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// Runs hyper's background work until the connection is dropped.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl Connection {
    pub(super) async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        http2: bool,
    ) -> hyper::Result<Self> {
        let tasks = Tasks(CancellationToken::new());
        let guard = tasks.0.clone().drop_guard();
        let sender = if http2 {
            let (sender, connection) = http2::Builder::new(tasks.clone())
                .initial_connection_window_size(BUFFER_BYTES)
                .initial_stream_window_size(BUFFER_BYTES)
                .max_header_list_size(BUFFER_BYTES)
                // Sends the preface with the first frames, which saves the app a wake-up.
                .handshake(TokioIo::new(BufWriter::new(stream)))
                .await?;
            tasks.execute(connection);
            Sender::Http2(sender)
        } else {
            // Writes header names as Go does, and forgives what Go forgives.
            let (sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .max_headers(MAX_HEADERS)
                .max_buf_size(BUFFER_BYTES as usize)
                .handshake(TokioIo::new(stream))
                .await?;
            tasks.execute(connection);
            Sender::Http1(sender)
        };
        Ok(Self { sender, _tasks: guard })
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(super) fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = hyper::Result<Response<Incoming>>> + use<> {
        match &mut self.sender {
            Sender::Http1(sender) => Either::Left(sender.send_request(request)),
            Sender::Http2(sender) => Either::Right(sender.send_request(request)),
        }
    }
}

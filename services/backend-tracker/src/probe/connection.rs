//! One probe's connection: dialling it, and speaking HTTP on it for as long as the probe lasts.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::future::Either;
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::TokioIo;
use readyline_tracker_core::{Failure, Outcome};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufWriter},
    net::TcpStream,
    time::{Instant, timeout_at},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;

/// The most that a response's headers may take, and the most of an HTTP/2 body that is buffered.
const BUFFER_BYTES: u32 = 256 << 10;
const MAX_HEADERS: usize = 1000;

/// Errors that mean that this process, not the backend, lacks something.
const LOCAL_SHORTAGES: [Errno; 7] = [
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOBUFS,
    Errno::NOMEM,
    Errno::NOSPC,
    Errno::ADDRNOTAVAIL,
    Errno::ADDRINUSE,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Handshake {
    Full,
    /// Linux holds the last ACK back, and dropping the socket sends a reset in its place. So the
    /// application never sees the connection, and no port lingers on either side.
    Half,
}

pub(super) async fn dial(
    address: SocketAddr,
    handshake: Handshake,
    deadline: Instant,
) -> Result<TcpStream, Outcome> {
    let connected =
        connect(address, handshake, deadline).await.map_err(|error| classify(&error))?;
    refuse_self_connection(connected, address)
}

/// On the tracker's own node the kernel has the answer before `connect` returns. Asking for it at
/// once spares most refusals a trip through the runtime.
async fn connect(
    address: SocketAddr,
    handshake: Handshake,
    deadline: Instant,
) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    if handshake == Handshake::Half {
        socket.set_linger(Some(Duration::ZERO))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_quickack(false)?;
    }
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => socket.take_error()?.map_or(Ok(()), Err)?,
    }
    let socket = TcpStream::from_std(socket.into())?;
    if socket.peer_addr().is_err() {
        timeout_at(deadline, socket.writable()).await.map_err(|_| Errno::TIMEDOUT)??;
        socket.take_error()?.map_or(Ok(()), Err)?;
    }
    Ok(socket)
}

/// Dialling a closed port in the ephemeral range of one's own address sooner or later picks that
/// very port as the source, and TCP's simultaneous open then connects the socket to itself.
pub(super) fn refuse_self_connection(
    socket: TcpStream,
    dialled: SocketAddr,
) -> Result<TcpStream, Outcome> {
    if socket.local_addr().map_err(|error| classify(&error))? != dialled {
        return Ok(socket);
    }
    // A reset leaves no TIME_WAIT behind, which would keep the app from binding its port.
    _ = socket.set_zero_linger();
    Err(Failure::Refused.into())
}

pub(super) fn classify(error: &io::Error) -> Outcome {
    match Errno::from_io_error(error) {
        Some(Errno::CONNREFUSED) => Failure::Refused.into(),
        Some(Errno::TIMEDOUT) => Failure::ConnectTimeout.into(),
        Some(Errno::CONNRESET) => Failure::Reset.into(),
        Some(errno) if LOCAL_SHORTAGES.contains(&errno) => Outcome::NoSocket,
        _ => Failure::Unreachable.into(),
    }
}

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

//! Turns a port's sockets into connections: limited in number, with a deadline for the
//! handshake, and with TLS if it is configured.

use std::{
    io::{self, IoSlice},
    num::NonZeroU32,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{Stream, stream, task::AtomicWaker};
use governor::{Quota, RateLimiter};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, Sleep, sleep, sleep_until, timeout_at},
};
use tonic::transport::server::Connected;

use crate::{
    listen::Listener,
    reload::Reloaded,
    tls::{ClientCertificate, Tls},
};

/// For TLS and HTTP/2's preface together. Keep-alive pings begin only after both.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// A crowd of clients is let in a few at a time, so that it delays no probe or change for long.
const ACCEPTS: Quota =
    Quota::per_second(NonZeroU32::new(2000).unwrap()).allow_burst(NonZeroU32::new(16).unwrap());
const PREFACE_BYTES: usize = 24;
/// Time for the statuses that say why to reach a client that is hung up on.
const HANG_UP_AFTER: Duration = Duration::from_secs(1);

/// The other end of a connection. Every request carries it as an extension.
#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) certificate: Option<ClientCertificate>,
    hang_up_at: OnceLock<Instant>,
    is_aborted: AtomicBool,
    /// Wakes the connection's task, which may be waiting to read or to write.
    waker: AtomicWaker,
}

/// The connection that a request came on.
#[derive(Clone)]
pub struct ConnectionHandle(Arc<Peer>);

impl ConnectionHandle {
    /// `None` for a call from within the process.
    pub fn of<B>(request: &http::Request<B>) -> Option<Self> {
        request.extensions().get().cloned().map(Self)
    }

    /// Differs from that of every other connection for as long as this handle exists.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Closes the connection at once, and frees what was waiting to be sent on it.
    pub fn abort(&self) {
        self.0.is_aborted.store(true, Ordering::Release);
        self.0.waker.wake();
    }
}

impl Peer {
    /// Closes the connection when it is next used. A client presents a new certificate only on a
    /// new connection, and gRPC's clients make none while they have one.
    pub(crate) fn hang_up(&self) {
        self.hang_up_at.get_or_init(|| Instant::now() + HANG_UP_AFTER);
    }

    /// Passes on the result of an I/O call, or an error once the connection has been aborted.
    fn unless_aborted<T>(&self, cx: &Context<'_>, io: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if io.is_pending() {
            self.waker.register(cx.waker());
        }
        match self.is_aborted.load(Ordering::Acquire) {
            true => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
            false => io,
        }
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) struct Accepted {
    io: Box<dyn Io>,
    peer: Arc<Peer>,
    /// How much of the preface is missing, and when it is due.
    preface: Option<(usize, Pin<Box<Sleep>>)>,
    _slot: OwnedSemaphorePermit,
}

/// The connections to `listener`, of which `limit` may be open at once.
pub(crate) fn connections(
    listener: Listener,
    tls: Option<Arc<Reloaded<Tls>>>,
    limit: Option<NonZeroU32>,
) -> impl Stream<Item = io::Result<Accepted>> {
    let limit = limit.map_or(Semaphore::MAX_PERMITS, |limit| limit.get() as usize);
    let slots = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
    let warnings = RateLimiter::direct(Quota::per_minute(NonZeroU32::MIN));
    let pace = RateLimiter::direct(ACCEPTS);
    let state = (listener, tls, slots, pace, warnings, JoinSet::new());
    stream::unfold(state, move |mut state| async move {
        let (listener, tls, slots, pace, warnings, handshakes) = &mut state;
        let accepted = loop {
            let socket = tokio::select! {
                socket = listener.accept() => socket,
                Some(done) = handshakes.join_next() => match done {
                    Ok(Ok(accepted)) => break accepted,
                    // The client is told next to nothing.
                    Ok(Err(error)) if is_bad_certificate(&error) && warnings.check().is_ok() => {
                        tracing::warn!("refused a client's certificate: {error}");
                        continue;
                    }
                    _ => continue,
                },
            };
            while pace.check().is_err() {
                sleep(Duration::from_millis(1)).await;
            }
            // Closed at once, the client tries another replica instead of waiting here.
            let Ok(slot) = slots.clone().try_acquire_owned() else {
                if warnings.check().is_ok() {
                    tracing::warn!("refusing connections beyond --max-connections, {limit}");
                }
                continue;
            };
            let deadline = Instant::now() + HANDSHAKE_DEADLINE;
            match tls {
                Some(tls) => _ = handshakes.spawn(handshake(tls.current(), socket, deadline, slot)),
                None => break Accepted::new(Box::new(socket), Peer::default(), deadline, slot),
            }
        };
        Some((Ok(accepted), state))
    })
}

async fn handshake(
    tls: Arc<Tls>,
    socket: TcpStream,
    deadline: Instant,
    slot: OwnedSemaphorePermit,
) -> io::Result<Accepted> {
    let address = socket.peer_addr()?;
    let stream = (timeout_at(deadline, tls.acceptor.accept(socket)).await)
        .unwrap_or_else(|late| Err(late.into()))
        .inspect_err(|error| tracing::debug!("no TLS handshake with {address}: {error}"))?;
    let certificate = stream.get_ref().1.peer_certificates().map(ClientCertificate::new);
    Ok(Accepted::new(Box::new(stream), Peer { certificate, ..Peer::default() }, deadline, slot))
}

fn is_bad_certificate(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

impl Accepted {
    fn new(io: Box<dyn Io>, peer: Peer, deadline: Instant, slot: OwnedSemaphorePermit) -> Self {
        let preface = Some((PREFACE_BYTES, Box::pin(sleep_until(deadline))));
        Self { io, peer: Arc::new(peer), preface, _slot: slot }
    }
}

impl Connected for Accepted {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, peer, preface, .. } = self.get_mut();
        if peer.hang_up_at.get().is_some_and(|at| *at <= Instant::now()) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        let before = buffer.filled().len();
        let read = Pin::new(io).poll_read(cx, buffer);
        if let Some((missing, due)) = preface {
            *missing = missing.saturating_sub(buffer.filled().len() - before);
            if *missing == 0 {
                *preface = None;
            } else if read.is_pending() && due.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        peer.unless_aborted(cx, read)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write(cx, bytes);
        self.peer.unless_aborted(cx, result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.io).poll_write_vectored(cx, slices);
        self.peer.unless_aborted(cx, result)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.io).poll_flush(cx);
        self.peer.unless_aborted(cx, result)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let result = Pin::new(&mut self.io).poll_shutdown(cx);
        self.peer.unless_aborted(cx, result)
    }
}

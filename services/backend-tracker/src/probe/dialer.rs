//! Opens the TCP connection of a probe or a heartbeat. Most are refused, so that is made cheap.

use std::{io, net::SocketAddr, sync::Mutex, time::Duration};

use readyline_serve::lock;
use readyline_tracker_core::{Failure, Outcome};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout_at},
};

/// For each address family. It is about what one tick of the timer sends.
const MAX_SPARE_SOCKETS: usize = 32;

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

#[derive(Debug)]
pub(super) struct Dialer {
    handshake: Handshake,
    /// Refused sockets of IPv4 and of IPv6. To make and close one costs as much as a refusal.
    spare: [Mutex<Vec<Socket>>; 2],
}

impl Dialer {
    pub(super) fn new(handshake: Handshake) -> Self {
        Self { handshake, spare: Default::default() }
    }

    pub(super) async fn dial(
        &self,
        address: SocketAddr,
        deadline: Instant,
    ) -> Result<TcpStream, Outcome> {
        let connected = self.connect(address, deadline).await.map_err(|error| classify(&error))?;
        refuse_self_connection(connected, address)
    }

    /// On the tracker's own node the kernel has the answer before `connect` returns. Asking for it at
    /// once spares those refusals a trip through the runtime.
    async fn connect(&self, address: SocketAddr, deadline: Instant) -> io::Result<TcpStream> {
        let socket = self.socket_for(address)?;
        match socket.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => {
                return Err(error);
            }
            _ => {}
        }
        if let Some(error) = socket.take_error()? {
            self.keep(socket, address, &error);
            return Err(error);
        }
        let stream = TcpStream::from_std(socket.into())?;
        if stream.peer_addr().is_err() {
            timeout_at(deadline, stream.writable()).await.map_err(|_| Errno::TIMEDOUT)??;
            if let Some(error) = stream.take_error()? {
                self.keep(stream.into_std()?.into(), address, &error);
                return Err(error);
            }
        }
        Ok(stream)
    }

    fn socket_for(&self, address: SocketAddr) -> io::Result<Socket> {
        let spare = lock(self.spare_for(address)).pop();
        let socket = spare.map_or_else(|| new_socket(address), Ok)?;
        if self.handshake == Handshake::Half {
            socket.set_linger(Some(Duration::ZERO))?;
            #[cfg(target_os = "linux")]
            socket.set_tcp_quickack(false)?;
        }
        Ok(socket)
    }

    fn keep(&self, socket: Socket, address: SocketAddr, error: &io::Error) {
        if error.kind() == io::ErrorKind::ConnectionRefused && reset(&socket) {
            let mut spare = lock(self.spare_for(address));
            if spare.len() < MAX_SPARE_SOCKETS {
                spare.push(socket);
            }
        }
    }

    fn spare_for(&self, address: SocketAddr) -> &Mutex<Vec<Socket>> {
        &self.spare[usize::from(address.is_ipv6())]
    }
}

fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Returns whether the socket can connect again, from a new port. Only Linux lets it.
fn reset(socket: &Socket) -> bool {
    cfg!(target_os = "linux") && rustix::net::connect_unspec(socket).is_ok()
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

//! Where a server listens. Closed by default: beyond loopback it needs TLS and roles, or must be
//! told `--insecure`.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use tokio::net::{TcpListener, TcpStream};

use crate::{
    access::{AccessOptions, LimitOptions},
    error::ServeError,
};

/// Without a pause, a process that is out of file descriptors would spin on `accept`.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The listening flags of a server whose default port is `PORT`.
#[derive(Clone, Debug, clap::Args)]
pub struct ListenOptions<const PORT: u16> {
    /// Where to serve gRPC. Port 0 picks a free one
    #[arg(
        long,
        env = "READYLINE_LISTEN",
        value_name = "IP:PORT",
        value_parser = parse_address,
        default_value = SocketAddr::from((Ipv4Addr::LOCALHOST, PORT)).to_string()
    )]
    pub listen: SocketAddr,

    /// Allow --listen beyond loopback without TLS and --roles
    #[arg(long, env = "READYLINE_INSECURE")]
    pub insecure: bool,

    /// Also serve health and metrics, and nothing else, to anyone at this address
    #[arg(long, env = "READYLINE_ADMIN_LISTEN", value_name = "IP:PORT", value_parser = parse_address)]
    pub admin_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub(crate) access: AccessOptions,

    #[command(flatten)]
    pub(crate) limits: LimitOptions,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected IP:PORT, as in 127.0.0.1:7470 or [::1]:7470";
    let found = text.to_socket_addrs().map_err(|error| format!("{expected} ({error})"))?;
    // IPv4 sorts first, which is where clients look for `localhost` by default.
    found.min().ok_or_else(|| expected.to_owned())
}

impl<const PORT: u16> ListenOptions<PORT> {
    /// Binds the main port, and the admin port if there is one.
    pub(crate) async fn bind(&self) -> Result<(Listener, Option<Listener>), ServeError> {
        let is_protected = self.access.tls_cert.is_some() && self.access.roles.is_some();
        if !self.insecure && !is_protected && !self.listen.ip().to_canonical().is_loopback() {
            return Err(ServeError::Exposed(self.listen));
        }
        let main = Listener::bind(self.listen).await?;
        let admin = match self.admin_listen {
            Some(address) => Some(Listener::bind(address).await?),
            None => None,
        };
        Ok((main, admin))
    }
}

/// Left alone, the kernel queues megabytes for each client that has stopped reading, and charges
/// them to the container's memory limit. Data that is sent and not yet acknowledged is not limited.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 16 << 10;

/// Linux's default limit. With tokio's 128, most routers that reconnect together would wait a second.
const BACKLOG: i32 = 4096;

/// A bound port. Connections wait in the kernel's backlog until they are accepted.
#[derive(Debug)]
pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Listener {
    pub(crate) async fn bind(address: SocketAddr) -> Result<Self, ServeError> {
        let failed = |source: io::Error| ServeError::Bind { address, source };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        socket2::SockRef::from(&socket).listen(BACKLOG).map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket })
    }

    pub(crate) async fn accept(&self) -> TcpStream {
        loop {
            match self.socket.accept().await {
                Ok((connection, _)) => {
                    // Nagle's algorithm would hold a small update back for up to 40 ms. This fails
                    // only on a connection that is already dead.
                    _ = connection.set_nodelay(true);
                    #[cfg(target_os = "linux")]
                    let _ = socket2::SockRef::from(&connection).set_tcp_notsent_lowat(UNSENT_BYTES);
                    return connection;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_crowd_of_clients_can_wait_to_be_accepted() {
        let listener = Listener::bind("127.0.0.1:0".parse().unwrap()).await.unwrap();
        let crowd = (0..300).map(|_| TcpStream::connect(listener.address));
        let crowd = futures_util::future::try_join_all(crowd);
        assert!(tokio::time::timeout(Duration::from_secs(30), crowd).await.unwrap().is_ok());
    }
}

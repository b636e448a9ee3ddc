//! The backends that one request tries, and what it reports about each.

use std::{
    error::Error,
    io::{self, ErrorKind},
    iter,
    net::SocketAddr,
};

use tokio::time::{Instant, error::Elapsed};

use crate::{ejections::Pick, live::LiveView};

/// Bounds how long a request waits on lost nodes, and how much retries add to an outage.
const MOST_ATTEMPTS: usize = 3;

/// The backends to try for one request: see [`LiveView::attempts`].
#[derive(Debug)]
pub struct Attempts {
    view: LiveView,
    tried: Vec<SocketAddr>,
}

/// One try at one backend. Drop it if the outcome says nothing about connecting.
#[derive(Debug)]
pub struct Attempt {
    view: LiveView,
    pick: Pick,
}

impl LiveView {
    /// Up to three different backends for one request, each picked from the view as it is then.
    /// Take the next only if nothing was sent to the last. `None` at first means that no backend is
    /// routable: [`Self::wait`], and ask again.
    ///
    /// Requests take backends in turn. One that [failed to connect](Attempt::failed_to_connect) is
    /// ejected: it comes after all others for 0.5 s, and then one request tries it. Each failed
    /// trial doubles the time, up to 10 s. The last backend is never ejected. Clones of a view share
    /// their ejections.
    ///
    /// ```no_run
    /// # use tokio::{net::TcpStream, time::{Duration, timeout}};
    /// # async fn connect(view: readyline_client::LiveView) -> Option<TcpStream> {
    /// for attempt in view.attempts() {
    ///     match timeout(Duration::from_secs(3), TcpStream::connect(attempt.address())).await {
    ///         Ok(Ok(socket)) => {
    ///             attempt.succeeded();
    ///             return Some(socket);
    ///         }
    ///         Ok(Err(error)) => attempt.failed_to_connect(&error),
    ///         Err(elapsed) => attempt.failed_to_connect(&elapsed),
    ///     }
    /// }
    /// # None
    /// # }
    /// ```
    pub fn attempts(&self) -> Attempts {
        Attempts { view: self.clone(), tried: Vec::new() }
    }
}

impl Attempts {
    pub(crate) fn next_by_load(&mut self, load: impl Fn(SocketAddr) -> usize) -> Option<Attempt> {
        if self.tried.len() >= MOST_ATTEMPTS {
            return None;
        }
        let pick = self.view.with_ejections(|ejections, routable| {
            ejections.pick(routable, &self.tried, load, Instant::now())
        })?;
        self.tried.push(pick.address);
        Some(Attempt { view: self.view.clone(), pick })
    }
}

impl Iterator for Attempts {
    type Item = Attempt;

    fn next(&mut self) -> Option<Attempt> {
        self.next_by_load(|_| 0)
    }
}

impl Attempt {
    /// For a backend that a balancer has picked.
    pub(crate) fn at(view: &LiveView, address: SocketAddr) -> Self {
        let pick = view.with_ejections(|ejections, routable| {
            ejections.begin(routable, address, Instant::now())
        });
        Self { view: view.clone(), pick }
    }

    /// Where to send the request.
    pub fn address(&self) -> SocketAddr {
        self.pick.address
    }

    /// The backend accepted the connection, or answered with any status. This ends its ejection.
    pub fn succeeded(self) {
        if self.view.with_ejections(|ejections, _| ejections.succeeded(self.pick)) {
            tracing::info!(backend = %self.address(), "an ejected backend answers again");
        }
    }

    /// No connection was made. The backend is ejected if `error` or one of its sources says refused,
    /// reset, unreachable or timed out. Others, such as a lack of file descriptors or local ports,
    /// are the router's own and do not count.
    pub fn failed_to_connect(self, error: &(dyn Error + 'static)) {
        let Some(cause) = remote_failure(error) else { return };
        let ejected = self.view.with_ejections(|ejections, routable| {
            ejections.failed(routable, self.pick, Instant::now())
        });
        if let Some(time) = ejected {
            tracing::warn!(backend = %self.address(), %cause, ?time, "ejected a backend");
        }
    }
}

/// The cause of a failed connection, if it lies with the backend or the path to it.
pub(crate) fn remote_failure(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    use ErrorKind::{
        ConnectionRefused, ConnectionReset, HostUnreachable, NetworkUnreachable, TimedOut,
    };
    causes(error).find_map(|cause| match cause.downcast_ref().map(io::Error::kind) {
        Some(
            kind @ (ConnectionRefused | ConnectionReset | HostUnreachable | NetworkUnreachable
            | TimedOut),
        ) => Some(kind),
        _ => cause.is::<Elapsed>().then_some(TimedOut),
    })
}

pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&cause| cause.source())
}

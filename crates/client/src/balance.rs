//! A live view as the source of a balancer's endpoints.

use std::{
    convert::Infallible,
    fmt,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    vec,
};

use futures_util::{FutureExt, Stream, future::BoxFuture};
use tower::discover::Change;

use crate::live::LiveView;

/// A [`tower::discover::Discover`] of routable addresses: see [`LiveView::discover`].
pub struct Discovery<F> {
    view: LiveView,
    make: Box<F>,
    /// What the balancer has once it has taken `unsent`.
    told: Arc<[SocketAddr]>,
    unsent: vec::IntoIter<Change<SocketAddr, ()>>,
    wake_up: BoxFuture<'static, LiveView>,
}

impl LiveView {
    /// Gives a balancer a service from `make` for each address that turns routable, and takes it
    /// away again when it no longer is.
    ///
    /// Nothing is queued: whenever the balancer asks, it is told how the view differs from what it
    /// has, additions first. It never ends or fails. To pass over a backend that does not accept
    /// connections, wrap each service with [`Self::ejecting`].
    pub fn discover<S, F: FnMut(SocketAddr) -> S>(&self, make: F) -> Discovery<F> {
        Discovery {
            view: self.clone(),
            make: Box::new(make),
            told: Arc::default(),
            unsent: vec::IntoIter::default(),
            wake_up: next_change(self.clone()),
        }
    }
}

fn next_change(mut view: LiveView) -> BoxFuture<'static, LiveView> {
    async move {
        view.changed().await;
        view
    }
    .boxed()
}

impl<S, F: FnMut(SocketAddr) -> S> Stream for Discovery<F> {
    type Item = Result<Change<SocketAddr, S>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(change) = self.unsent.next() {
                return Poll::Ready(Some(Ok(match change {
                    Change::Insert(address, ()) => Change::Insert(address, (self.make)(address)),
                    Change::Remove(address) => Change::Remove(address),
                })));
            }
            // Read before asking `wake_up`, which tokio may hold back for fairness: the balancer
            // takes `Pending` to mean that it is up to date.
            let routable = self.view.routable();
            if Arc::ptr_eq(&routable, &self.told) {
                self.wake_up = next_change(ready!(self.wake_up.poll_unpin(cx)));
            } else {
                self.unsent = difference(&self.told, &routable).into_iter();
                self.told = routable;
            }
        }
    }
}

fn difference(old: &[SocketAddr], new: &[SocketAddr]) -> Vec<Change<SocketAddr, ()>> {
    let added = new.iter().filter(|address| old.binary_search(address).is_err());
    let removed = old.iter().filter(|address| new.binary_search(address).is_err());
    let added = added.map(|&address| Change::Insert(address, ()));
    added.chain(removed.copied().map(Change::Remove)).collect()
}

impl<F> fmt::Debug for Discovery<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Discovery").field("told", &self.told).finish_non_exhaustive()
    }
}

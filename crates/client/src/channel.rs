//! A gRPC channel over a view's backends. A call that could not be sent goes to another.

use std::{
    collections::HashMap,
    io::ErrorKind,
    net::SocketAddr,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response, request::Parts};
use http_body::Body as _;
use tokio::{runtime::Handle, sync::Notify};
use tonic::{
    ConnectError, Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt, buffer::Buffer, util::BoxCloneSyncService};

use crate::{
    attempts::{Attempt, Attempts, causes, remote_failure},
    live::LiveView,
    resendable::Resendable,
};

/// For an endpoint that sets none, since Linux would wait two minutes on a lost node. It allows for
/// one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The calls that a [`BalancedChannel`] queues, as many as tonic's own channel does. Further
/// callers wait for a place.
const QUEUED_CALLS: usize = 1024;

/// What a generated tonic client takes in place of a `Channel`: see [`LiveView::channel`].
pub type BalancedChannel = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

/// The balancer as a service that is not ready while there is no backend, so that calls queue.
struct WhileRoutable {
    balancer: Arc<Balancer>,
    wake_up: Option<BoxFuture<'static, ()>>,
}

struct Balancer {
    view: LiveView,
    peers: Mutex<Peers>,
    /// Where connections run. A caller's own runtime may end before the channel does.
    runtime: Handle,
}

struct Peers {
    endpoint: Box<dyn FnMut(SocketAddr) -> Endpoint + Send>,
    /// Each call holds its peer until the response begins, so the reference count is the load.
    by_address: HashMap<SocketAddr, Arc<Peer>>,
    /// What `by_address` was last pruned to.
    routable: Arc<[SocketAddr]>,
}

struct Peer {
    channel: Channel,
    /// tonic connects anew for each queued call, one after another. This spares those behind a
    /// slow failure a connect timeout each.
    unreachable: Notify,
}

struct Failure {
    status: Status,
    /// The body, if the call may go to another backend.
    unsent: Option<Body>,
}

impl LiveView {
    /// Balances gRPC calls over the routable backends, as tonic's `Channel::balance_channel` does,
    /// and holds them while there is none. `endpoint` gives the settings for one backend. Without a
    /// connect timeout it gets one of 3 s.
    ///
    /// tonic's own reads changes from a queue, and only during a call. After a quiet spell it can
    /// send a call to a backend whose removal is still in that queue; this one cannot.
    ///
    /// A call that could not be sent goes to another backend, by the rules of [`Self::attempts`].
    pub fn channel(
        &self,
        endpoint: impl FnMut(SocketAddr) -> Endpoint + Send + 'static,
    ) -> BalancedChannel {
        let endpoint = Box::new(endpoint);
        let peers = Peers { endpoint, by_address: HashMap::new(), routable: Arc::default() };
        let (view, runtime) = (self.clone(), Handle::current());
        let balancer = Arc::new(Balancer { view, peers: Mutex::new(peers), runtime });
        let queued = Buffer::new(WhileRoutable { balancer, wake_up: None }, QUEUED_CALLS);
        // With a boxed error, the compiler could not show that a caller's future is `Send`.
        BoxCloneSyncService::new(queued.map_err(Status::from_error))
    }
}

impl Service<Request<Body>> for WhileRoutable {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        if self.balancer.view.routable().is_empty() {
            let wake_up = self.wake_up.get_or_insert_with(|| {
                let mut view = self.balancer.view.clone();
                Box::pin(async move {
                    while view.routable().is_empty() {
                        view.changed().await;
                    }
                })
            });
            ready!(wake_up.poll_unpin(cx));
        }
        self.wake_up = None;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.balancer.clone().call(request).boxed()
    }
}

impl Balancer {
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (head, mut body) = request.into_parts();
        let (mut view, mut attempts) = (self.view.clone(), self.view.attempts());
        let (mut attempt, mut peer) = loop {
            match self.next(&mut attempts) {
                Some(first) => break first,
                None => view.changed().await,
            }
        };
        loop {
            let Failure { status, unsent } = match peer.send(attempt, head.clone(), body).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let retry = unsent.and_then(|body| Some((body, self.next(&mut attempts)?)));
            (body, (attempt, peer)) = retry.ok_or(status)?;
        }
    }

    fn next(&self, attempts: &mut Attempts) -> Option<(Attempt, Arc<Peer>)> {
        let mut peers = self.peers.lock().unwrap_or_else(PoisonError::into_inner);
        let Peers { endpoint, by_address, routable } = &mut *peers;
        let latest = self.view.routable();
        if !Arc::ptr_eq(&latest, routable) {
            by_address.retain(|address, _| latest.binary_search(address).is_ok());
            *routable = latest;
        }
        let load = |address| by_address.get(&address).map_or(0, |peer| Arc::strong_count(peer) - 1);
        let attempt = attempts.next_by_load(load)?;
        let _runtime = self.runtime.enter();
        let peer = by_address.entry(attempt.address());
        let peer = peer.or_insert_with_key(|&address| Arc::new(Peer::new(endpoint(address))));
        Some((attempt, peer.clone()))
    }
}

impl Peer {
    fn new(endpoint: Endpoint) -> Self {
        let timeout = endpoint.get_connect_timeout().unwrap_or(CONNECT_TIMEOUT);
        let channel = endpoint.connect_timeout(timeout).connect_lazy();
        Self { channel, unreachable: Notify::new() }
    }

    async fn send(
        &self,
        attempt: Attempt,
        head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Failure> {
        // An empty body is never read, so it cannot show whether its call is still queued.
        let has_body = !body.is_end_stream();
        let body = Resendable::new(body);
        let request = Request::from_parts(head, Body::new(body.clone()));
        let mut call = pin!(self.channel.clone().oneshot(request));
        let result = tokio::select! {
            biased;
            () = self.unreachable.notified(), if has_body => match body.clone().into_unread() {
                None => call.await,
                unsent => {
                    let status = Status::unavailable("the backend cannot be reached");
                    return Err(Failure { status, unsent });
                }
            },
            result = &mut call => result,
        };
        let error = match result {
            Ok(response) => {
                attempt.succeeded();
                return Ok(response);
            }
            Err(error) => error,
        };
        let is_connect = causes(&error).any(|cause| cause.is::<ConnectError>());
        if is_connect {
            attempt.failed_to_connect(&error);
            if remote_failure(&error).is_some_and(|kind| kind != ErrorKind::ConnectionRefused) {
                self.unreachable.notify_waiters();
            }
        }
        // hyper cancels a request whose connection closes before it is written.
        let is_canceled =
            causes(&error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_canceled));
        let unsent = body.into_unread().filter(|_| is_connect || is_canceled);
        Err(Failure { status: Status::from_error(error.into()), unsent })
    }
}

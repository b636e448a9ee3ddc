//! Puts a gRPC service's responses under the budget.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use hyper::{Request, Response};
use readyline_serve::ConnectionHandle;
use tonic::{body::Body, server::NamedService};
use tower::Service;

use super::{body::charged, budget::SendBudget};

/// Opens an account for each call, which its handler finds among the request's extensions.
#[derive(Clone, Debug)]
pub(crate) struct Budgeted<S> {
    service: S,
    budget: SendBudget,
}

impl<S> Budgeted<S> {
    pub(in crate::outlet) fn new(service: S, budget: SendBudget) -> Self {
        Self { service, budget }
    }
}

impl<S: NamedService> NamedService for Budgeted<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Budgeted<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let account = self.budget.open_account(ConnectionHandle::of(&request));
        request.extensions_mut().insert(account.clone());
        self.service.call(request).map_ok(|response| charged(response, account)).boxed()
    }
}

//! What every call passes through: the guard, a deadline, and the end of its stream.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use http_body::Frame;
use tokio::time::{Instant, timeout_at};
use tonic::{Status, body::Body, codegen::Bytes, service::Routes};
use tower::{Service, ServiceExt};

use super::{caller::Caller, guard::Guard, methods, streams::OpenStream};
use crate::drain::Drain;

/// `routes`, for the calls that are allowed.
#[derive(Clone)]
pub(crate) struct Admission {
    pub(crate) routes: Routes,
    /// Without one, anyone may do anything.
    pub(crate) guard: Option<Arc<Guard>>,
    pub(crate) call_timeout: Duration,
    pub(crate) drain: Drain,
}

impl Admission {
    async fn answer(self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        // Nothing further in can then log it.
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        let (mut head, body) = request.into_parts();
        let path = head.uri.path();
        let (caller, open_stream) = match &self.guard {
            None => (Some(Caller::UNRESTRICTED), None),
            Some(guard) => {
                let peer = head.extensions.get().cloned().unwrap_or_default();
                let admitted = guard.admit(path, authorization, peer).await;
                admitted.inspect_err(|status| {
                    tracing::debug!("refused {}: {}", path.escape_debug(), status.message());
                })?
            }
        };
        // Readyline's own services end their streams, each in its own words.
        let ignores_drain =
            path.starts_with("/grpc.") && methods::rule(path).is_some_and(|rule| rule.is_stream);
        if let Some(caller) = caller {
            head.extensions.insert(caller);
        }
        let Ok(mut response) = self.routes.oneshot(Request::from_parts(head, body)).await;
        if ignores_drain {
            response = response.map(|body| until(body, End::Drain(self.drain.started().boxed())));
        }
        if let Some(open_stream) = open_stream {
            response = response.map(|body| until(body, End::LossOfRight(open_stream)));
        }
        Ok(response)
    }
}

impl Service<Request<Body>> for Admission {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        // tonic keeps the caller's deadline too, but reports it as CANCELLED. This one is earlier.
        let allowed =
            asked_timeout(request.headers()).unwrap_or(Duration::MAX).min(self.call_timeout);
        let answer = timeout_at(Instant::now() + allowed, self.clone().answer(request));
        let late = move |_| Err(Status::deadline_exceeded(format!("no answer within {allowed:?}")));
        answer
            .map(move |answer| Ok(answer.unwrap_or_else(late).unwrap_or_else(Status::into_http)))
            .boxed()
    }
}

/// `grpc-timeout` is up to eight digits and a unit.
fn asked_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(60 * 60),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

enum End {
    LossOfRight(OpenStream),
    Drain(BoxFuture<'static, ()>),
}

/// A response that ends early, with a status. tonic's frames hold whole messages, so none is cut.
struct Until(Option<(Body, End)>);

fn until(body: Body, end: End) -> Body {
    Body::new(Until(Some((body, end))))
}

impl http_body::Body for Until {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let status = match &mut self.0 {
            None => return Poll::Ready(None),
            Some((body, End::LossOfRight(open_stream))) => match open_stream.poll_end(cx) {
                Poll::Ready(status) => status,
                Poll::Pending => return Pin::new(body).poll_frame(cx),
            },
            // The body goes first, so that a watch on health hears NOT_SERVING.
            Some((body, End::Drain(drain))) => match Pin::new(body).poll_frame(cx) {
                Poll::Pending if drain.poll_unpin(cx).is_ready() => {
                    Status::unavailable("the server is stopping")
                }
                frame => return frame,
            },
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    /// A refusal has its status in the headers, and must have no body.
    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::post;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn a_call_ends_at_the_earlier_of_the_two_deadlines() {
        let never = axum::Router::new().route("/a.B/C", post(std::future::pending::<()>));
        for (own, asked, said) in [(1, "1H", "1ms"), (1, "soon", "1ms"), (60_000, "2000u", "2ms")] {
            let admission = Admission {
                routes: never.clone().into(),
                guard: None,
                call_timeout: Duration::from_millis(own),
                drain: Drain::default(),
            };
            let request = Request::post("/a.B/C").header("grpc-timeout", asked);
            let Ok(response) = admission.oneshot(request.body(Body::empty()).unwrap()).await;
            let status = Status::from_header_map(response.headers()).unwrap();
            assert_eq!(status.code(), Code::DeadlineExceeded);
            assert_eq!(status.message(), format!("no answer within {said}"));
        }
    }
}

//! Counts calls by their final status. tower-http's classifier follows a call to its trailers, and
//! is dropped if the caller hangs up first. Such a call counts as `CANCELLED`.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Instant,
};

use http::{HeaderMap, Request, Response};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, UpDownCounter},
};
use tonic::{Code, Status};
use tower_http::{
    classify::{ClassifiedResponse, ClassifyEos, ClassifyResponse, MakeClassifier},
    trace::{DefaultOnFailure, TraceLayer},
};
use tracing::Level;

use super::{meter::meter, methods::Method};

/// From a read of the store to the planner's deadline for the largest request.
const SECONDS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

pub(crate) type CallLayer = TraceLayer<Calls>;

pub(super) fn layer() -> CallLayer {
    let meter = meter();
    let instruments = Instruments {
        ended: meter
            .u64_counter("readyline.rpc.calls")
            .with_description("Calls that have ended, by their final status")
            .build(),
        active: meter
            .i64_up_down_counter("readyline.rpc.active")
            .with_description("Calls and streams that are open")
            .build(),
        duration: meter
            .f64_histogram("readyline.rpc.duration")
            .with_description("How long calls took, streams left out")
            .with_unit("s")
            .with_boundaries(SECONDS.into())
            .build(),
    };
    // Most failed calls are the caller's mistake, and the caller is told.
    TraceLayer::new(Calls(Arc::new(instruments)))
        .on_failure(DefaultOnFailure::new().level(Level::DEBUG))
}

struct Instruments {
    ended: Counter<u64>,
    active: UpDownCounter<i64>,
    duration: Histogram<f64>,
}

#[derive(Clone)]
pub(crate) struct Calls(Arc<Instruments>);

/// Shared only because tower-http wants to be able to clone it.
#[derive(Clone)]
pub(crate) struct Call(Arc<OpenCall>);

/// Recorded on drop.
struct OpenCall {
    instruments: Arc<Instruments>,
    method: Method,
    began: Instant,
    code: OnceLock<Code>,
}

impl MakeClassifier for Calls {
    type Classifier = Call;
    type ClassifyEos = Call;
    type FailureClass = &'static str;

    fn make_classifier<B>(&self, request: &Request<B>) -> Call {
        let (instruments, method) = (self.0.clone(), Method::at(request.uri().path()));
        instruments.active.add(1, &[KeyValue::new("method", method.name)]);
        Call(OpenCall { instruments, method, began: Instant::now(), code: OnceLock::new() }.into())
    }
}

impl Call {
    fn end(self, code: Code) -> Result<(), &'static str> {
        _ = self.0.code.set(code);
        if code == Code::Ok { Ok(()) } else { Err(code_name(code)) }
    }

    fn break_off(self) -> &'static str {
        _ = self.end(Code::Internal);
        code_name(Code::Internal)
    }
}

impl ClassifyResponse for Call {
    type ClassifyEos = Self;
    type FailureClass = &'static str;

    fn classify_response<B>(
        self,
        response: &Response<B>,
    ) -> ClassifiedResponse<&'static str, Self> {
        match code_in(response.headers()) {
            Some(code) => ClassifiedResponse::Ready(self.end(code)),
            None => ClassifiedResponse::RequiresEos(self),
        }
    }

    fn classify_error<E: fmt::Display + 'static>(self, _: &E) -> &'static str {
        self.break_off()
    }
}

impl ClassifyEos for Call {
    type FailureClass = &'static str;

    fn classify_eos(self, trailers: Option<&HeaderMap>) -> Result<(), &'static str> {
        self.end(trailers.and_then(code_in).unwrap_or(Code::Unknown))
    }

    fn classify_error<E: fmt::Display + 'static>(self, _: &E) -> &'static str {
        self.break_off()
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let Instruments { ended, active, duration } = &*self.instruments;
        let code = code_name(self.code.get().copied().unwrap_or(Code::Cancelled));
        let labels = [KeyValue::new("method", self.method.name), KeyValue::new("code", code)];
        ended.add(1, &labels);
        active.add(-1, &labels[..1]);
        if !self.method.streams {
            duration.record(self.began.elapsed().as_secs_f64(), &labels[..1]);
        }
    }
}

pub(super) fn code_in(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// As gRPC's specification spells it.
pub(super) fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}

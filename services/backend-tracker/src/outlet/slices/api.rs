//! One term's requests about slices and Events: paced, fenced by the Lease, and counted.

use std::{collections::BTreeSet, num::NonZeroU32, sync::Mutex, time::Duration};

use k8s_openapi::api::{core::v1::ObjectReference, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use opentelemetry::{KeyValue, metrics::Counter};
use readyline_serve::{lock, telemetry::meter};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use super::{
    model::{Stamp, Verb, Write},
    service::Complaint,
    wire::{self, BUILT_IN_MANAGER, MANAGED_BY_LABEL, SERVICE_LABEL, ServiceName},
};
use crate::kubernetes::{ApiError, ApiServer, Fence, RateLimit, within};

const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// Bounds the connections that a stalled API server can tie up.
const REQUESTS_AT_ONCE: usize = 16;
/// After a quiet spell, this long's worth of requests go without waiting.
const BURST: Duration = Duration::from_secs(1);

/// The right to make one request.
pub(super) struct Turn<'a> {
    api: &'a SliceApi,
    _permit: Option<SemaphorePermit<'a>>,
}

pub(super) struct SliceApi {
    pub(super) server: ApiServer,
    fence: Fence,
    reporter: Reporter,
    /// It keeps its client, so it is made again when that is renewed.
    recorder: Mutex<Recorder>,
    rate_limit: Mutex<RateLimit>,
    permits: Semaphore,
    writes: Counter<u64>,
}

impl SliceApi {
    pub(super) fn new(
        server: ApiServer,
        fence: Fence,
        holder: &str,
        per_second: NonZeroU32,
    ) -> Self {
        let controller = "readyline.dev/backend-tracker".to_owned();
        let reporter = Reporter { controller, instance: Some(holder.to_owned()) };
        let writes = meter()
            .u64_counter("readyline.slices.writes")
            .with_description("Writes of EndpointSlices")
            .build();
        Self {
            recorder: Mutex::new(Recorder::new(server.client(), reporter.clone())),
            reporter,
            server,
            fence,
            rate_limit: Mutex::new(RateLimit::new(per_second, BURST, Instant::now())),
            permits: Semaphore::new(REQUESTS_AT_ONCE),
            writes,
        }
    }

    /// Turns come in the order asked for, and a Service asks for one at a time, so a busy one
    /// cannot crowd out the others.
    pub(super) async fn turn(&self) -> Turn<'_> {
        let permit = self.permits.acquire().await.ok();
        let wait = lock(&self.rate_limit).book(Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Turn { api: self, _permit: permit }
    }
}

impl Turn<'_> {
    /// Returns the stamp that the slice has afterwards.
    pub(super) async fn write(
        self,
        service: &ServiceName,
        write: &Write,
    ) -> Result<Stamp, ApiError> {
        let (slices, name, post) = (self.slices(service), &*write.name, PostParams::default());
        let request = async {
            let stored = match &write.verb {
                Verb::Create(content) => {
                    slices.create(&post, &wire::encode(service, name, None, content)).await?
                }
                Verb::Update(stamp, content) => {
                    let slice = wire::encode(service, name, Some(stamp), content);
                    slices.replace(name, &post, &slice).await?
                }
                Verb::Delete(Stamp { uid, version, .. }) => {
                    let (uid, resource_version) = (Some(uid.clone()), Some(version.clone()));
                    let only = Preconditions { uid, resource_version };
                    slices.delete(name, &DeleteParams::default().preconditions(only)).await?;
                    EndpointSlice::default()
                }
            };
            Ok(wire::stamp(stored.metadata))
        };
        let result = match self.send(request).await {
            Err(ApiError::Refused { code: 404, .. }) => Err(ApiError::Conflict),
            result => result,
        };
        let verb = match write.verb {
            Verb::Create(_) => "create",
            Verb::Update(..) => "update",
            Verb::Delete(_) => "delete",
        };
        let outcome = match result {
            Ok(_) => "ok",
            Err(ApiError::Conflict) => "conflict",
            Err(ApiError::Fenced) => "fenced",
            Err(_) => "error",
        };
        self.api.writes.add(1, &[KeyValue::new("verb", verb), KeyValue::new("outcome", outcome)]);
        tracing::debug!(service.namespace, slice = name, verb, outcome, "wrote an EndpointSlice");
        result
    }

    pub(super) async fn read(
        self,
        service: &ServiceName,
        name: &str,
    ) -> Result<Option<EndpointSlice>, ApiError> {
        self.send(async { Ok(self.slices(service).get_opt(name).await?) }).await
    }

    /// The names of the slices that the built-in controller has for `service`.
    pub(super) async fn built_in(
        self,
        service: &ServiceName,
    ) -> Result<BTreeSet<String>, ApiError> {
        let labels =
            format!("{SERVICE_LABEL}={},{MANAGED_BY_LABEL}={BUILT_IN_MANAGER}", service.name);
        let (slices, params) = (self.slices(service), ListParams::default().labels(&labels));
        let list = self.send(async { Ok(slices.list_metadata(&params).await?) }).await?;
        Ok(list.iter().map(ResourceExt::name_any).collect())
    }

    pub(super) async fn complain(
        self,
        service: &ServiceName,
        uid: &str,
        complaint: Complaint,
    ) -> Result<(), ApiError> {
        let (reason, note) = complaint.text();
        let event = Event {
            type_: EventType::Warning,
            reason: reason.into(),
            note: Some(note.into()),
            action: "WriteEndpointSlices".into(),
            secondary: None,
        };
        let regarding = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Service".into()),
            namespace: Some(service.namespace.clone()),
            name: Some(service.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        let recorder = lock(&self.api.recorder).clone();
        let sent = self.send(async { Ok(recorder.publish(&event, &regarding).await?) }).await;
        if matches!(sent, Err(ApiError::Unauthorized)) {
            *lock(&self.api.recorder) =
                Recorder::new(self.api.server.client(), self.api.reporter.clone());
        }
        sent
    }

    async fn send<T>(
        &self,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        if !self.api.fence.is_open() {
            return Err(ApiError::Fenced);
        }
        // Boxed, so that an idle Service's task does not keep room for a request.
        let result = within(REQUEST_PATIENCE, Box::pin(request)).await;
        if let Err(error) = &result {
            self.api.server.renew_after(error).await;
        }
        result
    }

    fn slices(&self, service: &ServiceName) -> Api<EndpointSlice> {
        Api::namespaced(self.api.server.client(), &service.namespace)
    }
}

//! The leader's requests about slices, and the count of its writes.

use std::collections::BTreeSet;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    ResourceExt,
    api::{ListParams, ObjectMeta, Preconditions},
};
use opentelemetry::{KeyValue, metrics::Counter};
use readyline_serve::telemetry::meter;

use super::{
    model::{ServiceName, Stamp, Verb, Write},
    throttle::{Permit, Throttle},
    wire::{
        BUILT_IN_MANAGER, MANAGED_BY_LABEL, SERVICE_LABEL, SliceFields, SliceObject, {self},
    },
};
use crate::kubernetes::{ApiError, Collection, Fields, MetadataOnly};

pub(super) struct SliceApi {
    throttle: Throttle,
    writes: Counter<u64>,
}

/// The right to make one request.
pub(super) struct Turn<'a> {
    api: &'a SliceApi,
    permit: Permit<'a>,
}

impl SliceApi {
    pub(super) fn new(throttle: Throttle) -> Self {
        let writes = meter()
            .u64_counter("readyline.slices.writes")
            .with_description("Writes of EndpointSlices")
            .build();
        Self { throttle, writes }
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn { api: self, permit: self.throttle.permit().await }
    }

    fn slices<'a, F: Fields>(&self, service: &'a ServiceName) -> Collection<'a, F> {
        Collection::new(self.throttle.client(), Some(&service.namespace))
    }
}

impl Turn<'_> {
    /// Returns the stamp that the slice has afterwards.
    pub(super) async fn write(
        self,
        service: &ServiceName,
        write: &Write,
    ) -> Result<Stamp, ApiError> {
        let (slices, name) =
            (self.api.slices::<MetadataOnly<EndpointSlice>>(service), &*write.name);
        let request = async {
            match &write.verb {
                Verb::Create(content) => {
                    slices.create(&wire::encode(service, name, None, content)).await
                }
                Verb::Update(stamp, content) => {
                    slices.replace(name, &wire::encode(service, name, Some(stamp), content)).await
                }
                Verb::Delete(Stamp { uid, version, .. }) => {
                    let (uid, resource_version) = (Some(uid.clone()), Some(version.clone()));
                    slices.delete(name, Preconditions { uid, resource_version }).await?;
                    Ok(ObjectMeta::default())
                }
            }
        };
        let result = match self.permit.send(request).await {
            Err(ApiError::Refused { code: 404, .. }) => Err(ApiError::Conflict),
            result => result.map(wire::stamp),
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
    ) -> Result<Option<SliceObject>, ApiError> {
        let slices = self.api.slices::<SliceFields>(service).reader();
        self.permit.send(slices.get_opt(name)).await
    }

    /// The names of the slices that the built-in controller has for `service`.
    pub(super) async fn list_built_in(
        self,
        service: &ServiceName,
    ) -> Result<BTreeSet<String>, ApiError> {
        let labels =
            format!("{SERVICE_LABEL}={},{MANAGED_BY_LABEL}={BUILT_IN_MANAGER}", service.name);
        let slices = self.api.slices::<MetadataOnly<EndpointSlice>>(service).reader();
        let list = self.permit.send(slices.list(&ListParams::default().labels(&labels))).await?;
        Ok(list.iter().map(ResourceExt::name_any).collect())
    }
}

//! Pods in Kubernetes' protobuf. The numbers are those of the fields in `k8s.io/api/core/v1`, which
//! never change.

mod pod;
mod probe;
#[cfg(test)]
mod tests;

pub(super) use self::{pod::pod, probe::probe_as_json};
use super::object::ListMetadata;
use crate::kubernetes::protobuf::{Invalid, Value, unwrap_object};

/// A `PodList`, with its Pods left to be read.
pub(super) fn page(body: &[u8]) -> Result<(ListMetadata, Vec<&[u8]>), Invalid> {
    type Page<'a> = (Option<ListMetadata>, Vec<&'a [u8]>);
    let (metadata, items) = unwrap_object(body)?.fold(|page: &mut Page<'_>, number, value| {
        match number {
            1 => {
                let resource_version = value.field(2)?.text()?.into_owned();
                let r#continue = value.field(3)?.text()?.into_owned();
                page.0 = Some(ListMetadata { resource_version, r#continue });
            }
            2 => page.1.push(value.bytes()?),
            _ => {}
        }
        Ok(())
    })?;
    Ok((metadata.ok_or(Invalid)?, items))
}

/// The type and the object of a `WatchEvent`. The event has no envelope, and its object has.
pub(super) fn event(frame: &[u8]) -> Result<(&[u8], &[u8]), Invalid> {
    let event = Value::Bytes(frame);
    let object = unwrap_object(event.field(2)?.field(1)?.bytes()?)?;
    Ok((event.field(1)?.bytes()?, object.bytes()?))
}

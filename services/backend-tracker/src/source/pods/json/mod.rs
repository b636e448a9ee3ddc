//! Pods in JSON, from a proxy or a stand-in for the API server that does not offer protobuf.

mod partial;

use kube::core::Status;
use serde::Deserialize;
use serde_json::{Result, from_slice, value::RawValue};

use self::partial::UntypedPod;
use super::object::{ListMetadata, PodObject};

/// One Pod must not cost the page, so each is left to be read on its own.
pub(super) fn page(json: &[u8]) -> Result<(ListMetadata, Vec<&[u8]>)> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMetadata,
        /// Go writes an empty list as null.
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let Page { metadata, items } = from_slice(json)?;
    Ok((metadata, items.into_iter().flatten().map(|item| item.get().as_bytes()).collect()))
}

/// Its type, and its object.
pub(super) fn event(line: &[u8]) -> Result<(&[u8], &[u8])> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        r#type: &'a str,
        object: &'a RawValue,
    }
    let Envelope { r#type, object } = from_slice(line)?;
    Ok((r#type.as_bytes(), object.get().as_bytes()))
}

/// It may also be a bookmark, whose spec is not a valid one.
pub(super) fn pod(json: &[u8]) -> Result<PodObject<'static>> {
    from_slice(json).or_else(|_| from_slice::<UntypedPod>(json).map(Into::into))
}

pub(super) fn status(json: &[u8]) -> Result<Status> {
    from_slice(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_is_a_page() {
        let names = |json: &str| {
            let (_, items) = page(json.as_bytes()).ok()?;
            Some(String::from_iter(items.iter().map(|item| pod(item).unwrap().metadata.name)))
        };
        let two = r#"{"items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}], "metadata": {}}"#;
        assert_eq!(names(two).unwrap(), "ab");
        assert_eq!(names(r#"{"kind": "PodList", "metadata": {}, "items": null}"#).unwrap(), "");
        for bad in ["{}", "[]", r#"{"metadata": {}, "items": 1}"#, &two[..50], &two.repeat(2)] {
            assert_eq!(names(bad), None, "{bad}");
        }
    }
}

//! Objects of the API, read so that none can fail the list or the watch that carries it.
//!
//! The API server accepts, and sends back, what the generated types refuse: times outside the years
//! 0 to 9999, and `managedFields` nested deeper than the JSON parser goes. So no time is parsed
//! here, `managedFields` is skipped, and any other failure stays with its object.

use std::{borrow::Cow, collections::BTreeMap, fmt::Debug, marker::PhantomData};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, core::DynamicResourceScope};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny},
};

/// What the tracker reads of one kind of object, apart from its metadata.
pub(crate) trait Fields: Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    type Kind: Resource<DynamicType = ()>;
    /// Whether the API server is asked to leave out all but the metadata.
    const IS_METADATA_ONLY: bool = false;
}

/// For objects of which only names and labels matter.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "")]
pub(crate) struct MetadataOnly<K> {
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K> Fields for MetadataOnly<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + Sync + 'static,
{
    type Kind = K;
    const IS_METADATA_ONLY: bool = true;
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire<F>", bound = "F: Fields")]
pub(crate) struct Object<F> {
    /// Has all that a client may set, except `managedFields`. An update without those keeps them.
    pub(crate) metadata: ObjectMeta,
    /// It has a `deletionTimestamp`.
    pub(crate) is_terminating: bool,
    /// Or why they cannot be read.
    pub(crate) fields: Result<F, String>,
}

#[derive(Deserialize)]
#[serde(bound = "F: Fields")]
struct Wire<F> {
    metadata: WireMetadata,
    /// `flatten` buffers its input, so parsing goes on after a failure in here.
    #[serde(flatten, deserialize_with = "value_or_cause")]
    fields: Result<F, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    namespace: Option<String>,
    name: Option<String>,
    generate_name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<IgnoredAny>,
}

fn value_or_cause<'de, D: Deserializer<'de>, F: Fields>(
    deserializer: D,
) -> Result<Result<F, String>, D::Error> {
    Ok(F::deserialize(deserializer).map_err(|error| error.to_string()))
}

impl<F> From<Wire<F>> for Object<F> {
    fn from(Wire { metadata: given, fields }: Wire<F>) -> Self {
        let metadata = ObjectMeta {
            namespace: given.namespace,
            name: given.name,
            generate_name: given.generate_name,
            uid: given.uid,
            resource_version: given.resource_version,
            labels: given.labels,
            annotations: given.annotations,
            owner_references: given.owner_references,
            finalizers: given.finalizers,
            ..ObjectMeta::default()
        };
        Self { metadata, is_terminating: given.deletion_timestamp.is_some(), fields }
    }
}

impl<F: Fields> Resource for Object<F> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        F::Kind::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        F::Kind::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        F::Kind::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        F::Kind::plural(unit)
    }

    fn metadata_api() -> bool {
        F::IS_METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use kube::{ResourceExt, core::ObjectList};

    use super::*;

    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Port {
        port: u16,
    }

    impl Fields for Port {
        type Kind = Service;
    }

    #[test]
    fn no_object_fails_the_list_that_it_is_in() {
        let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(9000), "}".repeat(9000));
        let list = format!(
            r#"{{"items": [
                {{"port": 1, "status": {{"conditions": [{{"lastTransitionTime": "9999-12-31T23:59:59Z"}}]}},
                  "metadata": {{"name": "odd", "deletionTimestamp": "10000-01-01T22:59:59Z",
                    "managedFields": [{{"time": "-0001-12-31T01:00:00Z", "fieldsV1": {deep}}}]}}}},
                {{"metadata": {{"name": "unreadable"}}, "port": "http"}},
                {{"metadata": {{"name": "plain", "deletionTimestamp": null}}, "port": 3}}
            ]}}"#
        );
        let items = serde_json::from_str::<ObjectList<Object<Port>>>(&list).unwrap().items;
        let [odd, unreadable, plain] = &items[..] else { panic!("{items:?}") };
        assert_eq!((odd.is_terminating, &odd.fields), (true, &Ok(Port { port: 1 })));
        assert_eq!(unreadable.name_any(), "unreadable");
        assert!(unreadable.fields.as_ref().unwrap_err().contains("expected u16"));
        assert_eq!((plain.is_terminating, &plain.fields), (false, &Ok(Port { port: 3 })));
    }
}

//! Finds the workloads in documents, and decodes what the rules read from them.

mod decode;
mod embedded;
mod folders;
mod input;
mod kinds;
mod kustomization;
mod object;
mod openshift;
mod placeholders;
mod reader;
mod schema;
mod sorter;
pub(crate) mod spec;

pub(crate) use embedded::settle;
pub(crate) use folders::Folders;
pub(crate) use input::{Input, ServiceObject};
pub(crate) use kinds::{Kind, POD, Platform};
pub(crate) use object::Object;
use reader::{Field, Reader};
pub(crate) use schema::REVISION_FIELDS;
use spec::{PodSpec, Probe};

use crate::{
    document::Node,
    findings::{Findings, shortened},
};

/// A workload as written.
#[derive(Debug)]
pub(crate) struct Workload<'a> {
    pub(crate) kind: &'static Kind,
    pub(crate) root: &'a Node<'a>,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) pod_metadata: &'a Node<'a>,
    pub(crate) pod_spec: &'a Node<'a>,
}

impl<'a> Workload<'a> {
    /// Decodes the object `root`. What cannot be read is reported, and counts as absent.
    pub(crate) fn decode(
        kind: &'static Kind,
        root: &'a Node<'a>,
        findings: &mut Findings,
    ) -> (Self, PodSpec<'a>) {
        let mut reader = Reader { platform: kind.platform(), findings };
        let mut text = |path: &str| {
            Some(reader.string(Field { node: root.at(path), path: format_args!("{path}") }))
                .filter(|text| !text.is_empty())
        };
        let namespace = text("metadata.namespace").unwrap_or("default");
        let name = text("metadata.name")
            .or_else(|| Some(text("metadata.generateName")?.trim_end_matches(['-', '.'])))
            .unwrap_or_default();

        let layout = &kind.layout;
        let (pod_metadata, pod_spec) = (root.at(layout.metadata), root.at(layout.spec));
        for map in ["labels", "annotations"] {
            let path = format_args!("{}.{map}", layout.metadata);
            for (key, node) in reader.entries(Field { node: pod_metadata.get(map), path }) {
                reader.string(Field { node, path: format_args!("{path}[{}]", shortened(key)) });
            }
        }
        let spec = reader
            .pod_spec(Field { node: pod_spec, path: format_args!("{}", layout.spec) }, layout.spec);
        (Self { kind, root, namespace, name, pod_metadata, pod_spec }, spec)
    }

    /// Whether its containers are inside a custom resource, whose operator may add to them.
    pub(crate) fn is_embedded(&self) -> bool {
        self.kind.name.is_empty()
    }

    pub(crate) fn pod_label(&self, key: &str) -> Option<&'a str> {
        self.pod_metadata.get("labels").get(key).as_str()
    }

    pub(crate) fn pod_annotation(&self, key: &str) -> Option<&'a str> {
        self.pod_metadata.get("annotations").get(key).as_str()
    }
}

/// Decodes a probe on its own. What cannot be read sets `has_unknown_fields`.
pub(crate) fn decode_probe<'a>(node: &'a Node<'a>) -> Probe<'a> {
    let mut reader = Reader { platform: Platform::Kubernetes, findings: &mut Findings::default() };
    reader.probe(Field { node, path: format_args!("") })
}

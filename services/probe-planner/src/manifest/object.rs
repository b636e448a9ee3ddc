//! A workload's document before it is decoded, and what is known about the text behind it.

use std::rc::Rc;

use readyline_proto::v1::Diagnostic;

use super::{Kind, Workload, embedded, folders::Reading, openshift, placeholders, spec::PodSpec};
use crate::{
    Code,
    document::{Node, Notes, Source, steps},
    findings::{Change, Finding, Findings, Remedy, quoted, shortened},
};

const ORIGIN: &str = "config.kubernetes.io/origin";
/// How far into a file a generator's notice is looked for.
const HEADER_BYTES: usize = 1024;

#[derive(Clone)]
pub(crate) struct Object<'s> {
    pub(crate) source: &'s Source<'s>,
    pub(crate) kind: &'static Kind,
    pub(crate) api_version: String,
    pub(crate) root: Node<'s>,
    /// For a custom resource, the path of the mapping that holds the containers. Otherwise empty.
    pub(crate) embedded_path: String,
    pub(super) place: Place<'s>,
}

/// Where an object is in its file.
#[derive(Clone)]
pub(super) struct Place<'s> {
    /// A JSON Pointer from the top of its document, which may be a List.
    pub(super) pointer: String,
    /// The file that Helm's comment on the document names.
    pub(super) helm_source: &'s str,
    pub(super) in_template: bool,
    pub(super) reading: Reading<'s>,
    pub(super) notes: Rc<Notes>,
}

impl<'s> Object<'s> {
    pub(crate) fn decode(&'s self, findings: &mut Findings) -> (Workload<'s>, PodSpec<'s>) {
        let (workload, spec) = match self.embedded_path.as_str() {
            "" => Workload::decode(self.kind, &self.root, findings),
            path => embedded::decode(&self.root, path, findings),
        };
        if self.place.in_template && self.embedded_path.is_empty() {
            openshift::allow_unknown_fields(&self.root, findings);
        }
        self.check_repeated_keys(spec.path, findings);
        (workload, spec)
    }

    pub(crate) fn kind_name(&self) -> &str {
        self.root.get("kind").as_str().unwrap_or(self.kind.name)
    }

    /// Whether its file was found in a folder, and not named.
    pub(crate) fn is_found(&self) -> bool {
        self.place.reading.is_found()
    }

    pub(crate) fn is_kustomized(&self) -> bool {
        self.place.reading.is_kustomized
    }

    /// The folder of its file, if that was found in one.
    pub(crate) fn folder(&self) -> &'s str {
        self.place.reading.folder(self.source)
    }

    /// The local file that it was rendered from, or nothing.
    pub(crate) fn origin(&self) -> &str {
        let origin = self.root.get("metadata").get("annotations").get(ORIGIN).as_str();
        let field = |name| origin?.lines().find_map(|line| line.strip_prefix(name));
        field("path: ").filter(|_| field("repo: ").is_none()).unwrap_or(self.place.helm_source)
    }

    /// Whether a Kustomize patch in the input may change this object's fields that have `word` in
    /// their name.
    pub(crate) fn may_be_patched(&self, word: &str) -> bool {
        let name = self.root.at("metadata.name").as_str().unwrap_or_default();
        self.place.reading.patches().is_some_and(|patches| patches.touch(name, word))
    }

    /// Whether `finding` is about a value that some tool replaces before the cluster sees it.
    pub(crate) fn is_about_placeholder(&self, finding: &Finding) -> bool {
        let Place { in_template, reading, .. } = self.place;
        (in_template || reading.is_found() || !self.embedded_path.is_empty())
            && placeholders::is_at(&self.root, finding, |name| reading.has_variable(name))
    }

    /// Whether `finding` is about something that is missing, and that a Kustomize patch may add.
    pub(crate) fn patch_may_mend(&self, finding: &Finding) -> bool {
        match finding.code {
            Code::UnknownPortName | Code::ProbeUsesServicePort => self.may_be_patched("ports"),
            Code::ServiceWithoutReadiness => self.may_be_patched("readinessProbe"),
            _ => false,
        }
    }

    /// `finding` with its place in the file, and with its edits if they can be made there.
    pub(crate) fn diagnostic(&self, mut finding: Finding) -> Diagnostic {
        let (edits, reason) = match std::mem::replace(&mut finding.remedy, Remedy::Advice) {
            Remedy::Advice => (Vec::new(), ""),
            Remedy::Withheld(reason) => (Vec::new(), reason),
            Remedy::Changes(changes) => match self.place_for(&changes) {
                Ok(pointer) => (changes.iter().map(|change| change.edit(pointer)).collect(), ""),
                Err(reason) => (Vec::new(), reason),
            },
        };
        let (mut offset, mut container, mut in_list) = (self.root.offset, "", false);
        for (node, step) in self.root.along(&finding.path).zip(steps(&finding.path)) {
            offset = node.offset;
            if in_list {
                container = node.get("name").as_str().unwrap_or_default();
            }
            in_list = embedded::LISTS.contains(&step);
        }
        Diagnostic {
            container: shortened(container).to_string(),
            edits,
            no_edit_reason: reason.to_owned(),
            ..finding.at(self.source, offset)
        }
    }

    /// The pointer at which `changes` can be made in the file, or why they must not be.
    fn place_for(&self, changes: &[Change]) -> Result<&str, &'static str> {
        let header = &self.source.text[..self.source.text.floor_char_boundary(HEADER_BYTES)];
        if !self.origin().is_empty() || header.contains("DO NOT EDIT") {
            Err("this is rendered output; change its source")
        } else if self.place.in_template {
            Err("the Template's parameters can change these values")
        } else if ["Probe", "lifecycle", "GracePeriod"].iter().any(|word| self.may_be_patched(word))
        {
            Err("a Kustomize patch changes this workload's probes or hooks too")
        } else if self.place.reading.has_unseen_overlays(self.source) {
            Err("overlays may patch this base; name a folder that holds them too")
        } else if changes.iter().any(|change| self.is_shared(change.path())) {
            Err("a YAML alias shares this text with another place")
        } else {
            Ok(&self.place.pointer)
        }
    }

    fn is_shared(&self, path: &str) -> bool {
        let notes = &self.place.notes;
        let mut is_shared = self.root.along(path).any(|node| notes.is_shared(node.offset));
        self.root.at(path).walk(&mut String::new(), &mut |_, node| {
            is_shared |= !node.is_null() && notes.is_shared(node.offset);
            true
        });
        // Entries from further up in the file were merged in, and may be hidden by this one.
        let parent = self.root.along(path).take(steps(path).count().saturating_sub(1)).last();
        is_shared
            || parent.is_some_and(|parent| {
                parent.entries().iter().any(|(_, entry)| entry.offset < parent.offset)
            })
    }

    /// Reports those in the pod spec, and on the way to it.
    fn check_repeated_keys(&self, spec_path: &str, findings: &mut Findings) {
        let repeated = &self.place.notes.repeated;
        if repeated.is_empty() {
            return;
        }
        self.root.walk(&mut String::new(), &mut |path, node| {
            let is_ours = path.starts_with(spec_path) || spec_path.starts_with(path);
            if let Some(&lost) = repeated.get(&node.offset).filter(|_| is_ours && !path.ends_with(']')) {
                findings.add(
                    Code::RepeatedKey,
                    path,
                    format_args!(
                        "{} is also written on line {}, and that one is lost: kubectl keeps the last, and Kustomize and Flux refuse the file",
                        quoted(steps(path).last().unwrap_or_default()),
                        self.source.position(lost).line
                    ),
                    "remove one of the two, or correct its name",
                );
            }
            is_ours
        });
    }
}

//! Sorts the documents of one file, and tells whether a file in a folder holds manifests at all.

use std::rc::Rc;

use readyline_proto::v1::SkipReason;

use super::{
    Input, Kind, Object, ServiceObject, embedded,
    folders::{self, Reading},
    kinds::CUSTOM,
    object::Place,
    openshift, placeholders,
};
use crate::{
    Code, Error, Limit,
    cluster::Cluster,
    document::{self, Node, Notes, ReadError, Source, Value},
    findings::{Finding, did_you_mean, quoted, shortened},
    limits::{self, Budget},
};

/// What `source` holds, or why it is skipped. `looks_inside` is for Templates and custom resources.
pub(super) fn sort<'s>(
    source: &'s Source<'s>,
    reading: Reading<'s>,
    looks_inside: bool,
    cluster: &Cluster,
    budget: &mut Budget,
) -> Result<Result<Input<'s>, SkipReason>, Error> {
    let (input, evidence) = (Input::default(), Evidence::default());
    Sorter { input, evidence, source, reading, looks_inside, cluster, budget }.file()
}

/// What a file's documents say about the file, which matters if it was found in a folder.
#[derive(Default)]
struct Evidence {
    has_manifest: bool,
    is_template: bool,
    is_patch: bool,
}

struct Sorter<'s, 'r> {
    input: Input<'s>,
    evidence: Evidence,
    source: &'s Source<'s>,
    reading: Reading<'s>,
    looks_inside: bool,
    cluster: &'r Cluster,
    budget: &'r mut Budget,
}

impl<'s> Sorter<'s, '_> {
    fn file(mut self) -> Result<Result<Input<'s>, SkipReason>, Error> {
        let (source, is_found) = (self.source, self.reading.is_found());
        let limit = |limit, offset| Error::limit(limit, source, offset);
        // Most of a large repository is CRDs, of which nothing is kept. So a file in a folder is
        // held to the limits by itself, and only its kept documents count towards the total.
        let passed = match is_found {
            true if source.text.len() > limits::INPUT_BYTES => Some(Limit::InputBytes),
            true => Budget::default().spend_marks(&source.text).err(),
            false => None,
        };
        match passed {
            Some(passed) if folders::starts_like_manifest(&source.text) => {
                return Err(limit(passed, 0));
            }
            Some(_) => return Ok(Err(SkipReason::Other)),
            None => {}
        }
        let mut is_empty = true;
        for part in document::parts(&source.text) {
            let kept = |input: &Input<'_>| input.workloads.len() + input.services.len();
            let kept_before = kept(&self.input);
            is_empty &= !self.part(part)?;
            if is_found && kept(&self.input) > kept_before {
                self.budget.spend_marks(part.1).map_err(|passed| limit(passed, part.0))?;
            }
        }
        if is_empty && !is_found {
            let message = "the file is empty: it holds no YAML or JSON document";
            self.report(
                Code::EmptyFile,
                0,
                message,
                "check the command or the editor that wrote it",
            )?;
        }
        let Evidence { has_manifest, is_template, is_patch } = self.evidence;
        Ok(match is_found {
            true if is_template || folders::is_ytt_template(&source.text) => {
                Err(SkipReason::Template)
            }
            true if is_patch => Err(SkipReason::KustomizePatch),
            true if !has_manifest => Err(self.reading.what_else(source)),
            _ => Ok(self.input),
        })
    }

    /// Returns whether the part holds anything.
    fn part(&mut self, (start, text): (usize, &'s str)) -> Result<bool, Error> {
        let (mut documents, mut notes, dialect) =
            (Vec::new(), Notes::default(), self.reading.dialect());
        let outcome =
            document::read((start, text), dialect, self.budget, &mut documents, &mut notes);
        documents.retain(|document| !document.is_null() && !is_helm_pull_notice(document));
        let helm_source = text.lines().take(2).find_map(|line| line.strip_prefix("# Source: "));
        let place = Place {
            pointer: String::new(),
            helm_source: helm_source.unwrap_or_default().trim(),
            in_template: false,
            reading: self.reading,
            notes: Rc::new(notes),
        };
        for document in &documents {
            self.evidence.has_manifest |=
                self.reading.is_found() && folders::is_meant_as_manifest(document);
            self.object(document, ("", ""), &place)?;
        }
        match outcome {
            Ok(()) => return Ok(!documents.is_empty()),
            Err(ReadError::Limit(_, Limit::Depth))
                if self.reading.is_found()
                    && !self.evidence.has_manifest
                    && !folders::starts_like_manifest(text) => {}
            Err(ReadError::Limit(offset, limit)) => {
                return Err(Error::limit(limit, self.source, offset));
            }
            Err(ReadError::Syntax(offset, cause)) => {
                self.evidence.has_manifest |=
                    self.reading.is_kustomized || folders::starts_like_manifest(text);
                self.evidence.is_template |=
                    folders::is_other_template(text, offset.saturating_sub(start));
                let message = format!("this document is not valid YAML or JSON: {cause}");
                let fix = document::syntax_advice(&self.source.text, offset);
                self.report(Code::SyntaxError, offset, &message, fix)?;
            }
            Err(ReadError::Template(offset)) => self.report_template(offset)?,
        }
        Ok(true)
    }

    /// The items of a typed list, such as a PodList, take their `apiVersion` and `kind` from it.
    fn object(
        &mut self,
        root: &Node<'s>,
        implied: (&str, &str),
        place: &Place<'s>,
    ) -> Result<(), Error> {
        let api_version = root.get("apiVersion").as_str().unwrap_or(implied.0);
        let name = root.get("kind").as_str().unwrap_or(implied.1);
        let within = |key: &str, index: usize| Place {
            pointer: format!("{}/{key}/{index}", place.pointer),
            in_template: place.in_template || key == "objects",
            ..place.clone()
        };
        let items = root.get("items");
        let is_list = |item_kind: &&str| {
            matches!(items.value, Value::List(_))
                || item_kind.is_empty()
                || Kind::find(api_version, item_kind).is_some()
        };
        if let Some(item_kind) = name.strip_suffix("List").filter(is_list) {
            return items.items().iter().enumerate().try_for_each(|(index, item)| {
                self.object(item, (api_version, item_kind), &within("items", index))
            });
        }
        if self.looks_inside && !place.in_template && openshift::is_template(api_version, name) {
            let objects = openshift::objects(root, self.budget)
                .map_err(|limit| Error::limit(limit, self.source, root.offset))?;
            return objects.iter().enumerate().try_for_each(|(index, object)| {
                self.object(object, ("", ""), &within("objects", index))
            });
        }
        // A template that quotes all its actions is valid YAML.
        let is_action = |name: &str| name.contains("{{") && !place.in_template;
        if root.get("metadata").get("name").as_str().is_some_and(is_action) {
            return self.report_template(root.locate("metadata.name"));
        }
        self.evidence.is_template |= self.reading.is_found()
            && !place.in_template
            && [api_version, name]
                .iter()
                .any(|text| text.contains('$') || placeholders::is_marked(text));
        let object = |kind, embedded_path| Object {
            source: self.source,
            kind,
            api_version: api_version.to_owned(),
            root: root.clone(),
            embedded_path,
            place: place.clone(),
        };
        if let Some(kind) = workload_kind(api_version, name, root, place) {
            self.evidence.is_patch |=
                !place.in_template && self.reading.is_spare_patch(self.source, kind, root);
            self.input.workloads.push(object(kind, String::new()));
        } else if let Some((offset, message, fix)) = not_an_object(api_version, name, root) {
            self.report(Code::NotAManifest, offset, &message, &fix)?;
        } else {
            let holders = self.looks_inside.then(|| embedded::holders(api_version, name, root));
            match holders.filter(|holders| !holders.is_empty()) {
                Some(holders) => self
                    .input
                    .workloads
                    .extend(holders.into_iter().map(|path| object(CUSTOM, path))),
                None => {
                    *self.input.skipped_kinds.entry(shortened(name).to_string()).or_default() += 1
                }
            }
            if (api_version, name) == ("v1", "Service") {
                let (source, folder) = (self.source, self.reading.folder(self.source));
                self.input.services.push(ServiceObject {
                    source,
                    folder,
                    is_found: self.reading.is_found(),
                    root: root.clone(),
                });
            }
        }
        Ok(())
    }

    fn report_template(&mut self, offset: usize) -> Result<(), Error> {
        self.evidence.is_template = true;
        let message = "this is an unrendered Helm template, not a manifest";
        self.report(
            Code::UnrenderedTemplate,
            offset,
            message,
            "render it first, with readyline plan --chart CHART or with helm template",
        )
    }

    fn report(&mut self, code: Code, offset: usize, message: &str, fix: &str) -> Result<(), Error> {
        self.budget
            .spend_diagnostics(1)
            .map_err(|limit| Error::limit(limit, self.source, offset))?;
        if !self.cluster.ignored.contains(&code) {
            self.input
                .diagnostics
                .push(Finding::new(code, "", message, fix).at(self.source, offset));
        }
        Ok(())
    }
}

fn workload_kind(
    api_version: &str,
    name: &str,
    root: &Node<'_>,
    place: &Place<'_>,
) -> Option<&'static Kind> {
    // An Argo Rollout may borrow the template of a Deployment, which is planned by itself.
    if name == "Rollout" && !root.at("spec.workloadRef").is_null() {
        return None;
    }
    // `oc process` still takes OpenShift's kinds at `v1`.
    let api_version = match (api_version, name) {
        ("v1", "DeploymentConfig") if place.in_template => "apps.openshift.io/v1",
        _ => api_version,
    };
    Kind::find(api_version, name).or_else(|| {
        let runs_pods = name == "Service" && !root.at("spec.template").is_null();
        runs_pods.then(|| Kind::misfiled_service(api_version))?
    })
}

/// Where and why `root` is no Kubernetes object, and what to do about it.
fn not_an_object(
    api_version: &str,
    name: &str,
    root: &Node<'_>,
) -> Option<(usize, String, String)> {
    if name.is_empty() || api_version.is_empty() && name != "Kustomization" {
        let missing = if name.is_empty() { "kind" } else { "apiVersion" };
        let message = format!("this document is not a Kubernetes object: it has no {missing}");
        return Some((
            root.offset,
            message,
            "give it an apiVersion and a kind, or leave it out".to_owned(),
        ));
    }
    let fix = misspelt_kind(api_version, name)?;
    Some((
        root.locate("kind"),
        format!("{} has no kind {}", shortened(api_version), quoted(name)),
        fix,
    ))
}

/// `helm template oci://...` prints what it pulled ahead of the manifests.
fn is_helm_pull_notice(document: &Node<'_>) -> bool {
    let entries = document.entries();
    !entries.is_empty() && entries.iter().all(|(key, _)| matches!(&**key, "Pulled" | "Digest"))
}

/// A misspelt workload must not pass as "another kind" that is skipped.
fn misspelt_kind(api_version: &str, name: &str) -> Option<String> {
    let is_well_formed = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match did_you_mean(name.trim(), Kind::names_in(api_version)) {
        Some(meant) if meant != name => Some(format!("did you mean \"{meant}\"?")),
        _ => (!is_well_formed).then(|| "write it in ASCII letters and digits alone".to_owned()),
    }
}

//! Sorts the documents of a request into workloads, Services, other kinds and what is unreadable.

use readyline_proto::v1::Diagnostic;

use super::Kind;
use crate::{
    Code, Error,
    cluster::Cluster,
    document::{self, Node, ReadError, Source, Value},
    findings::{Finding, did_you_mean, quoted, shortened},
    limits::Budget,
};

/// A workload's document, not yet decoded.
pub(crate) struct Object<'s> {
    pub(crate) source: &'s Source<'s>,
    pub(crate) kind: &'static Kind,
    pub(crate) api_version: String,
    pub(crate) root: Node<'s>,
}

#[derive(Default)]
pub(crate) struct Input<'s> {
    pub(crate) workloads: Vec<Object<'s>>,
    /// Kubernetes Services. They are also counted as skipped.
    pub(crate) services: Vec<Node<'s>>,
    pub(crate) skipped: i32,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl<'s> Input<'s> {
    pub(crate) fn read(
        sources: &'s [Source<'s>],
        cluster: &Cluster,
        budget: &mut Budget,
    ) -> Result<Self, Error> {
        let mut input = Self::default();
        for source in sources {
            budget.spend_marks(&source.text).map_err(|limit| Error::limit(limit, source, 0))?;
        }
        for source in sources {
            Sorter { input: &mut input, source, cluster, budget }.file()?;
        }
        Ok(input)
    }
}

struct Sorter<'s, 'r> {
    input: &'r mut Input<'s>,
    source: &'s Source<'s>,
    cluster: &'r Cluster,
    budget: &'r mut Budget,
}

impl<'s> Sorter<'s, '_> {
    fn file(&mut self) -> Result<(), Error> {
        let (mut documents, mut is_empty) = (Vec::new(), true);
        for part in document::parts(&self.source.text) {
            let outcome = document::read(part, self.budget, &mut documents);
            documents.retain(|document| !document.is_null() && !is_helm_pull_notice(document));
            is_empty &= outcome.is_ok() && documents.is_empty();
            for document in documents.drain(..) {
                self.object(&document, ("", ""))?;
            }
            match outcome {
                Ok(()) => {}
                Err(ReadError::Limit(offset, limit)) => {
                    return Err(Error::limit(limit, self.source, offset));
                }
                Err(ReadError::Syntax(offset, cause)) => {
                    let message = format!("this document is not valid YAML or JSON: {cause}");
                    let fix = document::syntax_advice(&self.source.text, offset);
                    self.report(Code::SyntaxError, offset, message, fix)?;
                }
                Err(ReadError::Template(offset)) => self.report_template(offset)?,
            }
        }
        if is_empty {
            let fix = "check the command or the editor that wrote it";
            self.report(
                Code::EmptyFile,
                0,
                "the file is empty: it holds no YAML or JSON document",
                fix,
            )?;
        }
        Ok(())
    }

    /// The items of a typed list, such as a PodList, take their `apiVersion` and `kind` from it.
    fn object(&mut self, root: &Node<'s>, implied: (&str, &str)) -> Result<(), Error> {
        let api_version = root.get("apiVersion").as_str().unwrap_or(implied.0);
        let name = root.get("kind").as_str().unwrap_or(implied.1);
        let items = root.get("items");
        let is_list = |item_kind: &&str| {
            matches!(items.value, Value::List(_))
                || item_kind.is_empty()
                || Kind::find(api_version, item_kind).is_some()
        };
        if let Some(item_kind) = name.strip_suffix("List").filter(is_list) {
            return items
                .items()
                .iter()
                .try_for_each(|item| self.object(item, (api_version, item_kind)));
        }
        // A template that quotes all its actions is valid YAML.
        if root.get("metadata").get("name").as_str().is_some_and(|name| name.contains("{{")) {
            return self.report_template(root.locate("metadata.name"));
        }
        // An Argo Rollout may borrow the template of a Deployment, which is planned by itself.
        let borrows_template = name == "Rollout" && !root.get("spec").get("workloadRef").is_null();
        let kind = Kind::find(api_version, name).or_else(|| {
            let runs_pods = name == "Service" && !root.get("spec").get("template").is_null();
            runs_pods.then(|| Kind::misfiled_service(api_version))?
        });
        if let Some(kind) = kind.filter(|_| !borrows_template) {
            let (source, api_version) = (self.source, api_version.to_owned());
            self.input.workloads.push(Object { source, kind, api_version, root: root.clone() });
        } else if name.is_empty() || api_version.is_empty() && name != "Kustomization" {
            let missing = if name.is_empty() { "kind" } else { "apiVersion" };
            let message = format!("this document is not a Kubernetes object: it has no {missing}");
            self.report(
                Code::NotAManifest,
                root.offset,
                message,
                "give it an apiVersion and a kind, or leave it out",
            )?;
        } else if let Some(fix) = misspelt_kind(api_version, name) {
            let message = format!("{} has no kind {}", shortened(api_version), quoted(name));
            self.report(Code::NotAManifest, root.locate("kind"), message, fix)?;
        } else {
            self.input.skipped += 1;
            if (api_version, name) == ("v1", "Service") {
                self.input.services.push(root.clone());
            }
        }
        Ok(())
    }

    fn report_template(&mut self, offset: usize) -> Result<(), Error> {
        let message = "this is an unrendered Helm template, not a manifest";
        let fix = "render it first: helm template CHART | readyline plan -f -";
        self.report(Code::UnrenderedTemplate, offset, message, fix)
    }

    fn report(
        &mut self,
        code: Code,
        offset: usize,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Result<(), Error> {
        self.budget
            .spend_diagnostics(1)
            .map_err(|limit| Error::limit(limit, self.source, offset))?;
        if !self.cluster.ignored.contains(&code) {
            let finding =
                Finding { code, path: String::new(), message: message.into(), fix: fix.into() };
            self.input.diagnostics.push(finding.at(self.source, offset));
        }
        Ok(())
    }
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

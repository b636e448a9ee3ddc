//! What a typed name could mean, and which of some workloads it does. Nothing here does I/O.

use std::fmt;

use anyhow::{Context, bail};
use readyline_model::workload::of_object;
use readyline_proto::{NameError, WorkloadName};

use super::kinds::{KINDS, KNATIVE_REVISION, KNATIVE_SERVICE, Kind, SERVICE};

/// Knative numbers a Service's Revisions `NAME-00001`, `NAME-00002` and so on.
const REVISION_DIGITS: usize = 5;
/// Of two names' Damerau-Levenshtein likeness, from 0 to 1. One slip in four letters passes.
const NEAR_ENOUGH: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    pub(crate) namespace: String,
    pub(super) name: String,
    pub(super) form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// `NS/NAME` without a cluster. Scripts rely on it to mean that workload and no other.
    Exact,
    /// A name without a kind.
    Bare,
    Object(&'static Kind),
    /// The workloads that the cluster says the object's Pods are in. Never empty.
    Resolved(&'static Kind, Vec<String>),
}

impl Pattern {
    /// `deploy/web` has always meant the namespace `deploy`, so it names a Deployment only where
    /// -n or a cluster gives another namespace.
    pub(super) fn parse(
        text: &str,
        typed: Option<&str>,
        of_context: Option<&str>,
    ) -> anyhow::Result<Self> {
        let namespace = typed.or(of_context);
        let (first, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let (namespace, form) = match (first, first.and_then(Kind::named), namespace) {
            (_, Some(kind), Some(namespace)) => (namespace, Form::Object(kind)),
            (Some(first), ..) if typed.is_some_and(|typed| typed != first) => bail!(
                "{first} is neither the namespace that -n names nor a kind that Readyline knows, such as deploy, sts, ds, pod, svc or ksvc"
            ),
            (Some(first), ..) if of_context.is_some() => (first, Form::Bare),
            (Some(first), ..) => (first, Form::Exact),
            (None, _, Some(namespace)) => (namespace, Form::Bare),
            (None, _, None) => {
                bail!("expected NAMESPACE/NAME, as in default/{text}, or a namespace in -n")
            }
        };
        WorkloadName::new(namespace, name).with_context(|| format!("{text} names no workload"))?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned(), form })
    }

    /// The name to ask for if none of the known workloads matches.
    pub(crate) fn likeliest(&self) -> Result<WorkloadName, NameError> {
        let name = match &self.form {
            Form::Resolved(_, names) => names[0].clone(),
            Form::Object(kind) if ![SERVICE, KNATIVE_SERVICE, KNATIVE_REVISION].contains(kind) => {
                of_object(kind.singular, &self.name)
            }
            _ => self.name.clone(),
        };
        WorkloadName::new(&self.namespace, &name)
    }

    /// The one workload that a stream need follow, if there is just one.
    pub(crate) fn only(&self) -> Option<WorkloadName> {
        match &self.form {
            Form::Exact => self.likeliest().ok(),
            Form::Resolved(kind, names) if names.len() == 1 && **kind != KNATIVE_SERVICE => {
                self.likeliest().ok()
            }
            _ => None,
        }
    }

    /// Whether the workload called `name`, in its namespace, is one that it could mean.
    pub(crate) fn covers(&self, name: &str) -> bool {
        let number = name.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('-'));
        let is_revision = number.is_some_and(|it| {
            it.len() == REVISION_DIGITS && it.bytes().all(|b| b.is_ascii_digit())
        });
        let is_of = |kind: &Kind| name == of_object(kind.singular, &self.name);
        match &self.form {
            // Its next Revision has no name yet.
            Form::Resolved(kind, names) => {
                names.iter().any(|own| own == name) || (is_revision && **kind == KNATIVE_SERVICE)
            }
            // Our label usually repeats the name of the object whose Pods have it.
            _ if name == self.name => true,
            Form::Exact => false,
            Form::Object(kind) if **kind == KNATIVE_SERVICE => is_revision,
            Form::Object(kind) if **kind != SERVICE => is_of(kind),
            _ => is_revision || KINDS.iter().any(is_of),
        }
    }

    /// Those of `known` that it means. One of just the likeliest name leaves out the others.
    pub(super) fn select(&self, known: &[WorkloadName]) -> Vec<WorkloadName> {
        let is_several =
            matches!(&self.form, Form::Resolved(..)) || self.form == Form::Object(&KNATIVE_SERVICE);
        match self.likeliest() {
            Ok(exact) if !is_several && known.contains(&exact) => vec![exact],
            _ => {
                let own = known.iter().filter(|it| it.namespace() == self.namespace);
                own.filter(|it| self.covers(it.name())).cloned().collect()
            }
        }
    }

    /// The one of `known` whose name, with or without its kind, is most like this one.
    pub(super) fn nearest<'a>(&self, known: &'a [WorkloadName]) -> Option<&'a WorkloadName> {
        let likeness = |workload: &WorkloadName| {
            let whole = workload.name();
            let without_kind = whole.split_once('.').map_or(whole, |(_, name)| name);
            let without_number =
                whole.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-');
            [whole, without_kind, without_number]
                .map(|name| likeness(name, &self.name))
                .into_iter()
                .fold(0.0, f64::max)
        };
        most_alike(known.iter().map(|workload| (likeness(workload), workload)))
    }
}

pub(super) fn likeness(a: &str, b: &str) -> f64 {
    strsim::normalized_damerau_levenshtein(a, b)
}

/// The first of the best, if any is near enough.
pub(super) fn most_alike<T>(scored: impl Iterator<Item = (f64, T)>) -> Option<T> {
    let near = scored.filter(|(score, _)| *score >= NEAR_ENOUGH);
    near.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, best)| best)
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.only() {
            Some(workload) => workload.fmt(f),
            None => write!(f, "{}/{}", self.namespace, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known() -> Vec<WorkloadName> {
        let names = "shop/deployment.web shop/statefulset.web shop/cart shop/hello-00001 \
                     shop/hello-00002 shop/hello-world-00001 deploy/web blog/deployment.search";
        names.split_whitespace().map(|name| name.parse().unwrap()).collect()
    }

    fn meant(text: &str, typed: Option<&str>, of_context: Option<&str>) -> String {
        let found = Pattern::parse(text, typed, of_context).unwrap().select(&known());
        found.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn kubectls_spellings_name_a_workload() {
        for (text, expected) in [
            ("deploy/web", "shop/deployment.web"),
            ("Deployment/web", "shop/deployment.web"),
            ("deployments.apps/web", "shop/deployment.web"),
            ("sts/web", "shop/statefulset.web"),
            ("deploy/cart", "shop/cart"),
            ("web", "shop/deployment.web shop/statefulset.web"),
            ("shop/cart", "shop/cart"),
            ("ksvc/hello", "shop/hello-00001 shop/hello-00002"),
            ("service.serving.knative.dev/hello", "shop/hello-00001 shop/hello-00002"),
            ("hello", "shop/hello-00001 shop/hello-00002"),
            ("rev/hello-00002", "shop/hello-00002"),
            ("ds/web", ""),
        ] {
            assert_eq!(meant(text, Some("shop"), None), expected, "{text}");
            assert_eq!(meant(text, None, Some("shop")), expected, "{text}");
        }
    }

    #[test]
    fn without_a_namespace_or_a_cluster_the_first_part_is_the_namespace() {
        assert_eq!(meant("deploy/web", None, None), "deploy/web");
        assert_eq!(meant("shop/hello", None, None) + &meant("shop/web", None, None), "");
        assert_eq!(meant("blog/search", None, Some("shop")), "blog/deployment.search");
        for (text, typed) in
            [("web", None), ("job/web", Some("shop")), ("deploy/a/b", Some("shop"))]
        {
            assert!(Pattern::parse(text, typed, None).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        for (text, expected) in [
            ("shop/wbe", Some("shop/deployment.web")),
            ("shop/serch", Some("blog/deployment.search")),
            ("shop/helo", Some("shop/hello-00001")),
            ("shop/payments", None),
        ] {
            let nearest = Pattern::parse(text, None, None)
                .unwrap()
                .nearest(&known())
                .map(ToString::to_string);
            assert_eq!(nearest.as_deref(), expected);
        }
    }
}

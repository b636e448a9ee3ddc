//! Which Pods are tracked, and the watches that it takes to see them.

use std::fmt;

use readyline_model::labels::{
    KNATIVE_REVISION as KNATIVE_REVISION_LABEL, WORKLOAD as WORKLOAD_LABEL,
};

use crate::kubernetes::each_or_all;

/// The values of `--pods`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Pods {
    /// Those labelled readyline.dev/workload
    #[default]
    #[value(alias = "labeled")]
    Labelled,
    /// Also every Pod in a Namespace labelled readyline.dev/track=true, except those of Jobs
    Namespaces,
    /// Every Pod in the watched namespaces, except those of Jobs
    All,
}

/// Which Pods a feed has.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    /// `None` for all.
    pub(crate) namespace: Option<String>,
    /// A label selector. `None` for all.
    pub(super) labels: Option<String>,
    /// Its Pods are tracked for a label of their own, and not just for where they are.
    pub(super) is_opt_in: bool,
    /// A change of labels can move a Pod from it to another feed.
    pub(super) is_one_of_several: bool,
}

impl Selection {
    /// The feeds that run from start to end. A selector cannot say "or", so each label has its own.
    pub(crate) fn permanent(pods: Pods, namespaces: &[String], knative: bool) -> Vec<Self> {
        let mut labels = vec![(pods != Pods::All).then(|| WORKLOAD_LABEL.to_owned())];
        if knative && pods != Pods::All {
            labels.push(Some(format!("{KNATIVE_REVISION_LABEL},!{WORKLOAD_LABEL}")));
        }
        let is_one_of_several = labels.len() > 1 || pods == Pods::Namespaces;
        let of_namespace = |namespace: Option<String>| {
            labels.iter().map(move |labels| Self {
                namespace: namespace.clone(),
                labels: labels.clone(),
                is_opt_in: labels.is_some(),
                is_one_of_several,
            })
        };
        each_or_all(namespaces).flat_map(of_namespace).collect()
    }

    /// The Pods of `namespace` that no permanent feed has.
    pub(super) fn rest_of(namespace: &str, knative: bool) -> Self {
        let mut labels = format!("!{WORKLOAD_LABEL}");
        labels.extend(knative.then(|| format!(",!{KNATIVE_REVISION_LABEL}")));
        Self {
            namespace: Some(namespace.to_owned()),
            labels: Some(labels),
            is_opt_in: false,
            is_one_of_several: true,
        }
    }

    pub(super) fn place(&self) -> String {
        let namespace = self.namespace.as_ref();
        namespace.map_or_else(|| "all namespaces".to_owned(), |name| format!("namespace {name}"))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pods in {}", self.place())?;
        self.labels.iter().try_for_each(|labels| write!(f, " ({labels})"))
    }
}

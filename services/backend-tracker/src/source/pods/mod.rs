//! The Pods that have opted in, from the Kubernetes API server.

mod convert;
mod feed;
mod object;
mod page;
mod sharing;
#[cfg(test)]
mod tests;
mod wire;

use std::fmt;

use readyline_serve::pod_names::{KNATIVE_REVISION_LABEL, WORKLOAD_LABEL};

pub(crate) use self::feed::Feed;
#[cfg(test)]
pub(crate) use self::object::PodObject;
use crate::kubernetes::each_or_all;

/// Which Pods a feed has.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    /// `None` for all.
    pub(crate) namespace: Option<String>,
    /// A label selector. `None` for all.
    labels: Option<String>,
}

impl Selection {
    fn place(&self) -> String {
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

/// One watch for each label in each namespace, since a selector cannot say "or".
pub(crate) fn selections(namespaces: &[String], knative: bool) -> Vec<Selection> {
    let mut labels = vec![WORKLOAD_LABEL.to_owned()];
    labels.extend(knative.then(|| format!("{KNATIVE_REVISION_LABEL},!{WORKLOAD_LABEL}")));
    let of_namespace = |namespace: Option<String>| {
        labels.iter().map(move |labels| Selection {
            namespace: namespace.clone(),
            labels: Some(labels.clone()),
        })
    };
    each_or_all(namespaces).flat_map(of_namespace).collect()
}

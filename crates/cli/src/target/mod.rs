//! Names a workload as Readyline does (`shop/deployment.web`) or as kubectl does (`deploy/web -n shop`).

mod kinds;
mod known;
mod lookup;
mod pattern;

use readyline_proto::{WorkloadName, parse_namespace};

pub(crate) use self::{known::Known, pattern::Pattern};
use crate::remote::ServerFlags;

/// The help of the argument that names a workload.
pub(crate) const HELP: &str = "The workload: NS/NAME, or with -n or --kube as kubectl names it, such as deploy/web, pod/web-0 or ksvc/hello";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct NamespaceFlag {
    /// The namespace [default: all; for a workload that is named with --kube, your context's]
    #[arg(short, long, value_parser = parse_namespace)]
    pub(crate) namespace: Option<String>,

    /// As kubectl has it. With no workload, all are the default anyway
    #[arg(short = 'A', long, conflicts_with = "namespace", hide = true)]
    all_namespaces: bool,
}

/// The workloads that a name was found to mean.
pub(crate) struct Found {
    pub(crate) pattern: Pattern,
    /// Never empty: if none is known, it holds the likeliest name.
    pub(crate) workloads: Vec<WorkloadName>,
    /// If none is known and another name is near: "Did you mean ...?"
    pub(crate) suggestion: Option<String>,
}

impl NamespaceFlag {
    /// What `name` could mean. With a cluster, that is read from the object which it names.
    pub(crate) async fn pattern(
        &self,
        name: &str,
        server: &ServerFlags,
    ) -> anyhow::Result<Pattern> {
        let cluster = server.cluster().await?;
        let namespace = self.namespace.as_deref();
        let pattern = Pattern::parse(name, namespace, cluster.map(|it| it.default_namespace()))?;
        match cluster {
            Some(cluster) => lookup::refine(pattern, cluster).await,
            None => Ok(pattern),
        }
    }

    /// The workloads among those `known` that `name` means.
    pub(crate) async fn find(
        &self,
        name: &str,
        server: &ServerFlags,
        mut known: Known<'_>,
    ) -> anyhow::Result<Found> {
        let pattern = self.pattern(name, server).await?;
        // A failure here comes again in the command's own call, which reports it.
        let nearby = known.workloads(&pattern.namespace).await.unwrap_or_default();
        let workloads = pattern.select(&nearby);
        if !workloads.is_empty() {
            return Ok(Found { pattern, workloads, suggestion: None });
        }
        let suggestion = known.suggestion(&pattern, &nearby).await;
        Ok(Found { workloads: vec![pattern.likeliest()?], pattern, suggestion })
    }

    /// The `parent` of each list that covers `name`, or else the namespace or everything.
    pub(crate) async fn parents(
        &self,
        name: Option<&str>,
        server: &ServerFlags,
        known: Known<'_>,
    ) -> anyhow::Result<(Vec<String>, Option<Found>)> {
        let Some(name) = name else {
            let namespace = self.namespace.as_deref().unwrap_or("-");
            return Ok((vec![format!("namespaces/{namespace}/workloads/-")], None));
        };
        let found = self.find(name, server, known).await?;
        Ok((found.workloads.iter().map(WorkloadName::resource_name).collect(), Some(found)))
    }

    /// Says that there is no `what` where the user looked.
    pub(crate) fn note_nothing(&self, what: &str, found: Option<&Found>) {
        let within = found.map(|found| found.workloads[0].to_string());
        crate::print::nothing(what, within.or_else(|| self.namespace.clone()));
        found.iter().filter_map(|found| found.suggestion.as_ref()).for_each(crate::print::note);
    }
}

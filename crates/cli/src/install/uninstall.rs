//! `readyline uninstall`.

use std::{collections::HashSet, io::Write, process::ExitCode};

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::Value;

use super::{Choice, object_path, objects};
use crate::{
    cluster::{Cluster, ClusterFlags, dependents, text},
    print,
};

/// Print the manifests to delete, unless a Service still depends on Readyline's EndpointSlices
///
/// It prints every object of Readyline's that the cluster has. It takes the flags of `install`, which narrow that only with --force.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline uninstall | kubectl delete -f -")]
pub(crate) struct Uninstall {
    #[command(flatten)]
    choice: Choice,

    /// Print only what this component adds, such as its rights. Install again without it first
    #[arg(long, value_name = "COMPONENT", conflicts_with = "Choice",
          value_parser = PossibleValuesParser::new(readyline_deploy::components()))]
    only: Option<String>,

    /// Print them without asking the cluster anything. A Service that depends on Readyline will send requests to Pods that are gone
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Uninstall {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(
            self.cluster.install_namespace == "readyline",
            "these manifests are for the namespace readyline; delete your own overlay with kubectl delete -k"
        );
        ensure!(
            !self.choice.names_only_components(),
            "uninstall removes all of Readyline. To drop a component, install again without it, and then pass it to --only"
        );
        let cluster = if self.force { None } else { Some(self.cluster.cluster().await?) };
        let ends_slices = self.only.as_ref().is_none_or(|name| name == "endpointslices");
        if let Some(cluster) = cluster.as_ref().filter(|_| ends_slices)
            && report_dependents(cluster).await?
        {
            return Ok(ExitCode::FAILURE);
        }

        let renderings = self.renderings()?;
        let (mut seen, mut found): (HashSet<String>, Vec<(Value, &str)>) = Default::default();
        if self.only.is_some() {
            seen.extend(
                objects(&Choice::default().render()?)?.iter().map(|(object, _)| path_of(object)),
            );
        }
        for rendering in &renderings {
            for (object, document) in objects(rendering)? {
                let path = path_of(&object);
                let is_new = seen.insert(path.clone());
                let is_there = match cluster.as_ref().filter(|_| is_new) {
                    Some(cluster) => cluster.get(&path).await?.is_some(),
                    None => is_new,
                };
                found.extend(is_there.then_some((object, document)));
            }
        }
        if found.is_empty() {
            print::note("the cluster has nothing of that to delete");
            return Ok(ExitCode::SUCCESS);
        }

        // A policy must outlast the right that it confines, and the Namespace all that is in it.
        found.sort_by_key(|(object, _)| {
            let kind = text(object, "/kind");
            (kind == "Namespace", kind.starts_with("ValidatingAdmissionPolicy"))
        });
        if self.only.is_none() {
            print::note(
                "These manifests include the namespace readyline, with its Secrets and any SQLite store.",
            );
        }
        if let Some(kubectl) = cluster.map(|cluster| cluster.kubectl).filter(|it| it != "kubectl") {
            print::note(format_args!("Delete them in the same cluster: {kubectl} delete -f -"));
        }
        let documents: Vec<&str> = found.iter().map(|(_, document)| *document).collect();
        writeln!(std::io::stdout(), "{}", documents.join("\n---\n"))?;
        Ok(ExitCode::SUCCESS)
    }

    /// Where the cluster is asked, all choices follow the user's, so that no right is left behind.
    fn renderings(&self) -> anyhow::Result<Vec<String>> {
        if let Some(component) = &self.only {
            return Ok(vec![Choice::of_component(component).render()?]);
        }
        let chosen = (self.choice != Choice::default()).then(|| self.choice.render());
        let all = (!self.force || chosen.is_none()).then(Choice::all).into_iter().flatten();
        chosen.into_iter().chain(all.map(|choice| choice.render_unchecked())).collect()
    }
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", object_path(object).1, text(object, "/metadata/name"))
}

/// Returns whether there are any.
async fn report_dependents(cluster: &Cluster) -> anyhow::Result<bool> {
    let found = dependents::find(cluster, None).await;
    let found = found.context(
        "cannot tell whether a Service depends on Readyline; --force goes on without knowing",
    )?;
    if found.is_empty() {
        return Ok(false);
    }
    print::note(
        "These Services get their endpoints from Readyline, and would keep dead ones without it.",
    );
    print::note("Move each back while the trackers still run, then try again:");
    for service in &found {
        print::note("");
        print::note(format_args!(
            "{}/{} has {} ready",
            service.namespace, service.name, service.ready
        ));
        print::note(format_args!("  {}", service.way_back(cluster).await));
    }
    Ok(true)
}

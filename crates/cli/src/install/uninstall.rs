//! `readyline uninstall`.

use std::{collections::HashSet, io::Write, process::ExitCode};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{Choice, object_path, objects};
use crate::{
    cluster::{Cluster, ClusterFlags, dependents, text},
    print,
};

/// Print the manifests to delete, unless a Service still depends on Readyline's EndpointSlices
///
/// With no choice of overlay or components, it prints every object of Readyline's that the cluster has.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline uninstall | kubectl delete -f -")]
pub(crate) struct Uninstall {
    #[command(flatten)]
    choice: Choice,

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
        let cluster = if self.force { None } else { Some(self.cluster.cluster().await?) };
        if let Some(cluster) = &cluster
            && report_dependents(cluster).await?
        {
            return Ok(ExitCode::FAILURE);
        }

        let renderings: Vec<String> = match self.choice == Choice::default() {
            true => Choice::all().iter().map(Choice::render_unchecked).collect::<Result<_, _>>()?,
            false => vec![self.choice.render()?],
        };
        let (mut seen, mut found): (HashSet<String>, Vec<(Value, &str)>) = Default::default();
        for rendering in &renderings {
            for (object, document) in objects(rendering)? {
                let path =
                    format!("{}/{}", object_path(&object).1, text(&object, "/metadata/name"));
                let is_new = seen.insert(path.clone());
                let is_there = match cluster.as_ref().filter(|_| is_new) {
                    Some(cluster) => cluster.get(&path).await?.is_some(),
                    None => is_new,
                };
                found.extend(is_there.then_some((object, document)));
            }
        }
        if found.is_empty() {
            print::note("Readyline is not installed in this cluster");
            return Ok(ExitCode::SUCCESS);
        }

        // A policy must outlast the right that it confines, and the Namespace all that is in it.
        found.sort_by_key(|(object, _)| {
            let kind = text(object, "/kind");
            (kind == "Namespace", kind.starts_with("ValidatingAdmissionPolicy"))
        });
        print::note(
            "Deleting these deletes the namespace readyline, with its Secrets and any SQLite store.",
        );
        let documents: Vec<&str> = found.iter().map(|(_, document)| *document).collect();
        writeln!(std::io::stdout(), "{}", documents.join("\n---\n"))?;
        Ok(ExitCode::SUCCESS)
    }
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

//! `readyline check`: whether a cluster can take Readyline, and whether the installed one works.

mod before;
mod certificates;
mod installation;
mod nudges;
mod policies;
mod report;
mod rights;
mod services;
mod tracking;
mod versions;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use readyline_proto::parse_namespace;
use readyline_serve::DialOptions;
use serde_json::Value;

use self::{installation::Installation, report::Report, tracking::TrackerView};
use crate::{
    cluster::{Cluster, ClusterFlags, TRACKER},
    install::Choice,
    print::{self, Format, OutputFlag},
};

/// Check the Readyline in your cluster, or with --pre that it can be installed. It changes nothing
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  readyline check --pre --component nudge\n  readyline check -o json\n\n\
    Exit status: 0 no check failed; 1 one did; 2 the cluster could not be reached."
)]
pub(crate) struct Check {
    /// Before installing: check the cluster and your rights, for the overlay and components given
    #[arg(long)]
    pre: bool,

    #[command(flatten)]
    choice: Choice,

    /// Check the Pods and Services of this namespace alone [default: all]
    #[arg(short, long, value_parser = parse_namespace, conflicts_with = "pre")]
    namespace: Option<String>,

    /// Fail on a warning or a skipped check too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten, next_help_heading = "Server")]
    dial: DialOptions,
}

impl Check {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        ensure!(
            self.pre || self.choice == Choice::default(),
            "the overlay and components are read from the cluster; name them only with --pre"
        );
        let cluster = self.cluster.cluster().await?;
        let version = cluster.get("/version").await?;
        let version = version.with_context(|| format!("{} is no API server", cluster.server))?;
        let mut report = Report::default();
        match self.pre {
            true => before::check(&mut report, &cluster, &version, &self.choice).await?,
            false => self.check_installed(&mut report, &cluster, &version).await?,
        }
        report.conclude(self.strict);
        match self.output.output {
            Format::Json => print::json(&report)?,
            Format::Text => report.print()?,
        }
        Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn check_installed(
        &self,
        report: &mut Report,
        cluster: &Cluster,
        version: &Value,
    ) -> anyhow::Result<()> {
        let (installed, namespace) =
            (Installation::read(cluster).await?, self.namespace.as_deref());
        report
            .run("versions", async |found| {
                versions::of_kubernetes(found, version);
                versions::of_readyline(found, &installed);
                Ok(())
            })
            .await;
        report.run("health", async |found| installed.check_health(found, cluster)).await;
        let Some(tracker) = installed.server(TRACKER) else { return Ok(()) };
        report
            .run("rights", async |found| rights::of_services(found, cluster, &installed).await)
            .await;
        report.run("policies", async |found| policies::check(found, cluster, tracker).await).await;
        report
            .run("certificates", async |found| {
                certificates::check(found, cluster, &installed).await
            })
            .await;

        let mut view: Option<TrackerView> = None;
        report
            .run("tracker", async |found| {
                tracking::check_plans(found, cluster, &installed);
                view = TrackerView::read(found, cluster, self).await;
                Ok(())
            })
            .await;
        report
            .run("probes", async |found| {
                tracking::check_probes(found, cluster, tracker, view.as_ref(), namespace).await
            })
            .await;
        report
            .run("nudges", async |found| {
                nudges::check(found, cluster, tracker, view.as_ref()).await
            })
            .await;
        report
            .run("services", async |found| {
                services::check(found, cluster, tracker, namespace).await
            })
            .await;
        Ok(())
    }
}

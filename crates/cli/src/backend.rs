//! `readyline backend`: declares backends that have no kubelet, and speaks for their owner.

use std::{net::IpAddr, process::ExitCode, time::SystemTime};

use readyline_proto::{
    WorkloadName,
    time::from_timestamp,
    v1::{
        DeclareBackendRequest, DeclaredBackend, DeleteDeclaredBackendRequest,
        GetDeclaredBackendRequest, ListDeclaredBackendsRequest, ListDeclaredBackendsResponse,
        ReportGateRequest, Verdict,
    },
};

use crate::{
    print::{self, Format, OutputFlag},
    remote::{ServerFlags, each_page},
};

/// Declare, report on, list or remove backends that have no kubelet
#[derive(clap::Args)]
#[command(after_help = "Example:\n  readyline backend add default/hello 127.0.0.1")]
pub(crate) struct Backend {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    server: ServerFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Declare that a workload runs at an address. Run it again to renew, or for a new instance
    #[command(after_help = "Examples:\n  readyline backend add default/hello 127.0.0.1\n  \
        readyline backend add default/hello 10.0.0.7 --instance boot-42 --ttl 1m")]
    Add {
        #[command(flatten)]
        target: Target,
        /// A name for this run of the backend. With one, a failed liveness or startup probe stops
        /// all probing until another is declared
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
        /// The revision that it runs [default: the workload's latest]
        #[arg(long, value_name = "ID")]
        revision: Option<String>,
        /// Remove it unless it is declared again within this time, such as 30s
        #[arg(long, value_name = "TIME")]
        ttl: Option<humantime::Duration>,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Give your verdict on a gate that the tracker cannot judge, such as an exec probe
    #[command(
        after_help = "Example:\n  readyline backend report default/hello 127.0.0.1 sidecar/readiness passed"
    )]
    Report {
        #[command(flatten)]
        target: Target,
        /// The gate, as `readyline why` names it
        gate: String,
        /// Your verdict
        #[arg(value_enum)]
        verdict: VerdictWord,
        /// The instance that the verdict is about, if the backend has one
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
    },
    /// List declared backends. `readyline why` shows how they stand
    #[command(after_help = "Example:\n  readyline backend list default/hello")]
    List {
        /// Only this workload's
        #[arg(value_name = "NS/NAME")]
        workload: Option<WorkloadName>,
        #[command(flatten)]
        output: OutputFlag,
    },
    /// Remove a declared backend
    #[command(after_help = "Example:\n  readyline backend remove default/hello 127.0.0.1")]
    Remove {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The workload
    #[arg(value_name = "NS/NAME")]
    workload: WorkloadName,
    /// The backend's address. Its ports come from the manifest
    #[arg(value_name = "IP", value_parser = parse_ip)]
    address: IpAddr,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum VerdictWord {
    Passed,
    Failed,
}

pub(crate) fn parse_ip(text: &str) -> Result<IpAddr, &'static str> {
    let expected = "expected an IP address such as 127.0.0.1 or ::1: no host name, and no port, \
                    since ports come from the manifest";
    text.parse().map(|address: IpAddr| address.to_canonical()).map_err(|_| expected)
}

impl Backend {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut state, remote) = self.server.state().await?;
        match self.action {
            Action::Add { target, instance, revision, ttl, output } => {
                let request = DeclareBackendRequest {
                    parent: target.workload.resource_name(),
                    address: target.address.to_string(),
                    revision_id: revision.unwrap_or_default(),
                    instance: instance.unwrap_or_default(),
                    ttl: ttl.map(|ttl| std::time::Duration::from(ttl).into()),
                };
                let name = target.workload.backend_name(target.address);
                let before = state.get_declared_backend(GetDeclaredBackendRequest { name }).await;
                let before = before.ok().and_then(|response| response.into_inner().backend);
                let response = remote.answer(state.declare_backend(request).await)?;
                match output.output {
                    Format::Json => print::json(&response)?,
                    Format::Text => {
                        let backend = response.backend.unwrap_or_default();
                        let outcome = match before {
                            None => "declared",
                            Some(before) if before.generation == backend.generation => "renewed",
                            Some(_) => "replaced and probed afresh",
                        };
                        print::line(summary(&backend, outcome))?;
                    }
                }
            }
            Action::Report { target: Target { workload, address }, gate, verdict, instance } => {
                let (verdict, word) = match verdict {
                    VerdictWord::Passed => (Verdict::Passed, "passed"),
                    VerdictWord::Failed => (Verdict::Failed, "failed"),
                };
                let request = ReportGateRequest {
                    name: workload.backend_name(address),
                    gate: gate.clone(),
                    verdict: verdict.into(),
                    instance: instance.unwrap_or_default(),
                };
                remote.answer(state.report_gate(request).await)?;
                print::line(format_args!("{workload}: {gate} of {address} reported {word}"))?;
            }
            Action::List { workload, output } => {
                let parent = workload.as_ref().map(WorkloadName::resource_name).unwrap_or_default();
                let mut all = ListDeclaredBackendsResponse::default();
                each_page(async |page_token| {
                    let request = ListDeclaredBackendsRequest {
                        parent: parent.clone(),
                        page_size: i32::MAX,
                        page_token,
                    };
                    let page = remote.answer(state.list_declared_backends(request).await)?;
                    all.backends.extend(page.backends);
                    Ok(page.next_page_token)
                })
                .await?;
                print_list(all, workload, output.output)?;
            }
            Action::Remove { target: Target { workload, address } } => {
                let request = DeleteDeclaredBackendRequest { name: workload.backend_name(address) };
                remote.answer(state.delete_declared_backend(request).await)?;
                print::line(format_args!("{workload}: backend {address} removed"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub(crate) fn summary(backend: &DeclaredBackend, outcome: &str) -> String {
    let DeclaredBackend { workload, address, revision_id, .. } = backend;
    format!("{workload}: backend {address} {outcome}, running {revision_id}")
}

fn print_list(
    list: ListDeclaredBackendsResponse,
    workload: Option<WorkloadName>,
    format: Format,
) -> anyhow::Result<()> {
    let row = |backend: DeclaredBackend| {
        let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
        let expires = backend.expire_time.as_ref().and_then(from_timestamp).map(left);
        [
            backend.workload,
            backend.address,
            backend.revision_id,
            if backend.instance.is_empty() { "-".to_owned() } else { backend.instance },
            format!("{} ago", print::age(backend.declare_time.as_ref())),
            expires.map_or_else(|| "never".to_owned(), |left| format!("in {}", print::span(left))),
        ]
    };
    match format {
        Format::Json => print::json(&list)?,
        Format::Text if list.backends.is_empty() => print::nothing("declared backends", workload),
        Format::Text => {
            let header = ["WORKLOAD", "ADDRESS", "REVISION", "INSTANCE", "DECLARED", "EXPIRES"];
            print::table("", header, list.backends.into_iter().map(row))?;
        }
    }
    Ok(())
}

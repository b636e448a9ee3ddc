//! A server process's life: logs, limits, the signal to stop, and the exit status.

use std::{error::Error, io, io::IsTerminal, io::Write, process::ExitCode};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::error_chain;

/// The exit status of a command that could not run.
const COULD_NOT_RUN: u8 = 2;
/// The Kubernetes client logs every failed attempt; the tracker reports each cause once.
const DEFAULT_FILTER: &str = "info,kube_client=off";

/// Tells long-lived streams and tasks that the server is stopping.
#[derive(Clone, Debug, Default)]
pub struct Drain(CancellationToken);

impl Drain {
    /// Starts draining.
    pub fn start(&self) {
        self.0.cancel();
    }

    /// Resolves once draining has started.
    pub fn started(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.clone().cancelled_owned()
    }

    /// Starts draining on SIGTERM or SIGINT.
    pub(crate) fn start_on_signal(&self) -> io::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let drain = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            drain.start();
        });
        Ok(())
    }
}

/// Sends logs to standard error, filtered by `READYLINE_LOG`, and lifts the soft limit on open
/// files, which is often 1,024 and so below one socket for each subscriber and probe.
pub fn init_process() {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .parse_lossy(std::env::var("READYLINE_LOG").unwrap_or_else(|_| DEFAULT_FILTER.to_owned()));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // Reporting a failed write to standard error, on standard error, would panic.
        .log_internal_errors(false)
        .init();

    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// Runs `main` on a new runtime, and abandons whatever is still running when it ends.
pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(main);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Runs a service's `main`. An error is printed with its causes, and gives exit status 2.
pub fn run_main(main: impl Future<Output = Result<(), Box<dyn Error>>>) -> ExitCode {
    init_process();
    match block_on(main).unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", error_chain(&*error));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

//! A server process's life: logs, limits and the exit status.

use std::{error::Error, io, process::ExitCode};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    panics,
    status::error_chain,
    telemetry::{Telemetry, TelemetryOptions, report_error},
};

/// The exit status of a command that could not run.
const COULD_NOT_RUN: u8 = 2;

/// Starts the telemetry of the program `service`, and makes a panic in any task end the process.
/// It also lifts the soft limit on open files, which is often 1,024 and so below one socket for
/// each subscriber and probe.
pub fn init_process(service: &'static str, options: &TelemetryOptions) -> Telemetry {
    let telemetry = Telemetry::start(service, options);
    panics::install_hook();
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    telemetry
}

/// Runs the program's `main` on a new runtime, and abandons whatever is still running when it ends.
pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(main);
    panics::main_has_finished();
    runtime.shutdown_background();
    Ok(outcome)
}

/// Runs a service's `main`. An error is printed with its causes, and gives exit status 2.
pub fn run_main(
    service: &'static str,
    telemetry: &TelemetryOptions,
    main: impl Future<Output = Result<(), Box<dyn Error>>>,
) -> ExitCode {
    let _telemetry = init_process(service, telemetry);
    match block_on(main).unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report_error(&error_chain(&*error));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

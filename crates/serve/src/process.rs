//! A server process's life: logs, limits and the exit status.

use std::{error::Error, io, process::ExitCode};

use clap::error::{ContextKind, ContextValue};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::telemetry::{Telemetry, TelemetryOptions, report_fatal};

/// The exit status of a command that could not run.
const COULD_NOT_RUN: u8 = 2;

/// The program's flags. A stray URL is not repeated in the error, since it may hold a password.
pub fn parse_flags<T: clap::Parser>() -> T {
    T::try_parse().unwrap_or_else(|mut error| {
        if error.get(ContextKind::InvalidArg).is_some_and(|word| word.to_string().contains("://")) {
            error.insert(ContextKind::InvalidArg, ContextValue::String("(a URL)".to_owned()));
        }
        error.exit()
    })
}

/// Starts the telemetry of the program `service`, and lifts the soft limit on open files, which is
/// often 1,024 and so below one socket for each subscriber and probe.
pub fn init_process(service: &'static str, options: &TelemetryOptions) -> Telemetry {
    let telemetry = Telemetry::start(service, options);
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    telemetry
}

/// Runs `main` on a new runtime, and abandons whatever is still running when it ends.
pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(main);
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
            report_fatal(&*error);
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

//! The `backend-tracker` server.

use std::{error::Error, process::ExitCode};

use clap::Parser;
use readyline_serve::{
    DeclaredCidrs, DialOptions, ListenOptions, Server, ServerAddress, TelemetryOptions,
    parse_flags, run_main,
};

use crate::{BackendTracker, TrackerOptions};

/// Probes starting backends and streams their readiness to routers.
#[derive(Debug, Parser)]
#[command(
    name = "backend-tracker",
    version,
    after_help = "Example:\n  backend-tracker --state 127.0.0.1:7472 --declared-cidrs 127.0.0.0/8"
)]
struct Flags {
    #[command(flatten)]
    listen: ListenOptions<7473>,

    /// Where revision-state listens
    #[arg(
        long,
        env = "READYLINE_STATE",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7472"
    )]
    state: ServerAddress,

    #[command(flatten)]
    cidrs: DeclaredCidrs,

    #[command(flatten)]
    tracker: TrackerOptions,

    #[command(flatten, next_help_heading = "Calling revision-state")]
    dial: DialOptions,

    #[command(flatten)]
    telemetry: TelemetryOptions,
}

/// Runs the program `backend-tracker`, with the flags of this process.
///
/// It is inline so that the binary with all three servers has one copy of their async code.
#[inline]
pub fn main() -> ExitCode {
    let flags: Flags = parse_flags();
    run_main("backend-tracker", &flags.telemetry.clone(), serve(flags))
}

async fn serve(flags: Flags) -> Result<(), Box<dyn Error>> {
    let state = flags.dial.channel(&flags.state)?;
    let mut server = Server::bind(&flags.listen).await?;
    let tracker = BackendTracker::add_to(&mut server, &flags.tracker, state, flags.cidrs).await?;
    tokio::try_join!(async { Ok::<_, Box<dyn Error>>(server.serve().await?) }, async {
        Ok(tracker.run().await?)
    })?;
    Ok(())
}

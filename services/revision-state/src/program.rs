//! The `revision-state` server.

use std::process::ExitCode;

use clap::Parser;
use readyline_serve::{
    DeclaredCidrs, DialOptions, ListenOptions, Server, ServerAddress, TelemetryOptions,
    parse_flags, run_main,
};

use crate::{options::StoreOptions, state::RevisionState};

/// Keeps Readyline's revisions, their plans and declared backends.
#[derive(Parser)]
#[command(
    name = "revision-state",
    version,
    // A server of its own must not forget, so it is never left with a store in memory.
    mut_arg("data", |data| data.default_value("readyline-data")),
    after_help = "Example:\n  revision-state --data /var/lib/readyline --declared-cidrs 10.0.0.0/8"
)]
struct Arguments {
    #[command(flatten)]
    listen: ListenOptions<7472>,

    /// Where probe-planner listens
    #[arg(
        long,
        env = "READYLINE_PLANNER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7471"
    )]
    planner: ServerAddress,

    #[command(flatten)]
    cidrs: DeclaredCidrs,

    #[command(flatten)]
    store: StoreOptions,

    #[command(flatten, next_help_heading = "Calling probe-planner")]
    dial: DialOptions,

    #[command(flatten)]
    telemetry: TelemetryOptions,
}

/// Runs the program `revision-state`, with the flags of this process.
///
/// It is inline so that the binary with all three servers has one copy of their async code.
#[inline]
pub fn main() -> ExitCode {
    let Arguments { listen, planner, cidrs, store, dial, telemetry } = parse_flags();
    run_main("revision-state", &telemetry, async {
        let planner = dial.channel(&planner)?;
        let mut server = Server::bind(&listen).await?;
        let state = RevisionState::open(&store, planner, cidrs).await?;
        state.add_to(&mut server);
        let health = server.health().clone();
        let served = tokio::select! {
            served = server.serve() => served,
            () = state.maintain() => unreachable!("maintenance never ends"),
            () = state.report_to(health) => unreachable!("the store outlives it"),
        };
        state.close().await;
        Ok(served?)
    })
}

//! `probe-planner`: serves the `ProbePlanner` gRPC service, and the admission webhook if asked to.

use std::process::ExitCode;

use clap::Parser;
use readyline_serve::{ListenOptions, Server, TelemetryOptions, parse_flags, run_main};

use crate::webhook::WebhookOptions;

/// Compiles container specs into probe plans and finds probes that cannot work. Keeps no state.
#[derive(Debug, Parser)]
#[command(
    name = "probe-planner",
    version,
    after_help = "Example:\n  probe-planner --listen 127.0.0.1:7471"
)]
struct Options {
    #[command(flatten)]
    listen: ListenOptions<7471>,

    #[command(flatten)]
    telemetry: TelemetryOptions,

    #[command(flatten)]
    webhook: WebhookOptions,
}

/// Runs the program `probe-planner`, with the flags of this process.
///
/// It is inline so that the binary with all three servers has one copy of their async code.
#[inline]
pub fn main() -> ExitCode {
    let options: Options = parse_flags();
    run_main("probe-planner", &options.telemetry, async {
        let mut server = Server::bind(&options.listen).await?;
        crate::add_to(&mut server);
        options.webhook.add_to(&mut server).await?;
        Ok(server.serve().await?)
    })
}

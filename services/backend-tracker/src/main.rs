//! The `backend-tracker` server.

use std::{error::Error, process::ExitCode};

use clap::Parser;
use readyline_backend_tracker::{BackendTracker, TrackerOptions};
use readyline_serve::{DeclaredCidrs, ListenOptions, Server, ServerAddress, run_main};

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
}

fn main() -> ExitCode {
    run_main(serve(Flags::parse()))
}

async fn serve(flags: Flags) -> Result<(), Box<dyn Error>> {
    let mut server = Server::bind(&flags.listen).await?;
    let tracker =
        BackendTracker::add_to(&mut server, &flags.tracker, flags.state.channel(), flags.cidrs)
            .await?;
    tokio::try_join!(async { Ok::<_, Box<dyn Error>>(server.serve().await?) }, async {
        Ok(tracker.run().await?)
    })?;
    Ok(())
}

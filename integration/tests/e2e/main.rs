//! The product's real binaries, on real sockets.

mod backups;
mod bad_input;
mod behaviours;
mod commands;
mod descriptors;
mod manual;
mod routers;
mod scenarios;
mod services;
mod xds;

use readyline_integration::{Finished, binary, run};

/// Runs a `readyline` command, given as words between spaces.
async fn readyline(line: &str) -> Finished {
    run(tokio::process::Command::new(binary("readyline")).args(line.split(' '))).await
}

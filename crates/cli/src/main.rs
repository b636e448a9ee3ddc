//! `readyline`: plans manifests, runs the services, and talks to them.

mod planning;
mod text;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use readyline_serve::error_chain;

/// The exit status of a command that could not run.
const COULD_NOT_RUN: u8 = 2;

/// Tells routers within milliseconds that a backend can take traffic, and never too soon.
#[derive(Debug, Parser)]
#[command(name = "readyline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Planning(planning::Command),
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Example:\n  source <(readyline completions bash)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", text::clean(&error_chain(&*error)));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Planning(command) => command.run(),
        Command::Completions { shell } => {
            // Generated in memory, because the generator panics when a write fails.
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "readyline", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The reader of our output has had enough, as `head` does. Only the error's own type is looked
/// at: a broken pipe under a failed call is a lost server, which must be reported.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

//! `readyline`: plans manifests, runs the services, and talks to them.

mod apply;
mod backend;
mod causes;
mod changes;
mod check;
mod cluster;
mod demo;
mod explicit_flags;
mod history;
mod install;
mod nodes;
mod output;
mod planning;
mod print;
mod remote;
mod revisions;
mod starts;
mod status;
mod target;
mod up;
mod watch;
mod why;
mod xds_bootstrap;
mod xds_credentials;

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use readyline_serve::{error_chain, parse_flags_from, telemetry::report_error};

#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit status of a command that could not run.
const COULD_NOT_RUN: u8 = 2;

const AFTER_HELP: &str = "\
Examples:
  readyline demo
  readyline plan -f app.yaml
  readyline up -f app.yaml --backend 127.0.0.1
  readyline check
  readyline why deploy/web -n shop --kube

Exit status: 0 fine; 1 an error diagnostic, a failed check, or `wait` timed out; 2 the command could not run.";

/// Tells routers within milliseconds that a backend can take traffic, and never too soon.
#[derive(Parser)]
#[command(name = "readyline", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Planning(planning::Command),
    Install(install::Install),
    Check(check::Check),
    Uninstall(install::Uninstall),
    Up(Box<up::Up>),
    Apply(apply::Apply),
    Revisions(revisions::Revisions),
    Backend(backend::Backend),
    Watch(watch::Watch),
    Wait(watch::Wait),
    Why(why::Why),
    Status(status::Status),
    Starts(starts::Starts),
    History(history::History),
    XdsBootstrap(xds_bootstrap::XdsBootstrap),
    /// Start Readyline and a slow sample backend, and show how soon it turns routable
    #[command(after_help = "Example:\n  readyline demo")]
    Demo,
    /// Print a script that completes commands and flags in your shell
    #[command(after_help = "Example:\n  source <(readyline completions bash)")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

/// The image has this one binary, and a link to it under the name of each service.
fn main() -> ExitCode {
    match program_name().as_deref() {
        Some("probe-planner") => readyline_probe_planner::main(),
        Some("revision-state") => readyline_revision_state::main(),
        Some("backend-tracker") => readyline_backend_tracker::main(),
        _ => run_command(),
    }
}

/// The name that this program was run under.
fn program_name() -> Option<String> {
    Some(PathBuf::from(env::args_os().next()?).file_name()?.to_str()?.to_owned())
}

fn run_command() -> ExitCode {
    let arguments = kubectl_flags_last(env::args_os().collect());
    match run(parse_flags_from::<Cli>(arguments).command) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            report_error(&error_chain(&*error));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

/// kubectl's users type `-n shop` and `--context` before the verb, whose flags they are here.
fn kubectl_flags_last(mut arguments: Vec<OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 4] = ["-n", "--namespace", "--context", "--kubeconfig"];
    let mut verb = 1;
    while let Some(word) = arguments.get(verb).and_then(|word| word.to_str()) {
        verb += match word.split_once('=') {
            Some((flag, _)) if WITH_VALUE.contains(&flag) => 1,
            None if WITH_VALUE.contains(&word) => 2,
            None if word == "--kube" => 1,
            _ => break,
        };
    }
    if verb < arguments.len() {
        arguments[1..].rotate_left(verb - 1);
    }
    arguments
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Planning(command) => command.run(),
        Command::Install(install) => install.run(),
        Command::Check(check) => block_on(check.run()),
        Command::Uninstall(uninstall) => block_on(uninstall.run()),
        Command::Starts(starts) => block_on(starts.run()),
        Command::Up(up) => block_on(up.run()),
        Command::Apply(apply) => block_on(apply.run()),
        Command::Revisions(revisions) => block_on(revisions.run()),
        Command::Backend(backend) => block_on(backend.run()),
        Command::Watch(watch) => block_on(watch.run()),
        Command::Wait(wait) => block_on(wait.run()),
        Command::Why(why) => block_on(why.run()),
        Command::Status(status) => block_on(status.run()),
        Command::History(history) => block_on(history.run()),
        Command::XdsBootstrap(bootstrap) => bootstrap.run(),
        Command::Demo => block_on(demo::run()),
        Command::Completions { shell } => {
            // Generated in memory, because the generator panics when a write fails.
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "readyline", &mut script);
            io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    readyline_serve::block_on(command)?
}

/// The reader of our output has had enough, as `head` does. Only the error's own type is looked
/// at: a broken pipe under a failed call is a lost server, which must be reported.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_examples(command: &clap::Command) {
        let help = command.get_after_help().or(command.get_after_long_help());
        let has_example = help.is_some_and(|help| help.to_string().contains("readyline "));
        assert!(has_example, "{} has no example", command.get_name());
        command.get_subcommands().for_each(assert_examples);
    }

    #[test]
    fn kubectls_flags_may_come_before_the_verb() {
        let moved = |line: &str| {
            kubectl_flags_last(line.split(' ').map(OsString::from).collect()).join(" ".as_ref())
        };
        assert_eq!(
            moved("r -n shop --context=a --kube why web"),
            "r why web -n shop --context=a --kube"
        );
        for same in ["r", "r -n", "r -n shop", "r --help", "r why -n shop web"] {
            assert_eq!(moved(same), same);
        }
    }

    #[test]
    fn every_command_is_well_formed_and_shows_an_example() {
        Cli::command().debug_assert();
        assert_examples(&Cli::command());
    }
}

//! The `revision-state` server as a binary of its own.

fn main() -> std::process::ExitCode {
    readyline_revision_state::main()
}

//! The `probe-planner` server as a binary of its own.

fn main() -> std::process::ExitCode {
    readyline_probe_planner::main()
}

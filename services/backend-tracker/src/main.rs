//! The `backend-tracker` server as a binary of its own.

/// glibc's allocator fragments as Pods are replaced, and the process then grows by the minute.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    readyline_backend_tracker::main()
}

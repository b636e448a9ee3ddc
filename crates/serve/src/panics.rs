//! A panic in any task or thread ends the process.
//!
//! tokio would otherwise drop only the task, and the server would go on looking healthy without
//! one of its parts. A process that ends is restarted, and its clients move to another replica.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    process,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::telemetry::report_error;

/// The exit status after a panic, as for any Rust program.
const PANICKED: i32 = 101;
/// The process ends after this long even if standard error is a pipe that nobody reads.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and returns `None` if it panics. The panic is logged, and the process goes on.
///
/// This is for pure work on one request's input, which would otherwise end the process each time
/// that the request is retried. `work` must change nothing that outlives it.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.ok()
}

pub(crate) fn install_hook() {
    panic::set_hook(Box::new(|panic| {
        let is_fatal = !IS_CATCHING.get() && !HAS_FINISHED.load(Ordering::SeqCst);
        if is_fatal {
            _ = thread::Builder::new().spawn(|| {
                thread::sleep(REPORT_TIMEOUT);
                process::exit(PANICKED)
            });
        }
        let effect = if is_fatal { "stopping, because a task" } else { "a task" };
        let location = panic.location().map(ToString::to_string).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("no message");
        report_error(&format!("{effect} panicked at {location}: {message}"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            backtrace.to_string().lines().for_each(report_error);
        }
        if is_fatal {
            process::exit(PANICKED)
        }
    }));
}

/// The program has its exit status. A task that panics because its runtime is being taken down
/// must not change that.
pub(crate) fn main_has_finished() {
    HAS_FINISHED.store(true, Ordering::SeqCst);
}

//! How the end of a spawned task is read.

use tokio::task::JoinError;

/// The task's output, or `None` if it was cancelled. A panic is passed on: a gate whose probe
/// vanished would never be probed again, and so could stay passed for ever.
pub(crate) fn output_unless_cancelled<T>(joined: Result<T, JoinError>) -> Option<T> {
    match joined.map_err(JoinError::try_into_panic) {
        Ok(value) => Some(value),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => None,
    }
}

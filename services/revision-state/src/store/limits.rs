//! Limits that both engines share.

use std::time::Duration;

/// How long a call waits for a connection. Longer than the largest registration holds the writer.
pub(super) const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

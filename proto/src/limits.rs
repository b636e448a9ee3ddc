//! Message sizes and intervals that the API states, and that clients and servers must agree on.

use std::time::Duration;

/// The largest request that `ProbePlanner` and `RevisionState` accept.
pub const MANIFEST_REQUEST_BYTES: usize = 16 << 20;

/// The largest request that `BackendTracker` accepts. Its requests hold only names.
pub const TRACKER_REQUEST_BYTES: usize = 64 << 10;

/// The largest response that Readyline's own clients accept. Plans with their reasons and
/// diagnostics can be several times the size of the manifests that they came from.
pub const RESPONSE_BYTES: usize = 256 << 20;

/// The time between heartbeats of `BackendTracker.WatchBackends`.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// The longest time between batches of `RevisionState.Watch` and `RevisionState.SyncTracker`.
pub const WATCH_PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

//! Conversions between the API's timestamps and the system's.

use std::time::{Duration, SystemTime};

pub use pbjson_types::Timestamp;

/// The timestamp of `time`. Times before 1970 become 1970.
pub fn to_timestamp(time: SystemTime) -> Timestamp {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Timestamp {
        seconds: i64::try_from(since_epoch.as_secs()).unwrap_or(i64::MAX),
        nanos: since_epoch.subsec_nanos().cast_signed(),
    }
}

/// The time of `timestamp`, or `None` if it is malformed, before 1970 or too far ahead.
pub fn from_timestamp(timestamp: &Timestamp) -> Option<SystemTime> {
    let seconds = Duration::from_secs(u64::try_from(timestamp.seconds).ok()?);
    let nanos = Duration::from_nanos(u64::try_from(timestamp.nanos).ok()?);
    SystemTime::UNIX_EPOCH.checked_add(seconds.checked_add(nanos)?)
}

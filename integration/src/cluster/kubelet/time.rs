//! Times as a Pod has them.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

/// The present, in the whole seconds that a Pod's times have.
pub(super) fn now() -> Value {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
}

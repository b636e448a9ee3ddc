//! Where instruments are made.

use opentelemetry::{global, metrics::Meter};

/// The meter of all of Readyline's instruments. One made before telemetry starts records nothing.
pub fn meter() -> Meter {
    global::meter("readyline")
}

//! The stored phases of a revision's latest starts.
//!
//! These messages are a stored format: fields may be added, and never renumbered.

use readyline_proto::v1::{StartPhase, Startup};

/// Enough for a median and a worst case, in about 3 KiB.
const KEPT: usize = 100;

/// The order of [`Sample::millis`].
pub(crate) const PHASES: [StartPhase; 7] = [
    StartPhase::Scheduled,
    StartPhase::Initialized,
    StartPhase::Running,
    StartPhase::InitialDelay,
    StartPhase::PortOpen,
    StartPhase::Routable,
    StartPhase::Ready,
];

/// The latest starts of one revision and Pod template.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StartSamples {
    #[prost(string, tag = "1")]
    pub(crate) workload: String,
    #[prost(string, tag = "2")]
    pub(crate) revision_id: String,
    #[prost(string, tag = "3")]
    pub(crate) template_hash: String,
    /// Oldest first.
    #[prost(message, repeated, tag = "4")]
    pub(crate) samples: Vec<Sample>,
    #[prost(bool, tag = "5")]
    pub(crate) has_startup_probe: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Sample {
    /// In milliseconds since 1970.
    #[prost(int64, tag = "1")]
    pub(crate) start_time: i64,
    /// The lengths of the last of [`PHASES`], as many as are known.
    #[prost(uint32, repeated, tag = "2")]
    pub(crate) millis: Vec<u32>,
    /// From its last nudge until the kubelet had passed it, if it was nudged.
    #[prost(uint32, optional, tag = "3")]
    pub(crate) nudge_to_ready_millis: Option<u32>,
}

impl StartSamples {
    pub(crate) fn add(&mut self, startup: &Startup) {
        let sample = Sample::of(startup);
        let place = self.samples.partition_point(|other| other.start_time <= sample.start_time);
        self.samples.insert(place, sample);
        self.samples.drain(..self.samples.len().saturating_sub(KEPT));
        self.has_startup_probe |= startup.has_startup_probe;
    }

    /// Of the most complete starts, so that a restart in an old Pod does not make its template the latest.
    pub(crate) fn latest_time(&self) -> i64 {
        self.samples
            .iter()
            .max_by_key(|sample| sample.millis.len())
            .map_or(0, |sample| sample.start_time)
    }
}

impl Sample {
    fn of(startup: &Startup) -> Self {
        let length_of = |phase: &StartPhase| {
            startup.phases.iter().find(|own| own.phase() == *phase).map(|own| millis(own.duration))
        };
        let mut lengths: Vec<u32> = PHASES.iter().rev().map_while(length_of).collect();
        lengths.reverse();
        if lengths.len() < 2 {
            // A tracker that sends no phases still says when the Pod was routable and Ready.
            let [routable, ready] = [startup.routable_after, startup.ready_after].map(millis);
            lengths = vec![routable, ready.saturating_sub(routable)];
        }
        let time = startup.start_time.unwrap_or_default();
        let fraction = i64::from(time.nanos / 1_000_000);
        Self {
            start_time: time.seconds.saturating_mul(1000).saturating_add(fraction),
            millis: lengths,
            nudge_to_ready_millis: (startup.nudges > 0).then(|| millis(startup.nudge_to_ready)),
        }
    }

    /// Zero if it is not known.
    pub(crate) fn length_of(&self, phase: StartPhase) -> u64 {
        let mut known = PHASES.iter().rev().zip(self.millis.iter().rev());
        known.find(|(own, _)| **own == phase).map_or(0, |(_, length)| u64::from(*length))
    }

    pub(crate) fn total(&self) -> u64 {
        self.millis.iter().copied().map(u64::from).sum()
    }
}

/// Zero for a length that is unset or negative.
fn millis(length: Option<impl TryInto<std::time::Duration>>) -> u32 {
    let length = length.and_then(|length| length.try_into().ok()).unwrap_or_default();
    u32::try_from(length.as_millis()).unwrap_or(u32::MAX)
}

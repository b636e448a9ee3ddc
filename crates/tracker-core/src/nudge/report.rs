//! What operators are told of a Pod's nudges.

use std::{fmt, sync::Arc, time::Duration};

use crate::Gate;

/// What came of the nudges of one start, once the kubelet has passed every container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NudgeEffect {
    pub nudges: u8,
    /// Measured from the last nudge that was stored.
    pub ready_after: Duration,
    pub response: NudgeResponse,
    /// Half a period, which the kubelet's timer takes on average, less the time that it took from
    /// when a nudge was due. It may be negative, so that chance cancels out in a mean. `None` if
    /// the moment at which the kubelet's probe would first have passed is not known.
    pub estimated_gain_millis: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NudgeResponse {
    /// Ready came soon enough that the nudge may have brought it.
    Followed,
    NotFollowed,
    /// The containers had only just started, which has the kubelet probe by itself.
    Unclear,
}

/// `Display` gives it in a sentence.
#[derive(Clone, Debug)]
pub struct NudgeView {
    pub progress: NudgeProgress,
    pub attempts: u8,
    /// Why the latest attempt was not stored.
    pub failure: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NudgeProgress {
    OptedOut,
    /// This readiness probe might fail, or count one pass of several, which restarts its period.
    Unsafe(Arc<Gate>),
    /// Its node's kubelet ignores nudges.
    Skipped,
    Stale,
    AwaitingStart,
    AwaitingGate(Arc<Gate>),
    AwaitingDelay(Arc<Gate>),
    Queued,
    InFlight,
    /// The latest attempt has ended, and the kubelet has yet to pass the Pod.
    Attempted,
    Ended(NudgeEffect),
}

impl fmt::Display for NudgeView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attempt = self.attempts;
        match &self.progress {
            NudgeProgress::OptedOut => f.write_str("never, as readyline.dev/early-routing is off"),
            NudgeProgress::Unsafe(gate) if gate.is_exec => write!(
                f,
                "not until the kubelet has passed {}, which needs {} passes that only it can count",
                gate.id, gate.timing.success_threshold
            ),
            NudgeProgress::Unsafe(gate) => {
                write!(
                    f,
                    "not until the kubelet has passed {}, which the tracker cannot send",
                    gate.id
                )
            }
            NudgeProgress::Skipped => f.write_str("skipped, as nudges bring nothing on its node"),
            NudgeProgress::Stale => f.write_str("waits until the watch on Pods is current"),
            NudgeProgress::AwaitingStart => {
                f.write_str("waits until the kubelet calls every container started")
            }
            NudgeProgress::AwaitingGate(gate) => write!(f, "waits until {} would pass", gate.id),
            NudgeProgress::AwaitingDelay(gate) => {
                write!(f, "waits out the initial delay of {}", gate.id)
            }
            NudgeProgress::Queued => f.write_str("waits for its turn to be written"),
            NudgeProgress::InFlight => {
                write!(f, "the API server has yet to answer attempt {attempt}")
            }
            NudgeProgress::Attempted => match &self.failure {
                Some(cause) => return write!(f, "attempt {attempt} failed: {cause}"),
                None => {
                    write!(f, "attempt {attempt} is stored, and the kubelet has not passed it yet")
                }
            },
            NudgeProgress::Ended(effect) => {
                let (millis, nudges) = (effect.ready_after.as_millis(), effect.nudges);
                write!(f, "the kubelet passed it {millis} ms after attempt {nudges}")?;
                f.write_str(match effect.response {
                    NudgeResponse::Followed => "",
                    NudgeResponse::NotFollowed => ", too late to be its effect",
                    NudgeResponse::Unclear => ", but probes a Pod that has just started anyway",
                })
            }
        }?;
        self.failure.iter().try_for_each(|cause| write!(f, "; the last attempt failed: {cause}"))
    }
}

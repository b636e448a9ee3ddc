//! The sentences in which people are told why a backend is, or is not, routable.

use std::fmt;

use readyline_proto::v1::{PodCauseKind, Reason};

use crate::{BackendView, Cause, Detail, Exit, Outcome, Status, Warning, pod::MAX_GATES};

impl fmt::Display for BackendView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status { reason, gate, outcome, detail, .. } = &self.status;
        if let Some(gate) = gate {
            write!(f, "{} ({}) ", gate.id, gate.target)?;
        }
        let is_reported = gate.as_ref().is_some_and(|gate| gate.action.is_none());
        let delay;
        f.write_str(match reason {
            Reason::GatesPassed if self.is_pod() => {
                "every gate has passed on direct probes, ahead of Kubernetes"
            }
            Reason::GatesPassed => "every gate has passed",
            Reason::KubernetesReady => "Kubernetes says that it is Ready",
            Reason::InitialDelay => {
                let seconds = gate.as_ref().map_or(0, |gate| gate.timing.delay.as_secs());
                delay = format!("waits out its initial delay of {seconds} s");
                &delay
            }
            Reason::Probing | Reason::ReadinessFailed if outcome.is_some_and(Outcome::is_pass) => {
                return f.write_str("has passed, but not yet successThreshold times in a row");
            }
            Reason::Probing => "has not passed yet",
            Reason::AwaitingReport if self.is_pod() => "waits for the kubelet",
            Reason::AwaitingReport => "waits for the backend's owner to report it",
            Reason::StartupFailed if !is_reported => "did not pass within its allowance",
            Reason::ReadinessFailed | Reason::LivenessFailed | Reason::StartupFailed => {
                if is_reported {
                    "was reported failed"
                } else {
                    "failed"
                }
            }
            Reason::AddressNotAllowed => "its address is outside the tracker's --declared-cidrs",
            Reason::WorkloadHasPods => "its workload has Pods, so no declared address may join it",
            Reason::AwaitingAddress => "waits for an IP address",
            Reason::ContainerNotRunning if gate.is_some() => "waits for the container to run",
            Reason::ContainerNotRunning => "waits for its containers to run",
            Reason::AwaitingKubernetes => "waits for Kubernetes to say that it is Ready",
            Reason::KubernetesNotReady => "Kubernetes has withdrawn it",
            Reason::KubeletSilent => "it was admitted early, but the kubelet did not agree in time",
            Reason::Terminating if self.status.is_serving() => {
                "it is being deleted; it can still finish requests"
            }
            Reason::Terminating => "it is being deleted",
            Reason::NodeLost if *detail == Some(Detail::Marked) => "its node was lost",
            Reason::NodeLost => "its node has stopped answering",
            Reason::Finished => "it has finished",
            Reason::Removed => "removed",
            Reason::Unspecified => "",
        })?;
        outcome.iter().try_for_each(|outcome| write!(f, ": {outcome}"))?;
        detail.iter().try_for_each(|detail| write!(f, "; {detail}"))
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Held => "probing has stopped until a new instance is declared",
            Self::NoPlan => "revision-state has given no plan for it yet",
            Self::NeverEarly => {
                "the tracker judges none of its probes, or readyline.dev/early-routing is off"
            }
            Self::Observing => "every gate has passed, but --early-routing is observe",
            Self::Stale => "every gate has passed, but the watch on Pods is lost or catching up",
            Self::PartlyRead => "the tracker cannot read all of this Pod; see readyline status",
            Self::TooManyGates => {
                return write!(f, "it has more than {MAX_GATES} gates, so the tracker probes none");
            }
            Self::Restarted => {
                "the container has restarted, and the kubelet still counts its earlier failures"
            }
            Self::PastEarliestKill => {
                "by its start time the kubelet could already have killed the container; if it has only just started, compare the clocks of its node and the tracker"
            }
            Self::SharedAddress => "another Pod has the same address, so a probe proves nothing",
            Self::Marked => "a tracker has set its Ready to false, which only its kubelet can undo",
            Self::LinkLocal => "its address is one that the tracker never dials",
        })
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redirected(gate, outcome) => write!(f, "{} {outcome}", gate.id),
            Self::NeverReached(gate, outcome) => {
                write!(f, "direct probes never got through before it was Ready ({}", gate.target)?;
                outcome.iter().try_for_each(|outcome| write!(f, ": {outcome}"))?;
                f.write_str("); the port was closed, or a network policy keeps the tracker out")
            }
            Self::ServingPortRefused(port) => {
                write!(f, "its serving port {port} refused connections when it turned Ready")
            }
            Self::UnknownPort => f.write_str("its annotation readyline.dev/port has an item that is neither a number nor a declared port's name"),
            Self::NoPorts => f.write_str(
                "it has no traffic port; declare one, or name it in the annotation readyline.dev/port",
            ),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use PodCauseKind as Kind;
        if !self.container.is_empty() {
            let init = if self.is_init_container { "init " } else { "" };
            write!(f, "{init}container {} ", self.container)?;
        }
        f.write_str(match self.kind {
            Kind::Unschedulable => "it has no node",
            Kind::PodFailed => "the Pod has failed",
            Kind::Image => "cannot get its image",
            Kind::InitContainer => "is still running",
            Kind::CrashLoop => "is in a crash loop",
            Kind::Configuration => "lacks some of its configuration",
            Kind::Creating => "is being created",
            Kind::CannotStart | Kind::Unspecified => "cannot start",
            Kind::Exited => "has ended",
            Kind::Restarted => "runs again, and is not ready",
        })?;
        if matches!(self.kind, Kind::CrashLoop | Kind::Restarted) {
            let plural = if self.restarts == 1 { "" } else { "s" };
            write!(f, ": {} restart{plural}", self.restarts)?;
            return self.last_exit.iter().try_for_each(|exit| write!(f, ", last {exit}"));
        }
        if !matches!(self.kind, Kind::Configuration | Kind::Creating) && !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        match &self.last_exit {
            Some(exit) if self.kind == Kind::Exited => write!(f, ": {exit}"),
            _ if self.detail.is_empty() => Ok(()),
            _ => write!(f, ": {}", self.detail),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {}", self.code)?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, " ({})", self.reason) }
    }
}

//! What declaring a backend, and reporting on its gates, do to it.

use std::{
    net::IpAddr,
    ops::RangeInclusive,
    time::{Duration, SystemTime},
};

use readyline_proto::{
    WorkloadName,
    time::to_timestamp,
    v1::{
        DeclareBackendRequest, DeclaredBackend, GateKind, GateReport, Judge, Plan,
        ReportGateRequest, Verdict,
    },
};
use readyline_serve::DeclaredCidrs;

use super::{names, refusal::Refusal};

const TTL: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 60 * 60);
const MAX_INSTANCE_CHARS: usize = 253;

/// A DeclareBackend request whose fields are valid.
#[derive(Debug)]
pub(crate) struct Declaration {
    pub(crate) workload: WorkloadName,
    address: IpAddr,
    revision_id: String,
    instance: String,
    ttl: Option<Duration>,
}

impl Declaration {
    pub(crate) fn read(
        request: DeclareBackendRequest,
        cidrs: &DeclaredCidrs,
    ) -> Result<Self, Refusal> {
        let DeclareBackendRequest { parent, address, revision_id, instance, ttl } = request;
        let workload = names::parent(&parent)?;
        let address = names::address("address", &address)?;
        cidrs.check(address).map_err(|error| Refusal::invalid("address", error))?;
        if !revision_id.is_empty() {
            names::check_revision_id("revision_id", &revision_id)?;
        }
        check_instance(&instance)?;
        Ok(Self { workload, address, revision_id, instance, ttl: ttl.map(read_ttl).transpose()? })
    }

    pub(crate) fn backend_name(&self) -> String {
        self.workload.backend_name(self.address)
    }

    /// The ID of the revision to run, or `None` for the workload's latest.
    pub(crate) fn revision_id<'a>(
        &'a self,
        stored: Option<&'a DeclaredBackend>,
    ) -> Option<&'a str> {
        if !self.revision_id.is_empty() {
            return Some(&self.revision_id);
        }
        let same_run =
            stored.filter(|old| !old.instance.is_empty() && old.instance == self.instance);
        same_run.map(|old| old.revision_id.as_str())
    }

    /// The backend after this declaration. `new_uid` is used only if none is stored.
    pub(crate) fn apply(
        &self,
        stored: Option<&DeclaredBackend>,
        revision_id: String,
        new_uid: String,
        now: SystemTime,
    ) -> DeclaredBackend {
        let expire_time = self.ttl.map(|ttl| to_timestamp(now + ttl));
        match stored {
            Some(old) if old.revision_id == revision_id && old.instance == self.instance => {
                DeclaredBackend { expire_time, ..old.clone() }
            }
            _ => DeclaredBackend {
                name: self.backend_name(),
                workload: self.workload.to_string(),
                uid: stored.map_or(new_uid, |old| old.uid.clone()),
                address: self.address.to_string(),
                revision_id,
                instance: self.instance.clone(),
                declare_time: Some(to_timestamp(now)),
                expire_time,
                reports: Vec::new(),
                generation: stored.map_or(0, |old| old.generation) + 1,
            },
        }
    }
}

/// A ReportGate request whose fields are valid.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) workload: WorkloadName,
    pub(crate) backend_name: String,
    gate: String,
    verdict: Verdict,
    instance: String,
}

impl Report {
    pub(crate) fn read(request: ReportGateRequest) -> Result<Self, Refusal> {
        let (workload, backend_name) = names::backend(&request.name)?;
        let verdict = request.verdict();
        if verdict == Verdict::Unspecified {
            return Err(Refusal::invalid("verdict", "expected VERDICT_PASSED or VERDICT_FAILED"));
        }
        check_instance(&request.instance)?;
        Ok(Self { workload, backend_name, gate: request.gate, verdict, instance: request.instance })
    }

    /// Records the verdict on `backend`, whose plan is `plan`. Returns whether that changed it.
    pub(crate) fn apply(
        self,
        backend: &mut DeclaredBackend,
        plan: &Plan,
        now: SystemTime,
    ) -> Result<bool, Refusal> {
        if self.instance != backend.instance {
            return Err(Refusal::Conflict(format!(
                "the report is about {}, and the backend was declared with {}",
                describe_instance(&self.instance),
                describe_instance(&backend.instance)
            )));
        }
        let kind = reportable_kind(plan, &self.gate)?;
        let earlier = backend.reports.iter().find(|report| report.gate == self.gate);
        let earlier = earlier.map(GateReport::verdict);
        if earlier == Some(self.verdict) {
            return Ok(false);
        }
        let ends_the_run = matches!(kind, GateKind::Startup | GateKind::Liveness);
        if ends_the_run && earlier == Some(Verdict::Failed) && !backend.instance.is_empty() {
            return Err(Refusal::Conflict(format!(
                "{} has failed for instance {:?}, which is final; declare a new instance",
                self.gate, backend.instance
            )));
        }
        backend.reports.retain(|report| report.gate != self.gate);
        backend.reports.push(GateReport {
            gate: self.gate,
            verdict: self.verdict.into(),
            report_time: Some(to_timestamp(now)),
        });
        Ok(true)
    }
}

/// The kind of the gate called `id`, if it is the owner's to judge.
fn reportable_kind(plan: &Plan, id: &str) -> Result<GateKind, Refusal> {
    let reportable = (plan.gates.iter().chain(&plan.liveness_checks))
        .filter(|gate| gate.judge() == Judge::Kubelet && gate.kind() != GateKind::Running);
    if let Some(gate) = reportable.clone().find(|gate| gate.id == id) {
        return Ok(gate.kind());
    }
    let ids: Vec<&str> = reportable.map(|gate| gate.id.as_str()).collect();
    let problem = if ids.is_empty() {
        "this backend has no gate to report: the tracker judges them all".to_owned()
    } else {
        format!("expected one of the gates that the owner judges: {}", ids.join(", "))
    };
    Err(Refusal::invalid("gate", problem))
}

fn describe_instance(instance: &str) -> String {
    if instance.is_empty() { "no instance".to_owned() } else { format!("instance {instance:?}") }
}

fn check_instance(instance: &str) -> Result<(), Refusal> {
    if instance.chars().count() > MAX_INSTANCE_CHARS || instance.contains(char::is_control) {
        let expected = format!("expected at most {MAX_INSTANCE_CHARS} printable characters");
        return Err(Refusal::invalid("instance", expected));
    }
    Ok(())
}

fn read_ttl(ttl: pbjson_types::Duration) -> Result<Duration, Refusal> {
    let nanos = u32::try_from(ttl.nanos).ok().filter(|&nanos| nanos < 1_000_000_000);
    (u64::try_from(ttl.seconds).ok().zip(nanos))
        .map(|(seconds, nanos)| Duration::new(seconds, nanos))
        .filter(|ttl| TTL.contains(ttl))
        .ok_or_else(|| Refusal::invalid("ttl", "expected from 1 s to 365 days, or unset for never"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ttl_is_from_a_second_to_a_year() {
        let accepted = |seconds, nanos| read_ttl(pbjson_types::Duration { seconds, nanos }).is_ok();
        assert!(accepted(1, 0) && accepted(31_536_000, 0));
        for (seconds, nanos) in
            [(0, 0), (0, 999_999_999), (31_536_000, 1), (-5, 0), (5, -1), (i64::MAX, i32::MAX)]
        {
            assert!(!accepted(seconds, nanos), "{seconds} s {nanos} ns");
        }
    }

    #[test]
    fn an_instance_is_short_and_printable() {
        assert!(check_instance(&"é".repeat(253)).is_ok());
        assert!(check_instance(&"a".repeat(254)).is_err());
        assert!(check_instance("run\n1").is_err());
    }
}

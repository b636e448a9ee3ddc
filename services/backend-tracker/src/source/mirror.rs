//! The tracker's copy of revision-state: declared backends, and the plans that they may run.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use readyline_proto::{
    WorkloadName,
    time::{Timestamp, from_timestamp},
    v1::{BackendSource, DeclaredBackend, RevisionOrigin, Verdict, event::Change},
};
use readyline_serve::DeclaredCidrs;
use readyline_tracker_core::{Declaration, Identity, Plan, Report, Uid};

use crate::clock::Clock;

/// Collects changes until they are taken, so that the core sees only where a run of them ended:
/// replaying a pass that was taken back an hour ago must not admit a backend for a moment.
#[derive(Debug, Default)]
pub(super) struct Mirror {
    plans_by_revision: HashMap<String, Arc<Plan>>,
    backends_by_name: HashMap<String, DeclaredBackend>,
    changed: BTreeSet<String>,
    /// The IDs of the revisions whose plans have changed.
    recompiled: BTreeSet<String>,
    removed: Vec<Uid>,
    /// The version of the planner behind the latest revision of a Pod.
    pod_planner_version: Option<String>,
    /// Revisions of Pods have been compiled again.
    pub(super) pod_plans_outdated: bool,
}

impl Mirror {
    pub(super) fn apply(&mut self, change: Change) {
        match change {
            Change::Revision(revision) => {
                if revision.origin() == RevisionOrigin::Pod {
                    let old = self.pod_planner_version.replace(revision.planner_version);
                    self.pod_plans_outdated |= old.is_some() && old != self.pod_planner_version;
                } else if let Some(plan) = revision.plan {
                    self.set_plan(revision.name, revision.revision_id, Plan::from(plan));
                }
            }
            Change::DeletedRevision(name) => _ = self.plans_by_revision.remove(&name),
            Change::Backend(backend) => {
                let uid = backend.uid.clone();
                self.changed.insert(backend.name.clone());
                let old = self.backends_by_name.insert(backend.name.clone(), backend);
                self.removed.extend(old.filter(|old| old.uid != uid).map(|old| old.uid.into()));
            }
            Change::DeletedBackend(name) => {
                self.removed.extend(self.backends_by_name.remove(&name).map(|old| old.uid.into()));
            }
        }
    }

    fn set_plan(&mut self, revision: String, revision_id: String, plan: Plan) {
        match self.plans_by_revision.get_mut(&revision) {
            None => _ = self.plans_by_revision.insert(revision, Arc::new(plan)),
            Some(old) if **old == plan => {}
            Some(old) => {
                *old = Arc::new(plan);
                self.recompiled.insert(revision_id);
            }
        }
    }

    /// The backends declared or changed since the last call, and those removed.
    pub(super) fn take_changes(
        &mut self,
        cidrs: &DeclaredCidrs,
        clock: Clock,
    ) -> (Vec<Declaration>, Vec<Uid>) {
        let recompiled = mem::take(&mut self.recompiled);
        if !recompiled.is_empty() {
            let all = self.backends_by_name.values();
            let users = all.filter(|backend| recompiled.contains(&backend.revision_id));
            self.changed.extend(users.map(|backend| backend.name.clone()));
        }
        let mut declared: Vec<Declaration> = Vec::new();
        for name in mem::take(&mut self.changed) {
            let Some(backend) = self.backends_by_name.get(&name) else { continue };
            match self.declaration(backend, cidrs, clock) {
                Some(declaration) => declared.push(declaration),
                None => {
                    tracing::warn!(?name, "ignoring a declared backend that has no usable plan");
                    self.removed.push(backend.uid.as_str().into());
                }
            }
        }
        (declared, mem::take(&mut self.removed))
    }

    fn declaration(
        &self,
        backend: &DeclaredBackend,
        cidrs: &DeclaredCidrs,
        clock: Clock,
    ) -> Option<Declaration> {
        let workload: WorkloadName = backend.workload.parse().ok()?;
        let plan = self.plans_by_revision.get(&workload.revision_name(&backend.revision_id))?;
        let address: IpAddr = backend.address.parse().ok()?;
        let wall = |time: &Option<Timestamp>| time.as_ref().and_then(from_timestamp);
        let declared: SystemTime = wall(&backend.declare_time)?;
        let reports = backend.reports.iter().map(|report| Report {
            gate: report.gate.clone(),
            passed: report.verdict() == Verdict::Passed,
            at: clock.time_of(wall(&report.report_time).unwrap_or(declared)),
        });
        Some(Declaration {
            identity: Arc::new(Identity {
                uid: backend.uid.as_str().into(),
                name: backend.address.as_str().into(),
                workload: Arc::new(workload),
                source: BackendSource::Declared,
                revision_id: backend.revision_id.as_str().into(),
                node: Arc::default(),
                addresses: [address].into(),
                ports: plan.ports.clone(),
                named_ports: Arc::default(),
                hostname: None,
            }),
            plan: plan.clone(),
            generation: (backend.generation, declared),
            declared_at: clock.time_of(declared),
            instance: backend.instance.clone(),
            allowed: cidrs.check(address).is_ok(),
            reports: reports.collect(),
        })
    }
}

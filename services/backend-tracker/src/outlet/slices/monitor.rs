//! Gives each Service that cannot be served its row in `status`. Every replica runs this, leader or
//! not, since `status` may ask any.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    mem,
    time::Duration,
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::Event;
use readyline_proto::{WorkloadName, v1::ProblemReason};
use tokio::time::{MissedTickBehavior, interval};

use super::{
    model::ServiceName,
    service::{Goal, Intent, ServiceObject},
    warning::Warning,
    watches::Watches,
    workload::lacks_backends,
};
use crate::{
    kubernetes::MetadataOnly,
    outlet::Hub,
    problems::{ObjectName, Reporter},
};

const CHECK_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    hub: Hub,
    problems: Reporter,
    workloads_by_service: HashMap<ServiceName, WorkloadName>,
    /// What the list that is under way has shown so far.
    listed: BTreeSet<ObjectName>,
}

impl Monitor {
    pub(super) fn new(hub: Hub, problems: Reporter) -> Self {
        Self { hub, problems, workloads_by_service: HashMap::new(), listed: BTreeSet::new() }
    }

    pub(super) async fn run(
        mut self,
        mut watches: Watches<MetadataOnly<EndpointSlice>>,
    ) -> Infallible {
        let mut checks = interval(CHECK_PERIOD);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = watches.services.next() => event.into_iter().for_each(|e| self.handle(e)),
                // Only the health of this watch matters here.
                _ = watches.slices.next() => {}
                _ = checks.tick() => self.check_backends(),
            }
        }
    }

    pub(super) fn handle(&mut self, event: Event<ServiceObject>) {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(service) => {
                self.listed.insert(ServiceName::of(&service).object_name());
                self.set_intent(ServiceName::of(&service), Intent::of(service));
            }
            Event::Apply(service) => {
                self.set_intent(ServiceName::of(&service), Intent::of(service));
            }
            Event::Delete(service) => self.set_intent(ServiceName::of(&service), Intent::default()),
            Event::InitDone => {
                let listed = mem::take(&mut self.listed);
                self.workloads_by_service.retain(|name, _| listed.contains(&name.object_name()));
                self.problems.retain(|object| listed.contains(object));
            }
        }
    }

    fn set_intent(&mut self, service: ServiceName, intent: Intent) {
        let (object, before) = (service.object_name(), self.workloads_by_service.remove(&service));
        match (intent.goal, intent.warning) {
            (Goal::Publish(publication), _) => {
                if before.as_ref() != Some(&publication.workload) {
                    self.problems.clear(&object);
                }
                self.workloads_by_service.insert(service, publication.workload.clone());
            }
            (Goal::Unknown(cause), _) => {
                let message = format!("its spec cannot be read, so no slice is written: {cause}");
                self.problems.report(object, ProblemReason::Unreadable, &message);
            }
            (_, Some(warning)) => {
                self.problems.report(object, ProblemReason::Invalid, &warning.to_string());
            }
            (_, None) => self.problems.clear(&object),
        }
    }

    pub(super) fn check_backends(&self) {
        for (service, workload) in &self.workloads_by_service {
            match lacks_backends(&self.hub, workload) {
                Some(true) => {
                    let message = Warning::NoBackends(workload.clone()).to_string();
                    self.problems.report(
                        service.object_name(),
                        ProblemReason::NoBackends,
                        &message,
                    );
                }
                Some(false) => self.problems.clear(&service.object_name()),
                None => {}
            }
        }
    }
}

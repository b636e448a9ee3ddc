//! Withholds probe header values, which may be credentials.

use crate::v1::{Plan, Probe, ProbeModel, Revision, probe::Handler};

impl Revision {
    /// Blanks every probe header value in the model and the plan.
    pub fn redact(&mut self) {
        self.model.iter_mut().for_each(ProbeModel::redact);
        self.plan.iter_mut().for_each(Plan::redact);
    }
}

impl Plan {
    /// Blanks every probe header value.
    pub fn redact(&mut self) {
        let gates = self.gates.iter_mut().chain(&mut self.liveness_checks);
        gates.filter_map(|gate| gate.probe.as_mut()).for_each(Probe::redact);
    }
}

impl ProbeModel {
    fn redact(&mut self) {
        let own = self.containers.iter_mut().flat_map(|container| {
            [
                &mut container.startup_probe,
                &mut container.readiness_probe,
                &mut container.liveness_probe,
            ]
        });
        let queued = self.knative.iter_mut().flat_map(|knative| &mut knative.queue_probes);
        own.flatten().chain(queued).for_each(Probe::redact);
    }
}

impl Probe {
    fn redact(&mut self) {
        if let Some(Handler::HttpGet(get)) = &mut self.handler {
            for header in &mut get.headers {
                header.value.clear();
                header.redacted = true;
            }
        }
    }
}

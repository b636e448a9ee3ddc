//! How declared backends come and go.

use std::{collections::HashSet, mem};

use super::{Rules, Tracker};
use crate::{Context, Declaration, Identity, Output, Time, Uid, declared::Declared};

impl Tracker {
    /// These are all the declared backends that there are.
    ///
    /// Routers may already be sending traffic to those of the first listing, so their workloads
    /// get no snapshot until probes have shown how each one stands.
    /// That is when each backend past its delay has failed a probe or passed them all: 20 s later
    /// with `successThreshold: 3` and a period of 10 s.
    pub fn handle_listing(&mut self, declarations: Vec<Declaration>, now: Time) {
        let listed: HashSet<&Uid> = declarations.iter().map(|d| &d.identity.uid).collect();
        let gone: Vec<Uid> =
            self.declared.iter().filter(|u| !listed.contains(u)).cloned().collect();
        if !mem::replace(&mut self.has_listed_declarations, true) {
            declarations.iter().for_each(|declaration| self.unsettle(&declaration.identity));
        }
        declarations.into_iter().for_each(|declaration| self.handle_declaration(declaration, now));
        gone.iter().for_each(|uid| self.handle_removal(uid, now));
    }

    pub fn handle_declaration(&mut self, declaration: Declaration, now: Time) {
        let identity = declaration.identity.clone();
        let cx = &mut Context::new(&identity, now, &mut self.shared);
        match self.by_uid.get_mut(&identity.uid).map(|backend| &mut backend.rules) {
            Some(Rules::Declared(declared)) => declared.redeclare(declaration, cx),
            Some(Rules::Pod(_)) => return self.settle(&identity),
            None => {
                let mut declared = Declared::new(declaration, cx);
                let workload = self.by_workload.get(&identity.workload);
                if workload.is_some_and(|workload| workload.unsettled.contains(&identity.uid)) {
                    declared.require_liveness_pass(now);
                }
                self.insert(Rules::Declared(Box::new(declared)));
            }
        }
        self.advance(&identity.uid, now, now);
    }

    /// A declared backend was removed, or has expired.
    pub fn handle_removal(&mut self, uid: &Uid, now: Time) {
        if self.declared.contains(uid) {
            self.remove(uid, now, now);
        }
    }

    fn unsettle(&mut self, identity: &Identity) {
        let workload = self.by_workload.entry(identity.workload.clone()).or_default();
        if workload.unsettled.is_empty() {
            self.shared.outputs.push_back(Output::Unsettled(identity.workload.clone()));
        }
        workload.unsettled.insert(identity.uid.clone());
    }

    pub(super) fn settle(&mut self, identity: &Identity) {
        if let Some(workload) = self.by_workload.get_mut(&identity.workload)
            && workload.unsettled.remove(&identity.uid)
            && workload.unsettled.is_empty()
        {
            self.shared.outputs.push_back(Output::Settled(identity.workload.clone()));
        }
    }
}

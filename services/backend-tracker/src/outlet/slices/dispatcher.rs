//! Sorts the events of the watches on Services and slices by Service, and decides which Services
//! need a worker: those that are annotated, or still have a slice of ours. No I/O.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use kube::{ResourceExt, runtime::watcher::Event};

use super::{
    mailbox::{Mailbox, SliceUpdate},
    model::{ServiceName, SliceName},
    service::{Intent, ServiceObject},
    wire::{
        SliceObject, {self},
    },
};

#[derive(Default)]
pub(super) struct Dispatcher {
    by_service: HashMap<ServiceName, Entry>,
    /// Until the Services are listed, a slice without a Service proves nothing.
    has_listed_services: bool,
    /// What the lists that are under way have shown so far.
    listed_services: HashSet<ServiceName>,
    listed_slices: HashMap<ServiceName, HashSet<SliceName>>,
    new_workers: Vec<(ServiceName, Arc<Mailbox>)>,
}

#[derive(Default)]
struct Entry {
    mailbox: Arc<Mailbox>,
    intent: Intent,
    slices: HashSet<SliceName>,
    has_worker: bool,
}

impl Dispatcher {
    /// The workers to start. Each ends when its mailbox is closed.
    pub(super) fn take_new_workers(&mut self) -> Vec<(ServiceName, Arc<Mailbox>)> {
        mem::take(&mut self.new_workers)
    }

    pub(super) fn handle_service(&mut self, event: Event<ServiceObject>) {
        match event {
            Event::Init => self.listed_services.clear(),
            Event::InitApply(service) => {
                self.listed_services.insert(ServiceName::of(&service));
                self.set_intent(ServiceName::of(&service), Intent::of(service));
            }
            Event::Apply(service) => {
                self.set_intent(ServiceName::of(&service), Intent::of(service));
            }
            Event::Delete(service) => self.set_intent(ServiceName::of(&service), Intent::default()),
            Event::InitDone => {
                let listed = mem::take(&mut self.listed_services);
                self.has_listed_services = true;
                for name in self.names() {
                    if listed.contains(&name) {
                        self.start_or_end_worker(&name);
                    } else {
                        self.set_intent(name, Intent::default());
                    }
                }
            }
        }
    }

    fn set_intent(&mut self, name: ServiceName, intent: Intent) {
        if !intent.is_annotated() && !self.by_service.contains_key(&name) {
            return;
        }
        let entry = self.by_service.entry(name.clone()).or_default();
        if entry.intent != intent {
            entry.intent = intent.clone();
            entry.mailbox.send(|updates| updates.intent = Some(intent));
        }
        self.start_or_end_worker(&name);
    }

    pub(super) fn handle_slice(&mut self, event: Event<SliceObject>) {
        let (is_listed, is_gone) =
            (matches!(event, Event::InitApply(_)), matches!(event, Event::Delete(_)));
        let slice = match event {
            Event::Init => return self.listed_slices.clear(),
            Event::InitDone => return self.finish_list_of_slices(),
            Event::InitApply(slice) | Event::Apply(slice) | Event::Delete(slice) => slice,
        };
        let Some(service) = wire::service_of(&slice) else { return };
        let (name, uid) = (SliceName::from(slice.name_any()), slice.uid().unwrap_or_default());
        let entry = self.by_service.entry(service.clone()).or_default();
        let update = match (!is_gone).then(|| wire::decode(&service, slice)).flatten() {
            Some(stored) => {
                if is_listed {
                    self.listed_slices.entry(service.clone()).or_default().insert(name.clone());
                }
                entry.slices.insert(name.clone());
                SliceUpdate::Present(stored)
            }
            None => {
                entry.slices.remove(&name);
                SliceUpdate::Gone { uid }
            }
        };
        entry.mailbox.send(|updates| _ = updates.slices.insert(name, update));
        self.start_or_end_worker(&service);
    }

    fn finish_list_of_slices(&mut self) {
        let mut listed = mem::take(&mut self.listed_slices);
        for (name, entry) in &mut self.by_service {
            entry.slices = listed.remove(name).unwrap_or_default();
            entry.mailbox.send(|updates| updates.listed = Some(entry.slices.clone()));
        }
        self.names().iter().for_each(|name| self.start_or_end_worker(name));
    }

    fn names(&self) -> Vec<ServiceName> {
        self.by_service.keys().cloned().collect()
    }

    fn start_or_end_worker(&mut self, name: &ServiceName) {
        let Some(entry) = self.by_service.get_mut(name) else { return };
        if entry.slices.is_empty() && !entry.intent.is_annotated() {
            // If a create was on its way, the watch will show it, and a new worker will delete it.
            entry.mailbox.close();
            self.by_service.remove(name);
        } else if !entry.has_worker && self.has_listed_services {
            self.new_workers.push((name.clone(), entry.mailbox.clone()));
            entry.has_worker = true;
        }
    }
}

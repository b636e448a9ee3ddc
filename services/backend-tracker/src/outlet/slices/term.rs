//! One spell as the writer: watches that start from fresh lists, and a worker for each Service
//! that is annotated or still has a slice of ours. Dropping it stops them all.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    mem, panic,
    sync::{Arc, Mutex},
};

use futures_util::future::select_all;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{core::v1::Service, discovery::v1::EndpointSlice},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{Config, Event},
};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    api::SliceApi,
    model::SliceName,
    service::Intent,
    wire::{self, MANAGED_BY_LABEL, MANAGER, ServiceName},
    worker::{Inbox, Seen, Surroundings, Worker},
    zones::Zones,
};
use crate::{
    kubernetes::{Recovery, follow},
    outlet::Hub,
};

pub(super) async fn run(
    api: Arc<SliceApi>,
    hub: &Hub,
    namespaces: &[Option<String>],
) -> Infallible {
    let (zones, (announce, mut zone_changes)) = (Zones::default(), watch::channel(()));
    let write = async {
        // A new writer must not strip the zones that the last one wrote.
        _ = zone_changes.changed().await;
        let around =
            Surroundings { api: api.clone(), hub: hub.clone(), zones: zones.clone(), zone_changes };
        let each = namespaces.iter().map(|namespace| Box::pin(dispatch(&around, namespace)));
        select_all(each.collect::<Vec<_>>()).await.0
    };
    tokio::select! {
        never = zones.follow(&api.server, &announce) => never,
        never = write => never,
    }
}

async fn dispatch(around: &Surroundings, namespace: &Option<String>) -> Infallible {
    let dispatcher = Mutex::new(Dispatcher::default());
    let lock = || readyline_serve::lock(&dispatcher);
    let has_slices = Notify::new();
    let ours = Config::default().labels(&format!("{MANAGED_BY_LABEL}={MANAGER}"));
    let slices = follow(&around.api.server, api_in(namespace), ours, Recovery::Resume, |event| {
        let Ok(event) = event else { return };
        if matches!(event, Event::InitDone) {
            has_slices.notify_one();
        }
        lock().handle_slice(event, around);
    });
    // Services are listed second, so that no listed slice is newer than what is known of its Service.
    let services = async {
        has_slices.notified().await;
        follow(
            &around.api.server,
            api_in(namespace),
            Config::default(),
            Recovery::Resume,
            |event| {
                event.into_iter().for_each(|event| lock().handle_service(event, around));
            },
        )
        .await
    };
    tokio::select! {
        never = slices => never,
        never = services => never,
    }
}

fn api_in<K>(namespace: &Option<String>) -> impl Fn(Client) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    move |client| match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    }
}

#[derive(Default)]
struct Dispatcher {
    by_service: HashMap<ServiceName, Entry>,
    workers: JoinSet<()>,
    /// Until both first lists are whole, a slice without a Service proves nothing.
    is_synced: bool,
    /// What the lists that are under way have shown so far.
    listed_services: HashSet<ServiceName>,
    listed_slices: HashMap<ServiceName, HashSet<SliceName>>,
}

#[derive(Default)]
struct Entry {
    inbox: Arc<Inbox>,
    slices: HashSet<SliceName>,
    has_worker: bool,
}

impl Dispatcher {
    fn handle_service(&mut self, event: Event<Service>, around: &Surroundings) {
        let name_of = |service: &Service| ServiceName {
            namespace: service.namespace().unwrap_or_default(),
            name: service.name_any(),
        };
        match event {
            Event::Init => self.listed_services.clear(),
            Event::InitApply(service) => {
                self.listed_services.insert(name_of(&service));
                self.set_intent(name_of(&service), Intent::of(service), around);
            }
            Event::Apply(service) => {
                self.set_intent(name_of(&service), Intent::of(service), around)
            }
            Event::Delete(service) => self.set_intent(name_of(&service), Intent::default(), around),
            Event::InitDone => {
                let listed = mem::take(&mut self.listed_services);
                self.is_synced = true;
                for name in self.names() {
                    if listed.contains(&name) {
                        self.settle(&name, around);
                    } else {
                        self.set_intent(name, Intent::default(), around);
                    }
                }
            }
        }
    }

    fn set_intent(&mut self, name: ServiceName, intent: Intent, around: &Surroundings) {
        if intent.is_annotated() || self.by_service.contains_key(&name) {
            let inbox = &self.by_service.entry(name.clone()).or_default().inbox;
            inbox.intent.send_if_modified(|known| mem::replace(known, intent) != *known);
            self.settle(&name, around);
        }
    }

    fn handle_slice(&mut self, event: Event<EndpointSlice>, around: &Surroundings) {
        let (is_listed, is_gone) =
            (matches!(event, Event::InitApply(_)), matches!(event, Event::Delete(_)));
        let slice = match event {
            Event::Init => return self.listed_slices.clear(),
            Event::InitDone => return self.finish_list_of_slices(around),
            Event::InitApply(slice) | Event::Apply(slice) | Event::Delete(slice) => slice,
        };
        let Some(service) = wire::service_of(&slice) else { return };
        let (name, uid) = (SliceName::from(slice.name_any()), slice.uid().unwrap_or_default());
        let entry = self.by_service.entry(service.clone()).or_default();
        match (!is_gone).then(|| wire::decode(&service, slice)).flatten() {
            Some(stored) => {
                if is_listed {
                    self.listed_slices.entry(service.clone()).or_default().insert(name.clone());
                }
                entry.slices.insert(name.clone());
                entry.inbox.post(|mail| _ = mail.slices.insert(name, Seen::Present(stored)));
            }
            None => {
                entry.slices.remove(&name);
                entry.inbox.post(|mail| _ = mail.slices.insert(name, Seen::Gone { uid }));
            }
        }
        self.settle(&service, around);
    }

    fn finish_list_of_slices(&mut self, around: &Surroundings) {
        let mut listed = mem::take(&mut self.listed_slices);
        for (name, entry) in &mut self.by_service {
            entry.slices = listed.remove(name).unwrap_or_default();
            entry.inbox.post(|mail| mail.listed = Some(entry.slices.clone()));
        }
        self.names().iter().for_each(|name| self.settle(name, around));
    }

    fn names(&self) -> Vec<ServiceName> {
        self.by_service.keys().cloned().collect()
    }

    /// Starts or ends a Service's worker.
    fn settle(&mut self, name: &ServiceName, around: &Surroundings) {
        let Some(entry) = self.by_service.get_mut(name) else { return };
        if entry.slices.is_empty() && !entry.inbox.intent.borrow().is_annotated() {
            // If a create was on its way, the watch will show it, and a new worker will delete it.
            entry.inbox.close();
            self.by_service.remove(name);
        } else if !entry.has_worker && self.is_synced {
            let worker = Worker::new(name.clone(), entry.inbox.clone(), around.clone());
            self.workers.spawn(worker.run());
            entry.has_worker = true;
        }
        while let Some(ended) = self.workers.try_join_next() {
            if let Some(payload) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                panic::resume_unwind(payload);
            }
        }
    }
}

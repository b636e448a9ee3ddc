//! The gRPC edge: reads requests, checks the caller's namespaces, runs the operation, and withholds
//! what the caller may not see.

use std::time::SystemTime;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use readyline_proto::v1::{self, EventBatch, Revision, event::Change, revision_state_server};
use readyline_serve::{Caller, DeclaredCidrs, Drain, Permits, Quota};
use tonic::{Request, Response, Status};

use crate::{
    backends,
    budget::Budget,
    error::Error,
    planner::Planner,
    revisions,
    rules::{
        Refusal,
        backend::{Declaration, Report},
        names::{self, Scope},
        revision,
        tokens::{PageRequest, Position, page_token},
    },
    startups,
    store::{Object, Store},
    trace_parents::TraceParents,
    watch::Watcher,
};

/// A stalled watch holds a batch, so this bounds memory. Watch and SyncTracker each have this many,
/// so that readers cannot keep a tracker out.
const MAX_WATCHES: usize = 256;

type Answer<T> = Result<Response<T>, Status>;
type Batches<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct Service {
    store: Store,
    planner: Planner,
    cidrs: DeclaredCidrs,
    budget: Budget,
    drain: Drain,
    trace_parents: TraceParents,
    reader_slots: Quota,
    tracker_slots: Quota,
}

impl Service {
    pub(crate) fn new(
        store: Store,
        planner: Planner,
        cidrs: DeclaredCidrs,
        budget: Budget,
        drain: Drain,
    ) -> Self {
        let slots = || Quota::new(MAX_WATCHES, "watches of this kind");
        Self {
            store,
            planner,
            cidrs,
            budget,
            drain,
            trace_parents: TraceParents::default(),
            reader_slots: slots(),
            tracker_slots: slots(),
        }
    }

    async fn get<T: Object>(&self, name: String) -> Result<T, Error> {
        Ok(self.store.get(&name).await?.ok_or(Refusal::NotFound(name))?)
    }

    async fn wait_for_room(&self) -> Result<(), Error> {
        Ok(self.budget.wait_for_room(&self.store).await?)
    }

    /// A page of objects, and the token of the next.
    async fn list<T: Object>(&self, request: PageRequest) -> Result<(Vec<T>, String), Error> {
        let page = self.store.page(&request, i64::MAX).await?;
        let token = page.continues_after.as_deref().map(page_token).unwrap_or_default();
        Ok((page.objects.into_iter().map(|(_, object)| object).collect(), token))
    }

    /// Starts a watch, in which `withhold` is applied to every revision.
    async fn batches<T: 'static>(
        &self,
        slot: Permits,
        scope: Scope,
        resume_token: &str,
        withhold: fn(&mut Revision),
        respond: fn(Option<EventBatch>) -> T,
    ) -> Result<Batches<T>, Error> {
        let resume = Position::from_token(resume_token)?;
        let watcher = Watcher::start(self.store.clone(), scope, resume).await?;
        let watch = (watcher, self.drain.clone(), slot);
        let batches = stream::try_unfold(watch, move |(mut watcher, drain, slot)| async move {
            let mut batch = tokio::select! {
                biased;
                () = drain.started() => Err(Error::Draining),
                batch = watcher.next_batch() => batch.map_err(Error::from),
            }?;
            for event in &mut batch.events {
                if let Some(Change::Revision(revision)) = &mut event.change {
                    withhold(revision);
                }
            }
            Ok(Some((respond(Some(batch)), (watcher, drain, slot))))
        });
        Ok(batches.boxed())
    }
}

/// Checks that `caller` holds the method's role where `name` lies, or else everywhere.
fn check(caller: &Caller, name: &str) -> Result<(), Status> {
    caller.check(names::namespace_of(name))
}

fn namespace_of(event: &v1::Event) -> Option<&str> {
    names::namespace_of(match event.change.as_ref()? {
        Change::Revision(revision) => &revision.name,
        Change::Backend(backend) => &backend.name,
        Change::DeletedRevision(name) | Change::DeletedBackend(name) => name,
    })
}

#[tonic::async_trait]
impl revision_state_server::RevisionState for Service {
    type WatchStream = Batches<v1::WatchResponse>;
    type SyncTrackerStream = Batches<v1::SyncTrackerResponse>;

    async fn register_revision(
        &self,
        request: Request<v1::RegisterRevisionRequest>,
    ) -> Answer<v1::RegisterRevisionResponse> {
        let caller = Caller::of(&request)?;
        let v1::RegisterRevisionRequest { files, options } = request.into_inner();
        if files.is_empty() {
            return Err(Refusal::invalid("files", "expected at least one file").into());
        }
        let options = options.unwrap_or_default();
        revision::check_options(&options)?;
        let compiled = self.planner.compile(files, options.clone()).await;
        let found = revision::from_manifests(compiled.map_err(Error::from)?, &options)?;
        for revision in found.iter().flat_map(|one| &one.revision) {
            check(&caller, &revision.name)?;
        }
        self.wait_for_room().await?;
        let now = SystemTime::now();
        self.trace_parents.note(&found, now);
        let mut registrations = revisions::register(&self.store, found, now).await?;
        registrations.iter_mut().flat_map(|one| &mut one.revision).for_each(Revision::redact);
        Ok(Response::new(v1::RegisterRevisionResponse { registrations }))
    }

    async fn get_revision(
        &self,
        request: Request<v1::GetRevisionRequest>,
    ) -> Answer<v1::GetRevisionResponse> {
        let name = names::revision(&request.get_ref().name)?;
        check(&Caller::of(&request)?, &name)?;
        let mut revision: Revision = self.get(name).await?;
        revision.redact();
        Ok(Response::new(v1::GetRevisionResponse { revision: Some(revision) }))
    }

    async fn list_revisions(
        &self,
        request: Request<v1::ListRevisionsRequest>,
    ) -> Answer<v1::ListRevisionsResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let page = PageRequest::read(&request.parent, request.page_size, &request.page_token)?;
        check(&caller, page.scope.start())?;
        let (mut revisions, next_page_token) = self.list(page).await?;
        revisions.iter_mut().for_each(Revision::redact);
        Ok(Response::new(v1::ListRevisionsResponse { revisions, next_page_token }))
    }

    async fn delete_revision(
        &self,
        request: Request<v1::DeleteRevisionRequest>,
    ) -> Answer<v1::DeleteRevisionResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let name = names::revision(&request.name)?;
        check(&caller, &name)?;
        revisions::delete(&self.store, name, request.force).await?;
        Ok(Response::new(v1::DeleteRevisionResponse {}))
    }

    async fn declare_backend(
        &self,
        request: Request<v1::DeclareBackendRequest>,
    ) -> Answer<v1::DeclareBackendResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let declaration = Declaration::read(request, &self.cidrs)?;
        caller.check(Some(declaration.workload.namespace()))?;
        let backend = backends::declare(&self.store, declaration, SystemTime::now()).await?;
        Ok(Response::new(v1::DeclareBackendResponse { backend: Some(backend) }))
    }

    async fn get_declared_backend(
        &self,
        request: Request<v1::GetDeclaredBackendRequest>,
    ) -> Answer<v1::GetDeclaredBackendResponse> {
        let (_, name) = names::backend(&request.get_ref().name)?;
        check(&Caller::of(&request)?, &name)?;
        Ok(Response::new(v1::GetDeclaredBackendResponse { backend: Some(self.get(name).await?) }))
    }

    async fn list_declared_backends(
        &self,
        request: Request<v1::ListDeclaredBackendsRequest>,
    ) -> Answer<v1::ListDeclaredBackendsResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let page = PageRequest::read(&request.parent, request.page_size, &request.page_token)?;
        check(&caller, page.scope.start())?;
        let (backends, next_page_token) = self.list(page).await?;
        Ok(Response::new(v1::ListDeclaredBackendsResponse { backends, next_page_token }))
    }

    async fn report_gate(
        &self,
        request: Request<v1::ReportGateRequest>,
    ) -> Answer<v1::ReportGateResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let report = Report::read(request)?;
        caller.check(Some(report.workload.namespace()))?;
        let backend = backends::report(&self.store, report, SystemTime::now()).await?;
        Ok(Response::new(v1::ReportGateResponse { backend: Some(backend) }))
    }

    async fn delete_declared_backend(
        &self,
        request: Request<v1::DeleteDeclaredBackendRequest>,
    ) -> Answer<v1::DeleteDeclaredBackendResponse> {
        let (_, name) = names::backend(&request.get_ref().name)?;
        check(&Caller::of(&request)?, &name)?;
        backends::delete(&self.store, name).await?;
        Ok(Response::new(v1::DeleteDeclaredBackendResponse {}))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Answer<Self::WatchStream> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let scope = Scope::of_namespace(&request.namespace)?;
        check(&caller, scope.start())?;
        let batches = self.batches(
            self.reader_slots.take(&caller, 1)?,
            scope,
            &request.resume_token,
            Revision::redact,
            |batch| v1::WatchResponse { batch },
        );
        Ok(Response::new(batches.await?))
    }

    async fn sync_tracker(
        &self,
        request: Request<v1::SyncTrackerRequest>,
    ) -> Answer<Self::SyncTrackerStream> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let namespaces = names::namespaces(request.namespaces)?;
        if namespaces.is_empty() {
            caller.check(None)?;
        }
        namespaces.iter().try_for_each(|namespace| caller.check(Some(namespace)))?;
        let batches = self.batches(
            self.tracker_slots.take(&caller, 1)?,
            Scope::everything(),
            &request.resume_token,
            |revision| revision.model = None,
            |batch| v1::SyncTrackerResponse { batch, ..Default::default() },
        );
        let narrow = move |mut response: v1::SyncTrackerResponse| {
            if let Some(batch) = response.batch.as_mut().filter(|_| !namespaces.is_empty()) {
                batch.events.retain(|event| {
                    namespace_of(event).is_some_and(|found| namespaces.contains(found))
                });
            }
            response
        };
        let trace_parents = self.trace_parents.clone();
        Ok(Response::new(
            batches.await?.map_ok(move |message| trace_parents.attach(narrow(message))).boxed(),
        ))
    }

    async fn register_pod_revision(
        &self,
        request: Request<v1::RegisterPodRevisionRequest>,
    ) -> Answer<v1::RegisterPodRevisionResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let workload = names::parent(&request.parent)?;
        caller.check(Some(workload.namespace()))?;
        let compiled = self.planner.compile_pod(request.pod_json).await;
        let found = revision::from_pod(&workload, compiled.map_err(Error::from)?)?;
        self.wait_for_room().await?;
        let revision = revisions::register_pod(&self.store, found, SystemTime::now()).await?;
        Ok(Response::new(v1::RegisterPodRevisionResponse { revision: Some(revision) }))
    }

    async fn list_startups(
        &self,
        request: Request<v1::ListStartupsRequest>,
    ) -> Answer<v1::ListStartupsResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let page = PageRequest::read(&request.parent, request.page_size, &request.page_token)?;
        check(&caller, page.scope.start())?;
        let (startups, next_page_token) = self.list(page).await?;
        Ok(Response::new(v1::ListStartupsResponse { startups, next_page_token }))
    }

    async fn record_startups(
        &self,
        request: Request<v1::RecordStartupsRequest>,
    ) -> Answer<v1::RecordStartupsResponse> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        request.startups.iter().try_for_each(|startup| check(&caller, &startup.name))?;
        self.wait_for_room().await?;
        startups::record(&self.store, request.startups).await?;
        Ok(Response::new(v1::RecordStartupsResponse {}))
    }
}

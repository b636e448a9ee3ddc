//! The service as a whole: opening it, serving it and maintaining it.

use std::time::SystemTime;

use readyline_proto::{
    limits,
    v1::{revision_state_server::RevisionStateServer, start_times_server::StartTimesServer},
};
use readyline_serve::{Channel, DeclaredCidrs, Health, Server, error_chain};

use crate::{
    budget::Budget,
    grpc, maintain,
    options::StoreOptions,
    planner::Planner,
    start_times::StartTimesService,
    store::{OpenError, Store},
};

/// The service, with its store open.
#[derive(Clone, Debug)]
pub struct RevisionState {
    store: Store,
    planner: Planner,
    cidrs: DeclaredCidrs,
    budget: Budget,
}

impl RevisionState {
    /// Opens the store, and removes what expired while it was closed. The planner is not called.
    pub async fn open(
        options: &StoreOptions,
        planner: Channel,
        cidrs: DeclaredCidrs,
    ) -> Result<Self, OpenError> {
        let location = options.location()?;
        let store = Store::open(&location).await?;
        let cleaned = maintain::clean_up(&store, SystemTime::now()).await;
        cleaned.map_err(|error| OpenError::at(&location, error))?;
        Ok(Self { store, planner: Planner::new(planner), cidrs, budget: options.budget() })
    }

    /// Serves `readyline.v1.RevisionState` and `readyline.v1.StartTimes` on `server`.
    pub fn add_to(&self, server: &mut Server) {
        let Self { store, planner, cidrs, budget } = self.clone();
        server.add(StartTimesServer::new(StartTimesService(store.clone())));
        let service = grpc::Service::new(store, planner, cidrs, budget, server.drain().clone());
        server.add(
            RevisionStateServer::new(service)
                .max_decoding_message_size(limits::MANIFEST_REQUEST_BYTES),
        );
    }

    /// Keeps `health` not ready while the database does not answer, so that calls go to a replica
    /// that still reaches it. Never returns.
    pub async fn report_to(&self, health: Health) {
        let mut reachability = self.store.reachability();
        while reachability.wait_for(|is_reachable| !is_reachable).await.is_ok() {
            let _pending = health.pending("the database");
            _ = reachability.wait_for(|is_reachable| *is_reachable).await;
        }
    }

    /// Follows other replicas' writes, compiles plans again, removes what expires and keeps the
    /// store within its budget. Never returns. Registrations wait for it, so it must run.
    pub async fn maintain(&self) {
        tokio::join!(
            self.store.follow_replicas(),
            maintain::keep_plans_current(&self.store, &self.planner, self.budget),
            maintain::keep_expiring(&self.store),
            maintain::keep_compacting(&self.store),
            maintain::keep_within(self.budget, &self.store),
        );
    }

    /// Call this once the server has drained, so that a SQLite file holds everything by itself.
    /// Nothing is lost if that fails, so it is only logged.
    pub async fn close(&self) {
        if let Err(error) = self.store.close().await {
            let cause = error_chain(&error);
            tracing::warn!(
                "the latest writes are still in the -wal file beside the database: {cause}"
            );
        }
    }
}

//! One write transaction. Every method that changes a watched object also logs the change.

use std::time::SystemTime;

use prost::Message;
use readyline_proto::{
    WorkloadName,
    time::from_timestamp,
    v1::{DeclaredBackend, Event, Revision, RevisionOrigin, Startup, event::Change},
};
use sqlx::{Sqlite, SqlitePool, Transaction};
use uuid::Uuid;

use super::{Object, StoreError, Watched, read, to_millis};

/// How much housekeeping one transaction does, so that callers' writes get their turns.
const CHUNK: i64 = 256;

/// An open transaction, during which nothing else writes.
pub(crate) struct Write {
    transaction: Transaction<'static, Sqlite>,
    head: i64,
    dirty: bool,
    sets_expiry: bool,
}

impl Write {
    pub(super) async fn begin(writer: &SqlitePool) -> Result<Self, StoreError> {
        let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
        let head = sqlx::query_scalar("UPDATE head SET sequence = sequence RETURNING sequence")
            .fetch_one(&mut *transaction)
            .await?;
        Ok(Self { transaction, head, dirty: false, sets_expiry: false })
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.dirty
    }

    pub(super) fn sets_expiry(&self) -> bool {
        self.sets_expiry
    }

    /// Returns the sequence of the latest change.
    pub(super) async fn commit(mut self) -> Result<i64, StoreError> {
        let query = sqlx::query("UPDATE head SET sequence = $1").bind(self.head);
        query.execute(&mut *self.transaction).await?;
        self.transaction.commit().await?;
        Ok(self.head)
    }

    pub(super) async fn roll_back(self) {
        // Nothing is committed either way, and the caller has its own outcome to report.
        _ = self.transaction.rollback().await;
    }

    pub(crate) async fn get<T: Object>(&mut self, name: &str) -> Result<Option<T>, StoreError> {
        read::get(&mut *self.transaction, name).await
    }

    /// The name of the latest revision from `origin` of `workload`, which is `NAMESPACE/NAME`.
    pub(crate) async fn latest_revision(
        &mut self,
        workload: &str,
        origin: RevisionOrigin,
    ) -> Result<Option<String>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT name FROM revisions WHERE workload = $1 AND origin = $2
             ORDER BY register_sequence DESC LIMIT 1",
        );
        let query = query.bind(workload).bind(i32::from(origin));
        Ok(query.fetch_optional(&mut *self.transaction).await?)
    }

    /// The names of the backends that run the revision called `name`.
    pub(crate) async fn backends_of(&mut self, name: &str) -> Result<Vec<String>, StoreError> {
        let query =
            sqlx::query_scalar("SELECT name FROM backends WHERE revision = $1 ORDER BY name");
        Ok(query.bind(name).fetch_all(&mut *self.transaction).await?)
    }

    /// Stores `revision` as its workload's latest.
    pub(crate) async fn put_latest_revision(
        &mut self,
        revision: &Revision,
    ) -> Result<(), StoreError> {
        let sequence = self.log(&revision.name, revision.clone().into_change()).await?;
        sqlx::query(
            "INSERT INTO revisions
                (name, workload, origin, planner_version, sequence, register_sequence, body)
             VALUES ($1, $2, $3, $4, $5, $5, $6)
             ON CONFLICT (name) DO UPDATE
             SET planner_version = $4, sequence = $5, register_sequence = $5, body = $6",
        )
        .bind(&revision.name)
        .bind(&revision.workload)
        .bind(revision.origin)
        .bind(&revision.planner_version)
        .bind(sequence)
        .bind(revision.encode_to_vec())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Replaces a stored revision, which keeps its place among its workload's.
    pub(crate) async fn update_revision(&mut self, revision: &Revision) -> Result<(), StoreError> {
        let sequence = self.log(&revision.name, revision.clone().into_change()).await?;
        sqlx::query(
            "UPDATE revisions SET planner_version = $2, sequence = $3, body = $4 WHERE name = $1",
        )
        .bind(&revision.name)
        .bind(&revision.planner_version)
        .bind(sequence)
        .bind(revision.encode_to_vec())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Sets when a revision expires. Watchers do not see that time, so nothing is logged.
    pub(crate) async fn expire_revision_at(
        &mut self,
        name: &str,
        time: SystemTime,
    ) -> Result<(), StoreError> {
        let query = sqlx::query("UPDATE revisions SET expire_time = $2 WHERE name = $1");
        query.bind(name).bind(to_millis(time)).execute(&mut *self.transaction).await?;
        (self.dirty, self.sets_expiry) = (true, true);
        Ok(())
    }

    pub(crate) async fn put_backend(
        &mut self,
        workload: &WorkloadName,
        backend: &DeclaredBackend,
    ) -> Result<(), StoreError> {
        let sequence = self.log(&backend.name, backend.clone().into_change()).await?;
        let expire_time = backend.expire_time.as_ref().and_then(from_timestamp);
        self.sets_expiry |= expire_time.is_some();
        sqlx::query(
            "INSERT INTO backends (name, revision, sequence, expire_time, body)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE
             SET revision = $2, sequence = $3, expire_time = $4, body = $5",
        )
        .bind(&backend.name)
        .bind(workload.revision_name(&backend.revision_id))
        .bind(sequence)
        .bind(expire_time.map(to_millis))
        .bind(backend.encode_to_vec())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Stores `startup` unless it is there or `revision` is not, and keeps the latest `kept`.
    pub(crate) async fn add_startup(
        &mut self,
        revision: &str,
        startup: &Startup,
        kept: i64,
    ) -> Result<(), StoreError> {
        let start_time = startup.start_time.as_ref().and_then(from_timestamp);
        let added = sqlx::query(
            "INSERT INTO startups (name, revision, start_time, body)
             SELECT $1, name, $3, $4 FROM revisions WHERE name = $2
             ON CONFLICT (name) DO NOTHING",
        )
        .bind(&startup.name)
        .bind(revision)
        .bind(start_time.map_or(0, to_millis))
        .bind(startup.encode_to_vec())
        .execute(&mut *self.transaction)
        .await?;
        if added.rows_affected() > 0 {
            self.dirty = true;
            let oldest = sqlx::query(
                "DELETE FROM startups WHERE name IN (SELECT name FROM startups WHERE revision = $1
                    ORDER BY start_time DESC LIMIT 1 OFFSET $2)",
            );
            oldest.bind(revision).bind(kept).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    /// Returns whether there was such a revision. Its start-ups go with it. It must have no backends.
    pub(crate) async fn delete_revision(&mut self, name: &str) -> Result<bool, StoreError> {
        self.delete("DELETE FROM revisions WHERE name = $1", name, Change::DeletedRevision).await
    }

    /// Returns whether there was such a backend.
    pub(crate) async fn delete_backend(&mut self, name: &str) -> Result<bool, StoreError> {
        self.delete("DELETE FROM backends WHERE name = $1", name, Change::DeletedBackend).await
    }

    /// Deletes some of what has expired by `now`, and returns the names.
    pub(crate) async fn delete_expired(
        &mut self,
        now: SystemTime,
    ) -> Result<Vec<String>, StoreError> {
        let backends =
            "SELECT name FROM backends WHERE expire_time <= $1 ORDER BY expire_time LIMIT $2";
        let backends = self.expired(backends, now).await?;
        for name in &backends {
            self.delete_backend(name).await?;
        }
        // Only Pods' revisions expire, and no backend is ever declared on one.
        let revisions =
            "SELECT name FROM revisions WHERE expire_time <= $1 ORDER BY expire_time LIMIT $2";
        let revisions = self.expired(revisions, now).await?;
        for name in &revisions {
            self.delete_revision(name).await?;
        }
        Ok([backends, revisions].concat())
    }

    /// Drops the oldest of the changes before `sequence`. Returns whether there were any.
    pub(crate) async fn drop_changes_before(&mut self, sequence: i64) -> Result<bool, StoreError> {
        let query = sqlx::query(
            "DELETE FROM changes WHERE sequence IN
                (SELECT sequence FROM changes WHERE sequence < $1 ORDER BY sequence LIMIT $2)",
        );
        let done = query.bind(sequence).bind(CHUNK).execute(&mut *self.transaction).await?;
        let dropped = done.rows_affected() > 0;
        self.dirty |= dropped;
        Ok(dropped)
    }

    async fn expired(
        &mut self,
        sql: &'static str,
        now: SystemTime,
    ) -> Result<Vec<String>, StoreError> {
        let query = sqlx::query_scalar(sql).bind(to_millis(now)).bind(CHUNK);
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn delete(
        &mut self,
        sql: &'static str,
        name: &str,
        change: fn(String) -> Change,
    ) -> Result<bool, StoreError> {
        let done = sqlx::query(sql).bind(name).execute(&mut *self.transaction).await?;
        let existed = done.rows_affected() > 0;
        if existed {
            self.log(name, change(name.to_owned())).await?;
        }
        Ok(existed)
    }

    /// Adds `change` to the log, and returns its sequence.
    async fn log(&mut self, name: &str, change: Change) -> Result<i64, StoreError> {
        self.head += 1;
        self.dirty = true;
        sqlx::query("INSERT INTO changes (sequence, nonce, name, event) VALUES ($1, $2, $3, $4)")
            .bind(self.head)
            .bind(Uuid::new_v4().as_u64_pair().1.cast_signed())
            .bind(name)
            .bind(Event { sequence: self.head, change: Some(change) }.encode_to_vec())
            .execute(&mut *self.transaction)
            .await?;
        Ok(self.head)
    }
}

//! One write transaction. Every method that changes a watched object also logs the change.

use std::time::SystemTime;

use prost::Message;
use readyline_proto::{
    WorkloadName,
    time::from_timestamp,
    v1::{DeclaredBackend, Event, Revision, RevisionOrigin, Startup, event::Change},
};
use uuid::Uuid;

use super::{
    database::{Connection, Database},
    error::StoreError,
    object::{self, Object, Watched},
    size::row_bytes,
    statement::{Statement, statement},
    time::to_millis,
};
use crate::rules::samples::StartSamples;

/// How much housekeeping one transaction does, so that callers' writes get their turns.
const CHUNK: i64 = 256;
/// Fewer, since each revision can take a hundred start-ups with it.
const EVICTION_CHUNK: i64 = 32;

/// An open transaction, during which nothing else writes, in any replica.
pub(crate) struct Write {
    transaction: Connection,
    head: i64,
    dirty: bool,
    sets_expiry: bool,
    added_bytes: u64,
}

impl Write {
    pub(super) async fn begin(database: &Database) -> Result<Self, StoreError> {
        let mut transaction = database.begin().await?;
        // This row stays locked until the commit can be seen. Numbers from a database sequence
        // would not do: a later one could commit first, and a watcher would pass the earlier by.
        let lock = statement("UPDATE head SET sequence = sequence WHERE id = 1 RETURNING sequence");
        let (head,) = lock.one(&mut transaction).await?;
        Ok(Self { transaction, head, dirty: false, sets_expiry: false, added_bytes: 0 })
    }

    /// The sequence of the latest change.
    pub(crate) fn head(&self) -> i64 {
        self.head
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.dirty
    }

    pub(super) fn sets_expiry(&self) -> bool {
        self.sets_expiry
    }

    /// How much it has added of what counts towards the budget. Nothing is taken off for what it
    /// replaced or deleted.
    pub(super) fn added_bytes(&self) -> u64 {
        self.added_bytes
    }

    /// Returns the sequence of the latest change.
    pub(super) async fn commit(mut self) -> Result<i64, StoreError> {
        let query = statement("UPDATE head SET sequence = $1 WHERE id = 1").bind(self.head);
        query.execute(&mut self.transaction).await?;
        self.transaction.commit().await?;
        Ok(self.head)
    }

    pub(super) async fn roll_back(self) {
        self.transaction.roll_back().await;
    }

    pub(crate) async fn get<T: Object>(&mut self, name: &str) -> Result<Option<T>, StoreError> {
        object::get(&mut self.transaction, name).await
    }

    /// The name of the latest revision from `origin` of `workload`, which is `NAMESPACE/NAME`.
    pub(crate) async fn latest_revision(
        &mut self,
        workload: &str,
        origin: RevisionOrigin,
    ) -> Result<Option<String>, StoreError> {
        let query = statement(
            "SELECT name FROM revisions WHERE workload = $1 AND origin = $2
             ORDER BY register_sequence DESC LIMIT 1",
        );
        let query = query.bind(workload).bind(i64::from(i32::from(origin)));
        Ok(self.names(query).await?.pop())
    }

    /// The names of the backends that run the revision called `name`.
    pub(crate) async fn backends_of(&mut self, name: &str) -> Result<Vec<String>, StoreError> {
        let query = statement("SELECT name FROM backends WHERE revision = $1 ORDER BY name");
        self.names(query.bind(name)).await
    }

    /// Stores `revision` as its workload's latest.
    pub(crate) async fn put_latest_revision(
        &mut self,
        revision: &Revision,
    ) -> Result<(), StoreError> {
        let sequence = self.log_revision(revision).await?;
        statement(
            "INSERT INTO revisions
                (name, workload, origin, planner_version, sequence, register_sequence, body)
             VALUES ($1, $2, $3, $4, $5, $5, $6)
             ON CONFLICT (name) DO UPDATE
             SET planner_version = $4, sequence = $5, register_sequence = $5, body = $6",
        )
        .bind(&revision.name)
        .bind(&revision.workload)
        .bind(i64::from(revision.origin))
        .bind(&revision.planner_version)
        .bind(sequence)
        .bind(revision.encode_to_vec())
        .execute(&mut self.transaction)
        .await?;
        Ok(())
    }

    /// Replaces a stored revision, which keeps its place among its workload's.
    pub(crate) async fn update_revision(&mut self, revision: &Revision) -> Result<(), StoreError> {
        let sequence = self.log_revision(revision).await?;
        statement(
            "UPDATE revisions SET planner_version = $2, sequence = $3, body = $4 WHERE name = $1",
        )
        .bind(&revision.name)
        .bind(&revision.planner_version)
        .bind(sequence)
        .bind(revision.encode_to_vec())
        .execute(&mut self.transaction)
        .await?;
        Ok(())
    }

    /// Sets when a revision expires. Watchers do not see that time, so nothing is logged.
    pub(crate) async fn expire_revision_at(
        &mut self,
        name: &str,
        time: SystemTime,
    ) -> Result<(), StoreError> {
        let query = statement("UPDATE revisions SET expire_time = $2 WHERE name = $1");
        query.bind(name).bind(to_millis(time)).execute(&mut self.transaction).await?;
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
        statement(
            "INSERT INTO backends (name, revision, sequence, expire_time, body)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE
             SET revision = $2, sequence = $3, expire_time = $4, body = $5",
        )
        .bind(&backend.name)
        .bind(&workload.revision_name(&backend.revision_id))
        .bind(sequence)
        .bind(expire_time.map(to_millis))
        .bind(backend.encode_to_vec())
        .execute(&mut self.transaction)
        .await?;
        Ok(())
    }

    /// Stores `startup` unless it is there or `revision` is not, and keeps the latest `kept`.
    /// Returns whether it was stored.
    pub(crate) async fn add_startup(
        &mut self,
        revision: &str,
        startup: &Startup,
        kept: i64,
    ) -> Result<bool, StoreError> {
        let start_time = startup.start_time.as_ref().and_then(from_timestamp);
        let added = statement(
            "INSERT INTO startups (name, revision, start_time, body)
             SELECT $1, name, $3, $4 FROM revisions WHERE name = $2
             ON CONFLICT (name) DO NOTHING",
        )
        .bind(&startup.name)
        .bind(revision)
        .bind(start_time.map_or(0, to_millis))
        .bind(startup.encode_to_vec())
        .execute(&mut self.transaction)
        .await?;
        if added > 0 {
            self.dirty = true;
            self.added_bytes += row_bytes(&startup.name, startup.encoded_len());
            let oldest = statement(
                "DELETE FROM startups WHERE name = (SELECT name FROM startups WHERE revision = $1
                    ORDER BY start_time DESC LIMIT 1 OFFSET $2)",
            );
            oldest.bind(revision).bind(kept).execute(&mut self.transaction).await?;
        }
        Ok(added > 0)
    }

    /// Stores `samples` as `name`, where they took `old_length` bytes. Their `revision`, which must
    /// exist, keeps those of its latest `kept` Pod templates.
    pub(crate) async fn put_samples(
        &mut self,
        (name, revision): (&str, &str),
        samples: &StartSamples,
        old_length: Option<usize>,
        kept: i64,
    ) -> Result<(), StoreError> {
        statement(
            "INSERT INTO start_samples (name, revision, latest_time, body) VALUES ($1, $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET latest_time = $3, body = $4",
        )
        .bind(name)
        .bind(revision)
        .bind(samples.latest_time())
        .bind(samples.encode_to_vec())
        .execute(&mut self.transaction)
        .await?;
        let old_bytes = old_length.map_or(0, |length| row_bytes(name, length));
        self.added_bytes += row_bytes(name, samples.encoded_len()).saturating_sub(old_bytes);
        self.dirty = true;
        if old_length.is_none() {
            let oldest = statement(
                "DELETE FROM start_samples WHERE name = (SELECT name FROM start_samples
                    WHERE revision = $1 ORDER BY latest_time DESC LIMIT 1 OFFSET $2)",
            );
            oldest.bind(revision).bind(kept).execute(&mut self.transaction).await?;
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

    /// Deletes the least recently registered of Pods' revisions, until that frees `wanted` bytes or
    /// one transaction has done enough. Returns the bytes of each, with its start-ups.
    pub(crate) async fn evict_pod_revisions(
        &mut self,
        wanted: u64,
    ) -> Result<Vec<u64>, StoreError> {
        let oldest = statement(
            "SELECT name, CAST(length(body) AS BIGINT) FROM revisions
             WHERE expire_time >= 0 ORDER BY expire_time LIMIT $1",
        );
        let oldest: Vec<(String, i64)> =
            oldest.bind(EVICTION_CHUNK).all(&mut self.transaction).await?;
        let mut sizes = Vec::new();
        for (name, length) in oldest {
            let mut history: u64 = 0;
            for sql in [
                "SELECT name, CAST(length(body) AS BIGINT) FROM startups WHERE revision = $1",
                "SELECT name, CAST(length(body) AS BIGINT) FROM start_samples WHERE revision = $1",
            ] {
                let rows: Vec<(String, i64)> =
                    statement(sql).bind(&name).all(&mut self.transaction).await?;
                history += rows.iter().map(|(name, length)| row_bytes(name, *length)).sum::<u64>();
            }
            self.delete_revision(&name).await?;
            sizes.push(row_bytes(&name, length) + history);
            if sizes.iter().sum::<u64>() >= wanted {
                break;
            }
        }
        Ok(sizes)
    }

    /// Drops the oldest of the changes before `sequence`. Returns whether there were any.
    pub(crate) async fn drop_changes_before(&mut self, sequence: i64) -> Result<bool, StoreError> {
        let oldest = statement("SELECT sequence FROM changes ORDER BY 1 LIMIT 1");
        let (oldest,): (i64,) = oldest.one(&mut self.transaction).await?;
        let end = sequence.min(oldest + CHUNK);
        let query = statement("DELETE FROM changes WHERE sequence < $1").bind(end);
        let dropped = query.execute(&mut self.transaction).await? > 0;
        self.dirty |= dropped;
        Ok(dropped)
    }

    async fn expired(
        &mut self,
        sql: &'static str,
        now: SystemTime,
    ) -> Result<Vec<String>, StoreError> {
        self.names(statement(sql).bind(to_millis(now)).bind(CHUNK)).await
    }

    async fn names(&mut self, query: Statement) -> Result<Vec<String>, StoreError> {
        let rows: Vec<(String,)> = query.all(&mut self.transaction).await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }

    async fn delete(
        &mut self,
        sql: &'static str,
        name: &str,
        change: fn(String) -> Change,
    ) -> Result<bool, StoreError> {
        let done = statement(sql).bind(name).execute(&mut self.transaction).await?;
        let existed = done > 0;
        if existed {
            self.log(name, change(name.to_owned())).await?;
        }
        Ok(existed)
    }

    async fn log_revision(&mut self, revision: &Revision) -> Result<i64, StoreError> {
        if revision.origin() == RevisionOrigin::Pod {
            self.added_bytes += row_bytes(&revision.name, revision.encoded_len());
        }
        self.log(&revision.name, revision.clone().into_change()).await
    }

    /// Adds `change` to the log, and returns its sequence.
    async fn log(&mut self, name: &str, change: Change) -> Result<i64, StoreError> {
        self.head += 1;
        self.dirty = true;
        let event = Event { sequence: self.head, change: Some(change) }.encode_to_vec();
        self.added_bytes += row_bytes(name, event.len());
        statement("INSERT INTO changes (sequence, nonce, name, event) VALUES ($1, $2, $3, $4)")
            .bind(self.head)
            .bind(Uuid::new_v4().as_u64_pair().1.cast_signed())
            .bind(name)
            .bind(event)
            .execute(&mut self.transaction)
            .await?;
        Ok(self.head)
    }
}

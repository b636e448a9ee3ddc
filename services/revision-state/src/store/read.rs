//! Reads objects and the log.

use std::time::SystemTime;

use futures_util::{TryStreamExt, stream::BoxStream};
use prost::Message;
use readyline_proto::v1::{DeclaredBackend, Event, Revision, Startup, event::Change};
use sqlx::{SqliteExecutor, SqlitePool};

use super::{Store, StoreError, from_millis};
use crate::rules::{
    names::Scope,
    tokens::{PageRequest, Position},
};

/// A page ends with the object that takes it past this, far below gRPC's usual 4 MiB.
const PAGE_BYTES: usize = 512 << 10;

/// Something stored by name.
pub(crate) trait Object: Message + Default {
    /// Selects the body by name.
    const GET: &str;
    /// Selects a range of names, without what changed after a sequence.
    const PAGE: &str;

    fn name(&self) -> &str;
}

/// An object whose changes watchers hear of.
pub(crate) trait Watched: Object {
    fn into_change(self) -> Change;
}

impl Object for Revision {
    const GET: &str = "SELECT body FROM revisions WHERE name = $1";
    const PAGE: &str = "SELECT sequence, body FROM revisions
        WHERE name > $1 AND name < $2 AND sequence <= $3 ORDER BY name LIMIT $4";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Watched for Revision {
    fn into_change(self) -> Change {
        Change::Revision(self)
    }
}

impl Object for DeclaredBackend {
    const GET: &str = "SELECT body FROM backends WHERE name = $1";
    const PAGE: &str = "SELECT sequence, body FROM backends
        WHERE name > $1 AND name < $2 AND sequence <= $3 ORDER BY name LIMIT $4";

    fn name(&self) -> &str {
        &self.name
    }
}

impl Watched for DeclaredBackend {
    fn into_change(self) -> Change {
        Change::Backend(self)
    }
}

/// Start-ups are outside the history, so all count as older than any change.
impl Object for Startup {
    const GET: &str = "SELECT body FROM startups WHERE name = $1";
    const PAGE: &str = "SELECT 0, body FROM startups
        WHERE name > $1 AND name < $2 AND 0 <= $3 ORDER BY name LIMIT $4";

    fn name(&self) -> &str {
        &self.name
    }
}

/// Some objects in the order of their names.
#[derive(Debug)]
pub(crate) struct Page<T> {
    /// Each with the sequence of its latest change.
    pub(crate) objects: Vec<(i64, T)>,
    /// The last one's name, if more follow.
    pub(crate) continues_after: Option<String>,
}

/// Consecutive changes.
#[derive(Debug)]
pub(crate) struct Changes {
    /// Those that were in scope.
    pub(crate) events: Vec<Event>,
    /// The last change read, in scope or not.
    pub(crate) end: Position,
    pub(crate) reached_head: bool,
}

impl Store {
    fn readers(&self) -> &SqlitePool {
        &self.0.database.readers
    }

    pub(crate) async fn get<T: Object>(&self, name: &str) -> Result<Option<T>, StoreError> {
        get(self.readers(), name).await
    }

    /// A page of the objects that have not changed since the change `up_to`.
    pub(crate) async fn page<T: Object>(
        &self,
        request: &PageRequest,
        up_to: i64,
    ) -> Result<Page<T>, StoreError> {
        let query = sqlx::query_as(T::PAGE).bind(&request.after).bind(request.scope.end());
        let rows = query.bind(up_to).bind(one_more(request.size)).fetch(self.readers());
        take_page(rows, request.size).await
    }

    /// A page of the revisions that a planner other than `version` compiled.
    pub(crate) async fn compiled_by_others(
        &self,
        version: &str,
        after: &str,
        size: usize,
    ) -> Result<Page<Revision>, StoreError> {
        let query = sqlx::query_as(
            "SELECT sequence, body FROM revisions
             WHERE name > $1 AND planner_version <> $2 ORDER BY name LIMIT $3",
        );
        let rows = query.bind(after).bind(version).bind(one_more(size)).fetch(self.readers());
        take_page(rows, size).await
    }

    /// Whether `version` compiled every plan. Two look-ups in an index, however many there are.
    pub(crate) async fn all_compiled_by(&self, version: &str) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT NOT EXISTS (SELECT 1 FROM revisions WHERE planner_version < $1)
                AND NOT EXISTS (SELECT 1 FROM revisions WHERE planner_version > $1)",
        );
        Ok(query.bind(version).fetch_one(self.readers()).await?)
    }

    /// When something next expires.
    pub(crate) async fn next_expiry(&self) -> Result<Option<SystemTime>, StoreError> {
        let query = sqlx::query_scalar::<_, Option<i64>>(
            "SELECT min(soonest) FROM (
                SELECT min(expire_time) AS soonest FROM backends WHERE expire_time IS NOT NULL
                UNION ALL
                SELECT min(expire_time) FROM revisions WHERE expire_time IS NOT NULL
             ) AS each_table",
        );
        Ok(query.fetch_one(self.readers()).await?.map(from_millis))
    }

    /// The latest change.
    pub(crate) async fn head(&self) -> Result<Position, StoreError> {
        let query =
            sqlx::query_as("SELECT sequence, nonce FROM changes ORDER BY sequence DESC LIMIT 1");
        let (sequence, nonce) = query.fetch_one(self.readers()).await?;
        Ok(Position { sequence, nonce })
    }

    /// Up to `size` of the changes that follow `after`, if this history still has that position.
    pub(crate) async fn changes(
        &self,
        after: Position,
        scope: &Scope,
        size: usize,
    ) -> Result<Changes, StoreError> {
        // Reading the position's own row in the same statement proves that no gap follows it.
        let mut rows = sqlx::query_as::<_, (i64, i64, Option<Vec<u8>>)>(
            "SELECT sequence, nonce,
                CASE WHEN sequence > $1 AND name > $2 AND name < $3 THEN event END
             FROM changes WHERE sequence >= $1 ORDER BY sequence LIMIT $4",
        )
        .bind(after.sequence)
        .bind(scope.start())
        .bind(scope.end())
        .bind(one_more(size + 1))
        .fetch(self.readers());
        let first = rows.try_next().await?.map(|(sequence, nonce, _)| Position { sequence, nonce });
        if first != Some(after) {
            return Err(StoreError::HistoryGone);
        }

        let mut changes = Changes { events: Vec::new(), end: after, reached_head: true };
        let (mut count, mut bytes) = (0, 0);
        while let Some((sequence, nonce, event)) = rows.try_next().await? {
            if count == size || bytes >= PAGE_BYTES {
                changes.reached_head = false;
                break;
            }
            count += 1;
            changes.end = Position { sequence, nonce };
            if let Some(event) = event {
                bytes += event.len();
                changes.events.push(Event::decode(event.as_slice())?);
            }
        }
        Ok(changes)
    }
}

pub(super) async fn get<T: Object>(
    executor: impl SqliteExecutor<'_>,
    name: &str,
) -> Result<Option<T>, StoreError> {
    let body: Option<Vec<u8>> =
        sqlx::query_scalar(T::GET).bind(name).fetch_optional(executor).await?;
    Ok(body.map(|body| T::decode(body.as_slice())).transpose()?)
}

/// The row after a page shows whether the page is the last.
fn one_more(size: usize) -> i64 {
    i64::try_from(size + 1).unwrap_or(i64::MAX)
}

async fn take_page<T: Object>(
    mut rows: BoxStream<'_, sqlx::Result<(i64, Vec<u8>)>>,
    size: usize,
) -> Result<Page<T>, StoreError> {
    let mut objects: Vec<(i64, T)> = Vec::new();
    let mut bytes = 0;
    while let Some((sequence, body)) = rows.try_next().await? {
        if objects.len() == size || bytes >= PAGE_BYTES {
            let continues_after = objects.last().map(|(_, last)| last.name().to_owned());
            return Ok(Page { objects, continues_after });
        }
        bytes += body.len();
        objects.push((sequence, T::decode(body.as_slice())?));
    }
    Ok(Page { objects, continues_after: None })
}

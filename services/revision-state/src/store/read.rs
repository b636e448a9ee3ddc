//! Reads objects and the log.
//!
//! No statement uses `min` or `max`: PostgreSQL reads a whole index for them if it believes that
//! the table is empty.

use std::time::SystemTime;

use prost::Message;
use readyline_proto::v1::{Event, Revision};

use super::{
    error::StoreError,
    handle::Store,
    object::{self, Object},
    statement::{PageRow, Statement, statement},
    time::from_millis,
};
use crate::rules::{
    names::Scope,
    tokens::{PageRequest, Position},
};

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
    pub(crate) async fn get<T: Object>(&self, name: &str) -> Result<Option<T>, StoreError> {
        object::get(&mut self.reader().await?, name).await
    }

    /// A page of the objects that have not changed since the change `up_to`.
    pub(crate) async fn page<T: Object>(
        &self,
        request: &PageRequest,
        up_to: i64,
    ) -> Result<Page<T>, StoreError> {
        let query = statement(T::PAGE).bind(&request.after).bind(&request.scope.end()).bind(up_to);
        self.take_page(query, request.size).await
    }

    /// A page of the revisions that a planner other than `version` compiled.
    pub(crate) async fn compiled_by_others(
        &self,
        version: &str,
        after: &str,
        size: usize,
    ) -> Result<Page<Revision>, StoreError> {
        let query = statement(
            "SELECT name, sequence, body FROM revisions
             WHERE name > $1 AND planner_version <> $2 ORDER BY name LIMIT $3",
        );
        self.take_page(query.bind(after).bind(version), size).await
    }

    /// Whether `version` compiled every plan. Two look-ups in an index, however many there are.
    pub(crate) async fn all_compiled_by(&self, version: &str) -> Result<bool, StoreError> {
        let query = statement(
            "SELECT (SELECT planner_version FROM revisions ORDER BY 1 LIMIT 1),
                    (SELECT planner_version FROM revisions ORDER BY 1 DESC LIMIT 1)",
        );
        let ends: (Option<String>, Option<String>) = query.one(&mut self.reader().await?).await?;
        Ok([ends.0, ends.1].iter().flatten().all(|end| end == version))
    }

    /// When something next expires.
    pub(crate) async fn next_expiry(&self) -> Result<Option<SystemTime>, StoreError> {
        let query = statement(
            "SELECT (SELECT expire_time FROM backends WHERE expire_time >= 0 ORDER BY 1 LIMIT 1),
                    (SELECT expire_time FROM revisions WHERE expire_time >= 0 ORDER BY 1 LIMIT 1)",
        );
        let soonest: (Option<i64>, Option<i64>) = query.one(&mut self.reader().await?).await?;
        Ok([soonest.0, soonest.1].into_iter().flatten().min().map(from_millis))
    }

    /// The latest change.
    pub(crate) async fn head(&self) -> Result<Position, StoreError> {
        let query = statement("SELECT sequence, nonce FROM changes ORDER BY sequence DESC LIMIT 1");
        let (sequence, nonce) = query.one(&mut self.reader().await?).await?;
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
        // A change that is out of scope has an empty event.
        let query = statement(
            "SELECT sequence, nonce,
                CASE WHEN sequence > $1 AND name > $2 AND name < $3 THEN event ELSE $4 END
             FROM changes WHERE sequence >= $1 ORDER BY sequence LIMIT $5",
        );
        let query = query.bind(after.sequence).bind(scope.start()).bind(&scope.end());
        let query = query.bind(Vec::new());
        let (rows, has_more) = query.page::<i64>(size + 1, &mut self.reader().await?).await?;
        let position = |&(sequence, nonce, _): &PageRow<i64>| Position { sequence, nonce };
        if rows.first().map(position) != Some(after) {
            return Err(StoreError::HistoryGone);
        }
        let events = rows.iter().map(|(_, _, event)| event.as_slice());
        let events = events.filter(|event| !event.is_empty()).map(Event::decode);
        Ok(Changes {
            events: events.collect::<Result<_, _>>()?,
            end: rows.last().map_or(after, position),
            reached_head: !has_more,
        })
    }

    async fn take_page<T: Object>(
        &self,
        query: Statement,
        size: usize,
    ) -> Result<Page<T>, StoreError> {
        let (rows, has_more) = query.page::<String>(size, &mut self.reader().await?).await?;
        let decode = |(_, sequence, body): &PageRow<String>| {
            T::decode(body.as_slice()).map(|object| (*sequence, object))
        };
        Ok(Page {
            objects: rows.iter().map(decode).collect::<Result<_, _>>()?,
            continues_after: rows.last().filter(|_| has_more).map(|(name, ..)| name.clone()),
        })
    }
}

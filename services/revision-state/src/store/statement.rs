//! Runs one text of SQL on either engine. sqlx's own `Any` driver would hide their settings.

use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Encode, FromRow, Sqlite, Type, postgres::PgRow, sqlite::SqliteRow,
};

use super::{
    database::{Connection, Engine},
    error::StoreError,
};

/// A page ends with the row that takes it past this, far below gRPC's usual 4 MiB.
const PAGE_BYTES: usize = 512 << 10;

/// A tuple of columns that either engine can give.
pub(super) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

/// A row of a page: a key to order by, a number, and a protobuf message.
pub(super) type PageRow<K> = (K, i64, Vec<u8>);

/// The value of a parameter.
pub(super) enum Value {
    Integer(Option<i64>),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(Some(number))
    }
}

impl From<Option<i64>> for Value {
    fn from(number: Option<i64>) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// SQL that both engines understand, and its parameters.
pub(super) struct Statement {
    sql: &'static str,
    values: Vec<Value>,
}

pub(super) fn statement(sql: &'static str) -> Statement {
    Statement { sql, values: Vec::new() }
}

impl Statement {
    pub(super) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Returns the number of rows that it changed.
    pub(super) async fn execute(self, connection: &mut Connection) -> Result<u64, StoreError> {
        match connection.engine() {
            Engine::Sqlite(connection) => {
                let query = sqlx::query_with(self.sql, self.arguments::<Sqlite>()?);
                Ok(query.execute(connection).await?.rows_affected())
            }
            Engine::Postgres(connection) => {
                connection.execute(self.sql, self.arguments::<sqlx::Postgres>()?).await
            }
        }
    }

    pub(super) async fn all<R: Row>(
        self,
        connection: &mut Connection,
    ) -> Result<Vec<R>, StoreError> {
        match connection.engine() {
            Engine::Sqlite(connection) => {
                let query = sqlx::query_as_with(self.sql, self.arguments::<Sqlite>()?);
                Ok(query.fetch_all(connection).await?)
            }
            Engine::Postgres(connection) => {
                connection.fetch(self.sql, self.arguments::<sqlx::Postgres>()?).await
            }
        }
    }

    /// For a statement that gives one row at most.
    pub(super) async fn optional<R: Row>(
        self,
        connection: &mut Connection,
    ) -> Result<Option<R>, StoreError> {
        Ok(self.all(connection).await?.pop())
    }

    /// For a statement that gives one row in any sound database.
    pub(super) async fn one<R: Row>(self, connection: &mut Connection) -> Result<R, StoreError> {
        let row = self.optional(connection).await?;
        row.ok_or_else(|| StoreError::Damaged("the head of its history is missing".to_owned()))
    }

    /// The first `size` rows, or fewer if they are large, and whether more follow. The statement
    /// is ordered by its first column, and its last parameter, which is bound here, is its limit.
    pub(super) async fn page<K>(
        self,
        size: usize,
        connection: &mut Connection,
    ) -> Result<(Vec<PageRow<K>>, bool), StoreError>
    where
        PageRow<K>: Row,
    {
        // The row after a page shows whether the page is the last.
        let this = self.bind(i64::try_from(size + 1).unwrap_or(i64::MAX));
        let (mut page, mut bytes) = (Vec::new(), 0);
        let mut take = |row: PageRow<K>| {
            let has_room = page.len() < size && bytes < PAGE_BYTES;
            if has_room {
                bytes += row.2.len();
                page.push(row);
            }
            has_room
        };
        let took_all = match connection.engine() {
            Engine::Sqlite(connection) => {
                let query = sqlx::query_as_with(this.sql, this.arguments::<Sqlite>()?);
                query.fetch(connection).try_all(|row| std::future::ready(take(row))).await?
            }
            Engine::Postgres(connection) => {
                let sql = stopping_at_page_bytes(this.sql);
                let arguments = this.arguments::<sqlx::Postgres>()?;
                connection.fetch(AssertSqlSafe(sql), arguments).await?.into_iter().all(take)
            }
        };
        Ok((page, !took_all))
    }

    fn arguments<DB: sqlx::Database>(self) -> Result<DB::Arguments, sqlx::Error>
    where
        Option<i64>: Encode<'static, DB> + Type<DB>,
        String: Encode<'static, DB> + Type<DB>,
        Vec<u8>: Encode<'static, DB> + Type<DB>,
    {
        let mut arguments = DB::Arguments::default();
        for value in self.values {
            match value {
                Value::Integer(number) => arguments.add(number),
                Value::Text(text) => arguments.add(text),
                Value::Bytes(bytes) => arguments.add(bytes),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }
}

/// PostgreSQL sends every row whether or not it is read, so it must stop by itself, one row after
/// the page is full. It knows a body's length without fetching the body.
pub(super) fn stopping_at_page_bytes(page: &str) -> String {
    format!(
        "SELECT key, number, body FROM (
            SELECT *, sum(length(body)) OVER
                (ORDER BY key ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS bytes
            FROM ({page}) AS page (key, number, body)
         ) AS measured WHERE coalesce(bytes, 0) < {PAGE_BYTES} ORDER BY key"
    )
}

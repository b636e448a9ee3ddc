//! How many bytes a row is counted as, and how many the rows that may be dropped come to.
//!
//! Both engines know the length of a blob without reading it.

use super::{error::StoreError, handle::Store, statement::statement};

/// A row's name is stored up to this many times: in its columns, and in the indexes on them.
const COPIES_OF_NAME: u64 = 4;
/// For its integers, and the engine's own headers.
const ROW_OVERHEAD: u64 = 64;
/// How many rows one statement measures, so that none runs for long.
const PAGE_ROWS: i64 = 1000;

/// What a row with this name, and a body of this length, counts as.
pub(super) fn row_bytes(name: &str, body_length: impl TryInto<u64>) -> u64 {
    body_length.try_into().unwrap_or_default() + COPIES_OF_NAME * name.len() as u64 + ROW_OVERHEAD
}

impl Store {
    /// The bytes of all Pods' revisions and all start-ups and their samples.
    pub(crate) async fn pod_data_bytes(&self) -> Result<u64, StoreError> {
        // Only Pods' revisions expire. The `+ 0` keeps the engines off the index of that column.
        let revisions = "SELECT name, CAST(length(body) AS BIGINT) FROM revisions
            WHERE name > $1 AND expire_time + 0 >= 0 ORDER BY name LIMIT $2";
        let startups = "SELECT name, CAST(length(body) AS BIGINT) FROM startups
            WHERE name > $1 ORDER BY name LIMIT $2";
        let samples = "SELECT name, CAST(length(body) AS BIGINT) FROM start_samples
            WHERE name > $1 ORDER BY name LIMIT $2";
        Ok(self.sum_rows(revisions).await?
            + self.sum_rows(startups).await?
            + self.sum_rows(samples).await?)
    }

    async fn sum_rows(&self, sql: &'static str) -> Result<u64, StoreError> {
        let (mut bytes, mut after) = (0, String::new());
        loop {
            let query = statement(sql).bind(&after).bind(PAGE_ROWS);
            let mut rows: Vec<(String, i64)> = query.all(&mut self.reader().await?).await?;
            bytes += rows.iter().map(|(name, length)| row_bytes(name, *length)).sum::<u64>();
            let Some((last, _)) = rows.pop() else { return Ok(bytes) };
            after = last;
        }
    }

    /// The sequence of the latest change that takes the log, counted from its head, past `limit`
    /// bytes. `None` if all of it fits.
    pub(crate) async fn latest_change_beyond(&self, limit: u64) -> Result<Option<i64>, StoreError> {
        let (mut bytes, mut before) = (0, i64::MAX);
        loop {
            let query = statement(
                "SELECT sequence, name, CAST(length(event) AS BIGINT) FROM changes
                 WHERE sequence < $1 ORDER BY sequence DESC LIMIT $2",
            );
            let query = query.bind(before).bind(PAGE_ROWS);
            let rows: Vec<(i64, String, i64)> = query.all(&mut self.reader().await?).await?;
            if rows.is_empty() {
                return Ok(None);
            }
            for (sequence, name, length) in rows {
                bytes += row_bytes(&name, length);
                if bytes > limit {
                    return Ok(Some(sequence));
                }
                before = sequence;
            }
        }
    }
}

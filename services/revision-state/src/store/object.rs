//! The kinds of object that the store holds, and how each is selected.

use prost::Message;
use readyline_proto::v1::{DeclaredBackend, Revision, Startup, event::Change};

use super::{database::Connection, error::StoreError, statement::statement};
use crate::rules::samples::StartSamples;

/// Something stored by name.
pub(crate) trait Object: Message + Default {
    /// Selects the body by name.
    const GET: &str;
    /// Selects a range of names, without what changed after a sequence.
    const PAGE: &str;
}

/// An object whose changes watchers hear of.
pub(crate) trait Watched: Object {
    fn into_change(self) -> Change;
}

impl Object for Revision {
    const GET: &str = "SELECT body FROM revisions WHERE name = $1";
    const PAGE: &str = "SELECT name, sequence, body FROM revisions
        WHERE name > $1 AND name < $2 AND sequence <= $3 ORDER BY name LIMIT $4";
}

impl Watched for Revision {
    fn into_change(self) -> Change {
        Change::Revision(self)
    }
}

impl Object for DeclaredBackend {
    const GET: &str = "SELECT body FROM backends WHERE name = $1";
    const PAGE: &str = "SELECT name, sequence, body FROM backends
        WHERE name > $1 AND name < $2 AND sequence <= $3 ORDER BY name LIMIT $4";
}

impl Watched for DeclaredBackend {
    fn into_change(self) -> Change {
        Change::Backend(self)
    }
}

/// Start-ups are outside the history, so all count as older than any change.
impl Object for Startup {
    const GET: &str = "SELECT body FROM startups WHERE name = $1";
    const PAGE: &str = "SELECT name, CAST(0 AS BIGINT), body FROM startups
        WHERE name > $1 AND name < $2 AND 0 <= $3 ORDER BY name LIMIT $4";
}

impl Object for StartSamples {
    const GET: &str = "SELECT body FROM start_samples WHERE name = $1";
    const PAGE: &str = "SELECT name, CAST(0 AS BIGINT), body FROM start_samples
        WHERE name > $1 AND name < $2 AND 0 <= $3 ORDER BY name LIMIT $4";
}

pub(super) async fn get<T: Object>(
    connection: &mut Connection,
    name: &str,
) -> Result<Option<T>, StoreError> {
    let row: Option<(Vec<u8>,)> = statement(T::GET).bind(name).optional(connection).await?;
    Ok(row.map(|(body,)| T::decode(body.as_slice())).transpose()?)
}

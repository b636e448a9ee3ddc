//! The envelopes in which the API server sends Pods.

use serde::Deserialize;

use super::{
    object::{Metadata, PodObject},
    partial::UntypedPod,
};

/// Only the place is kept: serde's own message may quote a Pod's contents.
#[derive(Debug, thiserror::Error)]
#[error("the API server's answer is not the JSON of Pods, at column {0}")]
pub(super) struct Malformed(usize);

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        Self(error.column())
    }
}

pub(super) enum Event {
    Present(Box<PodObject>),
    Deleted(Box<Metadata>),
    /// Nothing has happened up to this version.
    Bookmark(String),
    Error(kube::Error),
}

#[derive(Deserialize)]
struct Envelope<'a, T> {
    r#type: &'a str,
    object: T,
}

/// Nearly every event is a Pod, and a withdrawal waits on this, so a Pod is read in one pass.
pub(super) fn parse_event(line: &[u8]) -> Result<Event, Malformed> {
    let Envelope { r#type, object } =
        parse::<Envelope<'_, Box<PodObject>>>(line).or_else(|_| {
            // It may also be a bookmark, whose spec is not a valid one, or an error.
            let Envelope { r#type, object } = parse::<Envelope<'_, UntypedPod>>(line)?;
            Ok::<_, Malformed>(Envelope { r#type, object: Box::new(object.into()) })
        })?;
    Ok(match r#type {
        "ADDED" | "MODIFIED" | "DELETED" if object.metadata.uid.is_empty() => {
            return Err(Malformed(0));
        }
        "ADDED" | "MODIFIED" => Event::Present(object),
        "DELETED" => Event::Deleted(Box::new(object.metadata)),
        "ERROR" => Event::Error(kube::Error::Api(parse::<Envelope<'_, _>>(line)?.object)),
        _ => Event::Bookmark(object.metadata.resource_version),
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Malformed> {
    Ok(serde_json::from_slice(json)?)
}

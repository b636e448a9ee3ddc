//! The history of how Pods started.

use std::collections::BTreeMap;

use prost::Message;
use readyline_proto::v1::Startup;

use crate::{
    error::Error,
    rules::{Refusal, names, samples::StartSamples},
    store::{Store, StoreError, Write},
};

/// Enough for a median and a worst case; the store stays small however often Pods start.
const KEPT_PER_REVISION: i64 = 100;
/// As many as a Deployment keeps ReplicaSets by default.
const TEMPLATES_PER_REVISION: i64 = 10;
const MAX_PER_REQUEST: usize = 1000;
/// About twice what the longest names come to.
const MAX_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 1024;
/// Kubernetes' limit for a label's value.
const MAX_HASH_BYTES: usize = 63;

/// Stores all of `startups` that are new, in one transaction.
pub(crate) async fn record(store: &Store, startups: Vec<Startup>) -> Result<(), Error> {
    if startups.len() > MAX_PER_REQUEST {
        let limit = format!("expected at most {MAX_PER_REQUEST}");
        return Err(Refusal::invalid("startups", limit).into());
    }
    let revisions: Vec<String> = startups.iter().map(revision_of).collect::<Result<_, _>>()?;
    let recorded = store.write(move |write| {
        Box::pin(async move {
            let mut new_by_template: BTreeMap<(&str, &str), Vec<&Startup>> = BTreeMap::new();
            for (revision, startup) in revisions.iter().zip(&startups) {
                if write.add_startup(revision, startup, KEPT_PER_REVISION).await? {
                    new_by_template
                        .entry((revision, &startup.template_hash))
                        .or_default()
                        .push(startup);
                }
            }
            for ((revision, template_hash), new) in new_by_template {
                add_samples(write, revision, template_hash, &new).await?;
            }
            Ok(())
        })
    });
    recorded.await
}

async fn add_samples(
    write: &mut Write,
    revision: &str,
    template_hash: &str,
    new: &[&Startup],
) -> Result<(), StoreError> {
    let name = format!("{revision}/templates/{template_hash}");
    let stored: Option<StartSamples> = write.get(&name).await?;
    let old_length = stored.as_ref().map(Message::encoded_len);
    let mut samples = stored.unwrap_or_else(|| {
        // From the name, which is what the caller's role was checked against.
        let (workload, revision_id) = names::parts_of_revision(revision).unwrap_or_default();
        StartSamples {
            workload,
            revision_id,
            template_hash: template_hash.to_owned(),
            ..StartSamples::default()
        }
    });
    new.iter().for_each(|startup| samples.add(startup));
    write.put_samples((&name, revision), &samples, old_length, TEMPLATES_PER_REVISION).await
}

fn revision_of(startup: &Startup) -> Result<String, Refusal> {
    if startup.encoded_len() > MAX_BYTES {
        return Err(Refusal::invalid("startups", format!("each may be {MAX_BYTES} bytes at most")));
    }
    let expected = || Refusal::invalid("name", "expected a revision's name, /startups/ and an ID");
    let (revision, id) = startup.name.rsplit_once("/startups/").ok_or_else(expected)?;
    // PostgreSQL takes no NUL in text, and no key of more than about 2,700 bytes.
    if id.len() > MAX_ID_BYTES || id.contains('\0') {
        let expected = format!("expected an ID of at most {MAX_ID_BYTES} bytes, without NUL");
        return Err(Refusal::invalid("name", expected));
    }
    if startup.template_hash.len() > MAX_HASH_BYTES || startup.template_hash.contains('\0') {
        let expected = format!("expected at most {MAX_HASH_BYTES} bytes, without NUL");
        return Err(Refusal::invalid("template_hash", expected));
    }
    names::revision(revision)
}

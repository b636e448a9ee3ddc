//! The writes to declared backends, each one transaction.

use std::time::SystemTime;

use readyline_proto::v1::{DeclaredBackend, Revision, RevisionOrigin};
use uuid::Uuid;

use crate::{
    error::Error,
    rules::{
        Refusal,
        backend::{Declaration, Report},
    },
    store::{Object, Store, Write},
};

/// Declares, renews or replaces a backend.
pub(crate) async fn declare(
    store: &Store,
    declaration: Declaration,
    now: SystemTime,
) -> Result<DeclaredBackend, Error> {
    let declared = store.write(move |write| {
        Box::pin(async move {
            let stored: Option<DeclaredBackend> = write.get(&declaration.backend_name()).await?;
            let revision_id = choose_revision(write, &declaration, stored.as_ref()).await?;
            let new_uid = Uuid::new_v4().to_string();
            let backend = declaration.apply(stored.as_ref(), revision_id, new_uid, now);
            if stored.as_ref() != Some(&backend) {
                write.put_backend(&declaration.workload, &backend).await?;
            }
            Ok(backend)
        })
    });
    declared.await
}

/// The ID of the revision that the backend is to run, which exists and came from a manifest.
///
/// Pods' revisions outlive their Pods by a week, so one that came after the manifest refuses
/// nothing: it may be of a mislabelled Pod, and a tracker routes to no declared backend among Pods.
/// One that came first shows a workload of Pods, which must not be joined while it is scaled to zero.
async fn choose_revision(
    write: &mut Write,
    declaration: &Declaration,
    stored: Option<&DeclaredBackend>,
) -> Result<String, Error> {
    let workload = declaration.workload.to_string();
    let name = match declaration.revision_id(stored) {
        Some(id) => declaration.workload.revision_name(id),
        None => {
            write.latest_revision(&workload, RevisionOrigin::Manifest).await?.ok_or_else(|| {
                Refusal::Conflict(format!(
                    "{workload} has no revision from a manifest; apply its manifest first"
                ))
            })?
        }
    };
    let revision: Revision = require(write, name).await?;
    // It can expire or be evicted at any time, and trackers take no plan for a backend from it.
    if revision.origin() == RevisionOrigin::Pod {
        return Err(Refusal::Conflict(format!(
            "{} came from a Pod, and a declared backend needs a revision from a manifest",
            revision.name
        ))
        .into());
    }
    if stored.is_none()
        && let Some(name) = write.latest_revision(&workload, RevisionOrigin::Pod).await?
        && created(&require(write, name.clone()).await?) < created(&revision)
    {
        return Err(Refusal::Conflict(format!(
            "{workload} is made of Pods, which a declared backend cannot join (see {name})"
        ))
        .into());
    }
    Ok(revision.revision_id)
}

fn created(revision: &Revision) -> Option<(i64, i32)> {
    revision.create_time.map(|time| (time.seconds, time.nanos))
}

/// Records the owner's verdict on a gate.
pub(crate) async fn report(
    store: &Store,
    report: Report,
    now: SystemTime,
) -> Result<DeclaredBackend, Error> {
    let reported = store.write(move |write| {
        Box::pin(async move {
            let workload = report.workload.clone();
            let mut backend: DeclaredBackend = require(write, report.backend_name.clone()).await?;
            let revision: Revision =
                require(write, workload.revision_name(&backend.revision_id)).await?;
            if report.apply(&mut backend, &revision.plan.unwrap_or_default(), now)? {
                write.put_backend(&workload, &backend).await?;
            }
            Ok(backend)
        })
    });
    reported.await
}

pub(crate) async fn delete(store: &Store, name: String) -> Result<(), Error> {
    let deleted = store.write(move |write| {
        Box::pin(async move {
            if write.delete_backend(&name).await? {
                Ok(())
            } else {
                Err(Refusal::NotFound(name).into())
            }
        })
    });
    deleted.await
}

async fn require<T: Object>(write: &mut Write, name: String) -> Result<T, Error> {
    Ok(write.get(&name).await?.ok_or(Refusal::NotFound(name))?)
}

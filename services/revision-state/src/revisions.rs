//! The writes to revisions, each one transaction.

use std::time::SystemTime;

use readyline_proto::v1::{Plan, Registration, Revision};

use crate::{
    error::Error,
    rules::{
        Refusal,
        revision::{self, Effect, POD_REVISION_LIFE},
    },
    store::{Store, StoreError, Write},
};

/// Stores all of the revisions or none, and fills in their times and `created`.
pub(crate) async fn register(
    store: &Store,
    mut registrations: Vec<Registration>,
    now: SystemTime,
) -> Result<Vec<Registration>, Error> {
    let registered = store.write(move |write| {
        Box::pin(async move {
            for Registration { revision, created, .. } in &mut registrations {
                if let Some(revision) = revision {
                    *created = register_one(write, revision, now).await? == Effect::Create;
                }
            }
            Ok(registrations)
        })
    });
    registered.await
}

/// Stores a Pod's revision, and keeps it for another week.
pub(crate) async fn register_pod(
    store: &Store,
    mut revision: Revision,
    now: SystemTime,
) -> Result<Revision, Error> {
    let registered = store.write(move |write| {
        Box::pin(async move {
            register_one(write, &mut revision, now).await?;
            write.expire_revision_at(&revision.name, now + POD_REVISION_LIFE).await?;
            Ok(revision)
        })
    });
    registered.await
}

async fn register_one(
    write: &mut Write,
    new: &mut Revision,
    now: SystemTime,
) -> Result<Effect, Error> {
    let stored: Option<Revision> = write.get(&new.name).await?;
    let is_latest = stored.is_some()
        && write.latest_revision(&new.workload, new.origin()).await?.as_ref() == Some(&new.name);
    let effect = revision::register(new, stored.as_ref(), is_latest, now)?;
    match effect {
        Effect::Create | Effect::Promote => write.put_latest_revision(new).await?,
        Effect::Replan => write.update_revision(new).await?,
        Effect::Nothing => {}
    }
    Ok(effect)
}

/// Gives revisions the plans that the planner `version` compiled. A revision that has changed or
/// gone since it was read is left alone.
pub(crate) async fn replace_plans(
    store: &Store,
    plans: Vec<(Revision, Plan)>,
    version: String,
) -> Result<(), StoreError> {
    let replaced = store.write(move |write| {
        Box::pin(async move {
            for (read, plan) in plans {
                let stored: Option<Revision> = write.get(&read.name).await?;
                // During the planner's own upgrade, an old replica may have answered.
                let is_stale =
                    |stored: &Revision| *stored == read && stored.planner_version != version;
                if let Some(stored) = stored.filter(is_stale) {
                    let planner_version = version.clone();
                    let revision = Revision { plan: Some(plan), planner_version, ..stored };
                    write.update_revision(&revision).await?;
                }
            }
            Ok(())
        })
    });
    replaced.await
}

/// Deletes a revision. With `force`, its backends go first.
pub(crate) async fn delete(store: &Store, name: String, force: bool) -> Result<(), Error> {
    let deleted = store.write(move |write| {
        Box::pin(async move {
            let backends = write.backends_of(&name).await?;
            if let Some(first) = backends.first().filter(|_| !force) {
                return Err(Refusal::Conflict(format!(
                    "declared backends still run this revision ({} in all, such as {first}); \
                     remove them, or force the deletion",
                    backends.len()
                ))
                .into());
            }
            for backend in &backends {
                write.delete_backend(backend).await?;
            }
            if write.delete_revision(&name).await? {
                Ok(())
            } else {
                Err(Refusal::NotFound(name).into())
            }
        })
    });
    deleted.await
}

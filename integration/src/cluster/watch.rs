//! Follows objects in the API server, across its restarts.

use std::{collections::HashSet, fmt::Debug, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What became of an object.
#[derive(Debug)]
pub enum Change<K> {
    /// It exists, in this state, which may have been reported before.
    Present(K),
    /// The object with this UID is gone.
    Gone(String),
}

/// Reports every object, then every change. It ends only by being dropped.
pub async fn follow<K>(api: Api<K>, mut report: impl FnMut(Change<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut known_uids = HashSet::new();
    loop {
        // Whatever ended the watch, a new list makes up for it.
        if list_and_watch(&api, &mut known_uids, &mut report).await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

async fn list_and_watch<K>(
    api: &Api<K>,
    known_uids: &mut HashSet<String>,
    report: &mut impl FnMut(Change<K>),
) -> kube::Result<()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let list = api.list(&ListParams::default()).await?;
    let listed: HashSet<String> = list.iter().filter_map(K::uid).collect();
    known_uids.difference(&listed).cloned().map(Change::Gone).for_each(&mut *report);
    *known_uids = listed;
    list.items.into_iter().map(Change::Present).for_each(&mut *report);

    let version = list.metadata.resource_version.unwrap_or_default();
    let mut events = pin!(api.watch(&WatchParams::default(), &version).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                known_uids.extend(object.uid());
                report(Change::Present(object));
            }
            WatchEvent::Deleted(object) => {
                let uid = object.uid().expect("a stored object has a UID");
                known_uids.remove(&uid);
                report(Change::Gone(uid));
            }
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        }
    }
    Ok(())
}

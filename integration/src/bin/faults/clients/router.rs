//! Follows a tracker, as a router does.

use std::{collections::HashSet, net::SocketAddr};

use readyline_client::{Scope, Subscription, Update};
use readyline_integration::endpoint;
use readyline_proto::v1::{
    Backend, Reason, WatchBackendsRequest, backend_tracker_client::BackendTrackerClient,
    watch_backends_response::Event as Message,
};

use super::{pace::RETRY_PAUSE, pods, writer};
use crate::history::{Event, History, Router, State};

/// Follows one tracker alone, so that the other cannot cover for it.
pub(crate) async fn route(router: Router, tracker: SocketAddr, history: History) {
    let scope = if router.of_pods {
        Scope::Workload(format!("default/{}", pods::WORKLOAD).parse().expect("a workload's name"))
    } else {
        Scope::Namespace(writer::NAMESPACE.to_owned())
    };
    let (mut subscription, mut was_stale) = (Subscription::new([endpoint(tracker)], scope), true);
    loop {
        let update = subscription.next().await.expect("the tracker accepts the watch");
        if let Update::Changed(backends) = update {
            for backend in backends {
                let state = state_of(&backend);
                history.record(Event::Heard {
                    router,
                    name: backend.name,
                    uid: backend.uid,
                    state,
                });
            }
        }
        if subscription.is_stale() != was_stale {
            was_stale = !was_stale;
            history.record(Event::Stale(router, was_stale));
        }
    }
}

/// Follows some backends on a stream that has no timeout. A [`Subscription`] gives up on a paused
/// tracker, and so would miss what that says in its first milliseconds afterwards.
pub(crate) async fn stream(
    tracker: usize,
    address: SocketAddr,
    names: HashSet<String>,
    history: History,
) {
    let record = |name, state| history.record(Event::Streamed { tracker, name, state });
    let mut client = BackendTrackerClient::new(endpoint(address).connect_lazy());
    // Those that the tracker has sent and not removed, and those that a snapshot has yet to list.
    let (mut known, mut unlisted) = (HashSet::new(), HashSet::new());
    loop {
        if let Ok(answer) = client.watch_backends(WatchBackendsRequest::default()).await {
            let mut stream = answer.into_inner();
            unlisted.clone_from(&known);
            while let Ok(Some(message)) = stream.message().await {
                let (backends, ends_snapshot) = match message.event {
                    Some(Message::Snapshot(chunk)) => (chunk.backends, chunk.end),
                    Some(Message::Changes(some)) => ([some.updated, some.removed].concat(), false),
                    _ => continue,
                };
                for backend in backends.into_iter().filter(|one| names.contains(&one.name)) {
                    let state = state_of(&backend);
                    unlisted.remove(&backend.name);
                    match state {
                        State::Gone => known.remove(&backend.name),
                        _ => known.insert(backend.name.clone()),
                    };
                    record(backend.name, state);
                }
                if ends_snapshot {
                    known.retain(|name| !unlisted.contains(name));
                    unlisted.drain().for_each(|name| record(name, State::Gone));
                }
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn state_of(backend: &Backend) -> State {
    match (backend.ready(), backend.early, backend.reason()) {
        (true, true, _) => State::Early,
        (true, false, _) => State::Ready,
        (false, _, Reason::Removed) => State::Gone,
        (false, _, Reason::StartupFailed) => State::Held,
        (false, ..) => State::Waiting,
    }
}

//! A subscriber that records all that it hears.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use readyline_client::{Backend, Scope, Subscription, Update};
use readyline_proto::v1::Reason;
use tokio::task::JoinSet;

use crate::{readyline::endpoint, wait::eventually};

/// Follows one workload in the background, across restarts of its tracker.
#[derive(Debug)]
pub struct Router {
    heard: Arc<Mutex<Heard>>,
    _task: JoinSet<()>,
}

#[derive(Debug)]
struct Heard {
    changes: Vec<Backend>,
    stale: bool,
    times_gone_stale: usize,
}

impl Router {
    /// Subscribes to `workload` on the tracker at `address`.
    pub fn follow(address: SocketAddr, workload: &str) -> Self {
        let scope = Scope::Workload(workload.parse().expect("a workload's name"));
        let mut subscription = Subscription::new([endpoint(address)], scope);
        let heard =
            Arc::new(Mutex::new(Heard { changes: Vec::new(), stale: true, times_gone_stale: 0 }));
        let (sink, mut task) = (heard.clone(), JoinSet::new());
        task.spawn(async move {
            loop {
                let update = subscription.next().await.expect("the tracker accepts the watch");
                let mut heard = sink.lock().unwrap();
                heard.times_gone_stale += usize::from(subscription.is_stale() && !heard.stale);
                heard.stale = subscription.is_stale();
                if let Update::Changed(changed) = update {
                    heard.changes.extend(changed);
                }
            }
        });
        Self { heard, _task: task }
    }

    /// Every change that it has heard, oldest first.
    pub fn changes(&self) -> Vec<Backend> {
        self.heard.lock().unwrap().changes.clone()
    }

    /// The backends that it would send a request to now.
    pub fn routable(&self) -> Vec<Backend> {
        let latest_by_uid: BTreeMap<String, Backend> =
            self.changes().into_iter().map(|backend| (backend.uid.clone(), backend)).collect();
        latest_by_uid.into_values().filter(Backend::ready).collect()
    }

    /// Every state in which it has heard of the backend called `name`, oldest first.
    pub fn history(&self, name: impl ToString) -> Vec<Backend> {
        let name = name.to_string();
        self.heard.lock().unwrap().changes.iter().filter(|b| b.name == name).cloned().collect()
    }

    /// Each change of that backend's `ready`, which starts out false.
    pub fn turns(&self, name: impl ToString) -> Vec<bool> {
        let mut turns: Vec<bool> = self.history(name).iter().map(Backend::ready).collect();
        turns.dedup();
        turns.into_iter().skip_while(|ready| !ready).collect()
    }

    /// Waits until the latest state of the backend called `name` meets `condition`.
    pub async fn until(
        &self,
        name: impl ToString,
        condition: impl Fn(&Backend) -> bool,
    ) -> Backend {
        let (name, mut found) = (name.to_string(), None);
        eventually(&format!("{name} is as expected"), async || {
            found = self.history(&name).pop().filter(&condition);
            found.is_some()
        })
        .await;
        found.expect("it was just found")
    }

    /// Waits until that backend is routable.
    pub async fn ready(&self, name: impl ToString) -> Backend {
        self.until(name, Backend::ready).await
    }

    /// Waits until that backend has this reason, with `text` in its sentence.
    pub async fn told(&self, name: impl ToString, reason: Reason, text: &str) -> Backend {
        self.until(name, |backend| backend.reason() == reason && backend.message.contains(text))
            .await
    }

    /// How often its view has turned from current to stale.
    pub fn times_gone_stale(&self) -> usize {
        self.heard.lock().unwrap().times_gone_stale
    }

    /// Waits until the view is stale, or is not.
    pub async fn staleness(&self, stale: bool) {
        eventually("staleness changes", async || self.heard.lock().unwrap().stale == stale).await;
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for backend in self.heard.lock().unwrap().changes.iter().rev().take(12).rev() {
                eprintln!("heard: {} {:?}: {}", backend.name, backend.reason(), backend.message);
            }
        }
    }
}

//! The work that no request asks for: compiling plans again, expiry, compaction and trimming.

use std::{
    future,
    time::{Duration, SystemTime},
};

use readyline_proto::v1::Revision;
use readyline_serve::Retry;
use tokio::time::{sleep, timeout};

use crate::{
    budget::Budget,
    error::Error,
    planner::{Planner, PlannerError},
    revisions,
    store::{Store, StoreError, Write},
};

const VERSION_INTERVAL: Duration = Duration::from_secs(30);
/// Small enough that callers' writes wait only milliseconds behind a page.
const RECOMPILE_PAGE: usize = 100;
/// Timers do not follow the wall clock when it is set, or while the machine sleeps.
const LONGEST_EXPIRY_SLEEP: Duration = Duration::from_secs(60);
/// How far behind a watcher may resume.
const KEPT_CHANGES: i64 = 10_000;
/// How many changes make a compaction worth running.
const COMPACTION_STEP: i64 = 1_000;
/// One transaction can log more than `KEPT_CHANGES`. Live watchers get this long to read it.
const COMPACTION_GRACE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Brings a store that was closed up to date. Unless it is shared it has no watchers yet, so they
/// need no grace.
pub(crate) async fn clean_up(store: &Store, now: SystemTime) -> Result<(), StoreError> {
    expire(store, now).await?;
    if store.is_shared() { Ok(()) } else { compact(store, store.head().await?.sequence).await }
}

pub(crate) async fn keep_plans_current(store: &Store, planner: &Planner, budget: Budget) {
    let mut versions = planner.versions();
    loop {
        let version =
            retry("check that plans are current", || recompile(store, planner, budget)).await;
        _ = timeout(VERSION_INTERVAL, versions.wait_for(|seen| *seen != version)).await;
    }
}

pub(crate) async fn keep_expiring(store: &Store) {
    loop {
        let next = retry("remove what has expired", || expire(store, SystemTime::now())).await;
        let due = async {
            let Some(next) = next else { return future::pending().await };
            let wait = next.duration_since(SystemTime::now()).unwrap_or_default();
            sleep(wait.min(LONGEST_EXPIRY_SLEEP)).await;
        };
        tokio::select! {
            () = due => {}
            () = store.expiry_set() => {}
        }
    }
}

/// Trims at once too, since the store may be an older release's, or have had a larger budget.
pub(crate) async fn keep_within(budget: Budget, store: &Store) {
    loop {
        retry("keep the store within its budget", || budget.trim(store)).await;
        budget.trim_is_due(store).await;
    }
}

pub(crate) async fn keep_compacting(store: &Store) {
    follow_commits(store.commits(), |head| {
        retry("compact the history", move || compact(store, head))
    })
    .await;
}

/// Calls `compact` with a sequence that was the head at least `COMPACTION_GRACE` ago.
async fn follow_commits<F: Future<Output = ()>>(
    mut commits: tokio::sync::watch::Receiver<i64>,
    compact: impl Fn(i64) -> F,
) {
    let mut compacted_at = KEPT_CHANGES;
    loop {
        // A restore can take the head back.
        let is_due =
            |&head: &i64| head > KEPT_CHANGES && (head - compacted_at).abs() >= COMPACTION_STEP;
        let Ok(head) = commits.wait_for(is_due).await.map(|head| *head) else { return };
        sleep(COMPACTION_GRACE).await;
        compact(head).await;
        compacted_at = head;
    }
}

/// Compiles again each plan that another version of the planner made. Returns the version.
async fn recompile(store: &Store, planner: &Planner, budget: Budget) -> Result<String, Error> {
    let version = planner.version().await?;
    if store.all_compiled_by(&version).await? {
        return Ok(version);
    }
    tracing::info!(?version, "compiling plans again, as probe-planner's version has changed");
    let mut next = Some(String::new());
    while let Some(after) = next {
        budget.wait_for_room(store).await?;
        let page = store.compiled_by_others(&version, &after, RECOMPILE_PAGE).await?;
        next = page.continues_after;
        let stale: Vec<Revision> = page.objects.into_iter().map(|(_, revision)| revision).collect();
        if !recompile_together(store, planner, &stale).await? {
            // One model that the planner refuses must not hold back the others.
            for one in stale.chunks(1) {
                recompile_together(store, planner, one).await?;
            }
        }
    }
    Ok(version)
}

/// Returns false if the planner refused the models, whose revisions then keep their plans.
async fn recompile_together(
    store: &Store,
    planner: &Planner,
    stale: &[Revision],
) -> Result<bool, Error> {
    let models = stale.iter().map(|revision| revision.model.clone().unwrap_or_default());
    match planner.recompile(models.collect()).await {
        Ok(compiled) => {
            let plans = stale.iter().cloned().zip(compiled.plans).collect();
            revisions::replace_plans(store, plans, compiled.planner_version).await?;
            Ok(true)
        }
        Err(refusal @ PlannerError::Refused(_)) => {
            if let [revision] = stale {
                tracing::warn!("{} keeps its old plan: {refusal}", revision.name);
            }
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

/// Removes what has expired by `now`. Returns when something next expires.
pub(crate) async fn expire(
    store: &Store,
    now: SystemTime,
) -> Result<Option<SystemTime>, StoreError> {
    loop {
        match store.next_expiry().await? {
            Some(next) if next <= now => {}
            later => return Ok(later),
        }
        for name in store.write(move |write| Box::pin(write.delete_expired(now))).await? {
            tracing::info!("{name} has expired");
        }
    }
}

/// Drops the changes that are more than `KEPT_CHANGES` before `head`.
pub(crate) async fn compact(store: &Store, head: i64) -> Result<(), StoreError> {
    // A database that has been restored since may not reach as far as `head`.
    let oldest_kept = move |write: &Write| head.min(write.head()) - KEPT_CHANGES;
    while store.write(move |write| Box::pin(write.drop_changes_before(oldest_kept(write)))).await? {
    }
    Ok(())
}

/// Tries until `attempt` succeeds, ever less often.
async fn retry<T, E, F>(what: &str, attempt: impl Fn() -> F) -> T
where
    E: std::error::Error + 'static,
    F: Future<Output = Result<T, E>>,
{
    let mut retry = Retry::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => {
                retry.failed(format!("cannot {what}, and will keep trying"), &error, None)
            }
        };
        retry.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::{sync::watch, time::Instant};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn compaction_goes_by_the_head_of_a_minute_ago() {
        let (head, commits) = watch::channel(0);
        let start = Instant::now();
        let calls = RefCell::new(Vec::new());
        let compact = |head| {
            calls.borrow_mut().push((start.elapsed().as_secs(), head));
            future::ready(())
        };
        let write = async move {
            for (sequence, pause) in
                [(10_500, 100), (30_000, 59), (90_000, 500), (90_001, 500), (20_000, 500)]
            {
                head.send_replace(sequence);
                sleep(Duration::from_secs(pause)).await;
            }
        };
        tokio::join!(follow_commits(commits, compact), write);
        assert_eq!(calls.into_inner(), [(160, 30_000), (220, 90_000), (1219, 20_000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_slow_down_to_a_limit() {
        let start = Instant::now();
        let times = RefCell::new(Vec::new());
        let attempt = || {
            times.borrow_mut().push(start.elapsed().as_millis());
            future::ready(if times.borrow().len() < 10 { Err(StoreError::Locked) } else { Ok(()) })
        };
        retry("test", attempt).await;
        let times = times.into_inner();
        let longest = [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000];
        assert_eq!(times.len(), longest.len() + 1);
        for (pair, longest) in times.windows(2).zip(longest) {
            assert!((longest / 2..=longest).contains(&(pair[1] - pair[0])), "{times:?}");
        }
    }
}

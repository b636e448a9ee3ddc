//! Knows callers by their tokens: from the cache, or by a review that they share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    review::{Reviewer, Token},
    token_cache::{Digest, Lifetimes, Lookup, TokenCache, Verdict},
};
use crate::{identity::Identity, sync::lock};

/// In each queue. This is all the load that a server can put on the API server.
const REVIEWS_AT_ONCE: usize = 8;
const REVIEWS_WAITING: usize = 1024;
const LONGEST_QUEUEING: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Tokens(Arc<Shared>);

struct Shared {
    reviewer: Reviewer,
    state: Mutex<State>,
    /// Apart, so that a flood of wrong tokens cannot delay the news that a good one is revoked.
    new_tokens: ReviewQueue,
    renewals: ReviewQueue,
}

struct State {
    cache: TokenCache,
    /// Each is cancelled when its review is over.
    under_review: HashMap<Digest, CancellationToken>,
    is_failing: bool,
}

struct ReviewQueue {
    queued: Arc<Semaphore>,
    running: Semaphore,
}

impl Tokens {
    pub(super) fn new(reviewer: Reviewer, lifetimes: Lifetimes) -> Self {
        let queue = || ReviewQueue {
            queued: Semaphore::new(REVIEWS_WAITING).into(),
            running: Semaphore::new(REVIEWS_AT_ONCE),
        };
        let cache = TokenCache::new(lifetimes);
        let state = Mutex::new(State { cache, under_review: HashMap::new(), is_failing: false });
        Self(Arc::new(Shared { reviewer, state, new_tokens: queue(), renewals: queue() }))
    }

    /// Whose token a new call carries.
    pub(super) async fn identity(&self, token: &Token) -> Result<Arc<Identity>, Status> {
        let (mut lookup, review) = self.look_up(token);
        if let Some(review) = review.filter(|_| lookup.should_wait) {
            review.cancelled().await;
            lookup = lock(&self.0.state).cache.look_up(&token.digest, Instant::now());
        }
        outcome(lookup.verdict)
    }

    /// Whether an open stream's token is still that of `identity`. It never waits.
    pub(super) fn recheck(&self, token: &Token, identity: &Identity) -> Result<(), Status> {
        if *outcome(self.look_up(token).0.verdict)? == *identity {
            return Ok(());
        }
        Err(Status::unavailable("the groups of the token's owner have changed; call again"))
    }

    /// If so, the API server was answering then.
    pub(super) fn was_reviewed_since(&self, token: &Token, time: SystemTime) -> bool {
        let Ok(elapsed) = time.elapsed() else { return false };
        let reviewed_at = lock(&self.0.state).cache.answered_at(&token.digest);
        reviewed_at.is_some_and(|at| at.elapsed() <= elapsed)
    }

    pub(super) fn prune(&self) {
        lock(&self.0.state).cache.prune(Instant::now());
    }

    /// What is known, and the review that is under way if one is due.
    fn look_up(&self, token: &Token) -> (Lookup, Option<CancellationToken>) {
        let mut state = lock(&self.0.state);
        let lookup = state.cache.look_up(&token.digest, Instant::now());
        if !lookup.is_due {
            return (lookup, None);
        }
        if let Some(review) = state.under_review.get(&token.digest) {
            return (lookup, Some(review.clone()));
        }
        let is_renewal = matches!(lookup.verdict, Verdict::Accepted(_));
        let Ok(permit) = self.queue(is_renewal).queued.clone().try_acquire_owned() else {
            // Counted as a failure, so that the token's grace runs.
            if is_renewal {
                state.cache.failed(token.digest, Instant::now());
            }
            return (state.cache.look_up(&token.digest, Instant::now()), None);
        };
        let review = CancellationToken::new();
        state.under_review.insert(token.digest, review.clone());
        drop(state);
        // A task, because the review must go on for the others if this caller hangs up.
        let (tokens, token, over) = (self.clone(), token.clone(), review.clone().drop_guard());
        tokio::spawn(async move {
            tokens.review(&token, is_renewal).await;
            drop((permit, over));
        });
        (lookup, Some(review))
    }

    fn queue(&self, is_renewal: bool) -> &ReviewQueue {
        if is_renewal { &self.0.renewals } else { &self.0.new_tokens }
    }

    async fn review(&self, token: &Token, is_renewal: bool) {
        let answer = match timeout(LONGEST_QUEUEING, self.queue(is_renewal).running.acquire()).await
        {
            Ok(_permit) => self.0.reviewer.review(token).await,
            Err(_) => Err("too many reviews are waiting".to_owned()),
        };
        let now = Instant::now();
        let left =
            token.expiry().map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        let mut state = lock(&self.0.state);
        state.under_review.remove(&token.digest);
        match (&answer, std::mem::replace(&mut state.is_failing, answer.is_err())) {
            (Err(cause), false) => {
                tracing::warn!("cannot review tokens, so only those in use are accepted: {cause}");
            }
            (Ok(_), true) => tracing::info!("tokens are reviewed again"),
            _ => {}
        }
        match answer {
            Ok(owner) => {
                let expires_at = left.and_then(|left| now.checked_add(left));
                state.cache.answered(token.digest, owner, expires_at, now);
            }
            Err(_) => state.cache.failed(token.digest, now),
        }
    }
}

fn outcome(verdict: Verdict) -> Result<Arc<Identity>, Status> {
    match verdict {
        Verdict::Accepted(identity) => Ok(identity),
        Verdict::Expired => Err(Status::unauthenticated("the token has expired")),
        Verdict::Refused => {
            Err(Status::unauthenticated("the token is not valid, or is for another audience"))
        }
        // Not UNAUTHENTICATED, on which a client would stop trying.
        Verdict::Unknown => Err(Status::unavailable("the token cannot be checked now")),
    }
}

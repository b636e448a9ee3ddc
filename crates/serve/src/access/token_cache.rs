//! What reviews have said of tokens, by digest, and how long that counts. It does no I/O.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::identity::Identity;

/// Above the tracker's limit on streams, each of which may have a token of its own.
const CAPACITY: usize = 100_000;
const REFUSED_FOR: Duration = Duration::from_secs(5);
/// After a failed review. Nobody waits for that of an accepted token, so it can be slower.
const RETRY_UNKNOWN: Duration = Duration::from_secs(1);
const RETRY_ACCEPTED: Duration = Duration::from_secs(10);
/// A token that is not in use is not reviewed, so an outage must not find it still accepted.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10 * 60);

pub(super) type Digest = [u8; 32];

#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetimes {
    /// Between the reviews of an accepted token.
    pub(super) interval: Duration,
    /// How much longer it stays accepted while reviews fail.
    pub(super) grace: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Accepted(Arc<Identity>),
    Refused,
    Expired,
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Lookup {
    /// The best that is known now.
    pub(super) verdict: Verdict,
    /// The token should be reviewed.
    pub(super) is_due: bool,
    /// A new call should wait for that review. Once one has failed, calls do not queue behind it.
    pub(super) should_wait: bool,
}

#[derive(Debug)]
struct Entry {
    verdict: Verdict,
    reviewed_at: Instant,
    due_at: Instant,
    expires_at: Option<Instant>,
    used_at: Instant,
    is_failing: bool,
}

#[derive(Debug)]
pub(super) struct TokenCache {
    lifetimes: Lifetimes,
    by_digest: HashMap<Digest, Entry>,
}

impl TokenCache {
    pub(super) fn new(lifetimes: Lifetimes) -> Self {
        Self { lifetimes, by_digest: HashMap::new() }
    }

    pub(super) fn look_up(&mut self, digest: &Digest, now: Instant) -> Lookup {
        let Some(entry) = self.by_digest.get_mut(digest) else {
            return Lookup { verdict: Verdict::Unknown, is_due: true, should_wait: true };
        };
        entry.used_at = now;
        if entry.expires_at.is_some_and(|expiry| expiry <= now) {
            return Lookup { verdict: Verdict::Expired, is_due: false, should_wait: false };
        }
        let Lifetimes { interval, grace } = self.lifetimes;
        if entry.is_failing && entry.reviewed_at + interval + grace <= now {
            entry.verdict = Verdict::Unknown;
        }
        let is_due = entry.due_at <= now;
        let is_in_grace = entry.is_failing && matches!(entry.verdict, Verdict::Accepted(_));
        Lookup { verdict: entry.verdict.clone(), is_due, should_wait: is_due && !is_in_grace }
    }

    /// When the token was last reviewed, unless a review has failed since.
    pub(super) fn answered_at(&self, digest: &Digest) -> Option<Instant> {
        self.by_digest.get(digest).filter(|entry| !entry.is_failing).map(|entry| entry.reviewed_at)
    }

    /// Notes the API server's answer: the owner, or `None` for a refusal.
    pub(super) fn answered(
        &mut self,
        digest: Digest,
        owner: Option<Identity>,
        expires_at: Option<Instant>,
        now: Instant,
    ) {
        let (verdict, good_for) = match owner {
            Some(identity) => (Verdict::Accepted(identity.into()), self.lifetimes.interval),
            None => (Verdict::Refused, REFUSED_FOR),
        };
        let entry = Entry { verdict, due_at: now + good_for, expires_at, ..Entry::unknown(now) };
        self.by_digest.insert(digest, entry);
    }

    /// Notes that a review got no answer.
    pub(super) fn failed(&mut self, digest: Digest, now: Instant) {
        let entry = self.by_digest.entry(digest).or_insert_with(|| Entry::unknown(now));
        entry.is_failing = true;
        entry.due_at = now
            + match entry.verdict {
                Verdict::Accepted(_) => RETRY_ACCEPTED.min(self.lifetimes.interval),
                _ => RETRY_UNKNOWN,
            };
    }

    /// Forgets what is of no more use and, beyond the capacity, what was used longest ago.
    pub(super) fn prune(&mut self, now: Instant) {
        let is_accepted = |entry: &Entry| matches!(entry.verdict, Verdict::Accepted(_));
        self.by_digest.retain(|_, entry| {
            now < entry.used_at + if is_accepted(entry) { FORGOTTEN_AFTER } else { REFUSED_FOR }
        });
        if let Some(excess) = self.by_digest.len().checked_sub(CAPACITY + 1) {
            let worth = |entry: &Entry| (is_accepted(entry), entry.used_at);
            let mut all: Vec<_> = self.by_digest.iter().map(|(d, e)| (worth(e), *d)).collect();
            all.select_nth_unstable(excess);
            all[..=excess].iter().for_each(|(_, digest)| _ = self.by_digest.remove(digest));
        }
    }
}

impl Entry {
    fn unknown(now: Instant) -> Self {
        Self {
            verdict: Verdict::Unknown,
            reviewed_at: now,
            due_at: now,
            expires_at: None,
            used_at: now,
            is_failing: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Subject;

    const TOKEN: Digest = [0xff; 32];

    fn owner() -> Option<Identity> {
        Identity::new(vec![Subject::User("router".into())])
    }

    fn accepted() -> Verdict {
        Verdict::Accepted(owner().unwrap().into())
    }

    /// A cache with an interval of 60 s and a grace of 300 s, and its clock in seconds.
    fn cache() -> (TokenCache, impl Fn(u64) -> Instant) {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let cache = TokenCache::new(Lifetimes { interval: seconds(60), grace: seconds(300) });
        (cache, move |second| start + seconds(second))
    }

    fn short(lookup: Lookup) -> (Verdict, bool, bool) {
        (lookup.verdict, lookup.is_due, lookup.should_wait)
    }

    #[test]
    fn an_answer_counts_for_a_while_and_a_refusal_replaces_it() {
        let (mut cache, at) = cache();
        assert_eq!(short(cache.look_up(&TOKEN, at(0))), (Verdict::Unknown, true, true));
        cache.answered(TOKEN, owner(), None, at(0));
        assert_eq!(short(cache.look_up(&TOKEN, at(59))), (accepted(), false, false));
        assert_eq!(short(cache.look_up(&TOKEN, at(60))), (accepted(), true, true));
        cache.answered(TOKEN, None, None, at(60));
        assert_eq!(short(cache.look_up(&TOKEN, at(64))), (Verdict::Refused, false, false));
        assert!(cache.look_up(&TOKEN, at(65)).should_wait);
        cache.failed(TOKEN, at(65));
        assert_eq!(cache.look_up(&TOKEN, at(65)).verdict, Verdict::Refused);
    }

    #[test]
    fn an_outage_keeps_an_accepted_token_for_the_grace_and_admits_no_other() {
        let (mut cache, at) = cache();
        cache.answered(TOKEN, owner(), None, at(0));
        cache.failed(TOKEN, at(60));
        assert_eq!(short(cache.look_up(&TOKEN, at(69))), (accepted(), false, false));
        assert_eq!(short(cache.look_up(&TOKEN, at(359))), (accepted(), true, false));
        assert_eq!(short(cache.look_up(&TOKEN, at(360))), (Verdict::Unknown, true, true));
        cache.answered(TOKEN, owner(), None, at(361));
        assert_eq!(cache.look_up(&TOKEN, at(361)).verdict, accepted());

        cache.failed([1; 32], at(400));
        assert_eq!(short(cache.look_up(&[1; 32], at(400))), (Verdict::Unknown, false, false));
    }

    #[test]
    fn no_grace_outlasts_the_tokens_own_expiry() {
        let (mut cache, at) = cache();
        cache.answered(TOKEN, owner(), Some(at(100)), at(0));
        cache.failed(TOKEN, at(60));
        assert_eq!(cache.look_up(&TOKEN, at(99)).verdict, accepted());
        assert_eq!(short(cache.look_up(&TOKEN, at(100))), (Verdict::Expired, false, false));
    }

    #[test]
    fn wrong_tokens_cannot_push_out_a_good_one_but_disuse_does() {
        let (mut cache, at) = cache();
        cache.answered(TOKEN, owner(), None, at(0));
        for number in 0..CAPACITY + 10 {
            let mut digest = [0; 32];
            digest[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
            cache.answered(digest, None, None, at(1));
        }
        cache.prune(at(2));
        assert_eq!(cache.by_digest.len(), CAPACITY);
        cache.prune(at(599));
        assert_eq!(cache.by_digest.keys().collect::<Vec<_>>(), [&TOKEN]);
        cache.prune(at(600));
        assert!(cache.by_digest.is_empty());
    }
}

//! What every loop that tries again needs: a growing pause, and a log line for each new cause.

use std::{error::Error, fmt::Display, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use crate::status::error_chain;

/// A server that asks for longer is tried again after this, so that one bad header stops nothing.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The state of one operation's retries. Pauses double, with jitter so that replicas do not retry
/// in step, and are never shorter than the server's `Retry-After`.
#[derive(Debug)]
pub struct Retry {
    first: Duration,
    longest: Duration,
    next: Duration,
    /// The cause that was last logged. `None` since the last success.
    cause: Option<String>,
    not_before: Option<Instant>,
}

impl Retry {
    /// Only a `Retry-After` makes a pause longer than `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first, cause: None, not_before: None }
    }

    /// Logs `WHAT: CAUSE` unless the last failure had the same cause. Returns the cause.
    pub fn failed(
        &mut self,
        what: impl Display,
        error: &(dyn Error + 'static),
        retry_after: Option<Duration>,
    ) -> String {
        // The cause may quote a server, which must not be able to forge a line.
        let cause = error_chain(error).replace(char::is_control, " ");
        if self.cause.as_ref() != Some(&cause) {
            tracing::warn!("{what}: {cause}");
            self.cause = Some(cause.clone());
        }
        let asked = retry_after.map(|pause| Instant::now() + pause.min(LONGEST_RETRY_AFTER));
        self.not_before = self.not_before.max(asked);
        cause
    }

    /// Makes the next pause the first again. Returns whether this ends a run of failures.
    pub fn succeeded(&mut self) -> bool {
        self.next = self.first;
        self.cause.take().is_some()
    }

    /// The next pause, for a caller that keeps its own timer.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        let asked = self.not_before.map(|at| at.saturating_duration_since(Instant::now()));
        pause.max(asked.unwrap_or_default())
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        sleep(self.next_pause()).await;
    }

    /// Sleeps only for what is left of a `Retry-After`, for a loop that other things pace.
    pub async fn wait_for_retry_after(&mut self) {
        if let Some(at) = self.not_before {
            sleep_until(at).await;
            self.not_before = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{self, Read, Seek},
        sync::Arc,
    };

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn pauses_double_to_a_limit_and_outlast_retry_after() {
        let (mut retry, error) = (Retry::new(SECOND, 4 * SECOND), io::Error::other("busy"));
        for most in [1, 2, 4, 4] {
            assert!((most * SECOND / 2..=most * SECOND).contains(&retry.next_pause()));
        }
        retry.succeeded();
        assert!(retry.next_pause() <= SECOND);

        retry.failed("no", &error, Some(9 * SECOND));
        assert_eq!(retry.next_pause(), 9 * SECOND);
        retry.failed("no", &error, Some(Duration::MAX));
        let start = Instant::now();
        retry.wait_for_retry_after().await;
        assert_eq!(start.elapsed(), LONGEST_RETRY_AFTER);
    }

    #[test]
    fn each_new_cause_is_logged_once_and_on_one_line() {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let logger = tracing_subscriber::fmt().with_writer(file.clone()).finish();
        tracing::subscriber::with_default(logger, || {
            let mut retry = Retry::new(SECOND, SECOND);
            for cause in ["refused", "refused", "denied\nforged", "denied\nforged"] {
                retry.failed("no store", &io::Error::other(cause), None);
            }
            assert!(retry.succeeded() && !retry.succeeded());
            retry.failed("no store", &io::Error::other("denied\nforged"), None);
        });
        let mut log = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
        let causes: Vec<_> = log.lines().map(|l| l.split_once("no store: ").unwrap().1).collect();
        assert_eq!(causes, ["refused", "denied forged", "denied forged"]);
    }
}

//! All that the clients did and saw, in one order.
//!
//! An intention is recorded before it is acted on, and an observation after it is made. So a cause
//! always precedes its effect, and no check of safety needs a clock.

use std::{
    fs::{self, File},
    io::Write,
    mem,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use readyline_integration::WAIT_TIMEOUT;
use serde::{Deserialize, Serialize};

use crate::schedule::{Fault, Target};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Since the run began.
    pub(crate) millis: u64,
    pub(crate) event: Event,
}

/// Backends go by their names, which are never used twice: a Pod's name, or a declared address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Injected(Fault),
    Lifted(Fault),
    /// No fault is in force, and none will be until the trackers agree.
    Healed,
    /// The planner and both stores are down.
    BlackoutBegan,
    /// They are still down. This Pod was created meanwhile, and given time to be routed.
    BlackoutEnding(String),
    /// The trackers are paused, and the API server says that this early Pod is Ready.
    ReadyInPause(String),
    /// The trackers are paused, this starting Pod is gone, and something answers at its address.
    ReplacedInPause(String),
    /// The trackers are paused, and this declared backend is up within its startup allowance.
    UpInPause(String),
    /// The trackers have had their time to catch up after a long pause.
    CaughtUp,
    /// The run is over, and declared backends close without further notice.
    Stopping,
    /// A service ended unasked, or badly when asked.
    Crashed(Target, String),

    /// An attempt is about to be sent. Unless acknowledged, it may take effect at any later time.
    Writing(Change),
    Acknowledged(Change),

    /// A watcher lists from the start, without a token.
    Listing {
        watcher: usize,
    },
    /// A replica has accepted a watcher's token.
    Resumed {
        watcher: usize,
        replica: usize,
    },
    TokenRefused {
        watcher: usize,
        replica: usize,
    },
    Batch {
        watcher: usize,
        changes: Vec<(i64, Change)>,
        has_token: bool,
    },

    /// The last of this backend's gates is about to be allowed to pass.
    Opening(String),
    /// Nothing will give cause to withdraw this backend until it is `Ending`.
    Steady(String),
    Ending(String),
    /// What the API server says of a Pod.
    Pod(String, State),

    Heard {
        router: Router,
        name: String,
        uid: String,
        state: State,
    },
    Stale(Router, bool),
    /// Sent on a stream that stays open through a long pause.
    Streamed {
        tracker: usize,
        name: String,
        state: State,
    },
}

/// What becomes of one stored object. No two writes make the same change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) name: String,
    /// `None` for a deletion.
    pub(crate) value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Router {
    pub(crate) tracker: usize,
    /// It follows the Pods, and not the declared backends.
    pub(crate) of_pods: bool,
}

impl Router {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..2).flat_map(|tracker| [true, false].map(|of_pods| Self { tracker, of_pods }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Waiting,
    Early,
    Ready,
    /// Its startup probe is said to have failed for good.
    Held,
    Gone,
}

/// Each entry also goes to a file at once, so that a run that breaks off leaves its history.
#[derive(Clone)]
pub(crate) struct History {
    began: Instant,
    recorded: Arc<Mutex<(Vec<Entry>, File)>>,
}

impl History {
    pub(crate) fn create(path: &Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self { began: Instant::now(), recorded: Arc::new(Mutex::new((Vec::new(), file))) })
    }

    pub(crate) fn record(&self, event: Event) {
        let (entries, file) = &mut *self.recorded.lock().unwrap();
        let entry = Entry { millis: self.began.elapsed().as_millis() as u64, event };
        let line = serde_json::to_string(&entry).expect("an entry is JSON") + "\n";
        file.write_all(line.as_bytes()).expect("the history can be written");
        entries.push(entry);
    }

    /// Where the next entry will be.
    pub(crate) fn end(&self) -> usize {
        self.recorded.lock().unwrap().0.len()
    }

    /// Shows `is_last` each entry from `cursor` on, as they come, until it says so.
    pub(crate) async fn follow(
        &self,
        what: &str,
        cursor: &mut usize,
        mut is_last: impl FnMut(&Entry) -> bool,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            for entry in &self.recorded.lock().unwrap().0[*cursor..] {
                *cursor += 1;
                if is_last(entry) {
                    return Ok(());
                }
            }
            ensure!(began.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub(crate) fn take(&self) -> Vec<Entry> {
        mem::take(&mut self.recorded.lock().unwrap().0)
    }
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<Entry>> {
    let place = path.display();
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {place}"))?;
    let parse = |(line, number)| {
        serde_json::from_str(line).with_context(|| format!("{place}:{number}: not an entry"))
    };
    text.lines().zip(1_usize..).map(parse).collect()
}

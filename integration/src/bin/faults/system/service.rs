//! One of the product's services, restarted as a kubelet would restart it.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use readyline_integration::{Launcher, Readyline, WAIT_TIMEOUT, endpoint};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    history::{Event, History},
    schedule::Target,
};

/// What revision-state exits with if its database is away when it starts.
const COULD_NOT_RUN: i32 = 2;
const RESTART_PAUSE: Duration = Duration::from_millis(300);

pub(super) struct Service {
    target: Target,
    launcher: Launcher,
    log: PathBuf,
    running: Option<Readyline>,
    history: History,
}

impl Service {
    /// Its log goes into `folder`.
    pub(super) fn new(
        target: Target,
        mut launcher: Launcher,
        folder: &Path,
        history: &History,
    ) -> Self {
        let log = folder.join(format!("{target:?}.log").to_lowercase().replace(['(', ')'], ""));
        // Each start appends, so an earlier run's log must go.
        File::create(&log).expect("the log can be written");
        launcher.log_to(&log);
        Self { target, launcher, log, running: None, history: history.clone() }
    }

    /// Returns once it answers calls, which may be before it has synced.
    pub(super) async fn start(&mut self) {
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < 3 * WAIT_TIMEOUT, "no start; see {}", self.log.display());
            let server = self.running.get_or_insert_with(|| self.launcher.spawn());
            let mut health = HealthClient::new(endpoint(server.address).connect_lazy());
            tokio::select! {
                status = server.process.wait() => {
                    let is_store = matches!(self.target, Target::Store(_));
                    if !is_store || status.code() != Some(COULD_NOT_RUN) {
                        self.crashed(format!("{status} while starting"));
                    }
                    self.running = None;
                    sleep(RESTART_PAUSE).await;
                }
                answer = timeout(WAIT_TIMEOUT, health.check(HealthCheckRequest::default())) => {
                    match answer {
                        Ok(Ok(_)) => return,
                        _ => sleep(Duration::from_millis(30)).await,
                    }
                }
            }
        }
    }

    /// Notes a crash, and makes up for it.
    pub(super) async fn supervise(&mut self) {
        if let Some(status) = self.running.as_mut().and_then(|server| server.process.exit_status())
        {
            self.crashed(status.to_string());
            self.running = None;
            self.start().await;
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.running.as_ref().expect("it is running").process.signal(signal);
    }

    pub(super) async fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        let mut server = self.running.take().expect("it is running");
        match timeout(WAIT_TIMEOUT, server.process.wait()).await {
            Ok(status) if status.success() || signal == Signal::KILL => {}
            ended => self.crashed(format!("after {signal:?}: {ended:?}")),
        }
    }

    fn crashed(&self, how: String) {
        self.history.record(Event::Crashed(self.target, how));
    }
}

//! The three services as processes of their own, as they run in production.

use readyline_integration::{Readyline, binary, free_address};
use tempfile::TempDir;
use tokio::process::Command;

/// Lets backends be declared on loopback.
pub(crate) const LOOPBACK: &str = "--declared-cidrs=127.0.0.0/8";

pub(crate) struct Services {
    pub(crate) state: Readyline,
    pub(crate) tracker: Readyline,
    _planner: Readyline,
    _data: TempDir,
}

impl Services {
    /// Starts them, with `tracker` as the command for backend-tracker, and waits until it has synced.
    pub(crate) async fn start(tracker: &mut Command) -> anyhow::Result<Self> {
        let data = tempfile::tempdir()?;
        let planner =
            Readyline::serve(&mut Command::new(binary("probe-planner")), free_address()).await;
        let mut state = Command::new(binary("revision-state"));
        state.arg(format!("--planner={}", planner.address)).arg("--data").arg(data.path());
        let state = Readyline::serve(state.arg(LOOPBACK), free_address()).await;
        let tracker =
            Readyline::serve(tracker.arg(format!("--state={}", state.address)), free_address())
                .await;
        tracker.router("default/web").staleness(false).await;
        Ok(Self { state, tracker, _planner: planner, _data: data })
    }
}

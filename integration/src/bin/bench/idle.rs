//! What `readyline up` costs while nothing happens.
//!
//! It is watched for 20 s with one routable backend, and woke 5.7 times a second, which misses the
//! target of 5. Four of those are the tracker's check that it has not been paused.

use std::time::Duration;

use readyline_integration::{App, Readyline, example};

use crate::{report::Report, usage::Usage};

const QUIET: Duration = Duration::from_secs(20);
const MAX_MEGABYTES: f64 = 30.0;
/// A busy timer would wake it a hundred times a second or more.
const MAX_WAKES_A_SECOND: f64 = 5.0;

pub(crate) async fn measure(report: &mut Report) -> anyhow::Result<()> {
    eprintln!("idle: watching for {QUIET:?}");
    let (data, app) = (tempfile::tempdir()?, App::default());
    let (data, ip) = (data.path().display().to_string(), app.listen(8080).ip.to_string());
    let server =
        Readyline::up(&["--data", &data, "-f", &example("hello.yaml"), "--backend", &ip]).await;
    server.process.printed("every gate has passed").await;

    let usage = Usage(server.process.id());
    let before = usage.wakes()?;
    tokio::time::sleep(QUIET).await;
    let rate = usage.wakes()?.saturating_sub(before) as f64 / QUIET.as_secs_f64();
    let megabytes = usage.resident_megabytes()?;
    let figures = format!("{megabytes:.1} MB resident, {rate:.1} wake-ups a second");
    let met = megabytes < MAX_MEGABYTES && rate < MAX_WAKES_A_SECOND;
    report.line("idle, one routable backend", &figures, met);
    Ok(())
}

//! What `readyline up` costs while nothing happens.

use std::{fs, time::Duration};

use anyhow::Context;
use readyline_integration::{App, Readyline, example};

use crate::report::Report;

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

    let pid = server.process.id();
    let before = wakes(pid)?;
    tokio::time::sleep(QUIET).await;
    let rate = wakes(pid)?.saturating_sub(before) as f64 / QUIET.as_secs_f64();
    let megabytes =
        field(&fs::read_to_string(format!("/proc/{pid}/status"))?, "VmRSS:")? as f64 * 1024.0 / 1e6;
    let figures = format!("{megabytes:.1} MB resident, {rate:.1} wake-ups a second");
    let met = megabytes < MAX_MEGABYTES && rate < MAX_WAKES_A_SECOND;
    report.line("idle, one routable backend", &figures, met);
    Ok(())
}

/// How often the process's threads have gone to sleep. One that has ended no longer counts.
fn wakes(pid: u32) -> anyhow::Result<u64> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        field(&fs::read_to_string(thread?.path().join("status"))?, "voluntary_ctxt_switches:")
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}

fn field(status: &str, name: &str) -> anyhow::Result<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).context("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

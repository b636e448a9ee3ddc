//! What a process uses, as Linux counts it.

use std::{fs, net::SocketAddr, process::Command, time::Duration};

use anyhow::Context;
use rustix::process::{Pid, setpriority_process};

/// A process by its ID.
#[derive(Clone, Copy)]
pub(crate) struct Usage(pub(crate) u32);

impl Usage {
    pub(crate) fn own() -> Self {
        Self(std::process::id())
    }

    pub(crate) fn resident_megabytes(self) -> anyhow::Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// The most that it has ever had resident.
    pub(crate) fn peak_megabytes(self) -> anyhow::Result<f64> {
        self.megabytes("VmHWM:")
    }

    /// The time that its threads have spent on a core, to the nanosecond.
    pub(crate) fn cpu(self) -> anyhow::Result<Duration> {
        self.over_threads("schedstat", |text| field(text, "")).map(Duration::from_nanos)
    }

    /// How often its threads have gone to sleep.
    pub(crate) fn wakes(self) -> anyhow::Result<u64> {
        self.over_threads("status", |text| field(text, "voluntary_ctxt_switches:"))
    }

    /// Lets it run only when nothing else wants the core. New threads inherit that.
    pub(crate) fn lower_priority(self) -> anyhow::Result<()> {
        for thread in fs::read_dir(format!("/proc/{}/task", self.0))? {
            let id = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
            setpriority_process(id, 19)?;
        }
        Ok(())
    }

    pub(crate) fn open_files(self) -> anyhow::Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0))?.count())
    }

    fn megabytes(self, name: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        Ok(field(&status, name)? as f64 * 1024.0 / 1e6)
    }

    /// A thread that has ended no longer counts.
    fn over_threads(
        self,
        file: &str,
        read: impl Fn(&str) -> anyhow::Result<u64>,
    ) -> anyhow::Result<u64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0))?.flatten();
        let texts = threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok());
        texts.map(|text| read(&text)).sum()
    }
}

/// What the open connections of `processes` have received from `server`, as `ss` reports it.
pub(crate) fn bytes_received(processes: &[u32], server: SocketAddr) -> anyhow::Result<u64> {
    let sockets = Command::new("ss").args(["-tinpOH", "dst", &server.to_string()]).output()?;
    let text = String::from_utf8(sockets.stdout)?;
    let is_own = |line: &&str| processes.iter().any(|id| line.contains(&format!("pid={id},")));
    let counts = text.lines().filter(is_own).filter_map(|line| line.split_once("bytes_received:"));
    counts.map(|(_, count)| field(count, "")).sum()
}

/// The sockets in TIME_WAIT in this network namespace.
pub(crate) fn lingering_sockets() -> anyhow::Result<u64> {
    let text = fs::read_to_string("/proc/net/sockstat")?;
    field(text.split_once(" tw ").context("no count of TIME_WAIT")?.1, "")
}

/// The first number on the first line that begins with `name`.
fn field(text: &str, name: &str) -> anyhow::Result<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(name)).context("no such field")?;
    Ok(line.split_whitespace().next().unwrap_or_default().parse()?)
}

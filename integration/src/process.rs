//! Runs the product's binaries, and other programs, as processes that end with their owner.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::{
        Arc, LazyLock, Mutex, Once,
        atomic::{AtomicU32, Ordering},
    },
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use crate::wait::{WAIT_TIMEOUT, eventually};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// The path of one of the example manifests.
pub fn example(name: &str) -> String {
    repository().join("examples").join(name).display().to_string()
}

/// Has `this_program`, a command that ends with the test binary, run the calling test alone, and
/// fails unless that passes.
pub fn rerun_test(this_program: &mut std::process::Command) {
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let output = this_program.args(["--exact", &test, "--include-ignored"]).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {this_program:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|o| String::from_utf8_lossy(o));
    // A name that matches no test is a success too.
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// One of the workspace's binaries, in this process's profile. Cargo does not build another
/// package's binaries for a test, so it is asked to here, once; stale ones would test old code.
/// `READYLINE_TEST_BINARIES` names a folder of binaries to use as they are instead.
pub fn binary(name: &str) -> PathBuf {
    if let Some(folder) = env::var_os("READYLINE_TEST_BINARIES") {
        return Path::new(&folder).join(name);
    }
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        // With `--examples`, features are those of `cargo test`, so nothing is compiled twice.
        let mode = if cfg!(debug_assertions) { "--examples" } else { "--release" };
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--bins", mode]).current_dir(repository());
        // Build scripts would see these as changed settings, and run again.
        let is_ours =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
            cargo.env_remove(name);
        }
        assert!(cargo.status().expect("cargo runs").success(), "the binaries did not build");
    });
    let own = env::current_exe().expect("this program has a path");
    let folder = own.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    folder.expect("this program is in a folder").join(name)
}

/// A loopback address that no other caller, in this process or another, is likely to have.
pub(crate) fn fresh_ip() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(fastrand::u32(0x7f01_0000..0x7ff0_0000)));
    NEXT.fetch_add(1, Ordering::Relaxed).into()
}

/// A free port on an address of its own, so that it stays free while a server restarts.
pub fn free_address() -> SocketAddr {
    let listener = TcpListener::bind((fresh_ip(), 0)).expect("all of 127.0.0.0/8 is local");
    listener.local_addr().expect("a bound socket has an address")
}

/// What a program that has ended left behind.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status, or -1 if a signal ended it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    /// Asserts success, and returns the standard output as JSON.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).expect("the output is JSON")
    }

    /// Asserts this exit status, that each of `causes` was printed, and that nothing panicked.
    #[track_caller]
    pub fn fails(&self, status: i32, causes: &[&str]) {
        let output = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.status, status, "{output}");
        assert!(causes.iter().all(|cause| output.contains(cause)), "not {causes:?}: {output}");
        assert!(!output.contains("panicked"), "{output}");
    }
}

/// Runs a program to its end.
pub async fn run(command: &mut Command) -> Finished {
    let output =
        timeout(WAIT_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|_| panic!("{command:?} hung"));
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    Finished {
        status: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// A running program, killed on drop. Its standard error is shown if a test fails.
#[derive(Debug)]
pub struct Process {
    child: Child,
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    stdout: Lines,
    stderr: Lines,
}

type Lines = Arc<Mutex<Vec<String>>>;

impl Process {
    /// Starts one of the workspace's binaries.
    pub fn start(name: &str, arguments: &[impl AsRef<OsStr>]) -> Self {
        Self::spawn(Command::new(binary(name)).args(arguments))
    }

    /// Starts any program.
    pub fn spawn(command: &mut Command) -> Self {
        Self::run(command.stdin(Stdio::null()).stderr(Stdio::piped()))
    }

    /// Starts any program, for [`Self::type_line`].
    pub fn spawn_with_input(command: &mut Command) -> Self {
        Self::run(command.stdin(Stdio::piped()).stderr(Stdio::piped()))
    }

    /// Starts any program, with its standard error appended to `log` and not kept.
    pub(crate) fn spawn_with_log(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log);
        Self::run(command.stdin(Stdio::null()).stderr(log.expect("the log can be written")))
    }

    fn run(command: &mut Command) -> Self {
        command.stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap_or_else(|e| panic!("cannot run {command:?}: {e}"));
        let (stdout, stderr) = (collect(child.stdout.take()), collect(child.stderr.take()));
        Self { stdin: child.stdin.take().into(), child, stdout, stderr }
    }

    /// Writes a line to its standard input.
    pub async fn type_line(&self, line: &str) {
        let mut stdin = self.stdin.lock().await;
        let stdin = stdin.as_mut().expect("it was spawned with input");
        stdin.write_all(format!("{line}\n").as_bytes()).await.expect("it reads its input");
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.id().expect("it has not been waited for")
    }

    /// The lines printed so far on standard output.
    pub fn stdout(&self) -> Vec<String> {
        self.stdout.lock().unwrap().clone()
    }

    /// All that it has printed so far on standard error.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().join("\n")
    }

    /// Waits for a line on either output that holds `text`, and returns what follows `text` in it.
    pub async fn printed(&self, text: &str) -> String {
        let find = || {
            let after = |line: &String| Some(line.split_once(text)?.1.to_owned());
            [&self.stdout, &self.stderr]
                .iter()
                .find_map(|l| l.lock().unwrap().iter().find_map(after))
        };
        eventually(&format!("{text:?} is printed"), async || find().is_some()).await;
        find().expect("it was just found")
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id().cast_signed()).expect("a child's ID is positive");
        kill_process(pid, signal).expect("the child is ours to signal");
    }

    /// Freezes it with SIGSTOP, as a starved or suspended machine would.
    pub fn pause(&self) {
        pause_child(self.id());
    }

    /// Lets it go on, with SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Its exit status, if it has ended.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it can be waited for")
    }

    /// Sends a signal, and waits for the end.
    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.ended().await
    }

    /// Waits for the end, and fails the test if that does not come.
    pub async fn ended(&mut self) -> ExitStatus {
        timeout(WAIT_TIMEOUT, self.wait()).await.expect("it ends")
    }

    /// Waits for the end, however long that takes.
    pub async fn wait(&mut self) -> ExitStatus {
        self.child.wait().await.expect("it can be waited for")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.stderr.lock().unwrap();
            eprintln!("--- standard error ---\n{}", log[log.len().saturating_sub(30)..].join("\n"));
        }
    }
}

fn collect(pipe: Option<impl AsyncRead + Send + Unpin + 'static>) -> Lines {
    let lines = Lines::default();
    let Some(pipe) = pipe else { return lines };
    let (sink, mut reader) = (lines.clone(), BufReader::new(pipe).lines());
    tokio::spawn(async move {
        while let Ok(Some(line)) = reader.next_line().await {
            sink.lock().unwrap().push(line);
        }
    });
    lines
}

/// Sends SIGSTOP to a child of this process, and returns when all of its threads have stopped.
/// Sending is not enough: on a busy machine the others run on until one of them takes the signal.
pub fn pause_child(id: u32) {
    let pid = Pid::from_raw(id.cast_signed()).expect("a child's ID is positive");
    kill_process(pid, Signal::STOP).expect("the child is ours to signal");
    // An exit ends the wait too, and is left for the child's owner to collect.
    let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), until)).expect("it can be waited for");
}

//! How every test, benchmark and fault run starts the product's servers.

use std::{
    ffi::{OsStr, OsString},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    process::{Process, binary, free_address},
    readyline::Readyline,
};

/// One server's command line and environment. It can be started again and again, and listens at
/// the same address each time.
#[derive(Clone, Debug)]
pub struct Launcher {
    program: &'static str,
    binaries: Option<PathBuf>,
    address: SocketAddr,
    admin: Option<SocketAddr>,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    inherits_variables: bool,
    folder: Option<PathBuf>,
    max_open_files: Option<usize>,
    log: Option<PathBuf>,
}

impl Launcher {
    /// `readyline up`.
    pub fn up() -> Self {
        Self::new("readyline", &["up"])
    }

    /// probe-planner.
    pub fn planner() -> Self {
        Self::new("probe-planner", &[])
    }

    /// revision-state, with its planner at this address.
    pub fn state(planner: SocketAddr) -> Self {
        Self::new("revision-state", &[&format!("--planner={planner}")])
    }

    /// backend-tracker, with revision-state at this address.
    pub fn tracker(state: SocketAddr) -> Self {
        Self::new("backend-tracker", &[&format!("--state={state}")])
    }

    fn new(program: &'static str, arguments: &[&str]) -> Self {
        Self {
            program,
            binaries: None,
            address: free_address(),
            admin: None,
            arguments: arguments.iter().map(OsString::from).collect(),
            variables: Vec::new(),
            inherits_variables: true,
            folder: None,
            max_open_files: None,
            log: None,
        }
    }

    /// The name of its binary.
    pub fn program(&self) -> &'static str {
        self.program
    }

    /// Where it will listen: a free address, unless [`Self::at`] names one.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Has it listen at `address`.
    pub fn at(&mut self, address: SocketAddr) -> &mut Self {
        self.address = address;
        self
    }

    /// Takes its binary from `folder`, such as another release's.
    pub fn binary_in(&mut self, folder: &Path) -> &mut Self {
        self.binaries = Some(folder.to_owned());
        self
    }

    /// Gives it an admin port, which [`Readyline::admin`] names.
    pub fn with_admin_port(&mut self) -> &mut Self {
        self.admin = Some(free_address());
        self
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.arguments.extend(arguments.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Adds arguments, given as words between spaces.
    pub fn flags(&mut self, line: &str) -> &mut Self {
        self.args(line.split_whitespace())
    }

    /// Sets an environment variable.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Passes on none of this process's own environment.
    pub fn env_clear(&mut self) -> &mut Self {
        self.inherits_variables = false;
        self
    }

    /// Sets its working directory.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.folder = Some(folder.as_ref().to_owned());
        self
    }

    /// Has it track the Pods of the cluster that `kubeconfig` names.
    pub fn kubernetes(&mut self, kubeconfig: impl AsRef<Path>) -> &mut Self {
        self.arg("--kubernetes").env("KUBECONFIG", kubeconfig.as_ref())
    }

    /// Lets backends be declared on loopback.
    pub fn allow_loopback_backends(&mut self) -> &mut Self {
        self.arg("--declared-cidrs=127.0.0.0/8")
    }

    /// Sets a hard limit on its file descriptors, which it cannot raise.
    pub fn max_open_files(&mut self, limit: usize) -> &mut Self {
        self.max_open_files = Some(limit);
        self
    }

    /// Appends its standard error to a file, and keeps none in memory. For [`Self::spawn`] only,
    /// since [`Self::start`] reads the log.
    pub fn log_to(&mut self, file: impl Into<PathBuf>) -> &mut Self {
        self.log = Some(file.into());
        self
    }

    /// Starts it, and waits until it listens.
    pub async fn start(&self) -> Readyline {
        let server = self.spawn();
        server.listening().await;
        server
    }

    /// Starts it, and does not wait.
    pub fn spawn(&self) -> Readyline {
        let process = match &self.log {
            Some(file) => Process::spawn_with_log(&mut self.command(), file),
            None => Process::spawn(&mut self.command()),
        };
        Readyline { admin: self.admin, ..Readyline::at(process, self.address) }
    }

    /// The command, for a test that expects it to end by itself.
    pub fn command(&self) -> Command {
        let program = self
            .binaries
            .as_ref()
            .map_or_else(|| binary(self.program), |folder| folder.join(self.program));
        let mut command = match self.max_open_files {
            None => Command::new(program),
            Some(limit) => {
                let mut shell = Command::new("sh");
                shell
                    .args(["-c", &format!("ulimit -n {limit} && exec \"$0\" \"$@\"")])
                    .arg(program);
                shell
            }
        };
        command.args(&self.arguments).arg(format!("--listen={}", self.address));
        command.args(self.admin.map(|admin| format!("--admin-listen={admin}")));
        if !self.inherits_variables {
            command.env_clear();
        }
        command.envs(self.variables.iter().cloned());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }
}

/// The three services as processes of their own, as they run in production.
#[derive(Debug)]
pub struct Services {
    /// probe-planner.
    pub planner: Readyline,
    /// revision-state.
    pub state: Readyline,
    /// backend-tracker.
    pub tracker: Readyline,
    _data: TempDir,
}

impl Services {
    /// Starts them on a new SQLite store, each once `adjust` has had its launcher. Backends may be
    /// declared on loopback. The tracker may not have synced yet.
    pub async fn start(adjust: impl FnMut(&mut Launcher)) -> Self {
        Self::start_with(adjust, |tracker| _ = tracker.allow_loopback_backends()).await
    }

    /// Starts them with `adjust` for the tracker alone, which has no other flag, and waits until
    /// that has synced.
    pub async fn with_tracker(adjust: impl FnOnce(&mut Launcher)) -> Self {
        let services = Self::start_with(|_| {}, adjust).await;
        services.tracker.router("default/web").staleness(false).await;
        services
    }

    async fn start_with(
        mut adjust_each: impl FnMut(&mut Launcher),
        adjust_tracker: impl FnOnce(&mut Launcher),
    ) -> Self {
        let mut start = async |launcher: &mut Launcher| {
            adjust_each(launcher);
            launcher.start().await
        };
        let data = tempfile::tempdir().expect("a temporary folder can be made");
        let planner = start(&mut Launcher::planner()).await;
        let mut state = Launcher::state(planner.address);
        let state = start(state.allow_loopback_backends().arg("--data").arg(data.path())).await;
        let mut tracker = Launcher::tracker(state.address);
        adjust_tracker(&mut tracker);
        let tracker = start(&mut tracker).await;
        Self { planner, state, tracker, _data: data }
    }

    /// All three, each before the one that it calls.
    pub fn all(&mut self) -> [&mut Readyline; 3] {
        [&mut self.tracker, &mut self.state, &mut self.planner]
    }
}

impl Readyline {
    /// Starts `readyline up` with these arguments, on a free address.
    pub async fn up(arguments: &[&str]) -> Self {
        Launcher::up().args(arguments).start().await
    }

    /// Starts `readyline up` with these arguments at `address`.
    pub async fn up_at(address: SocketAddr, arguments: &[&str]) -> Self {
        Launcher::up().at(address).args(arguments).start().await
    }
}

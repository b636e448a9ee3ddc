//! A throw-away PostgreSQL server, run from the binaries of Debian's `postgresql` package.

use std::{
    fs::{self, File},
    io::{Seek, Write},
    net::SocketAddr,
    os::unix::{
        fs::{OpenOptionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use crate::{
    process::{Process, free_address},
    wait::eventually,
};

/// The user that the server runs as when the test runs as root, which PostgreSQL refuses.
const NOBODY: u32 = 65534;

/// A server with an empty database `readyline`, on an address of its own. It ends on drop.
#[derive(Debug)]
pub struct Postgres {
    /// `None` from a kill until the restart.
    server: Option<Child>,
    address: SocketAddr,
    folder: TempDir,
}

impl Postgres {
    /// The password in every URL.
    pub const PASSWORD: &str = "swordfish";

    /// Starts a server that does not sync to disk. Killing it still loses no commit.
    pub async fn start() -> Self {
        Self::start_with("fsync = off", &[]).await
    }

    /// Starts a server with these lines in `postgresql.conf`, and these files, each a name and its
    /// text, in its data folder.
    pub async fn start_with(settings: &str, files: &[(&str, &str)]) -> Self {
        static EMPTY_CLUSTER: LazyLock<Vec<u8>> = LazyLock::new(archive_empty_cluster);
        let mut postgres = Self { server: None, address: free_address(), folder: owned_folder() };
        let mut archive = tempfile::tempfile().expect("a temporary file");
        archive.write_all(&EMPTY_CLUSTER).and_then(|()| archive.rewind()).expect("it has room");
        finish(Command::new("tar").arg("-x").current_dir(&postgres.folder).stdin(archive));

        let (ip, port) = (postgres.address.ip(), postgres.address.port());
        let settings = format!(
            "listen_addresses = '{ip}'\nport = {port}\nunix_socket_directories = ''\n\
             dynamic_shared_memory_type = mmap\n{settings}\n"
        );
        for (name, text) in [("postgresql.conf", settings.as_str())].iter().chain(files) {
            let path = postgres.folder.path().join("data").join(name);
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(text.as_bytes())).expect("it can be written");
            Self::hand_over(&path);
        }
        postgres.restart().await;
        postgres
    }

    /// One of PostgreSQL's programs, of the newest version that is installed.
    pub fn program(name: &str) -> PathBuf {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let newest = versions.map(|version| version.path().join("bin")).max();
        newest.expect("Debian's postgresql package is installed").join(name)
    }

    /// Makes the server's user the owner of `path`.
    pub fn hand_over(path: &Path) {
        if can_become_nobody() {
            chown(path, Some(NOBODY), Some(NOBODY)).expect("root may give files away");
        }
    }

    /// Where it listens, across restarts.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of the database `readyline`.
    pub fn url(&self) -> String {
        Self::url_at(self.address, "readyline")
    }

    /// The URL of any database at `address`, which may be a proxy's.
    pub fn url_at(address: SocketAddr, database: &str) -> String {
        format!("postgres://readyline:{}@{address}/{database}", Self::PASSWORD)
    }

    /// A superuser's connection to the database `readyline`.
    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url()).await.expect("the server takes connections")
    }

    /// Runs `sql` on a connection of its own.
    pub async fn execute(&self, sql: &str) {
        let mut connection = self.connect().await;
        connection.execute(AssertSqlSafe(sql)).await.expect("the SQL runs");
        _ = connection.close().await;
    }

    /// Starts `pgbouncer`, from `PATH` and with its default settings, in front of it. Returns
    /// that, and the URL of the database through it.
    pub async fn behind_pgbouncer(&self) -> (Process, String) {
        let (server, address) = (self.address, free_address());
        let settings = format!(
            "[databases]\nreadyline = host={} port={}\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\nauth_file = users\n",
            server.ip(),
            server.port(),
            address.ip(),
            address.port()
        );
        let users = format!("\"readyline\" \"{}\"\n", Self::PASSWORD);
        for (name, text) in [("pgbouncer.ini", settings), ("users", users)] {
            let path = self.folder.path().join(name);
            fs::write(&path, text).expect("it can be written");
            Self::hand_over(&path);
        }
        let mut command = tokio::process::Command::new("pgbouncer");
        // It refuses to run as root, and `nobody` may not be able to reach the program.
        command.args(geteuid().is_root().then_some("--user=nobody")).arg("pgbouncer.ini");
        let process = Process::spawn(command.current_dir(&self.folder));
        process.printed("process up").await;
        (process, Self::url_at(address, "readyline"))
    }

    /// The ID of the server's main process.
    pub fn id(&self) -> u32 {
        self.server.as_ref().expect("it is running").id()
    }

    /// Signals the main process and then each of its children, which are in no common process
    /// group. STOP pauses the whole server, and CONT resumes it.
    pub fn signal(&self, signal: Signal) {
        send(self.id(), signal);
        living_children(self.id()).into_iter().for_each(|child| send(child, signal));
    }

    /// Ends all of its processes with SIGKILL.
    pub async fn kill(&mut self) {
        // Stopped, it replaces no child. A child that outlived it would keep the next server out.
        send(self.id(), Signal::STOP);
        eventually("PostgreSQL's processes have ended", async || {
            let children = living_children(self.id());
            children.iter().for_each(|&child| send(child, Signal::KILL));
            children.is_empty()
        })
        .await;
        let mut server = self.server.take().expect("it is running");
        server.kill().and_then(|()| server.wait()).expect("it is ours to end");
    }

    /// Starts it again on the same data and address, after a kill if it still runs.
    pub async fn restart(&mut self) {
        if self.server.is_some() {
            self.kill().await;
        }
        let log = File::options().append(true).create(true).open(self.folder.path().join("log"));
        let mut command = unprivileged("postgres", self.folder.path());
        command.args(["-D", "data"]).stderr(log.expect("the log can be written"));
        self.server = Some(command.spawn().expect("postgres runs"));
        eventually("PostgreSQL takes connections", async || {
            let ended = self.server.as_mut().and_then(|server| server.try_wait().ok()?);
            assert!(ended.is_none(), "PostgreSQL did not start:\n{}", self.log());
            // The last line of this file is the server's state.
            let state = fs::read_to_string(self.folder.path().join("data/postmaster.pid"));
            let id = format!("{}\n", self.id());
            state.is_ok_and(|state| state.starts_with(&id) && state.trim_end().ends_with("ready"))
        })
        .await;
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- PostgreSQL ---\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
        if self.server.as_mut().is_some_and(|server| matches!(server.try_wait(), Ok(None))) {
            self.signal(Signal::CONT);
            // An immediate shutdown, which unlike a kill gives back its shared memory.
            send(self.id(), Signal::QUIT);
            _ = self.server.as_mut().map(Child::wait);
        }
    }
}

/// A data folder as a tar archive, because `initdb` takes longer than most tests.
fn archive_empty_cluster() -> Vec<u8> {
    let folder = owned_folder();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).expect("it can be written");
        Postgres::hand_over(&path);
        File::open(path).expect("it was just written")
    };
    write("password", Postgres::PASSWORD);
    let mut initdb = unprivileged("initdb", folder.path());
    initdb.args(["-D", "data", "--username=readyline", "--pwfile=password", "--no-sync"]);
    // With SCRAM, a debug build would spend longer on logging in than on anything else.
    initdb.args(["--auth=password", "--wal-segsize=1", "--encoding=UTF8", "--locale=C"]);
    // Like most servers, it does not sort text by its bytes.
    finish(initdb.args(["--locale-provider=icu", "--icu-locale=en-US-u-ka-shifted"]));
    let mut single = unprivileged("postgres", folder.path());
    single.args(["--single", "-F", "-D", "data", "postgres"]);
    finish(single.stdin(write("create.sql", "CREATE DATABASE readyline STRATEGY file_copy\n")));
    finish(Command::new("tar").args(["-c", "data"]).current_dir(&folder))
}

fn owned_folder() -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    Postgres::hand_over(folder.path());
    folder
}

/// False for the root of a user namespace, which has no other user.
fn can_become_nobody() -> bool {
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    geteuid().is_root() && users.split_whitespace().nth(2) != Some("1")
}

fn unprivileged(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(Postgres::program(program));
    if can_become_nobody() {
        command.uid(NOBODY).gid(NOBODY);
    } else if geteuid().is_root() {
        command = Command::new("unshare");
        command.args([format!("--map-user={NOBODY}"), format!("--map-group={NOBODY}")]);
        command.arg(Postgres::program(program));
    }
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// Runs a program to its end, and returns its standard output.
fn finish(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A process may end by itself at any moment, so failing to signal it is no error.
fn send(id: u32, signal: Signal) {
    _ = Pid::from_raw(id.cast_signed()).map(|pid| kill_process(pid, signal));
}

fn living_children(parent: u32) -> Vec<u32> {
    let child = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        (fields.next()? != "Z" && fields.next()?.parse() == Ok(parent)).then_some(id)
    };
    fs::read_dir("/proc").expect("this is Linux").flatten().filter_map(child).collect()
}

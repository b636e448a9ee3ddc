//! Real routers in front of a workload, and steady requests through them.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use http::StatusCode;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::Command,
    task::JoinSet,
    time::sleep,
};

use crate::{
    cluster::ask,
    process::{Process, binary, free_address, repository, run},
    wait::eventually,
};

/// A cap on [`Steady`], whatever its owner does.
const MOST_REQUESTS: usize = 60_000;
const PAUSE: Duration = Duration::from_millis(10);

/// The status of the answer to a GET of `/` with this host name, once its body has arrived.
pub async fn status_of(router: SocketAddr, host: &str) -> anyhow::Result<StatusCode> {
    Ok(ask(router, host).await?.0)
}

/// The example router as a process of its own.
#[derive(Debug)]
pub struct ExampleRouter {
    /// The process.
    pub process: Process,
    /// Where it takes requests.
    pub address: SocketAddr,
}

impl ExampleRouter {
    /// Starts it with these further arguments, and waits until it has a snapshot.
    pub async fn start(workload: &str, trackers: &[SocketAddr], arguments: &[&str]) -> Self {
        let (address, mut command) = (free_address(), Command::new(binary("example-router")));
        command.arg(workload).arg(format!("--listen={address}")).args(arguments);
        command.args(trackers.iter().map(|tracker| format!("--tracker={tracker}")));
        let process = Process::spawn(&mut command);
        process.printed("stale=false").await;
        Self { process, address }
    }
}

/// grpcio's own xDS client. It needs a `python3` on `PATH` that has grpcio.
#[derive(Debug)]
pub struct GrpcClient {
    process: Process,
    _bootstrap: NamedTempFile,
}

impl GrpcClient {
    /// Starts it with what `readyline xds-bootstrap` prints. Several `trackers` stand behind one
    /// address, as they would behind a Service.
    pub async fn start(trackers: &[SocketAddr]) -> Self {
        let server = if let [only] = trackers { *only } else { front(trackers.to_vec()).await };
        let mut command = Command::new(binary("readyline"));
        let command = command.arg("xds-bootstrap").arg(format!("--server={server}"));
        Self::with_bootstrap(&run(command).await.json())
    }

    /// Starts it with this bootstrap file.
    pub fn with_bootstrap(bootstrap: &Value) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, bootstrap.to_string()).unwrap();
        let mut python = Command::new("python3");
        python.arg(repository().join("integration/python/xds_client.py"));
        python.env("GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS", "true");
        let process = Process::spawn_with_input(python.env("GRPC_XDS_BOOTSTRAP", file.path()));
        Self { process, _bootstrap: file }
    }

    /// Makes one wait-for-ready call to `xds:///NAME`.
    pub async fn hold(&self, name: &str) {
        self.command("hold", name).await;
    }

    /// Makes one wait-for-ready call to `xds:///NAME`, then steady calls that do not wait.
    pub async fn call_steadily(&self, name: &str) {
        self.command("steady", name).await;
    }

    /// Makes a call every 10 ms with a deadline of a second, whether or not the last has ended.
    pub async fn call_at_a_pace(&self, name: &str) {
        self.command("paced", name).await;
    }

    /// When each of those was sent that has failed.
    pub fn failed_calls(&self) -> Vec<SystemTime> {
        let lines = self.process.stdout();
        let micros =
            lines.iter().filter_map(|line| line.split_once(" lost the call of ")?.1.parse().ok());
        micros.map(|micros| UNIX_EPOCH + Duration::from_micros(micros)).collect()
    }

    async fn command(&self, verb: &str, name: &str) {
        self.process.type_line(&format!("{verb} {name}")).await;
        self.process.printed(&format!("{name} dialled")).await;
    }

    /// When the first call to `name` was answered.
    pub async fn first_answer(&self, name: &str) -> SystemTime {
        let micros = self.process.printed(&format!("{name} answered at ")).await;
        UNIX_EPOCH + Duration::from_micros(micros.parse().expect("the script prints a number"))
    }

    /// How its calls have gone so far.
    pub fn tally(&self) -> Tally {
        let lines = self.process.stdout();
        let answered = lines.iter().filter(|line| line.contains(" answered at ")).count();
        Tally {
            answered,
            failures: lines.into_iter().filter(|l| l.contains(" failed: ")).collect(),
        }
    }
}

/// An address that passes each connection on to the first of `servers` that accepts it, for as
/// long as the runtime lasts.
pub async fn front(servers: Vec<SocketAddr>) -> SocketAddr {
    let address = free_address();
    let listener = TcpListener::bind(address).await.expect("the address is free");
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            if let Ok(mut server) = TcpStream::connect(&servers[..]).await {
                tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
            }
        }
    });
    address
}

/// How requests have gone.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Those that succeeded.
    pub answered: usize,
    /// The cause of each that did not.
    pub failures: Vec<String>,
}

impl Tally {
    /// Waits until `count` more requests have ended, well or not, and returns the tally then.
    pub async fn after(count: usize, tally: impl Fn() -> Self) -> Self {
        let ended = |tally: Self| tally.answered + tally.failures.len();
        let goal = ended(tally()) + count;
        eventually("more requests have ended", async || ended(tally()) >= goal).await;
        tally()
    }
}

/// HTTP requests, one after another, from the first that succeeds until this is dropped.
#[derive(Debug)]
pub struct Steady {
    tally: Arc<Mutex<Tally>>,
    _task: JoinSet<()>,
}

impl Steady {
    /// Sends them to `router`, with this host name.
    pub async fn start(router: SocketAddr, host: &'static str) -> Self {
        let works = async || status_of(router, host).await.is_ok_and(|status| status.is_success());
        eventually("the router answers", works).await;
        let tally = Arc::new(Mutex::new(Tally::default()));
        let sink = tally.clone();
        let task = JoinSet::from_iter([async move {
            for _ in 0..MOST_REQUESTS {
                match status_of(router, host).await {
                    Ok(StatusCode::OK) => sink.lock().unwrap().answered += 1,
                    other => sink.lock().unwrap().failures.push(format!("{other:?}")),
                }
                sleep(PAUSE).await;
            }
        }]);
        Self { tally, _task: task }
    }

    /// How they have gone so far.
    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }
}

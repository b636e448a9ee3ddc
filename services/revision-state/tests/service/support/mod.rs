//! Runs the binary, and shortens calls to it.

pub(crate) mod mirror;
pub(crate) mod planner;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use readyline_integration::{Postgres, run};
use readyline_proto::{
    WorkloadName,
    v1::{manifest_file::Source, revision_state_client::RevisionStateClient, *},
};
use readyline_serve::{Channel, ServerAddress};
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, SqliteConnection,
    sqlite::SqliteConnectOptions,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tonic::{Code, Status};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_types::StatusExt;

use self::planner::FakePlanner;

/// Makes two tests of each function that takes a [`Site`], one for each engine.
macro_rules! on_both_engines {
    ($($test:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::support::Site::new().await).await;
            })+
        }

        mod on_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$test(crate::support::Site::on_postgres().await).await;
            })+
        }
    };
}

/// Fails a test that hangs.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it hung")
}

/// A folder, a planner and a database, among which servers come and go.
pub(crate) struct Site {
    pub(crate) folder: TempDir,
    pub(crate) planner: FakePlanner,
    /// Without it, servers use SQLite.
    pub(crate) postgres: Option<Postgres>,
}

impl Site {
    pub(crate) async fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            planner: FakePlanner::start().await,
            postgres: None,
        }
    }

    pub(crate) async fn on_postgres() -> Self {
        Self { postgres: Some(Postgres::start().await), ..Self::new().await }
    }

    /// A site with an empty database of the same engine.
    pub(crate) async fn another(&self) -> Self {
        if self.postgres.is_some() { Self::on_postgres().await } else { Self::new().await }
    }

    pub(crate) fn postgres(&self) -> &Postgres {
        self.postgres.as_ref().expect("the site is on PostgreSQL")
    }

    /// Runs `sql` as another program, whose closing also folds SQLite's write-ahead log into the file.
    pub(crate) async fn execute(&self, sql: &str) {
        if let Some(postgres) = &self.postgres {
            return postgres.execute(sql).await;
        }
        std::fs::create_dir_all(self.data()).unwrap();
        let mut connection = connect(&self.database()).await;
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        connection.close().await.unwrap();
    }

    /// The whole database as plain SQL, from `pg_dump` or `sqlite3`.
    pub(crate) async fn dump(&self) -> String {
        let Some(postgres) = &self.postgres else {
            return run(Command::new("sqlite3").arg(self.database()).arg(".dump")).await.ok();
        };
        let mut command = Command::new(Postgres::program("pg_dump"));
        let dump = run(command.args(["--inserts", "--no-owner", &postgres.url()])).await.ok();
        // Lines that start with a backslash are for psql, and differ each time.
        let is_sql = |line: &&str| !line.starts_with(['\n', '-', '\\']);
        dump.split_inclusive('\n').filter(is_sql).collect()
    }

    /// Where the binary keeps its data by default.
    pub(crate) fn data(&self) -> PathBuf {
        self.folder.path().join("readyline-data")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.data().join("readyline.db")
    }

    /// The settings are in the environment, so that a test's flags override them.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_revision-state"));
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("READYLINE_LISTEN", "127.0.0.1:0")
            .env("READYLINE_PLANNER", self.planner.address.to_string())
            .env("READYLINE_DECLARED_CIDRS", "127.0.0.0/8")
            .envs(self.postgres.iter().map(|postgres| ("READYLINE_DATABASE_URL", postgres.url())))
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    pub(crate) async fn start(&self) -> Api {
        Api::start(&mut self.command()).await
    }

    /// What a server that cannot start says.
    pub(crate) async fn refusal(&self, arguments: &[&str]) -> String {
        let output = soon(self.command().args(arguments).output()).await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{message}");
        message
    }
}

/// A connection of another program's.
pub(crate) async fn connect(database: &Path) -> SqliteConnection {
    SqliteConnectOptions::new().filename(database).create_if_missing(true).connect().await.unwrap()
}

/// A running server.
pub(crate) struct Api {
    pub(crate) process: Child,
    address: ServerAddress,
    channel: Channel,
}

impl Api {
    pub(crate) async fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let address: ServerAddress = loop {
            let line = soon(lines.next_line()).await.unwrap().expect("the server ended");
            eprintln!("{line}");
            if let Some((_, address)) = line.split_once("listening on ") {
                break address.parse().unwrap();
            }
        };
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
            }
        });
        Self { process, channel: address.channel(), address }
    }

    pub(crate) async fn is_ready(&self) -> bool {
        let answer =
            HealthClient::new(self.channel.clone()).check(HealthCheckRequest::default()).await;
        answer.unwrap().get_ref().status() == ServingStatus::Serving
    }

    /// Ends it with SIGTERM.
    pub(crate) async fn terminate(mut self) {
        let id = Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap();
        kill_process(id, Signal::TERM).unwrap();
        assert!(soon(self.process.wait()).await.unwrap().success());
    }

    /// Ends it with SIGKILL.
    pub(crate) async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    /// A client with gRPC's usual limit of 4 MiB a message.
    pub(crate) fn client(&self) -> RevisionStateClient<Channel> {
        RevisionStateClient::new(self.channel.clone())
    }

    pub(crate) fn start_times(&self) -> start_times_client::StartTimesClient<Channel> {
        start_times_client::StartTimesClient::new(self.channel.clone())
    }

    pub(crate) async fn ranking(&self, namespace: &str, limit: i32) -> RankStartsResponse {
        let request = RankStartsRequest { namespace: namespace.to_owned(), limit };
        self.start_times().rank_starts(request).await.unwrap().into_inner()
    }

    pub(crate) async fn register(&self, text: &str) -> Result<Vec<Registration>, Status> {
        let mut client = self.client().max_decoding_message_size(usize::MAX);
        Ok(client.register_revision(manifest(text)).await?.into_inner().registrations)
    }

    pub(crate) async fn revision(&self, text: &str) -> Revision {
        self.register(text).await.unwrap().remove(0).revision.unwrap()
    }

    pub(crate) async fn pod_revision(&self, workload: &str, pod: impl ToString) -> Revision {
        let request =
            RegisterPodRevisionRequest { parent: parent(workload), pod_json: pod.to_string() };
        self.client().register_pod_revision(request).await.unwrap().into_inner().revision.unwrap()
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Revision, Status> {
        let request = GetRevisionRequest { name: name.to_owned() };
        Ok(self.client().get_revision(request).await?.into_inner().revision.unwrap())
    }

    pub(crate) async fn delete(&self, name: &str, force: bool) -> Result<(), Status> {
        let request = DeleteRevisionRequest { name: name.to_owned(), force };
        self.client().delete_revision(request).await.map(drop)
    }

    /// Every page of revisions.
    pub(crate) async fn pages(&self, parent: &str, page_size: i32) -> Vec<Vec<Revision>> {
        let mut request =
            ListRevisionsRequest { parent: parent.to_owned(), page_size, ..Default::default() };
        let mut pages = Vec::new();
        loop {
            let page = self.client().list_revisions(request.clone()).await.unwrap().into_inner();
            pages.push(page.revisions);
            if page.next_page_token.is_empty() {
                return pages;
            }
            request.page_token = page.next_page_token;
        }
    }

    pub(crate) async fn revisions(&self) -> Vec<Revision> {
        self.pages("", 1000).await.concat()
    }

    pub(crate) async fn declare(
        &self,
        request: DeclareBackendRequest,
    ) -> Result<DeclaredBackend, Status> {
        Ok(self.client().declare_backend(request).await?.into_inner().backend.unwrap())
    }

    pub(crate) async fn backend(&self, name: &str) -> Result<DeclaredBackend, Status> {
        let request = GetDeclaredBackendRequest { name: name.to_owned() };
        Ok(self.client().get_declared_backend(request).await?.into_inner().backend.unwrap())
    }
}

pub(crate) fn manifest(text: &str) -> RegisterRevisionRequest {
    let file =
        ManifestFile { name: "app.yaml".to_owned(), source: Some(Source::Text(text.to_owned())) };
    RegisterRevisionRequest { files: vec![file], options: None }
}

/// A manifest of `count` workloads in the namespace "many".
pub(crate) fn many(count: usize, header_bytes: usize) -> String {
    (0..count).map(|n| format!("many/w{n:05} 80 {header_bytes}\n")).collect()
}

pub(crate) fn parent(workload: &str) -> String {
    workload.parse::<WorkloadName>().unwrap().resource_name()
}

pub(crate) fn at(workload: &str, address: &str) -> DeclareBackendRequest {
    DeclareBackendRequest {
        parent: parent(workload),
        address: address.to_owned(),
        ..Default::default()
    }
}

pub(crate) fn ttl(seconds: i64) -> Option<pbjson_types::Duration> {
    Some(pbjson_types::Duration { seconds, nanos: 0 })
}

#[track_caller]
pub(crate) fn assert_fails<T>(outcome: Result<T, Status>, code: Code, saying: &str) {
    let status = outcome.err().expect("the call succeeded");
    assert!(status.code() == code && status.message().contains(saying), "{status:?}");
}

#[track_caller]
pub(crate) fn assert_invalid<T: Debug>(outcome: Result<T, Status>, field: &str, saying: &str) {
    let details = outcome.as_ref().unwrap_err().get_details_bad_request();
    assert_eq!(details.expect("no field violation").field_violations[0].field, field);
    assert_fails(outcome, Code::InvalidArgument, saying);
}

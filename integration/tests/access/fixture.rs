//! `readyline up` with TLS, both kinds of identity, and a name for each role in each place.

use std::time::Duration;

use readyline_client::{Connection, Credentials};
use readyline_integration::{
    Authority, Launcher, Mount, Readyline, WAIT_TIMEOUT, binary, eventually,
};
use readyline_proto::v1::{
    ListWorkloadsRequest, WatchBackendsRequest, WatchBackendsResponse,
    backend_tracker_client::BackendTrackerClient, watch_backends_request::Scope,
};
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};
use tonic::{Code, Status, Streaming, transport::Endpoint};

use crate::reviews::{AUDIENCE, Reviews};

pub(crate) const ROLES: [&str; 3] = ["reader", "writer", "tracker"];
pub(crate) const PLACES: [&str; 3] = ["shop", "blog", "all"];

pub(crate) type Watch = Streaming<WatchBackendsResponse>;

pub(crate) struct Guarded {
    pub(crate) server: Readyline,
    pub(crate) authority: Authority,
    pub(crate) files: Mount,
    pub(crate) reviews: Reviews,
}

/// Binds `ROLE.PLACE`, as a user, a DNS name and the end of a URI, for each such name given.
pub(crate) fn roles(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let binding = |name: &str| {
        let (role, place) = name.split_once('.').unwrap();
        let (namespace, uri) = (place.replace("all", "*"), format!("spiffe://test/{name}"));
        json!({"role": role, "namespaces": [namespace], "users": [name], "dnsNames": [name], "uris": [uri]})
    };
    let bindings: Value = names.into_iter().map(|name| binding(name.as_ref())).collect();
    json!({"bindings": bindings}).to_string()
}

impl Guarded {
    pub(crate) async fn start(arguments: &[&str]) -> Self {
        Self::start_with(|up| _ = up.args(arguments)).await
    }

    pub(crate) async fn start_with(prepare: impl FnOnce(&mut Launcher)) -> Self {
        let (mut up, authority, files) = (Launcher::up(), Authority::default(), Mount::default());
        let reviews = Reviews::start().await;
        let names = ROLES.iter().flat_map(|role| PLACES.map(|place| format!("{role}.{place}")));
        files.set_pair("server", &authority.issue(&[&up.address().ip().to_string()], None));
        files.set(&[
            ("ca.crt", &authority.pem()),
            ("client-ca.crt", &authority.pem()),
            ("roles.yaml", &roles(names)),
            ("kubeconfig", &reviews.kubeconfig()),
        ]);
        up.current_dir(files.folder()).env("KUBECONFIG", files.path("kubeconfig"));
        up.args(["--tls-cert=server.crt", "--tls-key=server.key", "--roles=roles.yaml"]);
        prepare(up.args(["--client-ca=client-ca.crt", "--token-audience", AUDIENCE]));
        Self { server: up.start().await, authority, files, reviews }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        format!("https://{}", self.server.address).parse().unwrap()
    }

    /// Trusts the server, and proves nothing.
    pub(crate) fn anonymous(&self) -> Credentials {
        Credentials::default().server_ca(self.files.path("ca.crt"))
    }

    /// Presents whatever is in `FILE.crt` and `FILE.key`.
    pub(crate) fn pair(&self, file: &str) -> Credentials {
        let path = |ending| self.files.path(&format!("{file}.{ending}"));
        self.anonymous().client_certificate(path("crt"), path("key"))
    }

    pub(crate) fn connect(&self, credentials: Credentials) -> Connection {
        Connection::new(self.endpoint(), credentials)
    }

    pub(crate) fn with_certificate(&self, name: &str) -> Connection {
        let file = name.replace('/', "-");
        self.files.set_pair(&file, &self.authority.issue(&[name], None));
        self.connect(self.pair(&file))
    }

    pub(crate) fn with_token(&self, token: &str) -> Connection {
        self.connect(self.anonymous().token(token))
    }

    /// A `readyline` command, given as words between spaces, that trusts the server.
    pub(crate) fn cli(&self, line: &str) -> Command {
        let mut command = Command::new(binary("readyline"));
        command.args(line.split(' ')).current_dir(self.files.folder());
        command.arg("--server-ca=ca.crt").arg(format!("--server={}", self.server.address));
        command
    }
}

/// How a call that reads the namespace `shop` ends.
pub(crate) async fn read(connection: &Connection) -> Code {
    let request = ListWorkloadsRequest { namespace: "shop".into(), ..Default::default() };
    let answer = BackendTrackerClient::new(connection.clone()).list_workloads(request).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

pub(crate) async fn comes_to_read(connection: &Connection) {
    eventually("it may read", async || read(connection).await == Code::Ok).await;
}

/// A stream of the namespace `shop` that has had its snapshot.
pub(crate) async fn watch(connection: &Connection) -> Result<Watch, Status> {
    let request = WatchBackendsRequest { scope: Some(Scope::Namespace("shop".into())) };
    let mut client = BackendTrackerClient::new(connection.clone());
    let mut stream = client.watch_backends(request).await?.into_inner();
    stream.message().await?.expect("a snapshot");
    Ok(stream)
}

/// Waits for a stream to end.
pub(crate) async fn end<T>(stream: &mut Streaming<T>) -> Status {
    let read_all = async {
        loop {
            match stream.message().await {
                Ok(message) => assert!(message.is_some(), "the stream ended with OK"),
                Err(status) => return status,
            }
        }
    };
    timeout(WAIT_TIMEOUT, read_all).await.expect("the stream ends")
}

/// Gives the server more than one sweep to end a stream that it must not end.
pub(crate) async fn stays_open<T>(stream: &mut Streaming<T>) {
    let ended = timeout(Duration::from_millis(1500), end(stream)).await;
    assert!(ended.is_err(), "{ended:?}");
}

/// Opens a stream with an identity that is about to expire, and gives a slow machine longer.
pub(crate) async fn watch_briefly(connect: impl Fn(Duration) -> Connection) -> (Connection, Watch) {
    for seconds in [3, 10, 40] {
        let connection = connect(Duration::from_secs(seconds));
        if let Ok(stream) = watch(&connection).await {
            return (connection, stream);
        }
    }
    panic!("no stream opened");
}

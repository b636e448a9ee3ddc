//! Certificates and roles, while they are rotated, broken and withdrawn.

use std::{fs, time::SystemTime};

use readyline_client::{Connection, Credentials};
use readyline_integration::{Authority, Process, binary, endpoint, eventually, run};
use readyline_proto::v1::{WatchRequest, revision_state_client::RevisionStateClient};
use tokio::process::Command;
use tonic::{
    Code,
    transport::{Certificate, ClientTlsConfig, Identity},
};

use crate::fixture::{Guarded, comes_to_read, end, read, roles, stays_open, watch, watch_briefly};

#[tokio::test]
async fn a_stream_ends_with_its_binding_and_a_bad_file_changes_nothing() {
    let guarded = Guarded::start(&[]).await;
    let [goes, moves, stays] =
        ["reader.all", "reader.shop", "writer.shop"].map(|name| guarded.with_certificate(name));
    let mut state = RevisionStateClient::new(goes.clone());
    let mut gone = state.watch(WatchRequest::default()).await.unwrap().into_inner();
    let (mut moved, mut kept) = (watch(&moves).await.unwrap(), watch(&stays).await.unwrap());

    guarded.files.set(&[("roles.yaml", "bindings: [{role: admin}]")]);
    let warning = guarded.server.process.printed("keeping the last good version of ").await;
    assert!(warning.contains("roles.yaml") && warning.contains("admin"), "{warning}");
    assert_eq!(read(&goes).await, Code::Ok);

    // It keeps its role, in another namespace.
    let changed = roles(["reader.shop", "writer.shop"]).replacen("[\"shop\"]", "[\"blog\"]", 1);
    guarded.files.set(&[("roles.yaml", &changed)]);
    assert_eq!(end(&mut gone).await.code(), Code::PermissionDenied);
    let said = "reader.shop does not hold the reader role in the namespace shop";
    assert_eq!(end(&mut moved).await.message(), said);
    assert_eq!(read(&moves).await, Code::PermissionDenied);
    stays_open(&mut kept).await;

    guarded.files.set(&[("roles.yaml", &roles(["reader.shop"]))]);
    comes_to_read(&moves).await;
}

#[tokio::test]
async fn the_servers_certificate_is_replaced_without_a_restart_or_a_lost_stream() {
    let guarded = Guarded::start(&[]).await;
    let mut stream = watch(&guarded.with_certificate("reader.shop")).await.unwrap();
    let next = Authority::default();
    let issued = next.issue(&[&guarded.server.address.ip().to_string()], None);

    guarded.files.set(&[("server.crt", &issued.certificate), ("next-ca.crt", &next.pem())]);
    guarded.server.process.printed("server.crt: cannot be used with its key").await;
    assert_eq!(read(&guarded.connect(guarded.pair("reader.shop"))).await, Code::Ok);
    let trusts_next = guarded.pair("reader.shop").server_ca(guarded.files.path("next-ca.crt"));
    let trusts_next = guarded.connect(trusts_next);
    assert_eq!(read(&trusts_next).await, Code::Unavailable);

    guarded.files.set_pair("server", &issued);
    comes_to_read(&trusts_next).await;
    stays_open(&mut stream).await;
}

#[tokio::test]
async fn a_stream_ends_with_the_trust_in_its_ca_and_its_client_takes_up_a_new_certificate() {
    let (guarded, next) = (Guarded::start(&[]).await, Authority::default());
    let client = guarded.with_certificate("reader.shop");
    let mut stream = watch(&client).await.unwrap();
    guarded.files.set_pair("early", &next.issue(&["reader.shop"], None));
    assert_ne!(read(&guarded.connect(guarded.pair("early"))).await, Code::Ok);

    guarded.files.set(&[("client-ca.crt", &next.pem())]);
    assert_eq!(end(&mut stream).await.code(), Code::Unauthenticated);
    assert_ne!(read(&client).await, Code::Ok);

    guarded.files.set_pair("reader.shop", &next.issue(&["reader.shop"], None));
    comes_to_read(&client).await;
}

#[tokio::test]
async fn an_expired_certificate_loses_its_stream_and_then_its_connection() {
    let guarded = Guarded::start(&[]).await;
    // Like gRPC's own clients, this one keeps a connection for as long as it can.
    let (client, mut stream) = watch_briefly(|life| {
        let issued = guarded.authority.issue(&["reader.shop"], Some(SystemTime::now() + life));
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(guarded.authority.pem()))
            .identity(Identity::from_pem(issued.certificate, issued.key));
        guarded.endpoint().tls_config(tls).unwrap().connect_lazy().into()
    })
    .await;
    let status = end(&mut stream).await;
    assert_eq!(status.code(), Code::Unauthenticated);
    assert!(status.message().contains("has expired"), "{status}");
    eventually("the server has hung up", async || {
        let code = read(&client).await;
        assert_ne!(code, Code::Ok);
        code != Code::Unauthenticated
    })
    .await;
}

#[tokio::test]
async fn neither_plaintext_nor_a_certificate_without_a_name_gets_in() {
    let guarded = Guarded::start(&[]).await;
    assert_eq!(read(&guarded.with_certificate("127.0.0.1")).await, Code::Unauthenticated);
    let plain = endpoint(guarded.server.address);
    let token = Credentials::default().token(guarded.reviews.token("reader.all"));
    assert_ne!(read(&Connection::new(plain, token)).await, Code::Ok);
}

#[tokio::test]
async fn a_server_starts_beyond_loopback_only_if_wholly_protected() {
    let guarded = Guarded::start(&[]).await;
    fs::write(guarded.files.path("empty"), "").unwrap();
    let tls = "--tls-cert=server.crt --tls-key=server.key";
    for (flags, cause) in [
        (format!("--listen=0.0.0.0:0 {tls}"), "--roles"),
        ("--listen=0.0.0.0:0 --roles=roles.yaml --token-audience=a".to_owned(), "--insecure"),
        (format!("{tls} --client-ca=ca.crt"), "--roles"),
        (format!("{tls} --roles=roles.yaml"), "--client-ca"),
        (format!("{tls} --roles=empty --client-ca=ca.crt"), "empty: "),
        (format!("{tls} --roles=roles.yaml --client-ca=empty"), "empty: expected certificates"),
        (format!("{tls} --roles=roles.yaml --token-audience=a"), "found no cluster"),
        ("--tls-cert=server.crt --tls-key=ca.crt".to_owned(), "ca.crt: expected a private key"),
        ("--tls-cert=missing --tls-key=server.key".to_owned(), "missing: No such file"),
    ] {
        let mut command = Command::new(binary("probe-planner"));
        command.env_clear().env("KUBECONFIG", "missing").env("READYLINE_LISTEN", "127.0.0.1:0");
        command.args(flags.split(' ')).current_dir(guarded.files.folder());
        run(&mut command).await.fails(2, &[cause]);
    }
    let mut command = Command::new(binary("probe-planner"));
    command
        .args(format!("--listen=0.0.0.0:0 {tls} --client-ca=ca.crt --roles=roles.yaml").split(' '));
    Process::spawn(command.current_dir(guarded.files.folder()))
        .printed("listening on 0.0.0.0")
        .await;
}

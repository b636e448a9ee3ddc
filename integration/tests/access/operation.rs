//! Limits, stopping, and flags.

use readyline_client::Connection;
use readyline_integration::{
    Launcher, Readyline, WAIT_TIMEOUT, binary, cluster::get, eventually, free_address, run,
};
use rustix::process::Signal;
use tokio::{io::AsyncReadExt, net::TcpStream, process::Command, time::timeout};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{
    fixture::{Guarded, comes_to_read, end, read, stays_open, watch},
    reviews::Behaviour,
};

#[tokio::test]
async fn every_flag_of_a_server_has_a_variable_of_the_same_name() {
    for program in ["probe-planner", "revision-state", "backend-tracker", "readyline"] {
        let mut command = Command::new(binary(program));
        command.args((program == "readyline").then_some("up")).arg("--help");
        let help = run(&mut command).await.ok();
        let words = help.split_whitespace().collect::<Vec<_>>().join(" ");
        // A flag's own line is indented less than any description.
        let own_lines = help.lines().filter(|line| !line.starts_with("       "));
        let flags: Vec<&str> = own_lines
            .filter(|line| line.trim_start().starts_with('-'))
            .filter_map(|line| line.split_whitespace().find_map(|word| word.strip_prefix("--")))
            .filter(|flag| !["help", "version"].contains(flag))
            .collect();
        assert!(flags.len() >= 15, "{help}");
        for flag in flags {
            let variable = format!("[env: READYLINE_{}", flag.to_uppercase().replace('-', "_"));
            let is_named = ["=", "]"].iter().any(|end| words.contains(&format!("{variable}{end}")));
            assert!(is_named, "{program} --{flag} lacks {variable}]");
        }
    }
}

#[tokio::test]
async fn sigterm_turns_health_first_and_then_ends_every_stream() {
    let mut guarded = Guarded::start(&[]).await;
    let client = guarded.with_certificate("reader.shop");
    let mut backends = watch(&client).await.unwrap();
    let health = HealthClient::new(client).watch(HealthCheckRequest::default()).await;
    let mut health = health.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    guarded.server.process.signal(Signal::TERM);
    while health.message().await.unwrap().unwrap().status() != ServingStatus::NotServing {}
    assert_eq!(end(&mut health).await.message(), "the server is stopping");
    assert_eq!(end(&mut backends).await.code(), Code::Unavailable);
    assert!(guarded.server.process.ended().await.success());
}

#[tokio::test]
async fn during_the_shutdown_delay_a_server_is_not_ready_and_still_serves() {
    let admin = free_address();
    let server = Readyline::up(&["--shutdown-delay=1h", &format!("--admin-listen={admin}")]).await;
    let client = Connection::from(server.channel.clone());
    let mut stream = watch(&client).await.unwrap();
    get(admin, "/readyz").await.unwrap();

    server.process.signal(Signal::TERM);
    eventually("it is not ready", async || get(admin, "/readyz").await.is_err()).await;
    get(admin, "/livez").await.unwrap();
    stays_open(&mut stream).await;
    server.cli("status").await.ok();
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_ended() {
    let guarded = Guarded::start(&["--call-timeout=200ms"]).await;
    guarded.reviews.set(Behaviour::Holding);
    let client = guarded.with_token(&guarded.reviews.token("reader.shop"));
    assert_eq!(read(&client).await, Code::DeadlineExceeded);
    guarded.reviews.set(Behaviour::Sound);
    comes_to_read(&client).await;

    let mut stream = None;
    eventually("a stream opens", async || {
        stream = watch(&client).await.ok();
        stream.is_some()
    })
    .await;
    stays_open(&mut stream.unwrap()).await;
}

#[tokio::test]
async fn an_identity_has_only_so_many_streams_whatever_its_connections() {
    let guarded = Guarded::start(&["--max-streams-per-identity=2"]).await;
    let connect = |name| guarded.with_token(&guarded.reviews.token(name));
    let first = watch(&connect("reader.shop")).await.unwrap();
    let _second = watch(&connect("reader.shop")).await.unwrap();
    let third = connect("reader.shop");
    assert_eq!(watch(&third).await.unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(read(&third).await, Code::Ok);
    watch(&connect("reader.all")).await.unwrap();
    drop(first);
    eventually("its place is free", async || watch(&third).await.is_ok()).await;
}

#[tokio::test]
async fn an_identity_that_calls_too_often_slows_only_itself() {
    let guarded = Guarded::start(&["--max-rate-per-identity=1"]).await;
    let (eager, mut answered) = (guarded.with_certificate("reader.shop"), 0);
    eventually("it is refused", async || match read(&eager).await {
        Code::Ok => {
            answered += 1;
            false
        }
        code => code == Code::ResourceExhausted,
    })
    .await;
    assert!(answered >= 10, "only {answered} calls in a burst");
    assert_eq!(read(&guarded.with_certificate("reader.all")).await, Code::Ok);
    comes_to_read(&eager).await;
}

/// Waits until the server closes a connection on which nothing is said.
async fn hung_up(mut socket: TcpStream) {
    _ = timeout(WAIT_TIMEOUT, socket.read_to_end(&mut Vec::new())).await.expect("it is closed");
}

#[tokio::test]
async fn silent_connections_are_counted_delay_nobody_and_are_closed() {
    let guarded = Guarded::start(&["--max-connections=2"]).await;
    let planner = Launcher::planner().start().await;
    let (address, plain) = (guarded.server.address, planner.address);

    let silent =
        [TcpStream::connect(address).await.unwrap(), TcpStream::connect(plain).await.unwrap()];
    let client = guarded.with_certificate("reader.shop");
    let mut stream = watch(&client).await.unwrap();
    let extra =
        [TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap()];
    guarded.server.process.printed("beyond --max-connections").await;

    for socket in extra.into_iter().chain(silent) {
        hung_up(socket).await;
    }
    comes_to_read(&guarded.with_certificate("reader.all")).await;
    stays_open(&mut stream).await;
}

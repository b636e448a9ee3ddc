//! The HTTP and TCP probers against servers that send exact bytes on real sockets.

use std::sync::Arc;

use readyline_tracker_core::HttpGet;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket},
    sync::mpsc,
};

use super::*;

/// Long enough that only a probe that is meant to time out does.
const PATIENT: Duration = Duration::from_secs(30);
const IMPATIENT: Duration = Duration::from_millis(500);

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// Answers one connection with each of `answers`, where PORT stands for its port. An answer that
/// ends in "…" leaves the connection open. Returns the port, and each request's head; an empty
/// string says that the prober closed a connection that was left open.
async fn serve(answers: &[&str]) -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let answers: Vec<String> =
        answers.iter().map(|a| a.replace("PORT", &port.to_string())).collect();
    let (heads, received) = mpsc::channel(64);
    tokio::spawn(async move {
        for answer in answers {
            let (mut stream, _) = listener.accept().await.unwrap();
            _ = heads.send(read_head(&mut stream).await).await;
            _ = stream.write_all(answer.trim_end_matches('…').as_bytes()).await;
            if answer.ends_with('…') {
                _ = stream.read_u8().await;
                _ = heads.send(String::new()).await;
            }
        }
    });
    (port, received)
}

async fn probe(port: u16, protocol: Protocol, timeout: Duration) -> Outcome {
    Prober::new().unwrap().probe([127, 0, 0, 1].into(), &Action { port, protocol }, timeout).await
}

fn get(headers: &[(&str, &str)]) -> Protocol {
    let headers = headers.iter().map(|(n, v)| (n.to_string(), v.to_string())).collect();
    Protocol::Http(HttpGet { path: "/ready?full=1".into(), headers, ..HttpGet::default() })
}

fn redirect(status: u16, location: &str) -> String {
    format!("HTTP/1.1 {status} Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
}

#[tokio::test]
async fn answers_are_judged_as_the_kubelet_judges_them() {
    let dead_end = |status| Outcome::Redirected { status, other_host: false };
    for (answer, expected) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", Outcome::Passed),
        ("HTTP/1.0 200 OK\r\n\r\nuntil the close", Outcome::Passed),
        ("HTTP/1.1 200\nX-Folded: a\n b\n\n", Outcome::Passed),
        ("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 299 Odd\r\n\r\n", Outcome::Passed),
        ("HTTP/1.1 302 Found\r\n\r\n", dead_end(302)),
        ("HTTP/1.1 304 Same\r\nLocation: /other\r\n\r\n", dead_end(304)),
        ("HTTP/1.1 400 Bad\r\n\r\n", Failure::Status(400).into()),
        ("HTTP/1.1 503 Busy\r\n\r\n", Failure::Status(503).into()),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", Outcome::BrokenBody),
        ("HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ncut", Outcome::BrokenBody),
        ("SSH-2.0-other\r\n", Failure::NoHttpAnswer.into()),
        ("", Failure::NoHttpAnswer.into()),
    ] {
        let (port, _) = serve(&[answer]).await;
        assert_eq!(probe(port, get(&[]), PATIENT).await, expected, "{answer:?}");
    }
}

#[tokio::test]
async fn a_server_that_never_finishes_is_left_with_a_closed_connection() {
    let long_body = format!("HTTP/1.1 200 OK\r\n\r\n{}…", "x".repeat(10 << 10));
    let long_head = format!("HTTP/1.1 200 OK\r\nX: {}…", "x".repeat(1 << 20));
    for (answer, timeout, expected) in [
        (long_body.as_str(), PATIENT, Outcome::Passed),
        (long_head.as_str(), PATIENT, Failure::NoHttpAnswer.into()),
        ("…", IMPATIENT, Failure::AnswerTimeout.into()),
        ("HTTP/1.1 200 OK\r\nX: dri…", IMPATIENT, Failure::AnswerTimeout.into()),
    ] {
        let (port, mut heads) = serve(&[answer]).await;
        assert_eq!(probe(port, get(&[]), timeout).await, expected);
        heads.recv().await.unwrap();
        assert_eq!(heads.recv().await.unwrap(), "");
    }
}

#[tokio::test]
async fn the_request_looks_like_the_kubelets() {
    let (port, mut heads) = serve(&["HTTP/1.1 200 OK\r\n\r\n"; 2]).await;
    probe(port, get(&[]), PATIENT).await;
    let expected = format!(
        "GET /ready?full=1 HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nUser-Agent: kube-probe/1.34\r\n\
         Accept: */*\r\nConnection: close\r\n\r\n"
    );
    assert_eq!(heads.recv().await.unwrap(), expected);

    let own = [
        ("hOst", "shop.invalid"),
        ("user-agent", "mine"),
        ("Accept", ""),
        ("X-A", "1"),
        ("x-a", "2"),
    ];
    probe(port, get(&own), PATIENT).await;
    let head = heads.recv().await.unwrap();
    let mut lines: Vec<&str> = head.trim_end().lines().skip(1).collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["Connection: close", "Host: shop.invalid", "User-Agent: mine", "X-A: 1", "X-A: 2"]
    );
}

#[tokio::test]
async fn a_header_value_cannot_add_lines_to_the_request() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let outcome = probe(port, get(&[("X-A", "1\r\nX-B: 2")]), PATIENT).await;
    assert_eq!(outcome, Failure::Unsendable.into());
}

#[tokio::test]
async fn the_host_header_survives_relative_redirects_only() {
    let (relative, absolute) = (redirect(307, "next"), redirect(301, "http://127.0.0.1:PORT/last"));
    let (port, mut heads) = serve(&[&relative, &absolute, "HTTP/1.1 500 No\r\n\r\n"]).await;
    let outcome = probe(port, get(&[("Host", "shop.invalid")]), PATIENT).await;
    assert!(outcome.is_failure());
    let told = outcome.to_string();
    assert!(told.starts_with("HTTP 500, after a 30") && told.ends_with(&format!("port {port}")));
    heads.recv().await.unwrap();
    assert!(
        heads.recv().await.unwrap().starts_with("GET /next HTTP/1.1\r\nHost: shop.invalid\r\n")
    );
    assert!(heads.recv().await.unwrap().starts_with("GET /last HTTP/1.1\r\nHost: 127.0.0.1:"));
}

#[tokio::test]
async fn nine_redirects_are_followed_and_a_tenth_fails() {
    let again = redirect(302, "/again");
    for (last, expected) in
        [("HTTP/1.1 200 OK\r\n\r\n", Outcome::Passed), (&again, Failure::TooManyRedirects.into())]
    {
        let answers = [vec![again.as_str(); 9], vec![last]].concat();
        assert_eq!(probe(serve(&answers).await.0, get(&[]), PATIENT).await, expected);
    }
}

#[tokio::test]
async fn an_unframed_https_body_may_end_without_a_tls_goodbye() {
    let key = rcgen::generate_simple_self_signed(["other.invalid".to_owned()]).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![key.cert.der().clone()], key.signing_key.into())
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        read_head(&mut stream).await;
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nok").await.unwrap();
        stream.flush().await.unwrap();
    });
    let https = Protocol::Http(HttpGet { tls: true, ..HttpGet::default() });
    assert_eq!(probe(port, https, PATIENT).await, Outcome::Passed);
}

#[tokio::test]
async fn a_tcp_probe_passes_only_once_the_port_listens() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    assert_eq!(probe(port, Protocol::Tcp, PATIENT).await, Failure::Refused.into());
    let listener = socket.listen(1).unwrap();
    assert_eq!(probe(port, Protocol::Tcp, PATIENT).await, Outcome::Passed);
    assert_eq!(listener.accept().await.unwrap().0.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_connection_that_is_not_answered_at_once_is_waited_for() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let port = listener.local_addr().unwrap().port();
    // This fills the listener's queue, so that the kernel drops the next attempts.
    assert_eq!(probe(port, Protocol::Tcp, PATIENT).await, Outcome::Passed);
    assert_eq!(probe(port, Protocol::Tcp, IMPATIENT).await, Failure::ConnectTimeout.into());
    let (accepted, _) =
        tokio::join!(biased; probe(port, Protocol::Tcp, PATIENT), listener.accept());
    assert_eq!(accepted, Outcome::Passed);
    let (refused, ()) =
        tokio::join!(biased; probe(port, Protocol::Tcp, PATIENT), async { drop(listener) });
    assert_eq!(refused, Failure::Refused.into());
}

#[tokio::test]
async fn a_connection_to_itself_is_no_pass_and_frees_the_port() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let looped = socket.connect(address).await.unwrap();
    let verdict = dialer::refuse_self_connection(looped, address);
    assert_eq!(verdict.unwrap_err(), Failure::Refused.into());
    TcpSocket::new_v4().unwrap().bind(address).unwrap();
}

#[test]
fn running_out_of_sockets_is_the_trackers_fault() {
    for errno in [rustix::io::Errno::MFILE, rustix::io::Errno::ADDRNOTAVAIL] {
        assert_eq!(dialer::classify(&errno.into()), Outcome::NoSocket);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_application_never_sees_half_a_handshake() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, deadline) = (listener.local_addr().unwrap(), Instant::now() + PATIENT);
    let half = Dialer::new(Handshake::Half);
    for _ in 0..20 {
        // This leaves it a socket that has been used.
        half.dial("127.0.0.1:1".parse().unwrap(), deadline).await.unwrap_err();
        half.dial(address, deadline).await.unwrap();
    }
    let whole = Dialer::new(Handshake::Full).dial(address, deadline).await.unwrap();
    assert_eq!(listener.accept().await.unwrap().1, whole.local_addr().unwrap());
}

#[tokio::test]
async fn a_refusal_has_no_bearing_on_the_next_attempt() {
    let (dialer, deadline) = (Dialer::new(Handshake::Full), Instant::now() + PATIENT);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for closed in ["127.0.0.1:1", "[::1]:1", "127.0.0.1:2"] {
        dialer.dial(closed.parse().unwrap(), deadline).await.unwrap_err();
        let refused = dialer.dial("127.0.0.1:1".parse().unwrap(), deadline).await;
        assert_eq!(refused.unwrap_err(), Failure::Refused.into());
        let stream = dialer.dial(listener.local_addr().unwrap(), deadline).await.unwrap();
        assert_eq!(listener.accept().await.unwrap().1, stream.local_addr().unwrap());
    }
}

//! Tokens, while the API server is well, slow, wrong and away.

use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use readyline_integration::{App, Launcher, eventually, pod, run};
use serde_json::json;
use tokio::time::{Duration, sleep};
use tonic::Code;

use crate::{
    fixture::{Guarded, comes_to_read, end, read, stays_open, watch, watch_briefly},
    reviews::Behaviour,
};

const OFTEN: &str = "--token-review-interval=100ms";

#[tokio::test]
async fn calls_share_one_review_and_few_reviews_run_at_once() {
    let guarded = Guarded::start(&["--token-review-interval=1h"]).await;
    let reviews = &guarded.reviews;
    let tokens: Vec<String> = (0..20).map(|_| reviews.token("reader.shop")).collect();
    let clients: Vec<_> = tokens.iter().map(|token| guarded.with_token(token)).collect();

    reviews.set(Behaviour::Holding);
    let calls = join_all(clients.iter().cycle().take(100).map(read));
    let release = async {
        eventually("reviews have begun", async || reviews.asked().len() >= 8).await;
        sleep(Duration::from_millis(300)).await;
        let at_once = reviews.asked().len();
        reviews.set(Behaviour::Sound);
        at_once
    };
    let (codes, at_once) = tokio::join!(calls, release);
    assert_eq!((codes, at_once), (vec![Code::Ok; 100], 8));
    assert_eq!(read(&clients[0]).await, Code::Ok);
    assert_eq!(reviews.asked().len(), tokens.len());
}

#[tokio::test]
async fn a_token_counts_only_for_our_audience_and_outranks_a_certificate() {
    let guarded = Guarded::start(&[]).await;
    assert_eq!(read(&guarded.with_certificate("reader.shop")).await, Code::Ok);
    let both = guarded.connect(guarded.pair("reader.shop").token("wrong"));
    assert_eq!(read(&both).await, Code::Unauthenticated);

    guarded.reviews.set(Behaviour::AudienceBlind);
    let client = guarded.with_token(&guarded.reviews.token("reader.shop"));
    assert_eq!(read(&client).await, Code::Unauthenticated);
}

#[tokio::test]
async fn an_outage_keeps_known_callers_admits_no_new_one_and_delays_a_revocation() {
    let guarded = Guarded::start(&[OFTEN]).await;
    let (reviews, token) = (&guarded.reviews, guarded.reviews.token("reader.shop"));
    let (known, new) =
        (guarded.with_token(&token), guarded.with_token(&reviews.token("reader.all")));
    let mut stream = watch(&known).await.unwrap();

    reviews.set(Behaviour::Garbled);
    reviews.revoke(&token);
    guarded.server.process.printed("cannot review tokens").await;
    stays_open(&mut stream).await;
    assert_eq!([read(&known).await, read(&new).await], [Code::Ok, Code::Unavailable]);

    reviews.set(Behaviour::Sound);
    assert_eq!(end(&mut stream).await.code(), Code::Unauthenticated);
    assert_eq!(read(&known).await, Code::Unauthenticated);
    comes_to_read(&new).await;
}

#[tokio::test]
async fn a_stream_ends_with_its_tokens_grace_or_expiry() {
    let guarded = Guarded::start(&[OFTEN, "--token-grace=1s"]).await;
    let reviews = &guarded.reviews;
    let connect = |life| guarded.with_token(&reviews.token_for("reader.shop", life));
    let (_, mut expiring) = watch_briefly(connect).await;
    assert_eq!(end(&mut expiring).await.message(), "the token has expired");

    let mut stream = watch(&guarded.with_token(&reviews.token("reader.shop"))).await.unwrap();
    reviews.set(Behaviour::Garbled);
    assert_eq!(end(&mut stream).await.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_stream_is_asked_once_to_show_its_next_token_well_before_the_expiry() {
    let guarded = Guarded::start(&[OFTEN]).await;
    let (client, mut stream) = watch_briefly(|soon| {
        let due = (SystemTime::now() + soon).duration_since(UNIX_EPOCH).unwrap().as_secs();
        let claims = json!({"iat": due - 5000, "exp": due + 1000});
        guarded.with_token(&guarded.reviews.token_with("reader.shop", claims))
    })
    .await;
    let status = end(&mut stream).await;
    assert!(status.code() == Code::Unavailable && status.message().contains("renewal"), "{status}");
    stays_open(&mut watch(&client).await.unwrap()).await;
}

#[tokio::test]
async fn no_secret_is_printed_even_at_the_finest_level() {
    let guarded = Guarded::start_with(|up| _ = up.arg(OFTEN).env("READYLINE_LOG", "trace")).await;
    let (reviews, app) = (&guarded.reviews, App::default());
    let header = "httpHeaders: [{name: X-Key, value: hunter2}]";
    let probe = format!("readinessProbe: {{httpGet: {{port: 8080, {header}}}}}");
    let (good, wrong) = (reviews.token("writer.all"), format!("wrong{}", fastrand::u128(..)));
    let (unbound, unreviewed) = (reviews.token("stranger"), reviews.token("reader.all"));
    guarded.files.set(&[("web.yaml", &pod("web", &probe))]);

    let mut printed = String::new();
    let mut cli = async |line: &str, token: &str, status: i32| {
        let done = run(guarded.cli(line).env("READYLINE_TOKEN", token)).await;
        assert_eq!(done.status, status, "{line}: {done:?}");
        printed += &(done.stdout + &done.stderr);
    };
    cli("apply -f web.yaml -o json", &good, 0).await;
    cli(&format!("backend add default/web {}", app.ip), &good, 0).await;
    app.listen(8080);
    for line in
        ["wait default/web", "why default/web -o json", "revisions -o json", "status --help"]
    {
        cli(line, &good, 0).await;
    }
    cli("status", &wrong, 2).await;
    cli("status", &unbound, 2).await;
    cli("status", &format!("two {wrong}"), 2).await;
    reviews.set(Behaviour::Garbled);
    cli("status", &unreviewed, 2).await;
    assert_eq!(app.seen("/")[0].headers["x-key"], "hunter2");

    // A service as a client, with the token in its flags.
    let mut tracker = Launcher::tracker(guarded.server.address);
    tracker.args(["--server-ca", &guarded.files.path("ca.crt")]).env("READYLINE_LOG", "trace");
    let tracker = tracker.env("READYLINE_TOKEN", &good).start().await.process;
    tracker.printed("does not hold the tracker role").await;

    let up = &guarded.server.process;
    up.printed("cannot review tokens").await;
    assert!(up.stderr().contains("TRACE") && tracker.stderr().contains("TRACE"));
    printed += &[up.stderr(), up.stdout().concat(), tracker.stderr()].concat();
    let key = std::fs::read_to_string(guarded.files.path("server.key")).unwrap();
    let signatures = [&good, &wrong, &unbound, &unreviewed].map(|t| t.rsplit('.').next().unwrap());
    for secret in signatures.into_iter().chain(["hunter2", key.lines().nth(2).unwrap()]) {
        assert_eq!(printed.lines().find(|line| line.contains(secret)), None);
    }
}

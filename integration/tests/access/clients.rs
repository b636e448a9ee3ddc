//! Each kind of client, with credentials.

use std::fs;

use readyline_client::{Scope, Subscription, Update};
use readyline_integration::{
    App, Process, Services, binary, eventually, free_address, pod, repository,
    routers::{GrpcClient, status_of},
    run,
};
use tokio::process::Command;
use tonic::Code;

use crate::fixture::{Guarded, roles};

const WEB: &str = "shop/web";
const TOKEN: &str = "--token-file=token";
const CERTIFICATE: &str = "--client-cert=reader.crt --client-key=reader.key";

fn manifest() -> String {
    pod("web, namespace: shop", "readinessProbe: {httpGet: {port: 8080}}")
}

/// A server whose workload `shop/web` has a backend, and a reader's files for it.
async fn serving(arguments: &[&str]) -> (Guarded, App) {
    let (guarded, app) = (Guarded::start(arguments).await, App::default());
    app.listen(8080);
    guarded.files.set_pair("reader", &guarded.authority.issue(&["reader.shop"], None));
    guarded
        .files
        .set(&[("web.yaml", &manifest()), ("token", &guarded.reviews.token("reader.shop"))]);
    let token = guarded.reviews.token("writer.shop");
    for line in ["apply -f web.yaml", &format!("backend add {WEB} {}", app.ip)] {
        run(guarded.cli(line).env("READYLINE_TOKEN", &token)).await.ok();
    }
    (guarded, app)
}

#[tokio::test]
async fn commands_and_the_example_router_present_either_kind_and_say_what_is_wrong() {
    let (guarded, app) = serving(&[]).await;
    guarded.server.process.printed("every gate has passed").await;
    for flags in [TOKEN, CERTIFICATE] {
        let printed = run(&mut guarded.cli(&format!("wait {WEB} {flags}"))).await.ok();
        assert_eq!(printed.trim(), format!("{}:8080", app.ip));

        let (address, mut router) = (free_address(), Command::new(binary("example-router")));
        router.args([WEB, "--server-ca=ca.crt"]).args(flags.split(' '));
        router
            .args([format!("--listen={address}"), format!("--tracker={}", guarded.server.address)]);
        let router = Process::spawn(router.current_dir(guarded.files.folder()));
        router.printed("routable=1").await;
        assert!(status_of(address, "web").await.unwrap().is_success());
    }
    for (line, cause) in [
        ("watch", "needs a client certificate or a bearer token for the audience readyline"),
        ("watch --token-file=token", "does not hold the reader role in all namespaces"),
        ("apply -f web.yaml --token-file=token", "does not hold the writer role"),
        ("watch --token-file=missing", "cannot read missing"),
        ("status --token-file=missing", "cannot read missing"),
        ("status --server-name=other", "certificate not valid for name"),
    ] {
        run(&mut guarded.cli(line)).await.fails(2, &[cause]);
    }
    guarded.server.cli("status").await.fails(2, &["--server-ca"]);
}

#[tokio::test]
async fn a_subscription_outlives_its_token_if_the_file_has_a_new_one() {
    let (guarded, _app) = serving(&["--token-review-interval=100ms"]).await;
    let path = guarded.files.path("token");
    let credentials = guarded.anonymous().token_file(&path);
    let scope = Scope::Namespace("shop".into());
    let mut subscription = Subscription::with_credentials([guarded.endpoint()], scope, credentials);
    subscription.next().await.unwrap();

    let old = fs::read_to_string(&path).unwrap();
    guarded.files.set(&[("token", &guarded.reviews.token("reader.shop"))]);
    guarded.reviews.revoke(&old);
    loop {
        if let Update::Interrupted(status) = subscription.next().await.unwrap() {
            break assert_eq!(status.code(), Code::Unauthenticated);
        }
    }
    assert!(matches!(subscription.next().await.unwrap(), Update::Changed(_)));

    guarded.reviews.revoke(&fs::read_to_string(&path).unwrap());
    eventually("it is refused", async || subscription.next().await.is_err()).await;
}

#[tokio::test]
async fn the_services_apart_know_each_other_and_a_tracker_needs_only_its_namespaces() {
    let (guarded, app) = serving(&[]).await;
    let services = Services::start(|launcher| {
        let program = launcher.program();
        let name = match program {
            "probe-planner" => "planner",
            "revision-state" => "tracker.all",
            _ => "tracker.shop",
        };
        let issued = guarded.authority.issue(&[name, &launcher.address().ip().to_string()], None);
        guarded.files.set_pair(program, &issued);
        launcher.current_dir(guarded.files.folder()).flags("--client-ca=ca.crt --roles=roles.yaml");
        launcher.flags(&format!("--tls-cert={program}.crt --tls-key={program}.key"));
        if program != "probe-planner" {
            launcher.flags(&format!(
                "--server-ca=ca.crt --client-cert={program}.crt --client-key={program}.key"
            ));
        }
        launcher.args((program == "backend-tracker").then_some("--namespace=shop"));
    })
    .await;
    let (state, tracker) = (services.state.address, services.tracker.address);
    guarded.files.set_pair("writer", &guarded.authority.issue(&["writer.shop"], None));
    let flags = format!(
        "--state={state} --tracker={tracker} --client-cert=writer.crt --client-key=writer.key"
    );
    for line in ["apply -f web.yaml", &format!("backend add {WEB} {}", app.ip), "wait shop/web"] {
        run(&mut guarded.cli(&format!("{line} {flags}"))).await.ok();
    }
}

#[tokio::test]
#[ignore = "needs a python3 with grpcio on PATH"]
async fn grpcio_follows_xds_with_either_kind_while_it_has_the_role() {
    for flags in [TOKEN, CERTIFICATE] {
        let (guarded, _app) = serving(&[]).await;
        let bootstrap = run(&mut guarded.cli(&format!("xds-bootstrap {flags}"))).await.json();
        let denials = || {
            let log = guarded.server.process.stderr();
            log.matches("does not hold the reader role in the namespace shop").count()
        };
        let elsewhere = roles(["reader.shop"]).replace("[\"shop\"]", "[\"blog\"]");
        guarded.files.set(&[("roles.yaml", &elsewhere)]);
        guarded.server.process.printed("reloaded").await;

        let client = GrpcClient::with_bootstrap(&bootstrap);
        client.hold(WEB).await;
        eventually("the name is denied", async || denials() > 0).await;
        assert_eq!(client.tally().answered, 0);
        guarded.files.set(&[("roles.yaml", &roles(["reader.shop"]))]);
        client.first_answer(WEB).await;

        // Its stream ends, and it asks again on the next.
        client.call_steadily("shop/web:8080").await;
        client.first_answer("shop/web:8080").await;
        let before = denials();
        guarded.files.set(&[("roles.yaml", &elsewhere)]);
        eventually("the name is denied again", async || denials() > before).await;
    }
}

#[tokio::test]
#[ignore = "needs a python3 with xds-protos on PATH"]
async fn envoys_bootstrap_with_either_kind_is_well_formed() {
    let guarded = Guarded::start(&[]).await;
    for (flags, file) in [(TOKEN, "token"), (CERTIFICATE, "reader.key")] {
        let bootstrap = run(&mut guarded.cli(&format!("xds-bootstrap --envoy {flags}"))).await.ok();
        guarded.files.set(&[("envoy.json", &bootstrap)]);
        let mut python = Command::new("python3");
        python.arg(repository().join("integration/python/envoy_bootstrap.py"));
        let parsed = run(python.arg(guarded.files.path("envoy.json"))).await.ok();
        assert!(
            [file, "ca.crt"].iter().all(|file| parsed.contains(&guarded.files.path(file))),
            "{parsed}"
        );
    }
}

#[tokio::test]
async fn a_bootstrap_file_neither_holds_a_token_nor_sends_one_in_plaintext() {
    for (flags, cause) in [("--token=hunter2 --tls", "--token-file"), (TOKEN, "needs TLS")] {
        let mut command = Command::new(binary("readyline"));
        run(command.arg("xds-bootstrap").args(flags.split(' '))).await.fails(2, &[cause]);
    }
}

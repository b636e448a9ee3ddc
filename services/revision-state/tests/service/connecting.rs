//! Reaching PostgreSQL: TLS, passwords, and databases that cannot be used.

use std::{fs, os::unix::fs::PermissionsExt};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use readyline_integration::{Postgres, Process, run};
use rustix::process::Signal;
use tonic::Code;

use crate::support::{mirror::Mirror, *};

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_servers_certificate_is_checked_against_the_authority_and_the_name() {
    let (ours, key) = (authority(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["db.test".to_owned()]).unwrap();
    let certificate = certificate.signed_by(&key, &ours).unwrap().pem();
    let files = [
        ("server.crt", certificate.as_str()),
        ("server.key", &key.serialize_pem()),
        ("pg_hba.conf", "hostssl all all all scram-sha-256\n"),
    ];
    let (site, postgres) = (Site::new().await, Postgres::start_with("ssl = on", &files).await);
    fs::write(site.folder.path().join("ours.pem"), ours.pem()).unwrap();
    fs::write(site.folder.path().join("other.pem"), authority().pem()).unwrap();
    let url = |host: &str, mode: &str, ca: &str| {
        let (url, ip) = (postgres.url(), postgres.address().ip());
        format!("--database-url={url}?host={host}&hostaddr={ip}&sslmode={mode}&sslrootcert={ca}")
    };

    for (url, saying) in [
        (url("db.test", "verify-full", "other.pem"), "invalid peer certificate"),
        (url("db.test", "require", "other.pem"), "invalid peer certificate"),
        (url("other.test", "verify-full", "ours.pem"), "not valid for name"),
        (url("db.test", "verify-full", "missing.pem"), "the file in sslrootcert"),
        (url("db.test", "disable", "ours.pem"), "no encryption"),
    ] {
        let message = site.refusal(&[&url]).await;
        assert!(message.contains(saying) && !message.contains(Postgres::PASSWORD), "{message}");
    }
    let api = Api::start(site.command().arg(url("db.test", "verify-full", "ours.pem"))).await;
    api.revision("shop/cart 80").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_is_newer_or_not_ours_is_refused_untouched() {
    let site = Site::on_postgres().await;
    let assert_refused = async |saying: &str| {
        let (before, message) = (site.dump().await, site.refusal(&[]).await);
        let place = format!("postgres://{}/readyline", site.postgres().address());
        assert!(message.contains(saying) && message.contains(&place), "{message}");
        assert_eq!(site.dump().await, before);
    };
    site.postgres().execute("CREATE TABLE recipes (name TEXT)").await;
    assert_refused("another program's database").await;
    site.postgres().execute("DROP TABLE recipes").await;

    let api = site.start().await;
    api.pod_revision("shop/cart", 80).await;
    api.kill().await;
    // A server that opened it would remove the revision at once.
    let upgrade = "UPDATE revisions SET expire_time = 0;
        INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        VALUES (9999, 'later', true, '', 0)";
    site.postgres().execute(upgrade).await;
    assert_refused("newer release of Readyline (format 9999").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_and_a_server_without_tls_are_refused() {
    let standby = Postgres::start_with("", &[("standby.signal", "")]).await;
    let site = Site { postgres: Some(standby), ..Site::new().await };
    let message = site.refusal(&[]).await;
    assert!(message.contains("it is a standby"), "{message}");
    let url = format!("--database-url={}?sslmode=require", site.postgres().url());
    let message = site.refusal(&[&url]).await;
    assert!(message.contains("does not support TLS"), "{message}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_are_synced_whatever_the_servers_default() {
    let check = "ALTER TABLE revisions ADD CHECK (current_setting('synchronous_commit') = 'on')";
    for at_first in ["off", "on"] {
        let postgres = Postgres::start_with(&format!("synchronous_commit = {at_first}"), &[]).await;
        let site = Site { postgres: Some(postgres), ..Site::new().await };
        let api = site.start().await;
        api.revision("shop/first 80").await;
        site.postgres().execute("ALTER SYSTEM SET synchronous_commit = off").await;
        site.postgres().execute("SELECT pg_reload_conf()").await;
        site.postgres().execute(&format!("{check} NOT VALID")).await;
        api.revision("shop/cart 80").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_password_is_ever_shown() {
    const PASSWORD: &str = Postgres::PASSWORD;
    let mut site = Site::on_postgres().await;
    let (url, address) = (site.postgres().url(), site.postgres().address());
    // The first line is malformed, which sqlx would log.
    let file = site.folder.path().join("passwords");
    fs::write(&file, format!("{PASSWORD}\n*:*:*:readyline:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let command = |url: &str| {
        let mut command = site.command();
        command.env("READYLINE_LOG", "trace").env("PGPASSFILE", &file);
        command.env("READYLINE_DATABASE_URL", url);
        command
    };

    let mut shown = run(command(&url).arg("--help")).await.ok();
    assert!(shown.contains("READYLINE_DATABASE_URL"));
    for (url, saying) in [
        (url.replace(PASSWORD, &format!("{PASSWORD}2")), "password authentication failed"),
        (Postgres::url_at(address, "absent"), "\"absent\" does not exist"),
        (format!("{url}?pasword={PASSWORD}"), "a parameter other than"),
    ] {
        let refused = run(&mut command(&url)).await;
        refused.fails(2, &[saying]);
        shown += &refused.stderr;
    }

    let by_file = format!("postgres://readyline@{address}/readyline");
    let mut servers = [&url, &by_file].map(|url| Process::spawn(&mut command(url)));
    let api = site.start().await;
    for server in &servers {
        server.printed("listening on ").await;
    }
    site.postgres.as_mut().unwrap().kill().await;
    let failure = api.register("shop/cart 80").await;
    shown += &format!("{failure:?}");
    assert_fails(failure, Code::Unavailable, "the database is unavailable");
    for server in &mut servers {
        server.printed("the database is unavailable").await;
        server.stop(Signal::KILL).await;
        shown += &server.stderr();
    }
    assert_eq!(shown.lines().find(|line| line.contains(PASSWORD)), None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, and pgbouncer on PATH"]
async fn replicas_work_through_a_pgbouncer_with_its_default_settings() {
    let (site, postgres) = (Site::new().await, Postgres::start().await);
    let (_pgbouncer, url) = postgres.behind_pgbouncer().await;
    let start = async || Api::start(site.command().env("READYLINE_DATABASE_URL", &url)).await;
    let (one, other) = (start().await, start().await);
    let mut mirror = Mirror::synced(&other).await;
    let revision = one.revision("shop/cart 80").await;
    assert_eq!(mirror::name(&mirror.events(1).await[0]), revision.name);
}

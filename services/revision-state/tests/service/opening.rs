//! Starting, being killed, and databases that cannot be used.

use std::{cell::RefCell, fs, net::TcpListener, os::unix::fs::PermissionsExt, path::Path};

use futures_util::future::join_all;
use sqlx::Connection;
use tokio::sync::Notify;
use tonic::Code;

use crate::support::{mirror::Mirror, *};

on_both_engines!(sigkill_among_writes_loses_nothing_acknowledged_and_splits_no_registration,);

async fn assert_refused_untouched(site: &Site, saying: &str) {
    let before = fs::read(site.database()).unwrap();
    let message = site.refusal(&[]).await;
    assert!(
        message.contains(saying) && message.contains("readyline-data/readyline.db"),
        "{message}"
    );
    assert!(fs::read(site.database()).unwrap() == before);
}

async fn sigkill_among_writes_loses_nothing_acknowledged_and_splits_no_registration(site: Site) {
    let acknowledged = RefCell::new(Vec::new());
    for round in 1..=5 {
        let api = site.start().await;
        let enough = Notify::new();
        let writer =
            async |writer: usize,
                   mut client: readyline_proto::v1::revision_state_client::RevisionStateClient<
                _,
            >| {
                for n in 0..1000 {
                    let pair = format!("a/r{round}-{writer}-{n} 80\nb/r{round}-{writer}-{n} 80");
                    let Ok(response) = client.register_revision(manifest(&pair)).await else {
                        return;
                    };
                    let mut acknowledged = acknowledged.borrow_mut();
                    acknowledged.extend(
                        response
                            .into_inner()
                            .registrations
                            .into_iter()
                            .flat_map(|one| one.revision),
                    );
                    if acknowledged.len() >= round * 60 {
                        enough.notify_one();
                    }
                }
                panic!("the server was not killed");
            };
        let writers = join_all((0..4).map(|n| writer(n, api.client())));
        let killer = async {
            enough.notified().await;
            api.kill().await;
        };
        soon(async { tokio::join!(writers, killer) }).await;
    }

    let api = site.start().await;
    let stored = api.revisions().await;
    assert!(acknowledged.into_inner().iter().all(|revision| stored.contains(revision)));
    assert_eq!(
        stored.iter().filter(|one| one.workload.starts_with("a/")).count() * 2,
        stored.len()
    );
    let listed = Mirror::watch(&api, "", "").await.unwrap().catch_up().await;
    let mut sequences: Vec<i64> = listed.iter().map(|event| event.sequence).collect();
    sequences.sort_unstable();
    assert_eq!(sequences, Vec::from_iter((1..).take(stored.len())));
}

#[tokio::test]
async fn the_data_is_for_its_owner_alone() {
    let site = Site::new().await;
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&site.data()), 0o700);
    let modes: Vec<u32> =
        fs::read_dir(site.data()).unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(modes, [0o600; 4]);
}

#[tokio::test]
async fn a_second_server_is_refused() {
    let site = Site::new().await;
    let api = site.start().await;
    assert_refused_untouched(&site, "in use by another Readyline process").await;
    api.revision("shop/cart 80").await;
}

#[tokio::test]
async fn a_lock_held_by_another_program_fails_writes_and_starts_until_it_is_let_go() {
    let site = Site::new().await;
    let api = site.start().await;
    let revision = api.revision("shop/cart 80").await;
    let mut other = connect(&site.database()).await;
    let lock = other.begin_with("BEGIN IMMEDIATE").await.unwrap();
    assert_fails(
        api.register("shop/cart 81").await,
        Code::Unavailable,
        "locked by another program",
    );
    assert_eq!(api.revisions().await, [revision]);
    lock.rollback().await.unwrap();
    api.revision("shop/cart 81").await;

    api.kill().await;
    let _lock = other.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let message = site.refusal(&[]).await;
    assert!(
        message.contains("readyline.db: the database is locked by another program"),
        "{message}"
    );
}

#[tokio::test]
async fn a_damaged_database_is_refused() {
    let site = Site::new().await;
    let api = site.start().await;
    api.register(&many(200, 0)).await.unwrap();
    api.kill().await;
    site.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
    let whole = fs::read(site.database()).unwrap();
    let middle = whole.len() / 2;

    let mut overwritten = whole.clone();
    overwritten[middle..middle + 8192].fill(0xff);
    for damaged in [&overwritten, &whole[..middle]] {
        fs::write(site.database(), damaged).unwrap();
        assert_refused_untouched(&site, "is damaged").await;
    }
}

#[tokio::test]
async fn a_damaged_object_is_data_loss() {
    let site = Site::new().await;
    let api = site.start().await;
    let revision = api.revision("shop/cart 80").await;
    site.execute("UPDATE revisions SET body = x'ff'").await;
    assert_fails(api.get(&revision.name).await, Code::DataLoss, "damaged");
    api.delete(&revision.name, false).await.unwrap();
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused() {
    let site = Site::new().await;
    fs::create_dir(site.data()).unwrap();
    fs::write(site.database(), "a shopping list\n".repeat(100)).unwrap();
    assert_refused_untouched(&site, "is not a SQLite database").await;

    fs::remove_file(site.database()).unwrap();
    site.execute("CREATE TABLE recipes (name TEXT)").await;
    assert_refused_untouched(&site, "another program's database").await;

    let with_sqlx = "CREATE TABLE _sqlx_migrations (version BIGINT, checksum BLOB);
                     INSERT INTO _sqlx_migrations VALUES (1, x'00')";
    site.execute(with_sqlx).await;
    assert_refused_untouched(&site, "another program's database").await;
}

#[tokio::test]
async fn a_database_of_a_newer_release_is_refused() {
    let site = Site::new().await;
    let api = site.start().await;
    let upgrade =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                   VALUES (9999, 'later', true, x'00', 0)";
    // While the server runs, so that the row is still in the write-ahead log afterwards.
    site.execute(upgrade).await;
    api.kill().await;
    assert_refused_untouched(&site, "newer release of Readyline (format 9999").await;
}

#[tokio::test]
async fn bad_flags_are_explained() {
    let site = Site::new().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().map(|address| (address.to_string(), taken)).unwrap();
    fs::write(site.folder.path().join("file"), "").unwrap();
    let url = "mysql://app:hunter2@127.0.0.1/readyline";
    for (arguments, saying) in [
        (&["--listen", &taken.0][..], format!("cannot listen on {}: Address", taken.0).as_str()),
        (&["--data", "file/data"], "cannot create or open file/data"),
        (&["--database-url", url], "expected postgres://"),
        (&["--database-url", url, "--data", "data"], "cannot be used with"),
        (&["--planner", "planner"], "expected HOST:PORT"),
    ] {
        let message = site.refusal(arguments).await;
        assert!(message.contains(saying) && !message.contains("hunter2"), "{message}");
    }
    assert!(!site.data().exists());
}

#[tokio::test]
async fn after_sigterm_the_file_alone_holds_everything() {
    let site = Site::new().await;
    let api = site.start().await;
    let revision = api.revision("shop/cart 80").await;
    let _watch = Mirror::synced(&api).await;
    let backend = api.declare(at("shop/cart", "127.0.0.1")).await.unwrap();
    api.terminate().await;
    assert!(!site.data().join("readyline.db-wal").exists());

    let copy = Site::new().await;
    fs::create_dir(copy.data()).unwrap();
    fs::copy(site.database(), copy.database()).unwrap();
    let api = copy.start().await;
    assert_eq!(api.revisions().await, [revision]);
    assert_eq!(api.backend(&backend.name).await.unwrap(), backend);
}

#[tokio::test]
async fn another_programs_open_read_keeps_the_log_but_not_the_server() {
    let site = Site::new().await;
    let api = site.start().await;
    let mut reader = connect(&site.database()).await;
    sqlx::raw_sql("BEGIN; SELECT * FROM head").execute(&mut reader).await.unwrap();
    let revision = api.revision("shop/cart 80").await;
    api.terminate().await;
    assert_ne!(fs::metadata(site.data().join("readyline.db-wal")).unwrap().len(), 0);
    assert_eq!(site.start().await.revisions().await, [revision]);
}

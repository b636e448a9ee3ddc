//! The store by itself, with time passed in.

use std::{
    fs,
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use readyline_integration::Postgres;
use readyline_proto::v1::{
    DeclareBackendRequest, DeclaredBackend, Registration, Revision, RevisionOrigin, Startup,
};
use readyline_serve::DeclaredCidrs;
use tonic::{Code, Status};

use super::{database::Database, *};
use crate::{
    backends,
    budget::Budget,
    maintain::{compact, expire},
    revisions,
    rules::{backend::Declaration, names::Scope, revision::POD_REVISION_LIFE},
    startups,
};

const WORKLOAD: &str = "namespaces/shop/workloads/cart";

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn revision(id: &str, origin: RevisionOrigin) -> Revision {
    Revision {
        name: format!("{WORKLOAD}/revisions/{id}"),
        workload: "shop/cart".to_owned(),
        revision_id: id.to_owned(),
        origin: origin.into(),
        ..Default::default()
    }
}

fn registration(id: &str) -> Registration {
    Registration { revision: Some(revision(id, RevisionOrigin::Manifest)), ..Default::default() }
}

async fn has(store: &Store, id: &str) -> bool {
    store.get::<Revision>(&format!("{WORKLOAD}/revisions/{id}")).await.unwrap().is_some()
}

async fn declare(store: &Store, ttl_seconds: i64, now: SystemTime) -> DeclaredBackend {
    let request = DeclareBackendRequest {
        parent: WORKLOAD.to_owned(),
        address: "127.0.0.1".to_owned(),
        ttl: Some(pbjson_types::Duration { seconds: ttl_seconds, nanos: 0 }),
        ..Default::default()
    };
    let declaration = Declaration::read(request, &DeclaredCidrs::default().or_loopback()).unwrap();
    backends::declare(store, declaration, now).await.unwrap()
}

async fn store() -> Store {
    Store::open(&Location::Memory).await.unwrap()
}

fn sqlite_writer(store: &Store) -> &sqlx::SqlitePool {
    let Database::Sqlite(database) = &store.0.database else { panic!("it is not SQLite") };
    &database.writer
}

/// Makes two tests of each function, one for each engine.
macro_rules! on_both_engines {
    ($($test:ident),+ $(,)?) => {
        mod on_sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::store().await).await;
            })+
        }

        mod on_postgres {
            use super::*;

            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                let postgres = Postgres::start().await;
                let location = Location::Postgres(PostgresUrl::parse(&postgres.url()).unwrap());
                super::$test(Store::open(&location).await.unwrap()).await;
            })+
        }
    };
}

on_both_engines!(
    a_write_whose_caller_has_gone_still_wakes_watchers,
    a_refusal_undoes_the_writes_before_it,
    the_latest_revision_does_not_depend_on_the_clock,
    a_renewal_moves_a_backends_expiry,
    a_pods_revision_expires_a_week_after_it_was_last_registered,
    compaction_keeps_the_latest_changes_even_of_a_restored_store,
    the_least_recently_registered_pod_revisions_go_first_and_nothing_of_a_users,
    start_ups_count_towards_the_budget,
    the_log_is_cut_to_its_share_but_keeps_its_head,
);

/// A revision of about `bytes`.
fn sized(id: &str, origin: RevisionOrigin, bytes: usize) -> Revision {
    Revision { kind: "x".repeat(bytes), ..revision(id, origin) }
}

async fn the_least_recently_registered_pod_revisions_go_first_and_nothing_of_a_users(store: Store) {
    let applied = Some(sized("applied", RevisionOrigin::Manifest, 200_000));
    let applied = Registration { revision: applied, ..Default::default() };
    revisions::register(&store, vec![applied], at(0)).await.unwrap();
    let backend = declare(&store, 10, at(0)).await;
    // More than one transaction evicts, and the first is registered again last.
    for (second, number) in (0..).zip((0..50).chain([0])) {
        let revision = sized(&format!("pod-{number}"), RevisionOrigin::Pod, 10_000);
        revisions::register_pod(&store, revision, at(second)).await.unwrap();
    }

    // Pods' share of this is 36,750 bytes.
    Budget(56_000).trim(&store).await.unwrap();
    for number in 0..50 {
        assert_eq!(
            has(&store, &format!("pod-{number}")).await,
            [0, 48, 49].contains(&number),
            "{number}"
        );
    }
    Budget(16).trim(&store).await.unwrap();
    assert_eq!(store.pod_data_bytes().await.unwrap(), 0);
    assert!(has(&store, "applied").await);
    assert_eq!(store.get(&backend.name).await.unwrap(), Some(backend));
}

async fn start_ups_count_towards_the_budget(store: Store) {
    for (second, id) in (0..).zip(["old", "new"]) {
        let stored = revisions::register_pod(&store, revision(id, RevisionOrigin::Pod), at(second));
        let name = stored.await.unwrap().name;
        let startup = |number| Startup {
            name: format!("{name}/startups/{number}"),
            backend: "x".repeat(3000),
            ..Default::default()
        };
        startups::record(&store, (0..10).map(startup).collect()).await.unwrap();
    }
    assert!(*store.unmeasured_bytes().borrow() > 60_000);
    Budget(56_000).trim(&store).await.unwrap();
    assert!(has(&store, "new").await && !has(&store, "old").await);
    assert!((30_000..36_750).contains(&store.pod_data_bytes().await.unwrap()));
}

async fn the_log_is_cut_to_its_share_but_keeps_its_head(store: Store) {
    let mut positions = Vec::new();
    for id in ["a", "b", "a", "b", "a"] {
        let revision = Some(sized(id, RevisionOrigin::Manifest, 10_000));
        let registration = Registration { revision, ..Default::default() };
        revisions::register(&store, vec![registration], at(0)).await.unwrap();
        positions.push(store.head().await.unwrap());
    }
    // The log's shares of these are 24,500 bytes, and less than one change.
    for (budget, kept) in [(112_000, 2), (16, 1)] {
        Budget(budget).trim(&store).await.unwrap();
        for (age, position) in positions.iter().rev().enumerate() {
            let resumed = store.changes(*position, &Scope::everything(), 1).await;
            assert_eq!(resumed.is_ok(), age < kept, "{budget} {age}");
        }
    }
}

#[tokio::test]
async fn a_registration_waits_while_trimming_is_behind() {
    let (store, budget) = (store().await, Budget(160_000));
    let register = async |id| {
        revisions::register_pod(&store, sized(id, RevisionOrigin::Pod, 6000), at(0)).await.unwrap();
    };
    assert!(budget.trim_is_due(&store).now_or_never().is_none());
    register("a").await;
    assert!(budget.trim_is_due(&store).now_or_never().is_some());
    assert!(budget.wait_for_room(&store).now_or_never().is_some());
    register("b").await;
    let mut waiting = pin!(budget.wait_for_room(&store));
    assert!(waiting.as_mut().now_or_never().is_none());
    budget.trim(&store).await.unwrap();
    waiting.await.unwrap();
}

async fn compaction_keeps_the_latest_changes_even_of_a_restored_store(store: Store) {
    let empty = store.head().await.unwrap();
    let mut connection = store.0.database.begin().await.unwrap();
    let history = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 11000)
                   INSERT INTO changes SELECT i, 7, '', $1 FROM n";
    statement::statement(history).bind(Vec::new()).execute(&mut connection).await.unwrap();
    statement::statement("UPDATE head SET sequence = 11000")
        .execute(&mut connection)
        .await
        .unwrap();
    connection.commit().await.unwrap();

    // As if the store had been this long before it was restored.
    compact(&store, 50_000).await.unwrap();
    let resume = async |after| store.changes(after, &Scope::everything(), 1).await;
    let at = |sequence| crate::rules::tokens::Position { sequence, nonce: 7 };
    assert!(matches!(resume(empty).await, Err(StoreError::HistoryGone)));
    assert!(matches!(resume(at(999)).await, Err(StoreError::HistoryGone)));
    assert_eq!(resume(at(1000)).await.unwrap().end, at(1001));
}

#[tokio::test]
async fn a_store_in_memory_outlives_its_pooled_connection_and_is_its_own() {
    let (one, other) = (store().await, store().await);
    revisions::register(&one, vec![registration("a")], at(1)).await.unwrap();
    sqlite_writer(&one).acquire().await.unwrap().close().await.unwrap();
    assert!(has(&one, "a").await && !has(&other, "a").await);
}

async fn a_write_whose_caller_has_gone_still_wakes_watchers(store: Store) {
    let mut commits = store.commits();
    {
        let mut call = pin!(revisions::register(&store, vec![registration("a")], at(1)));
        assert!(poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await.is_pending());
    }
    tokio::time::timeout(Duration::from_secs(60), commits.changed()).await.unwrap().unwrap();
    assert!(has(&store, "a").await);
}

async fn a_refusal_undoes_the_writes_before_it(store: Store) {
    revisions::register(&store, vec![registration("a")], at(1)).await.unwrap();
    let mut colliding = registration("a");
    colliding.revision.as_mut().unwrap().digest.push('x');
    let refused = revisions::register(&store, vec![registration("b"), colliding], at(2)).await;
    assert_eq!(Status::from(refused.unwrap_err()).code(), Code::AlreadyExists);
    assert!(!has(&store, "b").await);
    assert_eq!(store.head().await.unwrap().sequence, 1);
}

#[tokio::test]
async fn a_full_database_refuses_a_write_and_takes_the_next_that_fits() {
    let store = store().await;
    sqlx::raw_sql("PRAGMA max_page_count = 40").execute(sqlite_writer(&store)).await.unwrap();
    let mut large = registration("large");
    large.revision.as_mut().unwrap().kind = "x".repeat(200_000);
    let refused = revisions::register(&store, vec![registration("a"), large], at(1)).await;
    assert_eq!(Status::from(refused.unwrap_err()).code(), Code::ResourceExhausted);

    revisions::register(&store, vec![registration("b")], at(2)).await.unwrap();
    assert!(!has(&store, "a").await && has(&store, "b").await);
    assert_eq!(store.head().await.unwrap().sequence, 1);
}

async fn the_latest_revision_does_not_depend_on_the_clock(store: Store) {
    for (id, seconds) in [("a", 30), ("b", 20), ("a", 10)] {
        revisions::register(&store, vec![registration(id)], at(seconds)).await.unwrap();
        assert_eq!(declare(&store, 60, at(40)).await.revision_id, id);
    }
}

async fn a_renewal_moves_a_backends_expiry(store: Store) {
    revisions::register(&store, vec![registration("a")], at(0)).await.unwrap();
    let name = declare(&store, 10, at(0)).await.name;
    assert_eq!(expire(&store, at(9)).await.unwrap(), Some(at(10)));
    declare(&store, 10, at(9)).await;
    assert_eq!(expire(&store, at(18)).await.unwrap(), Some(at(19)));
    assert_eq!(expire(&store, at(19)).await.unwrap(), None);
    assert_eq!(store.get::<DeclaredBackend>(&name).await.unwrap(), None);
}

async fn a_pods_revision_expires_a_week_after_it_was_last_registered(store: Store) {
    revisions::register(&store, vec![registration("manifest")], at(0)).await.unwrap();
    for (id, seconds) in [("used", 0), ("unused", 0), ("used", 100)] {
        let revision = revision(id, RevisionOrigin::Pod);
        revisions::register_pod(&store, revision, at(seconds)).await.unwrap();
    }
    let next = expire(&store, at(0) + POD_REVISION_LIFE).await.unwrap();
    assert_eq!(next, Some(at(100) + POD_REVISION_LIFE));
    assert!(has(&store, "used").await && !has(&store, "unused").await);
    assert_eq!(expire(&store, next.unwrap()).await.unwrap(), None);
    assert!(has(&store, "manifest").await && !has(&store, "used").await);
}

#[tokio::test]
async fn a_commit_is_synced_to_a_write_ahead_log() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a b?.db");
    let store = Store::open(&Location::File(path.clone())).await.unwrap();
    let settings = sqlx::query_as("SELECT * FROM pragma_journal_mode, pragma_synchronous");
    let (journal, synchronous): (String, i64) =
        settings.fetch_one(sqlite_writer(&store)).await.unwrap();
    assert_eq!((journal.as_str(), synchronous), ("wal", 2), "2 is FULL");
    assert_ne!(fs::metadata(path).unwrap().len(), 0);
}

/// As it may when the disk is full or fails.
#[tokio::test]
async fn writes_go_on_after_sqlite_has_rolled_back_by_itself() {
    let store = store().await;
    let trigger = "CREATE TRIGGER fail BEFORE INSERT ON revisions WHEN new.name LIKE '%/bad'
                   BEGIN SELECT RAISE(ROLLBACK, 'failed'); END";
    sqlx::raw_sql(trigger).execute(sqlite_writer(&store)).await.unwrap();
    revisions::register(&store, vec![registration("bad")], at(1)).await.unwrap_err();
    revisions::register(&store, vec![registration("good")], at(2)).await.unwrap();
    assert_eq!(store.head().await.unwrap().sequence, 1);
}

//! Several servers on one PostgreSQL database, and faults between them and it.

use std::net::SocketAddr;

use futures_util::future::join_all;
use readyline_integration::{Postgres, eventually, pause_child};
use readyline_proto::v1::{DeclareBackendRequest, Event, Revision, event::Change};
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{AssertSqlSafe, Executor, PgConnection, postgres::PgListener};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tonic::Code;

use crate::support::{mirror::Mirror, *};

const WAITING: &str = "wait_event_type = 'Lock'";
const LISTENING: &str = "query LIKE 'LISTEN%' OR query = 'SELECT 1'";

/// Waits until `count` of the server's processes meet `condition`, and returns their IDs.
async fn sessions(site: &Site, condition: &str, count: usize) -> Vec<i32> {
    let sql = format!("SELECT pid FROM pg_stat_activity WHERE {condition}");
    let (mut connection, mut ids) = (site.postgres().connect().await, Vec::new());
    eventually(&sql, async || {
        let query = sqlx::query_scalar(AssertSqlSafe(sql.as_str()));
        ids = query.fetch_all(&mut connection).await.unwrap();
        ids.len() == count
    })
    .await;
    ids
}

/// Holds up a registration of shop/slow, which by then has its sequence, until this is dropped.
async fn hold_up_slow(site: &Site) -> PgConnection {
    let mut gate = site.postgres().connect().await;
    let sql = "
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN new; END';
        CREATE TRIGGER wait AFTER INSERT ON revisions FOR EACH ROW
            WHEN (new.workload = 'shop/slow') EXECUTE FUNCTION wait();
        SELECT pg_advisory_lock(1)";
    gate.execute(sql).await.unwrap();
    gate
}

/// Registers as a client would, which tries again after UNAVAILABLE.
async fn insist(api: &Api, text: &str) -> Revision {
    eventually("the write is taken", async || match api.register(text).await {
        Err(status) if status.code() == Code::Unavailable => false,
        outcome => outcome.map(|_| true).unwrap(),
    })
    .await;
    api.revision(text).await
}

fn stored(sequence: i64, revision: Revision) -> Event {
    Event { sequence, change: Some(Change::Revision(revision)) }
}

fn signal(id: i32, signal: Signal) {
    kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_together_migrate_once_and_tell_one_history() {
    let site = Site::on_postgres().await;
    // A default under which a wait for a lock would end in an error, or in a stale view.
    let strict = "ALTER DATABASE readyline SET default_transaction_isolation = serializable";
    site.postgres().execute(strict).await;
    let mut gate = site.postgres().connect().await;
    gate.execute("SELECT pg_advisory_lock(8243101755144563054)").await.unwrap();
    let release_all_at_once = async {
        sessions(&site, WAITING, 3).await;
        drop(gate);
    };
    let (replicas, ()) = tokio::join!(join_all((0..3).map(|_| site.start())), release_all_at_once);

    let mut mirrors = join_all(replicas.iter().map(Mirror::synced)).await;
    let start = mirrors[0].token.clone();
    // Each workload is registered through two replicas at once.
    let writes =
        (0..120).map(async |n| replicas[n % 3].register(&format!("a/w{} 80", n / 2)).await);
    let created =
        join_all(writes).await.into_iter().filter(|done| done.as_ref().unwrap()[0].created);
    assert_eq!(created.count(), 60);

    let history = Mirror::watch(&replicas[2], "", &start).await.unwrap().catch_up().await;
    assert!(history.iter().map(|event| event.sequence).eq(1..=60));
    for mirror in &mut mirrors {
        assert_eq!(mirror.events(60).await, history);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_later_write_cannot_commit_before_an_earlier_one() {
    let site = Site::on_postgres().await;
    let (one, other) = (site.start().await, site.start().await);
    let mut mirror = Mirror::synced(&other).await;
    let gate = hold_up_slow(&site).await;
    let overtake = async {
        sessions(&site, WAITING, 1).await;
        let release = async {
            sessions(&site, WAITING, 2).await;
            assert_eq!(other.revisions().await, [], "reads go on, and show neither");
            drop(gate);
        };
        tokio::join!(insist(&other, "shop/fast 80"), release).0
    };
    let (slow, fast) = tokio::join!(one.revision("shop/slow 80"), overtake);
    assert_eq!(mirror.events(2).await, [stored(1, slow), stored(2, fast)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn notifications_are_sent_and_a_watch_does_without_them() {
    let site = Site::on_postgres().await;
    let deaf = site.start().await;
    let mut mirror = Mirror::synced(&deaf).await;
    // It keeps its place among the listeners, and passes nothing on.
    let listener = sessions(&site, LISTENING, 1).await[0];
    signal(listener, Signal::STOP);

    let mut ours = PgListener::connect(&site.postgres().url()).await.unwrap();
    ours.listen("readyline").await.unwrap();
    let writer = site.start().await;
    for sequence in 1..=2 {
        let revision = writer.revision(&format!("shop/cart {sequence}")).await;
        soon(ours.recv()).await.unwrap();
        assert_eq!(mirror.events(1).await, [stored(sequence, revision)]);
    }
    // It notices, and listens on a new connection.
    sessions(&site, LISTENING, 4).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backend_expires_although_the_replica_that_took_it_has_gone() {
    let site = Site::on_postgres().await;
    let (one, other) = (site.start().await, site.start().await);
    one.revision("shop/cart 80").await;
    let mut mirror = Mirror::synced(&other).await;
    let brief = DeclareBackendRequest { ttl: ttl(1), ..at("shop/cart", "127.0.0.1") };
    let brief = one.declare(brief).await.unwrap();
    one.kill().await;
    assert_eq!(mirror.events(2).await[1].change, Some(Change::DeletedBackend(brief.name)));
}

/// Stops `one` in the middle of a write with `stall`, and checks that `other` gets past it.
async fn assert_lock_is_taken_away(site: &Site, one: &Api, stall: impl Fn(), resume: impl Fn()) {
    let other = site.start().await;
    let mut mirror = Mirror::synced(&other).await;
    let gate = hold_up_slow(site).await;
    let pass = async {
        sessions(site, WAITING, 1).await;
        stall();
        drop(gate);
        let fast = insist(&other, "shop/fast 80").await;
        resume();
        fast
    };
    let (slow, fast) = soon(async { tokio::join!(one.register("shop/slow 80"), pass) }).await;
    assert_fails(slow, Code::Unavailable, "the database is unavailable");
    let next = insist(one, "shop/next 80").await;
    assert_eq!(mirror.events(2).await, [stored(1, fast), stored(2, next)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_paused_replica_loses_the_write_lock() {
    let site = Site::on_postgres().await;
    let one = site.start().await;
    let id = one.process.id().unwrap();
    let (pause, resume) = (|| pause_child(id), || signal(id.cast_signed(), Signal::CONT));
    assert_lock_is_taken_away(&site, &one, pause, resume).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_cut_off_loses_the_write_lock_and_connects_anew() {
    let site = Site::on_postgres().await;
    let (address, cut) = proxy(site.postgres().address()).await;
    let url = Postgres::url_at(address, "readyline");
    let one = Api::start(site.command().args(["--database-url", &url])).await;
    assert_lock_is_taken_away(&site, &one, || cut.send_replace(()), || ()).await;
}

/// Sending makes the connections of that moment go silent for good, without closing them.
async fn proxy(server: SocketAddr) -> (SocketAddr, watch::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, cut) = (listener.local_addr().unwrap(), watch::Sender::new(()));
    let cuts = cut.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut cut) = (TcpStream::connect(server).await.unwrap(), cuts.subscribe());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = cut.changed() => std::future::pending().await,
                    _ = copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (address, cut)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn calls_fail_while_the_database_is_down_and_watches_resume_after() {
    let mut site = Site::on_postgres().await;
    let api = site.start().await;
    let before = api.revision("shop/cart 80").await;
    let mut mirror = Mirror::synced(&api).await;

    site.postgres.as_mut().unwrap().kill().await;
    assert_fails(api.register("shop/cart 81").await, Code::Unavailable, "refused");
    assert_fails(api.get(&before.name).await, Code::Unavailable, "refused");
    soon(async { while mirror.next().await.is_ok() {} }).await;
    eventually("it is not ready", async || !api.is_ready().await).await;

    site.postgres.as_mut().unwrap().restart().await;
    eventually("it is ready again", async || api.is_ready().await).await;
    assert_eq!(api.get(&before.name).await.unwrap(), before);
    let after = api.revision("shop/cart 82").await;
    let resumed = Mirror::watch(&api, "", &mirror.token).await.unwrap().catch_up().await;
    assert_eq!(resumed, [stored(2, after)]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lock_held_by_another_program_fails_writes_and_not_reads() {
    let site = Site::on_postgres().await;
    let api = site.start().await;
    let revision = api.revision("shop/cart 80").await;
    let mut other = site.postgres().connect().await;
    other.execute("BEGIN; SELECT * FROM head FOR UPDATE").await.unwrap();
    assert_fails(api.register("shop/cart 81").await, Code::Unavailable, "locked by another");
    assert_eq!(api.revisions().await, [revision]);
    drop(other);
    api.revision("shop/cart 81").await;
}

//! Every build must open, whole, a database of each format that was ever released.
//!
//! `tests/formats/ENGINE/NNNN.sql` is a dump of such a database, and `NNNN.json` is what the API
//! showed of it then. Neither is ever edited.

use std::{env, fs, path::PathBuf};

use readyline_proto::{time::Timestamp, v1::*};
use serde::{Deserialize, Serialize};
use sqlx::migrate::Migrator;

use crate::support::{mirror::Mirror, *};

/// Makes the test below first write the files of the latest format, if they are missing.
const WRITE_MISSING: &str = "READYLINE_WRITE_FORMATS";

on_both_engines!(every_released_format_opens_whole);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Contents {
    /// Of the store when it was empty.
    resume_token: String,
    history: Vec<Event>,
    listing: Vec<Event>,
    startups: Vec<Startup>,
    /// Formats without the table of samples have none.
    #[serde(default)]
    start_times: Vec<StartSummary>,
}

impl Contents {
    async fn read(api: &Api, resume_token: &str) -> Self {
        let startups = api.client().list_startups(ListStartupsRequest::default()).await;
        Self {
            resume_token: resume_token.to_owned(),
            history: Mirror::watch(api, "", resume_token).await.unwrap().catch_up().await,
            // A tracker sees the header values, and the history above has the models.
            listing: Mirror::tracker(api).await.catch_up().await,
            startups: startups.unwrap().into_inner().startups,
            start_times: api
                .ranking("", 0)
                .await
                .workloads
                .into_iter()
                .map(without_advice)
                .collect(),
        }
    }
}

/// Advice is worked out anew by each release.
fn without_advice(summary: StartSummary) -> StartSummary {
    StartSummary { largest_wait: None, largest_saving: None, could_save: None, ..summary }
}

fn engine(is_postgres: bool) -> (&'static str, Migrator) {
    if is_postgres {
        ("postgres", readyline_migrations::postgres())
    } else {
        ("sqlite", readyline_migrations::sqlite())
    }
}

fn file(engine: &str, version: i64, extension: &str) -> PathBuf {
    format!("{}/tests/formats/{engine}/{version:04}.{extension}", env!("CARGO_MANIFEST_DIR")).into()
}

#[test]
fn each_migration_has_a_full_database_and_is_as_it_was_released() {
    for (engine, migrator) in [false, true].map(engine) {
        for migration in migrator.iter() {
            let path = file(engine, migration.version, "sql");
            let dump = fs::read_to_string(&path).unwrap_or_else(|_| {
                panic!("{} is missing; docs/maintaining.md says how to make it", path.display())
            });
            let checksum: String = migration.checksum.iter().map(|b| format!("{b:02x}")).collect();
            assert!(
                dump.contains(&checksum),
                "{engine} migration {} was edited after its release; add a new one instead",
                migration.version
            );
            for table in dump.lines().filter_map(|line| line.strip_prefix("CREATE TABLE ")) {
                let insert = format!("INSERT INTO {} ", table.split(' ').next().unwrap());
                assert!(dump.contains(&insert), "{} has no {insert}", path.display());
            }
        }
        let files = fs::read_dir(file(engine, 0, "sql").parent().unwrap()).unwrap().count();
        assert_eq!(files, migrator.iter().count() * 2, "a released {engine} migration is gone");
    }
}

async fn every_released_format_opens_whole(first: Site) {
    let (engine, migrator) = engine(first.postgres.is_some());
    let latest = migrator.iter().last().unwrap().version;
    if env::var_os(WRITE_MISSING).is_some() && !file(engine, latest, "sql").exists() {
        let contents = serde_json::to_string_pretty(&populate(&first).await).unwrap();
        fs::write(file(engine, latest, "json"), contents + "\n").unwrap();
        fs::write(file(engine, latest, "sql"), first.dump().await).unwrap();
    }

    for migration in migrator.iter() {
        let read = |extension| fs::read_to_string(file(engine, migration.version, extension));
        let expected: Contents = serde_json::from_str(&read("json").unwrap()).unwrap();
        let site = first.another().await;
        site.execute(&read("sql").unwrap()).await;
        let api = site.start().await;
        assert_eq!(Contents::read(&api, &expected.resume_token).await, expected);

        // The order of revisions, their digests and the sequence all carry on.
        let mut mirror = Mirror::synced(&api).await;
        let backend = api.declare(at("shop/cart", "127.0.0.9")).await.unwrap();
        let latest = api.register("shop/cart 80").await.unwrap().remove(0);
        assert!(!latest.created);
        assert_eq!(backend.revision_id, latest.revision.unwrap().revision_id);
        let next = expected.history.last().unwrap().sequence + 1;
        assert_eq!(mirror.events(1).await[0].sequence, next);

        // A table that the migrations added can be written and read.
        let revision = api.pod_revision("blog/new", 80).await.name;
        let startups =
            vec![Startup { name: format!("{revision}/startups/a"), ..Default::default() }];
        api.client().record_startups(RecordStartupsRequest { startups }).await.unwrap();
        assert_eq!(api.ranking("blog", 0).await.workloads[0].starts, 1);
    }
}

/// Puts something in every table and column, and every kind of change in the history.
async fn populate(site: &Site) -> Contents {
    let api = site.start().await;
    let resume_token = Mirror::synced(&api).await.token;
    for manifest in ["shop/cart 80", "shop/cart 81", "shop/cart 80"] {
        api.revision(manifest).await;
    }
    let gone = api.revision("shop/gone 80").await;
    api.declare(at("shop/gone", "127.0.0.1")).await.unwrap();
    api.delete(&gone.name, true).await.unwrap();

    let instance = "first".to_owned();
    let request = DeclareBackendRequest { ttl: ttl(3600), ..at("shop/cart", "127.0.0.1") };
    let backend = api.declare(DeclareBackendRequest { instance, ..request }).await.unwrap();
    let report = ReportGateRequest {
        name: backend.name,
        gate: "side/readiness".to_owned(),
        verdict: Verdict::Passed.into(),
        instance: backend.instance,
    };
    api.client().report_gate(report).await.unwrap();

    let of_pod = api.pod_revision("shop/web", 80).await;
    let startup = Startup {
        name: format!("{}/startups/one", of_pod.name),
        workload: of_pod.workload,
        revision_id: of_pod.revision_id,
        backend: "web-0".to_owned(),
        start_time: Some(Timestamp { seconds: 1_700_000_000, nanos: 0 }),
        routable_after: ttl(1),
        ready_after: ttl(10),
        saved: ttl(9),
        template_hash: "5d9c".to_owned(),
        has_startup_probe: true,
        nudges: 1,
        nudge_to_ready: ttl(2),
        ..Default::default()
    };
    api.client().record_startups(RecordStartupsRequest { startups: vec![startup] }).await.unwrap();

    let contents = Contents::read(&api, &resume_token).await;
    api.kill().await;
    for table in ["backends", "revisions"] {
        // The year 2255, so that nothing has expired when the database is opened again.
        site.execute(&format!(
            "UPDATE {table} SET expire_time = 9000000000000 WHERE expire_time > 0"
        ))
        .await;
    }
    contents
}

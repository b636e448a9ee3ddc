//! Asks each engine how it would run every statement, so that none can come to cost more as the
//! store grows.

use readyline_integration::Postgres;

use super::{
    Location, PostgresUrl, Store,
    database::Connection,
    statement::{statement, stopping_at_page_bytes},
};

/// Taken from the source, so that a new one cannot be left out.
fn statements() -> Vec<&'static str> {
    let verbs = ["SELECT ", "INSERT ", "UPDATE ", "DELETE "];
    let found: Vec<&str> = [
        include_str!("object.rs"),
        include_str!("read.rs"),
        include_str!("size.rs"),
        include_str!("write.rs"),
    ]
    .iter()
    .flat_map(|source| source.split('"'))
    .filter(|text| verbs.iter().any(|verb| text.starts_with(verb)))
    .collect();
    assert!(found.len() > 20, "{found:#?}");
    found
}

/// Such a statement may walk an index without a condition, as it stops at the first row.
fn takes_one_end(sql: &str) -> bool {
    !sql.contains("WHERE") && sql.trim_end_matches(')').ends_with("LIMIT 1")
}

async fn run(connection: &mut Connection, sql: String) {
    statement(sql.leak()).execute(connection).await.unwrap();
}

#[tokio::test]
async fn sqlite_scans_and_sorts_nothing() {
    let store = Store::open(&Location::Memory).await.unwrap();
    let mut connection = store.0.database.reader().await.unwrap();
    for sql in statements() {
        let explain = statement(format!("EXPLAIN QUERY PLAN {sql}").leak());
        let plan: Vec<(i64, i64, i64, String)> = explain.all(&mut connection).await.unwrap();
        for (.., step) in plan {
            let scans =
                step.starts_with("SCAN") && step != "SCAN CONSTANT ROW" && !takes_one_end(sql);
            assert!(!scans && !step.contains("TEMP B-TREE"), "{step} in {sql}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_scans_and_sorts_nothing_whatever_its_statistics() {
    let postgres = Postgres::start().await;
    let location = Location::Postgres(PostgresUrl::parse(&postgres.url()).unwrap());
    let store = Store::open(&location).await.unwrap();
    let mut connection = store.0.database.reader().await.unwrap();
    run(&mut connection, "SET plan_cache_mode = force_generic_plan".to_owned()).await;
    let fill = "
        INSERT INTO revisions SELECT i, i, 1, 'one', i, i, i, '' FROM generate_series(1, 3000) i;
        INSERT INTO changes SELECT sequence, 0, name, '' FROM revisions;
        INSERT INTO backends SELECT name, name, sequence, sequence, '' FROM revisions;
        INSERT INTO startups SELECT name, name, sequence, '' FROM revisions;
        INSERT INTO start_samples SELECT name, name, sequence, '' FROM revisions;
        ANALYZE";
    for preparation in ["SELECT", "ANALYZE", fill] {
        postgres.execute(preparation).await;
        for sql in statements() {
            let is_page =
                sql.contains("body FROM") && sql.contains("LIMIT") || sql.contains("CASE");
            let sql = if is_page { stopping_at_page_bytes(sql) } else { sql.to_owned() };
            let plan = postgres_plan(&mut connection, &sql).await;
            for step in plan.split("->") {
                let is_costly = ["Seq Scan", "Sort", "Aggregate", "Bitmap", "Join"]
                    .iter()
                    .any(|kind| step.contains(kind));
                let is_bounded = step.contains("Index Cond") || takes_one_end(&sql);
                assert!(!is_costly && (is_bounded || !step.contains(" using ")), "{sql}\n{plan}");
            }
        }
    }
}

async fn postgres_plan(connection: &mut Connection, sql: &str) -> String {
    run(connection, format!("PREPARE planned AS {sql}")).await;
    let parameters = (1..10).filter(|n| sql.contains(&format!("${n}"))).count();
    let nulls = format!("({})", vec!["NULL"; parameters].join(", ")).replace("()", "");
    let explain = statement(format!("EXPLAIN EXECUTE planned {nulls}").leak());
    let lines: Vec<(String,)> = explain.all(connection).await.unwrap();
    run(connection, "DEALLOCATE planned".to_owned()).await;
    lines.into_iter().map(|(line,)| line + "\n").collect()
}

//! The budget for what the store may drop, and what one request may cost.

use std::fs;

use readyline_integration::eventually;
use readyline_proto::v1::{PlanOptions, RegisterRevisionRequest};

use crate::support::{mirror::Mirror, *};

on_both_engines!(
    a_flood_of_large_pod_revisions_stays_within_the_budget,
    a_store_that_is_over_its_budget_is_trimmed_at_start,
);

const BUDGET: u64 = 4 << 20;
const FLAG: &str = "--store-cache-mib=4";
/// The model and the plan each hold the header, so that makes a revision of 100 KB.
const LARGE_POD: &str = "80 50000";

/// The bytes of every body and event, by the database's own count.
async fn stored_bytes(site: &Site) -> u64 {
    let sql = "SELECT (SELECT sum(length(body)) FROM revisions) + (SELECT sum(length(event)) FROM changes)";
    let bytes: i64 = match &site.postgres {
        Some(postgres) => sqlx::query_scalar(sql).fetch_one(&mut postgres.connect().await).await,
        None => sqlx::query_scalar(sql).fetch_one(&mut connect(&site.database()).await).await,
    }
    .unwrap();
    bytes.cast_unsigned()
}

async fn a_flood_of_large_pod_revisions_stays_within_the_budget(site: Site) {
    let api = Api::start(site.command().arg(FLAG)).await;
    let applied = api.revision("shop/cart 80").await;
    let backend = api.declare(at("shop/cart", "127.0.0.1")).await.unwrap();
    let mut flood = Vec::new();
    for number in 0..150 {
        flood.push(api.pod_revision(&format!("flood/w{number:03}"), LARGE_POD).await.name);
        // Beyond the budget, there may only be the write that was let in last.
        assert!(stored_bytes(&site).await < BUDGET + 210_000, "after {number}");
    }

    let of_pods = api.revisions().await.into_iter().filter(|revision| *revision != applied);
    let kept: Vec<String> = of_pods.map(|revision| revision.name).collect();
    assert!(kept.len() >= 20 && kept.last() == flood.last(), "{kept:?}");
    assert!(kept.iter().all(|name| flood[110..].contains(name)), "{kept:?}");
    assert_eq!(api.get(&applied.name).await.unwrap(), applied);
    assert_eq!(api.backend(&backend.name).await.unwrap(), backend);
    // A tracker gets its plan again, and can list what there is.
    assert_eq!(api.pod_revision("flood/w000", LARGE_POD).await.name, flood[0]);
    assert!(Mirror::tracker(&api).await.catch_up().await.len() > 20);

    if site.postgres.is_none() {
        api.terminate().await;
        let on_disk = fs::metadata(site.database()).unwrap().len();
        assert!(on_disk < BUDGET * 5 / 4, "30 MB were written, and take {on_disk} bytes");
    }
}

async fn a_store_that_is_over_its_budget_is_trimmed_at_start(site: Site) {
    let api = site.start().await;
    for number in 0..50 {
        api.pod_revision(&format!("flood/w{number:03}"), LARGE_POD).await;
    }
    api.kill().await;
    assert!(stored_bytes(&site).await > 2 * BUDGET);

    let _api = Api::start(site.command().arg(FLAG)).await;
    eventually("it is within the budget", async || stored_bytes(&site).await < BUDGET).await;
}

#[tokio::test]
async fn a_budget_that_is_too_small_is_refused() {
    let message = Site::new().await.refusal(&["--store-cache-mib=0"]).await;
    assert!(message.contains("--store-cache-mib") && message.contains("4..="), "{message}");
}

#[tokio::test]
async fn large_options_are_not_copied_into_every_revision() {
    let site = Site::new().await;
    let api = site.start().await;
    let options = PlanOptions { ignored_codes: vec!["code".into(); 2000], ..Default::default() };
    let request = RegisterRevisionRequest { options: Some(options), ..manifest(&many(10, 0)) };
    assert_invalid(api.client().register_revision(request).await, "options", "may take 8192");
}

//! The history of start-ups.

use readyline_proto::{
    time::Timestamp,
    v1::{
        ListStartupsRequest, RecordStartupsRequest, StartSummary, Startup, SummarizeStartsRequest,
    },
};

use crate::support::{Api, Site, assert_invalid, parent, ttl};

on_both_engines!(
    the_latest_hundred_of_each_revision_are_kept_once_and_go_with_it,
    a_malformed_start_up_is_refused,
    a_large_rollout_is_compared_with_the_template_before_it,
    workloads_are_ranked_by_what_their_latest_template_could_save,
);

fn startup(revision: &str, second: i64) -> Startup {
    Startup {
        name: format!("{revision}/startups/{second:04}"),
        start_time: Some(Timestamp { seconds: second, nanos: 0 }),
        ..Startup::default()
    }
}

async fn record(api: &Api, startups: Vec<Startup>) -> Result<(), tonic::Status> {
    api.client().record_startups(RecordStartupsRequest { startups }).await.map(drop)
}

async fn listed(api: &Api, workload: &str) -> Vec<Startup> {
    let request =
        ListStartupsRequest { parent: parent(workload), page_size: 1000, ..Default::default() };
    api.client().list_startups(request).await.unwrap().into_inner().startups
}

async fn the_latest_hundred_of_each_revision_are_kept_once_and_go_with_it(site: Site) {
    let api = site.start().await;
    let busy = api.pod_revision("shop/cart", 80).await.name;
    let quiet = api.pod_revision("shop/web", 80).await.name;
    record(&api, (0..130).rev().map(|second| startup(&busy, second)).collect()).await.unwrap();
    let from_another_tracker = Startup { observed: true, ..startup(&quiet, 1) };
    let orphan = startup(&format!("{}/revisions/gone", parent("shop/web")), 2);
    record(&api, vec![startup(&quiet, 1), from_another_tracker, orphan]).await.unwrap();

    let latest: Vec<Startup> = (30..130).map(|second| startup(&busy, second)).collect();
    assert_eq!(listed(&api, "shop/cart").await, latest);
    api.delete(&busy, false).await.unwrap();
    assert_eq!(listed(&api, "shop/cart").await, []);
    assert_eq!(listed(&api, "shop/web").await, [startup(&quiet, 1)]);
}

async fn a_malformed_start_up_is_refused(site: Site) {
    let api = site.start().await;
    assert_invalid(record(&api, vec![Startup::default()]).await, "name", "/startups/");
    let revision = api.pod_revision("shop/cart", 80).await.name;
    for id in ["a\0b".to_owned(), "x".repeat(3000)] {
        let startup = Startup { name: format!("{revision}/startups/{id}"), ..Startup::default() };
        assert_invalid(record(&api, vec![startup]).await, "name", "1024 bytes, without NUL");
    }
    let odd = Startup { template_hash: "a\0".into(), ..startup(&revision, 1) };
    assert_invalid(record(&api, vec![odd]).await, "template_hash", "without NUL");
    assert_invalid(record(&api, vec![Startup::default(); 1001]).await, "startups", "1000");
}

/// Routable and Ready after these seconds.
fn timed(revision: &str, second: i64, hash: &str, [routable, ready]: [u64; 2]) -> Startup {
    let (routable_after, ready_after) = (ttl(routable as _), ttl(ready as _));
    Startup { template_hash: hash.into(), routable_after, ready_after, ..startup(revision, second) }
}

async fn summaries(api: &Api, workloads: &[&str]) -> Vec<StartSummary> {
    let workloads = workloads.iter().map(ToString::to_string).collect();
    let answer = api.start_times().summarize_starts(SummarizeStartsRequest { workloads }).await;
    answer.unwrap().into_inner().revisions
}

async fn a_large_rollout_is_compared_with_the_template_before_it(site: Site) {
    let api = site.start().await;
    let revision = api.pod_revision("shop/web", 80).await.name;
    let old: Vec<Startup> = (0..3).map(|second| timed(&revision, second, "z", [4, 10])).collect();
    // Each tracker records every start.
    record(&api, old.clone()).await.unwrap();
    record(&api, old).await.unwrap();
    record(&api, (10..160).map(|at| timed(&revision, at, "a", [9, 10])).collect()).await.unwrap();
    let brief = |one: &StartSummary| (one.template_hash.clone(), one.starts, one.slower_by);
    let found: Vec<_> = summaries(&api, &["shop/web"]).await.iter().map(brief).collect();
    assert_eq!(found, [("z".into(), 3, None), ("a".into(), 100, ttl(5))]);

    let next = api.pod_revision("shop/web-00002", 80).await.name;
    record(&api, vec![timed(&next, 200, "", [20, 20])]).await.unwrap();
    let series = summaries(&api, &["shop/web-00002", "shop/web"]).await;
    assert_eq!((&*series[2].workload, series[2].slower_by), ("shop/web-00002", ttl(11)));

    let many = (300..320).map(|at| timed(&revision, at, &at.to_string(), [1, 1]));
    record(&api, many.collect()).await.unwrap();
    let kept = summaries(&api, &["shop/web"]).await;
    assert_eq!((kept.len(), &*kept[0].template_hash), (10, "310"));
    api.delete(&revision, false).await.unwrap();
    assert_eq!(summaries(&api, &["shop/web"]).await, []);
}

async fn workloads_are_ranked_by_what_their_latest_template_could_save(site: Site) {
    let api = site.start().await;
    for (workload, waits) in [("shop/a", [9, 1]), ("shop/b", [0, 7]), ("blog/c", [3, 3])] {
        let revision = api.pod_revision(workload, 80).await.name;
        let [old, new] = waits.map(|wait| [1, 1 + wait]);
        let starts = vec![timed(&revision, 1, "old", old), timed(&revision, 2, "new", new)];
        record(&api, starts).await.unwrap();
    }
    let ranked = async |namespace, limit| {
        let ranking = api.ranking(namespace, limit).await;
        let rows = ranking.workloads.into_iter().map(|one| (one.workload, one.could_save));
        (rows.collect::<Vec<_>>(), ranking.workload_count)
    };
    let [a, b, c] =
        [("shop/a", 1), ("shop/b", 7), ("blog/c", 3)].map(|(w, s)| (w.to_owned(), ttl(s)));
    assert_eq!(ranked("", 2).await, (vec![b.clone(), c], 3));
    assert_eq!(ranked("shop", 0).await, (vec![b, a], 2));
}

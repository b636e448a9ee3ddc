//! Declaring backends, reporting on their gates, and their expiry.

use std::time::{Duration, SystemTime};

use readyline_proto::{
    time::from_timestamp,
    v1::{event::Change, *},
};
use tonic::{Code, Status};

use crate::support::{mirror::Mirror, *};

on_both_engines!(
    a_renewal_keeps_results_and_a_replacement_voids_them,
    an_unnamed_backend_takes_the_revision_registered_last,
    a_bad_declaration_names_its_cause,
    a_pods_revision_refuses_a_backend_only_if_it_came_before_the_manifest,
    no_address_may_be_declared_by_default,
    backends_are_listed_in_pages,
    only_the_owners_gates_of_the_declared_instance_can_be_reported,
    a_failed_liveness_verdict_is_final_for_a_named_instance,
    saying_the_same_again_tells_no_watcher,
    a_backend_expires_although_a_later_expiry_was_awaited,
    what_expired_while_the_server_was_down_is_never_listed,
);

fn run(instance: &str) -> DeclareBackendRequest {
    DeclareBackendRequest { instance: instance.to_owned(), ..at("shop/cart", "127.0.0.1") }
}

async fn report(
    api: &Api,
    gate: &str,
    verdict: Verdict,
    instance: &str,
) -> Result<DeclaredBackend, Status> {
    let request = ReportGateRequest {
        name: format!("{}/backends/127.0.0.1", parent("shop/cart")),
        gate: gate.to_owned(),
        verdict: verdict.into(),
        instance: instance.to_owned(),
    };
    Ok(api.client().report_gate(request).await?.into_inner().backend.unwrap())
}

async fn a_renewal_keeps_results_and_a_replacement_voids_them(site: Site) {
    let api = site.start().await;
    let old = api.revision("shop/cart 80").await;
    api.declare(run("a")).await.unwrap();
    let first = report(&api, "side/readiness", Verdict::Passed, "a").await.unwrap();
    assert_eq!(
        (first.generation, &first.revision_id, first.reports.len()),
        (1, &old.revision_id, 1)
    );

    let new = api.revision("shop/cart 81").await;
    assert_eq!(api.backend(&first.name).await.unwrap(), first);
    let renewed = api.declare(DeclareBackendRequest { ttl: ttl(3600), ..run("a") }).await.unwrap();
    assert!(renewed.expire_time.is_some());
    assert_eq!(DeclaredBackend { expire_time: None, ..renewed }, first);

    let second = api.declare(run("b")).await.unwrap();
    assert_eq!((second.generation, &second.revision_id), (2, &new.revision_id));
    assert_eq!((&second.uid, second.reports.len(), second.expire_time), (&first.uid, 0, None));

    let pinned = DeclareBackendRequest { revision_id: old.revision_id.clone(), ..run("b") };
    let third = api.declare(pinned).await.unwrap();
    assert_eq!((third.generation, third.revision_id), (3, old.revision_id));

    let remove = DeleteDeclaredBackendRequest { name: first.name.clone() };
    api.client().delete_declared_backend(remove.clone()).await.unwrap();
    assert_fails(api.client().delete_declared_backend(remove).await, Code::NotFound, &first.name);
    assert_ne!(api.declare(run("b")).await.unwrap().uid, first.uid);
}

async fn an_unnamed_backend_takes_the_revision_registered_last(site: Site) {
    let api = site.start().await;
    for manifest in ["shop/cart 80", "shop/cart 81", "shop/cart 80"] {
        let revision = api.revision(manifest).await;
        assert_eq!(api.declare(run("")).await.unwrap().revision_id, revision.revision_id);
    }
}

async fn a_bad_declaration_names_its_cause(site: Site) {
    let api = site.start().await;
    assert_fails(api.declare(run("")).await, Code::FailedPrecondition, "apply its manifest");
    api.revision("shop/cart 80").await;
    for (request, field, saying) in [
        (at("shop/cart", "127.0.0.1:80"), "address", "without a port"),
        (at("shop/cart", "localhost"), "address", "an IP address"),
        (at("shop/cart", "::1"), "address", "outside --declared-cidrs (127.0.0.0/8)"),
        (DeclareBackendRequest { parent: "shop/cart".into(), ..run("") }, "parent", "namespaces/"),
        (DeclareBackendRequest { ttl: ttl(0), ..run("") }, "ttl", "from 1 s"),
        (
            DeclareBackendRequest { revision_id: "a/b".into(), ..run("") },
            "revision_id",
            "revision ID",
        ),
        (run("a\nb"), "instance", "printable"),
    ] {
        assert_invalid(api.declare(request).await, field, saying);
    }
    let unknown = DeclareBackendRequest { revision_id: "cart-0".into(), ..run("") };
    assert_fails(api.declare(unknown).await, Code::NotFound, "revisions/cart-0");

    let of_pods = api.pod_revision("shop/cart", 80).await;
    let of_pods = DeclareBackendRequest { revision_id: of_pods.revision_id, ..run("") };
    assert_fails(api.declare(of_pods).await, Code::FailedPrecondition, "came from a Pod");
}

async fn a_pods_revision_refuses_a_backend_only_if_it_came_before_the_manifest(site: Site) {
    let api = site.start().await;
    let applied = api.revision("shop/cart 80").await;
    let with_ttl = |seconds| DeclareBackendRequest { ttl: ttl(seconds), ..run("one") };
    let first = api.declare(with_ttl(600)).await.unwrap();
    api.pod_revision("shop/cart", 81).await;

    let renewed = api.declare(with_ttl(6000)).await.unwrap();
    assert_eq!((&renewed.uid, renewed.generation), (&first.uid, first.generation));
    assert!(renewed.expire_time.unwrap().seconds > first.expire_time.unwrap().seconds);
    let another = api.declare(at("shop/cart", "127.0.0.9")).await.unwrap();
    assert_eq!(another.revision_id, applied.revision_id);

    api.pod_revision("shop/web", 80).await;
    let refused = api.declare(at("shop/web", "127.0.0.9")).await;
    assert_fails(refused, Code::FailedPrecondition, "apply its manifest first");
    api.revision("shop/web 80").await;
    let refused = api.declare(at("shop/web", "127.0.0.9")).await;
    assert_fails(refused, Code::FailedPrecondition, "made of Pods");
}

async fn no_address_may_be_declared_by_default(site: Site) {
    let api = Api::start(site.command().env_remove("READYLINE_DECLARED_CIDRS")).await;
    api.revision("shop/cart 80").await;
    assert_invalid(api.declare(run("")).await, "address", "none are set");
}

async fn backends_are_listed_in_pages(site: Site) {
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    for address in ["127.0.0.3", "127.0.0.1", "::ffff:127.0.0.1", "127.0.0.2"] {
        api.declare(at("shop/cart", address)).await.unwrap();
    }
    let mut request = ListDeclaredBackendsRequest { page_size: 2, ..Default::default() };
    for expected in [&["127.0.0.1", "127.0.0.2"][..], &["127.0.0.3"]] {
        let page = api.client().list_declared_backends(request.clone()).await.unwrap().into_inner();
        assert_eq!(page.backends.iter().map(|one| &one.address).collect::<Vec<_>>(), expected);
        request.page_token = page.next_page_token;
    }
    assert_eq!(request.page_token, "");
}

async fn only_the_owners_gates_of_the_declared_instance_can_be_reported(site: Site) {
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    assert_fails(
        report(&api, "side/readiness", Verdict::Passed, "").await,
        Code::NotFound,
        "127.0.0.1",
    );
    api.declare(run("a")).await.unwrap();
    for gate in ["app/running", "app/readiness", "other", ""] {
        assert_invalid(
            report(&api, gate, Verdict::Passed, "a").await,
            "gate",
            ": side/readiness, side/liveness",
        );
    }
    assert_invalid(
        report(&api, "side/readiness", Verdict::Unspecified, "a").await,
        "verdict",
        "PASSED",
    );
    for instance in ["", "earlier"] {
        let late = report(&api, "side/readiness", Verdict::Passed, instance).await;
        assert_fails(late, Code::FailedPrecondition, "declared with instance \"a\"");
    }
}

async fn a_failed_liveness_verdict_is_final_for_a_named_instance(site: Site) {
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    for (instance, gate, is_final) in
        [("a", "side/liveness", true), ("a", "side/readiness", false), ("", "side/liveness", false)]
    {
        api.declare(run(instance)).await.unwrap();
        report(&api, gate, Verdict::Failed, instance).await.unwrap();
        let taken_back = report(&api, gate, Verdict::Passed, instance).await;
        if is_final {
            assert_fails(taken_back, Code::FailedPrecondition, "declare a new instance");
        } else {
            assert_eq!(taken_back.unwrap().reports.last().unwrap().verdict(), Verdict::Passed);
        }
    }
}

async fn saying_the_same_again_tells_no_watcher(site: Site) {
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    api.declare(run("a")).await.unwrap();
    let passed = report(&api, "side/readiness", Verdict::Passed, "a").await.unwrap();
    let mut mirror = Mirror::synced(&api).await;

    assert_eq!(report(&api, "side/readiness", Verdict::Passed, "a").await.unwrap(), passed);
    assert_eq!(api.declare(run("a")).await.unwrap(), passed);
    let failed = report(&api, "side/readiness", Verdict::Failed, "a").await.unwrap();
    assert_eq!(
        mirror.events(1).await,
        [Event { sequence: 4, change: Some(Change::Backend(failed)) }]
    );
}

async fn a_backend_expires_although_a_later_expiry_was_awaited(site: Site) {
    let api = site.start().await;
    api.revision("shop/cart 80").await;
    let lasting = DeclareBackendRequest { ttl: ttl(3600), ..at("shop/cart", "127.0.0.2") };
    let lasting = api.declare(lasting).await.unwrap();
    let mut mirror = Mirror::synced(&api).await;
    let brief = api.declare(DeclareBackendRequest { ttl: ttl(1), ..run("") }).await.unwrap();
    assert_eq!(mirror.events(2).await[1].change, Some(Change::DeletedBackend(brief.name)));
    assert_eq!(api.backend(&lasting.name).await.unwrap(), lasting);
}

async fn what_expired_while_the_server_was_down_is_never_listed(site: Site) {
    let api = site.start().await;
    let revision = api.revision("shop/cart 80").await;
    let backend = api.declare(DeclareBackendRequest { ttl: ttl(1), ..run("") }).await.unwrap();
    api.kill().await;
    let expiry = from_timestamp(&backend.expire_time.unwrap()).unwrap();
    tokio::time::sleep(expiry.duration_since(SystemTime::now()).unwrap_or(Duration::ZERO)).await;

    let api = site.start().await;
    let listed = Mirror::watch(&api, "", "").await.unwrap().catch_up().await;
    assert_eq!(listed, [Event { sequence: 1, change: Some(Change::Revision(revision)) }]);
}

//! What routers are sent, on a paused clock.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use readyline_proto::v1::{Backend, BackendSource, Reason, watch_backends_response::Event};
use readyline_serve::{Caller, Quota};
use readyline_tracker_core::{
    BackendView, Freshness, Source, Sources, Time,
    testing::{identity, status},
};
use tonic::Code;

use super::{
    Hub,
    hub::{MIN_BACKLOG_LIMIT, Refusal},
    scope::Scope,
    send::Account,
    stream::BackendStream,
};
use crate::clock::Clock;

pub(super) fn view(workload: &str, uid: &str, reason: Reason) -> Arc<BackendView> {
    let status = status(reason);
    Arc::new(BackendView { identity: identity(workload, uid), status, updated: Time::default() })
}

pub(super) fn pod(workload: &str, uid: &str, reason: Reason) -> Arc<BackendView> {
    let mut view = view(workload, uid, reason);
    Arc::make_mut(&mut Arc::make_mut(&mut view).identity).source = BackendSource::Pod;
    view
}

/// A hub with one feed of Pods, which allows declared backends too.
pub(super) fn hub_with_pods() -> Hub {
    Hub::new(Arc::new(Sources::new(Vec::new(), [None], true, Time::default())))
}

impl Hub {
    pub(crate) fn set_freshness(&self, source: Source, freshness: Freshness) {
        let mut sources = Sources::clone(&self.sources());
        sources.set(source, freshness, Time::default());
        self.set_sources(Arc::new(sources));
    }
}

pub(super) fn synced_hub() -> Hub {
    let hub = Hub::new(Arc::default());
    hub.set_freshness(Source::Store, Freshness::Current);
    hub
}

fn workload(name: &str) -> Scope {
    Scope::Workload(name.parse().unwrap())
}

pub(super) fn watch(hub: &Hub, scope: Scope) -> BackendStream {
    watch_as(hub, scope, hub.budget().open_account(None))
}

pub(super) fn watch_as(hub: &Hub, scope: Scope, account: Arc<Account>) -> BackendStream {
    let permit = Quota::new(1, "streams").take(&Caller::UNRESTRICTED, 1).unwrap();
    BackendStream::new(hub, scope, account, Clock::start(), permit).unwrap()
}

/// The messages that are ready now.
pub(super) fn events(stream: &mut BackendStream) -> Vec<Event> {
    std::iter::from_fn(|| stream.next().now_or_never())
        .map(|m| m.unwrap().unwrap().event.unwrap())
        .collect()
}

/// Those messages in short, with a `!` before a backend that is not ready.
pub(super) fn summary(stream: &mut BackendStream) -> Vec<String> {
    let names = |backends: &[Backend]| {
        let name = |b: &Backend| format!("{}{}", if b.ready() { "" } else { "!" }, b.uid);
        backends.iter().map(name).collect::<Vec<_>>().join(",")
    };
    let short = |event: Event| match event {
        Event::Snapshot(chunk) if chunk.pods_only => format!("pods[{}]", names(&chunk.backends)),
        Event::Snapshot(chunk) => format!("snapshot[{}]", names(&chunk.backends)),
        Event::Changes(c) => {
            format!("updated[{}] removed[{}]", names(&c.updated), names(&c.removed))
        }
        Event::Heartbeat(beat) => format!("heartbeat stale={}", beat.stale),
    };
    events(stream).into_iter().map(short).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_answered_before_the_first_sync() {
    let hub = Hub::new(Arc::default());
    hub.set_freshness(Source::Store, Freshness::Failing("down".into()));
    assert!(matches!(hub.subscribe(Scope::Everything), Err(Refusal::NotSynced(_))));
}

#[tokio::test(start_paused = true)]
async fn each_scope_hears_only_of_its_own() {
    let hub = synced_hub();
    hub.update(view("shop/cart", "a", Reason::Probing));
    let scopes = [workload("shop/web"), Scope::Namespace("shop".into()), Scope::Everything];
    let mut streams = scopes.map(|scope| watch(&hub, scope));
    assert_eq!(
        streams.each_mut().map(summary),
        [["snapshot[]"], ["snapshot[!a]"], ["snapshot[!a]"]]
    );

    hub.update(view("shop/web", "b", Reason::GatesPassed));
    hub.update(view("blog/web", "c", Reason::GatesPassed));
    hub.remove(view("shop/cart", "a", Reason::Removed));
    let expected =
        [["updated[b] removed[]"], ["updated[b] removed[!a]"], ["updated[b,c] removed[!a]"]];
    assert_eq!(streams.each_mut().map(summary), expected);
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_workload_delays_only_the_snapshots_that_hold_it() {
    let hub = synced_hub();
    hub.unsettle(Arc::new("shop/web".parse().unwrap()));
    hub.update(view("shop/web", "a", Reason::Probing));
    let mut waiting = [workload("shop/web"), Scope::Everything].map(|scope| watch(&hub, scope));
    assert!(waiting.iter_mut().all(|stream| events(stream).is_empty()));
    assert_eq!(summary(&mut watch(&hub, Scope::Namespace("blog".into()))), ["snapshot[]"]);

    hub.update(view("shop/web", "a", Reason::GatesPassed));
    hub.settle(&"shop/web".parse().unwrap());
    assert_eq!(waiting.each_mut().map(summary), [["snapshot[a]"], ["snapshot[a]"]]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_without_the_store_says_so_and_another_follows_once_all_has_settled() {
    let hub = hub_with_pods();
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    hub.set_freshness(Source::Store, Freshness::Failing("down".into()));
    let mut stream = watch(&hub, Scope::Everything);
    let first = events(&mut stream);
    assert!(matches!(&first[..], [Event::Snapshot(chunk)] if chunk.pods_only && chunk.stale));

    hub.unsettle(Arc::new("shop/vm".parse().unwrap()));
    hub.update(view("shop/vm", "a", Reason::Probing));
    hub.set_freshness(Source::Store, Freshness::Current);
    assert_eq!(summary(&mut stream), [""; 0]);

    hub.update(view("shop/vm", "a", Reason::GatesPassed));
    hub.settle(&"shop/vm".parse().unwrap());
    let [Event::Snapshot(second)] = &events(&mut stream)[..] else { panic!("not one snapshot") };
    assert!(second.backends[0].ready() && !second.pods_only && !second.stale);
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_backend_holds_no_pod_back() {
    let hub = hub_with_pods();
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    hub.set_freshness(Source::Store, Freshness::Current);
    for unsettled in ["shop/vm", "shop/web", "blog/vm"] {
        hub.unsettle(Arc::new(unsettled.parse().unwrap()));
    }
    hub.update(view("shop/vm", "vm", Reason::Probing));
    hub.update(pod("shop/web", "a", Reason::KubernetesReady));
    let [shop, blog] = ["shop", "blog"].map(|name| Scope::Namespace(name.into()));
    let scopes = [workload("shop/web"), shop, Scope::Everything, blog];
    let mut streams = scopes.map(|scope| watch(&hub, scope));
    let mut heard = || streams.each_mut().map(|stream| summary(stream).concat());
    assert_eq!(heard(), ["snapshot[a]", "pods[a]", "pods[a]", ""]);

    hub.update(view("shop/vm", "vm", Reason::GatesPassed));
    hub.update(pod("blog/web", "b", Reason::KubernetesReady));
    assert_eq!(heard(), ["", "", "updated[b] removed[]", "pods[b]"]);
    hub.settle(&"shop/vm".parse().unwrap());
    hub.settle(&"shop/web".parse().unwrap());
    assert_eq!(heard(), ["", "snapshot[vm,a]", "", ""]);
    hub.settle(&"blog/vm".parse().unwrap());
    assert_eq!(heard(), ["", "", "snapshot[b,vm,a]", "snapshot[b]"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_whose_first_sync_hangs_holds_no_pod_back() {
    let hub = hub_with_pods();
    hub.set_freshness(Source::Pods(0), Freshness::Current);
    let mut streams = [Scope::Everything, workload("shop/vm")].map(|scope| watch(&hub, scope));
    let mut heard = || streams.each_mut().map(|stream| summary(stream).concat());
    assert_eq!(heard(), ["", ""]);
    hub.update(pod("shop/web", "a", Reason::KubernetesReady));
    assert_eq!(heard(), ["pods[a]", ""]);

    // So far behind that it needs a snapshot, when no Pod is left.
    (0..=MIN_BACKLOG_LIMIT)
        .for_each(|n| _ = hub.remove(pod("shop/web", &n.to_string(), Reason::Removed)));
    hub.remove(pod("shop/web", "a", Reason::Removed));
    assert_eq!(heard(), ["pods[]", ""]);
    hub.set_freshness(Source::Store, Freshness::Current);
    assert_eq!(heard(), ["snapshot[]", "snapshot[]"]);
}

/// Backends change, leave and move between workloads while their snapshot is being read.
#[tokio::test(start_paused = true)]
async fn a_snapshot_omits_no_lasting_backend_and_its_changes_bring_the_latest_state() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20 {
        let (hub, mut truth) = (synced_hub(), BTreeMap::<String, (String, bool)>::new());
        let mut change = |uid: String, random: &mut fastrand::Rng| {
            if let Some((workload, _)) = truth.remove(&uid) {
                hub.remove(pod(&workload, &uid, Reason::Removed));
            }
            if uid.starts_with("lasting") || random.bool() {
                let (workload, ready) =
                    (format!("shop/w{}", random.u8(..9).pow(2) / 9), random.bool());
                hub.update(pod(
                    &workload,
                    &uid,
                    if ready { Reason::KubernetesReady } else { Reason::Probing },
                ));
                truth.insert(uid, (workload, ready));
            }
        };
        (0..300).for_each(|n| change(format!("lasting{n}"), &mut random));
        let (mut stream, mut known) = (watch(&hub, Scope::Everything), BTreeMap::new());
        let entry = |b: Backend| (b.uid.clone(), (b.workload.clone(), b.ready()));
        let mut snapshots = 0;
        for round in 0.. {
            (0..10)
                .filter(|_| round < 30)
                .for_each(|_| change(random.u8(..).to_string(), &mut random));
            match stream.next().now_or_never().map(|m| m.unwrap().unwrap().event.unwrap()) {
                Some(Event::Snapshot(chunk)) => {
                    known.extend(chunk.backends.into_iter().map(entry));
                    snapshots += usize::from(chunk.end);
                }
                Some(Event::Changes(changes)) => {
                    known.extend(changes.updated.into_iter().map(entry));
                    changes.removed.iter().for_each(|gone| _ = known.remove(&gone.uid));
                }
                _ if round < 30 => {}
                _ => break,
            }
        }
        assert_eq!((snapshots, known), (1, truth));
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_workload_is_never_split_between_chunks() {
    let hub = synced_hub();
    (0..700).for_each(|n| {
        _ = hub.update(view(&format!("shop/w{}", n / 7), &n.to_string(), Reason::Probing))
    });
    let chunks = summary(&mut watch(&hub, Scope::Everything));
    assert!(chunks.len() > 1 && chunks.iter().all(|chunk| chunk.matches('!').count() % 7 == 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_skips_to_the_latest_state() {
    let hub = synced_hub();
    let mut slow = watch(&hub, Scope::Everything);
    events(&mut slow);
    for _ in 0..5000 {
        hub.update(view("shop/web", "a", Reason::ReadinessFailed));
        hub.update(view("shop/web", "a", Reason::GatesPassed));
    }
    assert_eq!(summary(&mut slow), ["updated[a] removed[]"]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_holds_a_bounded_backlog_and_then_gets_a_snapshot() {
    let hub = synced_hub();
    let (mut stalled, mut quick) = (watch(&hub, Scope::Everything), watch(&hub, Scope::Everything));
    events(&mut stalled);
    events(&mut quick);
    let mut sent = Vec::new();
    for n in 0..5000 {
        let gone = view("shop/web", &n.to_string(), Reason::Removed);
        sent.push(Arc::downgrade(&gone));
        hub.remove(gone);
        assert_eq!(summary(&mut quick), [format!("updated[] removed[!{n}]")]);
    }
    assert!(sent.iter().filter(|view| view.strong_count() > 0).count() <= MIN_BACKLOG_LIMIT);
    hub.update(view("shop/web", "last", Reason::GatesPassed));
    assert_eq!(summary(&mut stalled), ["snapshot[last]"]);
}

#[tokio::test(start_paused = true)]
async fn a_large_snapshot_comes_in_chunks_with_one_end_mark() {
    let hub = synced_hub();
    (0..5000).for_each(|n| _ = hub.update(view("shop/web", &n.to_string(), Reason::GatesPassed)));
    let chunks =
        events(&mut watch(&hub, workload("shop/web"))).into_iter().map(|event| match event {
            Event::Snapshot(chunk) => (chunk.backends.len(), chunk.end),
            other => panic!("{other:?}"),
        });
    let (sizes, ends): (Vec<usize>, Vec<bool>) = chunks.unzip();
    assert_eq!(sizes.iter().sum::<usize>(), 5000);
    assert!(ends.len() > 1 && ends.iter().position(|&end| end) == Some(ends.len() - 1));
}

#[tokio::test(start_paused = true)]
async fn heartbeats_come_every_five_seconds_and_when_staleness_changes() {
    let hub = synced_hub();
    let mut stream = watch(&hub, Scope::Everything);
    events(&mut stream);
    tokio::time::advance(Duration::from_millis(4900)).await;
    assert_eq!(events(&mut stream), []);
    tokio::time::advance(Duration::from_millis(200)).await;
    assert_eq!(summary(&mut stream), ["heartbeat stale=false"]);

    hub.set_freshness(Source::Store, Freshness::Lost("down".into()));
    assert_eq!(summary(&mut stream), ["heartbeat stale=true"]);
    hub.update(view("shop/web", "a", Reason::GatesPassed));
    hub.set_freshness(Source::Store, Freshness::Current);
    assert_eq!(summary(&mut stream), ["updated[a] removed[]", "heartbeat stale=false"]);
}

#[tokio::test(start_paused = true)]
async fn the_streams_of_one_connection_beat_together() {
    let hub = synced_hub();
    let _first = watch(&hub, Scope::Everything);
    tokio::time::advance(Duration::from_millis(12_000)).await;
    let mut later = watch(&hub, Scope::Everything);
    events(&mut later);
    tokio::time::advance(Duration::from_millis(2900)).await;
    assert_eq!(events(&mut later), []);
    tokio::time::advance(Duration::from_millis(200)).await;
    assert_eq!(summary(&mut later), ["heartbeat stale=false"]);
}

#[tokio::test(start_paused = true)]
async fn draining_ends_a_stream_with_unavailable() {
    let hub = synced_hub();
    let mut stream = watch(&hub, Scope::Everything);
    events(&mut stream);
    hub.drain();
    assert_eq!(stream.next().await.unwrap().unwrap_err().code(), Code::Unavailable);
}

#[test]
fn workloads_are_counted_and_paged_in_order() {
    let hub = synced_hub();
    hub.update(view("shop/web", "a", Reason::GatesPassed));
    hub.update(view("shop/web", "b", Reason::Probing));
    hub.update(view("shop/web", "c", Reason::GatesPassed));
    hub.update(view("shop/web", "c", Reason::Terminating));
    hub.update(view("shop/web", "gone", Reason::Probing));
    hub.remove(view("shop/web", "gone", Reason::Removed));
    hub.update(view("shop/cart", "d", Reason::Probing));
    hub.update(view("blog/web", "e", Reason::Probing));
    let shop = Scope::Namespace("shop".into());
    assert_eq!(hub.workloads(&shop, None, 1)[0].workload, "shop/cart");
    let [web] = &hub.workloads(&shop, Some(&"shop/cart".parse().unwrap()), 9)[..] else { panic!() };
    assert_eq!((web.routable(), web.waiting(), web.ending(), web.stale()), (1, 1, 1, false));
}

//! Pods that more than one feed reports.

use super::{pods::READINESS, *};

fn two_feeds() -> World {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.catch_up(Source::Pods(1), 0);
    world
}

fn from(feed: FeedId, version: u64) -> Pod {
    Pod { feed, version, ..ready(&pod("a")) }
}

fn left(feed: FeedId, version: u64, may_have_moved: bool) -> Departure {
    Departure { feed, uid: "a".into(), version, may_have_moved }
}

#[test]
fn a_ready_pod_stays_routable_when_its_old_feed_speaks_first() {
    let mut world = two_feeds();
    world.see(&from(0, 9)).depart(left(0, 11, true)).run_until(900).see(&from(1, 11));
    assert_eq!(world.run_until(9000).turns(), [(0, true)]);
}

#[test]
fn a_pod_that_no_feed_takes_over_goes_once_all_are_current() {
    let mut world = two_feeds();
    world.see(&from(0, 9)).depart(left(0, 11, true));
    assert_eq!(world.run_until(9000).turns(), [(0, true), (1000, false)]);

    let mut world = two_feeds();
    world.see(&from(1, 9)).lose_watch().depart(left(1, 11, true)).run_until(4500).relist(&[]);
    assert_eq!(world.run_until(9000).turns(), [(0, true), (5000, false)]);
}

#[test]
fn an_early_pod_gets_no_time_to_move() {
    let mut world = two_feeds();
    world.see(&pod("a")).run_until(100).depart(left(0, 11, true));
    assert_eq!(world.turns(), [(0, true), (100, false)]);
}

#[test]
fn a_feed_that_lags_cannot_bring_a_deleted_pod_back() {
    let mut world = two_feeds();
    world.see(&from(1, 11)).run_until(100).depart(left(1, 12, false)).see(&from(0, 10));
    assert_eq!(world.run_until(9000).turns(), [(0, true), (100, false)]);
}

#[test]
fn a_feed_that_lags_cannot_take_a_pod_back_and_then_remove_it() {
    let mut world = World::cluster([gate(READINESS)], passing);
    let from = |feed, version| Pod { feed, version, ..ready(&pod("a")) };
    world.see(&from(0, 9)).see(&from(1, 11)).see(&from(0, 10));
    world.delete("a");
    assert_eq!(world.run_until(1).turns(), [(0, true)]);
}

#[test]
fn a_pod_that_moves_to_another_watch_survives_the_first_ones_deletion() {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.see(&ready(&pod("a"))).see(&Pod { feed: 1, ..ready(&pod("a")) });
    world.delete("a");
    assert_eq!(world.relist(&[]).turns(), [(0, true)]);
}

#[test]
fn a_feed_that_ends_takes_its_own_pods_and_no_others() {
    let mut world = World::cluster([gate(READINESS)], passing);
    world.tracker.handle_feed_started(1, "default", world.now);
    world.see(&ready(&pod("a"))).see(&Pod { feed: 1, ..ready(&pod("b")) }).run_until(1000);
    world.tracker.handle_feed_ended(1, world.now);
    assert_eq!(world.run_until(1001).turns_of("b"), [(0, true), (1000, false)]);
    assert_eq!(world.turns(), [(0, true)]);
}

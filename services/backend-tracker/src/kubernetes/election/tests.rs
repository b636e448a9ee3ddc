use std::time::Duration;

use tokio::time::Instant;

use super::{Election, Fitness, Record, Step};

const FIT: Fitness = Fitness::Fit;
const UNFIT: Fitness = Fitness::Unfit("no watch");
const LEASE: Duration = Duration::from_secs(15);

fn theirs(version: u64) -> Record {
    Record::Theirs { renewal: version.to_string(), duration: LEASE }
}

fn clock() -> impl Fn(u64) -> Instant {
    let start = Instant::now();
    move |seconds| start + Duration::from_secs(seconds)
}

#[test]
fn a_candidate_waits_a_whole_lease_from_the_last_renewal_that_it_saw() {
    let (at, mut election) = (clock(), Election::new(Duration::from_secs(2)));
    assert_eq!(election.decide(theirs(1), FIT, at(0)), Step::Wait);
    assert_eq!(election.decide(theirs(2), FIT, at(14)), Step::Wait);
    assert_eq!(election.decide(theirs(2), FIT, at(28)), Step::Wait);
    assert_eq!(election.decide(theirs(2), FIT, at(29)), Step::Claim);
    assert_eq!(election.writes_until(), None);
}

#[test]
fn a_released_lease_is_free_at_once_and_a_deleted_one_is_not() {
    let (at, mut election) = (clock(), Election::new(LEASE));
    election.decide(theirs(1), FIT, at(0));
    assert_eq!(election.decide(Record::Missing, FIT, at(1)), Step::Wait);
    assert_eq!(election.decide(Record::Vacant, FIT, at(2)), Step::Claim);
}

#[test]
fn a_holder_writes_for_two_thirds_of_a_lease_or_until_it_sees_another() {
    let (at, mut election) = (clock(), Election::new(LEASE));
    election.claimed(at(0));
    // Reading that it is ours renews nothing.
    assert_eq!(election.decide(Record::Ours, FIT, at(8)), Step::Claim);
    assert_eq!(election.writes_until(), Some(at(10)));
    assert_eq!(election.decide(theirs(1), FIT, at(9)), Step::Wait);
    assert_eq!(election.writes_until(), None);
}

#[test]
fn without_a_watch_on_pods_a_holder_soon_lets_go_and_a_candidate_stands_back() {
    let (at, mut election) = (clock(), Election::new(LEASE));
    election.claimed(at(0));
    for (second, fitness) in [(1, UNFIT), (3, FIT), (5, UNFIT), (7, UNFIT)] {
        assert_eq!(election.decide(Record::Ours, fitness, at(second)), Step::Claim);
    }
    assert_eq!(election.decide(Record::Ours, UNFIT, at(8)), Step::Release);
    assert_eq!(election.writes_until(), None);
    assert_eq!(election.decide(Record::Vacant, UNFIT, at(9)), Step::Wait);
    assert_eq!(election.decide(Record::Vacant, FIT, at(10)), Step::Claim);
}

#[test]
fn catching_up_costs_a_holder_nothing_for_ten_seconds_and_wins_a_candidate_nothing() {
    let (at, mut election) = (clock(), Election::new(Duration::from_secs(2)));
    assert_eq!(election.decide(Record::Vacant, Fitness::CatchingUp, at(0)), Step::Wait);
    for second in 1..10 {
        election.claimed(at(second));
        assert_eq!(election.decide(Record::Ours, Fitness::CatchingUp, at(second)), Step::Claim);
    }
    assert_eq!(election.decide(Record::Ours, Fitness::CatchingUp, at(10)), Step::Release);
}

#[test]
fn a_long_lease_that_nobody_renews_is_noticed_until_it_runs_out() {
    let (at, mut election) = (clock(), Election::new(LEASE));
    election.decide(Record::Theirs { renewal: "1".into(), duration: LEASE * 4 }, FIT, at(0));
    let is_blocked = [14, 15, 59, 60].map(|s| election.is_blocked_by_absent_holder(at(s)));
    assert_eq!(is_blocked, [false, true, true, false]);
}

/// Each tracker reads in one second and writes in a later one, and is now and then cut off.
#[test]
fn no_two_trackers_may_ever_write_at_once() {
    let (at, mut random) = (clock(), fastrand::Rng::with_seed(1));
    let mut trackers = [(); 3].map(|()| (Election::new(LEASE), None::<(Step, u64, Instant)>, 0));
    let (mut holder, mut version, mut changes_of_holder) = (None::<usize>, 0, 0);
    for second in 0..100_000 {
        for (id, (election, pending, cut_off_until)) in trackers.iter_mut().enumerate() {
            if random.u8(..40) == 0 {
                *cut_off_until = second + random.u64(..30);
            }
            if second < *cut_off_until {
                continue;
            }
            match pending.take() {
                None => {
                    let record = match holder {
                        None => Record::Vacant,
                        Some(holder) if holder == id => Record::Ours,
                        Some(_) => theirs(version),
                    };
                    let fitness = if random.u8(..5) > 0 { FIT } else { UNFIT };
                    let step = election.decide(record, fitness, at(second));
                    *pending = Some((step, version, at(second)));
                }
                Some((Step::Claim, read, sent)) if read == version => {
                    changes_of_holder += usize::from(holder.replace(id) != Some(id));
                    version += 1;
                    election.claimed(sent);
                }
                Some((Step::Release, read, _)) if read == version => {
                    (holder, version) = (None, version + 1);
                }
                Some(_) => {}
            }
        }
        let writers = trackers.iter().filter(|(e, ..)| e.writes_until() > Some(at(second)));
        assert!(writers.count() <= 1, "at second {second}");
    }
    assert!(changes_of_holder > 500, "{changes_of_holder}");
}

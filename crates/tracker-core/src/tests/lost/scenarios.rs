//! One fault at a time: how soon the tracker acts, and what it tells an operator.

use super::{
    cluster::{Cluster, Health, Policy, TRAFFIC_PORT, pod_name},
    run::{NEVER, Run, settings},
};
use crate::{LostNodesMode::*, testing::*, *};

/// Pod N is on node N, all of workload 0. Every node has answered by 5 s.
fn spread(nodes: usize, mode: LostNodesMode) -> Run {
    with_pods(mode, &Vec::from_iter((0..nodes).map(|node| (0, node))))
}

/// Each Pod is given as its workload and its node.
fn with_pods(mode: LostNodesMode, pods: &[(usize, usize)]) -> Run {
    let mut run = with_budget(mode, 2500, pods);
    run.to(5000);
    run
}

/// At the time 0.
fn with_budget(mode: LostNodesMode, per_second: u32, pods: &[(usize, usize)]) -> Run {
    let mut cluster = Cluster::default();
    cluster.nodes.resize(pods.iter().map(|(_, node)| node + 1).max().unwrap(), Default::default());
    pods.iter().for_each(|&(workload, node)| _ = cluster.add_pod(workload, node));
    let per_second = per_second.try_into().unwrap();
    Run::new(cluster, Some(LostNodesSettings { per_second, ..settings(mode) }), 0)
}

impl Run {
    #[track_caller]
    fn to(&mut self, end: u64) -> &mut Self {
        self.until(end).unwrap();
        self
    }

    /// The turns of a Pod after its first.
    fn turns(&self, pod: usize) -> Vec<(u64, bool)> {
        let own = self.oracle.turns.iter().filter(|(_, id, _)| *id == pod);
        own.map(|&(time, _, is_routable)| (time, is_routable)).skip(1).collect()
    }

    fn explained(&self, pod: usize) -> Explanation {
        let workload = format!("default/w{}", self.cluster.pods[pod].workload).parse().unwrap();
        let mut all = self.tracker.explain(&workload, "", at(self.now));
        all.find(|one| *one.view.identity.uid == pod_name(pod)).unwrap()
    }

    fn guard(&self, pod: usize) -> Option<Guard> {
        self.explained(pod).node.unwrap().guard
    }

    fn sentence(&self, pod: usize) -> String {
        self.explained(pod).node.unwrap().to_string()
    }

    fn report(&self) -> NodeReport {
        self.tracker.report_nodes(100, at(self.now)).unwrap()
    }

    fn outcomes(&self) -> Vec<Option<LossOutcome>> {
        self.report().losses.iter().map(|loss| loss.outcome.map(|(outcome, _)| outcome)).collect()
    }

    fn deny(&mut self, workload: usize, lag: impl FnMut(usize) -> u64) {
        self.cluster.set_policy(workload, Policy::Denied, self.now, lag);
    }
}

#[test]
fn a_dead_node_is_out_within_two_and_a_half_seconds_and_back_within_a_quarter() {
    for phase in (0..500).step_by(70) {
        let mut run = spread(3, Withdraw);
        let (dies, returns) = (5000 + phase, 20_000 + phase);
        run.to(dies).kill(0, NEVER);
        assert_eq!(run.to(dies + 1500).guard(0), Some(Guard::TooSoon));
        run.to(returns).set_health(0, Health::Up);
        let [(out, false), (back, true)] = run.to(25_000).turns(0)[..] else { panic!() };
        assert!((2000..=2530).contains(&(out - dies)), "{out}");
        assert!(back - returns <= 280, "{back}");
        assert_eq!((run.turns(1), run.outcomes()), (vec![], vec![Some(LossOutcome::Answered)]));
    }
}

#[test]
fn observe_says_what_would_go_and_whether_kubernetes_agreed() {
    let mut run = spread(5, Observe);
    run.kill(0, 45_000);
    run.set_health(1, Health::NoPodNetwork);
    assert_eq!(run.to(9000).sentence(0), "would be withdrawn, but --lost-nodes is observe");
    assert_eq!((run.report().counts.withdrawn, run.outcomes()), (2, vec![None, None]));
    run.to(130_000);
    assert_eq!((run.turns(0), run.turns(1)), (vec![(50_000, false)], vec![]));
    assert_eq!(run.report().totals, [1, 0, 1, 0, 0, 0]);
    assert!(run.report().losses.iter().all(|loss| loss.pods == 1));
}

#[test]
fn a_node_that_has_never_answered_is_listed_and_never_lost() {
    let mut run = spread(3, Withdraw);
    run.cluster.nodes.push(Default::default());
    run.kill(3, NEVER);
    let pod = run.cluster.add_pod(0, 3);
    assert_eq!(run.to(60_000).guard(pod), Some(Guard::NeverHeard));
    let [NodeView { state: NodeState::NeverHeard, pods: 1, .. }] = run.report().nodes[..] else {
        panic!("{:?}", run.report())
    };
}

#[test]
fn a_node_is_heard_anew_when_the_one_pod_that_answered_leaves() {
    let mut run = with_pods(Withdraw, &[(0, 0), (1, 0), (0, 1), (1, 1), (0, 2)]);
    run.deny(1, |_| 0);
    run.to(10_000).cluster.change(0, |pod| pod.is_deleted = true);
    assert_eq!(run.to(20_000).guard(1), Some(Guard::NeverHeard));
}

#[test]
fn a_verdict_outlasts_the_pod_that_was_asked() {
    let mut run = with_pods(Withdraw, &[(0, 0), (0, 0), (0, 1), (0, 2)]);
    run.kill(0, NEVER);
    run.to(10_000).cluster.change(0, |pod| pod.is_deleted = true);
    assert_eq!(run.to(20_000).turns(1).len(), 1);
}

#[test]
fn when_most_nodes_fall_silent_verdicts_are_lifted_and_clocks_start_again() {
    let mut run = spread(4, Withdraw);
    run.kill(0, NEVER);
    run.to(10_000).cluster.tracker_cut_until = 20_000;
    assert_eq!(run.to(15_000).guard(0), Some(Guard::MostNodesSilent));
    assert_eq!(run.outcomes(), [Some(LossOutcome::Lifted)]);
    let [(_, false), (lifted, true), (again, false)] = run.to(30_000).turns(0)[..] else {
        panic!()
    };
    assert!(lifted < 11_300 && (25_000..25_700).contains(&again), "{lifted} {again}");
}

#[test]
fn half_of_the_nodes_can_be_lost_and_more_cannot() {
    for (dead, is_lost) in [(3, true), (4, false)] {
        let mut run = spread(6, Withdraw);
        (0..dead).for_each(|node| run.kill(node, NEVER));
        assert_eq!(run.to(7600).oracle.withdrawals, if is_lost { dead } else { 0 });
    }
}

#[test]
fn a_tracker_in_doubt_keeps_its_verdicts_and_gives_no_new_one() {
    type Fault = fn(&mut Run) -> &mut u64;
    let faults: [(Fault, Guard); 2] = [
        (|run| &mut run.stale_until, Guard::StaleWatch),
        (|run| &mut run.paused_until, Guard::LateTimers),
    ];
    for (fault, guard) in faults {
        let mut run = spread(6, Withdraw);
        run.kill(0, NEVER);
        run.to(10_000).kill(1, NEVER);
        *fault(run.to(11_500)) = 30_000;
        assert_eq!(run.to(29_999).guard(1), Some(guard));
        let [(out, false)] = run.to(40_000).turns(1)[..] else { panic!() };
        assert!((32_000..32_400).contains(&out), "{out}");
        assert_eq!(run.turns(0).len(), 1);
    }
}

#[test]
fn a_lack_of_sockets_is_named_and_is_no_silence() {
    let mut run = spread(3, Withdraw);
    run.no_sockets_until = 20_000;
    run.to(10_000);
    let guards: Vec<_> = (1..20).map(|n| run.to(10_000 + 50 * n).report().counts.guard).collect();
    assert!(guards.iter().all(|guard| *guard == Some(Guard::NoSockets)), "{guards:?}");
    assert_eq!(run.to(30_000).oracle.verdicts, 0);
}

#[test]
fn the_last_backends_stay_and_return_before_the_last_other_one_goes() {
    let mut run = with_pods(Withdraw, &[(0, 0), (0, 1), (1, 0), (2, 2)]);
    run.kill(0, NEVER);
    assert_eq!([0, 2].map(|pod| run.to(10_000).guard(pod)), [None, Some(Guard::LastBackend)]);
    run.cluster.change(1, |pod| pod.is_deleted = true);
    assert!(run.to(11_000).oracle.turns.ends_with(&[(10_100, 0, true), (10_100, 1, false)]));
    run.cluster.add_pod(0, 2);
    assert_eq!(run.to(13_000).guard(0), None);
}

#[test]
fn a_policy_that_appears_later_withdraws_nothing() {
    // Node 0 has Pods of workload 0 alone, so it falls silent while the others go on answering.
    let mut run = with_pods(Mark, &[(0, 0), (0, 1), (0, 2), (1, 1), (1, 2)]);
    run.deny(0, |node| 500 * node as u64);
    assert_eq!(run.to(60_000).guard(0), Some(Guard::NoWitness));
    assert_eq!((run.oracle.verdicts, run.oracle.withdrawals), (1, 0));
}

#[test]
fn a_withdrawal_ends_once_a_slow_policy_has_reached_the_witness() {
    let mut run = with_pods(Withdraw, &[(0, 0), (0, 1), (1, 1), (1, 2)]);
    run.deny(0, |node| 4000 * node as u64);
    let [(_, false), (back, true)] = run.to(60_000).turns(0)[..] else { panic!() };
    assert!(back < 9000 + 7000, "{back}");
}

#[test]
fn a_traffic_port_is_asked_once_a_second_and_only_while_the_closed_port_is_blocked() {
    let mut run = spread(3, Withdraw);
    let asked = |run: &Run, times: std::ops::Range<u64>| {
        let sent = run.oracle.sent.iter().filter(|(time, _)| times.contains(time));
        sent.filter(|(_, address)| address.port() == TRAFFIC_PORT).count()
    };
    run.cluster.set_policy(0, Policy::TrafficPortOnly, 5000, |_| 0);
    run.to(30_000).cluster.set_policy(0, Policy::Open, 30_000, |_| 0);
    run.to(70_000);
    let counts = [0..5000, 10_000..30_000, 50_000..70_000].map(|times| asked(&run, times));
    assert_eq!((counts, run.oracle.verdicts), ([0, 3 * 20, 0], 0));
}

#[test]
fn an_address_that_has_passed_to_another_node_does_not_speak_for_the_dead_one() {
    let mut run = spread(3, Withdraw);
    run.kill(0, NEVER);
    let address = run.to(10_090).cluster.pods[0].address;
    run.cluster.add_pod_at(1, 1, address);
    assert_eq!(run.to(30_000).turns(0).len(), 1);
}

#[test]
fn a_pod_that_cannot_be_asked_is_not_withdrawn() {
    let mut run = with_pods(Withdraw, &[(0, 0), (1, 0), (1, 1), (1, 2)]);
    run.cluster.add_pod_at(2, 1, run.cluster.pods[1].address);
    run.to(6000).deny(0, |_| 0);
    assert_eq!(run.to(20_000).guard(1), Some(Guard::SharedAddress));
}

#[test]
fn a_living_kubelet_overrules_a_mark_once() {
    let mut run = spread(3, Mark);
    run.set_health(0, Health::NoPodNetwork);
    assert!(run.to(9000).sentence(0).starts_with("marked"));
    assert_eq!((run.report().nodes[0].marked, run.report().counts.withdrawn), (1, 1));
    assert!(run.explained(0).view.to_string().contains("only its kubelet can undo"));
    assert!(run.to(200_000).sentence(0).contains("its kubelet is alive"));
    assert_eq!((run.oracle.marks.len(), run.turns(0).len()), (1, 1));
    assert_eq!(run.outcomes(), [Some(LossOutcome::Disputed)]);

    run.set_health(0, Health::Up);
    run.to(205_000).kill(0, NEVER);
    assert_eq!(run.to(400_000).oracle.marks.len(), 2);
    assert_eq!(run.outcomes()[0], Some(LossOutcome::Unopposed));
}

#[test]
fn a_refused_mark_is_explained_and_tried_again() {
    let mut run = spread(3, Mark);
    run.mark_refusal = Some("forbidden");
    run.kill(0, NEVER);
    assert_eq!(run.to(12_000).sentence(0), "withdrawn, but marking it failed: forbidden");
    assert_eq!(run.oracle.marks.len(), 3);
    run.mark_refusal = None;
    assert!(run.to(15_000).cluster.pods[0].is_marked);
}

#[test]
fn a_large_cluster_shares_the_budget_evenly() {
    let mut run =
        with_budget(Withdraw, 100, &Vec::from_iter((0..200).map(|node| (node % 10, node))));
    let sent = &run.to(4100).oracle.sent;
    let of = |pod: u8| {
        sent.iter().filter(|(_, to)| to.ip() == std::net::Ipv4Addr::new(10, 0, 0, pod)).count()
    };
    assert!((0..200).all(|pod| of(pod) == 2), "{sent:?}");
}

#[test]
fn a_spent_budget_does_not_turn_a_cut_that_has_ended_into_a_verdict() {
    // Node 0 has so few Pods that all are tried within the cut. The others then spend the budget.
    let ids = (0..450).filter(|id| id % 30 != 0 || *id < 120);
    let pods = Vec::from_iter(ids.map(|id| (id % 7, id % 30)));
    for cut in (2600..5100).step_by(300) {
        let mut run = with_budget(Withdraw, 12, &pods);
        let nodes = run.to(cut).cluster.nodes.iter_mut().step_by(3);
        nodes.for_each(|node| node.cut_until = cut + 1800);
        assert_eq!(run.to(cut + 4000).oracle.verdicts, 0);
    }
}

#[test]
fn a_tracker_in_doubt_withdraws_no_further_pod_of_a_lost_node() {
    let mut run = with_pods(Withdraw, &[(0, 0), (0, 1), (1, 1), (1, 2), (1, 3)]);
    run.kill(0, NEVER);
    run.to(8000).cluster.change(1, |pod| pod.is_deleted = true);
    run.to(8500).no_sockets_until = 8800;
    run.to(8800).cluster.add_pod(0, 2);
    assert_eq!(run.to(9100).guard(0), Some(Guard::NoSockets));
}

#[test]
fn no_mark_is_written_in_doubt_or_without_a_ready_pod_that_answers() {
    let faults: [fn(&mut Run); 2] = [|run| run.stale_until = NEVER, |run| run.kill(1, NEVER)];
    for fault in faults {
        let mut run = with_pods(Mark, &[(0, 0), (0, 1), (1, 2), (1, 3), (1, 4)]);
        run.mark_refusal = Some("throttled");
        run.kill(0, NEVER);
        assert_eq!(run.to(7500).oracle.marks.len(), 1);
        fault(&mut run);
        assert_eq!(run.to(15_000).oracle.marks.len(), 1);
    }
}

#[test]
fn a_rollout_does_not_wear_the_majority_away_while_the_tracker_is_cut_off() {
    let mut run = with_pods(Mark, &[(0, 0), (0, 1), (0, 2), (0, 2)]);
    run.cluster.nodes[1..].iter_mut().for_each(|node| node.cut_until = NEVER);
    run.to(7000).cluster.change(2, |pod| pod.is_deleted = true);
    assert_eq!(run.to(16_000).guard(1), Some(Guard::MostNodesSilent));
}

#[test]
fn a_lifted_verdict_is_given_again_though_the_pod_that_answered_has_gone() {
    let mut run = with_pods(Withdraw, &[(0, 0), (0, 0), (0, 1), (0, 2)]);
    run.kill(0, NEVER);
    run.to(10_000).cluster.change(0, |pod| pod.is_deleted = true);
    run.to(11_000).cluster.tracker_cut_until = 14_000;
    assert_eq!(run.to(25_000).turns(1).len(), 3);
}

#[test]
fn a_pod_that_is_new_to_the_tracker_shows_no_live_kubelet_and_a_failing_probe_does() {
    let mut run = with_pods(Observe, &[(0, 0), (0, 0), (0, 1), (0, 2)]);
    run.set_health(0, Health::NoPodNetwork);
    run.to(9000).cluster.add_pod(1, 0);
    assert_eq!(run.to(12_000).outcomes(), [None]);
    run.cluster.change(1, |pod| (pod.is_ready, pod.is_failing) = (false, true));
    assert_eq!(run.to(13_000).outcomes(), [Some(LossOutcome::Disputed)]);
}

#[test]
fn a_tracker_that_is_cut_off_for_long_sends_a_quarter_of_its_budget() {
    let mut run = with_budget(Withdraw, 40, &Vec::from_iter((0..40).map(|node| (0, node))));
    run.to(5000).cluster.tracker_cut_until = NEVER;
    let before = run.to(20_000).oracle.sent.len();
    assert_eq!(run.to(40_000).oracle.sent.len() - before, 20 * 10);
}

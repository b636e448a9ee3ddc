//! Seeded random histories, in which everything goes wrong at once.
//!
//! Nodes die, alone or as a zone, lose their Pod network while their kubelets live, and return.
//! Links lose and delay packets, and are cut briefly. The tracker is cut off, paused, out of
//! sockets or without its watch, and its budget may be far too small. Network policies spread
//! unevenly, and new Pods take the addresses of those on dead nodes. After 15 s of calm, every Pod
//! that routers can reach must be in, and every other that no guard protects must be out.
//!
//! `READYLINE_HISTORIES=200000` takes 8 minutes, with 397,422 verdicts, 422,287 withdrawals,
//! 177,369 marks and 94,191 overrules by a kubelet. Of 25 ways in which the guards were broken on
//! purpose, 3,000 histories caught 17, and `scenarios.rs` the other 8.

use std::num::NonZeroU32;

use fastrand::Rng;

use super::{
    cluster::{Cluster, Health, Policy},
    oracle::Verdict,
    run::{Run, settings},
};
use crate::{LostNodesMode::*, LostNodesSettings};

const LENGTH: u64 = 90_000;
const WORKLOADS: usize = 4;
/// Two cuts that are closer than this are one long cut.
const CUT_GAP: u64 = 3000;

fn random_run(seed: u64) -> Run {
    let (mut rng, mut cluster) = (Rng::with_seed(seed), Cluster::default());
    cluster.nodes.resize(rng.usize(2..10), Default::default());
    for _ in 0..rng.usize(2..3 * cluster.nodes.len()) {
        cluster.add_pod(rng.usize(..WORKLOADS), rng.usize(..cluster.nodes.len()));
    }
    if rng.bool() {
        (cluster.loss_percent, cluster.max_delay) = (5, 300);
    }
    let modes = [None, Some(Observe), Some(Withdraw), Some(Withdraw), Some(Mark), Some(Mark)];
    let mut settings = rng.choice(modes).unwrap().map(settings);
    // As in a cluster that is large for its budget.
    if let Some(own) = settings.as_mut().filter(|_| rng.u8(..3) == 0) {
        let per_second = NonZeroU32::new(rng.u32(2..8)).unwrap();
        *own = LostNodesSettings { per_second, max_in_flight: 40, ..*own };
    }
    Run::new(cluster, settings, seed)
}

/// Returns until when its effects last.
fn inject_fault(run: &mut Run, last_cut: &mut u64) -> u64 {
    let (now, mut rng) = (run.now, run.rng.fork());
    let (node, workload) = (rng.usize(..run.cluster.nodes.len()), rng.usize(..WORKLOADS));
    let pod = run.cluster.pods[rng.usize(..run.cluster.pods.len())].clone();
    let is_up = |run: &Run, node: usize| run.cluster.nodes[node].health == Health::Up;
    let end = now + rng.choice([200, 700, 1200, 1900, 2100, 2600, 4000, 9000]).unwrap();
    let may_cut = now > *last_cut + CUT_GAP;
    match rng.u8(..17) {
        0..3 => run.kill(node, rng.u64(40_000..55_000)),
        3 => {
            // A third or a half of the nodes, or all but one.
            let (count, step) = (run.cluster.nodes.len(), rng.usize(1..4));
            (1..count).step_by(step).for_each(|node| run.kill(node, 50_000));
        }
        4 => run.set_health(node, Health::NoPodNetwork),
        5 | 6 => {
            let down: Vec<usize> =
                (0..run.cluster.nodes.len()).filter(|&n| !is_up(run, n)).collect();
            down.into_iter()
                .filter(|_| rng.bool())
                .for_each(|node| run.set_health(node, Health::Up));
        }
        7 | 8 if may_cut => {
            *last_cut = now + rng.u64(500..1000);
            let others = (0..run.cluster.nodes.len()).filter(|_| rng.u8(..4) == 0);
            others.chain([node]).for_each(|cut| run.cluster.nodes[cut].cut_until = *last_cut);
        }
        9 if may_cut => (*last_cut, run.cluster.tracker_cut_until) = (end, end),
        10 => run.paused_until = run.paused_until.max(end),
        11 => run.no_sockets_until = run.no_sockets_until.max(end),
        12 => run.stale_until = run.stale_until.max(end),
        13 => {
            let policy =
                rng.choice([Policy::Open, Policy::TrafficPortOnly, Policy::Denied]).unwrap();
            let spread = rng.choice([0, 0, 1000, 6000]).unwrap();
            run.cluster.set_policy(workload, policy, now, |_| rng.u64(..=spread));
        }
        14 if !pod.is_deleted => run.cluster.change(pod.id, |pod| pod.is_deleted = true),
        15 if run.cluster.nodes[node].health != Health::Dead => {
            run.cluster.add_pod(workload, node);
        }
        16 if is_up(run, node) && run.cluster.nodes[pod.node].health == Health::Dead => {
            run.cluster.add_pod_at(workload, node, pod.address);
        }
        _ => {}
    }
    now.max(*last_cut).max(run.paused_until).max(run.no_sockets_until).max(run.stale_until)
}

fn play(run: &mut Run) -> Verdict {
    let mut last_cut = 0;
    while run.now < LENGTH {
        let longest = run.rng.choice([500, 2500, 2500, 25_000]).unwrap();
        let next = run.now + run.rng.u64(1..longest);
        run.until(next)?;
        run.oracle.last_disturbance = inject_fault(run, &mut last_cut);
    }
    for id in 0..run.cluster.pods.len() {
        if !run.cluster.pods[id].is_deleted {
            run.cluster.change(id, |pod| pod.is_deleted = true);
        }
    }
    run.until(run.oracle.last_disturbance + 1000)?;
    run.tracker.is_empty().then_some(()).ok_or("something is left of a node".into())
}

#[test]
fn faults_bring_no_false_verdict_and_hide_no_true_one() {
    let (seeds, count) = crate::tests::seeds(150);
    let mut tally = [0; 5];
    for seed in seeds {
        let mut run = random_run(seed);
        if let Err(why) = play(&mut run) {
            panic!("history {seed}, at {} ms: {why}\n{:?}", run.now, run.cluster);
        }
        let oracle = run.oracle;
        let own = [
            oracle.verdicts,
            oracle.withdrawals,
            oracle.marks.len(),
            oracle.overrules,
            oracle.timely,
        ];
        tally = std::array::from_fn(|index| tally[index] + own[index]);
    }
    println!("verdicts, withdrawals, marks, overrules, checks of progress: {tally:?}");
    assert!(tally.iter().all(|&seen| seen as u64 > count / 20), "{tally:?}");
}

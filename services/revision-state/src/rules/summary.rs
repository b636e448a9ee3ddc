//! Sums up stored starts: where their time went, what could be saved, and how.

use std::time::{Duration, SystemTime};

use readyline_proto::{
    time::to_timestamp,
    v1::{PhaseSummary, StartPhase, StartSummary, StartWait},
};

use super::samples::{PHASES, Sample, StartSamples};

/// A Pod's own times have whole seconds, so a smaller difference could be rounding.
const SLOWER_MILLIS: u64 = 1500;
/// Ready followed a nudge if it came within this, as in the tracker's counts.
const FOLLOWED_MILLIS: u32 = 2000;
/// A Pod that is routable this soon after its initial delay passed its first probes.
const AT_ONCE_MILLIS: u64 = 250;
/// Less is what a nudge itself takes, so it cannot be saved.
const LEAST_SAVING_MILLIS: u64 = 250;

/// A startup probe with a period of 1 s, the shortest, may take this long to be reported.
const SHORTEST_PERIOD_MILLIS: u64 = 1500;

/// The most complete starts of one revision and template.
struct Starts<'a> {
    stored: &'a StartSamples,
    samples: Vec<&'a Sample>,
    known_phases: usize,
}

/// Summaries of `series`, which is oldest first. Each is compared with the one before it.
pub(crate) fn summarize_series(series: &[StartSamples]) -> Vec<StartSummary> {
    let series: Vec<Starts<'_>> = series.iter().map(Starts::of).collect();
    let summary = |(index, starts): (usize, &Starts<'_>)| {
        let before = index.checked_sub(1).map(|before| &series[before]);
        let slower = before.and_then(|before| starts.slower_than(before));
        let (by, phase) = slower.unzip();
        StartSummary {
            slower_by: by.and_then(length),
            slower_phase: phase.unwrap_or_default().into(),
            ..starts.summary()
        }
    };
    series.iter().enumerate().map(summary).collect()
}

impl<'a> Starts<'a> {
    fn of(stored: &'a StartSamples) -> Self {
        let known_phases = stored.samples.iter().map(|one| one.millis.len()).max().unwrap_or(0);
        let samples = stored.samples.iter().filter(|one| one.millis.len() == known_phases);
        Self { stored, samples: samples.collect(), known_phases: known_phases.min(PHASES.len()) }
    }

    fn phases(&self) -> &'static [StartPhase] {
        &PHASES[PHASES.len() - self.known_phases..]
    }

    fn median(&self, of: impl Fn(&Sample) -> u64) -> u64 {
        let mut all: Vec<u64> = self.samples.iter().map(|sample| of(sample)).collect();
        all.sort_unstable();
        let middle = |index: usize| all.get(index).copied().unwrap_or_default();
        u64::midpoint(middle(all.len().saturating_sub(1) / 2), middle(all.len() / 2))
    }

    fn slowest(&self, of: impl Fn(&Sample) -> u64) -> u64 {
        self.samples.iter().map(|sample| of(sample)).max().unwrap_or_default()
    }

    fn nudged(&self) -> usize {
        self.samples.iter().filter(|sample| sample.nudge_to_ready_millis.is_some()).count()
    }

    /// The wait for the kubelet is left out, since it follows the nudges and not the revision.
    fn slower_than(&self, before: &Self) -> Option<(u64, StartPhase)> {
        let until_routable = |one: &Sample| one.total() - one.length_of(StartPhase::Ready);
        let (now, then) = (self.median(until_routable), before.median(until_routable));
        let is_comparable = self.known_phases == before.known_phases;
        let by = now
            .checked_sub(then)
            .filter(|by| is_comparable && *by >= SLOWER_MILLIS.max(then / 5))?;
        let growth = |phase: &StartPhase| {
            let of = |one: &Sample| one.length_of(*phase);
            self.median(of).saturating_sub(before.median(of))
        };
        let own_phases = self.phases().iter().copied().filter(|phase| *phase != StartPhase::Ready);
        Some((by, own_phases.max_by_key(growth)?))
    }

    /// How much of `phase` a start need not have spent, with the application as it is.
    fn savable(&self, sample: &Sample, phase: StartPhase) -> u64 {
        let is_needless = match phase {
            StartPhase::InitialDelay => {
                let after = [StartPhase::PortOpen, StartPhase::Routable];
                after.map(|phase| sample.length_of(phase)).iter().sum::<u64>() < AT_ONCE_MILLIS
            }
            StartPhase::Ready => {
                let followed = sample.nudge_to_ready_millis.is_some_and(|it| it <= FOLLOWED_MILLIS);
                match self.stored.has_startup_probe {
                    true => sample.length_of(phase) > SHORTEST_PERIOD_MILLIS,
                    false => !followed,
                }
            }
            _ => false,
        };
        Some(sample.length_of(phase))
            .filter(|it| is_needless && *it >= LEAST_SAVING_MILLIS)
            .unwrap_or(0)
    }

    /// The phase with the greatest median of `of`, unless that is zero.
    fn largest(&self, of: impl Fn(&Sample, StartPhase) -> u64) -> Option<StartWait> {
        let medians = self.phases().iter().map(|&phase| (self.median(|one| of(one, phase)), phase));
        let (median, phase) = medians.max().filter(|(median, _)| *median > 0)?;
        let remedy = self.remedy(phase).to_owned();
        Some(StartWait { phase: phase.into(), median: length(median), remedy })
    }

    fn remedy(&self, phase: StartPhase) -> &'static str {
        let is_nudged = self.nudged() * 2 >= self.samples.len();
        match phase {
            StartPhase::Scheduled => {
                "Pods wait for a node. Keep spare capacity, or lower their requests."
            }
            StartPhase::Initialized => {
                "Init containers, with their images and volumes, take this long. Shorten them, or move their work to a Job."
            }
            StartPhase::Running => {
                "Pulling images, mounting volumes and starting containers take this long. Use a smaller image, or pull it ahead of time."
            }
            StartPhase::InitialDelay if self.median(|one| self.savable(one, phase)) == 0 => {
                "The app was still starting when initialDelaySeconds ended, so a shorter delay would gain nothing. Speed up the app."
            }
            StartPhase::InitialDelay if self.stored.has_startup_probe => {
                "Nothing probes during initialDelaySeconds, and the app needs only part of it. Remove it from the readiness probe. Remove it from the startup probe only if you raise failureThreshold by as much time, or the app may be killed as it starts."
            }
            StartPhase::InitialDelay => {
                "Nothing probes during initialDelaySeconds, and the app needs only part of it. Remove it from the readiness probe, and leave the liveness probe's as it is."
            }
            StartPhase::PortOpen => {
                "The app takes this long to listen. Give it more CPU, or less to do before it listens."
            }
            StartPhase::Routable | StartPhase::Unspecified => {
                "The app warms up, or waits for a gate that only the kubelet judges, such as an exec probe; `readyline why` names it during a start. Or probes do not get through, which `readyline check` finds."
            }
            StartPhase::Ready if self.median(|one| self.savable(one, phase)) == 0 => {
                "The kubelet needs this long to probe and report."
            }
            StartPhase::Ready if self.stored.has_startup_probe => {
                "The Pod waits for the kubelet's next startup probe, which no nudge hurries. Give that probe periodSeconds: 1, and raise failureThreshold to allow as much time."
            }
            StartPhase::Ready if is_nudged => {
                "The Pod waits for the kubelet in spite of nudges. `readyline check` says whether they work."
            }
            StartPhase::Ready => {
                "The Pod only waits for the kubelet's next probe. Add the component nudge."
            }
        }
    }

    fn summary(&self) -> StartSummary {
        let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
        let phase_summary = |&phase: &StartPhase| PhaseSummary {
            phase: phase.into(),
            median: length(self.median(|one| one.length_of(phase))),
            slowest: length(self.slowest(|one| one.length_of(phase))),
        };
        let latest = Duration::from_millis(self.stored.latest_time().try_into().unwrap_or(0));
        let savable = |one: &Sample| PHASES.iter().map(|&phase| self.savable(one, phase)).sum();
        StartSummary {
            workload: self.stored.workload.clone(),
            revision_id: self.stored.revision_id.clone(),
            template_hash: self.stored.template_hash.clone(),
            starts: count(self.samples.len()),
            nudged: count(self.nudged()),
            latest_start_time: SystemTime::UNIX_EPOCH.checked_add(latest).map(to_timestamp),
            phases: self.phases().iter().map(phase_summary).collect(),
            median: length(self.median(Sample::total)),
            slowest: length(self.slowest(Sample::total)),
            largest_wait: self.largest(Sample::length_of),
            could_save: length(self.median(savable)),
            largest_saving: self.largest(|one, phase| self.savable(one, phase)),
            ..StartSummary::default()
        }
    }
}

fn length<T: From<Duration>>(millis: u64) -> Option<T> {
    Some(Duration::from_millis(millis).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(starts: &[&[u32]], nudge_to_ready_millis: Option<u32>) -> StartSamples {
        let sample = |millis: &&[u32]| Sample {
            start_time: 0,
            millis: millis.to_vec(),
            nudge_to_ready_millis,
        };
        StartSamples { samples: starts.iter().map(sample).collect(), ..StartSamples::default() }
    }

    fn only(stored: StartSamples) -> StartSummary {
        summarize_series(&[stored]).remove(0)
    }

    #[test]
    fn medians_and_the_slowest_leave_out_restarts_beside_whole_starts() {
        let summary = only(stored(
            &[&[0, 0, 1000, 0, 3000, 0, 100], &[0, 90_000, 0, 0], &[0, 0, 2000, 0, 9000, 0, 300]],
            Some(100),
        ));
        assert_eq!((summary.starts, summary.nudged, summary.phases.len()), (2, 2, 7));
        assert_eq!((summary.median, summary.slowest), (length(7700), length(11_300)));
        let port = &summary.phases[4];
        assert_eq!((port.median, port.slowest), (length(6000), length(9000)));
        assert_eq!(summary.largest_wait.unwrap().phase(), StartPhase::PortOpen);
        assert_eq!((summary.could_save, summary.largest_saving), (length(0), None));
    }

    #[test]
    fn only_waits_that_the_app_did_not_need_could_be_saved() {
        let with_startup_probe = |it| StartSamples { has_startup_probe: true, ..it };
        for (stored, saved, remedy) in [
            (stored(&[&[0, 4000, 0, 6000]], None), 6000, "component nudge"),
            (stored(&[&[0, 4000, 0, 6000]], Some(4000)), 6000, "in spite of nudges"),
            (with_startup_probe(stored(&[&[0, 4000, 0, 6000]], Some(90))), 6000, "periodSeconds"),
            (stored(&[&[30_000, 2, 1, 5000]], None), 35_000, "initialDelaySeconds"),
            (with_startup_probe(stored(&[&[30_000, 2, 1, 900]], None)), 30_000, "failureThreshold"),
            // The app was not up when its delay ended, so the delay cost nothing.
            (stored(&[&[30_000, 8000, 0, 900]], Some(900)), 0, ""),
        ] {
            let summary = only(stored);
            assert_eq!(summary.could_save, length(saved));
            let advice = summary.largest_saving.unwrap_or_default().remedy;
            assert!(advice.contains(remedy) && advice.is_empty() == remedy.is_empty(), "{advice}");
        }
    }

    #[test]
    fn a_revision_is_slower_only_by_a_clear_margin_in_its_own_phases() {
        let series: [&[u32]; 7] = [
            &[0, 4000, 0, 0],
            &[0, 4000, 0, 9000],
            &[0, 5400, 0, 0],
            &[0, 60_000, 0, 0],
            &[0, 70_000, 0, 0],
            &[9000, 9000, 9000, 0, 70_000, 0, 0],
            &[0, 0, 0, 0, 1000, 0, 0],
        ];
        let summaries = summarize_series(&series.map(|start| stored(&[start], None)));
        let slower: Vec<_> = summaries.iter().map(|summary| summary.slower_by).collect();
        assert_eq!(slower, [None, None, None, length(54_600), None, None, None]);
        assert_eq!(summaries[3].slower_phase(), StartPhase::PortOpen);
    }
}

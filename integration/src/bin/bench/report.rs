//! Figures, and whether each meets its target.

use std::{process::ExitCode, time::Duration};

#[derive(Default)]
pub(crate) struct Report {
    missed: usize,
}

impl Report {
    pub(crate) fn line(&mut self, what: &str, figures: &str, met: bool) {
        println!("{what:<34} {figures:<78} {}", if met { "ok" } else { "MISSED" });
        self.missed += usize::from(!met);
    }

    /// A cost that may be `target` times the baseline's at most, if there is a baseline.
    pub(crate) fn compare(
        &mut self,
        what: &str,
        ours: f64,
        baseline: Option<f64>,
        unit: &str,
        target: f64,
    ) {
        let Some(theirs) = baseline else { return self.figure(what, &format!("{ours:.1} {unit}")) };
        let ratio = ours / theirs;
        let figures =
            format!("{ours:.1} {unit}; baseline {theirs:.1}; {ratio:.2}x (target {target:.2}x)");
        self.line(what, &figures, ours > 0.0 && theirs > 0.0 && ratio <= target);
    }

    /// A figure that has no target.
    pub(crate) fn figure(&self, what: &str, figures: &str) {
        println!("{what:<34} {figures}");
    }

    pub(crate) fn finish(self) -> ExitCode {
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// The nearest-rank percentile, in milliseconds.
pub(crate) fn percentile(samples: &[Duration], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1000.0
}

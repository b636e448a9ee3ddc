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

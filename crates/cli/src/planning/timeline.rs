//! Draws what a workload's timings add up to, on one scale.

use std::io::{self, Write};

use anstyle::Style;
use readyline_proto::v1::{TimeRange, Timeline};
use readyline_serve::escape;

use crate::output::style::{DIM, KUBELET, TRACKER};

const WIDTH: usize = 32;
const NUDGED: &str = "Kubernetes, nudged";

pub(super) fn draw(out: &mut dyn Write, timeline: &Timeline) -> io::Result<()> {
    let rows = [
        ("Kubernetes routes", timeline.kubernetes_routable, KUBELET),
        (NUDGED, timeline.nudged_routable, KUBELET),
        ("Readyline routes", timeline.readyline_routable, TRACKER),
        ("A slow start is killed", timeline.slow_start_killed, Style::new()),
        ("A hang stops traffic", timeline.hang_unrouted, Style::new()),
        ("A hang is killed", timeline.hang_killed, Style::new()),
    ];
    let scale = rows
        .iter()
        .filter_map(|(_, range, _)| *range)
        .map(|range| range.latest_seconds())
        .fold(1.0, f64::max);
    let cell = |seconds: f64| (seconds / scale * (WIDTH - 1) as f64).round() as usize;
    for (label, range, style) in rows {
        let (first, end) = range.map_or((WIDTH, WIDTH), |range| {
            (cell(range.earliest_seconds()), cell(range.latest_seconds()) + 1)
        });
        let (wait, bar, rest) = ("·".repeat(first), "█".repeat(end - first), WIDTH - end);
        let words = match timeline.no_nudge_gain.as_str() {
            why if label == NUDGED && !why.is_empty() => format!("no gain: {}", escape::text(why)),
            _ => in_words(range),
        };
        writeln!(
            out,
            "  {label:22}  {DIM}{wait}{DIM:#}{style}{bar}{style:#}{:rest$}  {words}",
            ""
        )?;
    }
    writeln!(out)
}

fn in_words(range: Option<TimeRange>) -> String {
    match range.map(|range| (range.earliest_seconds(), range.latest_seconds())) {
        None => "never".to_owned(),
        Some((_, 0.0)) => "at once".to_owned(),
        Some((earliest, latest)) if earliest == latest => format!("after {latest} s"),
        Some((earliest, latest)) => format!("after {earliest} to {latest} s"),
    }
}

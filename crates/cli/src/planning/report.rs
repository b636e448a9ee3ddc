//! Plans as a person reads them.

use std::io::{self, Write};

use readyline_model::gate;
use readyline_proto::v1::{CompileResponse, EarlyRouting, Gate, Judge, Plan, Probe, WorkloadPlan};
use readyline_serve::escape;

use super::{snippet::Snippets, timeline};
use crate::output::{
    style::{BOLD, DIM, KUBELET, REFUSED, TRACKER},
    table::{self, Cell},
};

/// Each workload's plan and diagnostics.
pub(super) fn write_report(
    out: &mut dyn Write,
    response: &CompileResponse,
    snippets: &mut Snippets<'_>,
) -> io::Result<()> {
    for workload in &response.workloads {
        write_plan(out, workload)?;
        writeln!(out)?;
        if let Some(timeline) = &workload.timeline {
            timeline::draw(out, timeline)?;
        }
        workload.diagnostics.iter().try_for_each(|diagnostic| snippets.write(out, diagnostic))?;
    }
    Ok(())
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn write_plan(out: &mut dyn Write, workload: &WorkloadPlan) -> io::Result<()> {
    let platform =
        if workload.api_version.starts_with("serving.knative.dev/") { "Knative " } else { "" };
    let title = format!("{platform}{} {}/{}", workload.kind, workload.namespace, workload.name);
    writeln!(
        out,
        "{BOLD}{}{BOLD:#}  {DIM}{}:{}{DIM:#}",
        escape::text(&title),
        escape::text(&workload.file),
        workload.line
    )?;
    let Some(plan) = &workload.plan else {
        return writeln!(out, "  {REFUSED}Not deployable.{REFUSED:#}");
    };
    write!(out, "  Traffic: {}. Early routing: {}.", traffic(plan), early_routing(plan))?;
    if let Some(knative) = &workload.knative {
        write!(
            out,
            " Knative's probe optimization: {}.",
            if knative.probe_optimization() { "on" } else { "off" }
        )?;
    }
    if !workload.embedded_path.is_empty() {
        write!(
            out,
            "\n  An operator may add to the containers in {}.",
            escape::text(&workload.embedded_path)
        )?;
    }
    writeln!(out, "\n")?;
    write_gates(out, plan)
}

fn traffic(plan: &Plan) -> String {
    let numbers: Vec<String> =
        plan.traffic_ports.iter().map(|port| port.number.to_string()).collect();
    match numbers.len() {
        0 => "no port".to_owned(),
        1 => format!("port {}", numbers[0]),
        _ => format!("ports {}", numbers.join(", ")),
    }
}

fn early_routing(plan: &Plan) -> &'static str {
    match plan.early_routing() {
        EarlyRouting::Full => "full",
        EarlyRouting::Partial => "partial",
        EarlyRouting::None | EarlyRouting::Unspecified => "none",
    }
}

fn write_gates(out: &mut dyn Write, plan: &Plan) -> io::Result<()> {
    let header = ["GATE", "CHECK", "TIMING", "JUDGE", "WHY"].map(|text| Cell::styled(text, DIM));
    let rows = plan.gates.iter().chain(&plan.liveness_checks).map(gate_row);
    table::write(out, "  ", [header].into_iter().chain(rows))
}

fn gate_row(gate: &Gate) -> [Cell; 5] {
    [
        Cell::plain(&gate.id),
        Cell::plain(&gate::describe(gate)),
        Cell::plain(&gate.probe.as_ref().map(timing).unwrap_or_default()),
        match gate.judge() {
            Judge::Tracker => Cell::styled("tracker", TRACKER),
            _ => Cell::styled("kubelet", KUBELET),
        },
        Cell::styled(&gate.reason, DIM),
    ]
}

fn timing(probe: &Probe) -> String {
    let mut text = if probe.fast_passes {
        "fast".to_owned()
    } else {
        format!("every {}s", probe.period_seconds)
    };
    if probe.initial_delay_seconds > 0 {
        text += &format!(" after {}s", probe.initial_delay_seconds);
    }
    if probe.success_threshold > 1 {
        text += &format!(", {} passes", probe.success_threshold);
    }
    text
}

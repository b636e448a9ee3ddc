//! The part of `readyline status` that is about lost nodes.

use std::io;

use readyline_proto::{
    time::from_timestamp,
    v1::{LostNodes, LostNodesMode, NodeLoss, NodeLossOutcome, NodeState, UnansweringNode},
};

use crate::print;

/// `-o json` has more.
const LOSSES_SHOWN: usize = 10;

pub(crate) fn print_nodes(all: &LostNodes) -> io::Result<()> {
    let mode = print::words(all.mode().as_str_name(), "LOST_NODES_MODE_");
    let (silent, lost, never_heard) = (all.silent(), all.lost(), all.never_heard());
    print::line(format_args!(
        "Nodes (--lost-nodes {mode}): {} answering, {silent} silent, {lost} lost, {never_heard} never heard",
        all.answering()
    ))?;
    if !all.guard_message.is_empty() {
        print::line(format_args!("No node is called lost for now: {}", all.guard_message))?;
    }
    let is_observing = all.mode() == LostNodesMode::Observe;
    let withdrawn = if is_observing { "WOULD WITHDRAW" } else { "WITHDRAWN" };
    if !all.nodes.is_empty() {
        print::line("")?;
        let header = ["NODE", "STATE", "SILENT FOR", "PODS", withdrawn, "MARKED", "KEPT BECAUSE"];
        print::table("", header, all.nodes.iter().map(node_row))?;
    }
    if !all.losses.is_empty() {
        print::line("")?;
        let header = ["VERDICT ON", "AGO", withdrawn, "AFTER", "OUTCOME"];
        print::table("", header, all.losses.iter().take(LOSSES_SHOWN).map(loss_row))?;
        print_totals(all, is_observing)?;
    }
    Ok(())
}

pub(crate) fn state_in_words(state: NodeState) -> String {
    print::words(state.as_str_name(), "NODE_STATE_")
}

fn node_row(node: &UnansweringNode) -> [String; 7] {
    [
        node.node.clone(),
        state_in_words(node.state()),
        print::age(node.silence_time.as_ref()),
        node.pods().to_string(),
        node.withdrawn().to_string(),
        node.marked().to_string(),
        if node.guard_message.is_empty() { "-".to_owned() } else { node.guard_message.clone() },
    ]
}

fn loss_row(loss: &NodeLoss) -> [String; 5] {
    let [lost, known] =
        [&loss.loss_time, &loss.outcome_time].map(|at| from_timestamp(at.as_ref()?));
    let after = lost.zip(known).map(|(lost, known)| known.duration_since(lost).unwrap_or_default());
    [
        loss.node.clone(),
        print::age(loss.loss_time.as_ref()),
        loss.pods().to_string(),
        after.map_or_else(|| "-".to_owned(), print::span),
        match loss.outcome() {
            NodeLossOutcome::Unspecified => "not known yet".to_owned(),
            _ => loss.message.clone(),
        },
    ]
}

fn print_totals(all: &LostNodes, is_observing: bool) -> io::Result<()> {
    let totals = all.loss_counts.iter().filter(|total| total.count() > 0).map(|total| {
        let outcome = print::words(total.outcome().as_str_name(), "NODE_LOSS_OUTCOME_");
        format!("{} {outcome}", total.count())
    });
    let totals: Vec<String> = totals.collect();
    if totals.is_empty() {
        return Ok(());
    }
    let verb = if is_observing { "would have withdrawn" } else { "withdrew" };
    print::line(format_args!(
        "Verdicts that {verb} a Pod, since the tracker started: {}",
        totals.join(", ")
    ))
}

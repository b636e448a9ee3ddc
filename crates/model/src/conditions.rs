//! What Readyline writes into a Pod's conditions.

/// The reason of a Ready that a tracker has set to false, and of the Event that says so.
pub const NODE_LOST: &str = "ReadylineNodeLost";

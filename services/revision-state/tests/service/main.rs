//! The `revision-state` binary, over sockets, with a fake planner.

mod backends;
mod opening;
mod revisions;
mod startups;
mod support;
mod watch;

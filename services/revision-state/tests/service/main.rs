//! The `revision-state` binary, over sockets, with a fake planner, on SQLite and on PostgreSQL.

#[macro_use]
mod support;

mod backends;
mod budget;
mod connecting;
mod formats;
mod full_disk;
mod opening;
mod replicas;
mod revisions;
mod startups;
mod watch;

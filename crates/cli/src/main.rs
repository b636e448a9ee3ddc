//! `readyline`: plans manifests, runs the services, and talks to them.

fn main() {}

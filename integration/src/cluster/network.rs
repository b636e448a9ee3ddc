//! A network namespace for a whole test or benchmark, in which Pods have ordinary addresses.
//! It needs `unshare` and `ip`, and no privilege where user namespaces are allowed.

use std::{
    env,
    net::{IpAddr, Ipv4Addr},
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::process::{fresh_ip, rerun_test};

/// Set for a process that is inside.
const MARKER: &str = "READYLINE_TEST_OWN_NETWORK";
/// The node's address. On `lo`, it makes all of its /16 local.
const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);

/// Starts this program again, with the same arguments, in a new network namespace, and returns
/// only there. Call it before anything is started.
pub fn enter_own_network() {
    if !is_inside() {
        let error = this_program_inside().args(env::args_os().skip(1)).exec();
        panic!("cannot run unshare: {error}");
    }
}

/// Runs the body of the calling test in a new network namespace, as a process of its own.
pub async fn in_own_network(body: impl Future<Output = ()>) {
    if is_inside() {
        return body.await;
    }
    rerun_test(&mut this_program_inside());
}

/// An address that no other Pod has, on which a local process can listen.
pub(super) fn fresh_pod_ip() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(NODE_IP.to_bits() + 1);
    if is_inside() { Ipv4Addr::from(NEXT.fetch_add(1, Ordering::Relaxed)) } else { fresh_ip() }
        .into()
}

pub(super) fn is_inside() -> bool {
    env::var_os(MARKER).is_some()
}

fn this_program_inside() -> Command {
    let script = format!("ip link set lo up && ip address add {NODE_IP}/16 dev lo && exec \"$@\"");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", &script, "sh"]).env(MARKER, "1");
    command.arg(env::current_exe().expect("this program has a path"));
    command
}

//! What keeps the core free of I/O.

use std::{collections::BTreeSet, process::Command};

/// The crates in the core's tree of dependencies, down to `depth`.
fn dependencies(depth: &str) -> BTreeSet<String> {
    let tree =
        "tree --locked --offline --package readyline-tracker-core --edges normal --prefix none";
    let output = Command::new(env!("CARGO"))
        .args(tree.split(' '))
        .args(["--depth", depth])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().skip(1).filter_map(|line| Some(line.split(' ').next()?.to_owned())).collect()
}

#[test]
fn the_core_can_import_only_the_model_the_messages_and_a_string_type() {
    assert_eq!(Vec::from_iter(dependencies("1")), ["arcstr", "readyline-model", "readyline-proto"]);
    let all = dependencies("99");
    assert!(["clap", "kube", "readyline-serve"].iter().all(|name| !all.contains(*name)), "{all:?}");
}

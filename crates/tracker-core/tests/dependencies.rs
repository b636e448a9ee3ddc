//! What keeps the core free of I/O.

use std::process::Command;

#[test]
fn the_core_and_the_model_depend_on_no_adapter() {
    let tree =
        "tree --locked --offline --package readyline-tracker-core --edges normal --prefix none";
    let output = Command::new(env!("CARGO")).args(tree.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let crates: Vec<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"readyline-model"), "{tree}");
    for adapter in ["clap", "tonic", "kube", "tokio", "readyline-serve"] {
        assert!(!crates.contains(&adapter), "{adapter} is in\n{tree}");
    }
}

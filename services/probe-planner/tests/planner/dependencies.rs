//! What a program gets when it links the planner as a library.

use std::process::Command;

const SERVER_ONLY: [&str; 6] =
    ["clap", "k8s-openapi", "kube", "opentelemetry", "prometheus", "readyline-serve"];

/// Those of [`SERVER_ONLY`] that the planner depends on, however indirectly.
fn server_crates(flags: &[&str]) -> Vec<&'static str> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--frozen", "--edges=normal", "--prefix=none", "--format={p}"]);
    cargo.args(["--package", env!("CARGO_PKG_NAME")]).args(flags);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let is_in_tree = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
    SERVER_ONLY.into_iter().filter(is_in_tree).collect()
}

#[test]
fn only_the_server_feature_brings_kube_and_telemetry() {
    assert_eq!(server_crates(&["--no-default-features"]), [""; 0]);
    assert_eq!(server_crates(&[]), SERVER_ONLY);
}

//! Builds the manifests in `deploy/`, with the `kubectl` on `PATH`.

use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use crate::process::{repository, run};

/// A copy of `deploy/`, to which a test may add overlays.
pub async fn copy_of_deploy() -> TempDir {
    let (deploy, copy) = (repository().join("deploy/."), tempfile::tempdir().unwrap());
    run(Command::new("cp").arg("-R").arg(deploy).arg(copy.path())).await.ok();
    copy
}

/// What Kustomize makes of `folder`. A warning fails the test.
pub async fn kustomize(folder: &Path) -> String {
    let built = run(Command::new("kubectl").arg("kustomize").arg(folder)).await;
    assert_eq!(built.stderr, "", "Kustomize warns of {}", folder.display());
    built.ok()
}

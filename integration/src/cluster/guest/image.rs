//! The images that the guest's Pods run, each one layer in the format of `docker save`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::process::Command;

use super::disk::disk_folder;
use crate::process::{binary, run};

/// An image with a shell, `httpd`, `nc` and `wget`, and a page in `/www`.
pub const BUSYBOX: &str = "local/busybox:1";

/// Writes [`BUSYBOX`] and the sandbox image into `folder`.
pub(super) async fn write_basic_images(folder: &Path) {
    let root = busybox_root().await;
    archive(BUSYBOX, root.path(), &["sh"], &folder.join("busybox.tar")).await;
    let pause = ["sh", "-c", "trap exit TERM; sleep 99999999 & wait"];
    archive("local/pause:1", root.path(), &pause, &folder.join("pause.tar")).await;
}

/// Writes an image to `file` that adds `test-backend` to busybox, and returns its name.
pub async fn with_test_backend(file: &Path) -> &'static str {
    const NAME: &str = "local/test-backend:1";
    let root = busybox_root().await;
    add_program("test-backend", root.path()).await;
    archive(NAME, root.path(), &["test-backend"], file).await;
    NAME
}

/// Writes the content of [`BUSYBOX`] to `file`, under another name.
pub async fn write_busybox(name: &str, file: &Path) {
    archive(name, busybox_root().await.path(), &["sh"], file).await;
}

/// Writes the dev overlay's image to `file`, from this profile's binary.
pub async fn write_readyline(file: &Path) {
    let root = busybox_root().await;
    add_program("readyline", root.path()).await;
    for service in ["probe-planner", "revision-state", "backend-tracker"] {
        symlink("readyline", root.path().join("bin").join(service)).unwrap();
    }
    archive("docker.io/library/readyline:dev", root.path(), &["readyline"], file).await;
}

/// Copies one of the workspace's binaries, and the libraries that it needs, into `root`.
async fn add_program(name: &str, root: &Path) {
    let program = binary(name);
    run(Command::new("strip").arg("-o").arg(root.join("bin").join(name)).arg(&program)).await.ok();
    let libraries = run(Command::new("ldd").arg(&program)).await.ok();
    for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        let copy = root.join(library);
        fs::create_dir_all(copy.parent().expect("it is in a folder")).unwrap();
        fs::copy(Path::new("/").join(library), copy).unwrap();
    }
}

async fn busybox_root() -> TempDir {
    let (root, busybox) = (tempfile::tempdir().unwrap(), disk_folder().join("busybox"));
    // For a Pod that does not run as root.
    fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
    for folder in ["bin", "tmp", "www"] {
        fs::create_dir(root.path().join(folder)).unwrap();
    }
    fs::write(root.path().join("www/index.html"), crate::App::BODY).unwrap();
    fs::copy(&busybox, root.path().join("bin/busybox")).unwrap();
    for applet in ["sh", "sleep", "httpd", "nc", "wget", "test", "touch"] {
        symlink("busybox", root.path().join("bin").join(applet)).unwrap();
    }
    root
}

async fn archive(name: &str, root: &Path, command: &[&str], file: &Path) {
    let parts = tempfile::tempdir().unwrap();
    let layer = parts.path().join("layer.tar");
    run(Command::new("tar").arg("-cf").arg(&layer).arg("-C").arg(root).arg(".")).await.ok();
    let digest = format!("sha256:{:x}", Sha256::digest(fs::read(layer).unwrap()));
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        // At their usual pace, a debug build's retries would take all of the emulated CPU.
        "config": {"Env": ["PATH=/bin", "READYLINE_REFUSED_BUDGET=10"], "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    fs::write(parts.path().join("config.json"), config.to_string()).unwrap();
    fs::write(parts.path().join("manifest.json"), manifest.to_string()).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-cf").arg(file).args(["layer.tar", "config.json", "manifest.json"]);
    run(tar.current_dir(&parts)).await.ok();
}

//! The guest's root disk.

use std::path::PathBuf;

use crate::{cluster::network::is_inside, process::repository};

pub(super) fn disk_folder() -> PathBuf {
    repository().join("target/node")
}

/// Makes the guest's disk if there is none, which needs root and a Debian mirror. Call it before
/// entering a network of one's own.
pub fn build_disk() {
    if !is_inside() {
        let mut build =
            std::process::Command::new(repository().join("integration/node/build-disk"));
        assert!(
            build.arg(disk_folder()).status().expect("bash runs").success(),
            "no disk was made"
        );
    }
}

//! The Kustomize files of this folder, embedded so that `readyline install` needs no checkout.
//!
//! This crate serves Readyline's own binaries and makes no promise to other programs.

use std::{fs, io, path::Path};

use include_dir::{Dir, include_dir};

static COMPONENTS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/components");

/// Overlays are named one by one, since a user's own may lie beside them and hold secrets.
static FOLDERS: [(&str, &Dir<'_>); 4] = [
    ("base", &include_dir!("$CARGO_MANIFEST_DIR/base")),
    ("components", &COMPONENTS),
    ("overlays/dev", &include_dir!("$CARGO_MANIFEST_DIR/overlays/dev")),
    ("overlays/production", &include_dir!("$CARGO_MANIFEST_DIR/overlays/production")),
];

/// The names of the components.
pub fn components() -> impl Iterator<Item = &'static str> {
    COMPONENTS.dirs().filter_map(|folder| folder.path().to_str())
}

/// The text of a file of a component, such as `nudge/policy.yaml`.
pub fn component_file(path: &str) -> Option<&'static str> {
    COMPONENTS.get_file(path)?.contents_utf8()
}

/// Writes the files into `root`, laid out as they are here.
pub fn extract(root: &Path) -> io::Result<()> {
    FOLDERS.iter().try_for_each(|(name, folder)| {
        fs::create_dir_all(root.join(name))?;
        folder.extract(root.join(name))
    })
}

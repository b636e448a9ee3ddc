//! Has the crate built again when a manifest is added, which `include_dir!` cannot notice.

fn main() {
    for folder in ["base", "components", "overlays/dev", "overlays/production"] {
        println!("cargo:rerun-if-changed={folder}");
    }
}

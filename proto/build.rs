//! Generates the messages, clients, servers and proto3 JSON mapping, without protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 5] = [
    "readyline/v1/backend_tracker.proto",
    "readyline/v1/probe_paths.proto",
    "readyline/v1/probe_planner.proto",
    "readyline/v1/revision_state.proto",
    "readyline/v1/start_times.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=readyline");
    let descriptors = protox::compile(FILES, ["."])?;
    let encoded = descriptors.encode_to_vec();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), &encoded)?;

    tonic_prost_build::configure()
        .codec_path("crate::codec::Codec")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        // Ordered maps encode the same way every time, which stored options rely on.
        .btree_map(".")
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new()
        .register_descriptors(&encoded)?
        .btree_map(["."])
        .build(&[".readyline"])?;
    Ok(())
}

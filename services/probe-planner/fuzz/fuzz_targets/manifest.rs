//! Any bytes, as a manifest file. The file's length picks the cluster.
//!
//! They go through `plan`, `render` and `--fix`. It needs cargo-fuzz and a C++ compiler, and works
//! on stable Rust:
//!
//! ```sh
//! cd services/probe-planner
//! mkdir -p fuzz/corpus/manifest
//! cargo fuzz run -s none manifest fuzz/corpus/manifest ../../examples tests/field/cases \
//!     -- -max_total_time=600
//! ```

#![no_main]

use readyline_probe_planner::{Fixer, check, compile, file_text, render};
use readyline_proto::v1::{
    CompileRequest, ManifestFile, PlanOptions, RenderRequest, Severity, manifest_file::Source,
};

const FEATURES: [&str; 4] = [
    "multi-container-probing",
    "kubernetes.podspec-init-containers",
    "GRPCContainerProbeTLS",
    "H2CContainerProbe",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (version, features) = match bytes.len() % 4 {
        0 => ("1.15", &[][..]),
        1 => ("1.28", &[][..]),
        2 => ("1.34", &[][..]),
        _ => ("1.37", &FEATURES[..]),
    };
    let options = Some(PlanOptions {
        kubernetes_version: version.into(),
        features: features.iter().map(|&name| (name.into(), "enabled".into())).collect(),
        ..Default::default()
    });
    let files =
        vec![ManifestFile { name: "in".into(), source: Some(Source::Content(bytes.into())) }];
    let request = CompileRequest { files, options, ..Default::default() };
    let Ok(response) = compile(&request) else { return };
    for workload in &response.workloads {
        let has_error =
            workload.diagnostics.iter().any(|found| found.severity() == Severity::Error);
        assert_eq!(workload.deployable(), workload.plan.is_some());
        assert!(workload.deployable() || has_error);
    }
    if let Ok(checked) = check(&request, |_| bytes.len() % 8 < 4, || {}) {
        let found = checked.workloads.iter().flat_map(|workload| &workload.diagnostics);
        let fixable: Vec<_> = found.filter(|found| !found.edits.is_empty()).collect();
        Fixer::new(&file_text(&request.files[0])).apply(&fixable);
    }
    if let Ok(rendered) = render(&RenderRequest { files: request.files, options: request.options })
    {
        let deployable = response.workloads.iter().filter(|workload| workload.deployable());
        assert_eq!(rendered.pods_json.len(), deployable.count());
    }
});

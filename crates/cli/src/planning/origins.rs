//! Moves the findings in rendered output to the files that it was rendered from.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use readyline_probe_planner::{INPUT_BYTES, file_text};
use readyline_proto::v1::{CompileResponse, ManifestFile};

use super::{
    config::{absolute, relative},
    files::{STDIN_NAME, manifest_file, read_at_most},
    outline::Outline,
    renderers::{Rendering, Tool},
};

/// Returns the source files that findings now point at.
pub(super) fn trace(response: &mut CompileResponse, renderings: &[Rendering]) -> Vec<ManifestFile> {
    let mut sources: HashMap<PathBuf, Option<(ManifestFile, Outline)>> = HashMap::new();
    for workload in &mut response.workloads {
        let rendering = renderings.iter().find(|rendering| rendering.name == workload.file);
        if rendering.is_none() && workload.file != STDIN_NAME {
            continue;
        }
        let source = source_path(rendering, &workload.origin).and_then(|path| {
            let read = |path: &PathBuf| {
                let file = manifest_file(
                    path.display().to_string(),
                    read_at_most(path, INPUT_BYTES).ok()?,
                );
                let outline = Outline::of(&file_text(&file));
                Some((file, outline))
            };
            sources.entry(path).or_insert_with_key(read).as_ref()
        });
        let Some((file, outline)) = source else { continue };
        for found in &mut workload.diagnostics {
            (found.line, found.column) =
                outline.locate(&workload.kind, &workload.name, &found.container, &found.path);
            found.file.clone_from(&file.name);
            // Several overlays share a base, and the value at fault may be a patch's.
            if let Some(rendering) = rendering
                .filter(|own| renderings.len() > 1 || matches!(own.tool, Tool::Kustomize(_)))
            {
                found.message += &format!(" (in {})", rendering.name.trim_matches(['<', '>']));
            }
        }
        workload.line = outline.locate(&workload.kind, &workload.name, "", "kind").0;
        workload.file.clone_from(&file.name);
    }
    sources.into_values().flatten().map(|(file, _)| file).collect()
}

/// Moves what is still in rendered output to the top of its chart or kustomization, since a CI
/// system shows a finding only on a real file.
pub(super) fn to_main_files(response: &mut CompileResponse, renderings: &[Rendering]) {
    let of_workloads = response.workloads.iter_mut().flat_map(|workload| &mut workload.diagnostics);
    for found in response.diagnostics.iter_mut().chain(of_workloads) {
        if let Some(rendering) = renderings.iter().find(|rendering| rendering.name == found.file) {
            (found.file, found.line, found.column) =
                (rendering.main_file.display().to_string(), 1, 1);
        }
    }
}

/// The file that `origin` names, if it is here.
fn source_path(rendering: Option<&Rendering>, origin: &str) -> Option<PathBuf> {
    let here = env::current_dir().ok()?;
    // Helm begins with the chart's name, which need not be its folder's.
    let in_chart = origin.split_once('/').map(|(_, rest)| rest);
    let candidates: Vec<PathBuf> = match rendering {
        _ if origin.is_empty() => return None,
        Some(Rendering { tool: Tool::Kustomize(top), .. }) => {
            vec![relative(&absolute(top, Path::new(origin)), &here)]
        }
        Some(Rendering { tool: Tool::Helm, main_file, .. }) => {
            vec![main_file.with_file_name(in_chart?)]
        }
        // Piped output may come from anyone, so it can point only at manifests below this folder.
        None if origin.starts_with('/') || origin.contains("..") || !origin.ends_with("ml") => {
            return None;
        }
        None => vec![origin.into(), Path::new("charts").join(origin)],
    };
    candidates.into_iter().find(|path| path.is_file())
}

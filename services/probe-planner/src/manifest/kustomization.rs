//! What the kustomizations in some folders say about the files beside them.

use std::{
    collections::{HashMap, HashSet},
    path::{Component, Path, PathBuf},
};

use crate::document::{self, Node, Source};

/// The parts of a pod spec for which it matters whether a patch changes them.
const PATCHED_WORDS: [&str; 5] = ["Probe", "readinessProbe", "lifecycle", "GracePeriod", "ports"];
/// Stands for the name of every workload, in a patch whose target is a kind or a pattern.
const ANY_NAME: &str = "";

#[derive(Debug, Default)]
pub(super) struct Kustomizations {
    pub(super) folders: HashSet<PathBuf>,
    pub(super) components: HashSet<PathBuf>,
    /// Files and folders alike.
    pub(super) resources: HashSet<PathBuf>,
    pub(super) patch_files: HashSet<PathBuf>,
    pub(super) settings: HashSet<PathBuf>,
    /// The names that Kustomize replaces in `$(NAME)`.
    pub(super) variables: HashSet<String>,
    pub(super) patches: Patches,
}

/// Which of [`PATCHED_WORDS`] some patch mentions, by the name of the object that it is for.
#[derive(Debug, Default)]
pub(super) struct Patches(HashMap<String, HashSet<&'static str>>);

impl Patches {
    fn add(&mut self, text: &str, target: &Node<'_>) {
        let is_literal = |name: &&str| !name.contains(['*', '|', '(', '[']);
        let name =
            |name: &Node<'_>| name.as_str().filter(is_literal).unwrap_or(ANY_NAME).to_owned();
        let names: Vec<String> = match target.is_null() {
            true => document::read_all(text)
                .iter()
                .map(|patch| name(patch.at("metadata.name")))
                .collect(),
            false => vec![name(target.get("name"))],
        };
        let words: Vec<&str> =
            PATCHED_WORDS.into_iter().filter(|word| text.contains(word)).collect();
        for name in names.into_iter().filter(|_| !words.is_empty()) {
            self.0.entry(name).or_default().extend(&words);
        }
    }

    /// A patch may know the object by a name to which a base has added a prefix or a suffix.
    pub(super) fn touch(&self, name: &str, word: &str) -> bool {
        let is_for_it = |target: &str| target == ANY_NAME || target.contains(name);
        self.0.iter().any(|(target, words)| words.contains(word) && is_for_it(target))
    }
}

pub(super) fn is_kustomization(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    matches!(name, Some("kustomization.yaml" | "kustomization.yml" | "Kustomization"))
}

/// `path` without `.`, and without `..` where that can be undone.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            _ => tidy.push(part),
        }
    }
    tidy
}

impl Kustomizations {
    pub(super) fn read(sources_by_path: &HashMap<PathBuf, &Source<'_>>) -> Self {
        let mut all = Self::default();
        for (path, source) in sources_by_path.iter().filter(|(path, _)| is_kustomization(path)) {
            let folder = path.parent().unwrap_or(path);
            all.folders.insert(folder.to_owned());
            for root in document::read_all(&source.text) {
                all.add(folder, &root, sources_by_path);
            }
        }
        all
    }

    fn add(&mut self, folder: &Path, root: &Node<'_>, sources: &HashMap<PathBuf, &Source<'_>>) {
        let listed = |keys: &'static [&str]| keys.iter().flat_map(|key| root.get(key).items());
        // An entry is a path, or a mapping that has one. A generator's may be `KEY=PATH`.
        let path = |entry: &Node<'_>| {
            let written = entry.as_str().or(entry.get("path").as_str())?;
            Some(tidy(&folder.join(written.rsplit('=').next()?)))
        };
        if root.get("kind").as_str() == Some("Component") {
            self.components.insert(folder.to_owned());
        }
        self.resources.extend(listed(&["resources", "bases", "components"]).filter_map(path));
        let generated = listed(&["configMapGenerator", "secretGenerator"])
            .flat_map(|generator| generator.get("files").items());
        let settings = listed(&["configurations", "transformers", "generators", "replacements"]);
        self.settings.extend(settings.chain(generated).filter_map(path));
        self.variables
            .extend(listed(&["vars"]).filter_map(|v| Some(v.get("name").as_str()?.to_owned())));
        for patch in listed(&["patches", "patchesStrategicMerge", "patchesJson6902"]) {
            let file = path(patch).and_then(|path| sources.get_key_value(&path));
            self.patch_files.extend(file.map(|(path, _)| path.clone()));
            let inline = patch.get("patch").as_str().or(patch.as_str()).unwrap_or_default();
            self.patches.add(file.map_or(inline, |(_, source)| &source.text), patch.get("target"));
        }
    }
}

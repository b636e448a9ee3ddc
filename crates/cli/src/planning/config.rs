//! `.readyline.toml`: a repository's flags, so that every run there uses the same ones.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{self, Component, Path, PathBuf},
};

use anyhow::{Context, anyhow};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;

const NAME: &str = ".readyline.toml";

/// Each key is a flag's name. Paths count from the folder of the file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Config {
    pub(super) kubernetes_version: Option<String>,
    pub(super) kubelet_version: Option<String>,
    #[serde(alias = "feature")]
    pub(super) features: BTreeMap<String, String>,
    pub(super) ignore: Vec<String>,
    pub(super) enable: Vec<String>,
    pub(super) strict: bool,
    pub(super) exclude: Vec<String>,
    pub(super) baseline: Option<PathBuf>,
    pub(super) output: Option<super::PlanFormat>,
    #[serde(alias = "file")]
    pub(super) files: Vec<PathBuf>,
    pub(super) kustomize: Vec<PathBuf>,
    pub(super) chart: Vec<Chart>,
    /// Empty if there is no file.
    #[serde(skip)]
    pub(super) path: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { path = \"charts/shop\" }")]
pub(super) struct Chart {
    pub(super) path: PathBuf,
    #[serde(default)]
    pub(super) values: Vec<PathBuf>,
}

#[derive(Debug, Default, clap::Args)]
pub(super) struct ConfigFlags {
    /// The file of settings [default: the nearest .readyline.toml]
    #[arg(long, env = "READYLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Read no file of settings
    #[arg(long)]
    no_config: bool,

    /// Leave out the files that match this pattern, written as in .gitignore
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

impl ConfigFlags {
    /// The nearest file is looked for from `first_input` up, and then from the current folder up.
    pub(super) fn load(&self, first_input: Option<&PathBuf>) -> anyhow::Result<(Config, Excludes)> {
        let here = env::current_dir().context("cannot find the current folder")?;
        let nearest =
            || first_input.and_then(|input| find(&absolute(&here, input))).or_else(|| find(&here));
        let path = self.config.clone().or_else(|| nearest().map(|path| relative(&path, &here)));
        let config = match path.filter(|_| !self.no_config) {
            Some(path) => {
                Config::read(&path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => Config::default(),
        };
        let beside_config = absolute(&here, config.path.parent().unwrap_or(&here));
        let lists = [(&beside_config, &config.exclude), (&here, &self.exclude)];
        let mut excludes = Excludes { here: here.clone(), lists: Vec::new() };
        for (root, patterns) in lists.into_iter().filter(|(_, patterns)| !patterns.is_empty()) {
            let mut builder = GitignoreBuilder::new("");
            for pattern in patterns {
                builder.add_line(
                    None,
                    pattern
                        .strip_prefix('.')
                        .filter(|rest| rest.starts_with('/'))
                        .unwrap_or(pattern),
                )?;
            }
            excludes.lists.push((root.clone(), builder.build()?));
        }
        Ok((config, excludes))
    }
}

/// The search ends at the top of a Git repository.
fn find(start: &Path) -> Option<PathBuf> {
    for folder in start.ancestors() {
        if folder.join(NAME).is_file() {
            return Some(folder.join(NAME));
        } else if folder.join(".git").exists() {
            break;
        }
    }
    None
}

impl Config {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = fs::read(path)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            let before = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
            let hint = if error.message().contains("expected a string") {
                "; put it in quotes"
            } else {
                ""
            };
            anyhow!("line {}: {}{hint}", before.matches('\n').count() + 1, error.message())
        })?;
        let folder = path.parent().unwrap_or(path);
        let charts = config
            .chart
            .iter_mut()
            .flat_map(|chart| chart.values.iter_mut().chain([&mut chart.path]));
        for listed in
            (config.files.iter_mut().chain(&mut config.kustomize).chain(&mut config.baseline))
                .chain(charts)
        {
            *listed = folder.join(&listed);
        }
        Ok(Self { path: path.to_owned(), ..config })
    }
}

/// Patterns of files to leave out, each list with the folder that its patterns count from.
#[derive(Default)]
pub(super) struct Excludes {
    here: PathBuf,
    lists: Vec<(PathBuf, Gitignore)>,
}

impl Excludes {
    pub(super) fn has(&self, path: &Path, is_folder: bool) -> bool {
        path != Path::new("-")
            && self.lists.iter().any(|(root, patterns)| {
                let path = absolute(&self.here, path);
                let inner = path.strip_prefix(root).or(path.strip_prefix(path::MAIN_SEPARATOR_STR));
                inner.is_ok_and(|inner| {
                    patterns.matched_path_or_any_parents(inner, is_folder).is_ignore()
                })
            })
    }
}

/// `path` as seen from the absolute folder `here`, without `.` and `..`. Links are not followed.
pub(super) fn absolute(here: &Path, path: &Path) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in here.join(path).components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            _ => whole.push(part),
        }
    }
    whole
}

/// The way from the folder `from` to `path`, both absolute.
pub(super) fn relative(path: &Path, from: &Path) -> PathBuf {
    let shared = path.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).collect()
}

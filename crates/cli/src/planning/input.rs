//! Gathers the manifests that the flags and `.readyline.toml` name.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use readyline_proto::v1::{CompileRequest, CompileResponse, ManifestFile};

use super::{
    PlanFlags,
    config::{Chart, Config, ConfigFlags},
    files::Files,
    renderers::{self, Rendering},
};

/// A shorter run shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub(crate) struct Input {
    /// Manifests in YAML or JSON: files, folders, or - for standard input
    #[arg(short = 'f', long = "file", value_name = "FILE", num_args = 1..)]
    paths: Vec<PathBuf>,

    /// Folders to render with your kustomize, or else your kubectl
    #[arg(short = 'k', long, value_name = "DIR", num_args = 1..)]
    kustomize: Vec<PathBuf>,

    /// Folders of charts to render with your helm
    #[arg(long, value_name = "DIR", num_args = 1..)]
    chart: Vec<PathBuf>,

    /// A file of values for --chart. Of several, the last wins
    #[arg(long, value_name = "FILE", requires = "chart")]
    values: Vec<PathBuf>,

    #[command(flatten)]
    config: ConfigFlags,

    #[command(flatten)]
    flags: PlanFlags,
}

/// Manifests that have been read or rendered, and how to plan them.
pub(super) struct Loaded {
    pub(super) request: CompileRequest,
    found: HashSet<String>,
    pub(super) renderings: Vec<Rendering>,
    pub(super) strict: bool,
    pub(super) config: Config,
    started: Instant,
}

impl Input {
    pub(super) fn of_files(paths: &[PathBuf], flags: &PlanFlags) -> Self {
        let (paths, flags) = (paths.to_vec(), flags.clone());
        Self {
            paths,
            kustomize: Vec::new(),
            chart: Vec::new(),
            values: Vec::new(),
            config: ConfigFlags::default(),
            flags,
        }
    }

    pub(super) fn load(&self) -> anyhow::Result<Loaded> {
        let started = Instant::now();
        let first = self.paths.iter().chain(&self.kustomize).chain(&self.chart).next();
        let (config, excludes) = self.config.load(first)?;
        let (paths, overlays, charts) = match first {
            None => (&config.files, &config.kustomize, config.chart.clone()),
            Some(_) => {
                let chart =
                    |path: &PathBuf| Chart { path: path.clone(), values: self.values.clone() };
                (&self.paths, &self.kustomize, self.chart.iter().map(chart).collect())
            }
        };
        ensure!(
            paths.len() + overlays.len() + charts.len() > 0,
            "name the manifests with -f, -k or --chart, or in .readyline.toml; -f . checks this folder"
        );
        let options = self.flags.options(&config);
        let Files { mut files, found } = Files::read(paths, &excludes)?;
        let progress = Progress::new("Rendering", overlays.len() + charts.len(), started);
        let mut renderings = Vec::new();
        let charts = charts.iter().map(|chart| renderers::helm(chart, &options.kubernetes_version));
        for rendered in overlays.iter().map(|folder| renderers::kustomize(folder)).chain(charts) {
            let (rendering, file) = rendered?;
            renderings.push(rendering);
            // An overlay or a chart may well render to nothing.
            files.extend(
                Some(file)
                    .filter(|file| !readyline_probe_planner::file_text(file).trim().is_empty()),
            );
            progress.advance();
        }
        let request = CompileRequest { files, options: Some(options), include_models: false };
        Ok(Loaded {
            request,
            found,
            renderings,
            strict: self.flags.strict || config.strict,
            config,
            started,
        })
    }
}

impl Loaded {
    pub(super) fn check(&self) -> anyhow::Result<CompileResponse> {
        if self.request.files.is_empty() {
            return Ok(CompileResponse::default());
        }
        let progress = Progress::new("Checking", self.request.files.len(), self.started);
        match readyline_probe_planner::check(
            &self.request,
            |name| self.found.contains(name),
            || progress.advance(),
        ) {
            Err(error) if error.field().starts_with("options") && self.config.path.is_file() => {
                Err(error)
                    .with_context(|| format!("in the flags or in {}", self.config.path.display()))
            }
            checked => Ok(self.without_edits_to_output(checked?)),
        }
    }

    /// The planner knows rendered output by its origin, which a remote base lacks.
    fn without_edits_to_output(&self, mut response: CompileResponse) -> CompileResponse {
        let is_rendered =
            |file: &str| self.renderings.iter().any(|rendering| rendering.name == file);
        let rendered = response.workloads.iter_mut().filter(|workload| is_rendered(&workload.file));
        for found in rendered.flat_map(|workload| &mut workload.diagnostics) {
            if !std::mem::take(&mut found.edits).is_empty() {
                found.no_edit_reason = "this is rendered output; change its source".to_owned();
            }
        }
        response
    }

    /// Drops the files that were found in a folder and are not manifests, which a server and
    /// `render` would refuse.
    pub(super) fn only_manifests(mut self) -> anyhow::Result<(CompileRequest, bool)> {
        if !self.found.is_empty() {
            let skipped: HashSet<String> =
                self.check()?.skipped_files.into_iter().map(|skipped| skipped.file).collect();
            self.request.files.retain(|file: &ManifestFile| !skipped.contains(&file.name));
        }
        ensure!(
            !self.request.files.is_empty(),
            "the input holds no manifest; `readyline plan` says what it holds"
        );
        Ok((self.request, self.strict))
    }
}

/// A bar on a terminal's standard error. It appears once the run is long, and leaves no trace.
struct Progress {
    bar: ProgressBar,
    /// `None` where there is no terminal.
    started: Option<Instant>,
}

impl Progress {
    fn new(doing: &'static str, total: usize, started: Instant) -> Self {
        let style = ProgressStyle::with_template("{msg} {bar:30} {pos} of {len}");
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(doing)
            .with_finish(ProgressFinish::AndClear);
        Self { bar, started: io::stderr().is_terminal().then_some(started) }
    }

    fn advance(&self) {
        let Some(started) = self.started else { return };
        if self.bar.is_hidden() && started.elapsed() > QUIET_TIME {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(1);
    }
}

//! Renders overlays and charts with the user's own kustomize, kubectl and helm.
//!
//! None is run unless the user asks. Kustomize downloads a remote base, as it always does. Helm
//! gets the release name `release` and the `--kubernetes-version`, and fetches no dependency.

use std::{
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail, ensure};
use readyline_probe_planner::{INPUT_BYTES, Limit};
use readyline_proto::v1::ManifestFile;

use super::{
    config::{Chart, absolute, relative},
    files::manifest_file,
};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Of what a failed program says.
const COMPLAINT_BYTES: u64 = 4 << 10;

/// Where the output of a renderer came from.
pub(super) struct Rendering {
    /// The name of the output among the files.
    pub(super) name: String,
    pub(super) tool: Tool,
    /// The kustomization or `Chart.yaml`, which stands for an object whose own file is not known.
    pub(super) main_file: PathBuf,
}

pub(super) enum Tool {
    /// With the absolute folder that origins count from.
    Kustomize(PathBuf),
    Helm,
}

pub(super) fn kustomize(folder: &Path) -> anyhow::Result<(Rendering, ManifestFile)> {
    let main_file = KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| file.is_file());
    let main_file = main_file.with_context(|| {
        format!("{} is not a folder with a kustomization.yaml", folder.display())
    })?;
    // Kustomize names each object's file only if the topmost kustomization asks for that, so a
    // temporary one is put on top.
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let top = scratch.path().canonicalize()?;
    let resources = [relative(&folder.canonicalize()?, &top)];
    let kustomization =
        serde_json::json!({"resources": resources, "buildMetadata": ["originAnnotations"]});
    fs::write(top.join(KUSTOMIZATIONS[0]), kustomization.to_string())?;

    let name = format!("<kustomize {}>", folder.display());
    let output = run_kustomize(&top, folder)?;
    Ok((
        Rendering { name: name.clone(), tool: Tool::Kustomize(top), main_file },
        manifest_file(name, output),
    ))
}

/// What Kustomize makes of `folder`, which errors call `shown_as`.
pub(crate) fn run_kustomize(folder: &Path, shown_as: &Path) -> anyhow::Result<Vec<u8>> {
    let output = match run(Command::new("kustomize").arg("build").arg(folder), shown_as)? {
        None => run(Command::new("kubectl").arg("kustomize").arg(folder), shown_as)?,
        output => output,
    };
    output.context("this needs kustomize or kubectl, and neither is on the PATH")
}

pub(super) fn helm(
    chart: &Chart,
    kubernetes_version: &str,
) -> anyhow::Result<(Rendering, ManifestFile)> {
    let main_file = chart.path.join("Chart.yaml");
    // Helm would take any other word for the name of a chart to download.
    ensure!(main_file.is_file(), "{} holds no Chart.yaml", chart.path.display());
    let here = env::current_dir()?;
    let mut command = Command::new("helm");
    command.args(["template", "release"]).arg(absolute(&here, &chart.path));
    if !kubernetes_version.is_empty() {
        command.arg(format!("--kube-version={kubernetes_version}"));
    }
    let mut name = format!("<helm {}", chart.path.display());
    for values in &chart.values {
        command.arg("--values").arg(absolute(&here, values));
        name += &format!(" {}", values.display());
    }
    name.push('>');
    let output =
        run(&mut command, &chart.path)?.context("--chart needs helm, which is not on the PATH")?;
    Ok((Rendering { name: name.clone(), tool: Tool::Helm, main_file }, manifest_file(name, output)))
}

/// What `command` prints, or `None` if there is no such program.
fn run(command: &mut Command, folder: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    let program = command.get_program().display().to_string();
    let mut complaints = tempfile::tempfile()?;
    let mut child = match command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(complaints.try_clone()?)
        .spawn()
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        spawned => spawned.with_context(|| format!("cannot run {program}"))?,
    };
    let mut output = Vec::new();
    let read = child
        .stdout
        .take()
        .context("no pipe")?
        .take(INPUT_BYTES as u64 + 1)
        .read_to_end(&mut output);
    let status = child.wait()?;
    let failed = format!("{program} could not render {}", folder.display());
    if read? > INPUT_BYTES {
        return Err(Limit::InputBytes).context(failed);
    } else if !status.success() {
        let mut said = Vec::new();
        io::Seek::rewind(&mut complaints)?;
        complaints.take(COMPLAINT_BYTES).read_to_end(&mut said)?;
        bail!(
            "{failed} ({status}): {}",
            String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ")
        );
    }
    Ok(Some(output))
}

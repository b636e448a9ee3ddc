//! The speed and the limits of `readyline plan`, as a whole process.
//!
//! `cargo bench -p readyline --bench plan`, with kubectl on the PATH. Each figure is the best of
//! several runs, in CPU time, which a busy machine disturbs least. It fails if a target is missed.
//!
//! Half of the workloads are Deployments and half Knative Services, of about 800 bytes each as JSON
//! and 1,000 as YAML. kubectl gets three runs. On YAML, granit-parser alone takes over half of the
//! time, and nearly all that the target allows. saphyr-parser took 28% less on such a file, which
//! would not reach it either. The ratio to kubectl differs by half from one machine to another.
//!
//! docs/performance.md has the headline figures. These are the rest, on two shared cores of an AMD
//! EPYC, with kubectl 1.34.3:
//!
//! ```text
//! JSON, with every plan printed (-o json)      28,100 a CPU-second
//! 10,000 workloads against 1,000: time         6.6x
//! 10,000 workloads against 1,000: memory       4.3x, and 88 MiB at most
//! 10,000 files in folders, against one file    1.5x
//! refusing an alias bomb or deep nesting       0.04 s at most, in 1 GB of address space
//! refusing 100 MiB, or 60 MiB of tiny values   0.33 s at most, likewise
//! ```

use std::{
    fs::{self, File},
    io::{BufWriter, Read, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    time::Instant,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use wait4::Wait4;

const READYLINE: &str = env!("CARGO_BIN_EXE_readyline");
const WORKLOADS: usize = 10_000;
const RUNS: usize = 7;

#[derive(Clone, Copy)]
struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

fn main() -> anyhow::Result<ExitCode> {
    let scratch = tempfile::tempdir()?;
    let mut missed = false;
    let mut report = |what: &str, figure: String, target: &str, is_met: bool| {
        missed |= !is_met;
        println!("{what:44} {figure:32} {target:16} {}", if is_met { "" } else { "MISSED" });
    };
    let write = |name: &str, pieces: &mut dyn Iterator<Item = String>| {
        write(scratch.path().join(name), pieces)
    };

    let json = write("all.json", &mut (0..WORKLOADS).map(|n| format!("{}\n", workload(n))))?;
    let yaml = write("all.yaml", &mut (0..WORKLOADS).map(yaml_document))?;
    let tenth = write("tenth.yaml", &mut (0..WORKLOADS / 10).map(yaml_document))?;
    println!(
        "{WORKLOADS} workloads: {} bytes of JSON, {} of YAML",
        json.metadata()?.len(),
        yaml.metadata()?.len()
    );

    let rate = |cost: Cost| WORKLOADS as f64 / cost.cpu_seconds;
    let compiled = rate(plan(&json, "diagnostics")?);
    report(
        "JSON, read and compiled",
        format!("{compiled:.0} a CPU-second"),
        ">= 25000",
        compiled >= 25_000.0,
    );
    for format in ["json", "text"] {
        let printed = rate(plan(&json, format)?);
        report(
            &format!("JSON, also printed with -o {format}"),
            format!("{printed:.0} a CPU-second"),
            "",
            true,
        );
    }

    let mut kubectl = Command::new("kubectl");
    kubectl
        .args(["label", "--local", "a=b", "-o", "name", "-f"])
        .arg(&yaml)
        .env("KUBECONFIG", "/dev/null");
    let kubectl = best_of(3, &mut kubectl)?.cpu_seconds;
    for format in ["json", "text"] {
        let ours = plan(&yaml, format)?.cpu_seconds;
        let figure = format!("{:.1}x ({ours:.2} s, {kubectl:.2} s)", kubectl / ours);
        report(
            &format!("YAML with -o {format}, against kubectl label"),
            figure,
            ">= 7x",
            kubectl / ours >= 7.0,
        );
    }

    let (small, large) = (plan(&tenth, "json")?, plan(&yaml, "json")?);
    let (time, memory) = (large.cpu_seconds / small.cpu_seconds, large.peak_mib / small.peak_mib);
    report("Ten times the input: time", format!("{time:.1}x"), "<= 12x", time <= 12.0);
    report(
        "Ten times the input: memory",
        format!("{memory:.1}x ({:.0} MiB)", large.peak_mib),
        "<= 12x",
        memory <= 12.0,
    );

    let folder = scratch.path().join("folder");
    for number in 0..WORKLOADS {
        let team = folder.join(format!("team-{}", number / 20));
        fs::create_dir_all(&team)?;
        fs::write(team.join(format!("{number}.yaml")), yaml_document(number))?;
    }
    let (apart, together) =
        (plan(&folder, "diagnostics")?.cpu_seconds, plan(&yaml, "diagnostics")?.cpu_seconds);
    let figure = format!("{:.2}x ({apart:.2} s, {together:.2} s)", apart / together);
    report("A file for each workload, against one file", figure, "<= 2x", apart <= 2.0 * together);

    let repeated =
        |piece: &str, mib: usize| std::iter::repeat_n(piece.repeat(1024 / piece.len()), mib << 10);
    let opened = |start: &str, rest| [start.to_owned()].into_iter().chain(rest);
    let bomb = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    for (what, file) in [
        (
            "an alias bomb",
            write("bomb.yaml", &mut ["a0: &a0 x\n".to_owned()].into_iter().chain(bomb))?,
        ),
        ("deep YAML", write("deep.yaml", &mut repeated("[", 4))?),
        ("deep JSON", write("deep.json", &mut repeated("{\"a\":", 4))?),
        ("100 MiB", write("large.yaml", &mut repeated("a: b\n", 100))?),
        (
            "60 MiB of tiny JSON values",
            write("dense.json", &mut opened("{\"a\":[", repeated("0,", 60)))?,
        ),
        (
            "60 MiB of tiny YAML values",
            write("dense.yaml", &mut opened("a: [", repeated("0,", 60)))?,
        ),
    ] {
        let (seconds, cost) = refusal(&file)?;
        let figure =
            format!("{:.2} s ({seconds:.2} s wall), {:.0} MiB", cost.cpu_seconds, cost.peak_mib);
        report(&format!("Refusing {what}"), figure, "< 1 s, in 1 GB", cost.cpu_seconds < 1.0);
    }
    Ok(ExitCode::from(u8::from(missed)))
}

/// Deployments and Knative Services by turns, with what a production manifest usually has.
fn workload(number: usize) -> Value {
    let name = format!("service-{number}");
    let labels = json!({"app.kubernetes.io/name": name, "team": "payments"});
    let template = json!({
        "metadata": {"labels": labels},
        "spec": {"serviceAccountName": name, "containers": [{
            "name": "app",
            "image": format!("example.com/{name}:1.4.2"),
            "args": ["--port=8080", "--log-format=json"],
            "env": [{"name": "REGION", "value": "eu-west"}, {"name": "CACHE", "value": "cache:6379"}],
            "ports": [{"name": "http1", "containerPort": 8080}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 5},
            "livenessProbe": {"httpGet": {"path": "/alive", "port": 8080}, "failureThreshold": 6},
        }]},
    });
    let (version, kind, spec) = match number % 2 {
        0 => (
            "apps/v1",
            "Deployment",
            json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": template}),
        ),
        _ => ("serving.knative.dev/v1", "Service", json!({"template": template})),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

fn yaml_document(number: usize) -> String {
    format!("---\n{}", serde_saphyr::to_string(&workload(number)).expect("JSON is valid YAML"))
}

/// Writes piece by piece: a child's peak memory starts from that of this process.
fn write(path: PathBuf, mut pieces: impl Iterator<Item = String>) -> anyhow::Result<PathBuf> {
    let mut file = BufWriter::new(File::create(&path)?);
    pieces.try_for_each(|piece| file.write_all(piece.as_bytes()))?;
    file.flush()?;
    Ok(path)
}

fn plan(file: &Path, format: &str) -> anyhow::Result<Cost> {
    best_of(RUNS, Command::new(READYLINE).args(["plan", "--strict", "-o", format, "-f"]).arg(file))
}

fn best_of(runs: usize, command: &mut Command) -> anyhow::Result<Cost> {
    let mut best = Cost { cpu_seconds: f64::MAX, peak_mib: 0.0 };
    for _ in 0..runs {
        let (status, errors, cost) = run(command)?;
        ensure!(status == Some(0), "{command:?} failed: {errors}");
        best = if cost.cpu_seconds < best.cpu_seconds { cost } else { best };
    }
    Ok(best)
}

/// The wall time and the cost of refusing `file` with 1 GB of address space.
fn refusal(file: &Path) -> anyhow::Result<(f64, Cost)> {
    let capped = "ulimit -v 976562 && exec \"$0\" plan -f \"$1\"";
    let start = Instant::now();
    let (status, errors, cost) = run(Command::new("sh").args(["-c", capped, READYLINE]).arg(file))?;
    ensure!(
        status == Some(2) && errors.contains("the limit of"),
        "{file:?} gave {status:?}: {errors}"
    );
    Ok((start.elapsed().as_secs_f64(), cost))
}

fn run(command: &mut Command) -> anyhow::Result<(Option<i32>, String, Cost)> {
    let spawned = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let mut errors = String::new();
    child.stderr.take().context("no pipe")?.read_to_string(&mut errors)?;
    let ended = child.wait4()?;
    let cpu_seconds = (ended.rusage.utime + ended.rusage.stime).as_secs_f64();
    Ok((
        ended.status.code(),
        errors,
        Cost { cpu_seconds, peak_mib: ended.rusage.maxrss as f64 / f64::from(1 << 20) },
    ))
}

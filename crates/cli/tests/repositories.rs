//! `plan` in a repository: its settings, its baseline, `--fix`, and the user's own renderers.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

const WRONG: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
spec:
  selector: {matchLabels: {app: cart}}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: app # é
          image: cart
          ports: [{name: web, containerPort: 80}]
          readinessProbe:
            httpGet:
              port: nope
";

fn slow() -> String {
    WRONG.replace("nope", "web") + "            initialDelaySeconds: 60\n"
}

struct Repository(TempDir);

impl Repository {
    fn with(files: &[(&str, &str)]) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        fs::create_dir(repository.path(".git")).unwrap();
        files.iter().for_each(|(name, text)| repository.write(name, text));
        repository
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_readyline"));
        command
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path());
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// Asserts the exit status and what is said on either stream. Returns standard output.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32, said: &str) -> String {
        expect(&mut self.command(arguments), status, said)
    }
}

#[track_caller]
fn expect(command: &mut Command, status: i32, said: &str) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.code() == Some(status) && (stdout.contains(said) || stderr.contains(said)),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout
}

#[test]
fn folders_as_teams_keep_them_have_no_error() {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../services/probe-planner/tests/field/folders");
    let here = Repository::with(&[]);
    for folder in fs::read_dir(&folders).unwrap() {
        expect(here.command("plan -f").arg(folder.unwrap().path()), 0, "0 errors");
    }
    let skipped = "Skipped 3 files: 1 Kustomize patch, 2 of Kustomize settings.\n1 overlay not rendered. To check what it renders to:\n  readyline plan -k prod\n";
    expect(here.command("plan -f .").current_dir(folders.join("kustomize-patch")), 0, skipped);
    expect(here.command("render -f").arg(folders.join("kustomize-patch")), 0, "name: sedge");
    expect(
        here.command("plan -f . prod/patch.yaml").current_dir(folders.join("kustomize-patch")),
        1,
        "invalid-handler",
    );
}

#[test]
fn the_file_of_settings_holds_flags_excludes_and_silenced_codes() {
    let here = Repository::with(&[("apps/a.yaml", &slow()), ("apps/old/b.yaml", WRONG)]);
    here.run("plan", 2, "name the manifests");
    here.write(".readyline.toml", "\u{feff}files = [\"apps\"]\r\nexclude = [\"/apps/old\"]\r\nignore = [\"long-initial-delay\"]");
    here.run("plan", 0, "1 workload: 0 errors, 0 warnings, 0 notes.");
    expect(
        here.command("plan -f .").current_dir(here.path("apps")),
        0,
        "1 workload: 0 errors, 0 warnings, 0 notes.",
    );
    here.run("plan -f apps/old/b.yaml", 0, "apps/old/b.yaml is excluded");
    here.run("plan -f . --no-config", 1, "2 workloads: 1 error, 0 warnings, 1 note.");
    here.run("plan -f . --no-config --exclude b.*", 0, "1 workload");

    here.write(".readyline.toml", "kubernetes-version = \"1.2x\"");
    here.run("plan -f apps/a.yaml", 2, "in .readyline.toml: \"1.2x\" is not a Kubernetes version");
    here.run("plan -f apps/a.yaml --kubernetes-version 1.30", 0, "0 errors");
    here.write(".readyline.toml", "strict = true\nignroe = []");
    here.run("plan -f .", 2, "cannot read .readyline.toml: line 2: unknown field `ignroe`");
}

#[test]
fn a_baseline_fails_on_new_findings_alone() {
    let here = Repository::with(&[("a.yaml", WRONG)]);
    here.run("plan -f . --baseline known.json", 2, "--write-baseline makes one");
    here.write("broken.json", "<<<<<<< ours");
    here.run("plan -f a.yaml --write-baseline broken.json", 2, "delete it to begin anew");
    fs::remove_file(here.path("broken.json")).unwrap();
    here.run("plan -f . --write-baseline known.json", 0, "holds back 1 known finding");
    here.write(".readyline.toml", "baseline = \"known.json\"");

    let moved = format!(
        "# a\n{}",
        WRONG.replace("containers:\n", "containers:\n        - {name: first, image: a}\n")
    );
    fs::remove_file(here.path("a.yaml")).unwrap();
    here.write("apps/b.yaml", &moved);
    here.run("plan -f .", 0, "holds back 1 known finding");
    here.write("apps/c.yaml", &moved);
    here.run("plan -f .", 1, "1 error");
    here.write("apps/c.yaml", slow());
    here.write("apps/b.yaml", WRONG.replace("readiness", "liveness"));
    here.run("plan -f .", 1, "It lists 1 finding that no longer");

    // A run on one file leaves the entries of the others alone.
    here.run("plan -f . --write-baseline", 0, "wrote known.json");
    assert!(!here.run("plan -f apps/c.yaml", 0, "").contains("no longer"));
    here.write("apps/c.yaml", WRONG.replace("port:", "prot:"));
    here.run("plan -f apps/c.yaml --write-baseline", 0, "1 workload not deployable");
    here.run("plan -f .", 0, "holds back 3 known findings");

    here.write("broken.yaml", format!("{WRONG}a: ["));
    here.run("plan -f . --write-baseline", 2, "syntax-error");
}

#[test]
fn a_fix_keeps_the_files_encoding_line_ends_and_permissions() {
    let utf16 = |text: &str| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        utf16,
    ];
    for encoded in encodings {
        let here = Repository::with(&[]);
        here.write(".real/a.yaml", encoded(&slow()));
        fs::set_permissions(here.path(".real/a.yaml"), PermissionsExt::from_mode(0o640)).unwrap();
        symlink(".real/a.yaml", here.path("a.yaml")).unwrap();

        let diff = here.run("plan -f . --diff", 1, "--fix would fix 1 finding in 1 file.");
        assert!(
            diff.starts_with("--- a/a.yaml\n+++ b/a.yaml\n")
                && diff.contains("\n-            initialDelaySeconds: 60"),
            "{diff}"
        );
        assert_eq!(fs::read(here.path("a.yaml")).unwrap(), encoded(&slow()));
        here.run("plan -f . --fix", 0, "Fixed 1 finding in 1 file.");
        assert_eq!(
            fs::read(here.path(".real/a.yaml")).unwrap(),
            encoded(&WRONG.replace("nope", "web"))
        );
        assert_eq!(fs::metadata(here.path("a.yaml")).unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(here.run("plan -f . --diff", 0, "would fix 0 findings"), "");
    }
}

#[test]
fn what_cannot_be_written_back_is_left_alone_with_a_reason() {
    let here = Repository::with(&[("a.yaml", &slow())]);
    expect(
        here.command("plan -f - --fix").stdin(fs::File::open(here.path("a.yaml")).unwrap()),
        0,
        "standard input",
    );
    let latin1: Vec<u8> = slow().chars().map(|character| character as u8).collect();
    here.write("a.yaml", &latin1);
    here.run("plan -f a.yaml --fix", 0, "not valid UTF-8");
    assert_eq!(fs::read(here.path("a.yaml")).unwrap(), latin1);
}

#[test]
fn edits_are_in_json_and_in_sarif() {
    let here = Repository::with(&[("a.yaml", &slow())]);
    let json_of = |format| {
        serde_json::from_str::<Value>(&here.run(&format!("plan -f a.yaml -o {format}"), 0, ""))
            .unwrap()
    };
    let edits = json!([{"kind": "EDIT_KIND_REMOVE", "pointer": "/spec/template/spec/containers/0/readinessProbe/initialDelaySeconds"}]);
    assert_eq!(json_of("json")["workloads"][0]["diagnostics"][0]["edits"], edits);
    let fix = json_of("sarif")["runs"][0]["results"][0]["fixes"][0].take();
    let region = json!({"startLine": 17, "startColumn": 24, "endLine": 18, "endColumn": 36});
    assert_eq!(
        fix["artifactChanges"][0]["replacements"],
        json!([{"deletedRegion": region, "insertedContent": {"text": ""}}])
    );
    assert_eq!(fix["properties"]["edits"], edits);
}

fn overlay_and_chart() -> Repository {
    let template = WRONG
        .replace("name: cart", "name: {{ .Release.Name }}")
        .replace("name: app", "name: {{ .Chart.Name }}")
        .replace(
            "          readinessProbe",
            "          {{- if .Values.port }}\n          readinessProbe",
        )
        .replace(
            "nope",
            "{{ .Values.port }}\n            initialDelaySeconds: 60\n          {{- end }}",
        );
    Repository::with(&[
        ("base/kustomization.yaml", "resources: [all.yaml]"),
        ("base/all.yaml", &format!("{}---\n{WRONG}", slow().replace("name: cart", "name: other"))),
        ("prod/kustomization.yaml", "resources: [../base]\nnamePrefix: prod-"),
        ("folder/Chart.yaml", "{apiVersion: v2, name: cart, version: 1.0.0}"),
        ("folder/values.yaml", "port: web"),
        ("folder/templates/app.yaml", &template),
        ("wrong.yaml", "port: nope"),
    ])
}

#[test]
fn a_missing_renderer_is_named_and_none_is_run_unasked() {
    let here = overlay_and_chart();
    expect(here.command("plan -k prod").env("PATH", "/nowhere"), 2, "needs kustomize or kubectl");
    expect(here.command("plan --chart folder").env("PATH", "/nowhere"), 2, "needs helm");
    expect(
        here.command("plan -f folder").env("PATH", "/nowhere"),
        0,
        "readyline plan --chart folder\n",
    );
    here.run("plan --chart some/remote-chart", 2, "holds no Chart.yaml");
}

#[test]
#[ignore = "needs kubectl on PATH"]
fn an_overlays_findings_point_at_its_base() {
    let here = overlay_and_chart();
    here.run(
        "plan -k prod -o github",
        1,
        "::error file=base/all.yaml,line=36,col=15,title=unknown-port-name::",
    );
    here.run("plan -k prod base", 1, "never becomes ready (in kustomize prod)");
    here.run("plan -k prod --diff", 0, "this is rendered output");
    here.write("prod/kustomization.yaml", "resources: [../gone]");
    here.run("plan -k prod", 2, "could not render prod");
}

#[test]
#[ignore = "needs helm on PATH"]
fn a_charts_findings_point_at_its_template() {
    let here = overlay_and_chart();
    here.run("plan --chart folder --fix", 0, "this is rendered output");
    here.run(
        "plan --chart folder --values wrong.yaml -o github",
        1,
        "::error file=folder/templates/app.yaml,line=18,col=15,",
    );
    here.write(".readyline.toml", "[[chart]]\npath = \"folder\"\nvalues = [\"wrong.yaml\"]");
    here.run("plan", 1, "port: {{ .Values.port }}");
}

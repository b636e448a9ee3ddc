//! `plan`, `render` and `explain`, as a user runs them.

use std::{
    fs,
    io::{Seek, Write},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FLAGS: &str = "--kubernetes-version 1.37 --feature multi-container-probing=enabled,GRPCContainerProbeTLS=enabled";

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

/// The command, with `input` on standard input and the repository as its folder.
fn command(arguments: &str, input: &str) -> Command {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_readyline"));
    command.args(arguments.split_whitespace()).env_clear().current_dir(ROOT).stdin(stdin);
    command
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn run(arguments: &str, input: &str) -> Outcome {
    finish(&mut command(arguments, input))
}

fn json_of(arguments: &str, input: &str) -> Value {
    serde_json::from_str(&run(arguments, input).stdout).unwrap()
}

/// A Pod whose readiness probe, on line 9, has these entries.
fn pod(probe: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: cart\nspec:\n  containers:\n    - name: app\n      \
         ports: [{{containerPort: 80}}]\n      readinessProbe: {{{probe}}}\n"
    )
}

#[test]
fn every_example_plans_without_a_warning() {
    let examples = fs::read_dir(Path::new(ROOT).join("examples")).unwrap();
    let examples = examples.map(|entry| entry.unwrap().path());
    let mut command = command(&format!("plan --strict {FLAGS} -f"), "");
    let outcome =
        finish(command.args(examples.filter(|path| path.extension() == Some("yaml".as_ref()))));
    assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
}

#[test]
fn the_manual_shows_what_the_commands_print() {
    let manual = |page: &str| fs::read_to_string(Path::new(ROOT).join("docs").join(page)).unwrap();
    assert!(
        manual("diagnostics.md") == run("explain --markdown", "").stdout,
        "run: readyline explain --markdown > docs/diagnostics.md"
    );
    for page in ["planning.md", "repositories.md", "fixing.md"].map(manual) {
        let sample = page.split("```console\n$ readyline ").nth(1).unwrap();
        let (arguments, shown) = sample.split("```").next().unwrap().split_once('\n').unwrap();
        assert_eq!(shown, run(arguments, "").stdout, "{arguments}");
    }
}

#[test]
fn the_exit_status_tells_the_verdict() {
    let warned = pod("httpGet: {port: 80}, timeoutSeconds: 20");
    for (arguments, input, status, said) in [
        ("plan -f -", &*warned, 0, "warning[timeout-longer-than-period]"),
        ("plan -f - --strict", &warned, 1, "1 warning"),
        ("plan -f - --strict --ignore timeout-longer-than-period", &warned, 0, "0 warnings"),
        ("plan -f -", &pod("tcpSocket: {port: web}"), 1, "error[unknown-port-name]"),
        ("plan -f -", &pod("period: 5"), 1, "Not deployable"),
        ("render -f -", &pod("period: 5"), 1, "did you mean \"periodSeconds\"?"),
        ("plan -f -", "apiVersion: v1\nkind: ConfigMap", 0, "Skipped 1 other object"),
        ("plan -f -", "", 2, "the file is empty"),
        ("plan -f -", &format!("a: [\n---\n{warned}"), 2, "Pod default/cart"),
        ("plan -f missing.yaml", "", 2, "cannot read missing.yaml"),
        ("plan -f proto/readyline", "", 2, "holds no .yaml"),
        ("plan -f - --kubernetes-version new", &warned, 2, "not a Kubernetes version"),
        ("plan -f - --feature multi-container", &warned, 2, "expected NAME=enabled"),
        ("plan -f examples/grpc-etcd.yaml --kubernetes-version 1.23", "", 1, "1.24 or later"),
        ("explain host-is-node", "", 0, "--ignore host-is-node"),
        ("explain host-is-nod", "", 2, "did you mean host-is-node?"),
    ] {
        let outcome = run(arguments, input);
        let all = outcome.stdout + &outcome.stderr;
        assert_eq!(outcome.status, status, "{arguments}: {all}");
        assert!(all.contains(said), "{arguments}: {all}");
    }
}

#[test]
fn a_diagnostic_is_shown_in_each_format() {
    let wrong = pod("tcpSocket: {port: web}");
    let text = run("plan -f - -o diagnostics", &wrong).stdout;
    let shown = " --> <stdin>:9:36\n  |\n9 |       readinessProbe: {tcpSocket: {port: web}}\n  |                                    ^^^^\n";
    assert!(text.contains(shown), "{text}");

    let found = &json_of("plan -f - -o json", &wrong)["workloads"][0]["diagnostics"][0];
    assert_eq!((&found["severity"], &found["line"]), (&json!("SEVERITY_ERROR"), &json!(9)));
    let annotation = run("plan -f - -o github", &wrong).stdout;
    assert!(annotation.starts_with("::error file=<stdin>,line=9,col=36,title=unknown-port-name::"));

    let sarif = &json_of("plan -f - -o sarif", &wrong)["runs"][0];
    let result = &sarif["results"][0];
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "%3Cstdin%3E"}, "region": {"startLine": 9, "startColumn": 36}})
    );
    assert!(
        sarif["tool"]["driver"]["rules"]
            .as_array()
            .unwrap()
            .iter()
            .any(|rule| rule["id"] == result["ruleId"])
    );
}

#[test]
fn a_snippet_shows_no_value_of_a_header_or_a_variable() {
    let header = |value: &str| {
        pod(&format!("httpGet: {{httpHeaders: [{{name: A, value: {value}}}], port: nope}}"))
    };
    let json = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{
        "env": [{"name": "A", "value": "\"}, S3CRET"}], "livenessProbe": {"tcpSocket": {"port": "nope"}}, "name": "a",
    }]}});
    let block = pod("").replace("{}", "\n        httpGet:\n          port: 80\n          httpHeaders:\n          - name: A\n            value: $(A), S3CRET");
    for (input, shown) in [
        (header("Bearer S3CRET"), "value: *************}], port: nope"),
        (header("'é'', S3CRET'"), "value: *************}], port: nope"),
        (header(&"S3CRET".repeat(50)), "***}], port: nope"),
        (header("[a, S3CRET]"), "value: ***********}]"),
        (json.to_string(), "*}],\"livenessProbe\""),
        (block, "value: ************\n"),
    ] {
        let outcome = run("plan -f - -o diagnostics", &input);
        let all = outcome.stdout + &outcome.stderr;
        assert!(all.contains(shown) && !all.contains("S3CRET"), "{all}");
    }
    let text = run("plan -f - -o diagnostics", &header("é")).stdout;
    let column = |mark| text.lines().find_map(|line| line.find(mark));
    assert_eq!(column("^^^^").unwrap(), column("port: nope").unwrap(), "{text}");
}

#[test]
fn a_folder_is_read_with_all_that_is_below_it() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.yaml", "deep/b.YML", ".git/c.yaml", "notes.txt"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, pod("tcpSocket: {port: 80}")).unwrap();
    }
    let outcome =
        finish(command("plan -f", "").arg(folder.path()).arg(folder.path().join("a.yaml")));
    assert!(outcome.stdout.contains("2 workloads: 0 errors"), "{}", outcome.stdout);
}

#[test]
fn rendered_yaml_reads_back_as_the_same_pods() {
    let odd = pod(r#"exec: {command: ["no", "010", "", "a: b", "x\ny", "é\e", "-", "~"]}"#);
    let arguments = format!("render {FLAGS} -f - examples/probe-lifetimes.yaml");
    let direct = json_of(&format!("{arguments} -o json"), &odd);
    assert_eq!((&direct["kind"], direct["items"].as_array().unwrap().len()), (&json!("List"), 2));
    assert_eq!(json_of("render -f - -o json", &run(&arguments, &odd).stdout), direct);
}

#[test]
fn a_manifest_cannot_drive_the_terminal_or_the_runner() {
    let hostile = r#""\e[2J\x9b\u202e\n::error::a ##[error]b""#;
    let probe = format!("httpGet: {{port: 80, path: {hostile}, host: {hostile}}}");
    let inputs = [
        pod(&probe),
        pod(&format!("{hostile}: 1")),
        pod("").replace("cart", hostile),
        pod(&probe.replace("\\u202e", "\u{202e}")),
    ];
    let formats = ["text", "json", "sarif", "github"].map(|format| format!("plan -o {format}"));
    for input in &inputs {
        for verb in formats.iter().map(String::as_str).chain(["render", "render -o json"]) {
            let outcome =
                finish(command(&format!("{verb} -f -"), input).env("CLICOLOR_FORCE", "1"));
            let all = outcome.stdout + &outcome.stderr;
            assert!(all.contains("2J"), "{verb}: {all}");
            for active in ["\u{1b}[2J", "\u{9b}", "\u{202e}", "##["] {
                assert!(!all.contains(active), "{verb}: {all}");
            }
            assert!(
                !all.lines().any(|line| line.trim_start().starts_with("::error::")),
                "{verb}: {all}"
            );
        }
    }
}

#[test]
fn colour_is_used_only_where_it_is_wanted() {
    let is_coloured = |variables: &[&str]| {
        let mut command = command("plan -f examples/hello.yaml", "");
        finish(command.envs(variables.iter().map(|name| (name, "1")))).stdout.contains('\u{1b}')
    };
    assert!(!is_coloured(&[]));
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_verdict() {
    for format in ["text", "json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = finish(
            command(&format!("plan -f - -o {format}"), &pod("")).stdout(Stdio::from(writer)),
        );
        assert_eq!((outcome.status, &*outcome.stderr), (1, ""));
    }
}

#[test]
fn the_pre_commit_hook_passes_over_yaml_that_is_not_a_manifest() {
    let hooks = fs::read_to_string(Path::new(ROOT).join(".pre-commit-hooks.yaml")).unwrap();
    let entry = hooks.lines().find_map(|line| line.strip_prefix("  entry: readyline ")).unwrap();
    let status = |input: &str| run(&format!("{entry} -f -"), input).status;
    assert_eq!(["replicas: 3", "", "name: {{ .Values.name }}"].map(status), [0; 3]);
    assert_eq!(status(&pod("tcpSocket: {port: web}")), 1);
}

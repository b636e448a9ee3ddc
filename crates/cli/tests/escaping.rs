//! No command sends a user's control characters to the terminal. `plan` and `render` are tested
//! with manifests in `planning.rs`.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

/// CSI, DEL, a right-to-left override, a right-to-left mark, and a workflow command.
const CONTROLS: &str = "x\u{9b}2J\u{7f}\u{202e}\u{200f}##[y";
const AS_TEXT: &str = r"x\u{9b}2J\u{7f}\u{202e}\u{200f}##\[y";

fn readyline(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_readyline"));
    command.args(arguments.split(' ').map(|word| word.replace("CONTROLS", CONTROLS)));
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn assert_escaped(printed: &str) {
    let raw = ["\u{1b}[2J", "\u{9b}", "\u{7f}", "\u{202e}", "\u{200f}", "##["];
    assert!(!raw.iter().any(|raw| printed.contains(raw)), "{printed:?}");
}

/// Standard output and standard error, both checked.
#[track_caller]
fn printed(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_escaped(&printed.concat());
    printed
}

/// Whether some string in the JSON document has [`CONTROLS`] once it is parsed.
fn parses_to_controls(json: &str) -> bool {
    serde_json::from_str::<Value>(json).unwrap().to_string().contains(CONTROLS)
}

/// A command that runs until it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The first line that has `wanted`. It and those before it are checked.
fn line_with(stream: &mut impl Read, wanted: &str) -> String {
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    let line = lines.find(|line| {
        assert_escaped(line);
        line.contains(wanted)
    });
    line.unwrap_or_else(|| panic!("the output ended without {wanted:?}"))
}

#[test]
fn commands_that_call_a_server_escape_what_it_says() {
    // Bound and never listening, so that the probe is refused and the port stays ours.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = closed.local_addr().unwrap().port();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "cart"}, "spec": {
        "containers": [{
            "name": "app",
            "ports": [{"containerPort": port}],
            "readinessProbe": {"grpc": {"port": port, "service": CONTROLS}},
        }],
    }});
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("pod.json"),
        readyline_serve::escape::json(&pod.to_string()).as_bytes(),
    )
    .unwrap();

    let mut up = readyline("up --listen 127.0.0.1:0 -f pod.json --backend 127.0.0.1 -o json");
    let mut up = Running(up.current_dir(&folder).spawn().unwrap());
    let listening = line_with(up.0.stderr.as_mut().unwrap(), "listening on ");
    assert!(parses_to_controls(&line_with(up.0.stdout.as_mut().unwrap(), "2J")));
    let client = |arguments: &str| {
        let mut command = readyline(arguments);
        command.env("READYLINE_SERVER", listening.rsplit(' ').next().unwrap()).current_dir(&folder);
        command
    };
    let first_change = |arguments| {
        let mut watch = Running(client(arguments).spawn().unwrap());
        line_with(watch.0.stdout.as_mut().unwrap(), "2J")
    };
    assert!(parses_to_controls(&first_change("watch -o json")));
    assert!(first_change("watch").contains(AS_TEXT));

    let instance = "x\u{202e}\u{200f}y";
    for command in ["apply -f pod.json", "revisions", "why default/cart"] {
        let [json, _] = printed(&mut client(&format!("{command} -o json")));
        assert!(parses_to_controls(&json), "{command}: {json}");
    }
    for (command, shown) in [
        ("why default/cart", AS_TEXT),
        ("wait default/cart --timeout 2s", "is not routable"),
        ("apply -f pod.json", "already stored"),
        ("revisions", "default/cart"),
        ("revisions delete default/cart CONTROLS", "error: "),
        ("status", "default/cart"),
        ("status -o json", "default/cart"),
        ("history", "no Pods"),
        ("history -o json", "{}"),
        ("backend report default/cart 127.0.0.1 CONTROLS passed", "error: gate"),
        ("backend add default/cart 127.0.0.1 --revision CONTROLS", "error: "),
        (&format!("backend add default/cart 127.0.0.1 --instance {instance} -o json"), r"x\u202e"),
        ("backend list", r"x\u{202e}"),
        ("backend list -o json", r"x\u202e"),
        ("backend remove default/cart 127.0.0.1", "removed"),
    ] {
        let all = printed(&mut client(command)).concat();
        assert!(all.contains(shown), "{command}: {all}");
    }
}

#[test]
fn a_bootstrap_file_is_escaped_and_means_the_same() {
    for command in ["xds-bootstrap --node-id CONTROLS", "xds-bootstrap --envoy --node-id CONTROLS"]
    {
        assert!(parses_to_controls(&printed(&mut readyline(command))[0]), "{command}");
    }
}

#[test]
fn a_wrong_argument_is_repeated_with_escapes() {
    for command in [
        "CONTROLS",
        "--CONTROLS",
        "explain CONTROLS",
        "completions CONTROLS",
        "demo CONTROLS",
        "plan -f CONTROLS",
        "plan -f - -o CONTROLS",
        "render -f CONTROLS",
        "apply -f CONTROLS",
        "up -f CONTROLS",
        "up --declared-cidrs 10.0.0.0/8,CONTROLS",
        "watch CONTROLS",
        "wait a/b --timeout CONTROLS",
        "why --CONTROLS",
        "status -n CONTROLS",
        "history CONTROLS",
        "revisions CONTROLS",
        "backend add a/b CONTROLS",
        "xds-bootstrap --server CONTROLS",
    ] {
        let [_, said] = printed(&mut readyline(command));
        assert!(said.starts_with("error: ") && said.contains(AS_TEXT), "{command}: {said}");
    }
    for argument in ["\u{1b}[2J\nerror: forged", "--\u{1b}[2J\nerror: forged"] {
        let [_, said] = printed(readyline("why").arg(argument).env("CLICOLOR_FORCE", "1"));
        assert!(said.contains(r"\u{1b}[2J\nerror: forged") && !said.contains("\nerror"), "{said}");
    }
}

#[test]
fn a_variable_is_repeated_with_escapes() {
    for (command, status) in [("status", 2), ("status --help", 0)] {
        let mut command = readyline(command);
        assert!(printed(command.env("READYLINE_OUTPUT", CONTROLS)).concat().contains(AS_TEXT));
        assert_eq!(command.output().unwrap().status.code(), Some(status));
    }
}

#[test]
fn each_server_escapes_a_wrong_argument_and_its_last_error() {
    use std::os::unix::process::CommandExt;

    for server in ["probe-planner", "revision-state", "backend-tracker"] {
        for flags in ["CONTROLS", "--listen 127.0.0.1:0 --tls-cert CONTROLS --tls-key CONTROLS"] {
            let [_, said] = printed(readyline(flags).arg0(server));
            assert!(said.contains(AS_TEXT), "{server} {flags}: {said}");
        }
    }
}

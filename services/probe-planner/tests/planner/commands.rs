//! Mistakes in commands, in every probe and hook.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use crate::support::*;

fn probes(commands: &[&str]) -> Vec<String> {
    let probe =
        |command| everywhere(WEB, &format!("exec: {{command: {command}}}, timeoutSeconds: 9"));
    commands.iter().flat_map(probe).collect()
}

fn hooks(commands: &[&str]) -> Vec<String> {
    commands
        .iter()
        .flat_map(|command| in_hooks(WEB, &format!("exec: {{command: {command}}}")))
        .collect()
}

#[track_caller]
fn in_commands(code: &str, wrong: &[&str], right: &[&str]) {
    tells_apart(
        code,
        "",
        &[probes(wrong), hooks(wrong)].concat(),
        &[probes(right), hooks(right)].concat(),
    );
}

#[track_caller]
fn in_scripts(code: &str, wrong: &[&str], right: &[&str]) {
    let commands = |scripts: &[&str]| -> Vec<String> {
        scripts.iter().map(|script| json!(["bash", "-ec", script]).to_string()).collect()
    };
    let (wrong, right) = (commands(wrong), commands(right));
    in_commands(
        code,
        &Vec::from_iter(wrong.iter().map(String::as_str)),
        &Vec::from_iter(right.iter().map(String::as_str)),
    );
}

#[test]
fn a_whole_line_in_one_item() {
    in_commands(
        "command-in-one-item",
        &[
            "['test -e /up']",
            "['/bin/cat tmp/up']",
            "['sh -c', 'a; b']",
            "['a | b']",
            "[sh, '-c check now']",
            "[sh, 'test -f /up']",
        ],
        &[
            "[grep, 'a b', /up]",
            "['/opt/my app/check']",
            "['./my app/check']",
            r"['C:\Program Files\check.exe']",
            "[sh, /check.sh, 'a b']",
        ],
    );
}

#[test]
fn an_operator_with_no_shell() {
    in_commands(
        "operator-without-shell",
        &[
            "[ps, '|', grep, app]",
            "[test, -f, a, '&&', b]",
            "[ps, '|grep', bash]",
            "[sh, /check.sh, '|', grep, a]",
            "[check, '>', /dev/null]",
        ],
        &["[grep, -E, 'a|b', /up]", "[find, /, -exec, ls, ';']", "[sh, -c, 'ps | grep app']"],
    );
}

#[test]
fn a_script_split_into_items() {
    in_commands(
        "script-split-into-items",
        &[
            "[sh, -c, test, -f, /up]",
            "[bash, -eo, pipefail, -c, cli, ping]",
            "[sh, -c, 'sleep 1', 'nginx -s quit']",
            "[timeout, '1', sh, -c, ls, /up]",
        ],
        &[
            "[sh, -c, 'check \"$1\"', sh, /up]",
            "[bash, -c, -e, 'check now']",
            "[bash, -c, --, 'check now']",
            "[sh, -c, 'check now', --]",
            "[su, -s, /bin/sh, -c, /check.sh, postgres]",
        ],
    );
}

#[test]
fn syntax_errors() {
    in_scripts(
        "shell-syntax",
        &[
            "a &; b",
            "if a; then b",
            "echo it's",
            "a &&",
            "a\n&& b",
            "for a in b; c; done",
            "a $(b",
            "{ a }",
        ],
        &[
            "a # it's",
            "for ((;;)); do a; done",
            "[[ $a =~ ^(b|c)$ ]]",
            "x=$(case $a in b) c;; esac)",
            "f() { a; }; f",
            "a <(b) <<<c",
            "cat <<E\nit's\nE",
            "(( a > 1 )) && echo $(( a + 1 ))",
            "a=(b c); echo \"${a[@]}\" \"$(d \"e f\")\"",
            "a \\",
        ],
    );
}

#[test]
fn commands_after_exec() {
    in_scripts(
        "command-after-exec",
        &["exec a; b", "exec a && b", "if c; then exec a\nb; fi"],
        &[
            "exec 2>&1; a; exec b",
            "c && exec a; b",
            "if c; then exec a; fi; b",
            "(exec a); b",
            "exec a | b",
            "exec {a}<>/dev/tcp/a/1; b",
            "exec a; exit 1",
            "exec 3<>/dev/tcp/a/1; b",
        ],
    );
}

#[test]
fn curl_that_ignores_the_status() {
    let wrong = [
        "[curl, -s, 'http://a/fail']",
        "[sh, -c, 'curl -so /dev/null a || exit 1']",
        "[sh, -c, 'curl -w %{http_code} -Hfoo a >/dev/null']",
        "[timeout, '2', /usr/bin/curl, a]",
    ];
    let right = [
        "[curl, -sSfL, a]",
        "[curl, --fail-with-body, a]",
        "[sh, -c, 'curl a | grep ok']",
        "[sh, -c, '[ \"$(curl a)\" = ok ]']",
        "[sh, -c, 'curl -o /tmp/a a; grep ok /tmp/a']",
        "[sh, -c, 'curl a > /tmp/a && grep ok /tmp/a']",
        "[sh, -c, 'curl $CURL_OPTS a']",
        "[sh, -c, 'curl a &> /tmp/a; grep ok /tmp/a']",
        "[sh, -c, 'until curl a; do :; done; curl -f a']",
    ];
    tells_apart(
        "curl-ignores-status",
        "",
        &probes(&wrong),
        &[probes(&right), hooks(&wrong)].concat(),
    );
}

#[test]
fn a_shell_in_an_image_without_one() {
    let running = |image: &str, command: &str| {
        let (entries, handler) =
            (format!("{WEB}, image: '{image}'"), format!("exec: {{command: [{command}]}}"));
        [everywhere(&entries, &handler), in_hooks(&entries, &handler)].concat()
    };
    let wrong =
        [running("a/distroless/base", "/bin/sh, -c, a"), running("a:8-chiseled", "cat, /up")];
    let right = [
        running("a/distroless/base:debug", "sh, -c, a"),
        running("a:1-distroless", "/app, check"),
        running("a:1", "sh, -c, a"),
    ];
    tells_apart("no-shell-in-image", "", &wrong.concat(), &right.concat());
}

#[test]
fn a_post_start_hook_that_races_its_own_port() {
    let hook = |handler: &str| {
        app(&format!(
            "lifecycle: {{postStart: {{{handler}}}}}}}, {{name: other, ports: [{{containerPort: 90}}]"
        ))
    };
    tells_apart(
        "poststart-races-port",
        "",
        &[
            hook("httpGet: {port: web}"),
            hook("exec: {command: [curl, 'http://localhost:8080/warm']}"),
        ],
        &[
            hook("httpGet: {port: 90}"),
            hook("exec: {command: [sh, -c, 'until curl localhost:8080; do sleep 1; done']}"),
            app("lifecycle: {preStop: {httpGet: {port: web}}}"),
        ],
    );
}

/// The parser recurses and backtracks, so without its limits these overflow the stack or never end.
#[test]
fn deep_scripts_are_not_read() {
    let openers = [
        "( ",
        "{ ",
        "$(",
        "if ",
        "case a in a) ",
        "((",
        "[[ ! ",
        "! ",
        "${a:-",
        "f() { ",
        "a <(",
        "timeout 1 ",
        "sh -c ",
        "[[ a && ",
    ];
    for (opener, times) in
        openers.iter().flat_map(|opener| [30, 120, 4000].map(|times| (opener, times)))
    {
        let script = opener.repeat(times);
        let manifest =
            app(&format!("readinessProbe: {{exec: {{command: {}}}}}", json!(["sh", "-c", script])));
        assert!(planned(&manifest, "").deployable());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_script_gets_an_answer(pieces in vec(select(vec![
        " ", " ", "\n", ";", "&", "|", "(", ")", "{", "}", "[[", "]]", "<", ">", "'", "\"", "`", "$", "\\", "#", "~", "=", "!", "@",
        "a", "é", "99999999999", "if ", "then ", "fi", "case ", " in ", "esac", "exec ", "timeout ", "curl -", "sh -c ", "sleep ",
    ]), 0..14), is_one_item: bool) {
        let command = if is_one_item { json!([pieces.concat()]) } else { json!(["sh", "-c", pieces.concat()]) };
        let manifest = app(&format!("readinessProbe: {{exec: {{command: {command}}}}}"));
        prop_assert!(planned(&manifest, "").deployable());
    }
}

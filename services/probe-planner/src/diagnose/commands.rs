//! Exec probes and hooks whose command cannot do what it is meant to.

use serde_json::json;

use super::{Site, Subject, known};
use crate::{
    Code,
    findings::{Change, Findings, Remedy, quoted},
    shell::{self, Command, Flaw},
};

pub(super) fn check(subject: &Subject<'_>, site: &Site<'_>, findings: &mut Findings) {
    let Some(command) = &site.command else { return };
    let path = site.path(".exec.command");
    check_form(site, command, findings);
    check_image(subject, site, findings);
    if command.step.has_command_after_exec() {
        findings.add(
            Code::CommandAfterExec,
            &path,
            "exec replaces the shell, so what follows it in this script never runs",
            "remove exec from every command but the last",
        );
    }
    // Nothing depends on the answer to a hook's request.
    if site.kind.is_some() && command.step.has_unchecked_curl() {
        findings.add(
            Code::CurlIgnoresStatus,
            &path,
            "without --fail, curl succeeds whatever the HTTP status, so this probe passes on a 503",
            "add --fail, or use httpGet",
        );
    }
}

fn check_form(site: &Site<'_>, command: &Command, findings: &mut Findings) {
    let Some(flaw) = &command.flaw else { return };
    let path = site.path(".exec.command");
    let with_shell = "run it through a shell: [sh, -c, 'THE WHOLE LINE']";
    let (code, message, fix) = match flaw {
        Flaw::OneItem => (
            Code::CommandInOneItem,
            "a whole command line is in one item, so it is taken for the name of a file, spaces and all, and never runs".to_owned(),
            if command.repaired.is_some() { "give each word an item of its own" } else { with_shell },
        ),
        Flaw::NoShell(operator) => (
            Code::OperatorWithoutShell,
            format!("no shell runs this command, so \"{operator}\" and all that follows it are only arguments of the first program"),
            with_shell,
        ),
        Flaw::Split => (
            Code::ScriptSplitIntoItems,
            "a shell runs only the one item after -c; the items after that become $0, $1 and so on, which this script never reads".to_owned(),
            "put the whole script in that one item",
        ),
        Flaw::Syntax(cause) => (
            Code::ShellSyntax,
            format!("this script has a syntax error: {cause}; the shell stops there, and {}", site.if_failing()),
            "correct it, and check it with sh -n",
        ),
    };
    findings.add_fixable(code, &path, message, fix, || match &command.repaired {
        Some(items) => Remedy::Changes(vec![Change::Set(path.to_string(), json!(items))]),
        None if matches!(flaw, Flaw::OneItem | Flaw::Split) => {
            Remedy::Withheld("it needs a shell, or can be read in more than one way")
        }
        None => Remedy::Advice,
    });
}

fn check_image(subject: &Subject<'_>, site: &Site<'_>, findings: &mut Findings) {
    let container = site.container;
    let Some(mark) = known::mark_of_no_shell(container.image) else { return };
    let first = site.handlers.exec.iter().flat_map(|exec| exec.command.first());
    let first = first.flat_map(|item| item.split_whitespace()).next().unwrap_or_default();
    let name = ["/usr/bin/", "/bin/"]
        .iter()
        .find_map(|folder| first.strip_prefix(folder))
        .unwrap_or(first);
    // A container that starts through a shell has one, whatever its image is called.
    if known::SYSTEM_PROGRAMS.contains(&name) && !shell::uses_shell(&container.command_line) {
        let sleeps = site.command.as_ref().is_some_and(|command| command.step.time_asleep() > 0.0);
        findings.add(
            Code::NoShellInImage,
            site.path(".exec.command"),
            format_args!(
                "{} in the image's name says that it has no {name}, so this command cannot run",
                quoted(mark)
            ),
            match site.kind {
                None if sleeps && subject.has_sleep_hook() => {
                    "use the kubelet's own hook, as in sleep: {seconds: 5}"
                }
                None => "run the program's own binary, or use httpGet",
                Some(_) => "run the program's own binary, or use a network probe",
            },
        );
    }
}

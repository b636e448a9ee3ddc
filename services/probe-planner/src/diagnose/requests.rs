//! HTTP requests that are not sent as they are written, or are sent too soon.

use readyline_model::http::{path_and_query, without_authority};

use super::{Site, Subject, arguments, declared::Declared};
use crate::{
    Code,
    findings::{Findings, quoted},
};

pub(super) fn check(
    subject: &Subject<'_>,
    declared: &Declared<'_>,
    site: &Site<'_>,
    findings: &mut Findings,
) {
    if let Some(get) = site.handlers.http_get.as_ref().filter(|_| !site.by_queue_proxy)
        && let Some(rest) = get.path.strip_prefix("//").filter(|rest| !rest.is_empty())
        && without_authority(get.path) != get.path
    {
        // A query may hold a token.
        let without_query = |path: &str| path.split('?').next().unwrap_or_default().to_owned();
        findings.add(
            Code::PathBeginsWithTwoSlashes,
            site.target_path(".path"),
            format_args!(
                "the kubelet reads the path as a URL and drops what it takes for a host, so it asks for {} and not {}",
                quoted(&without_query(&path_and_query(get.path))),
                quoted(&without_query(&get.path[1..]))
            ),
            format_args!("begin it with one slash: {}", quoted(&format!("/{}", without_query(rest)))),
        );
    }
    if site.field == "lifecycle.postStart" {
        check_race(subject, declared, site, findings);
    }
}

fn check_race(
    subject: &Subject<'_>,
    declared: &Declared<'_>,
    site: &Site<'_>,
    findings: &mut Findings,
) {
    let call = site.command.as_ref().and_then(|command| command.step.only_call());
    let call = call.filter(|call| {
        matches!(call.program(), "curl" | "wget")
            && !call.words.iter().any(|word| word.starts_with("--retry"))
    });
    let (field, port) = match (&site.handlers.http_get, call) {
        (Some(get), _) if get.host.is_empty() => (".httpGet", site.port),
        (_, Some(call)) => {
            (".exec.command", call.words.iter().find_map(|word| arguments::loopback_port(word)))
        }
        _ => return,
    };
    let is_own = |port: &i32| match declared.owner(*port) {
        Some(owner) => std::ptr::eq(owner, site.container),
        // A mesh or an operator may add the container that listens there.
        None => {
            subject.spec().running_containers().count() == 1
                && arguments::mentions_port(site.container, *port)
                || site.container.probed_ports().any(|probed| probed == *port)
        }
    };
    if let Some(port) = port.filter(is_own) {
        findings.add(
            Code::PostStartRacesPort,
            site.path(field),
            format_args!("this request is sent once, as the container starts; if its own port {port} is not open yet, the hook fails and the container is killed"),
            "do the work in the program, or use exec with a loop that waits for the port",
        );
    }
}

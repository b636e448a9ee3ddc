//! Probes and hooks that a program's own settings leave asking in the wrong place.

use readyline_model::http::path_and_query;

use super::{
    Site, Subject, arguments,
    declared::{Declared, Program},
    known::Effect,
};
use crate::{
    Code,
    findings::{Findings, shortened},
    manifest::spec::HttpGet,
};

/// In the name of a port or in a path, these mean that it is for probes.
const FOR_PROBES: [&str; 5] = ["health", "probe", "ready", "readi", "live"];

pub(super) fn check<'s>(
    subject: &Subject<'_>,
    declared: &Declared<'s>,
    site: &Site<'s>,
    findings: &mut Findings,
) {
    let is_local = site.by_queue_proxy || site.target.is_some_and(|target| target.host.is_empty());
    let Some(port) = site.port.filter(|_| is_local) else { return };
    let (program, _) = declared.listener(site, port);
    check_port(subject, declared, site, port, findings);
    if let Some(get) = &site.handlers.http_get {
        check_path(subject, program, site, (get, port), findings);
        if program.is_main_port(port) {
            check_host(subject, program, site, get, findings);
        }
    }
}

fn check_port<'s>(
    subject: &Subject<'_>,
    declared: &Declared<'s>,
    site: &Site<'s>,
    port: i32,
    findings: &mut Findings,
) {
    let (program, port_name) = declared.listener(site, port);
    let settings = program.settings();
    let Some(setting) = settings.get(Effect::HealthPort).or(settings.get(Effect::ServingPort))
    else {
        return;
    };
    let Some(moved) = setting.port().filter(|moved| *moved != port) else { return };
    let path = site.handlers.http_get.as_ref().map(|get| get.path);
    let is_for_probes = |text: &str| FOR_PROBES.iter().any(|word| text.contains(word));
    let is_declared = declared.owner(port).is_some();
    // Another container, such as a proxy, may listen there without saying so.
    let is_mentioned = || match is_declared {
        true => arguments::mentions_port(program.container, port),
        false => declared.is_mentioned(port),
    };
    let is_wrong = if setting.row.paths.is_empty() {
        let is_moved_unused = !site.container.probed_ports().any(|probed| probed == moved);
        let is_health_check = path.is_some_and(is_for_probes);
        let is_suspect = is_for_probes(port_name)
            || is_health_check && !is_declared
            || is_moved_unused && (is_health_check || !is_declared);
        site.kind.is_some() && is_suspect && !is_mentioned()
    } else {
        path.is_some_and(|path| setting.covers(path))
            && (setting.row.effect == Effect::HealthPort && is_declared || !is_mentioned())
    };
    if is_wrong {
        findings.add(
            Code::HealthPortMoved,
            site.target_path(".port"),
            format_args!(
                "{} puts the health endpoints on another port than {port}; if nothing answers for them here, {}",
                subject.quote(setting),
                site.if_failing()
            ),
            format_args!("use port {moved}, or change the setting"),
        );
    }
}

fn check_path(
    subject: &Subject<'_>,
    program: &Program<'_>,
    site: &Site<'_>,
    (get, port): (&HttpGet<'_>, i32),
    findings: &mut Findings,
) {
    let settings = program.settings();
    let base = settings.get(Effect::BasePath).or(settings.get(Effect::PublicUrl));
    let base = base.filter(|_| program.is_main_port(port));
    for setting in base.into_iter().chain(settings.get(Effect::HealthPath)) {
        let (Some(value), sent) = (setting.value, path_and_query(get.path)) else { continue };
        let prefix = match value.split_once("://") {
            Some((_, url)) => url.split_once('/').unwrap_or_default().1,
            None => value,
        };
        let prefix = format!("/{}/", prefix.trim_matches('/')).replace("//", "/");
        let whole = format!("{}/", sent.split('?').next().unwrap_or_default());
        let right = match setting.row.effect {
            _ if !setting.covers(&sent) => continue,
            Effect::HealthPath if whole.contains(&prefix) && prefix != "/" => continue,
            Effect::HealthPath => {
                sent.replacen(setting.row.paths[0], prefix.trim_end_matches('/'), 1)
            }
            _ if whole.starts_with(&prefix) => continue,
            _ => format!("{prefix}{}", &sent[1..]),
        };
        // A URL may hold a password, so only its path is quoted.
        let quoted = match value.contains("://") {
            true => format!("the path in {}", shortened(setting.name)),
            false => subject.quote(setting).to_string(),
        };
        return findings.add(
            Code::BasePathMissing,
            site.target_path(".path"),
            format_args!("{quoted} puts the program's paths under a prefix that this one lacks; if it gets 404, {}", site.if_failing()),
            format_args!("use the path {}", shortened(&right)),
        );
    }
}

fn check_host(
    subject: &Subject<'_>,
    program: &Program<'_>,
    site: &Site<'_>,
    get: &HttpGet<'_>,
    findings: &mut Findings,
) {
    let settings = program.settings();
    let Some(setting) = settings.get(Effect::AllowedHosts) else { return };
    let is_separator = |c: char| c.is_whitespace() || ",;[]'\"".contains(c);
    let allowed =
        || setting.value.unwrap_or_default().split(is_separator).filter(|host| !host.is_empty());
    let Some(first) = allowed().next() else { return };
    let header = get.http_headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    let (sent, what) = match header {
        _ if site.by_queue_proxy => (Some("127.0.0.1"), "queue-proxy sends 127.0.0.1"),
        Some(header) => (header.value.split(':').next(), "the Host header here is not among them"),
        None if settings.get(Effect::AllowedAddresses).is_some() => return,
        None => (None, "the kubelet sends the pod's IP"),
    };
    let is_allowed = |pattern: &str| match sent.map(str::to_ascii_lowercase) {
        _ if pattern == "*" || pattern.contains('/') => true,
        None => pattern == "0.0.0.0" || pattern.ends_with('*'),
        Some(host) => {
            let pattern = pattern.split(':').next().unwrap_or_default().to_ascii_lowercase();
            let domain = pattern.trim_start_matches('*');
            host == pattern || domain.starts_with('.') && format!(".{host}").ends_with(domain)
        }
    };
    if !allowed().any(is_allowed) {
        findings.add(
            Code::HostNotAllowed,
            site.target_path(""),
            format_args!(
                "{} lists the hosts that are answered, and {what}; if it gets 400, {}",
                subject.quote(setting),
                site.if_failing()
            ),
            match site.by_queue_proxy {
                true => "add 127.0.0.1 to the setting".to_owned(),
                false => format!(
                    "send an allowed one: httpHeaders: [{{name: Host, value: {}}}]",
                    shortened(first.trim_start_matches(['*', '.']))
                ),
            },
        );
    }
}

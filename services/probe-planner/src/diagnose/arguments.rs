//! Guesses from a container's command line and literal environment: where it listens, and whom
//! it calls.

use std::{collections::HashMap, net::IpAddr};

use crate::manifest::spec::Container;

/// In a setting's name, these mean that its value is an address to listen on.
const LISTENING: [&str; 5] = ["listen", "bind", "addr", "runserver", "aspnetcore_urls"];
/// These mean that it is an address to connect to, or to tell others.
const CALLING: [&str; 13] = [
    "advertise",
    "allow",
    "backend",
    "connect",
    "endpoint",
    "external",
    "forward",
    "proxy",
    "public",
    "remote",
    "target",
    "trusted",
    "upstream",
];

/// These mean that requests are served whether or not the address answers.
const TELEMETRY: [&str; 15] = [
    "admin",
    "collector",
    "datadog",
    "debug",
    "fluent",
    "jaeger",
    "metrics",
    "otel_",
    "otlp",
    "pprof",
    "statsd",
    "telemetry",
    "trace",
    "tracing",
    "zipkin",
];
/// The names of settings that give the host to listen on, without a port.
const BIND_HOST: [&str; 8] = [
    "bind",
    "bind-address",
    "bind_address",
    "listen",
    "listen-address",
    "listen_address",
    "server.address",
    "server_address",
];

/// A flag, a word before another, or a variable; and its value.
#[derive(Clone, Copy)]
struct Setting<'a> {
    name: &'a str,
    value: &'a str,
}

impl<'a> Setting<'a> {
    fn name_has(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| {
            self.name
                .as_bytes()
                .windows(part.len())
                .any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
        })
    }

    fn is_named(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }

    fn is_for_listening(&self) -> bool {
        self.name_has(&["listen", "bind"])
            || self.is_named(&["b", "l", "s", "http", "host", "http-host", "http_host"])
            || self.name_has(&LISTENING) && !self.name_has(&CALLING)
    }

    /// Each `HOST:PORT` in the value, which may be a list of URLs.
    fn addresses(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.value.split([',', ';', ' ']).filter_map(|item| {
            let authority =
                item.split_once("://").map_or(item, |(_, rest)| rest).split('/').next()?;
            let (host, port) = authority.rsplit_once(':')?;
            Some((host.rsplit('@').next()?, port))
        })
    }
}

fn settings<'a>(container: &'a Container<'a>) -> impl Iterator<Item = Setting<'a>> {
    let words = container.command_line.iter().flat_map(|argument| argument.split_whitespace());
    let flags = words.scan("", |previous, word| {
        let (name, value) = word.split_once('=').unwrap_or((*previous, word));
        *previous = word;
        Some(Setting { name: name.trim_start_matches('-'), value: value.trim_matches(['"', '\'']) })
    });
    flags.chain(
        container
            .env
            .iter()
            .filter_map(|variable| Some(Setting { name: variable.name, value: variable.value? })),
    )
}

fn texts<'a>(container: &'a Container<'a>) -> impl Iterator<Item = &'a str> {
    container
        .command_line
        .iter()
        .copied()
        .chain(container.env.iter().filter_map(|variable| variable.value))
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

fn is_unspecified(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

/// Whether `word` is the `HOST:PORT` of another machine.
fn is_remote_address(word: &str) -> bool {
    let Some((host, _)) = word.rsplit_once(':') else { return false };
    // As in socat's `TCP-LISTEN:80`.
    let prefix = Setting { name: host, value: "" };
    let is_keyword = prefix.name_has(&["listen"]) || prefix.is_named(&["tcp", "port"]);
    let is_host = host.contains(|c: char| c.is_ascii_alphabetic() || c == '.');
    is_host && !is_keyword && !is_loopback(host) && !is_unspecified(host)
}

/// Whether the number `port` appears other than as another machine's, which suggests that the
/// program listens there.
pub(super) fn mentions_port(container: &Container<'_>, port: i32) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
    texts(container)
        .flat_map(|text| text.split(|c: char| !is_plain(c) && !":-_[]".contains(c)))
        .filter(|word| word.split(|c| !is_plain(c)).any(|part| part.parse() == Ok(port)))
        .any(|word| !is_remote_address(word))
}

/// The ports on which the program listens at the loopback address alone, each with the name of
/// the setting that says so.
pub(super) fn loopback_ports<'a>(container: &'a Container<'a>) -> HashMap<i32, &'a str> {
    let mut ports = HashMap::new();
    if !texts(container)
        .any(|text| text.contains("127.") || text.contains("localhost") || text.contains("::1"))
    {
        return ports;
    }
    let literals: HashMap<&str, Option<&str>> =
        container.env.iter().map(|variable| (variable.name, variable.value)).collect();
    let number = |text: &str| match text.strip_prefix('$') {
        Some(name) => (*literals.get(name.trim_matches(['(', ')', '{', '}']))?)?.parse().ok(),
        None => text.parse::<i32>().ok(),
    };
    ports.extend(port_of_loopback_host(container, number));
    let bound = || {
        settings(container).filter(Setting::is_for_listening).flat_map(move |setting| {
            setting
                .addresses()
                .filter_map(move |(host, port)| Some((setting.name, host, number(port)?)))
        })
    };
    for (name, _, port) in bound().filter(|(_, host, _)| is_loopback(host)) {
        ports.entry(port).or_insert(name);
    }
    for (_, _, port) in bound().filter(|(_, host, _)| !is_loopback(host)) {
        ports.remove(&port);
    }
    ports
}

/// The port that goes with a loopback host that is set by itself, and the name of that setting.
fn port_of_loopback_host<'a>(
    container: &'a Container<'a>,
    number: impl Fn(&str) -> Option<i32>,
) -> Option<(i32, &'a str)> {
    let hosts = || {
        settings(container).filter(|setting| {
            setting.is_named(&BIND_HOST) || setting.is_named(&["host", "address"])
        })
    };
    if hosts().any(|setting| is_unspecified(setting.value)) {
        return None;
    }
    // Many programs have a `-p` that is no port.
    let port_setting = settings(container).find(|setting| {
        setting.is_named(&["port", "server.port", "server_port"])
            || setting.name == "p" && number(setting.value).is_some()
    });
    hosts().filter(|host| is_loopback(host.value)).find_map(|host| {
        // The flag `--host`, unlike the variable, is as often a client's.
        let is_surely_ours = host.is_named(&BIND_HOST) || host.name == "HOST";
        let port = match (port_setting, &container.ports[..]) {
            (Some(setting), _) => number(setting.value)?,
            (None, [only]) if is_surely_ours => only.container_port,
            _ => return None,
        };
        Some((port, host.name))
    })
}

/// The ports at the loopback address that the program needs in order to serve requests.
pub(super) fn called_on_loopback(container: &Container<'_>) -> Vec<i32> {
    settings(container)
        .filter(|setting| !setting.name_has(&["listen", "bind"]) && !setting.name_has(&TELEMETRY))
        .flat_map(Setting::addresses)
        .filter(|(host, _)| is_loopback(host))
        .filter_map(|(_, port)| port.parse().ok())
        .collect()
}

/// The port of a URL at the loopback address.
pub(super) fn loopback_port(url: &str) -> Option<i32> {
    let (host, port) = Setting { name: "", value: url }.addresses().next()?;
    port.parse().ok().filter(|_| is_loopback(host))
}

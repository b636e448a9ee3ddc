//! Guesses from a container's command line and literal environment: where it listens, whom it
//! calls, and whether it serves TLS.

use std::net::IpAddr;

use crate::manifest::spec::Container;

/// In a setting's name, these mean that its value is an address to listen on.
const LISTENING: [&str; 6] = ["listen", "bind", "addr", "host", "runserver", "aspnetcore_urls"];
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

/// A flag, a word before another, or a variable; and its value.
#[derive(Clone, Copy)]
struct Setting<'a> {
    name: &'a str,
    value: &'a str,
}

impl Setting<'_> {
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
            || self.is_named(&["b", "l", "s", "http"])
            || self.name_has(&LISTENING) && !self.name_has(&CALLING)
    }

    /// Each `HOST:PORT` in the value, which may be a list of URLs.
    fn addresses(&self) -> impl Iterator<Item = (&str, i32)> {
        self.value.split([',', ';', ' ']).filter_map(|item| {
            let authority =
                item.split_once("://").map_or(item, |(_, rest)| rest).split('/').next()?;
            let (host, port) = authority.rsplit_once(':')?;
            Some((host.rsplit('@').next()?, port.parse().ok()?))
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

/// Whether the number `port` appears anywhere, which suggests that the program listens there.
pub(super) fn mentions_port(container: &Container<'_>, port: i32) -> bool {
    let mut words = texts(container)
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.'));
    words.any(|word| word.parse() == Ok(port))
}

/// The name of the setting that makes the program listen on `port` at the loopback address alone.
pub(super) fn binds_to_loopback<'a>(container: &'a Container<'a>, port: i32) -> Option<&'a str> {
    if !texts(container)
        .any(|text| text.contains("127.") || text.contains("localhost") || text.contains("::1"))
    {
        return None;
    }
    let listening = || settings(container).filter(Setting::is_for_listening);
    let binds = |setting: &Setting<'_>, loopback| {
        setting.addresses().any(|(host, number)| number == port && is_loopback(host) == loopback)
    };
    if listening().any(|setting| binds(&setting, false)) {
        return None;
    }
    // A host without a port counts only if nothing says that it goes with another port.
    let port_setting = settings(container)
        .find(|setting| setting.is_named(&["port", "server.port", "server_port"]));
    let is_the_port = port_setting.map(|setting| setting.value.parse() == Ok(port));
    let is_only_port = matches!(container.ports[..], [only] if only.container_port == port);
    let binds_every_port = |setting: &Setting<'_>| {
        let is_surely_ours = setting.is_named(&[
            "bind",
            "bind-address",
            "bind_address",
            "listen",
            "listen-address",
            "listen_address",
            "server.address",
            "server_address",
        ]);
        is_loopback(setting.value)
            && (is_surely_ours || setting.is_named(&["host", "address"]))
            && is_the_port.unwrap_or(is_surely_ours && is_only_port)
    };
    listening()
        .find(|setting| binds(setting, true) || binds_every_port(setting))
        .map(|setting| setting.name)
}

/// The ports at the loopback address that the program is told to connect to.
pub(super) fn called_on_loopback(container: &Container<'_>) -> Vec<i32> {
    let mut ports = Vec::new();
    for setting in settings(container).filter(|setting| {
        !setting.name_has(&["listen", "bind", "metrics", "debug", "admin", "pprof"])
    }) {
        ports.extend(
            setting.addresses().filter(|(host, _)| is_loopback(host)).map(|(_, port)| port),
        );
    }
    ports
}

/// Whether a flag gives the program a server's certificate.
pub(super) fn has_server_certificate(container: &Container<'_>) -> bool {
    let names = ["tls-cert-file", "tls-cert", "tls_cert_file", "tls_cert", "ssl-certfile"];
    settings(container).any(|setting| setting.is_named(&names) && !setting.value.is_empty())
}

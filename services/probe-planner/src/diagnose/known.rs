//! All that is known about particular programs and images. Each row is a guess from a name, so a
//! finding that rests on one is a warning, and quotes it.

use std::{collections::HashMap, sync::LazyLock};

use crate::manifest::spec::Container;

/// What a setting does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// Gives the health endpoints a port of their own.
    HealthPort,
    /// Moves the main port, and the health endpoints too unless they have their own.
    ServingPort,
    /// Puts every path of the main port under a prefix.
    BasePath,
    /// Does the same with the path of a URL, unless a `BasePath` is given.
    PublicUrl,
    /// Replaces the prefix of the health endpoints, which is the row's first path.
    HealthPath,
    /// Turns the main port over to TLS, or keeps it plain.
    TlsSwitch,
    /// Gives the server a certificate, which may be for another port.
    Certificate,
    /// Opens a second port for TLS.
    TlsPort,
    /// Lists the values of `Host` that are answered.
    AllowedHosts,
    /// Lets the pod's own address through that list.
    AllowedAddresses,
    /// Serves on for this long after the stop signal.
    ShutdownDelay,
    /// Then waits this long at most for requests to finish.
    ShutdownTimeout,
}

#[derive(Debug)]
pub(super) struct Row {
    pub(super) effect: Effect,
    /// Flags and variables. Case and the marks `.-_` do not count, so `server.port` is also
    /// `SERVER_PORT` and `-Dserver.port`.
    names: &'static [&'static str],
    /// If there are any, it bears only on probes whose path has one of these.
    pub(super) paths: &'static [&'static str],
}

const fn row(
    effect: Effect,
    names: &'static [&'static str],
    paths: &'static [&'static str],
) -> Row {
    Row { effect, names, paths }
}

const SPRING: &[&str] = &["/actuator"];
const PROMETHEUS: &[&str] = &["/-/healthy", "/-/ready"];

#[rustfmt::skip]
const SETTINGS: &[Row] = &[
    // controller-runtime, and programs that follow it.
    row(Effect::HealthPort, &[
        "health-probe-bind-address", "health-probe-addr", "health-probe-address", "health-probe-port",
        "health-addr", "health-address", "health-bind-address", "health-listen-address", "health-port",
        "healthz-addr", "healthz-address", "healthz-bind-address", "healthz-port",
        "health-check-port", "health-check-address", "health-server-port",
    ], &[]),
    row(Effect::HealthPort, &["management.server.port"], SPRING),
    row(Effect::HealthPort, &["quarkus.management.port"], &["/q/health"]),
    row(Effect::HealthPort, &["kc.http-management-port"], &["/health"]),
    row(Effect::ServingPort, &["server.port"], SPRING),
    row(Effect::ServingPort, &["quarkus.http.port"], &["/q/health"]),
    row(Effect::ServingPort, &["web.listen-address"], PROMETHEUS),

    // Spring, Micronaut, Streamlit, Nexus, SonarQube and Keycloak.
    row(Effect::BasePath, &[
        "server.servlet.context-path", "server.context-path", "spring.webflux.base-path",
        "micronaut.server.context-path", "server.baseUrlPath", "nexus_context",
        "sonar.web.context", "kc.http-relative-path", "context-path",
    ], &[]),
    row(Effect::BasePath, &["web.route-prefix"], PROMETHEUS),
    row(Effect::PublicUrl, &["web.external-url"], PROMETHEUS),
    row(Effect::HealthPath, &["management.endpoints.web.base-path"], SPRING),

    row(Effect::TlsSwitch, &[
        "server.ssl.enabled", "micronaut.server.ssl.enabled", "xpack.security.http.ssl.enabled",
        "gf_server_protocol", "ssl.enable", "ssl.enabled", "tls.enable", "tls.enabled", "enable-ssl",
        "enable-tls", "enable-https", "https.enabled", "server.tls.enabled",
    ], &[]),
    row(Effect::Certificate, &["tls-cert-file", "tls-cert", "ssl-certfile", "certfile", "server.ssl.key-store"], &[]),
    row(Effect::TlsPort, &["tls-port", "ssl-port", "https-port", "micronaut.server.ssl.port"], &[]),

    // Django and ASP.NET Core.
    row(Effect::AllowedHosts, &["allowed_hosts", "django_allowed_hosts", "paperless_allowed_hosts"], &[]),
    row(Effect::AllowedAddresses, &["allowed_cidr_nets", "django_allowed_cidr_nets", "pod_ip", "my_pod_ip", "this_pod_ip"], &[]),

    // Kubernetes' own servers, ingress-nginx, Quarkus, Traefik and the Cloud SQL proxy.
    row(Effect::ShutdownDelay, &[
        "shutdown-delay", "shutdown-delay-duration", "shutdown-grace-period", "quarkus.shutdown.delay",
        "min-sigterm-delay", "termination_drain_duration_seconds",
    ], &[]),
    // Spring, gunicorn and uvicorn as well.
    row(Effect::ShutdownTimeout, &[
        "shutdown-timeout", "graceful-shutdown-timeout", "spring.lifecycle.timeout-per-shutdown-phase",
        "graceful-timeout", "timeout-graceful-shutdown", "quarkus.shutdown.timeout", "max-sigterm-delay",
    ], &[]),
];

/// Thanos shares Prometheus' flags, and keeps its health endpoints at the root.
const NOT_PROMETHEUS: &str = "thanos";
/// Variables that hold more flags.
const FLAG_LISTS: [&str; 3] = ["_OPTS", "_OPTIONS", "_ARGS"];

/// The API groups of operators that add named ports to containers that have their own.
pub(super) const ADD_PORTS: [&str; 4] =
    ["ray.io", "k8s.elastic.co", "monitoring.coreos.com", "opentelemetry.io"];

/// In an image's name, these mean that it has no shell and no utilities.
const NO_SHELL: [&str; 6] = [
    "distroless",
    "chiseled",
    "chiselled",
    "chainguard/static",
    "chainguard/glibc-dynamic",
    ":scratch",
];
/// Beside those, these mean that it has them after all.
const WITH_SHELL: [&str; 4] = ["debug", "-dev", "shell", "busybox"];
#[rustfmt::skip]
pub(super) const SYSTEM_PROGRAMS: [&str; 18] = [
    "sh", "bash", "ash", "dash", "sleep", "cat", "test", "ls", "true", "echo", "touch", "rm", "grep",
    "pgrep", "curl", "wget", "nc", "timeout",
];

/// The part of an image's name that says it has no shell.
pub(super) fn mark_of_no_shell(image: &str) -> Option<&'static str> {
    let mark = NO_SHELL.into_iter().find(|mark| image.contains(mark))?;
    let name = image.rsplit('/').next().unwrap_or(image);
    (!WITH_SHELL.iter().any(|other| name.contains(other))).then_some(mark)
}

/// A setting of a container that is in the table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence<'a> {
    pub(super) row: &'static Row,
    /// As it is written.
    pub(super) name: &'a str,
    /// `None` if the manifest does not show it.
    pub(super) value: Option<&'a str>,
}

/// A container's known settings. Flags come after variables, since they win.
#[derive(Debug, Default)]
pub(super) struct Settings<'a>(Vec<Evidence<'a>>);

fn plain_name(name: &str) -> String {
    let name = name.strip_prefix("-D").unwrap_or(name);
    name.chars().filter(|c| !".-_".contains(*c)).map(|c| c.to_ascii_lowercase()).collect()
}

static ROWS_BY_NAME: LazyLock<HashMap<String, &Row>> = LazyLock::new(|| {
    SETTINGS
        .iter()
        .flat_map(|row| row.names.iter().map(move |name| (plain_name(name), row)))
        .collect()
});

impl<'a> Settings<'a> {
    pub(super) fn of(container: &Container<'a>) -> Self {
        let variables = container.env.iter().map(|variable| (variable.name, variable.value));
        let lists = (container.env.iter())
            .filter(|variable| FLAG_LISTS.iter().any(|ending| variable.name.ends_with(ending)))
            .filter_map(|variable| variable.value);
        let mut words = lists
            .chain(container.command_line.iter().copied())
            .flat_map(str::lines)
            // A script's comments, and flags that an operator's template may leave out.
            .filter(|line| !line.trim_start().starts_with('#') && !line.contains("{{ if"))
            .flat_map(str::split_whitespace)
            .peekable();
        let flags = std::iter::from_fn(|| {
            let flag = words.find(|word| word.starts_with('-'))?;
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"))
            });
            Some((name, Some(value.trim_matches(['"', '\'']))))
        });
        // The last of each effect is all that counts, so the list stays short.
        let mut found: Vec<Evidence<'a>> = Vec::new();
        for (name, value) in variables.chain(flags) {
            let Some(&row) = ROWS_BY_NAME.get(&plain_name(name)) else { continue };
            if row.paths != PROMETHEUS || !container.image.contains(NOT_PROMETHEUS) {
                found.retain(|earlier| earlier.row.effect != row.effect);
                found.push(Evidence { row, name, value });
            }
        }
        for evidence in &mut found {
            evidence.value = evidence.value.and_then(|value| literal(container, value));
        }
        Self(found)
    }

    pub(super) fn get(&self, effect: Effect) -> Option<Evidence<'a>> {
        self.0.iter().find(|evidence| evidence.row.effect == effect).copied()
    }
}

/// `value`, or that of the variable that it stands for, unless part of it is still unknown.
fn literal<'a>(container: &Container<'a>, value: &'a str) -> Option<&'a str> {
    let name =
        value.trim_start_matches(':').strip_prefix("$(").and_then(|rest| rest.strip_suffix(')'));
    let value = match name {
        Some(name) => container.env.iter().rfind(|variable| variable.name == name)?.value?,
        None => value,
    };
    (!value.contains('$') && !value.contains("{{")).then_some(value)
}

impl<'a> Evidence<'a> {
    /// The port of `8080`, `:8080` or `0.0.0.0:8080`.
    pub(super) fn port(self) -> Option<i32> {
        self.value?.rsplit(':').next()?.parse().ok().filter(|port| *port > 0)
    }

    /// Whether it bears on a probe of `path`.
    pub(super) fn covers(self, path: &str) -> bool {
        self.row.paths.is_empty() || self.row.paths.iter().any(|part| path.contains(part))
    }
}

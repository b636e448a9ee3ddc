//! Probes that speak another protocol than their port seems to.

use super::{Site, Subject, declared::Declared, known::Effect};
use crate::{
    Code,
    cluster::{FeatureGate, KnativeFlag},
    findings::{Findings, quoted, shortened},
    manifest::spec::PortRef,
};

/// Beside `grpc` in a port's name, these mean that it answers HTTP/1.1 as well.
const ALSO_HTTP1: [&str; 8] =
    ["http", "http1", "web", "gateway", "gw", "rest", "metrics", "health"];
const HTTP2: [&str; 2] = ["grpc", "h2c"];
const TLS: [&str; 4] = ["https", "tls", "ssl", "grpcs"];
/// Beside those, these mean the opposite.
const NOT_TLS: [&str; 3] = ["no", "non", "redirect"];
/// The values that switch TLS on.
const ON: [&str; 6] = ["true", "1", "yes", "on", "https", "h2"];

pub(super) fn check<'s>(
    subject: &Subject<'_>,
    declared: &Declared<'s>,
    site: &Site<'s>,
    findings: &mut Findings,
) {
    let Some(port) = site.port else { return };
    let (listener, declared_name) = declared.listener(site, port);
    // Knative's serving port may have a name and no number.
    let own_name = match subject.knative().filter(|pod| pod.serving_port == port) {
        Some(pod) => {
            subject.spec().containers[pod.serving].ports.first().map_or("", |own| own.name)
        }
        None => declared_name,
    };
    // The pod's own name for the port is the best witness, and a Service's the next.
    let forwarding = || {
        subject.services.ports.iter().filter(|service| {
            [PortRef::Number(port), PortRef::Name(own_name)].contains(&service.target)
        })
    };
    let by_service =
        || forwarding().map(|service| service.app_protocol).find(|protocol| !protocol.is_empty());
    let label = by_service()
        .filter(|_| own_name.is_empty() || !has_word(own_name, &ALSO_HTTP1))
        .unwrap_or(own_name);
    let is_tls = (has_word(label, &TLS) && !has_word(label, &NOT_TLS))
        .then(|| format!("is called {}", quoted(label)));
    let by_setting = || {
        let settings = listener.settings();
        let is_only_port = listener.container.ports.iter().all(|own| own.container_port == port);
        if !listener.is_main_port(port) || settings.get(Effect::TlsPort).is_some() {
            return None;
        }
        match (settings.get(Effect::TlsSwitch), settings.get(Effect::Certificate)) {
            (Some(switch), _) => {
                let is_on = switch.value.is_some_and(|value| has_word(value, &ON));
                let is_named = settings.get(Effect::ServingPort).is_some();
                (is_on && (is_only_port || is_named))
                    .then(|| format!("is turned over to TLS by {}", subject.quote(switch)))
            }
            (None, Some(certificate)) => (is_only_port
                && !listener.container.ports.is_empty()
                && certificate.value != Some("")
                && !has_word(label, &ALSO_HTTP1))
            .then(|| {
                format!(
                    "is the only port of a program that is given a certificate by {}",
                    shortened(certificate.name)
                )
            }),
            (None, None) => None,
        }
    };

    let tls_fix = match (&site.handlers.http_get, site.handlers.grpc) {
        (Some(get), _) if get.scheme() == "HTTP" => {
            let detects = site.by_queue_proxy && subject.cluster.has(KnativeFlag::DETECT_HTTP2);
            // A Service's name for a port is no witness of TLS, which often ends at a load balancer.
            let names = || [label].into_iter().chain(forwarding().map(|service| service.name));
            let http2_only = match names().find(|name| has_word(name, &HTTP2)) {
                Some(name) if name == label => Some(name).filter(|_| !has_word(label, &ALSO_HTTP1)),
                found => found.filter(|_| !names().any(|name| has_word(name, &ALSO_HTTP1))),
            };
            if let Some(label) = http2_only.filter(|_| get.protocol != Some("HTTP2") && !detects) {
                let message = format_args!(
                    "port {port} is called {}, but httpGet speaks HTTP/1.1; if the server speaks only HTTP/2, {}",
                    quoted(label),
                    site.if_failing()
                );
                let fix = match subject.cluster.kubelet_has(FeatureGate::GRPC_PROBE) {
                    true => format!("use grpc: {{port: {port}}}, or a port that answers HTTP/1.1"),
                    false => "use exec with grpc_health_probe, or a port that answers HTTP/1.1"
                        .to_owned(),
                };
                return findings.add(Code::HttpProbeOnGrpcPort, site.target_path(""), message, fix);
            }
            "add scheme: HTTPS, or use a plaintext health port"
        }
        (_, Some(grpc)) if grpc.mode != Some("TLS") => {
            match subject.cluster.kubelet_has(FeatureGate::GRPC_TLS) {
                true => "add mode: TLS, or use a plaintext health port",
                false => {
                    "use a plaintext health port, or exec with a client that speaks TLS; mode: TLS needs Kubernetes 1.37 with the gate GRPCContainerProbeTLS"
                }
            }
        }
        _ => return,
    };
    if let Some(evidence) = is_tls.or_else(by_setting) {
        let message = format_args!(
            "port {port} {evidence}, but this speaks plaintext; if the server wants TLS, {}",
            site.if_failing()
        );
        findings.add(Code::PlaintextProbeOnTlsPort, site.target_path(""), message, tls_fix);
    }
}

fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(['-', '/']).any(|part| words.iter().any(|word| part.eq_ignore_ascii_case(word)))
}

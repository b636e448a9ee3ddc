//! Probes that speak another protocol than their port seems to.

use super::{Site, Subject, arguments};
use crate::{
    Code,
    cluster::KnativeFlag,
    findings::{Findings, quoted},
    manifest::spec::PortRef,
};

/// Beside `grpc` in a port's name, these mean that it answers HTTP/1.1 as well.
const ALSO_HTTP1: [&str; 8] =
    ["http", "http1", "web", "gateway", "gw", "rest", "metrics", "health"];
const TLS: [&str; 4] = ["https", "tls", "ssl", "grpcs"];
/// Beside those, these mean the opposite.
const NOT_TLS: [&str; 3] = ["no", "non", "redirect"];

pub(super) fn check(subject: &Subject<'_>, site: &Site<'_>, findings: &mut Findings) {
    let Some(port) = site.port else { return };
    let serving = subject.knative().filter(|pod| pod.serving_port == port);
    let owner = serving.map_or(site.container, |pod| &subject.spec().containers[pod.serving]);
    let own_name = owner
        .ports
        .iter()
        .find(|own| own.container_port == port || serving.is_some())
        .map_or("", |own| own.name);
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
    let has_certificate = || {
        let is_only_port =
            matches!(site.container.ports[..], [only] if only.container_port == port);
        (is_only_port
            && !has_word(label, &ALSO_HTTP1)
            && arguments::has_server_certificate(site.container))
        .then(|| "is the only port of a program that is given a certificate".to_owned())
    };

    let tls_fix = match (&site.handlers.http_get, site.handlers.grpc) {
        (Some(get), _) if get.scheme() == "HTTP" => {
            let detects = site.by_queue_proxy && subject.cluster.has(KnativeFlag::DETECT_HTTP2);
            let is_http2_only = has_word(label, &["grpc", "h2c"]) && !has_word(label, &ALSO_HTTP1);
            if is_http2_only && get.protocol != Some("HTTP2") && !detects {
                let message = format_args!(
                    "port {port} is called {}, but httpGet speaks HTTP/1.1; if the server speaks only HTTP/2, {}",
                    quoted(label),
                    site.if_failing()
                );
                let fix =
                    format_args!("use grpc: {{port: {port}}}, or a port that answers HTTP/1.1");
                return findings.add(Code::HttpProbeOnGrpcPort, site.target_path(""), message, fix);
            }
            "add scheme: HTTPS, or use a plaintext health port"
        }
        (_, Some(grpc)) if grpc.mode != Some("TLS") => {
            "add mode: TLS (Kubernetes 1.37 with the gate GRPCContainerProbeTLS), or use a plaintext health port"
        }
        _ => return,
    };
    if let Some(evidence) = is_tls.or_else(has_certificate) {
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

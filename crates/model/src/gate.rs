//! A gate in words.

use readyline_proto::v1::{Gate, GateKind, probe::Handler};

use crate::http::path_and_query;

/// What `gate` checks, such as `HTTP :8080/ready`, with the path as it is sent. `readyline plan`
/// prints it, and the tracker gives it as `GateStatus.target`, which scripts may read. It holds the
/// user's text unescaped.
pub fn describe(gate: &Gate) -> String {
    match (gate.kind(), gate.probe.as_ref().and_then(|probe| probe.handler.as_ref())) {
        (GateKind::Running, _) => "container running".to_owned(),
        (GateKind::PodCondition, _) => format!("condition {}", gate.condition_type),
        (_, Some(Handler::Exec(_))) => "exec".to_owned(),
        (_, Some(Handler::TcpSocket(tcp))) => format!("TCP {}:{}", tcp.host, tcp.port),
        (_, Some(Handler::HttpGet(get))) => {
            let scheme = if get.tls { "HTTPS" } else { "HTTP" };
            format!("{scheme} {}:{}{}", get.host, get.port, path_and_query(&get.path))
        }
        (_, Some(Handler::Grpc(grpc))) => {
            let tls = if grpc.tls { "+TLS" } else { "" };
            format!("gRPC{tls} :{} {}", grpc.port, grpc.service).trim_end().to_owned()
        }
        (_, None) => "unknown handler".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use readyline_proto::v1::{ExecAction, GrpcAction, HttpGetAction, Probe, TcpSocketAction};

    use super::*;

    #[test]
    fn the_released_words_stay() {
        let of_kind = |kind: GateKind| Gate { kind: kind.into(), ..Gate::default() };
        let probed = |handler| Gate {
            probe: Some(Probe { handler: Some(handler), ..Probe::default() }),
            ..of_kind(GateKind::Readiness)
        };
        let get = HttpGetAction { port: 80, path: "up".into(), ..HttpGetAction::default() };
        let grpc = GrpcAction { port: 81, ..GrpcAction::default() };
        for (gate, words) in [
            (of_kind(GateKind::Running), "container running"),
            (
                Gate { condition_type: "lb".into(), ..of_kind(GateKind::PodCondition) },
                "condition lb",
            ),
            (of_kind(GateKind::Startup), "unknown handler"),
            (probed(Handler::Exec(ExecAction {})), "exec"),
            (
                probed(Handler::TcpSocket(TcpSocketAction { port: 5, host: "db".into() })),
                "TCP db:5",
            ),
            (probed(Handler::HttpGet(get.clone())), "HTTP :80/up"),
            (
                probed(Handler::HttpGet(HttpGetAction { path: "//up".into(), ..get.clone() })),
                "HTTP :80/",
            ),
            (probed(Handler::HttpGet(HttpGetAction { tls: true, ..get })), "HTTPS :80/up"),
            (probed(Handler::Grpc(grpc.clone())), "gRPC :81"),
            (
                probed(Handler::Grpc(GrpcAction { tls: true, service: "a.B".into(), ..grpc })),
                "gRPC+TLS :81 a.B",
            ),
        ] {
            assert_eq!(describe(&gate), words);
        }
    }
}

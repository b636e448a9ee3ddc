//! Fields that depend on the cluster's version: refused, dropped without a word, or admitted by the
//! API server and lost on the kubelet.

use std::fmt::Arguments;

use readyline_model::container::ContainerView;

use crate::{
    Code,
    cluster::{Cluster, FeatureGate, Support, Version},
    findings::{Findings, quoted},
    manifest::{
        Platform,
        spec::{Container, PodSpec, Probe, ProbeKind},
    },
};

/// A field behind a feature gate, and what its loss means.
struct Gated {
    gate: FeatureGate,
    what: &'static str,
    /// The code when the API server drops it. That is a refusal if what is left is not valid.
    dropped: Code,
    /// The code when only the kubelet lacks it.
    unknown_to_kubelet: Code,
    effect: &'static str,
}

const fn ignorable(gate: FeatureGate, what: &'static str, effect: &'static str) -> Gated {
    Gated {
        gate,
        what,
        dropped: Code::FieldIgnored,
        unknown_to_kubelet: Code::FieldIgnored,
        effect,
    }
}

const fn essential(
    gate: FeatureGate,
    what: &'static str,
    dropped: Code,
    effect: &'static str,
) -> Gated {
    Gated { gate, what, dropped, unknown_to_kubelet: Code::KubeletTooOld, effect }
}

const READINESS_GATES: Gated = ignorable(
    FeatureGate::READINESS_GATES,
    "readinessGates",
    "the pod turns Ready without waiting for them",
);
const STARTUP_PROBE: Gated =
    ignorable(FeatureGate::STARTUP_PROBE, "startupProbe", "liveness is probed from the start");
const PROBE_GRACE: Gated = ignorable(
    FeatureGate::PROBE_GRACE,
    "a probe's terminationGracePeriodSeconds",
    "the pod's own grace period applies",
);
const H2C: Gated =
    ignorable(FeatureGate::H2C_PROBE, "httpGet.protocol", "the probe speaks HTTP/1.1");
const GRPC: Gated = essential(
    FeatureGate::GRPC_PROBE,
    "a gRPC probe",
    Code::NeedsNewerKubernetes,
    "the probe has no handler and can never run",
);
const SLEEP: Gated = essential(
    FeatureGate::SLEEP_HOOK,
    "a sleep hook",
    Code::NeedsNewerKubernetes,
    "the hook has no handler and can never run",
);
const GRPC_TLS: Gated = essential(
    FeatureGate::GRPC_TLS,
    "grpc.mode",
    Code::TlsModeDropped,
    "the probe speaks plaintext to a TLS port and always fails",
);
const SIDECAR: Gated = essential(
    FeatureGate::SIDECARS,
    "a container's restartPolicy",
    Code::SidecarPolicyDropped,
    "this is an ordinary init container, and the pod waits for ever for it to exit",
);

/// Reports what `cluster` cannot do with `spec`, and removes what its API server would drop.
pub(crate) fn apply_versions(
    spec: &mut PodSpec<'_>,
    platform: Platform,
    cluster: &Cluster,
    findings: &mut Findings,
) {
    let mut skew = Skew { cluster, findings };
    if !spec.readiness_gates.is_empty()
        && skew.drops(&READINESS_GATES, format_args!("{}.readinessGates", spec.path))
    {
        spec.readiness_gates.clear();
    }
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        skew.restart_policy(container);
        let path = &container.path;
        if container.startup.is_some()
            && skew.drops(&STARTUP_PROBE, format_args!("{path}.startupProbe"))
        {
            container.startup = None;
        }
        let probes = [&mut container.startup, &mut container.readiness, &mut container.liveness];
        for (kind, probe) in ProbeKind::ALL.into_iter().zip(probes) {
            // Knative hands network readiness probes to queue-proxy, whatever Kubernetes supports.
            let is_moved = platform == Platform::Knative && kind == ProbeKind::Readiness;
            if let Some(probe) = probe.as_mut().filter(|_| !is_moved) {
                skew.probe(kind, probe, format_args!("{path}.{}", kind.field()));
            }
        }
        for (field, hook) in container.hooks() {
            if let Some(seconds) = hook.sleep {
                skew.sleep(seconds, format_args!("{path}.{field}.sleep"));
            }
        }
    }
}

struct Skew<'c> {
    cluster: &'c Cluster,
    findings: &'c mut Findings,
}

impl Skew<'_> {
    fn sleep(&mut self, seconds: i64, path: Arguments<'_>) {
        self.drops(&SLEEP, path);
        let (api_server, gate) = (self.cluster.api_server, FeatureGate::ZERO_SLEEP);
        let has = |gate| self.cluster.support(gate, api_server) == Support::On;
        if seconds == 0 && has(SLEEP.gate) && !has(gate) {
            self.findings.add(
                Code::NeedsNewerKubernetes,
                path,
                format_args!(
                    "Kubernetes {api_server} refuses a sleep of 0 s: it needs {}",
                    requirement(gate)
                ),
                "sleep for 1 s or more, or remove the hook",
            );
        }
    }

    fn probe(&mut self, kind: ProbeKind, probe: &mut Probe<'_>, path: Arguments<'_>) {
        if probe.termination_grace_period_seconds.is_some()
            && self.drops(&PROBE_GRACE, format_args!("{path}.terminationGracePeriodSeconds"))
        {
            probe.termination_grace_period_seconds = None;
        }
        if let Some(grpc) = &mut probe.handlers.grpc {
            let lacks = |gate| !self.cluster.kubelet_has(gate);
            let cannot_pass = lacks(GRPC.gate) || grpc.mode == Some("TLS") && lacks(GRPC_TLS.gate);
            if cannot_pass && kind != ProbeKind::Liveness {
                self.findings.mark_never_ready();
            }
            self.drops(&GRPC, format_args!("{path}.grpc"));
            self.choice(&mut grpc.mode, "Plaintext", &GRPC_TLS, format_args!("{path}.grpc.mode"));
        }
        if let Some(get) = &mut probe.handlers.http_get {
            self.choice(&mut get.protocol, "HTTP1", &H2C, format_args!("{path}.httpGet.protocol"));
        }
    }

    /// A gated field with a default, whose loss is harmless when it only spells that default out.
    fn choice(
        &mut self,
        field: &mut Option<&str>,
        default: &str,
        gated: &Gated,
        path: Arguments<'_>,
    ) {
        let support = self.cluster.support(gated.gate, self.cluster.api_server);
        let is_dropped = match *field {
            None => false,
            Some(value) if value == default && support != Support::Unknown => {
                support == Support::Off
            }
            Some(_) => self.drops(gated, path),
        };
        if is_dropped {
            *field = None;
        }
    }

    fn restart_policy(&mut self, container: &mut Container<'_>) {
        let Some(policy) = container.restart_policy else { return };
        let path = format_args!("{}.restartPolicy", container.path);
        let support = |gate| self.cluster.support(gate, self.cluster.api_server);
        let (sidecars, rules) =
            (support(FeatureGate::SIDECARS), support(FeatureGate::RESTART_RULES));
        if container.is_native_sidecar() || sidecars == Support::Unknown {
            if !self.cluster.kubelet_has(SIDECAR.gate) {
                self.findings.mark_never_ready();
            }
            if self.drops(&SIDECAR, path) {
                container.restart_policy = None;
            }
        } else if sidecars == Support::Off || rules == Support::Off {
            container.restart_policy = None;
            if container.is_init && policy.eq_ignore_ascii_case("always") {
                self.findings.mark_never_ready();
                let message = format_args!(
                    "{} is dropped without a word, so {}",
                    quoted(policy),
                    SIDECAR.effect
                );
                self.findings.add(
                    Code::SidecarPolicyDropped,
                    path,
                    message,
                    "write Always, with a capital",
                );
            }
        } else if rules == Support::Unknown {
            let message = format_args!(
                "on Kubernetes {} only an init container can have a restartPolicy, and only Always",
                self.cluster.api_server
            );
            self.findings.add(Code::InvalidRestartPolicy, path, message, "remove it");
        } else if !matches!(policy, "Always" | "OnFailure" | "Never") {
            let message = format_args!("{} is not a restart policy", quoted(policy));
            self.findings.add(
                Code::InvalidRestartPolicy,
                path,
                message,
                "use Always, OnFailure or Never",
            );
        }
    }

    /// Reports a field that is set, unless the whole cluster supports it. True if the API server
    /// admits the manifest without it.
    fn drops(&mut self, gated: &Gated, path: Arguments<'_>) -> bool {
        let Gated { gate, what, effect, .. } = *gated;
        let Cluster { api_server, kubelet, .. } = *self.cluster;
        let (code, message, fix) = match self.cluster.support(gate, api_server) {
            Support::Unknown => (
                Code::NeedsNewerKubernetes,
                format!(
                    "Kubernetes {api_server} does not know {what} and refuses it: it needs {}",
                    requirement(gate)
                ),
                format!(
                    "if the cluster has that, pass {}; otherwise do without it",
                    flags(gate, api_server)
                ),
            ),
            Support::Off => (
                gated.dropped,
                format!(
                    "Kubernetes {api_server} drops {what} while the gate {} is off, so {effect}: it needs {}",
                    gate.name,
                    requirement(gate)
                ),
                format!(
                    "if the cluster has that, pass {}; otherwise do without it",
                    flags(gate, api_server)
                ),
            ),
            Support::On if self.cluster.support(gate, kubelet) == Support::On => return false,
            Support::On => {
                let message = format_args!(
                    "the API server admits {what}, but a {kubelet} kubelet ignores it, so {effect}"
                );
                let fix = format_args!("run the pod on nodes with {}", requirement(gate));
                self.findings.add(gated.unknown_to_kubelet, path, message, fix);
                return false;
            }
        };
        self.findings.add(code, path, message, fix);
        code != Code::NeedsNewerKubernetes
    }
}

fn requirement(gate: FeatureGate) -> String {
    match gate.on_by_default {
        Some(version) => format!("Kubernetes {version} or later"),
        None => format!("Kubernetes {} with the feature gate {}", gate.introduced, gate.name),
    }
}

/// The flags that describe the nearest cluster with `gate` on.
fn flags(gate: FeatureGate, current: Version) -> String {
    match gate.on_by_default {
        Some(version) if current < version => format!("--kubernetes-version {version}"),
        _ => format!(
            "--kubernetes-version {} --feature {}=enabled",
            gate.introduced.max(current),
            gate.name
        ),
    }
}

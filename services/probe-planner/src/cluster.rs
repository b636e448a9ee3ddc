//! The cluster that manifests are meant for: its versions, feature gates and Knative flags.

use std::{collections::BTreeMap, fmt};

use readyline_proto::v1::PlanOptions;

use crate::{
    Code, Error,
    findings::{did_you_mean, quoted},
};

const DEFAULT_VERSION: Version = Version(34);

/// A Kubernetes version: the `N` of 1.N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u16);

impl Version {
    /// Reads `1.34`, and what `kubectl version` prints, such as `v1.34.3-gke.100`.
    fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix('v').unwrap_or(text).strip_prefix("1.")?;
        rest.split(['.', '-', '+']).next()?.parse().ok().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

/// A Kubernetes feature gate, and the versions at which it changed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FeatureGate {
    pub(crate) name: &'static str,
    pub(crate) introduced: Version,
    pub(crate) on_by_default: Option<Version>,
    /// From here on it cannot be switched off.
    locked: Option<Version>,
}

/// What one component makes of a gated field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Support {
    Unknown,
    Off,
    On,
}

impl FeatureGate {
    pub(crate) const READINESS_GATES: Self = Self::alpha("PodReadinessGates", 11).on(12).locked(14);
    pub(crate) const STARTUP_PROBE: Self = Self::alpha("StartupProbe", 16).on(18).locked(20);
    pub(crate) const EXEC_TIMEOUT: Self = Self::alpha("ExecProbeTimeout", 20).on(20).locked(35);
    pub(crate) const PROBE_GRACE: Self =
        Self::alpha("ProbeTerminationGracePeriod", 21).on(25).locked(28);
    pub(crate) const GRPC_PROBE: Self = Self::alpha("GRPCContainerProbe", 23).on(24).locked(27);
    pub(crate) const SIDECARS: Self = Self::alpha("SidecarContainers", 28).on(29).locked(33);
    pub(crate) const SLEEP_HOOK: Self =
        Self::alpha("PodLifecycleSleepAction", 29).on(30).locked(34);
    pub(crate) const ZERO_SLEEP: Self =
        Self::alpha("PodLifecycleSleepActionAllowZero", 32).on(33).locked(34);
    pub(crate) const RESTART_RULES: Self = Self::alpha("ContainerRestartRules", 34).on(35);
    pub(crate) const H2C_PROBE: Self = Self::alpha("H2CContainerProbe", 37);
    pub(crate) const GRPC_TLS: Self = Self::alpha("GRPCContainerProbeTLS", 37);

    /// Its prober has no trigger for a nudge. That it is on in 1.38 is as proposed.
    pub(crate) const SCOPED_PROBES: Self = Self::alpha("ContainerScopedProbes", 38).on(38);

    const ALL: [Self; 12] = [
        Self::READINESS_GATES,
        Self::STARTUP_PROBE,
        Self::EXEC_TIMEOUT,
        Self::PROBE_GRACE,
        Self::GRPC_PROBE,
        Self::SIDECARS,
        Self::SLEEP_HOOK,
        Self::ZERO_SLEEP,
        Self::RESTART_RULES,
        Self::H2C_PROBE,
        Self::GRPC_TLS,
        Self::SCOPED_PROBES,
    ];

    const fn alpha(name: &'static str, minor: u16) -> Self {
        Self { name, introduced: Version(minor), on_by_default: None, locked: None }
    }

    const fn on(self, minor: u16) -> Self {
        Self { on_by_default: Some(Version(minor)), ..self }
    }

    const fn locked(self, minor: u16) -> Self {
        Self { locked: Some(Version(minor)), ..self }
    }
}

/// A flag in Knative's `config-features` ConfigMap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnativeFlag {
    pub(crate) name: &'static str,
    default: bool,
}

impl KnativeFlag {
    /// Allows sidecars.
    pub(crate) const MULTI_CONTAINER: Self = Self { name: "multi-container", default: true };
    /// Allows probes on sidecars, and a liveness probe on a management port.
    pub(crate) const SIDECAR_PROBES: Self =
        Self { name: "multi-container-probing", default: false };
    pub(crate) const INIT_CONTAINERS: Self =
        Self { name: "kubernetes.podspec-init-containers", default: false };
    /// Allows HTTP readiness probes of a server that speaks only HTTP/2.
    pub(crate) const DETECT_HTTP2: Self = Self { name: "autodetect-http2", default: false };

    const ALL: [Self; 4] =
        [Self::MULTI_CONTAINER, Self::SIDECAR_PROBES, Self::INIT_CONTAINERS, Self::DETECT_HTTP2];

    /// The advice for a manifest that needs this flag.
    pub(crate) fn how_to_enable(self) -> String {
        let name = self.name;
        format!(
            "enable {name} in Knative's config-features ConfigMap and pass --feature {name}=enabled"
        )
    }
}

/// `PlanOptions`, checked.
#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) api_server: Version,
    pub(crate) kubelet: Version,
    pub(crate) ignored: Vec<Code>,
    /// The API server has admitted the objects, and the findings go to whoever changed them, who
    /// may not be allowed to read a variable's value.
    pub(crate) is_live: bool,
    features: BTreeMap<&'static str, bool>,
}

impl Cluster {
    pub(crate) fn new(options: &PlanOptions) -> Result<Self, Error> {
        let api_server =
            version("options.kubernetes_version", &options.kubernetes_version, DEFAULT_VERSION)?;
        let kubelet = version("options.kubelet_version", &options.kubelet_version, api_server)?;
        if kubelet > api_server {
            let problem =
                format!("a kubelet ({kubelet}) cannot be newer than its API server ({api_server})");
            return Err(Error::Invalid { field: "options.kubelet_version", problem });
        }
        let features = (options.features.iter())
            .map(|(name, value)| feature(name, value))
            .collect::<Result<_, _>>()
            .map_err(|problem| Error::Invalid { field: "options.features", problem })?;
        let mut ignored: Vec<Code> = (options.ignored_codes.iter())
            .map(|name| Code::to_silence(name))
            .collect::<Result<_, _>>()
            .map_err(|problem| Error::Invalid { field: "options.ignored_codes", problem })?;
        let enabled: Vec<Code> = (options.enabled_codes.iter())
            .map(|name| Code::find(name))
            .collect::<Result<_, _>>()
            .map_err(|problem| Error::Invalid { field: "options.enabled_codes", problem })?;
        ignored
            .extend(Code::ALL.iter().filter(|code| code.is_optional() && !enabled.contains(code)));
        ignored.sort_unstable();
        ignored.dedup();
        Ok(Self { api_server, kubelet, ignored, is_live: false, features })
    }

    pub(crate) fn has(&self, flag: KnativeFlag) -> bool {
        self.features.get(flag.name).copied().unwrap_or(flag.default)
    }

    /// Whether the kubelet acts on `gate`. The API server is never older, so it has the gate too.
    pub(crate) fn kubelet_has(&self, gate: FeatureGate) -> bool {
        self.support(gate, self.kubelet) == Support::On
    }

    /// What a component of `version` makes of `gate`.
    pub(crate) fn support(&self, gate: FeatureGate, version: Version) -> Support {
        let reached = |since: Option<Version>| since.is_some_and(|since| version >= since);
        let is_on = self.features.get(gate.name).copied().unwrap_or(reached(gate.on_by_default));
        if version < gate.introduced {
            Support::Unknown
        } else if is_on || reached(gate.locked) {
            Support::On
        } else {
            Support::Off
        }
    }
}

fn version(field: &'static str, text: &str, default: Version) -> Result<Version, Error> {
    let parsed = if text.is_empty() { Some(default) } else { Version::parse(text) };
    parsed.ok_or_else(|| {
        let problem =
            format!("{} is not a Kubernetes version such as {DEFAULT_VERSION}", quoted(text));
        Error::Invalid { field, problem }
    })
}

fn feature(name: &str, value: &str) -> Result<(&'static str, bool), String> {
    let known = || {
        (KnativeFlag::ALL.map(|flag| flag.name).into_iter())
            .chain(FeatureGate::ALL.map(|gate| gate.name))
    };
    let Some(name) = known().find(|known| *known == name) else {
        let hint = match did_you_mean(name, known()) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("those that do are {}", known().collect::<Vec<_>>().join(", ")),
        };
        return Err(format!("{} is not a feature that bears on probes; {hint}", quoted(name)));
    };
    match value.to_ascii_lowercase().as_str() {
        "enabled" | "true" => Ok((name, true)),
        "disabled" | "false" => Ok((name, false)),
        _ => Err(format!("the feature {name} is enabled or disabled, not {}", quoted(value))),
    }
}

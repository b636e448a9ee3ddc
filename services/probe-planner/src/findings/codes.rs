//! Every diagnostic code with its explanation: the one source of `readyline explain`, of SARIF's
//! rules and of the manual's list. A released name never changes.

use readyline_proto::v1::Severity;

use super::{did_you_mean, quoted};

/// What a code means for the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A file or a document could not be read.
    Unreadable,
    /// The workload cannot be deployed. Such a code cannot be silenced.
    Refusal,
    /// The workload is admitted, and certain to fail.
    Error,
    /// Likely to hurt.
    Warning,
    /// Advice.
    Note,
}

impl Level {
    /// The severity of a diagnostic at this level.
    pub fn severity(self) -> Severity {
        match self {
            Self::Unreadable | Self::Refusal | Self::Error => Severity::Error,
            Self::Warning => Severity::Warning,
            Self::Note => Severity::Note,
        }
    }
}

macro_rules! codes {
    ($($level:ident $variant:ident $name:literal $summary:literal $explanation:literal)*) => {
        /// A kind of finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $summary] $variant,)*
        }

        impl Code {
            /// Every code, the gravest first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The stable name that diagnostics carry.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The code with this name.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// What it means for the input.
            pub fn level(self) -> Level {
                match self { $(Self::$variant => Level::$level,)* }
            }

            /// What is wrong, in one line.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }

            /// Why it matters and what to do, in a paragraph of Markdown.
            pub fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $explanation,)* }
            }
        }
    };
}

impl Code {
    /// Whether a flag or an annotation may leave it out. What the cluster refuses stays refused,
    /// and a document that cannot be parsed may hide anything.
    pub fn can_be_silenced(self) -> bool {
        self.level() != Level::Refusal && self != Self::SyntaxError
    }

    /// The code called `name`, or a sentence that says there is none and suggests the nearest.
    pub fn find(name: &str) -> Result<Self, String> {
        Self::named(name).ok_or_else(|| {
            let hint = match did_you_mean(name, Self::ALL.iter().map(|code| code.name())) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "`readyline explain` lists them".to_owned(),
            };
            format!("{} is not a diagnostic code; {hint}", quoted(name))
        })
    }

    /// The code called `name`, or why it cannot be silenced.
    pub(crate) fn to_silence(name: &str) -> Result<Self, String> {
        match Self::find(name)? {
            code if code.can_be_silenced() => Ok(code),
            _ => Err(format!(
                "{name} cannot be silenced, because such a manifest cannot be deployed"
            )),
        }
    }
}

codes! {
    Unreadable SyntaxError "syntax-error"
    "A document is not valid YAML or JSON."
    "Nothing in that document is checked; the file's other documents are. The usual causes are a \
     tab or a wrong depth in the indentation, an unclosed quote or bracket, and a file cut short."

    Unreadable UnrenderedTemplate "unrendered-template"
    "A document is a Helm template, not a manifest."
    "Its `{{ }}` actions have not been replaced. Render it first: \
     `helm template CHART | readyline plan -f -`."

    Unreadable EmptyFile "empty-file"
    "A file holds no document."
    "It is empty, or has only comments and separators. In a pipeline this usually means that the \
     command before `readyline` failed."

    Unreadable NotAManifest "not-a-manifest"
    "A document is not a Kubernetes object."
    "An object is a mapping with `apiVersion` and `kind`. Silence this code to run over a folder \
     that also holds other YAML, such as Helm values."

    Refusal UnknownField "unknown-field"
    "A field does not exist."
    "kubectl refuses unknown fields, and more lenient clients drop them, so that a misspelt probe \
     never runs. Names are case-sensitive. The keys of the pod spec and of its containers are \
     checked, and everything inside probes, ports and `lifecycle`."

    Refusal WrongType "wrong-type"
    "A field has a value of the wrong type."
    "Probe timings are whole numbers of seconds, without quotes or a unit. Where a string is \
     expected, quote anything that YAML reads as a number or a boolean, such as `8080`, `yes` or `off`."

    Refusal UnservedApiVersion "unserved-api-version"
    "The cluster does not serve this kind at this `apiVersion`."
    "The version is misspelt or has been removed. Use the one that the diagnostic names, or pass \
     `--kubernetes-version` if the cluster is older."

    Refusal InvalidName "invalid-name"
    "A name is missing, malformed or used twice."
    "Containers are named by DNS labels, unique in the pod. A port's name is 1 to 15 lowercase \
     letters, digits or hyphens, with a letter, and unique in its container. A readiness gate's \
     condition has the form of a label's key."

    Refusal NoContainers "no-containers"
    "The pod has no container."
    "Check the indentation of `containers`. If the file is a Kustomize patch, plan the output of \
     `kustomize build` instead."

    Refusal InvalidPort "invalid-port"
    "A port is missing, out of range or in conflict."
    "A port is a number from 1 to 65535. HTTP and TCP probes may give a port's name instead, but a \
     quoted number is neither. A host port can be taken only once, and with `hostNetwork` it must \
     equal the container's port."

    Refusal InvalidHandler "invalid-handler"
    "A probe or a hook does not have exactly one valid handler."
    "A probe has one of `exec`, `httpGet`, `tcpSocket` and `grpc`; a hook has `sleep` in place of \
     `grpc`. `exec` needs a command, `scheme` is `HTTP` or `HTTPS`, and a header's name is made of \
     letters, digits and hyphens."

    Refusal InvalidTiming "invalid-timing"
    "A delay, period, timeout or threshold is not allowed."
    "None may be negative. Liveness and startup probes need `successThreshold: 1`. A probe's \
     `terminationGracePeriodSeconds` is positive, and not for readiness. A hook cannot sleep for \
     longer than the pod's grace period."

    Refusal InvalidRestartPolicy "invalid-restart-policy"
    "A container's `restartPolicy` is not allowed."
    "Up to Kubernetes 1.33 only an init container may have one, and only `Always`. With container \
     restart rules, on by default from 1.35, any container may have `Always`, `OnFailure` or `Never`."

    Refusal ProbeOnInitContainer "probe-on-init-container"
    "An ordinary init container has a probe or a hook."
    "It runs to completion, so there is nothing to probe. To keep it running beside the other \
     containers, make it a native sidecar with `restartPolicy: Always`."

    Refusal NeedsNewerKubernetes "needs-newer-kubernetes"
    "The API server is too old for a field, or has its feature gate off."
    "The diagnostic names the version and the gate that the field needs. Describe the real cluster \
     with `--kubernetes-version` and `--feature`, or do without the field."

    Refusal KnativeUnsupportedField "knative-unsupported-field"
    "Knative does not allow a field that Kubernetes does."
    "Among them are `lifecycle`, `hostPort`, `readinessGates`, a probe's \
     `terminationGracePeriodSeconds`, and probes or `restartPolicy` on an init container."

    Refusal KnativeFeatureDisabled "knative-feature-disabled"
    "The manifest needs a Knative feature flag that is off."
    "Probes on a sidecar need `multi-container-probing`, several containers need `multi-container`, \
     and init containers need `kubernetes.podspec-init-containers`. Enable the flag in Knative's \
     `config-features` ConfigMap, and tell the planner with `--feature NAME=enabled`."

    Refusal KnativeInvalidPort "knative-invalid-port"
    "Knative refuses a declared port or a probe's port."
    "A revision declares one TCP port at most, unnamed or named `http1` or `h2c`, and not one of \
     queue-proxy's. With several containers, that port marks the one that serves. Leave a management \
     port undeclared and probe it by number. Only the serving container's probes may omit the port."

    Refusal KnativeInvalidTiming "knative-invalid-timing"
    "Knative refuses a readiness probe's timing."
    "Without `periodSeconds` Knative probes at its own fast pace, and refuses `failureThreshold` and \
     `timeoutSeconds`. Set `periodSeconds`, or remove both."

    Refusal KnativeCannotDeploy "knative-cannot-deploy"
    "Knative admits the manifest, and then cannot create its Deployment."
    "Knative checks little of what it passes on to Kubernetes, so `kubectl apply` succeeds and the \
     revision never gets a pod. The commonest cause is a startup probe without a port: Knative fills \
     in the port only for readiness probes and for HTTP and TCP liveness probes."

    Error TlsModeDropped "tls-mode-dropped"
    "A gRPC probe asks for TLS, and the API server drops the request."
    "With the gate `GRPCContainerProbeTLS` off, `mode` is removed without a word. The probe then \
     speaks plaintext to a TLS port and always fails."

    Error SidecarPolicyDropped "sidecar-policy-dropped"
    "A native sidecar becomes an ordinary init container."
    "With the gate `SidecarContainers` off, `restartPolicy` is removed without a word. The pod then \
     waits for ever for the sidecar to exit."

    Error KubeletTooOld "kubelet-too-old"
    "The API server admits a field that the kubelet cannot act on."
    "A kubelet before 1.24 finds no handler in a gRPC probe, so readiness and startup never pass and \
     liveness never fails. Native sidecars need 1.29, and `grpc.mode` needs 1.37. Upgrade the nodes, \
     or keep the pod off the old ones."

    Warning FieldIgnored "field-ignored"
    "A field is admitted and has no effect on this cluster."
    "The API server drops it because its feature gate is off, or the kubelet is too old to know it. \
     The plan shows what is left."

    Warning InvalidAnnotation "invalid-annotation"
    "A `readyline.dev/` annotation is misspelt, misplaced or has a bad value."
    "`readyline.dev/port` lists port numbers or declared names, `readyline.dev/early-routing` is \
     `\"on\"` or `\"off\"`, and `readyline.dev/mesh` is `\"true\"` or `\"false\"`. These three go on the pod \
     template. `readyline.dev/ignore` lists diagnostic codes, on the workload or on its template."

    Warning KnativeLivenessPortRewritten "knative-liveness-port-rewritten"
    "Knative replaces a liveness probe's port with the serving port."
    "Unless `multi-container-probing` is enabled, an HTTP or TCP liveness probe of the serving \
     container always goes to the serving port. If its path exists only on a management port, the \
     container restarts in a loop."

    Note NoTrafficPort "no-traffic-port"
    "Readyline cannot tell which port takes traffic."
    "Its backends are listed without ports. Declare a TCP port on the container, or name one in the \
     pod's annotation `readyline.dev/port`. A probe's port is never taken for a traffic port."
}

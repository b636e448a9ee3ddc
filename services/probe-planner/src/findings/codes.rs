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
            /// Every code. New ones come last, so that each keeps its number.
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

    /// Whether it is reported only when asked for.
    pub fn is_optional(self) -> bool {
        self == Self::NoLivenessProbe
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
    "Its `{{ }}` actions have not been replaced. Have it rendered with `readyline plan --chart CHART`, \
     or pipe in the output of `helm template`. In a folder such a file is skipped."

    Unreadable EmptyFile "empty-file"
    "A file holds no document."
    "It is empty, or has only comments and separators. In a pipeline this usually means that the \
     command before `readyline` failed."

    Unreadable NotAManifest "not-a-manifest"
    "A document is not a Kubernetes object."
    "An object is a mapping with `apiVersion` and `kind`. In a folder, a file that holds no object \
     at all is skipped."

    Refusal UnknownField "unknown-field"
    "A field does not exist."
    "kubectl refuses unknown fields, and more lenient clients drop them, so that a misspelt probe \
     never runs. Names are case-sensitive. The keys of the pod spec and of its containers are \
     checked, and everything inside probes, ports and `lifecycle`. `--fix` corrects a plain misspelling."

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
    "Check the indentation of `containers`. If the file is a Kustomize patch, plan its overlay \
     with `-k` instead."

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

    Error UnknownPortName "unknown-port-name"
    "A probe or a hook names a port that its container does not declare."
    "The API server accepts any name, but the kubelet looks it up only among the ports of the same \
     container. The probe then never runs: readiness and startup never pass, and liveness never \
     fails. Knative renames the serving port, so there a startup probe needs the number."

    Error HostIsNode "host-is-node"
    "A probe's or a hook's `host` is the loopback address."
    "The kubelet connects from the node's network, where `localhost` is the node. Remove `host`. \
     With `hostNetwork` the two are the same, and nothing is reported."

    Error HostIsElsewhere "host-is-elsewhere"
    "A probe's `host` sends it to another machine."
    "`host` chooses where to connect, not the `Host` header, so the result says nothing about the \
     pod. From Kubernetes 1.34 the baseline pod security level refuses it. For a virtual host, add \
     `{name: Host, value: ...}` under `httpHeaders`."

    Error VariableNotExpanded "variable-not-expanded"
    "A network probe or hook uses a variable."
    "`$(NAME)` is expanded in a container's `command` and `args`, but never in a path, a host, a \
     header or a gRPC service's name. Write the value, or use `exec` with a shell."

    Error KnativeNeverReady "knative-never-ready"
    "queue-proxy cannot run this readiness probe."
    "Knative takes network readiness probes away from the kubelet, so the API server never checks \
     them. A port out of range, a sidecar's port in quotes, or a bad scheme, header name or `%` escape \
     gives a pod that starts and is never ready."

    Warning FieldIgnored "field-ignored"
    "A field is admitted and has no effect on this cluster."
    "The API server drops it because its feature gate is off, or the kubelet is too old to know it. \
     In an OpenShift Template it may also be a field that does not exist. The plan shows what is left."

    Warning InvalidAnnotation "invalid-annotation"
    "A `readyline.dev/` annotation is misspelt, misplaced or has a bad value."
    "`readyline.dev/port` lists port numbers or declared names, `readyline.dev/early-routing` is \
     `\"on\"` or `\"off\"`, and `readyline.dev/mesh` is `\"true\"` or `\"false\"`. These three go on the pod \
     template. `readyline.dev/ignore` lists diagnostic codes, on the workload or on its template."

    Warning ProbeUsesServicePort "probe-uses-service-port"
    "A probe uses a Service's port in place of the pod's."
    "Probes go straight to the pod, so they need the Service's `targetPort`. Reported only when no \
     container declares the number and the container's arguments do not mention it."

    Warning PortNotTcp "port-not-tcp"
    "A probe goes to a port that is declared only for UDP or SCTP."
    "HTTP, TCP and gRPC probes all connect over TCP, whatever protocol the port is declared with."

    Warning ListensOnLoopback "listens-on-loopback"
    "The program seems to listen only on the loopback address."
    "The kubelet connects to the pod's IP and is refused. This is a guess from the arguments \
     and environment of the container that declares the port. Listen on all addresses, or use an `exec` probe."

    Warning HttpProbeOnGrpcPort "http-probe-on-grpc-port"
    "An HTTP/1.1 probe goes to a port that seems to speak only HTTP/2."
    "This is a guess from the port's name, in the pod or in a Service, or from `appProtocol`. Use a `grpc` probe, or \
     `protocol: HTTP2` where the cluster has it. Knative, too, probes an `h2c` port over HTTP/1.1, \
     unless `autodetect-http2` is enabled."

    Warning PlaintextProbeOnTlsPort "plaintext-probe-on-tls-port"
    "A plaintext probe goes to a port that seems to want TLS."
    "This is a guess from the port's name, a Service's `appProtocol`, or a setting that \
     switches TLS on or gives a certificate. An HTTP probe needs `scheme: HTTPS`. A gRPC probe needs `mode: TLS`, from Kubernetes \
     1.37 with the gate `GRPCContainerProbeTLS`, or else a plaintext health port."

    Warning ExecVariableNotExpanded "exec-variable-not-expanded"
    "A command uses a variable whose value it will not get."
    "In an exec probe `$(NAME)` is expanded only from a literal `value` under `env`, not from \
     `valueFrom` or `envFrom`; in a hook, never. `$NAME` needs a shell, which sees every variable: \
     `[sh, -c, 'check \"$NAME\"']`."

    Warning ExecOutlivesTimeout "exec-outlives-timeout"
    "An exec probe's command may take longer than the probe allows."
    "`timeoutSeconds` is 1 by default, and the kubelet has enforced it on commands since 1.20. The \
     command's own limit is read from `sleep`, `timeout`, and flags such as curl's `--max-time`."

    Warning TimeoutLongerThanPeriod "timeout-longer-than-period"
    "A probe's timeout is longer than its period."
    "Attempts never overlap, so a hang is noticed after `timeoutSeconds` x `failureThreshold`, later \
     than the period suggests. Reported when that is more than half as long again, and 10 s or more \
     later. Not reported for TCP probes, which never notice a hang, a startup probe with a period of 1 s, or \
     a readiness probe whose container liveness would kill about as soon."

    Warning KilledBeforeReady "killed-before-ready"
    "The container can be restarted before it has had time to start."
    "The readiness probe's `initialDelaySeconds` says how long a start takes, and the liveness or \
     startup probe gives up sooner. A startup probe with a generous `failureThreshold` holds liveness \
     back and costs a quick start nothing."

    Warning LivenessStricterThanReadiness "liveness-stricter-than-readiness"
    "Liveness makes the same check as readiness, and gives up sooner."
    "Under load the pod is restarted before it is taken out of rotation, which adds to the load on \
     the others. Sharing a check is fine when liveness is the more patient, both by `periodSeconds` x \
     `failureThreshold` and by the shortest stall that makes it give up."

    Warning StartExceedsDeadline "start-exceeds-deadline"
    "The probes allow a longer start than the rollout does."
    "After the progress deadline, 600 s by default, Knative gives a revision up and a Deployment \
     reports failure. Raise the annotation `serving.knative.dev/progress-deadline`, or \
     `progressDeadlineSeconds`. Native sidecars start one after another, so their startup probes add up."

    Warning PreStopOutlastsGrace "prestop-outlasts-grace"
    "A `preStop` hook sleeps through the whole grace period."
    "The grace period, 30 s by default, includes the hook. The program is killed almost as soon as \
     it is told to stop. Set `terminationGracePeriodSeconds` to the sleep plus the time to drain."

    Warning ServiceWithoutReadiness "service-without-readiness"
    "A Service selects pods that have no readiness probe."
    "They get traffic as soon as their containers run, so every rollout drops requests. Not reported \
     for a headless Service, one with `publishNotReadyAddresses`, one with only ports for metrics, \
     profiles and the like, or pods that run to completion. A Service that Readyline fills counts too."

    Warning KnativeDelayIgnored "knative-delay-ignored"
    "Knative routes before a readiness probe's `initialDelaySeconds` has passed."
    "queue-proxy ignores the delay, and the activator asks queue-proxy directly. Readyline keeps the \
     delay. Reported for any delay on a TCP probe, and from 10 s on others."

    Warning KnativeBackendUnprobed "knative-backend-unprobed"
    "The serving container forwards to a sidecar that has no readiness probe."
    "Traffic starts as soon as the front is up, and fails until the sidecar is. This is a guess from \
     a loopback address in the serving container's arguments or environment, other than for telemetry. \
     Of several sidecars, only one that mentions the port is reported."

    Warning KnativeVerifiesCertificate "knative-verifies-certificate"
    "queue-proxy verifies the certificate of an HTTPS readiness probe."
    "The kubelet accepts any certificate, so a probe that works in a Deployment fails under Knative \
     unless the certificate is trusted and valid for 127.0.0.1."

    Warning KnativeHostIgnored "knative-host-ignored"
    "Knative discards a readiness probe's `host`."
    "queue-proxy always probes 127.0.0.1, and a `Host` header has no effect there either."

    Warning KnativeProbesQueueProxy "knative-probes-queue-proxy"
    "A probe goes to one of queue-proxy's ports."
    "8008, 8012, 8013, 8022, 8112, 9090 and 9091 are queue-proxy's. A TCP probe of one that is open \
     always passes, and the container cannot listen there itself."

    Warning KnativePortClash "knative-port-clash"
    "The serving port is 8112, queue-proxy's TLS port."
    "Knative does not reserve it, but listens there when its internal TLS is on."

    Warning KnativeLivenessPortRewritten "knative-liveness-port-rewritten"
    "Knative replaces a liveness probe's port with the serving port."
    "Unless `multi-container-probing` is enabled, an HTTP or TCP liveness probe of the serving \
     container always goes to the serving port. If its path exists only on a management port, the \
     container restarts in a loop."

    Note KnativeExecSidecarBypassed "knative-exec-sidecar-bypassed"
    "Knative's activator routes past a sidecar's exec readiness probe."
    "queue-proxy cannot run the command, and Knative routes early all the same. Readyline waits for \
     the kubelet's verdict, and reports `probeOptimization` as false."

    Note KnativeServingPortUnchecked "knative-serving-port-unchecked"
    "Under Knative nothing checks that the serving port is open."
    "A readiness probe on a management port replaces Knative's own check of the serving port. \
     Readyline adds a connect gate for it."

    Note LivenessSameAsReadiness "liveness-same-as-readiness"
    "Liveness makes the same check as readiness, and gives up as soon."
    "A pod that is only overloaded is restarted at the moment it leaves rotation, before the relief \
     can help. Give liveness a larger `failureThreshold`, or a cheaper check."

    Note NoReadinessProbe "no-readiness-probe"
    "A container has no readiness probe."
    "It counts as ready once it has started, and for as long as it runs. Not reported for pods that \
     run to completion."

    Note NoLivenessProbe "no-liveness-probe"
    "A container has no liveness probe."
    "It is never restarted when it hangs. Many programs exit by themselves when they are broken, and \
     a poor liveness probe does more harm than none, so this is off by default."

    Note SidecarWithoutStartupProbe "sidecar-without-startup-probe"
    "A native sidecar has a readiness probe and no startup probe."
    "Readiness keeps traffic from the pod, but only a startup probe keeps the next container from \
     starting before the sidecar is up."

    Note UndeclaredPort "undeclared-port"
    "A probe uses a port number that its container does not declare."
    "That is allowed, and is sometimes a typo. Not reported when the container's arguments or \
     environment mention the number, or a Service forwards to it."

    Note NoDrainDelay "no-drain-delay"
    "Nothing delays the stop signal of a pod behind a Service."
    "Routers learn that a pod is going at about the time that it is told to stop, so some requests \
     arrive later. A `preStop` sleep of a few seconds covers the gap. `--fix` adds one of 5 s, and as \
     much to the grace period."

    Note NoTrafficPort "no-traffic-port"
    "Readyline cannot tell which port takes traffic."
    "Its backends are listed without ports. Declare a TCP port on the container, or name one in the \
     pod's annotation `readyline.dev/port`. A probe's port is never taken for a traffic port."

    Warning RepeatedKey "repeated-key"
    "A key is written twice in one mapping."
    "kubectl keeps the last and loses the first, and Kustomize and Flux refuse the file. A second \
     `livenessProbe` was often meant as `readinessProbe`. Reported in the pod spec, and on the way to it."

    Warning CommandInOneItem "command-in-one-item"
    "A whole command line is in one item of `command`."
    "No shell splits it, so the runtime looks for a program with spaces in its name. Write \
     `[test, -f, /run/up]`, or `[sh, -c, 'test -f /run/up']`. `--fix` splits a line that needs no shell."

    Warning OperatorWithoutShell "operator-without-shell"
    "A command has a pipe or another shell operator, and no shell."
    "`|`, `&&` and `>` reach the first program as arguments, and what follows them never runs. Write \
     `[sh, -c, 'a | b']`."

    Warning ScriptSplitIntoItems "script-split-into-items"
    "The script of `sh -c` is split into several items."
    "The shell runs only the first, so `[sh, -c, test, -f, /run/up]` runs a bare `test`. Not reported \
     when the script reads `$1` or the like. `--fix` joins the words of a single command."

    Warning ShellSyntax "shell-syntax"
    "The script of a probe or a hook has a syntax error."
    "The shell stops there and fails. Scripts of `sh`, `ash`, `dash` and `bash` are read as bash reads \
     them. A folded YAML string (`>`) joins lines, which then need `;` between them."

    Warning CommandAfterExec "command-after-exec"
    "A script goes on after `exec`."
    "`exec PROGRAM` replaces the shell, so the checks after it never run, and the probe passes without \
     them. An `exec` that only redirects is fine."

    Warning CurlIgnoresStatus "curl-ignores-status"
    "A probe runs curl without `--fail`."
    "curl then exits with 0 on any answer, a 503 included. Not reported when its output goes to another \
     command, a variable or a file."

    Warning NoShellInImage "no-shell-in-image"
    "A command needs a shell or a utility that the image seems to lack."
    "This is a guess from a word such as `distroless` or `chiseled` in the image's name. Run the \
     program's own binary, or use a network probe. From Kubernetes 1.30 the kubelet can sleep for a hook."

    Warning PathBeginsWithTwoSlashes "path-begins-with-two-slashes"
    "An HTTP path begins with `//`."
    "The kubelet reads the path as a URL and drops its host, so `//ready` asks for `/`. A template that \
     joins a prefix of `/` to a path is the usual cause."

    Warning PostStartRacesPort "poststart-races-port"
    "A `postStart` hook calls its own container's port, once."
    "The hook runs as the container starts, and is not retried. If the port is not open yet, the \
     container is killed. Do the work in the program, or wait for the port in a loop."

    Warning HealthPortMoved "health-port-moved"
    "A setting puts the health endpoints on another port than the probe's."
    "This is a guess from a setting such as `--health-probe-bind-address` or `MANAGEMENT_SERVER_PORT`, \
     which the diagnostic quotes. Settings in a file or a ConfigMap are not seen."

    Warning BasePathMissing "base-path-missing"
    "A setting puts the program under a prefix that the probe's path lacks."
    "This is a guess from a setting such as `SERVER_SERVLET_CONTEXT_PATH` or `--web.route-prefix`, which \
     the diagnostic quotes. Not reported for a separate management port."

    Warning HostNotAllowed "host-not-allowed"
    "The program answers only some host names, and the probe sends another."
    "The kubelet sends the pod's IP as `Host`. This is a guess from a setting such as `ALLOWED_HOSTS`, \
     which the diagnostic quotes. Add `{name: Host, value: ...}` under `httpHeaders`."

    Warning ShutdownOutlastsGrace "shutdown-outlasts-grace"
    "The program's own shutdown takes longer than the grace period."
    "The grace period, 30 s by default, must hold the `preStop` hook and then the program's delay and \
     its wait for requests. This is a guess from a setting such as `--shutdown-timeout`, which the \
     diagnostic quotes."

    Warning ServiceTargetNameUndeclared "service-target-name-undeclared"
    "A Service forwards to a port name that none of its pods declares."
    "The pods turn Ready, and that port of the Service has no endpoints. Not reported for a headless \
     Service, or when any workload that the Service selects has the name."

    Warning OptInMisplaced "opt-in-misplaced"
    "`readyline.dev/workload` or `readyline.dev/track` is where it has no effect."
    "`readyline.dev/workload` is a label of the pod template, or an annotation of a Service without a \
     selector. `readyline.dev/track` is a label of a Namespace."

    Warning ServiceNamesNoWorkload "service-names-no-workload"
    "A Service asks Readyline for a workload that is not in the input."
    "Its annotation `readyline.dev/workload` must equal the pods' label of that name or, for pods without \
     the label, a name such as `deployment.web`. If the pods are defined elsewhere, silence this code with \
     the annotation on the Service."

    Note LongInitialDelay "long-initial-delay"
    "A readiness or startup probe waits more than 10 s before its first attempt."
    "Every start takes that long however soon the program is up, and nothing can shorten it. A readiness \
     probe needs no delay, and a startup probe can allow as long with a larger `failureThreshold`. \
     `--fix` makes that change. A liveness probe's delay costs a start nothing, and is not reported."

    Note SlowStartupProbe "slow-startup-probe"
    "A startup probe has a period of more than 5 s."
    "A start loses up to a period after the program is up. A period of 1 s with a `failureThreshold` that \
     many times larger allows as long. `--fix` makes that change."
}

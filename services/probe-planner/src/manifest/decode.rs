//! Decodes a pod spec from its tree.

use super::{
    Platform,
    reader::{Field, Reader},
    schema,
    spec::{
        Container, ContainerPort, EnvVar, Exec, Grpc, Handlers, Header, HttpGet, Lifecycle,
        PodSpec, Probe, TcpSocket,
    },
};

impl Reader<'_> {
    pub(super) fn pod_spec<'a>(&mut self, field: Field<'a, '_>, path: &'a str) -> PodSpec<'a> {
        let mut spec = PodSpec { path, ..PodSpec::default() };
        self.object(field, &schema::POD, |reader, key, field| match key {
            "containers" => spec.containers = reader.list(field, Self::container),
            "initContainers" => spec.init_containers = reader.init_containers(field),
            "hostNetwork" => spec.host_network = reader.boolean(field),
            "readinessGates" => spec.readiness_gates = reader.list(field, Self::readiness_gate),
            "restartPolicy" => spec.restart_policy = reader.string(field),
            "terminationGracePeriodSeconds" => {
                spec.termination_grace_period_seconds = Some(reader.integer(field))
            }
            _ => {}
        });
        spec
    }

    /// Knative has no schema of its own for init containers.
    pub(super) fn init_containers<'a>(&mut self, field: Field<'a, '_>) -> Vec<Container<'a>> {
        let mut reader = Reader { platform: Platform::Kubernetes, findings: self.findings };
        reader.list(field, |reader, field| Container { is_init: true, ..reader.container(field) })
    }

    fn readiness_gate<'a>(&mut self, field: Field<'a, '_>) -> &'a str {
        let mut condition = "";
        self.object(field, &schema::READINESS_GATE, |reader, _, field| {
            condition = reader.string(field)
        });
        condition
    }

    pub(super) fn container<'a>(&mut self, field: Field<'a, '_>) -> Container<'a> {
        let mut container = Container { path: field.path.to_string(), ..Container::default() };
        let mut args = Vec::new();
        self.object(field, &schema::CONTAINER, |reader, key, field| match key {
            "name" => container.name = reader.string(field).into(),
            "image" => container.image = field.node.as_str().unwrap_or_default(),
            "command" => container.command_line = reader.list(field, Self::string),
            "args" => args = reader.list(field, Self::string),
            "env" => container.env = reader.list(field, Self::env_var),
            "envFrom" => container.has_env_from = !field.node.items().is_empty(),
            "ports" => container.ports = reader.list(field, Self::container_port),
            "startupProbe" => container.startup = Some(reader.probe(field)),
            "readinessProbe" => container.readiness = Some(reader.probe(field)),
            "livenessProbe" => container.liveness = Some(reader.probe(field)),
            "lifecycle" => container.lifecycle = Some(Box::new(reader.lifecycle(field))),
            "restartPolicy" => container.restart_policy = Some(reader.string(field)),
            _ => {}
        });
        container.command_line.append(&mut args);
        container
    }

    fn env_var<'a>(&mut self, field: Field<'a, '_>) -> EnvVar<'a> {
        let (mut name, mut value, mut is_literal) = ("", "", true);
        for (key, node) in self.entries(field) {
            let field = Field { node, path: format_args!("{}.{key}", field.path) };
            match key {
                "name" => name = self.string(field),
                "value" => value = self.string(field),
                "valueFrom" => is_literal = false,
                _ => {}
            }
        }
        EnvVar { name, value: is_literal.then_some(value) }
    }

    fn container_port<'a>(&mut self, field: Field<'a, '_>) -> ContainerPort<'a> {
        let mut port = ContainerPort::default();
        self.object(field, &schema::PORT, |reader, key, field| match key {
            "name" => port.name = reader.string(field),
            "containerPort" => port.container_port = reader.integer(field),
            "hostPort" => port.host_port = reader.integer(field),
            "hostIP" => port.host_ip = reader.string(field),
            "protocol" => port.protocol = reader.string(field),
            _ => {}
        });
        port
    }

    pub(super) fn probe<'a>(&mut self, field: Field<'a, '_>) -> Probe<'a> {
        let mut probe = Probe::default();
        let refusals_before = self.findings.refusals();
        self.object(field, &schema::PROBE, |reader, key, field| match key {
            "initialDelaySeconds" => probe.timing.initial_delay_seconds = reader.integer(field),
            "periodSeconds" => probe.timing.period_seconds = reader.integer(field),
            "timeoutSeconds" => probe.timing.timeout_seconds = reader.integer(field),
            "successThreshold" => probe.timing.success_threshold = reader.integer(field),
            "failureThreshold" => probe.timing.failure_threshold = reader.integer(field),
            "terminationGracePeriodSeconds" => {
                probe.termination_grace_period_seconds = Some(reader.integer(field))
            }
            _ => reader.handler(&mut probe.handlers, key, field),
        });
        probe.has_unknown_fields = self.findings.refusals() > refusals_before;
        probe
    }

    fn lifecycle<'a>(&mut self, field: Field<'a, '_>) -> Lifecycle<'a> {
        let mut lifecycle = Lifecycle::default();
        self.object(field, &schema::LIFECYCLE, |reader, key, field| match key {
            "postStart" => lifecycle.post_start = Some(reader.hook(field)),
            "preStop" => lifecycle.pre_stop = Some(reader.hook(field)),
            _ => {}
        });
        lifecycle
    }

    fn hook<'a>(&mut self, field: Field<'a, '_>) -> Handlers<'a> {
        let mut hook = Handlers::default();
        self.object(field, &schema::HOOK, |reader, key, field| {
            reader.handler(&mut hook, key, field)
        });
        hook
    }

    fn handler<'a>(&mut self, handlers: &mut Handlers<'a>, key: &str, field: Field<'a, '_>) {
        match key {
            "exec" => {
                let exec = handlers.exec.insert(Exec::default());
                self.object(field, &schema::EXEC, |reader, _, field| {
                    exec.command = reader.list(field, Self::string)
                });
            }
            "httpGet" => handlers.http_get = Some(self.http_get(field)),
            "tcpSocket" => {
                let tcp = handlers.tcp_socket.insert(TcpSocket::default());
                self.object(field, &schema::TCP_SOCKET, |reader, key, field| match key {
                    "port" => tcp.port = reader.port(field),
                    _ => tcp.host = reader.string(field),
                });
            }
            "grpc" => {
                let grpc = handlers.grpc.insert(Grpc::default());
                self.object(field, &schema::GRPC, |reader, key, field| match key {
                    "port" => grpc.port = reader.integer(field),
                    "service" => grpc.service = reader.string(field),
                    _ => grpc.mode = Some(reader.string(field)),
                });
            }
            "sleep" => {
                let seconds = handlers.sleep.insert(0);
                self.object(field, &schema::SLEEP, |reader, _, field| {
                    *seconds = reader.integer(field)
                });
            }
            _ => {}
        }
    }

    fn http_get<'a>(&mut self, field: Field<'a, '_>) -> HttpGet<'a> {
        let mut get = HttpGet::default();
        self.object(field, &schema::HTTP_GET, |reader, key, field| match key {
            "path" => get.path = reader.string(field),
            "port" => get.port = reader.port(field),
            "host" => get.host = reader.string(field),
            "scheme" => get.scheme = reader.string(field),
            "protocol" => get.protocol = Some(reader.string(field)),
            "httpHeaders" => get.http_headers = reader.list(field, Self::header),
            _ => {}
        });
        get
    }

    fn header<'a>(&mut self, field: Field<'a, '_>) -> Header<'a> {
        let mut header = Header::default();
        self.object(field, &schema::HEADER, |reader, key, field| match key {
            "name" => header.name = reader.string(field),
            _ => header.value = reader.string(field),
        });
        header
    }
}

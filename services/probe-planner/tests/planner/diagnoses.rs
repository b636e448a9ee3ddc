//! Each kind of mistake, wherever it can occur, beside what looks like it and is right.

use readyline_probe_planner::compile;

use crate::support::*;

/// The same for each network handler, to port 8080.
fn every_handler(entries: &str) -> Vec<String> {
    ["httpGet", "tcpSocket", "grpc"]
        .iter()
        .flat_map(|handler| everywhere(entries, &format!("{handler}: {{port: 8080}}")))
        .collect()
}

#[test]
fn a_port_name_must_be_the_containers_own() {
    let hook = app("lifecycle: {preStop: {httpGet: {port: admin}}}");
    let wrong = [
        everywhere(WEB, "httpGet: {port: wbe}"),
        everywhere(WEB, "tcpSocket: {port: x}"),
        vec![hook],
    ]
    .concat();
    tells_apart("unknown-port-name", "", &wrong, &everywhere(WEB, "httpGet: {port: web}"));
    let borrowed = planned(&app("}, {name: other, readinessProbe: {tcpSocket: {port: web}}"), "");
    assert!(borrowed.diagnostics.iter().any(|found| found.fix.contains("the number 8080")));
}

#[test]
fn undeclared_ports() {
    let other = "ports: [{containerPort: 9000}]";
    let mentioned = every_handler(&format!("{other}, args: ['--health=:8080']"));
    tells_apart(
        "undeclared-port",
        "",
        &every_handler(other),
        &[every_handler(WEB), mentioned.clone()].concat(),
    );

    let udp = "ports: [{containerPort: 8080, protocol: UDP}]";
    tells_apart(
        "port-not-tcp",
        "",
        &every_handler(udp),
        &every_handler(&udp.replace("}]", "}, {containerPort: 8080}]")),
    );

    let served = |manifests: Vec<String>, ports: &str| -> Vec<_> {
        manifests
            .iter()
            .filter(|manifest| !manifest.contains("livenessProbe"))
            .map(|manifest| behind_service(manifest, ports))
            .collect()
    };
    let forwards = "ports: [{port: 8080, targetPort: 9000}]";
    let right =
        [served(every_handler(other), "ports: [{port: 8080}]"), served(mentioned, forwards)]
            .concat();
    let calls = every_handler(&format!("{other}, env: [{{name: DB, value: 'http://api:8080'}}]"));
    let wrong = served([every_handler(other), calls].concat(), forwards);
    tells_apart("probe-uses-service-port", "", &wrong, &right);
}

#[test]
fn listening_on_loopback() {
    let with = |settings: &[&str]| -> Vec<_> {
        settings.iter().flat_map(|setting| every_handler(&format!("{WEB}, {setting}"))).collect()
    };
    let wrong = with(&[
        "args: ['--listen=127.0.0.1:8080']",
        "command: [sh, -c, 'gunicorn -b localhost:8080 app']",
        "args: [--host, 127.0.0.1, --port, '8080']",
        "args: [--bind-address=127.0.0.1]",
        "args: ['--listen=127.0.0.1:$(PORT)'], env: [{name: PORT, value: '8080'}]",
        "args: [--host, 127.0.0.1, -p, '8080']",
        "env: [{name: HOST, value: 127.0.0.1}]",
        "env: [{name: HTTP_ADDR, value: '[::1]:8080'}]",
    ]);
    let right = with(&[
        "args: ['--listen=127.0.0.1:9090']",
        "args: ['--listen-urls=http://127.0.0.1:8080,http://$(POD_IP):8080']",
        "args: ['--advertise-address=127.0.0.1:8080']",
        "args: [--host=127.0.0.1, --port=5432]",
        "env: [{name: DB_HOST, value: localhost}]",
        "env: [{name: BASE_HOST, value: 'localhost:8080'}]",
        "args: [--host, 0.0.0.0], env: [{name: HOST, value: 127.0.0.1}]",
    ]);
    tells_apart("listens-on-loopback", "", &wrong, &right);
}

#[test]
fn a_port_is_judged_by_the_container_that_declares_it() {
    let probed_by_other = |owner: &str, prober: &str| {
        [app(&format!(
            "{owner}}}, {{name: other, {prober}readinessProbe: {{httpGet: {{port: 8080}}}}"
        ))]
    };
    let binds = "args: ['--listen=127.0.0.1:8080'], ";
    let calls = "env: [{name: APP_ADDR, value: 'localhost:8080'}], ";
    tells_apart(
        "listens-on-loopback",
        "",
        &probed_by_other(binds, ""),
        &probed_by_other("", calls),
    );
    let plain = probed_by_other("", "");
    tells_apart("http-probe-on-grpc-port", "", &[plain[0].replace("web", "grpc")], &plain);
}

#[test]
fn a_services_name_for_a_port_tells_of_grpc_and_not_of_tls() {
    let probed = app("readinessProbe: {httpGet: {port: web}}");
    let named = |own, name: &str| {
        behind_service(
            &probed.replace("web", own),
            &format!("ports: [{{name: {name}, port: 8080}}]"),
        )
    };
    tells_apart(
        "http-probe-on-grpc-port",
        "",
        &[named("api", "grpc")],
        &[named("http", "grpc"), named("api", "grpc-web"), named("api", "https")],
    );
}

#[test]
fn hosts() {
    let to = |host: &str| {
        [
            everywhere(WEB, &format!("httpGet: {{port: web, host: '{host}'}}")),
            everywhere(WEB, &format!("tcpSocket: {{port: web, host: '{host}'}}")),
        ]
        .concat()
    };
    let on_node = |host| {
        to(host)
            .iter()
            .map(|manifest| manifest.replace("spec: {", "spec: {hostNetwork: true, "))
            .collect::<Vec<_>>()
    };
    tells_apart(
        "host-is-node",
        "",
        &[to("localhost"), to("127.0.0.1"), to("::1")].concat(),
        &on_node("localhost"),
    );
    let header =
        everywhere(WEB, "httpGet: {port: web, httpHeaders: [{name: Host, value: shop.example}]}");
    tells_apart(
        "host-is-elsewhere",
        "",
        &[to("shop.example"), to("192.0.2.1")].concat(),
        &[header, on_node("192.0.2.1")].concat(),
    );
}

#[test]
fn protocols() {
    let to = |name: &str, probe| everywhere(&WEB.replace("web", name), probe);
    let (http, grpc) = ("httpGet: {port: 8080}", "grpc: {port: 8080}");
    let cluster = "1.37 H2CContainerProbe=enabled GRPCContainerProbeTLS=enabled";
    let right = [
        to("grpc", grpc),
        to("grpc-web", http),
        to("grpc", "httpGet: {port: 8080, protocol: HTTP2}"),
    ]
    .concat();
    let by_service = behind_service(
        &app("readinessProbe: {httpGet: {port: web}}").replace("web", "api"),
        "ports: [{port: 8080, appProtocol: grpc}]",
    );
    tells_apart(
        "http-probe-on-grpc-port",
        cluster,
        &[to("grpc", http), to("h2c", http), vec![by_service]].concat(),
        &right,
    );

    let certified =
        everywhere("ports: [{containerPort: 8080}], args: [--tls-cert-file=/a.crt]", grpc);
    let right = [
        to("https", "httpGet: {port: 8080, scheme: HTTPS}"),
        to("grpc-tls", "grpc: {port: 8080, mode: TLS}"),
        to("https", "tcpSocket: {port: 8080}"),
        to("no-tls", http),
    ];
    tells_apart(
        "plaintext-probe-on-tls-port",
        cluster,
        &[to("https", http), to("grpc-tls", grpc), certified].concat(),
        &right.concat(),
    );
}

#[test]
fn variables() {
    let env = format!("{WEB}, env: [{{name: FIXED, value: a}}, {{name: LATE, valueFrom: {{}}}}]");
    let with = |probes: &[&str]| -> Vec<_> {
        probes.iter().flat_map(|probe| everywhere(&env, probe)).collect()
    };
    let wrong = with(&[
        "httpGet: {port: web, path: '$(FIXED)/ready'}",
        "httpGet: {port: web, httpHeaders: [{name: A, value: 'Bearer ${LATE}'}]}",
        "tcpSocket: {port: web, host: '$(LATE)'}",
        "httpGet: {port: web, path: '${PREFIX}/r'}",
        "grpc: {port: 8080, service: '$(FIXED)'}",
    ]);
    tells_apart(
        "variable-not-expanded",
        "",
        &wrong,
        &with(&["httpGet: {port: web, path: /odata/$metadata}"]),
    );

    let wrong = with(&[
        "exec: {command: [check, '$(LATE)']}",
        "exec: {command: [check, $FIXED]}",
        "exec: {command: [sh, -c, 'check $(LATE)']}",
    ]);
    let right = with(&[
        "exec: {command: [check, '$(FIXED)', '$$(LATE)']}",
        "exec: {command: [/bin/sh, -c, 'check $LATE $(hostname)']}",
    ]);
    tells_apart("exec-variable-not-expanded", "", &wrong, &right);

    let (imports, queue) = (
        format!("{WEB}, envFrom: [{{secretRef: {{name: a}}}}]"),
        "exec: {command: [check, $QUEUE]}",
    );
    let right =
        [everywhere(WEB, queue), everywhere(&imports, "exec: {command: [awk, '{print $NF}']}")];
    tells_apart("exec-variable-not-expanded", "", &everywhere(&imports, queue), &right.concat());
}

#[test]
fn timeouts() {
    let running = |commands: &[&str], timeout: u8| -> Vec<_> {
        commands
            .iter()
            .flat_map(|command| {
                everywhere(
                    WEB,
                    &format!("exec: {{command: [{command}]}}, timeoutSeconds: {timeout}"),
                )
            })
            .collect()
    };
    let slow = [
        "curl, -f, -m, '8'",
        "sh, -c, 'timeout 8s check'",
        "wget, --timeout=8",
        "curl, -f, -m8",
        "curl, -fsSm, '8'",
        "timeout, -s, KILL, '8', check",
        "sh, -c, 'timeout 2 check; curl -f -m 8 x'",
        "probe, -rpc-timeout=8000ms",
        "sh, -c, 'sleep 4; sleep 4'",
    ];
    let right = [
        running(&slow, 9),
        running(
            &[
                "check, --timeout=800",
                "grep, -m, '8'",
                "timeout, '1', curl, -f, --max-time, '10', x",
                "timeout, '1', sh, -c, 'check; sleep 9'",
                "pg_isready, -hhost10",
            ],
            1,
        ),
    ]
    .concat();
    tells_apart("exec-outlives-timeout", "", &running(&slow, 5), &right);
    tells_apart("exec-outlives-timeout", "ExecProbeTimeout=disabled", &[], &running(&slow, 5));

    let timed = |timeout| {
        everywhere(
            WEB,
            &format!("httpGet: {{port: web}}, periodSeconds: 2, timeoutSeconds: {timeout}"),
        )
    };
    tells_apart("timeout-longer-than-period", "", &timed(6), &[timed(2), timed(5)].concat());
    let killed_first = app(
        "readinessProbe: {grpc: {port: 8080}, timeoutSeconds: 60}, livenessProbe: {httpGet: {port: web}}",
    );
    tells_apart("timeout-longer-than-period", "", &[], &[killed_first]);
    let just_over =
        everywhere(WEB, "httpGet: {port: web}, timeoutSeconds: 15, failureThreshold: 8");
    tells_apart("timeout-longer-than-period", "", &[], &just_over);
    let tcp: Vec<_> = timed(6).iter().map(|http| http.replace("httpGet", "tcpSocket")).collect();
    tells_apart("timeout-longer-than-period", "", &[], &tcp);
}

#[test]
fn slow_starts() {
    let slow = "readinessProbe: {httpGet: {port: web}, initialDelaySeconds: 60}";
    let liveness = |delay| {
        format!("{slow}, livenessProbe: {{tcpSocket: {{port: web}}, initialDelaySeconds: {delay}}}")
    };
    let startup = |failures| {
        format!(
            "{}, startupProbe: {{httpGet: {{port: web}}, failureThreshold: {failures}}}",
            liveness(0)
        )
    };
    tells_apart(
        "killed-before-ready",
        "",
        &[app(&liveness(39)), app(&startup(3)), app(&startup(3).replace("httpGet", "tcpSocket"))],
        &[
            app(&liveness(40)),
            app(&startup(30)),
            app(&format!(
                "{}, lifecycle: {{postStart: {{exec: {{command: [sleep, '40']}}}}}}",
                liveness(0)
            )),
        ],
    );

    let after_sidecar = |failures| {
        let sidecar = "{name: db, restartPolicy: Always, startupProbe: {exec: {command: [ok]}, failureThreshold: 30}}";
        app(&startup(failures))
            .replace("spec: {", &format!("spec: {{initContainers: [{sidecar}], "))
    };
    tells_apart("start-exceeds-deadline", "", &[after_sidecar(31)], &[after_sidecar(30)]);

    let patient = app(&startup(61));
    let extended = patient.replace("spec:\n", "spec:\n  progressDeadlineSeconds: 610\n");
    let no_deadline = patient.replace("Deployment", "StatefulSet");
    tells_apart(
        "start-exceeds-deadline",
        "",
        &[patient],
        &[extended, no_deadline, app(&startup(60))],
    );
}

#[test]
fn liveness_that_repeats_readiness() {
    let pairs = |pairs: &[(&str, &str)], failures: u8| -> Vec<_> {
        pairs
            .iter()
            .map(|(a, b)| {
                app(&format!(
                    "readinessProbe: {{{a}}}, livenessProbe: {{{b}, failureThreshold: {failures}}}"
                ))
            })
            .collect()
    };
    let same = [
        ("httpGet: {port: web, path: /a}", "httpGet: {port: 8080, path: a}"),
        ("tcpSocket: {port: web}", "tcpSocket: {port: 8080}"),
        ("grpc: {port: 8080}", "grpc: {port: 8080}"),
        ("exec: {command: [a]}", "exec: {command: [a]}"),
    ];
    let different = [
        ("httpGet: {port: web, path: /a}", "httpGet: {port: web, path: /b}"),
        ("grpc: {port: 8080}", "grpc: {port: 8080, service: live}"),
        ("exec: {command: [a]}", "exec: {command: [b]}"),
    ];
    tells_apart(
        "liveness-stricter-than-readiness",
        "",
        &pairs(&same, 2),
        &[pairs(&same, 3), pairs(&different, 2)].concat(),
    );
    let rare = [("httpGet: {port: web}", "httpGet: {port: web}, periodSeconds: 60")];
    tells_apart("liveness-stricter-than-readiness", "", &pairs(&rare, 1), &pairs(&rare, 2));
    tells_apart("liveness-same-as-readiness", "", &pairs(&same, 3), &pairs(&same, 4));
}

#[test]
fn missing_probes() {
    let (bare, probed) = (app(""), app("readinessProbe: {tcpSocket: {port: web}}"));
    let job = bare.replace("apps/v1", "batch/v1").replace("Deployment", "Job");
    tells_apart(
        "no-readiness-probe",
        "",
        std::slice::from_ref(&bare),
        &[probed.clone(), job.clone()],
    );

    let ports = "ports: [{port: 80, targetPort: web}]";
    let exposed = behind_service(&bare, ports);
    let placed = |manifest: &str, name: &str, namespace: &str| {
        manifest.replace(
            &format!("{{name: {name}}}"),
            &format!("{{name: {name}, namespace: {namespace}}}"),
        )
    };
    let in_shop = placed(&exposed, "cart", "shop");
    let right = [
        behind_service(&probed, ports),
        behind_service(&job, ports),
        behind_service(&bare, &format!("clusterIP: None, {ports}")),
        placed(&in_shop, "front", "other"),
        exposed.replace("selector: {app: cart}", "selector: {app: cart, tier: other}"),
    ];
    let wrong =
        [placed(&exposed, "front", "shop"), placed(&in_shop, "front", "shop"), in_shop, exposed];
    tells_apart("service-without-readiness", "", &wrong, &right);

    tells_apart(
        "no-liveness-probe",
        "enable=no-liveness-probe",
        std::slice::from_ref(&bare),
        &[job],
    );
    tells_apart("no-liveness-probe", "", &[], &[bare]);
    let sidecars = everywhere(WEB, "tcpSocket: {port: web}");
    tells_apart("sidecar-without-startup-probe", "", &sidecars[3..4], &sidecars[..3]);
}

#[test]
fn stopping() {
    let stopping = |hook: &str| {
        app(&format!("readinessProbe: {{tcpSocket: {{port: web}}}}, lifecycle: {{{hook}}}"))
    };
    let sleeps = stopping("preStop: {exec: {command: [sh, -c, 'sleep 1m && quit']}}");
    let longer = sleeps.replace("spec: {", "spec: {terminationGracePeriodSeconds: 90, ");
    let brief = stopping("preStop: {sleep: {seconds: 5}}");
    tells_apart(
        "prestop-outlasts-grace",
        "",
        &[sleeps, stopping("preStop: {sleep: {seconds: 30}}")],
        &[longer, brief.clone()],
    );

    let script =
        |script: &str| stopping(&format!("preStop: {{exec: {{command: [sh, -c, '{script}']}}}}"));
    let either = "if a; then sleep 20; else sleep 15; fi";
    tells_apart(
        "prestop-outlasts-grace",
        "",
        &[
            script(&format!("sleep 10; {either}")),
            script("stop() { sleep 60; }; stop"),
            script("sleep 60").replace("[sh,", "[tini, --, sh,"),
        ],
        &[script(either), script("case $A in a) sleep 20;; *) sleep 15;; esac")],
    );

    let ports = "ports: [{port: 8080}]";
    tells_apart(
        "no-drain-delay",
        "",
        &[behind_service(&stopping(""), ports)],
        &[behind_service(&brief, ports), stopping("")],
    );
}

#[test]
fn a_code_is_silenced_by_option_or_annotation_and_a_refusal_never() {
    let wrong = app("readinessProbe: {httpGet: {port: web, host: localhost}}");
    let ignore = "annotations: {readyline.dev/ignore: 'no-drain-delay, host-is-node'}";
    assert_eq!(codes(&wrong, ""), ["host-is-node"]);
    assert_eq!(codes(&wrong, "ignore=host-is-node"), [""; 0]);
    assert_eq!(codes(&wrong.replace("annotations: {}", ignore), ""), [""; 0]);
    assert_eq!(
        codes(&wrong.replace("{name: cart}", &format!("{{name: cart, {ignore}}}")), ""),
        [""; 0]
    );

    let refused = annotated("readyline.dev/ignore: no-containers", "");
    assert_eq!(codes(&refused, ""), ["no-containers"]);
    let error = |cluster| compile(&request(&refused, cluster)).unwrap_err().to_string();
    assert!(error("ignore=no-containers").contains("cannot be silenced"));
    assert!(error("ignore=host-is-nod").ends_with("did you mean host-is-node?"));
}

#[test]
fn silenced_findings_leave_room_for_others() {
    let container = |name: &str, probe: &str| {
        format!("{{name: {name}, livenessProbe: {{tcpSocket: {{{probe}}}}}}}, ")
    };
    let flood: String =
        (0..250).map(|n| container(&format!("c{n}"), "port: 1, host: localhost")).collect();
    let spec = format!("containers: [{flood}{}]", container("last", "port: web"));
    assert_eq!(alarms(&deployment(&spec), "").len(), 200);
    assert_eq!(alarms(&deployment(&spec), "ignore=host-is-node"), ["unknown-port-name"]);
    assert_eq!(
        alarms(&annotated("readyline.dev/ignore: host-is-node", &spec), ""),
        ["unknown-port-name"]
    );
}

#[test]
fn annotations_that_would_do_nothing_are_reported() {
    let with = |annotation: &str| {
        app("").replace("annotations: {}", &format!("annotations: {{readyline.dev/{annotation}}}"))
    };
    let misplaced =
        app("").replace("{name: cart}", "{name: cart, annotations: {readyline.dev/port: web}}");
    let wrong = [
        with("port: admin"),
        with("ports: web"),
        with("early-routing: 'false'"),
        with("ignore: nothing"),
        misplaced,
    ];
    tells_apart("invalid-annotation", "", &wrong, &[with("port: web")]);
    assert_eq!(codes(&with("early-routing: off"), ""), ["wrong-type"]);
}

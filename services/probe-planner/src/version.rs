//! The planner's version, and the test that says when to raise it.

/// Stored and cached plans are compiled again when this differs. Raise it with any change that
/// gives some model, or some live Pod, another plan.
pub const PLANNER_VERSION: &str = "3";

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use readyline_proto::v1::{Container, Plan, ProbeModel};
    use serde_json::{Value, json};
    use sha2::{Digest, Sha256};

    use super::PLANNER_VERSION;
    use crate::{compile::compile_pod, gates};

    /// Each version, and the digest of its plans for [`corpus`]. When plans change, add a line.
    /// Replace the last digest only if it is the corpus that has changed.
    const DIGESTS: &[(&str, &str)] = &[("3", "93f22c8cd5ab000f")];

    const PODS: usize = 3000;

    /// A generator of its own, so that no upgrade of a library changes the corpus.
    struct Random(u64);

    impl Random {
        fn below(&mut self, bound: usize) -> usize {
            self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (self.0 >> 33) as usize % bound
        }

        fn pick(&mut self, choices: Value) -> Value {
            choices[self.below(choices.as_array().unwrap().len())].clone()
        }

        /// One of `choices` once in `times`, and otherwise null.
        fn seldom(&mut self, times: usize, choices: Value) -> Value {
            if self.below(times) == 0 { self.pick(choices) } else { Value::Null }
        }
    }

    fn probe(random: &mut Random) -> Value {
        let port = random.pick(json!([8080, 8080, "web", 9090, 8012, "missing"]));
        let host = random.seldom(8, json!(["db.example", "127.0.0.1"]));
        let mut probe = random.pick(json!([
            {"httpGet": {"port": port, "host": host, "path": "/ready"}},
            {"httpGet": {"port": port, "scheme": "HTTPS", "httpHeaders": [{"name": "A", "value": "b"}]}},
            {"httpGet": {"port": port, "protocol": "HTTP2"}},
            {"httpGet": {"port": 15020, "path": "/app-health/app/readyz"}},
            {"tcpSocket": {"port": port, "host": host}},
            {"tcpSocket": {"port": port}, "futureField": 1},
            {"grpc": {"port": 8080, "service": "a.B"}},
            {"grpc": {"port": 9090, "mode": "TLS"}},
            {"exec": {"command": ["true"]}},
            {"futureHandler": {}},
        ]));
        for field in [
            "initialDelaySeconds",
            "periodSeconds",
            "timeoutSeconds",
            "successThreshold",
            "failureThreshold",
        ] {
            probe[field] = random.seldom(2, json!([0, 1, 2, 30]));
        }
        probe
    }

    fn container(random: &mut Random, name: Value) -> Value {
        let ports = random.pick(json!([
            [],
            [{"name": "web", "containerPort": 8080}],
            [{"name": "user-port", "containerPort": 8080}],
            [{"containerPort": 53, "protocol": "UDP"}, {"name": "admin", "containerPort": 9090}],
        ]));
        let mut container = json!({"name": name, "ports": ports});
        for (field, times) in [("startupProbe", 4), ("readinessProbe", 2), ("livenessProbe", 3)] {
            if random.below(times) == 0 {
                container[field] = probe(random);
            }
        }
        container
    }

    fn pod(random: &mut Random) -> Value {
        let mut containers = vec![container(random, json!("app"))];
        let names = json!([
            "side",
            "istio-proxy",
            "linkerd-proxy",
            "kuma-sidecar",
            "consul-dataplane",
            "envoy-sidecar",
            "queue-proxy"
        ]);
        let name = random.seldom(3, names);
        if !name.is_null() {
            containers.insert(random.below(2), container(random, name));
        }
        if random.below(4) == 0 {
            let mut proxy = container(random, json!("queue-proxy"));
            let queued: Value = (0..random.below(3)).map(|_| probe(random)).collect();
            proxy["ports"] = json!([{"name": "queue-port", "containerPort": 8012}]);
            proxy["env"] =
                json!([{"name": "SERVING_READINESS_PROBE", "value": queued.to_string()}]);
            containers.push(proxy);
        }
        let mut init = container(random, json!("init"));
        init["restartPolicy"] = random.seldom(3, json!(["Always"]));
        let gate = json!({"conditionType": "example.com/lb"});
        json!({
            "metadata": {
                "labels": {"istio.io/dataplane-mode": random.seldom(20, json!(["ambient", "none"]))},
                "annotations": {
                    "readyline.dev/port": random.seldom(4, json!(["admin", "81, web,8080", "x,0"])),
                    "readyline.dev/early-routing": random.seldom(10, json!(["on", "off", "no"])),
                    "readyline.dev/mesh": random.seldom(10, json!(["true", "false", "yes"])),
                    "ambient.istio.io/redirection": random.seldom(20, json!(["enabled", "disabled"])),
                },
            },
            "spec": {
                "containers": containers,
                "initContainers": [init],
                "hostNetwork": random.seldom(12, json!([true])),
                "readinessGates": random.seldom(8, json!([[gate], [gate, gate]])),
            },
        })
    }

    /// The model of each Pod, and of each Knative Pod without its queue-proxy, as a manifest has it.
    fn corpus() -> Vec<ProbeModel> {
        let (mut random, mut models) = (Random(1), Vec::new());
        for _ in 0..PODS {
            let mut model = compile_pod(&pod(&mut random).to_string()).unwrap().model.unwrap();
            models.push(model.clone());
            if let Some(knative) = &mut model.knative {
                knative.queue_probes.clear();
                model.containers.retain(|container: &Container| container.name != "queue-proxy");
                models.push(model);
            }
        }
        models
    }

    #[test]
    fn plans_change_only_with_the_version() {
        let plans: Vec<Plan> = corpus().iter().map(gates::plan).collect();

        // A corpus that missed a rule could not notice a change to it.
        let gates = || plans.iter().flat_map(|plan| plan.gates.iter().chain(&plan.liveness_checks));
        assert_eq!(gates().map(|gate| gate.kind).collect::<HashSet<_>>().len(), 6);
        assert_eq!(plans.iter().map(|plan| plan.early_routing).collect::<HashSet<_>>().len(), 3);
        let reasons =
            gates().map(|gate| gate.reason.split(". ").next().unwrap().trim_end_matches('.'));
        assert_eq!(reasons.collect::<HashSet<_>>().len(), 11);
        assert!(gates().any(|gate| gate.queue_proxy));
        assert!(gates().any(|gate| gate.container == "queue-proxy" && !gate.queue_proxy));

        let digest = Sha256::digest(serde_json::to_vec(&plans).unwrap());
        let digest: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            DIGESTS.last(),
            Some(&(PLANNER_VERSION, digest.as_str())),
            "if plans have changed, raise PLANNER_VERSION and add it to DIGESTS with the new digest"
        );
        let versions: HashSet<_> = DIGESTS.iter().map(|(version, _)| version).collect();
        assert_eq!(versions.len(), DIGESTS.len(), "new plans need a new version");
    }
}

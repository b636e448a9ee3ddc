//! What the EndpointSlice writer writes, under the component's own rights.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use readyline_integration::{
    App,
    cluster::{Traefik, in_own_network, service_of_pod, service_of_workload, workload_pod},
    eventually, pod,
};
use readyline_proto::v1::ProblemReason;
use serde_json::{Value, json};

use crate::{
    OPEN, SLOW_PERIOD, WEB, linger, probed,
    slices_rig::{BUILT_IN, MANAGED_BY, OURS, Rig, fewest_ready, has_problems, idle_pod},
    switched_app,
};

/// What a router reads in some slices, in an order that does not depend on who wrote them.
fn meaning(slices: Vec<EndpointSlice>) -> Vec<String> {
    let mut lines = Vec::new();
    for slice in slices {
        let mut labels = slice.labels().clone();
        labels.retain(|key, _| key != MANAGED_BY && key != "kubernetes.io/service-name");
        let mut ports = slice.ports.unwrap_or_default();
        ports.sort_by_key(|port| port.name.clone());
        for endpoint in slice.endpoints.into_iter().flatten() {
            lines.push(json!([slice.address_type, endpoint, ports, labels]).to_string());
        }
    }
    lines.sort();
    lines
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, traefik, unshare and ip on PATH"]
async fn traefik_routes_to_a_pod_before_it_is_ready_and_stops_when_it_crashes() {
    in_own_network(async {
        let rig = Rig::start().await;
        let (cluster, writer) = (&rig.cluster, rig.writer("a", "").await);
        let traefik = Traefik::start(cluster).await;
        cluster.apply(service_of_workload("web", "web")).await;
        traefik.expose(cluster, "web").await;

        cluster.apply(workload_pod("web", "web", &[switched_app(SLOW_PERIOD)])).await;
        probed(&writer, WEB, "web", false).await;
        rig.lists("web", &["10.244.0.2"]).await;
        assert!(traefik.get("web").await.unwrap_err().to_string().contains("503"));

        cluster.kubelet.pause_probes();
        cluster.kubelet.create_file("web", OPEN);
        eventually("Traefik routes", async || traefik.get("web").await.is_ok()).await;
        assert_eq!(traefik.get("web").await.unwrap(), App::BODY);
        assert!(!cluster.is_ready("web").await);

        cluster.kubelet.remove_file("web", OPEN);
        eventually("Traefik has no backend", async || {
            traefik.get("web").await.is_err_and(|error| error.to_string().contains("503"))
        })
        .await;

        // Declared backends are listed too, and one that the API would refuse blocks no other.
        let (near, far) = (App::default(), App::at([10, 244, 9, 9].into()));
        drop(writer);
        cluster.kubectl("delete lease -n readyline readyline-endpointslices").await.ok();
        let writer = rig.writer("b", "--declared-cidrs 127.0.0.0/8,10.244.9.0/24").await;
        writer.apply(&pod("vm", "").replace("{containerPort", "{name: http, containerPort")).await;
        for app in [&near, &far] {
            writer.declare("default/vm", app.listen(8080).ip, "").await;
        }
        cluster.apply(service_of_workload("vm", "vm")).await;
        rig.lists("vm", &["10.244.9.9 ready serving"]).await;
        assert_eq!(rig.endpoints("vm").await[0].target_ref, None);
        rig.warned("vm", "UnusableAddress").await;
        traefik.expose(cluster, "vm").await;
        eventually("Traefik routes", async || traefik.get("vm").await.is_ok()).await;
        assert!(!writer.process.stderr().contains("forbidden"), "{}", writer.process.stderr());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn slices_say_what_the_built_in_controller_says_of_the_same_pods() {
    in_own_network(async {
        let rig = Rig::start().await;
        let (cluster, _writer) = (&rig.cluster, rig.writer("a", "").await);
        cluster.kubectl("label node node topology.kubernetes.io/zone=north").await.ok();

        let mut full = idle_pod("web", "full");
        full["spec"]["containers"][0]["ports"] = json!([
            {"name": "http", "containerPort": 8081},
            {"name": "dns", "containerPort": 5353, "protocol": "UDP"},
        ]);
        full["spec"]["initContainers"] = json!([{
            "name": "sidecar", "image": "none", "restartPolicy": "Always",
            "ports": [{"name": "admin", "containerPort": 9901}],
        }]);
        rig.add(full, &["10.244.1.1", "fd00::1"]).await;
        rig.add(idle_pod("web", "unready"), &["10.244.1.2", "fd00::2"]).await;
        rig.set_ready("unready", false).await;
        rig.add(idle_pod("web", "leaving"), &["10.244.1.3"]).await;
        cluster.kubectl("delete pod leaving --wait=false").await.ok();
        rig.add(idle_pod("web", "finished"), &["10.244.1.4"]).await;
        rig.report("finished", json!({"phase": "Succeeded"})).await;
        rig.add(idle_pod("web", "unaddressed"), &[]).await;
        rig.add(idle_pod("other", "other"), &["10.244.1.5"]).await;

        let ports = json!([
            {"name": "named", "port": 80, "targetPort": "http", "appProtocol": "kubernetes.io/h2c"},
            {"name": "numbered", "port": 81, "targetPort": 7000},
            {"name": "same", "port": 82},
            {"name": "udp", "port": 53, "targetPort": "dns", "protocol": "UDP"},
            {"name": "wrong-protocol", "port": 54, "targetPort": "dns"},
            {"name": "sidecar", "port": 83, "targetPort": "admin"},
        ]);
        let specs = [
            ("plain", json!({"ports": ports}), 3),
            ("eager", json!({"ports": ports, "publishNotReadyAddresses": true}), 3),
            ("portless", json!({"clusterIP": "None", "ipFamilyPolicy": "SingleStack"}), 3),
        ];
        for (name, spec, _) in &specs {
            let mut ours = service_of_workload(name, "web");
            (ours["spec"], ours["metadata"]["labels"]) = (spec.clone(), json!({"team": "shop"}));
            let mut twin = ours.clone();
            twin["metadata"] = json!({"name": format!("{name}-twin"), "labels": {"team": "shop"}});
            twin["spec"]["selector"] = json!({"readyline.dev/workload": "web"});
            cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": [ours, twin]})).await;
        }
        for (name, _, count) in specs {
            eventually(&format!("{name} has what its twin has"), async || {
                let ours = meaning(rig.slices(name, OURS).await);
                let twins = meaning(rig.slices(&format!("{name}-twin"), BUILT_IN).await);
                ours.len() == count && ours == twins
            })
            .await;
        }
        let expected = ["10.244.1.1 ready serving", "10.244.1.2", "10.244.1.3 serving terminating"];
        rig.lists("plain", &expected).await;
        let service = cluster.kubectl("get service plain -o json").await.json();
        for slice in rig.slices("plain", OURS).await {
            assert_eq!(slice.owner_references()[0].uid, service["metadata"]["uid"]);
        }

        cluster.kubectl("label node node topology.kubernetes.io/zone=south --overwrite").await.ok();
        eventually("the zone follows the Node", async || {
            rig.endpoints("plain").await.iter().all(|e| e.zone.as_deref() == Some("south"))
        })
        .await;

        // Headless and without a selector, a Service has both families even in this cluster.
        let (mut dual, mut named) = (service_of_workload("dual", "db"), idle_pod("db", "db"));
        dual["spec"]["clusterIP"] = "None".into();
        (named["spec"]["hostname"], named["spec"]["subdomain"]) = ("db-0".into(), "dual".into());
        rig.add(named, &["fd00::9", "10.244.1.9"]).await;
        cluster.apply(dual).await;
        rig.lists("dual", &["10.244.1.9 ready serving", "fd00::9 ready serving"]).await;
        assert_eq!(rig.slices("dual", OURS).await.len(), 2);
        assert!(rig.endpoints("dual").await.iter().all(|e| e.hostname.as_deref() == Some("db-0")));

        let mut selecting = service_of_pod("selecting");
        selecting["metadata"]["annotations"] = json!({"readyline.dev/workload": "web"});
        cluster.apply(selecting).await;
        cluster.apply(service_of_workload("misnamed", "default/web")).await;
        assert!(rig.warned("selecting", "HasSelector").await.contains("has a selector"));
        rig.warned("misnamed", "InvalidWorkload").await;
        for service in ["selecting", "misnamed"] {
            assert_eq!(rig.slices(service, OURS).await, []);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn a_large_service_is_split_repaired_and_cleaned_up_beside_anothers_slice() {
    in_own_network(async {
        const PODS: usize = 210;
        let rig = Rig::start().await;
        let (cluster, _writer) = (&rig.cluster, rig.writer("a", "").await);
        let ready = async || {
            let endpoints = rig.endpoints("web").await;
            endpoints.iter().filter(|e| e.conditions.as_ref().unwrap().ready.unwrap()).count()
        };
        // It has the name that the writer would choose first.
        let labels = json!({"kubernetes.io/service-name": "web", MANAGED_BY: "someone"});
        let foreign = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "web-readyline-0", "labels": labels}, "endpoints": [],
        });
        cluster.apply(foreign).await;
        let foreign = rig.slices("web", "someone").await;
        cluster.apply(service_of_workload("web", "web")).await;
        for index in 0..PODS {
            rig.add(idle_pod("web", &format!("p{index}")), &[&format!("10.244.1.{index}")]).await;
        }
        eventually("all are ready", async || ready().await == PODS).await;
        let slices = rig.slices("web", OURS).await;
        let sizes: Vec<usize> =
            slices.iter().map(|s| s.endpoints.as_ref().unwrap().len()).collect();
        assert_eq!(sizes, [100, 100, 10]);

        let before = rig.versions("web").await;
        rig.set_ready("p150", false).await;
        eventually("one is withdrawn", async || ready().await == PODS - 1).await;
        linger().await;
        let after = rig.versions("web").await;
        assert_eq!(before.iter().filter(|(name, version)| after[*name] != **version).count(), 1);

        let intact = meaning(rig.slices("web", OURS).await);
        let patch = |path: &str, value: Value| {
            let patch = json!([{"op": "add", "path": path, "value": value}]);
            format!("patch endpointslice web-readyline-1 --type json -p {patch}")
        };
        for drift in [
            patch("/endpoints/0/conditions/ready", false.into()),
            patch("/endpoints/0/addresses/-", "10.244.2.1".into()),
            patch("/endpoints", json!([{"addresses": ["10.244.2.1"]}])),
            patch("/metadata/labels/kubernetes.io~1service-name", "other".into()),
            patch("/metadata/ownerReferences", json!([])),
            patch("/ports/0/port", 1.into()),
            "delete endpointslice web-readyline-2".to_owned(),
        ] {
            cluster.kubectl(&drift).await.ok();
            eventually(&format!("this is undone: {drift}"), async || {
                let slices = rig.slices("web", OURS).await;
                slices.iter().all(|s| s.owner_references().len() == 1) && meaning(slices) == intact
            })
            .await;
        }

        let (fewest, _watch) = fewest_ready(&rig, "web", PODS - 1);
        eventually("the watch has begun", async || fewest.lock().unwrap().is_some()).await;
        let mut service = service_of_workload("web", "web");
        service["spec"]["ports"][0]["targetPort"] = 9090.into();
        cluster.apply(service).await;
        eventually("every endpoint has moved to the new port", async || {
            let slices = rig.slices("web", OURS).await;
            slices.iter().all(|slice| slice.ports.as_ref().unwrap()[0].port == Some(9090))
        })
        .await;
        linger().await;
        assert_eq!(*fewest.lock().unwrap(), Some(PODS - 1));

        cluster.kubectl("annotate service web readyline.dev/workload-").await.ok();
        rig.has_no_slice("web").await;
        assert_eq!(rig.slices("web", "someone").await, foreign);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn a_service_that_cannot_be_served_has_one_event_and_a_row_on_each_replica() {
    in_own_network(async {
        let rig = Rig::start().await;
        let (cluster, leader) = (&rig.cluster, rig.writer("leader", "").await);
        rig.held_by(Some("leader")).await;
        let follower = rig.writer("follower", "").await;
        cluster.apply(service_of_workload("web", "web")).await;
        cluster.apply(service_of_workload("misnamed", "default/web")).await;
        let rows = [
            ("Service default/misnamed", ProblemReason::Invalid),
            ("Service default/web", ProblemReason::NoBackends),
        ];
        for replica in [&leader, &follower] {
            has_problems(replica, &rows).await;
        }
        assert!(rig.warned("web", "NoBackends").await.contains("default/web has no Pod"));
        cluster.kubectl("label service web team=shop").await.ok();
        linger().await;
        let events =
            cluster.kubectl("get events --field-selector reason=NoBackends -o json").await.json();
        assert_eq!(events["items"].as_array().unwrap().len(), 1);
        assert_eq!(events["items"][0]["series"], Value::Null);

        rig.add(idle_pod("web", "web"), &["10.244.1.1"]).await;
        cluster.kubectl("delete service misnamed").await.ok();
        for replica in [&leader, &follower] {
            has_problems(replica, &[]).await;
        }

        rig.lists("web", &["10.244.1.1 ready serving"]).await;
        rig.allow_on_slices(&["get", "list", "watch"]).await;
        rig.set_ready("web", false).await;
        for replica in [&leader, &follower] {
            has_problems(replica, &[("Service default/web", ProblemReason::WriteFailed)]).await;
        }
        assert!(rig.warned("web", "WriteFailed").await.contains("forbidden"));
        rig.allow_on_slices(&["*"]).await;
        rig.lists("web", &["10.244.1.1"]).await;
        for replica in [&leader, &follower] {
            has_problems(replica, &[]).await;
        }
    })
    .await;
}

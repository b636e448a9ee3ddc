//! The manual's commands for moving a Service to the tracker's slices and back, run as printed.

use std::fs;

use readyline_integration::{
    Finished,
    cluster::{in_own_network, service_of_pod},
    eventually, repository, run,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    linger,
    slices_rig::{BUILT_IN, OURS, Rig, fewest_ready, idle_pod},
};

const MIRRORED: &str = "endpointslicemirroring-controller.k8s.io";

/// The page's blocks of shell.
struct Steps {
    second_service: String,
    functions: String,
    over: String,
    back: String,
    tidy: String,
}

impl Steps {
    fn from_the_manual() -> Self {
        let page = fs::read_to_string(repository().join("docs/endpointslices.md")).unwrap();
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let blocks: Vec<String> = blocks.map(str::to_owned).collect();
        let [second_service, functions, over, back, tidy] = blocks.try_into().unwrap();
        Self { second_service, functions, over, back, tidy }
    }

    /// Without `-e`, as when it is pasted into a terminal.
    async fn run(&self, rig: &Rig, step: &str) -> Finished {
        let (mut shell, cache) = (Command::new("sh"), tempfile::tempdir().unwrap());
        shell.env("KUBECONFIG", rig.cluster.control_plane.admin_kubeconfig());
        shell.env("KUBECACHEDIR", cache.path());
        run(shell.args(["-c", &format!("{}{step}", self.functions)])).await
    }
}

/// The Service `hello`, and two Ready Pods that it selects and that lack the tracker's label.
async fn rig_with_service() -> Rig {
    let mut rig = Rig::start().await;
    rig.cluster.control_plane.start_endpoints_controllers();
    let mut service = service_of_pod("hello");
    service["spec"]["selector"] = json!({"app": "hello"});
    rig.cluster.apply(service).await;
    for (name, ip) in [("one", "10.244.1.1"), ("two", "10.244.1.2")] {
        let mut pod = idle_pod("", name);
        pod["metadata"]["labels"] = json!({"app": "hello"});
        rig.add(pod, &[ip]).await;
    }
    eventually("Kubernetes lists the Pods", async || {
        let endpoints = rig.cluster.kubectl("get endpoints hello").await.stdout;
        let slices = rig.slices("hello", BUILT_IN).await;
        endpoints.matches(":8080").count() == 2
            && slices.into_iter().flat_map(|slice| slice.endpoints).flatten().count() == 2
    })
    .await;
    rig
}

async fn managers_are(rig: &Rig, expected: &[&str]) {
    eventually(&format!("the slices are those of {expected:?}"), async || {
        let mut found = Vec::new();
        for manager in [BUILT_IN, MIRRORED, OURS] {
            found.extend(rig.slices("hello", manager).await.first().map(|_| manager));
        }
        found == expected
    })
    .await;
}

async fn selector(rig: &Rig) -> Value {
    rig.cluster.kubectl("get service hello -o json").await.json()["spec"]["selector"].take()
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn the_manuals_steps_move_a_service_over_and_back_and_never_empty_it() {
    in_own_network(async {
        let (rig, steps) = (rig_with_service().await, Steps::from_the_manual());
        rig.cluster.kubectl("label pods one two readyline.dev/workload=hello").await.ok();
        let mut writer = rig.writer("a", "").await;
        let (fewest, _watch) = fewest_ready(&rig, "hello", 2);
        eventually("the watch has begun", async || fewest.lock().unwrap().is_some()).await;
        steps.run(&rig, &steps.second_service).await.ok();
        rig.lists("hello-early", &["10.244.1.1 ready serving", "10.244.1.2 ready serving"]).await;

        // The patch alone leaves behind what the manual warns of.
        let (patch, _) = steps.over.split_once(" &&\nhas_every_pod hello ").unwrap();
        steps.run(&rig, patch).await.ok();
        managers_are(&rig, &[BUILT_IN, MIRRORED, OURS]).await;
        steps.run(&rig, &steps.over).await.ok();
        managers_are(&rig, &[OURS]).await;

        // A selector that matches no Pod is not restored.
        let wrong = steps.back.replace("app=hello", "app=typo");
        steps.run(&rig, &wrong).await.fails(1, &[]);
        assert_eq!(selector(&rig).await, Value::Null);
        steps.run(&rig, &steps.back).await.ok();
        managers_are(&rig, &[BUILT_IN]).await;

        steps.run(&rig, &steps.over).await.ok();
        managers_are(&rig, &[OURS]).await;
        writer.process.stop(Signal::KILL).await;
        linger().await;
        steps.run(&rig, &steps.back).await.ok();
        managers_are(&rig, &[BUILT_IN, OURS]).await;
        steps.run(&rig, &steps.tidy).await.ok();
        managers_are(&rig, &[BUILT_IN]).await;
        assert_eq!(*fewest.lock().unwrap(), Some(2));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, the Kubernetes control plane, unshare and ip on PATH"]
async fn the_manuals_steps_change_nothing_while_a_pod_lacks_the_label() {
    in_own_network(async {
        let (rig, steps) = (rig_with_service().await, Steps::from_the_manual());
        let _writer = rig.writer("a", "").await;
        let stops = async || {
            steps.run(&rig, &steps.over).await.fails(1, &["stopped: hello-early lacks"]);
            assert_eq!(selector(&rig).await, json!({"app": "hello"}));
            managers_are(&rig, &[BUILT_IN]).await;
        };
        steps.run(&rig, &steps.second_service).await.ok();
        rig.warned("hello-early", "NoBackends").await;
        stops().await;

        rig.cluster.kubectl("label pod one readyline.dev/workload=hello").await.ok();
        rig.lists("hello-early", &["10.244.1.1 ready serving"]).await;
        stops().await;
    })
    .await;
}

//! The real binary, over a socket.

use std::{process::Stdio, time::Duration};

use readyline_proto::{
    limits::MANIFEST_REQUEST_BYTES,
    v1::{
        CompilePodRequest, CompileRequest, GetPlannerVersionRequest, Judge, ManifestFile,
        PlanOptions, ProbeModel, RecompileRequest, RenderRequest, manifest_file::Source,
        probe_planner_client::ProbePlannerClient,
    },
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tonic::{Code, transport::Channel};
use tonic_types::StatusExt;

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: cart}
spec:
  containers:
    - name: app
      ports: [{name: web, containerPort: 8080}]
      readinessProbe:
        httpGet: {port: web, httpHeaders: [{name: Authorization, value: hunter2}]}
";

async fn start() -> (Child, ProbePlannerClient<Channel>) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_probe-planner"))
        .args(["--listen", "127.0.0.1:0"])
        .env_remove("READYLINE_LOG")
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    let listening = async {
        loop {
            let line = log.next_line().await.unwrap().expect("the planner ended");
            if let Some((_, address)) = line.split_once("listening on ") {
                return format!("http://{address}");
            }
        }
    };
    let address = tokio::time::timeout(Duration::from_secs(60), listening).await.unwrap();
    (child, ProbePlannerClient::connect(address).await.unwrap())
}

fn request(text: &str) -> CompileRequest {
    let file = ManifestFile { name: "in.yaml".into(), source: Some(Source::Text(text.into())) };
    CompileRequest { files: vec![file], ..Default::default() }
}

#[tokio::test]
async fn a_stored_model_recompiles_to_the_same_plan() {
    let (_child, mut planner) = start().await;
    let compiled = planner
        .compile(CompileRequest { include_models: true, ..request(POD) })
        .await
        .unwrap()
        .into_inner();
    let workload = compiled.workloads[0].clone();
    let plan = workload.plan.unwrap();
    assert_eq!(plan.serving_port, 8080);

    let models = vec![workload.model.unwrap(), ProbeModel::default()];
    let recompiled = planner.recompile(RecompileRequest { models }).await.unwrap().into_inner();
    assert_eq!(recompiled.plans[0], plan);
    assert_eq!(recompiled.plans[1].gates, []);
    let version = planner.get_planner_version(GetPlannerVersionRequest {}).await.unwrap();
    assert_eq!(version.into_inner().planner_version, compiled.planner_version);
}

#[tokio::test]
async fn header_values_come_only_with_models() {
    let (_child, mut planner) = start().await;
    for include_models in [false, true] {
        let response =
            planner.compile(CompileRequest { include_models, ..request(POD) }).await.unwrap();
        assert_eq!(format!("{response:?}").contains("hunter2"), include_models);
    }
}

#[tokio::test]
async fn what_is_unknown_in_a_live_pod_is_left_to_the_kubelet() {
    let (_child, mut planner) = start().await;
    let pod = json!({"spec": {"fromTheFuture": true, "containers": [{
        "name": "app",
        "ports": [{"containerPort": 8080}],
        "startupProbe": {"quic": {"port": 8080}},
        "readinessProbe": {"httpGet": {"port": 8080, "method": "HEAD"}},
    }]}});
    let response =
        planner.compile_pod(CompilePodRequest { pod_json: pod.to_string() }).await.unwrap();
    let gates = response.into_inner().plan.unwrap().gates;
    assert_eq!(
        gates.iter().map(|gate| (&*gate.id, gate.judge())).collect::<Vec<_>>(),
        [
            ("app/running", Judge::Kubelet),
            ("app/startup", Judge::Kubelet),
            ("app/readiness", Judge::Kubelet),
            ("app/connect", Judge::Tracker)
        ]
    );
}

#[tokio::test]
async fn a_rendered_knative_pod_is_planned_through_queue_proxy() {
    let (_child, mut planner) = start().await;
    let service = "
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: cart}
spec:
  template:
    spec:
      containers:
        - {name: app, ports: [{containerPort: 3000}], readinessProbe: {httpGet: {port: 3001}}}
        - {name: cache, readinessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 7}}
";
    let features = [("multi-container-probing".into(), "enabled".into())].into();
    let options = Some(PlanOptions { features, ..Default::default() });
    let rendered =
        planner.render(RenderRequest { files: request(service).files, options }).await.unwrap();
    let pod_json = rendered.into_inner().pods_json.remove(0);

    let plan = planner
        .compile_pod(CompilePodRequest { pod_json })
        .await
        .unwrap()
        .into_inner()
        .plan
        .unwrap();
    assert_eq!((plan.serving_port, plan.traffic_ports[0].number), (3000, 8012));
    let probed: Vec<_> = plan.gates.iter().filter(|gate| gate.judge() == Judge::Tracker).collect();
    assert_eq!(
        probed.iter().map(|gate| &gate.id).collect::<Vec<_>>(),
        ["app/connect", "queue-proxy/readiness"]
    );
    let through_queue_proxy = probed[1].probe.as_ref().unwrap();
    assert_eq!(
        (through_queue_proxy.initial_delay_seconds, through_queue_proxy.fast_passes),
        (7, true)
    );
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_leaves_the_server_up() {
    let (_child, mut planner) = start().await;
    let options = Some(PlanOptions { kubernetes_version: "latest".into(), ..Default::default() });
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (bad, field, cause) in [
        (CompileRequest::default(), "files", "at least one file"),
        (CompileRequest { options, ..request(POD) }, "options.kubernetes_version", "\"latest\""),
        (
            request(&"[".repeat(100_000)),
            "files",
            "in.yaml:1: nesting is deeper than the limit of 100",
        ),
        (request(&format!("a0: &a0 x\n{bomb}")), "files", "aliases expand to more than the limit"),
    ] {
        let status = planner.compile(bad).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(cause), "{status}");
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, field);
    }

    let oversized =
        planner.compile(request(&" ".repeat(MANIFEST_REQUEST_BYTES))).await.unwrap_err();
    assert_eq!(oversized.code(), Code::OutOfRange);
    assert!(oversized.message().contains(&MANIFEST_REQUEST_BYTES.to_string()), "{oversized}");
    let not_a_pod =
        planner.compile_pod(CompilePodRequest { pod_json: "{".into() }).await.unwrap_err();
    assert_eq!(not_a_pod.code(), Code::InvalidArgument);
    assert_eq!(planner.compile(request(POD)).await.unwrap().into_inner().workloads.len(), 1);
}

//! What the admission webhook adds to the creation of a Deployment.

use std::{
    fs,
    time::{Duration, Instant},
};

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, PostParams};
use readyline_integration::cluster::{Cluster, Webhook};
use serde_json::json;

use crate::report::{Report, percentile};

const MOST_ADDED: f64 = 0.25;
/// For the controllers to finish with one Deployment before the next is timed.
const PAUSE: Duration = Duration::from_millis(30);
/// Each is a value of the Namespace's label, and its name.
const CASES: [&str; 2] = ["off", "warn"];

pub(crate) async fn measure(deployments: usize, report: &mut Report) -> anyhow::Result<()> {
    let cluster = Cluster::start().await;
    let _webhook = Webhook::start(&cluster).await;
    for name in CASES {
        let metadata = json!({"name": name, "labels": {"readyline.dev/admission": name}});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
    }
    let file = tempfile::NamedTempFile::new()?;
    let [mut by_request, mut by_kubectl]: [[Vec<Duration>; 2]; 2] = Default::default();
    // The cases take turns, so that both see the same machine.
    for (number, (case, namespace)) in
        (0..deployments).flat_map(|n| CASES.iter().enumerate().map(move |case| (n, case)))
    {
        let object = |name: &str| {
            Webhook::deployment(&format!("{name}-{number}"), json!({"httpGet": {"port": "http"}}))
        };
        let (api, typed) = (
            Api::<Deployment>::namespaced(cluster.client.clone(), namespace),
            serde_json::from_value(object("a"))?,
        );
        tokio::time::sleep(PAUSE).await;
        let start = Instant::now();
        api.create(&PostParams::default(), &typed).await?;
        by_request[case].push(start.elapsed());
        if number % 10 == 0 {
            fs::write(&file, object("b").to_string())?;
            tokio::time::sleep(PAUSE).await;
            let start = Instant::now();
            cluster
                .kubectl(&format!("apply -n {namespace} -f {}", file.path().display()))
                .await
                .ok();
            by_kubectl[case].push(start.elapsed());
        }
    }
    for (what, [without, with]) in
        [("The request alone", by_request), ("All of kubectl apply", by_kubectl)]
    {
        let added = percentile(&with, 50) / percentile(&without, 50) - 1.0;
        let spread = |times: &[Duration]| {
            format!("{:.2} ms (p99 {:.2})", percentile(times, 50), percentile(times, 99))
        };
        report.line(
            what,
            &format!("{:+.0}%: {} against {}", added * 100.0, spread(&with), spread(&without)),
            added <= MOST_ADDED,
        );
    }
    Ok(())
}

//! probe-planner as the admission webhook of a cluster, configured by the component in `deploy/`.

use std::{fs, net::SocketAddr};

use k8s_openapi::{ByteString, api::apps::v1::Deployment};
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

use super::{Cluster, copy_of_deploy, kustomize};
use crate::{Authority, Mount, Process, eventually, free_address};

/// A running planner that the API server calls.
#[derive(Debug)]
pub struct Webhook {
    /// The planner.
    pub process: Process,
    /// Its admin port.
    pub admin: SocketAddr,
    address: SocketAddr,
    secret: Mount,
}

impl Webhook {
    /// Starts it, and waits until the API server calls it.
    pub async fn start(cluster: &Cluster) -> Self {
        let ([address, listen, admin], secret) =
            (std::array::from_fn(|_| free_address()), Mount::default());
        let authority = Authority::default();
        secret.set_pair("tls", &authority.issue(&[&address.ip().to_string()], None));
        let process = Process::start(
            "probe-planner",
            &[
                format!("--listen={listen}"),
                format!("--admin-listen={admin}"),
                format!("--webhook-listen={address}"),
                format!("--webhook-cert={}", secret.path("tls.crt")),
                format!("--webhook-key={}", secret.path("tls.key")),
                "--webhook-own-namespace=own".to_owned(),
            ],
        );
        process.printed("webhook port on").await;
        let webhook = Self { process, admin, address, secret };
        webhook.register(cluster, &authority).await;
        webhook.until_called(cluster, true).await;
        webhook
    }

    /// Applies the component's configuration, with a URL for each Service, since no proxy runs here.
    pub async fn register(&self, cluster: &Cluster, authority: &Authority) {
        let deploy = copy_of_deploy().await;
        let overlay = json!({"resources": ["base"], "components": ["components/webhook"]});
        fs::write(deploy.path().join("kustomization.yaml"), overlay.to_string()).unwrap();
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&kustomize(deploy.path()).await).unwrap();
        let mut configuration =
            objects.into_iter().find(|object| object["webhooks"].is_array()).unwrap();
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
            let url = format!("https://{}{path}", self.address);
            webhook["clientConfig"] =
                json!({"url": url, "caBundle": ByteString(authority.pem().into())});
        }
        cluster.apply(configuration).await;
    }

    /// Replaces the certificate as the kubelet would.
    pub fn renew(&self, authority: &Authority) {
        self.secret.set_pair("tls", &authority.issue(&[&self.address.ip().to_string()], None));
    }

    /// Waits until the API server does, or does not, get answers from it.
    pub async fn until_called(&self, cluster: &Cluster, is_called: bool) {
        let namespace = json!({"name": "canary", "labels": {"readyline.dev/admission": "refuse"}});
        cluster
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace}))
            .await;
        let wrong = serde_json::from_value(Self::deployment(
            "canary",
            json!({"httpGet": {"port": "nope"}}),
        ))
        .unwrap();
        let api = Api::<Deployment>::namespaced(cluster.client.clone(), "canary");
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        eventually("the API server has taken up the webhook's configuration", async || {
            api.create(&dry_run, &wrong).await.is_err() == is_called
        })
        .await;
    }

    /// A Deployment without replicas, whose container has this readiness probe.
    pub fn deployment(name: &str, probe: Value) -> Value {
        let container = json!({
            "name": "app", "image": "example.com/app:1", "args": ["--port=8080", "--log-format=json"],
            "env": [{"name": "REGION", "value": "eu-west"}],
            "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "readinessProbe": probe,
            "livenessProbe": {"tcpSocket": {"port": "http"}},
        });
        let template =
            json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
            "spec": {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template},
        })
    }
}

//! Traefik as an ingress controller: a real router that reads EndpointSlices.

use std::{fs, net::SocketAddr};

use anyhow::ensure;
use http::StatusCode;
use serde_json::json;
use tokio::process::Command;

use super::{request::ask, running::Cluster};
use crate::{
    process::{Process, free_address},
    wait::eventually,
};

/// A running Traefik, found on `PATH`, that applies every change at once.
#[derive(Debug)]
pub struct Traefik {
    /// Where it takes requests. It routes them by their `Host` header, and answers 503 for a
    /// Service with no ready endpoint.
    pub address: SocketAddr,
    _process: Process,
}

impl Traefik {
    /// Starts it as the cluster's administrator, and waits until it answers.
    pub async fn start(cluster: &Cluster) -> Self {
        let (address, mut command) = (free_address(), Command::new("traefik"));
        command.env("KUBECONFIG", cluster.control_plane.admin_kubeconfig());
        // With this set it would prefer the cluster that the test itself runs in.
        command.env_remove("KUBERNETES_SERVICE_HOST");
        command.current_dir(cluster.folder()).arg(format!("--entrypoints.web.address={address}"));
        fs::write(cluster.folder().join("default-certificate.yaml"), default_certificate())
            .unwrap();
        command.args([
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            "--providers.file.filename=default-certificate.yaml",
            "--providers.file.watch=false",
            "--providers.providersthrottleduration=0",
            "--providers.kubernetesingress.throttleduration=0",
            "--providers.kubernetesingress.allowemptyservices=true",
        ]);
        let traefik = Self { address, _process: Process::spawn(&mut command) };
        eventually("Traefik answers", async || ask(address, "nobody").await.is_ok()).await;
        traefik
    }

    /// Routes the host name `service` to port 80 of that Service in the namespace `default`, and
    /// waits until Traefik knows. The Service must exist.
    pub async fn expose(&self, cluster: &Cluster, service: &str) {
        self.expose_in(cluster, "default", service).await;
    }

    /// The same for a Service of any namespace.
    pub async fn expose_in(&self, cluster: &Cluster, namespace: &str, service: &str) {
        let backend = json!({"service": {"name": service, "port": {"number": 80}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let ingress = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": service, "namespace": namespace},
            "spec": {"rules": [{"host": service, "http": {"paths": paths}}]},
        });
        cluster.apply(ingress).await;
        eventually(&format!("Traefik has a route to {service}"), async || {
            ask(self.address, service)
                .await
                .is_ok_and(|(status, _)| status != StatusCode::NOT_FOUND)
        })
        .await;
    }

    /// The body of a successful answer to a GET of `/` at `host`.
    pub async fn get(&self, host: &str) -> anyhow::Result<String> {
        let (status, body) = ask(self.address, host).await?;
        ensure!(status.is_success(), "Traefik answered {status} for {host}");
        Ok(String::from_utf8(body.into())?)
    }
}

/// Without one, Traefik generates an RSA key at every change, even if it serves no TLS.
fn default_certificate() -> String {
    let key = rcgen::generate_simple_self_signed(["traefik.invalid".to_owned()]).unwrap();
    let pair = json!({"certFile": key.cert.pem(), "keyFile": key.signing_key.serialize_pem()});
    format!("{:#}", json!({"tls": {"stores": {"default": {"defaultCertificate": pair}}}}))
}

//! Finds the Kubernetes cluster.

/// The cluster that kubectl would use, or else the one that the process runs in. Its client does
/// not retry by itself: each caller must know of a failure at once, and has its own pace.
pub async fn kube_config() -> kube::Result<kube::Config> {
    let mut config = kube::Config::infer().await.map_err(kube::Error::InferConfig)?;
    config.default_retry = false;
    Ok(config)
}

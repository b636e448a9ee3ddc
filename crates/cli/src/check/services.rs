//! Whether each Service that depends on Readyline's EndpointSlices has a backend.

use super::report::Findings;
use crate::cluster::{Cluster, Server, dependents};

pub(super) async fn check(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    tracker: Server<'_>,
    namespace: Option<&str>,
) -> anyhow::Result<()> {
    let mut services = dependents::find(cluster, namespace).await?;
    services.retain(|service| !service.has_selector);
    for service in &services {
        let name = format!("{}/{}", service.namespace, service.name);
        if tracker.flag("endpoint-slices").is_none() {
            found.fail(
                format_args!(
                    "{name} depends on Readyline, and no tracker writes its EndpointSlices"
                ),
                format_args!(
                    "Add the component endpointslices to those that you have, or move it back: {}",
                    service.way_back(cluster).await
                ),
            );
        } else if service.ready == 0 {
            found.warn(
                format_args!("{name} has no ready backend"),
                format_args!(
                    "Unless it is scaled to zero, see: readyline why svc/{} -n {} --kube",
                    service.name, service.namespace
                ),
            );
        }
    }
    found.otherwise_ok(match services.len() {
        0 => "none depends on Readyline's EndpointSlices".to_owned(),
        count => format!("each of the {count} that depend on Readyline has a ready backend"),
    });
    Ok(())
}

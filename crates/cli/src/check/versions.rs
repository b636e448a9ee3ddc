//! The versions of Kubernetes, of the services and of this program.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    installation::Installation,
    report::{Findings, some_of},
};
use crate::cluster::text;

/// The manifests have gRPC probes, which are on by default from 1.24.
const OLDEST_MINOR: u32 = 24;
const OWN: &str = env!("CARGO_PKG_VERSION");

/// The 34 of `v1.34.3-eks-1`.
pub(super) fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("v1.")?.split('.').next()?.parse().ok()
}

/// `version` is the API server's answer to `/version`.
pub(super) fn of_kubernetes(found: &mut Findings<'_>, version: &Value) {
    let version = text(version, "/gitVersion");
    match minor(version) {
        Some(minor) if minor < OLDEST_MINOR => found.fail(
            format_args!("Kubernetes {version} cannot run the gRPC probes of Readyline's Pods"),
            format_args!("Upgrade the cluster to 1.{OLDEST_MINOR} or later."),
        ),
        _ => found.ok(format_args!("Kubernetes {version}")),
    }
}

pub(super) fn of_readyline(found: &mut Findings<'_>, installed: &Installation) {
    let (mut images, mut versions): (BTreeSet<&str>, BTreeSet<&str>) = Default::default();
    images.extend(installed.servers().map(|server| server.image()));
    for own in &installed.services {
        images.extend(own.replicas.iter().map(|it| own.service.in_spec(&it.pod["spec"]).image()));
        versions.extend(own.replicas.iter().filter_map(|it| it.version()));
    }
    if images.len() > 1 || versions.len() > 1 {
        let both = if images.len() > 1 { some_of(images) } else { some_of(versions) };
        found.warn(
            format_args!("the services run different releases: {both}"),
            "That works during an upgrade. If none is under way, give all three Deployments one image.",
        );
    } else if let (Some(version), Some(image)) = (versions.first(), images.first()) {
        match *version == OWN {
            true => found.ok(format_args!("Readyline {version}, from {image}")),
            false => found.warn(
                format_args!("the services are Readyline {version}, and this program is {OWN}"),
                "Use the same release for both: `readyline install` prints the manifests of its own.",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::report::Report, *};

    #[tokio::test]
    async fn a_cluster_without_grpc_probes_fails() {
        for (version, passes) in [("v1.23.17-eks-1", false), ("v1.24.0", true), ("odd", true)] {
            let mut report = Report::default();
            let version = json!({"gitVersion": version});
            report
                .run("versions", async |found| {
                    of_kubernetes(found, &version);
                    Ok(())
                })
                .await;
            report.conclude(true);
            assert_eq!(report.passed, passes, "{version}");
        }
    }
}

//! `readyline check --pre`: whether the chosen manifests can be installed, by this user.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    nudges, policies,
    report::{Findings, Report, some_of},
    rights::Right,
    versions,
};
use crate::{
    cluster::{Cluster, items, text},
    install::{Choice, object_path, objects},
};

pub(super) async fn check(
    report: &mut Report,
    cluster: &Cluster,
    version: &Value,
    choice: &Choice,
) -> anyhow::Result<()> {
    let manifests = choice.render()?;
    let objects: Vec<Value> = objects(&manifests)?.into_iter().map(|(object, _)| object).collect();
    let has = |kind: &str| objects.iter().any(|object| object["kind"] == kind);
    report
        .run("versions", async |found| {
            versions::of_kubernetes(found, version);
            Ok(())
        })
        .await;
    report.run("rights", async |found| check_rights(found, cluster, &objects).await).await;
    if has("ValidatingAdmissionPolicy") {
        report.run("policies", async |found| check_policy_api(found, cluster).await).await;
    }
    if manifests.contains("--nudge-kubelet") {
        report.run("nudges", async |found| nudges::check_kubelets(found, cluster).await).await;
    }
    if has("PersistentVolumeClaim") {
        report.run("storage", async |found| check_storage(found, cluster).await).await;
    }
    report.run("secrets", async |found| check_secrets(found, cluster, &objects).await).await;
    Ok(())
}

async fn check_rights(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    objects: &[Value],
) -> anyhow::Result<()> {
    let to_create = objects.iter().map(|object| {
        let (resource, _) = object_path(object);
        let resource = format!("{}.{}", resource.plural, resource.group);
        Right::new("create", resource.trim_end_matches('.'), text(object, "/metadata/namespace"))
    });
    let mut missing: Vec<Right> = Vec::new();
    for right in to_create.collect::<BTreeSet<Right>>() {
        if !right.is_the_users(cluster).await? {
            missing.push(right);
        }
    }
    let escalate = Right::new("escalate", "clusterroles.rbac.authorization.k8s.io", "");
    if !missing.is_empty() {
        found.fail(
            format_args!("you may not {}", some_of(missing)),
            "Install as a cluster administrator.",
        );
    } else if !escalate.is_the_users(cluster).await? {
        found.warn(
            "you can grant Readyline only the rights that you hold",
            "If kubectl refuses a role, install as a cluster administrator.",
        );
    } else {
        found.ok("you may create all that is installed");
    }
    Ok(())
}

async fn check_policy_api(found: &mut Findings<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let api = cluster.get(policies::API).await?.unwrap_or_default();
    match items(&api, "/resources").iter().any(|it| it["name"] == "validatingadmissionpolicies") {
        true => found.ok("the API server has admission policies"),
        false => found.fail(
            "the API server has no admission policies, so the right to change Pods would be unconfined",
            "Upgrade to Kubernetes 1.30, or leave out the components nudge and mark-lost-nodes.",
        ),
    }
    Ok(())
}

async fn check_storage(found: &mut Findings<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let classes = cluster.list("/apis/storage.k8s.io/v1/storageclasses", "").await?;
    let is_default = |it: &&Value| {
        it["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
    };
    match classes.iter().find(is_default) {
        Some(class) => found.ok(format_args!(
            "the store gets a volume of the class {}",
            text(class, "/metadata/name")
        )),
        None => found.warn(
            "there is no default storage class, so revision-state may wait for its volume",
            "Mark one as the default, make a volume of 1 GiB yourself, or use --overlay dev.",
        ),
    }
    Ok(())
}

async fn check_secrets(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    objects: &[Value],
) -> anyhow::Result<()> {
    let volumes = objects.iter().flat_map(|object| items(object, "/spec/template/spec/volumes"));
    let wanted: BTreeSet<&str> =
        volumes.filter_map(|it| it["secret"]["secretName"].as_str()).collect();
    let mut missing: Vec<&str> = Vec::new();
    for name in &wanted {
        if cluster.secret(name).await?.is_none() {
            missing.push(name);
        }
    }
    if !missing.is_empty() {
        let remedy =
            format!("Create them in the namespace {}. The Pods wait until then.", cluster.home);
        found.warn(format_args!("these are missing: {}", some_of(missing)), remedy);
    } else if !wanted.is_empty() {
        found.ok(format_args!("{} are there", some_of(wanted)));
    }
    Ok(())
}

//! Whether the tracker's right to patch Pods' status is confined by its admission policies.

use serde_json::Value;

use super::{
    report::Findings,
    rights::{Right, watched_namespaces},
};
use crate::cluster::{Cluster, Server, items, text};

pub(super) const API: &str = "/apis/admissionregistration.k8s.io/v1";

/// Each component, the end of its policy's name, and the made-up resource that its role names.
const CONFINED: [(&str, &str, &str); 2] = [
    ("nudge", "readyline-nudge", "nudges.readyline.dev"),
    ("mark-lost-nodes", "readyline-mark", "marks.readyline.dev"),
];

pub(super) async fn check(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    tracker: Server<'_>,
) -> anyhow::Result<()> {
    let mut patched: Option<&str> = None;
    for namespace in watched_namespaces(tracker) {
        if patched.is_none()
            && Right::new("patch", "pods/status", namespace).is_held_by(cluster, tracker).await?
        {
            patched = Some(namespace);
        }
    }
    let Some(namespace) = patched else {
        found.ok("none is needed, as the tracker may not change Pods");
        return Ok(());
    };
    let policies = cluster.list(&format!("{API}/validatingadmissionpolicies"), "").await?;
    let bindings = cluster.list(&format!("{API}/validatingadmissionpolicybindings"), "").await?;

    // Each policy leaves a field to the other where the other's role is bound, so both must hold.
    let mut needed: Vec<(&str, &str)> = Vec::new();
    for (component, policy, resource) in CONFINED {
        if Right::new("create", resource, namespace).is_held_by(cluster, tracker).await? {
            needed.push((component, policy));
        }
    }
    if needed.is_empty() {
        let (component, policy, _) =
            CONFINED[usize::from(tracker.flag("lost-nodes") == Some("mark"))];
        needed.push((component, policy));
    }
    for (component, name) in needed {
        match flaw(name, &policies, &bindings, tracker.account()) {
            None => found.ok(format_args!("{name} confines the tracker's writes to Pods")),
            Some(flaw) => found.fail(
                format_args!("the tracker could forge any Pod's status, because the policy {name} {flaw}"),
                format_args!("Install the component {component} again, on Kubernetes 1.30 or later, or delete the binding that grants the right."),
            ),
        }
    }
    Ok(())
}

/// It looks at how the policy is wired up, and does not evaluate its expressions.
fn flaw(name: &str, policies: &[Value], bindings: &[Value], account: &str) -> Option<&'static str> {
    // An overlay may have added a prefix or a suffix.
    let Some(policy) = policies.iter().find(|it| text(it, "/metadata/name").contains(name)) else {
        return Some("is missing");
    };
    let is_own = |binding: &&Value| binding["spec"]["policyName"] == policy["metadata"]["name"];
    let denies =
        |binding: &&Value| items(binding, "/spec/validationActions").iter().any(|it| it == "Deny");
    let covers_all = |binding: &Value| covers_every_pod(&binding["spec"]["matchResources"]);
    if !bindings.iter().any(|binding| is_own(&binding)) {
        Some("has no binding")
    } else if !bindings.iter().filter(is_own).any(|binding| denies(&binding)) {
        Some("is bound without the action Deny")
    } else if !bindings.iter().filter(is_own).filter(denies).any(covers_all)
        || !covers_every_pod(&policy["spec"]["matchConstraints"])
    {
        Some("leaves some Pods out")
    } else if policy["spec"]["failurePolicy"] == "Ignore" {
        Some("has failurePolicy: Ignore")
    } else if !account.contains("backend-tracker")
        && !policy["spec"]["matchConditions"].to_string().contains(account)
    {
        Some("does not match the tracker's ServiceAccount")
    } else {
        None
    }
}

fn covers_every_pod(matching: &Value) -> bool {
    let is_empty = |key: &str| matching[key].as_object().is_none_or(serde_json::Map::is_empty);
    is_empty("namespaceSelector")
        && is_empty("objectSelector")
        && items(matching, "/excludeResourceRules").is_empty()
}

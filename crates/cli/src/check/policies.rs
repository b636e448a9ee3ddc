//! Whether the tracker's right to patch Pods' status is confined by its admission policies.

use serde_json::Value;

use super::{
    report::{Findings, REINSTALL},
    rights::{Right, watched_namespaces},
};
use crate::{
    cluster::{Cluster, Server, items, text},
    install::objects,
};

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
    let (nudges, marks) =
        (tracker.flag("nudge-kubelet").is_some(), tracker.flag("lost-nodes") == Some("mark"));
    // With either flag, a RoleBinding may grant the right in a namespace that is not asked about.
    let watched = watched_namespaces(tracker);
    let mut patched: Option<&str> = (nudges || marks).then_some(watched[0]);
    for (namespace, verb) in watched.iter().flat_map(|name| [(*name, "patch"), (*name, "update")]) {
        if patched.is_none()
            && Right::new(verb, "pods/status", namespace).is_held_by(cluster, tracker).await?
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
        let (component, policy, _) = CONFINED[usize::from(marks)];
        needed.push((component, policy));
    }
    for (component, name) in needed {
        // An overlay may have added a prefix or a suffix.
        let policy = policies.iter().find(|it| text(it, "/metadata/name").contains(name));
        match policy.map_or(Some("is missing"), |policy| flaw(policy, &bindings, tracker.account())) {
            Some(flaw) => found.fail(
                format_args!("the tracker could forge any Pod's status, because the policy {name} {flaw}"),
                format_args!("Undo any edit of it or its binding, and install again with {component} among your components. Before Kubernetes 1.30, delete the ClusterRoleBinding {name}."),
            ),
            None if policy.map(expressions) != released_policy(component).as_ref().map(expressions) => found.warn(
                format_args!("the expressions of the policy {name} differ from this release's"),
                format_args!("Unless that is on purpose: {REINSTALL}"),
            ),
            None => found.ok(format_args!("{name} confines the tracker's writes to Pods")),
        }
    }
    Ok(())
}

fn released_policy(component: &str) -> Option<Value> {
    let file = readyline_deploy::component_file(&format!("{component}/policy.yaml"))?;
    Some(objects(file).ok()?.into_iter().next()?.0)
}

fn expressions(policy: &Value) -> Vec<&str> {
    let lists = ["/spec/matchConditions", "/spec/variables", "/spec/validations"];
    lists.iter().flat_map(|list| items(policy, list)).map(|it| text(it, "/expression")).collect()
}

/// What keeps `policy` from judging all of the tracker's writes.
fn flaw(policy: &Value, bindings: &[Value], account: &str) -> Option<&'static str> {
    let is_own = |binding: &&Value| binding["spec"]["policyName"] == policy["metadata"]["name"];
    let denies =
        |binding: &&Value| items(binding, "/spec/validationActions").iter().any(|it| it == "Deny");
    let covers_all = |binding: &Value| {
        covers_every_pod(&binding["spec"]["matchResources"])
            && items(binding, "/spec/matchResources/resourceRules").is_empty()
    };
    let is_for_status = |rule: &Value| {
        let has = |list: &str, word: &str| items(rule, list).iter().any(|it| it == word);
        has("/operations", "UPDATE")
            && has("/resources", "pods/status")
            && items(rule, "/resourceNames").is_empty()
    };
    if !bindings.iter().any(|binding| is_own(&binding)) {
        Some("has no binding")
    } else if !bindings.iter().filter(is_own).any(|binding| denies(&binding)) {
        Some("is bound without the action Deny")
    } else if !bindings.iter().filter(is_own).filter(denies).any(covers_all)
        || !covers_every_pod(&policy["spec"]["matchConstraints"])
    {
        Some("leaves some Pods out")
    } else if !items(policy, "/spec/matchConstraints/resourceRules").iter().any(is_for_status) {
        Some("does not match updates of pods/status")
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

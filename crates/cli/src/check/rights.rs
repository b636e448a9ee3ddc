//! Asks the API server what the user, and the services' accounts, may do.

use std::fmt;

use serde_json::{Value, json};

use super::{
    installation::Installation,
    report::{Findings, some_of},
};
use crate::cluster::{Cluster, Server, TRACKER};

/// One verb on a resource, written `resource[/subresource][.group]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Right {
    pub(super) verb: &'static str,
    pub(super) resource: String,
    /// Empty for all, or for a resource that has none.
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Right {
    pub(super) fn new(verb: &'static str, resource: &str, namespace: &str) -> Self {
        Self {
            verb,
            resource: resource.to_owned(),
            namespace: namespace.to_owned(),
            name: String::new(),
        }
    }

    fn attributes(&self) -> Value {
        let (resource, group) = self.resource.split_once('.').unwrap_or((&self.resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        json!({"verb": self.verb, "group": group, "resource": resource, "subresource": subresource,
               "namespace": self.namespace, "name": self.name})
    }

    pub(super) async fn is_the_users(&self, cluster: &Cluster) -> anyhow::Result<bool> {
        review(
            cluster,
            "selfsubjectaccessreviews",
            json!({"resourceAttributes": self.attributes()}),
        )
        .await
    }

    pub(super) async fn is_held_by(
        &self,
        cluster: &Cluster,
        server: Server<'_>,
    ) -> anyhow::Result<bool> {
        let home = &cluster.home;
        let spec = json!({
            "resourceAttributes": self.attributes(),
            "user": format!("system:serviceaccount:{home}:{}", server.account()),
            "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{home}")],
        });
        review(cluster, "subjectaccessreviews", spec).await
    }
}

async fn review(cluster: &Cluster, kind: &str, spec: Value) -> anyhow::Result<bool> {
    let answer = cluster
        .create(&format!("/apis/authorization.k8s.io/v1/{kind}"), &json!({"spec": spec}))
        .await?;
    Ok(answer["status"]["allowed"] == true)
}

/// Those in its `--namespace`, or one empty name for all.
pub(super) fn watched_namespaces(tracker: Server<'_>) -> Vec<&str> {
    let named: Vec<&str> = tracker
        .values("namespace")
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .collect();
    if named.is_empty() { vec![""] } else { named }
}

/// What the tracker's flags need, and the part of `deploy/` that grants each.
fn needs_of_tracker(tracker: Server<'_>, home: &str) -> Vec<(Right, &'static str)> {
    let mut needs: Vec<(Right, &str)> = Vec::new();
    let (watched, slices) = (watched_namespaces(tracker), "the component endpointslices");
    let mut need = |verbs: &[&'static str], resource: &str, namespaces: &[&str], from| {
        for namespace in namespaces {
            needs.extend(verbs.iter().map(|verb| (Right::new(verb, resource, namespace), from)));
        }
    };
    need(&["list", "watch"], "pods", &watched, "the base");
    if tracker.flag("pods") == Some("namespaces") {
        need(&["list", "watch"], "namespaces", &[""], "the component labelled-namespaces");
    }
    if tracker.flag("nudge-kubelet").is_some() {
        need(&["patch"], "pods/status", &watched, "the component nudge");
    }
    if tracker.flag("lost-nodes") == Some("mark") {
        need(&["patch"], "pods/status", &watched, "the component mark-lost-nodes");
    }
    if tracker.flag("endpoint-slices").is_some() {
        let lease_home = tracker.flag("lease-namespace").unwrap_or(home);
        need(&["list", "watch"], "services", &watched, slices);
        need(
            &["list", "watch", "create", "update", "delete"],
            "endpointslices.discovery.k8s.io",
            &watched,
            slices,
        );
        need(&["create"], "leases.coordination.k8s.io", &[lease_home], slices);
        let name = tracker.flag("lease-name").unwrap_or("readyline-endpointslices");
        let on_lease = |verb| Right {
            name: name.to_owned(),
            ..Right::new(verb, "leases.coordination.k8s.io", lease_home)
        };
        needs.extend(["get", "update"].map(|verb| (on_lease(verb), slices)));
    }
    needs
}

pub(super) async fn of_services(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    installed: &Installation,
) -> anyhow::Result<()> {
    for service in installed.services.iter().map(|own| own.service) {
        let Some(server) = installed.server(service) else { continue };
        let mut needs =
            if service == TRACKER { needs_of_tracker(server, &cluster.home) } else { Vec::new() };
        if server.flag("token-audience").is_some() {
            needs.push((
                Right::new("create", "tokenreviews.authentication.k8s.io", ""),
                "the production overlay",
            ));
        }
        let mut missing: Vec<(Right, &str)> = Vec::new();
        for (right, from) in needs {
            if !right.is_held_by(cluster, server).await? {
                missing.push((right, from));
            }
        }
        for group in missing.chunk_by(|a, b| a.1 == b.1) {
            found.fail(
                format_args!(
                    "{} may not {}",
                    service.name,
                    some_of(group.iter().map(|(right, _)| right))
                ),
                format_args!(
                    "Apply the roles and bindings of {} again. No restart is needed.",
                    group[0].1
                ),
            );
        }
    }
    found.otherwise_ok("the services have every right that their flags need");
    Ok(())
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if self.namespace.is_empty() { Ok(()) } else { write!(f, " in {}", self.namespace) }
    }
}

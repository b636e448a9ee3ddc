//! Finds the Pods of an installed service, and reads its settings from their spec.

use serde_json::Value;

use super::{Cluster, items, text};

/// One of the three services: the name of its Deployment, Service and container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Service {
    pub(crate) name: &'static str,
    default_port: u16,
}

pub(crate) const PLANNER: Service = Service { name: "probe-planner", default_port: 7471 };
pub(crate) const STATE: Service = Service { name: "revision-state", default_port: 7472 };
pub(crate) const TRACKER: Service = Service { name: "backend-tracker", default_port: 7473 };

/// A service as one Pod spec runs it.
#[derive(Clone, Copy)]
pub(crate) struct Server<'a> {
    service: Service,
    spec: &'a Value,
    container: &'a Value,
}

impl Service {
    pub(crate) fn selector(self) -> String {
        format!("app.kubernetes.io/name={}", self.name)
    }

    /// Its name in the cluster's DNS, and in its certificate.
    pub(crate) fn host(self, namespace: &str) -> String {
        format!("{}.{namespace}.svc", self.name)
    }

    pub(crate) fn address(self, namespace: &str) -> String {
        format!("{}:{}", self.host(namespace), self.default_port)
    }

    /// Those that are not ending, the ready ones first.
    pub(crate) async fn pods(self, cluster: &Cluster) -> anyhow::Result<Vec<Value>> {
        let path = format!("/api/v1/namespaces/{}/pods", cluster.home);
        let mut pods = cluster.list(&path, &self.selector()).await?;
        pods.retain(|pod| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && !matches!(text(pod, "/status/phase"), "Failed" | "Succeeded")
        });
        pods.sort_by_key(|pod| !is_ready(pod));
        Ok(pods)
    }

    /// `spec` is a Pod's, or a template's.
    pub(crate) fn in_spec(self, spec: &Value) -> Server<'_> {
        // A mesh may have put its own container first.
        let own =
            items(spec, "/containers").iter().find(|container| container["name"] == self.name);
        Server { service: self, spec, container: own.unwrap_or(&spec["containers"][0]) }
    }
}

impl<'a> Server<'a> {
    pub(crate) fn image(self) -> &'a str {
        text(self.container, "/image")
    }

    pub(crate) fn account(self) -> &'a str {
        self.spec["serviceAccountName"].as_str().unwrap_or("default")
    }

    /// The values of `--NAME`, or else of its variable. A switch has one value, of no meaning.
    pub(crate) fn values(self, name: &str) -> Vec<&'a str> {
        let words = [items(self.container, "/command"), items(self.container, "/args")];
        let words: Vec<&str> = words.into_iter().flatten().filter_map(Value::as_str).collect();
        let value_at =
            |(index, word): (usize, &&'a str)| match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => Some(words.get(index + 1).copied().unwrap_or_default()),
                rest => rest.strip_prefix('='),
            };
        let typed: Vec<&str> = words.iter().enumerate().filter_map(value_at).collect();
        if !typed.is_empty() {
            return typed;
        }
        let variable = format!("READYLINE_{}", name.to_uppercase().replace('-', "_"));
        let set = items(self.container, "/env").iter().filter(|it| it["name"] == *variable);
        set.map(|it| text(it, "/value")).filter(|value| *value != "false").collect()
    }

    pub(crate) fn flag(self, name: &str) -> Option<&'a str> {
        self.values(name).pop()
    }

    pub(crate) fn port(self) -> u16 {
        self.port_of("listen").unwrap_or(self.service.default_port)
    }

    pub(crate) fn port_of(self, flag: &str) -> Option<u16> {
        self.flag(flag)?.rsplit_once(':')?.1.parse().ok()
    }

    /// The Secret that holds the file which this flag names.
    pub(crate) fn secret_of(self, flag: &str) -> Option<&'a str> {
        let (folder, _) = self.flag(flag)?.rsplit_once('/')?;
        let mut mounts = items(self.container, "/volumeMounts").iter();
        let mount = mounts.find(|it| text(it, "/mountPath").trim_end_matches('/') == folder)?;
        let volume = items(self.spec, "/volumes").iter().find(|it| it["name"] == mount["name"])?;
        volume["secret"]["secretName"].as_str()
    }
}

pub(crate) fn is_running(pod: &Value) -> bool {
    let containers = items(pod, "/status/containerStatuses");
    !containers.is_empty() && containers.iter().all(|it| it["state"]["running"].is_object())
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    items(pod, "/status/conditions")
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_is_found_however_it_is_written() {
        let spec = json!({"containers": [{"name": "istio-proxy"}, {
            "name": "backend-tracker",
            "args": ["--listen", "[::]:9", "--namespace=a", "--namespace", "b", "--nudge-writes=3", "--knative"],
            "env": [{"name": "READYLINE_LOST_NODES", "value": "mark"},
                    {"name": "READYLINE_ENDPOINT_SLICES", "value": "false"}],
        }]});
        let server = TRACKER.in_spec(&spec);
        assert_eq!((server.port(), server.values("namespace")), (9, vec!["a", "b"]));
        assert_eq!((server.flag("lost-nodes"), server.flag("knative")), (Some("mark"), Some("")));
        assert_eq!((server.flag("nudge"), server.flag("endpoint-slices")), (None, None));
    }
}

//! Asks the cluster which workloads the Pods of a named object are in.

use std::collections::BTreeSet;

use anyhow::bail;
use readyline_model::{
    annotations, labels,
    workload::{Controller, of_object, of_unlabelled_pod},
};
use serde_json::Value;

use super::{
    kinds::{KNATIVE_REVISION, KNATIVE_SERVICE, Kind, POD, REPLICA_SET, SERVICE},
    pattern::{Form, Pattern, likeness, most_alike},
};
use crate::cluster::{Cluster, is_forbidden, items, text};

/// A user who may not read the object is left with what its name suggests.
pub(super) async fn refine(pattern: Pattern, cluster: &Cluster) -> anyhow::Result<Pattern> {
    let Form::Object(kind) = pattern.form else { return Ok(pattern) };
    match workloads_of(kind, &pattern, cluster).await {
        Ok(names) if names.is_empty() => Ok(pattern),
        Ok(names) => Ok(Pattern { form: Form::Resolved(kind, names), ..pattern }),
        Err(error) if is_forbidden(&error) => Ok(pattern),
        Err(error) => Err(error),
    }
}

async fn workloads_of(
    kind: &Kind,
    pattern: &Pattern,
    cluster: &Cluster,
) -> anyhow::Result<Vec<String>> {
    let Pattern { namespace, name, .. } = pattern;
    let names_in = async |kind: &Kind, labels: &str| {
        let name_of = |object: Value| Some(text(&object, "/metadata/name").to_owned());
        cluster.list_with(&kind.path(namespace), ("labelSelector", labels), name_of).await
    };
    let Some(object) = cluster.get(&format!("{}/{name}", kind.path(namespace))).await? else {
        let others = names_in(kind, "").await.unwrap_or_default();
        let nearest = most_alike(others.iter().map(|other| (likeness(other, name), other)));
        let hint = match nearest {
            Some(nearest) => format!("Did you mean {nearest}?"),
            None => match namespace_with(kind, name, cluster).await {
                Some(other) => format!("Did you mean -n {other}?"),
                None => "Name another with -n.".to_owned(),
            },
        };
        bail!("there is no {} {name} in the namespace {namespace}. {hint}", kind.singular);
    };

    Ok(match *kind {
        POD => of_pod(&object).into_iter().collect(),
        KNATIVE_REVISION => vec![own_label(&object["metadata"]).unwrap_or(name).to_owned()],
        KNATIVE_SERVICE => {
            let label = own_label(&object["spec"]["template"]["metadata"]).map(str::to_owned);
            let of_service = format!("serving.knative.dev/service={name}");
            label.into_iter().chain(names_in(&KNATIVE_REVISION, &of_service).await?).collect()
        }
        SERVICE => match object["metadata"]["annotations"][annotations::WORKLOAD].as_str() {
            Some(workload) => vec![workload.to_owned()],
            None => of_selected_pods(&object["spec"]["selector"], namespace, cluster).await?,
        },
        REPLICA_SET => {
            of_selected_pods(&object["spec"]["selector"]["matchLabels"], namespace, cluster).await?
        }
        _ => {
            let label = own_label(&object["spec"]["template"]["metadata"]);
            vec![label.map_or_else(|| of_object(kind.singular, name), str::to_owned)]
        }
    })
}

async fn namespace_with(kind: &Kind, name: &str, cluster: &Cluster) -> Option<String> {
    let (path, fields) = (kind.path(""), format!("metadata.name={name}"));
    let namespace_of = |object: Value| Some(text(&object, "/metadata/namespace").to_owned());
    cluster
        .list_with(&path, ("fieldSelector", &fields), namespace_of)
        .await
        .ok()?
        .into_iter()
        .next()
}

async fn of_selected_pods(
    selector: &Value,
    namespace: &str,
    cluster: &Cluster,
) -> anyhow::Result<Vec<String>> {
    let pairs = selector.as_object().into_iter().flatten();
    let pairs: Vec<String> =
        pairs.map(|(key, value)| format!("{key}={}", text(value, ""))).collect();
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let (path, labels) = (POD.path(namespace), pairs.join(","));
    let names = cluster.list_with(&path, ("labelSelector", &labels), |pod| of_pod(&pod)).await?;
    Ok(BTreeSet::from_iter(names).into_iter().collect())
}

fn own_label(metadata: &Value) -> Option<&str> {
    [labels::WORKLOAD, labels::KNATIVE_REVISION]
        .iter()
        .find_map(|key| metadata["labels"][key].as_str())
}

fn of_pod(pod: &Value) -> Option<String> {
    let metadata = &pod["metadata"];
    let owner =
        items(metadata, "/ownerReferences").iter().find(|owner| owner["controller"] == true);
    let controller = owner.map(|owner| Controller {
        kind: text(owner, "/kind"),
        name: text(owner, "/name"),
        template_hash: metadata["labels"]["pod-template-hash"].as_str(),
        rollout_hash: metadata["labels"]["rollouts-pod-template-hash"].as_str(),
    });
    own_label(metadata)
        .map(str::to_owned)
        .or_else(|| of_unlabelled_pod(text(metadata, "/name"), controller))
}

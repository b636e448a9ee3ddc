//! Reads what it can of a Pod that cannot be read whole, such as one with a time in the year 10000.
//!
//! This is several times slower than the usual reading, so it is used only once that has failed.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::source::pods::object::{Metadata, PodObject};

/// A Pod whose spec and status have not been given their types yet.
#[derive(Deserialize)]
pub(super) struct UntypedPod {
    #[serde(default)]
    metadata: Metadata<'static>,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<UntypedPod> for PodObject<'static> {
    fn from(pod: UntypedPod) -> Self {
        let UntypedPod { metadata, spec, status } = pod;
        let mut unreadable: Option<String> = None;
        let spec = typed("spec", &spec, &mut unreadable)
            .or_else(|| typed("spec", &ports_of(&spec), &mut unreadable));
        let status = typed("status", &status, &mut unreadable)
            .or_else(|| typed("status", &readiness_of(&status), &mut unreadable));
        Self {
            metadata,
            spec: spec.unwrap_or_default(),
            status: status.unwrap_or_default(),
            unreadable,
        }
    }
}

/// Notes only the path of the first field that fails: serde's message may quote a secret.
fn typed<T: DeserializeOwned>(name: &str, part: &Value, failed: &mut Option<String>) -> Option<T> {
    let part = Some(part).filter(|part| !part.is_null())?;
    let note = |error: serde_path_to_error::Error<_>| {
        failed
            .get_or_insert_with(|| format!("{name}.{}", error.path()).trim_end_matches('.').into());
    };
    serde_path_to_error::deserialize(part).map_err(note).ok()
}

/// The part of a spec that says where routers send traffic.
fn ports_of(spec: &Value) -> Value {
    let containers = |list: &str| pick_each(&spec[list], &["name", "restartPolicy", "ports"]);
    let mut kept = pick(spec, &["nodeName", "hostname", "subdomain"]);
    (kept["containers"], kept["initContainers"]) =
        (containers("containers"), containers("initContainers"));
    kept
}

/// The part of a status that says whether the Pod is Ready, and at which addresses.
fn readiness_of(status: &Value) -> Value {
    let mut kept = pick(status, &["phase", "podIP", "podIPs"]);
    kept["conditions"] = pick_each(&status["conditions"], &["type", "status"]);
    kept
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    let present = keys.iter().filter(|key| !object[key].is_null());
    Value::Object(present.map(|key| ((*key).to_owned(), object[key].clone())).collect())
}

fn pick_each(list: &Value, keys: &[&str]) -> Value {
    json!(Vec::from_iter(list.as_array().into_iter().flatten().map(|item| pick(item, keys))))
}

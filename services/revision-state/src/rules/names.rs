//! Reads the resource names in requests.

use std::{collections::BTreeSet, net::IpAddr};

use readyline_proto::{WorkloadName, check_namespace};

use super::refusal::Refusal;

/// A workload's name, a hyphen and ten digits.
const MAX_REVISION_ID: usize = 253 + 1 + 10;
const MAX_NAMESPACES: usize = 1000;

/// Everything, a namespace or a workload: the objects whose names start with one prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    prefix: String,
}

impl Scope {
    pub(crate) fn everything() -> Self {
        Self { prefix: "namespaces/".to_owned() }
    }

    /// Reads the `namespace` of a watch.
    pub(crate) fn of_namespace(namespace: &str) -> Result<Self, Refusal> {
        if namespace.is_empty() {
            return Ok(Self::everything());
        }
        Self::namespace("namespace", namespace)
    }

    /// Reads the `parent` of a list, in which "-" means all.
    pub(crate) fn of_parent(text: &str) -> Result<Self, Refusal> {
        match text.strip_prefix("namespaces/").and_then(|rest| rest.split_once("/workloads/")) {
            None if text.is_empty() => Ok(Self::everything()),
            Some(("-", "-")) => Ok(Self::everything()),
            Some((namespace, "-")) => Self::namespace("parent", namespace),
            _ => Ok(Self { prefix: format!("{}/", parent(text)?.resource_name()) }),
        }
    }

    fn namespace(field: &str, namespace: &str) -> Result<Self, Refusal> {
        check_namespace(namespace).map_err(|error| Refusal::invalid(field, error))?;
        Ok(Self { prefix: format!("namespaces/{namespace}/") })
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// Sorts before every name in the scope.
    pub(crate) fn start(&self) -> &str {
        &self.prefix
    }

    /// Sorts after every name in the scope, as '0' is the byte after '/'.
    pub(crate) fn end(&self) -> String {
        format!("{}0", self.prefix.trim_end_matches('/'))
    }
}

/// The namespace that a resource's name, or the start of a scope, lies in.
pub(crate) fn namespace_of(name: &str) -> Option<&str> {
    let (namespace, _) = name.strip_prefix("namespaces/")?.split_once('/')?;
    check_namespace(namespace).is_ok().then_some(namespace)
}

/// Reads the `namespaces` of a tracker's watch.
pub(crate) fn namespaces(all: Vec<String>) -> Result<BTreeSet<String>, Refusal> {
    if all.len() > MAX_NAMESPACES {
        return Err(Refusal::invalid("namespaces", format!("expected at most {MAX_NAMESPACES}")));
    }
    for namespace in &all {
        check_namespace(namespace).map_err(|error| Refusal::invalid("namespaces", error))?;
    }
    Ok(all.into_iter().collect())
}

/// Reads a `parent` that names one workload.
pub(crate) fn parent(text: &str) -> Result<WorkloadName, Refusal> {
    WorkloadName::from_resource_name(text).map_err(|error| Refusal::invalid("parent", error))
}

/// Checks a revision's `name`.
pub(crate) fn revision(name: &str) -> Result<String, Refusal> {
    let (workload, id) = child(name, "revisions", "REVISION_ID")?;
    check_revision_id("name", id)?;
    Ok(workload.revision_name(id))
}

/// The `NAMESPACE/WORKLOAD` and the ID in a revision's `name`.
pub(crate) fn parts_of_revision(name: &str) -> Option<(String, String)> {
    let (workload, id) = child(name, "revisions", "REVISION_ID").ok()?;
    Some((workload.to_string(), id.to_owned()))
}

/// Reads a backend's `name`. Returns its workload, and the name with a canonical address.
pub(crate) fn backend(name: &str) -> Result<(WorkloadName, String), Refusal> {
    let (workload, text) = child(name, "backends", "ADDRESS")?;
    let name = workload.backend_name(address("name", text)?);
    Ok((workload, name))
}

pub(crate) fn check_revision_id(field: &str, id: &str) -> Result<(), Refusal> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=MAX_REVISION_ID).contains(&id.len()) && id.bytes().all(allowed) {
        return Ok(());
    }
    Err(Refusal::invalid(field, "expected a revision ID such as hello-3f2a9c01de"))
}

pub(crate) fn address(field: &str, text: &str) -> Result<IpAddr, Refusal> {
    let expected = "expected an IP address without a port, such as 10.0.0.7 or fd00::7";
    let address: IpAddr = text.parse().map_err(|_| Refusal::invalid(field, expected))?;
    Ok(address.to_canonical())
}

fn child<'a>(
    name: &'a str,
    collection: &str,
    id: &str,
) -> Result<(WorkloadName, &'a str), Refusal> {
    match name.splitn(6, '/').collect::<Vec<_>>()[..] {
        ["namespaces", namespace, "workloads", workload, found, id] if found == collection => {
            let workload = WorkloadName::new(namespace, workload);
            Ok((workload.map_err(|error| Refusal::invalid("name", error))?, id))
        }
        _ => Err(Refusal::invalid(
            "name",
            format!("expected namespaces/NAMESPACE/workloads/WORKLOAD/{collection}/{id}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_leaves_out_names_that_only_begin_alike() {
        let scope = Scope::of_parent("namespaces/shop/workloads/cart").unwrap();
        for (workload, inside) in [("cart", true), ("cart-2", false), ("cart0", false)] {
            let name = format!("namespaces/shop/workloads/{workload}/revisions/x");
            assert_eq!(scope.contains(&name), inside);
            assert_eq!(scope.start() < name.as_str() && name < scope.end(), inside);
        }
    }

    #[test]
    fn a_workload_of_every_namespace_is_not_a_scope() {
        assert_eq!(Scope::of_parent("namespaces/-/workloads/-"), Ok(Scope::everything()));
        assert!(Scope::of_parent("namespaces/-/workloads/cart").is_err());
        assert!(Scope::of_parent("shop/cart").is_err());
    }

    #[test]
    fn a_workload_may_be_named_like_a_collection() {
        let name = "namespaces/revisions/workloads/revisions/revisions/revisions-0123456789";
        assert_eq!(revision(name).unwrap(), name);
        assert!(backend(name).is_err());
    }

    #[test]
    fn every_spelling_of_an_address_names_one_backend() {
        let (_, name) = backend("namespaces/a/workloads/b/backends/::ffff:127.0.0.1").unwrap();
        assert_eq!(name, "namespaces/a/workloads/b/backends/127.0.0.1");
    }
}

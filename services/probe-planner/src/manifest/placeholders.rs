//! Values such as `${PORT}`, which envsubst, Flux, sed or an operator replaces before a cluster
//! sees them. Nothing is known about such a value, so it is no mistake.

use crate::{Code, document::Node, findings::Finding};

/// Whether the value that `finding` is about is one. `is_kustomize_variable` knows those that
/// Kustomize replaces.
pub(super) fn is_at(
    root: &Node<'_>,
    finding: &Finding,
    is_kustomize_variable: impl Fn(&str) -> bool,
) -> bool {
    let Some(text) = root.at(&finding.path).as_str() else { return false };
    let is_name = finding.code == Code::InvalidName;
    // An author who declares the variable in the container expects Kubernetes to replace it.
    let is_declared = |name: &str| {
        let mut variables = root.along(&finding.path).flat_map(|node| node.get("env").items());
        variables.any(|variable| variable.get("name").as_str() == Some(name))
    };
    let has_variable = text.split('$').skip(1).any(|rest| {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let name = rest.trim_start_matches(['(', '{']).split(|c| !is_part(c)).next();
        let name = name.unwrap_or_default();
        match rest.starts_with('(') {
            true => is_name || is_kustomize_variable(name),
            false => !is_declared(name),
        }
    });
    let is_capitals = text.bytes().all(|byte| byte.is_ascii_uppercase() || b"_-".contains(&byte));
    has_variable
        || is_marked(text)
        || is_capitals && (text.contains('_') || is_name && text.len() > 5 || text.contains("PORT"))
}

/// Whether `text` has the marks of some template language.
pub(super) fn is_marked(text: &str) -> bool {
    [("{{", "}}"), ("<", ">"), ("__", "__"), ("%{", "}"), ("#{", "}"), ("%%", "%%"), ("@@", "@@")]
        .iter()
        .any(|(open, close)| text.split_once(open).is_some_and(|(_, rest)| rest.contains(close)))
}

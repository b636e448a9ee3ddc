//! OpenShift Templates: their objects, with parameters replaced as `oc process` does it.

use std::{borrow::Cow, collections::HashMap};

use crate::{
    Code,
    document::{Node, Value, steps},
    findings::{Findings, Remedy, quoted},
    limits::{Budget, Limit},
};

pub(super) fn is_template(api_version: &str, kind: &str) -> bool {
    kind == "Template" && matches!(api_version, "template.openshift.io/v1" | "v1")
}

/// A parameter without a default value stays as it is written.
pub(super) fn objects<'s>(
    template: &Node<'s>,
    budget: &mut Budget,
) -> Result<Vec<Node<'s>>, Limit> {
    let values: HashMap<&str, &str> = (template.get("parameters").items().iter())
        .filter_map(|entry| Some((entry.get("name").as_str()?, entry.get("value").as_str()?)))
        .collect();
    template.get("objects").items().iter().map(|node| replaced(node, &values, budget)).collect()
}

/// OpenShift drops an unknown field when it instantiates a Template, so only a plain misspelling
/// stays an error.
pub(super) fn allow_unknown_fields(root: &Node<'_>, findings: &mut Findings) {
    let mut dropped: Vec<(String, String)> = Vec::new();
    findings.discard(|found| {
        let is_dropped =
            found.code == Code::UnknownField && !matches!(found.remedy, Remedy::Changes(_));
        let value = root.at(&found.path);
        if is_dropped && !(value.is_map() && value.entries().is_empty()) {
            dropped.push((found.path.clone(), found.fix.clone()));
        }
        is_dropped
    });
    for (path, fix) in dropped {
        let key = quoted(steps(&path).last().unwrap_or_default());
        let message = format_args!(
            "{key} is not a field here: oc new-app drops it, and a strict oc apply refuses it"
        );
        findings.add(Code::FieldIgnored, &path, message, fix);
    }
}

fn replaced<'s>(
    node: &Node<'s>,
    values: &HashMap<&str, &str>,
    budget: &mut Budget,
) -> Result<Node<'s>, Limit> {
    let value = match &node.value {
        Value::String(text) if text.contains("${") => replaced_text(text, values, budget)?,
        Value::List(items) => Value::List(
            items.iter().map(|item| replaced(item, values, budget)).collect::<Result<_, _>>()?,
        ),
        Value::Map(entries) => Value::Map(
            (entries.iter())
                .map(|(key, value)| Ok((key.clone(), replaced(value, values, budget)?)))
                .collect::<Result<_, _>>()?,
        ),
        other => other.clone(),
    };
    Ok(Node { offset: node.offset, value })
}

fn replaced_text(
    text: &str,
    values: &HashMap<&str, &str>,
    budget: &mut Budget,
) -> Result<Value<'static>, Limit> {
    // `${{NAME}}` stands for a value of any type, written as JSON.
    let typed = text.strip_prefix("${{").and_then(|rest| values.get(rest.strip_suffix("}}")?));
    if let Some(&value) = typed {
        budget.spend_aliased(value.len())?;
        return Ok(match serde_json::from_str(value) {
            Ok(serde_json::Value::Bool(value)) => Value::Bool(value),
            Ok(serde_json::Value::String(value)) => Value::String(value.into()),
            Ok(other) => {
                other.as_i64().map_or(Value::String(text.to_owned().into()), Value::Integer)
            }
            Err(_) => Value::String(value.to_owned().into()),
        });
    }
    let mut pieces = text.split("${");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((*values.get(name)?, rest))) {
            Some((value, rest)) => {
                // Like an alias, a parameter can repeat a long value many times.
                budget.spend_aliased(value.len())?;
                result.extend([value, rest]);
            }
            None => result.extend(["${", piece]),
        }
    }
    Ok(Value::String(Cow::Owned(result)))
}

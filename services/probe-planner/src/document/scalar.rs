//! Unquoted YAML scalars, typed as kubectl types them: YAML 1.1 without dates or base 60.

use std::borrow::Cow;

use super::tree::Value;

/// Which program reads a file first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Kubectl,
    /// It takes `yes`, `off` and their like for strings, and passes them on in quotes.
    Kustomize,
}

pub(super) fn resolve(text: Cow<'_, str>, dialect: Dialect) -> Value<'_> {
    let is_kubectl = dialect == Dialect::Kubectl;
    match &*text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if is_kubectl => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if is_kubectl => Value::Bool(false),
        other => number(other).unwrap_or(Value::String(text)),
    }
}

/// Whether `text` is a string without quotes, within brackets too.
pub(crate) fn is_plain_string(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte))
        && text.contains(char::is_alphabetic)
        && !text.starts_with('.')
        && matches!(resolve(text.into(), Dialect::Kubectl), Value::String(_))
}

fn number(text: &str) -> Option<Value<'static>> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let text: Cow<'_, str> =
        if text.contains('_') { text.replace('_', "").into() } else { text.into() };
    integer(&text)
        .map(Value::Integer)
        .or_else(|| text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::number))
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i64::from_str_radix(digits, radix).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

//! Reads typed values out of a tree, and reports each unknown key and mistyped value on the way.
//! A value that cannot be read counts as absent.

use std::fmt::{self, Arguments, Display};

use super::{
    Platform,
    schema::{self, Schema},
    spec::PortRef,
};
use crate::{
    Code,
    document::{Node, Value},
    findings::{Change, Findings, Remedy, did_you_mean, listed, quoted, shortened},
    limits,
};

/// A node and its path. The path is formatted only when something is wrong.
#[derive(Clone, Copy)]
pub(super) struct Field<'a, 'p> {
    pub(super) node: &'a Node<'a>,
    pub(super) path: Arguments<'p>,
}

pub(super) struct Reader<'f> {
    pub(super) platform: Platform,
    pub(super) findings: &'f mut Findings,
}

impl Reader<'_> {
    /// Calls `read` for each key of an object that is in `schema` and not null.
    pub(super) fn object<'a>(
        &mut self,
        field: Field<'a, '_>,
        schema: &Schema,
        mut read: impl FnMut(&mut Self, &str, Field<'a, '_>),
    ) {
        let mapping = field;
        for (key, node) in self.entries(mapping) {
            let field = Field { node, path: format_args!("{}.{}", field.path, shortened(key)) };
            let own = match self.platform {
                Platform::Kubernetes => schema.kubernetes_only,
                Platform::Knative => schema.knative_only,
            };
            if schema.common.contains(&key) || own.contains(&key) {
                read(self, key, field);
            } else {
                self.unknown(key, mapping, field, schema);
            }
        }
    }

    /// The entries of a mapping that are not null.
    pub(super) fn entries<'a>(
        &mut self,
        field: Field<'a, '_>,
    ) -> impl Iterator<Item = (&'a str, &'a Node<'a>)> + use<'a> {
        if !matches!(field.node.value, Value::Map(_) | Value::Null) {
            self.mistyped(
                field,
                "a mapping",
                "check the indentation, and that each key has a colon and a space after it",
            );
        }
        field
            .node
            .entries()
            .iter()
            .filter(|(_, node)| !node.is_null())
            .map(|(key, node)| (&**key, node))
    }

    pub(super) fn list<'a, T>(
        &mut self,
        field: Field<'a, '_>,
        mut read: impl FnMut(&mut Self, Field<'a, '_>) -> T,
    ) -> Vec<T> {
        let items = field.node.items();
        if !matches!(field.node.value, Value::List(_) | Value::Null) {
            self.mistyped(field, "a list", "start each item with \"- \", or write them as [a, b]");
        } else if items.len() > limits::LIST_ITEMS {
            let message =
                format_args!("this list has more than the limit of {} items", limits::LIST_ITEMS);
            self.findings.add(Code::WrongType, field.path, message, "shorten it");
            return Vec::new();
        }
        let read_item = |(index, node)| {
            read(self, Field { node, path: format_args!("{}[{index}]", field.path) })
        };
        items.iter().enumerate().map(read_item).collect()
    }

    pub(super) fn string<'a>(&mut self, field: Field<'a, '_>) -> &'a str {
        match &field.node.value {
            Value::String(text) => return text,
            Value::Null => {}
            Value::List(_) | Value::Map(_) => self.mistyped(
                field,
                "a string",
                "write one string, in quotes if it has a colon or brackets",
            ),
            _ => self.mistyped(field, "a string", "put it in quotes"),
        }
        ""
    }

    pub(super) fn boolean(&mut self, field: Field<'_, '_>) -> bool {
        if !matches!(field.node.value, Value::Bool(_)) {
            self.mistyped(field, "true or false", "write it without quotes");
        }
        field.node.is_true()
    }

    pub(super) fn integer<T: TryFrom<i64> + Default>(&mut self, field: Field<'_, '_>) -> T {
        match field.node.as_integer().map(T::try_from) {
            Some(Ok(number)) => return number,
            Some(Err(_)) => {
                self.mistyped(field, "a number that fits in 32 bits", "use a smaller number")
            }
            None => self.mistyped(
                field,
                "a whole number",
                "write digits alone: no quotes, name, unit or fraction",
            ),
        }
        T::default()
    }

    pub(super) fn port<'a>(&mut self, field: Field<'a, '_>) -> PortRef<'a> {
        field.node.as_str().map_or_else(|| PortRef::Number(self.integer(field)), PortRef::Name)
    }

    /// Names the type that was found and never the value, which may be a credential.
    fn mistyped(&mut self, field: Field<'_, '_>, expected: &str, fix: impl Display) {
        let found = match field.node.value {
            Value::Null => "nothing",
            Value::Bool(_) => "a boolean",
            Value::Integer(number) if i32::try_from(number).is_err() => "a very large number",
            Value::Integer(_) => "a number",
            Value::Float(_) => "a fraction",
            Value::String(_) => "a string",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        let message =
            format_args!("expected {expected} and found {found}, so the manifest is refused");
        self.findings.add(Code::WrongType, field.path, message, fix);
    }

    fn unknown(
        &mut self,
        key: &str,
        mapping: Field<'_, '_>,
        field: Field<'_, '_>,
        schema: &Schema,
    ) {
        let (path, noun) = (field.path, schema.noun);
        if schema.kubernetes_only.contains(&key) {
            let message =
                format_args!("Knative does not allow {key} in {noun}, and refuses the manifest");
            return self.findings.add(Code::KnativeUnsupportedField, path, message, "remove it");
        }
        let is_home = |other: &&Schema| other.keys().any(|known| known == key);
        // Lazy, because the search is slow and most findings of a flood are not kept.
        let fix = fmt::from_fn(|f| {
            match (did_you_mean(key, schema.keys()), schema::NESTED.into_iter().find(is_home)) {
                (Some(meant), _) => write!(f, "did you mean \"{meant}\"?"),
                (None, Some(home)) => {
                    write!(f, "it is a field of {}: check its indentation", home.noun)
                }
                (None, None) => write!(f, "remove it; the fields are {}", listed(schema.keys())),
            }
        });
        let message =
            format_args!("{} is not a field of {noun}, so the manifest is refused", quoted(key));
        self.findings.add_fixable(Code::UnknownField, path, message, fix, || {
            let is_plain =
                key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            let mut near = schema.keys().filter(|known| did_you_mean(key, [*known]).is_some());
            let meant = match (near.next(), near.next()) {
                (Some(only), None) => Some(only),
                _ => schema.keys().find(|known| known.eq_ignore_ascii_case(key)),
            };
            match meant.filter(|_| is_plain && !schema::NESTED.iter().any(is_home)) {
                None => Remedy::Advice,
                Some(meant) if mapping.node.entries().iter().any(|(other, _)| other == meant) => {
                    Remedy::Withheld("the field that it resembles is there too")
                }
                Some(meant) if !schema::takes(meant, field.node) => {
                    Remedy::Withheld("its value does not suit the field that it resembles")
                }
                Some(meant) => Remedy::Changes(vec![Change::Rename {
                    from: path.to_string(),
                    to: format!("{}.{meant}", mapping.path),
                }]),
            }
        });
    }
}

//! Writes a probe as the API server would in JSON, which is what the planner reads.

use serde_json::{Map, Value as Json, json};

use crate::kubernetes::protobuf::{Invalid, Value};

type Object = Map<String, Json>;
/// The names and types of a message's fields, whose numbers count from 1.
type Schema = &'static [(&'static str, Type)];

#[derive(Clone, Copy)]
enum Type {
    /// Left out if it is zero or empty.
    Integer,
    Text,
    /// Kept even then.
    RequiredInteger,
    RequiredText,
    NumberOrName,
    Message(Schema),
    Repeated(Schema),
    /// In JSON, its fields are its parent's.
    Inline(Schema),
    /// A command may hold a secret, and nothing in Readyline has a use for it.
    Exec,
}

const PROBE: Schema = &[
    ("handler", Type::Inline(HANDLER)),
    ("initialDelaySeconds", Type::Integer),
    ("timeoutSeconds", Type::Integer),
    ("periodSeconds", Type::Integer),
    ("successThreshold", Type::Integer),
    ("failureThreshold", Type::Integer),
    ("terminationGracePeriodSeconds", Type::RequiredInteger),
];
const HANDLER: Schema = &[
    ("exec", Type::Exec),
    ("httpGet", Type::Message(HTTP_GET)),
    ("tcpSocket", Type::Message(&[("port", Type::NumberOrName), ("host", Type::Text)])),
    ("grpc", Type::Message(GRPC)),
];
const HTTP_GET: Schema = &[
    ("path", Type::Text),
    ("port", Type::NumberOrName),
    ("host", Type::Text),
    ("scheme", Type::Text),
    ("httpHeaders", Type::Repeated(&[("name", Type::RequiredText), ("value", Type::RequiredText)])),
    ("protocol", Type::RequiredText),
];
const GRPC: Schema = &[
    ("port", Type::RequiredInteger),
    ("service", Type::RequiredText),
    ("mode", Type::RequiredText),
];

/// A field of a later Kubernetes gets a name that the planner does not know, so that the probe is
/// left to the kubelet. So is a probe that cannot be read.
pub(in crate::source::pods) fn probe_as_json(message: &[u8]) -> Json {
    object(Value::Bytes(message), PROBE)
        .map_or_else(|Invalid| json!({"unreadable": true}), Json::Object)
}

fn object(message: Value<'_>, schema: Schema) -> Result<Object, Invalid> {
    message.fold(|all: &mut Object, number, value| {
        let Some(&(name, kind)) = schema.get(number as usize - 1) else {
            all.insert(format!("protobufField{number}"), true.into());
            return Ok(());
        };
        let json: Json = match kind {
            Type::Integer if value.integer()? == 0 => return Ok(()),
            Type::Text if value.bytes()?.is_empty() => return Ok(()),
            Type::Integer | Type::RequiredInteger => value.integer()?.into(),
            Type::Text | Type::RequiredText => value.text()?.into(),
            Type::NumberOrName => number_or_name(value)?,
            Type::Message(schema) => object(value, schema)?.into(),
            Type::Repeated(schema) => {
                let mut list = all.remove(name).unwrap_or_else(|| json!([]));
                list.as_array_mut().ok_or(Invalid)?.push(object(value, schema)?.into());
                list
            }
            Type::Inline(schema) => {
                all.append(&mut object(value, schema)?);
                return Ok(());
            }
            Type::Exec => json!({}),
        };
        all.insert(name.to_owned(), json);
        Ok(())
    })
}

/// An `IntOrString`, whose first field says which of the other two counts.
fn number_or_name(message: Value<'_>) -> Result<Json, Invalid> {
    let (is_name, port) = message.fold(|(is_name, port): &mut (bool, i64), number, value| {
        match number {
            1 => *is_name = value.flag()?,
            2 => *port = value.integer()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(if is_name { message.field(3)?.text()?.into() } else { port.into() })
}

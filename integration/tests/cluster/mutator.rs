//! Changes any field of an object to a value that is odd for its type, and sends that to the API
//! server. It knows no schema: the API server decides what is allowed.

use http::{Request, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

/// The time that templates have.
pub(crate) const TIME: &str = "2026-01-01T00:00:00Z";
/// The same in a Lease.
pub(crate) const MICRO_TIME: &str = "2026-01-01T00:00:00.000000Z";

/// These stand for what a `Value` cannot hold, until it is sent.
const DEEP_TREE: &str = "@deep@";
const NOT_UTF8: &str = "@byte@";

/// With their offsets, the last two are in the years 10000 and -1.
const ODD_TIMES: [(&str, &str); 5] = [
    ("9999-12-31T23:59:59", "Z"),
    ("0000-01-01T00:00:00", "Z"),
    ("1969-12-31T23:59:59", "Z"),
    ("9999-12-31T23:59:59", "-23:00"),
    ("0000-01-01T00:00:00", "+23:00"),
];
const ODD_NUMBERS: [i64; 9] =
    [0, 1, -1, 65_535, 65_536, i32::MAX as i64, i32::MIN as i64, 1 << 31, i64::MAX];

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Time,
    Address,
    Text,
    Number,
    Flag,
    List,
    Map,
}

pub(crate) struct Mutator {
    pub(crate) random: fastrand::Rng,
}

impl Mutator {
    /// Changes one field under `root`. The type is drawn first, so that rare ones get their share.
    pub(crate) fn mutate(&mut self, object: &mut Value, root: &str) {
        let mut fields = Vec::new();
        collect_fields(object.pointer(root).unwrap(), root, &mut fields);
        fields.retain(|(_, path)| !["/metadata", "/metadata/name"].contains(&path.as_str()));
        let mut types: Vec<Type> = fields.iter().map(|(own, _)| *own).collect();
        types.sort_by_key(|own| *own as u8);
        types.dedup();
        let Some(chosen) = self.random.choice(types) else { return };
        fields.retain(|(own, _)| *own == chosen);
        let field = object.pointer_mut(&self.random.choice(fields).unwrap().1).unwrap();
        *field = self.odd_value(chosen, field);
    }

    fn odd_value(&mut self, of: Type, old: &Value) -> Value {
        let (random, text) = (&mut self.random, old.as_str().unwrap_or_default());
        match of {
            Type::Time => {
                let (time, offset) = random.choice(ODD_TIMES).unwrap();
                let fraction = if text == MICRO_TIME { ".000000" } else { "" };
                format!("{time}{fraction}{offset}").into()
            }
            Type::Address => {
                let (network, host) = text.rsplit_once('.').unwrap();
                let forms =
                    [format!("{network}.0{host}"), format!("0{text}"), format!("::ffff:{text}")];
                let others =
                    ["fd00:0::0A", "127.0.0.7", "169.254.0.7", "0.0.0.0"].map(str::to_owned);
                random.choice([&forms[..], &others].concat()).unwrap().into()
            }
            Type::Text => {
                let (label, long) = ("a".repeat(63), "a.".repeat(2000));
                let odd = ["", "0", "A_b.c", "é\u{202e}\u{0}\n\"", NOT_UTF8, &label, &long];
                random.choice(odd).unwrap().into()
            }
            Type::Number => random.choice(ODD_NUMBERS).unwrap().into(),
            Type::Flag => (*old == false).into(),
            Type::List => {
                let (items, times) = (old.as_array().unwrap(), random.choice([0, 2, 150]).unwrap());
                items.iter().cycle().take(items.len() * times).cloned().collect()
            }
            Type::Map => random.choice([Value::Null, json!({})]).unwrap(),
        }
    }
}

fn collect_fields(value: &Value, path: &str, fields: &mut Vec<(Type, String)>) {
    let own = match value {
        Value::Null => return,
        Value::Bool(_) => Type::Flag,
        Value::Number(_) => Type::Number,
        Value::String(text) if text == TIME || text == MICRO_TIME => Type::Time,
        Value::String(text) if text.starts_with("10.") => Type::Address,
        Value::String(_) => Type::Text,
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_fields(item, &format!("{path}/{index}"), fields);
            }
            Type::List
        }
        Value::Object(map) => {
            for (key, item) in map {
                collect_fields(item, &format!("{path}/{}", key.replace('/', "~1")), fields);
            }
            Type::Map
        }
    };
    fields.extend((!path.is_empty()).then(|| (own, path.to_owned())));
}

/// Each odd form of `managedFields` in turn, and as many times none.
pub(crate) fn managed_fields(turn: usize, api_version: &str) -> Value {
    let times = ODD_TIMES.map(|(time, offset)| (format!("{time}{offset}"), json!({"f:a": {}})));
    let trees = [json!(DEEP_TREE), json!({format!("f:{NOT_UTF8}"): {}})];
    let forms = [&trees.map(|tree| (TIME.to_owned(), tree))[..], &times].concat();
    let Some((time, tree)) = forms.get(turn % (2 * forms.len())) else { return Value::Null };
    json!([{
        "manager": "odd", "operation": "Update", "apiVersion": api_version, "time": time,
        "fieldsType": "FieldsV1", "fieldsV1": tree,
    }])
}

/// An object or a list as the API server has it, without what the generated types may fail on.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Stored {
    pub(crate) metadata: StoredMetadata,
    pub(crate) spec: Value,
    pub(crate) status: Value,
    pub(crate) endpoints: Value,
    pub(crate) items: Vec<Self>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredMetadata {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) labels: Value,
    pub(crate) annotations: Value,
    pub(crate) deletion_timestamp: Value,
}

/// `None` if the API server refuses it.
pub(crate) async fn send(
    client: &Client,
    method: &str,
    path: &str,
    body: &Value,
) -> Option<Stored> {
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(200), "}".repeat(200));
    let text = body.to_string().replace(&format!("\"{DEEP_TREE}\""), &deep);
    let parts: Vec<&[u8]> = text.split(NOT_UTF8).map(str::as_bytes).collect();
    let bytes = if body.is_null() { Vec::new() } else { parts.join(&0xff) };
    let request =
        Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
    let answer = client.send(request.body(bytes.into()).unwrap()).await.unwrap();
    let is_accepted = answer.status().is_success();
    let answer = answer.into_body().collect().await.unwrap().to_bytes();
    is_accepted.then(|| serde_json::from_str(&String::from_utf8_lossy(&answer)).unwrap())
}

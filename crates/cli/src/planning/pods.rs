//! Prints rendered Pods. Each is parsed in its turn, so that thousands fit in memory.

use std::io::{self, Write};

use serde::{Serialize, Serializer, ser::Error};
use serde_json::Value;

use crate::output::{
    json::{self, Layout},
    yaml,
};

pub(super) fn write_yaml(out: &mut dyn Write, pods_json: &[String]) -> io::Result<()> {
    for (index, pod) in pods_json.iter().enumerate() {
        if index > 0 {
            writeln!(out, "---")?;
        }
        yaml::write(out, &serde_json::from_str(pod)?, 0)?;
    }
    Ok(())
}

pub(super) fn write_json(out: &mut dyn Write, pods_json: &[String]) -> io::Result<()> {
    match pods_json {
        [only] => json::write(out, &Pod(only), Layout::Indented),
        _ => {
            let items = pods_json.iter().map(|pod| Pod(pod)).collect();
            json::write(out, &List { api_version: "v1", kind: "List", items }, Layout::Indented)
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'p> {
    api_version: &'static str,
    kind: &'static str,
    items: Vec<Pod<'p>>,
}

struct Pod<'p>(&'p str);

impl Serialize for Pod<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<Value>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

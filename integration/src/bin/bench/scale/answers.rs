//! Pages of Pods and events about them, in the encoding that a client asks for.

use std::io::Write;

use http::{HeaderMap, header::ACCEPT};
use serde_json::json;

use super::{
    pod::Pod,
    protobuf::{MEDIA_TYPE, write_field, write_object},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Encoding {
    Json,
    Protobuf,
}

pub(super) enum Event {
    /// Its type, the Pod, and the version of the change.
    Change(&'static str, Pod, u64),
    /// The watch is too old to go on.
    Expired,
}

fn write_text(number: u32, text: &str, out: &mut Vec<u8>) {
    write_field(number, out, |out| out.extend_from_slice(text.as_bytes()));
}

impl Encoding {
    pub(super) fn accepted(headers: &HeaderMap) -> Self {
        match headers.get(ACCEPT).is_some_and(|it| it.as_bytes().starts_with(MEDIA_TYPE.as_bytes()))
        {
            true => Self::Protobuf,
            false => Self::Json,
        }
    }

    pub(super) fn media_type(self) -> &'static str {
        if self == Self::Json { "application/json" } else { MEDIA_TYPE }
    }

    pub(super) fn page(self, pods: &[&Pod], version: u64, next: &str) -> Vec<u8> {
        let mut page: Vec<u8> = Vec::with_capacity(6000 * pods.len());
        if self == Self::Protobuf {
            write_object(&mut page, |out| {
                write_field(1, out, |out| {
                    write_text(2, &version.to_string(), out);
                    write_text(3, next, out);
                });
                pods.iter()
                    .for_each(|pod| write_field(2, out, |out| pod.write(self, version, out)));
            });
            return page;
        }
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        _ = write!(page, r#"{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":["#);
        for (index, pod) in pods.iter().enumerate() {
            page.extend((index > 0).then_some(b','));
            pod.write(self, version, &mut page);
        }
        page.extend_from_slice(b"]}");
        page
    }

    pub(super) fn write_event(self, event: &Event, out: &mut Vec<u8>) {
        let kind = if let Event::Change(kind, ..) = event { kind } else { "ERROR" };
        let object = |out: &mut Vec<u8>| match (event, self) {
            (Event::Change(_, pod, version), _) => pod.write(self, *version, out),
            (Event::Expired, Self::Json) => out.extend(br#"{"status":"Failure","code":410}"#),
            (Event::Expired, Self::Protobuf) => prost::encoding::int32::encode(6, &410, out),
        };
        if self == Self::Json {
            _ = write!(out, r#"{{"type":"{kind}","object":"#);
            object(out);
            return out.extend_from_slice(b"}\n");
        }
        let start = out.len();
        out.extend([0; 4]);
        write_text(1, kind, out);
        write_field(2, out, |out| write_field(1, out, |out| write_object(out, object)));
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }
}

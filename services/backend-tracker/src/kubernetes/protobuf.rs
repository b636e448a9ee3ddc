//! Kubernetes' protobuf encoding: its envelope, its `Status`, and a reader of fields.
//!
//! Generated messages would not do. They copy every string, refuse the invalid UTF-8 that the API
//! server stores and sends back, and hide the fields that they do not know.

use std::borrow::Cow;

use hyper::{HeaderMap, header::CONTENT_TYPE};
use kube::core::Status;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::error::retry_after;

const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// Comes before every object.
const MAGIC: &[u8] = b"k8s\0";

/// Says no more, since the bytes may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the API server's answer is not valid protobuf")]
pub(crate) struct Invalid;

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Integer(u64),
    /// Text or a message.
    Bytes(&'a [u8]),
    /// Nothing that the tracker reads has a fixed width.
    Fixed,
}

impl<'a> Value<'a> {
    pub(crate) fn integer(self) -> Result<i64, Invalid> {
        if let Self::Integer(value) = self { Ok(value.cast_signed()) } else { Err(Invalid) }
    }

    pub(crate) fn int32(self) -> Result<i32, Invalid> {
        self.integer()?.try_into().map_err(|_| Invalid)
    }

    pub(crate) fn flag(self) -> Result<bool, Invalid> {
        Ok(self.integer()? != 0)
    }

    pub(crate) fn bytes(self) -> Result<&'a [u8], Invalid> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Invalid) }
    }

    pub(crate) fn text(self) -> Result<Cow<'a, str>, Invalid> {
        Ok(String::from_utf8_lossy(self.bytes()?))
    }

    /// Reads a message, by giving each of its fields to `take` with the field's number.
    pub(crate) fn fold<T: Default>(
        self,
        mut take: impl FnMut(&mut T, u32, Self) -> Result<(), Invalid>,
    ) -> Result<T, Invalid> {
        let (mut rest, mut message) = (self.bytes()?, T::default());
        while !rest.is_empty() {
            let (number, value) = next_field(&mut rest).ok_or(Invalid)?;
            take(&mut message, number, value)?;
        }
        Ok(message)
    }

    /// The text or message in one field of a message. Empty if it is not there.
    pub(crate) fn field(self, wanted: u32) -> Result<Self, Invalid> {
        let found = self.fold(|found: &mut &[u8], number, value| {
            if number == wanted {
                *found = value.bytes()?;
            }
            Ok(())
        });
        found.map(Self::Bytes)
    }
}

#[inline]
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Value<'a>)> {
    let (number, wire_type) = decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Integer(decode_varint(rest).ok()?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Value::Bytes(rest.split_off(..length)?)
        }
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Value::Fixed)?,
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| Value::Fixed)?,
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, value))
}

pub(crate) fn is_protobuf(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(MEDIA_TYPE.as_bytes()))
}

/// The object in an envelope, which is a `runtime.Unknown`.
pub(crate) fn unwrap_object(envelope: &[u8]) -> Result<Value<'_>, Invalid> {
    Value::Bytes(envelope.strip_prefix(MAGIC).ok_or(Invalid)?).field(2)
}

/// The code, the message and the time to wait of a `Status`.
pub(crate) fn status(object: Value<'_>) -> Result<Status, Invalid> {
    object.fold(|status: &mut Status, number, value| {
        match number {
            3 => status.message = value.text()?.into_owned(),
            5 => status.details = Some(retry_after(seconds_to_wait(value)?)),
            6 => status.code = value.integer()?.try_into().map_err(|_| Invalid)?,
            _ => {}
        }
        Ok(())
    })
}

fn seconds_to_wait(details: Value<'_>) -> Result<u32, Invalid> {
    details.fold(|seconds: &mut u32, number, value| {
        if number == 5 {
            *seconds = value.integer()?.try_into().unwrap_or_default();
        }
        Ok(())
    })
}

/// Writes messages, for tests.
#[cfg(test)]
pub(crate) mod write {
    use prost::encoding::{bytes, int64};

    pub(crate) fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
        let mut out = Vec::new();
        bytes::encode(number, &content.as_ref().to_vec(), &mut out);
        out
    }

    pub(crate) fn integer(number: u32, value: i64) -> Vec<u8> {
        let mut out = Vec::new();
        int64::encode(number, &value, &mut out);
        out
    }

    pub(crate) fn message(number: u32, fields: &[Vec<u8>]) -> Vec<u8> {
        field(number, fields.concat())
    }

    pub(crate) fn envelope(fields: &[Vec<u8>]) -> Vec<u8> {
        [super::MAGIC.to_vec(), message(1, &[field(1, "v1")]), message(2, fields)].concat()
    }
}

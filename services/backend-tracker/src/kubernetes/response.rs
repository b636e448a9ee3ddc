//! Repairs to the API server's answers, made before kube reads them.

use std::{mem, str};

use http_body_util::BodyExt;
use hyper::{
    Request, Response,
    body::Bytes,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};
use kube::{Client, client::Body, core::Status};

use super::{error::retry_after, protobuf};

/// A client whose JSON is valid UTF-8, and whose errors say when to try again.
pub(super) fn with_repaired_responses(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let inner = inner.clone();
        async move {
            let response = with_refusal_in_json(inner.send(request).await?).await?;
            let mut repair = (!protobuf::is_protobuf(response.headers())).then(Utf8Repair::default);
            let mut repaired = move |chunk: Bytes| match &mut repair {
                Some(repair) => repair.valid_text(chunk),
                None => chunk,
            };
            kube::Result::<_>::Ok(
                response.map(|body| body.map_frame(move |frame| frame.map_data(&mut repaired))),
            )
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// The API server sends back any bytes that it was given in a key of `managedFields`. kube fails a
/// whole list or watch on one that is not UTF-8.
#[derive(Default)]
struct Utf8Repair {
    /// The start of a character that the next chunk may complete.
    incomplete: Vec<u8>,
}

impl Utf8Repair {
    fn valid_text(&mut self, chunk: Bytes) -> Bytes {
        if self.incomplete.is_empty() && str::from_utf8(&chunk).is_ok() {
            return chunk;
        }
        let mut bytes = mem::take(&mut self.incomplete);
        bytes.extend_from_slice(&chunk);
        let tail = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        self.incomplete = bytes.split_off(bytes.len() - tail);
        String::from_utf8_lossy(&bytes).into_owned().into()
    }
}

/// kube reads a refusal only as JSON, and drops its headers. A throttled request has its
/// `Retry-After` only in a header.
async fn with_refusal_in_json(response: Response<Body>) -> kube::Result<Response<Body>> {
    if !is_refusal(&response) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let given: Option<Status> = match protobuf::is_protobuf(&head.headers) {
        true => protobuf::unwrap_object(&body).and_then(protobuf::status).ok(),
        false => serde_json::from_slice(&body).ok(),
    };
    let status =
        given.unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    let mut status = status.with_code(head.status.into());
    // The API server gives seconds, and never the other form, a date.
    let seconds = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    status.details = seconds.map(retry_after).or(status.details);
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let body = serde_json::to_vec(&status).map_err(kube::Error::SerdeError)?;
    Ok(Response::from_parts(head, body.into()))
}

pub(super) fn is_refusal(response: &Response<Body>) -> bool {
    !response.status().is_success()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_bytes_are_replaced_and_split_characters_are_kept_wherever_chunks_end() {
        let answer = ["{\"é€😀".as_bytes(), b"\xff\xe2\x82", "z😀\"}\n".as_bytes()].concat();
        for size in 1..=answer.len() {
            let mut repair = Utf8Repair::default();
            let chunks = answer.chunks(size).map(|chunk| repair.valid_text(chunk.to_vec().into()));
            let text: String = chunks.map(|c| String::from_utf8(c.into()).unwrap()).collect();
            assert_eq!(text, "{\"é€😀\u{fffd}\u{fffd}z😀\"}\n", "in chunks of {size}");
        }
    }
}

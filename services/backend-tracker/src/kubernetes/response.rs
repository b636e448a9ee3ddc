//! Repairs to the API server's answers, made before kube reads them.

use std::{mem, str};

use http_body_util::BodyExt;
use hyper::{
    Request, Response,
    body::Bytes,
    header::{CONTENT_LENGTH, RETRY_AFTER},
};
use kube::{
    Client,
    client::Body,
    core::{Status, response::StatusDetails},
};

/// A client whose answers are valid UTF-8, and whose errors say when to try again.
pub(super) fn with_repaired_responses(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let inner = inner.clone();
        async move {
            let response = with_retry_after_in_body(inner.send(request).await?).await?;
            let mut repair = Utf8Repair::default();
            kube::Result::<_>::Ok(response.map(|body| {
                body.map_frame(move |frame| frame.map_data(|chunk| repair.valid_text(chunk)))
            }))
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

/// kube's errors keep a refusal's body and drop its headers, and a throttled request has its
/// `Retry-After` only in a header.
async fn with_retry_after_in_body(response: Response<Body>) -> kube::Result<Response<Body>> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| !response.status().is_success());
    // The API server gives seconds, and never the other form, a date.
    let Some(seconds) = header.and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) else {
        return Ok(response);
    };
    let (mut head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let message = match serde_json::from_slice::<Status>(&body) {
        Ok(status) => status.message,
        Err(_) => String::from_utf8_lossy(&body).trim().to_owned(),
    };
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: seconds,
    };
    let status = Status::failure(&message, "").with_code(head.status.into()).with_details(details);
    head.headers.remove(CONTENT_LENGTH);
    let body = serde_json::to_vec(&status).map_err(kube::Error::SerdeError)?;
    Ok(Response::from_parts(head, body.into()))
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

//! Requests to the API server. Objects stay untyped JSON, so that no odd field can stop a command.

use std::time::Duration;

use anyhow::Context;
use http::{Request, StatusCode, header::CONTENT_TYPE};
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const PAGE_SIZE: usize = 500;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(super) client: Client,
    /// `HOST:PORT` of the API server.
    pub(crate) server: String,
    /// The namespace that Readyline is installed in.
    pub(crate) home: String,
    /// How a suggested kubectl command begins, so that it reaches this cluster too.
    pub(crate) kubectl: String,
}

impl Cluster {
    pub(super) fn new(config: kube::Config, home: String, kubectl: String) -> kube::Result<Self> {
        let url = &config.cluster_url;
        let server =
            format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        Ok(Self { client: Client::try_from(config)?, server, home, kubectl })
    }

    /// That of the kubeconfig's context.
    pub(crate) fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// `None` if there is no such object, or no such kind.
    pub(crate) async fn get(&self, path: &str) -> anyhow::Result<Option<Value>> {
        match self.send(Request::get(path).body(Vec::new())?).await {
            Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> anyhow::Result<Value> {
        let request = Request::post(path).header(CONTENT_TYPE, "application/json");
        self.send(request.body(serde_json::to_vec(object)?)?).await
    }

    /// The objects with these `labels`. A kind that the cluster lacks has none.
    pub(crate) async fn list(&self, path: &str, labels: &str) -> anyhow::Result<Vec<Value>> {
        self.list_with(path, ("labelSelector", labels), Some).await
    }

    /// What `keep` makes of each object, read a page at a time.
    pub(crate) async fn list_with<T>(
        &self,
        path: &str,
        (selector, value): (&str, &str),
        mut keep: impl FnMut(Value) -> Option<T>,
    ) -> anyhow::Result<Vec<T>> {
        let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let first = format!("{path}?limit={PAGE_SIZE}&{selector}={}", escaped(value));
        let (mut kept, mut next): (Vec<T>, String) = (Vec::new(), first.clone());
        while let Some(mut page) = self.get(&next).await? {
            if let Some(Value::Array(objects)) = page.get_mut("items").map(Value::take) {
                kept.extend(objects.into_iter().filter_map(&mut keep));
            }
            match text(&page, "/metadata/continue") {
                "" => break,
                token => next = format!("{first}&continue={}", escaped(token)),
            }
        }
        Ok(kept)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> anyhow::Result<Value> {
        self.answer(self.client.request(request)).await
    }

    /// The outcome of `call`, with a refusal in the API server's own words.
    pub(super) async fn answer<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<T> {
        let silent = || format!("no answer from the API server at {}", self.server);
        match tokio::time::timeout(REQUEST_TIMEOUT, call).await.with_context(silent)? {
            Err(kube::Error::Api(status)) => {
                Err(Refused { code: status.code, message: status.message }.into())
            }
            answer => answer.with_context(silent),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the API server says: {message}")]
struct Refused {
    code: u16,
    message: String,
}

pub(super) fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    StatusCode::from_u16(error.downcast_ref::<Refused>()?.code).ok()
}

pub(crate) fn is_forbidden(error: &anyhow::Error) -> bool {
    status_of(error) == Some(StatusCode::FORBIDDEN)
}

/// The path of a resource's objects in `namespace`, or in all if that is empty.
pub(crate) fn resource_path(group: &str, version: &str, plural: &str, namespace: &str) -> String {
    let root = if group.is_empty() { "api".to_owned() } else { format!("apis/{group}") };
    match namespace {
        "" => format!("/{root}/{version}/{plural}"),
        _ => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    }
}

/// The string at a JSON pointer. Empty if there is none.
pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The list at a JSON pointer. Empty if there is none.
pub(crate) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

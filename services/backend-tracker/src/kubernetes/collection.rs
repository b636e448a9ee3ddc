//! Requests about the objects of one kind. kube's `Api` reads an answer as the type that was sent,
//! or as a JSON tree, and either can fail on a write that succeeded.

use std::marker::PhantomData;

use hyper::Request;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
    core::{
        request, {self},
    },
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    error::ApiError,
    object::{Fields, Object},
};

pub(crate) struct Collection<'a, F> {
    client: Client,
    /// `None` for all, and for a kind that is in no namespace.
    namespace: Option<&'a str>,
    fields: PhantomData<F>,
}

impl<'a, F: Fields> Collection<'a, F> {
    pub(crate) fn new(client: Client, namespace: Option<&'a str>) -> Self {
        Self { client, namespace, fields: PhantomData }
    }

    /// For gets, lists and watches.
    pub(crate) fn reader(self) -> Api<Object<F>> {
        match self.namespace {
            Some(namespace) => Api::namespaced_with(self.client, namespace, &()),
            None => Api::all(self.client),
        }
    }

    /// Returns the metadata that was stored.
    pub(crate) async fn create(self, object: &impl Serialize) -> Result<ObjectMeta, ApiError> {
        let request = self.requests().create(&PostParams::default(), json(object)?);
        Ok(self.send::<Object<F>>(request).await?.metadata)
    }

    /// Returns the metadata that was stored.
    pub(crate) async fn replace(
        self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<ObjectMeta, ApiError> {
        let request = self.requests().replace(name, &PostParams::default(), json(object)?);
        Ok(self.send::<Object<F>>(request).await?.metadata)
    }

    pub(crate) async fn delete(self, name: &str, only: Preconditions) -> Result<(), ApiError> {
        let request = self.requests().delete(name, &DeleteParams::default().preconditions(only));
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    fn requests(&self) -> core::Request {
        core::Request::new(F::Kind::url_path(&(), self.namespace))
    }

    async fn send<T: DeserializeOwned>(
        self,
        request: Result<Request<Vec<u8>>, request::Error>,
    ) -> Result<T, ApiError> {
        Ok(self.client.request(request.map_err(kube::Error::BuildRequest)?).await?)
    }
}

fn json(object: &impl Serialize) -> kube::Result<Vec<u8>> {
    serde_json::to_vec(object).map_err(kube::Error::SerdeError)
}

//! A stand-in for the API server's TokenReview, which can also be slow, broken or wrong.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use readyline_integration::{cluster::plain_kubeconfig, free_address};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

pub(crate) const AUDIENCE: &str = "readyline";

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Behaviour {
    #[default]
    Sound,
    /// Answers wait for the next behaviour.
    Holding,
    /// Repeats the request, token and all, in what is no TokenReview.
    Garbled,
    /// Accepts tokens without saying for which audience.
    AudienceBlind,
}

#[derive(Default)]
struct State {
    users_by_token: Mutex<HashMap<String, String>>,
    asked: Mutex<Vec<String>>,
    behaviour: watch::Sender<Behaviour>,
}

pub(crate) struct Reviews {
    address: SocketAddr,
    state: Arc<State>,
    _task: JoinSet<()>,
}

impl Reviews {
    pub(crate) async fn start() -> Self {
        let (address, state) = (free_address(), Arc::new(State::default()));
        let (listener, shared) = (TcpListener::bind(address).await.unwrap(), state.clone());
        let task = JoinSet::from_iter([async move {
            while let Ok((socket, _)) = listener.accept().await {
                let state = shared.clone();
                let service = service_fn(move |request| review(state.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        }]);
        Self { address, state, _task: task }
    }

    pub(crate) fn kubeconfig(&self) -> String {
        plain_kubeconfig(self.address)
    }

    pub(crate) fn token(&self, user: &str) -> String {
        self.token_for(user, Duration::from_secs(3600))
    }

    /// The stand-in goes on accepting it once it has expired.
    pub(crate) fn token_for(&self, user: &str, life: Duration) -> String {
        let expiry = (SystemTime::now() + life).duration_since(UNIX_EPOCH).unwrap().as_secs();
        self.token_with(user, json!({"exp": expiry}))
    }

    pub(crate) fn token_with(&self, user: &str, claims: Value) -> String {
        let claims = URL_SAFE_NO_PAD.encode(claims.to_string());
        let token = format!("e30.{claims}.{:032x}", fastrand::u128(..));
        self.state.users_by_token.lock().unwrap().insert(token.clone(), user.to_owned());
        token
    }

    pub(crate) fn revoke(&self, token: &str) {
        self.state.users_by_token.lock().unwrap().remove(token);
    }

    pub(crate) fn set(&self, behaviour: Behaviour) {
        self.state.behaviour.send_replace(behaviour);
    }

    /// The tokens that it has been asked about, oldest first.
    pub(crate) fn asked(&self) -> Vec<String> {
        self.state.asked.lock().unwrap().clone()
    }
}

async fn review(
    state: Arc<State>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let mut review: Value = serde_json::from_slice(&body).unwrap();
    let token = review["spec"]["token"].as_str().unwrap().to_owned();
    state.asked.lock().unwrap().push(token.clone());
    let behaviour = *state
        .behaviour
        .subscribe()
        .wait_for(|behaviour| *behaviour != Behaviour::Holding)
        .await
        .unwrap();
    let user =
        state.users_by_token.lock().unwrap().get(&token).map(|name| json!({"username": name}));
    review["metadata"] = json!({});
    review["status"] = match (behaviour, user) {
        (Behaviour::Garbled, _) => token.into(),
        (_, None) => json!({"user": {}, "error": format!("invalid bearer token {token}")}),
        (Behaviour::AudienceBlind, Some(user)) => json!({"authenticated": true, "user": user}),
        (_, Some(user)) => json!({"authenticated": true, "user": user, "audiences": [AUDIENCE]}),
    };
    Ok(Response::new(review.to_string().into()))
}

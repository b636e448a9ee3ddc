//! Asks the Kubernetes API server whose a token is.

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderValue, Request, header::CONTENT_TYPE};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewStatus};
use kube::Client;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::{
    identity::{Identity, Subject},
    kubernetes::kube_config,
    status::error_chain,
    sync::lock,
};

const PATH: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
/// A ServiceAccount's is about 1 KiB.
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// On an answer, for a busy API server.
const REVIEW_DEADLINE: Duration = Duration::from_secs(5);

/// A bearer token. It has no `Debug`, so that it cannot be logged by mistake.
#[derive(Clone)]
pub(super) struct Token {
    text: Arc<str>,
    pub(super) digest: [u8; 32],
}

impl Token {
    pub(super) fn from_header(header: &HeaderValue) -> Result<Self, Status> {
        let words = header.to_str().ok().and_then(|text| text.split_once(' '));
        let text = words
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim())
            .filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()))
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| {
                Status::unauthenticated("authorization: expected Bearer and a token of up to 8 KiB")
            })?;
        Ok(Self { text: text.into(), digest: Sha256::digest(text).into() })
    }

    /// The expiry that a JWT states, which a review does not tell. It needs no proof here: it only
    /// ever shortens the life of a token that the API server has accepted.
    pub(super) fn expiry(&self) -> Option<SystemTime> {
        self.time("exp")
    }

    /// When a sixth of its life is left. The kubelet has replaced it by then, at a fifth.
    pub(super) fn replaced_by(&self) -> Option<SystemTime> {
        let expiry = self.expiry()?;
        expiry.checked_sub(expiry.duration_since(self.time("iat")?).ok()? / 6)
    }

    fn time(&self, claim: &str) -> Option<SystemTime> {
        let claims = URL_SAFE_NO_PAD.decode(self.text.split('.').nth(1)?).ok()?;
        let seconds = serde_json::from_slice::<Value>(&claims).ok()?[claim].as_f64()?;
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
    }
}

pub(super) struct Reviewer {
    audience: String,
    /// Dropped when a review fails, so that the next has a new connection and new credentials.
    client: Mutex<Option<Client>>,
}

type Failure = Box<dyn Error + Send + Sync>;

impl Reviewer {
    /// Finds the cluster, and does not call it yet.
    pub(super) async fn connect(audience: String) -> Result<Self, Failure> {
        Ok(Self { audience, client: Mutex::new(Some(client().await?)) })
    }

    /// The token's owner, `None` if it is refused, or else why there is no answer.
    pub(super) async fn review(&self, token: &Token) -> Result<Option<Identity>, String> {
        let answer = tokio::time::timeout(REVIEW_DEADLINE, self.ask(token)).await;
        match answer.unwrap_or_else(|_| Err(format!("no answer in {REVIEW_DEADLINE:?}").into())) {
            Ok(status) => Ok(owner(status, &self.audience)),
            Err(error) => {
                *lock(&self.client) = None;
                Err(error_chain(&*error).replace(&*token.text, "(withheld)"))
            }
        }
    }

    async fn ask(&self, token: &Token) -> Result<TokenReviewStatus, Failure> {
        let known = lock(&self.client).clone();
        let client = match known {
            Some(client) => client,
            None => {
                let new = client().await?;
                lock(&self.client).get_or_insert(new).clone()
            }
        };
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": &*token.text, "audiences": [&self.audience]},
        });
        let request = Request::post(PATH).header(CONTENT_TYPE, "application/json");
        // The answer repeats the token, and kube's typed calls log an answer that they cannot read.
        let answer = client.request_text(request.body(review.to_string().into_bytes())?).await?;
        let status = serde_json::from_str::<TokenReview>(&answer).ok().and_then(|all| all.status);
        Ok(status.ok_or("the answer is not a TokenReview")?)
    }
}

async fn client() -> Result<Client, Failure> {
    Ok(Client::try_from(kube_config().await?)?)
}

/// `status.error` is set for a token that is merely wrong, so it does not mean an outage.
fn owner(status: TokenReviewStatus, audience: &str) -> Option<Identity> {
    // An authenticator that knows nothing of audiences accepts tokens meant for anyone.
    let is_for_us = status.audiences?.iter().any(|found| found == audience);
    let user = status.user.filter(|_| is_for_us && status.authenticated == Some(true))?;
    let name = Subject::User(user.username.filter(|name| !name.is_empty())?);
    let groups = user.groups.into_iter().flatten().map(Subject::Group);
    Identity::new([name].into_iter().chain(groups).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(header: &str) -> Result<Token, Status> {
        Token::from_header(&header.parse().unwrap())
    }

    #[test]
    fn only_an_answer_that_names_our_audience_counts() {
        let accepts = |authenticated: bool, audiences: Value| {
            let user = json!({"username": "u"});
            let status =
                json!({"authenticated": authenticated, "audiences": audiences, "user": user});
            owner(serde_json::from_value(status).unwrap(), "readyline").is_some()
        };
        assert!(accepts(true, json!(["other", "readyline"])));
        assert!(!accepts(false, json!(["readyline"])));
        for others in [json!(null), json!([]), json!(["https://kubernetes.default.svc"])] {
            assert!(!accepts(true, others));
        }
    }

    #[test]
    fn a_header_holds_one_bearer_token() {
        assert_eq!(token("bearer  abc").unwrap().digest, token("Bearer abc").unwrap().digest);
        let long = format!("Bearer {}", "a".repeat(MAX_TOKEN_BYTES + 1));
        for bad in ["abc", "Basic abc", "Bearer ", "Bearer a b", &long] {
            assert!(token(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_expiry_is_read_if_there_is_one() {
        let expiry = |claims: &str| {
            token(&format!("Bearer e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims))).unwrap().expiry()
        };
        assert_eq!(expiry(r#"{"exp": 60}"#), Some(UNIX_EPOCH + Duration::from_secs(60)));
        for none in ["{}", "[", r#"{"exp": 1e300}"#, r#"{"exp": "soon"}"#] {
            assert_eq!(expiry(none), None);
        }
    }
}

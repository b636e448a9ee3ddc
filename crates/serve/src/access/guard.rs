//! Decides whether a call may begin, and whether a stream may go on.

use std::{num::NonZeroU32, path::Path, sync::Arc, time::SystemTime};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::HeaderValue;
use rustls::pki_types::UnixTime;
use tonic::Status;

use super::{
    caller::{Caller, Grant},
    methods,
    options::{AccessOptions, LimitOptions},
    proof::Proof,
    review::{Reviewer, Token},
    roles::Roles,
    streams::{OpenStream, Streams},
    token_cache::Lifetimes,
    tokens::Tokens,
};
use crate::{
    accept::Peer,
    error::ServeError,
    identity::{Identity, Subject},
    reload::Reloaded,
    tls::Tls,
};

/// All the routers of one ServiceAccount call at once when a tracker restarts.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).unwrap();

/// The checks of a server that has roles.
pub(crate) struct Guard {
    roles: Arc<Reloaded<Roles>>,
    tls: Option<Arc<Reloaded<Tls>>>,
    tokens: Option<Tokens>,
    rates: Option<DefaultKeyedRateLimiter<Subject>>,
    streams: Arc<Streams>,
    /// What a caller without an identity is told to bring.
    wanted: String,
}

impl Guard {
    pub(crate) async fn new(
        roles: &Path,
        access: &AccessOptions,
        limits: &LimitOptions,
        tls: Option<Arc<Reloaded<Tls>>>,
    ) -> Result<Self, ServeError> {
        let roles = Reloaded::load(vec![roles.to_owned()], |files| {
            Roles::parse(&files[0].bytes).map_err(|problem| files[0].error(problem))
        })?;
        let mut wanted: Vec<String> = Vec::new();
        wanted.extend(access.client_ca.as_ref().map(|_| "a client certificate".to_owned()));
        let mut tokens: Option<Tokens> = None;
        if let Some(audience) = &access.token_audience {
            wanted.push(format!("a bearer token for the audience {audience}"));
            let reviewer = Reviewer::connect(audience.clone()).await;
            let lifetimes =
                Lifetimes { interval: access.token_review_interval, grace: access.token_grace };
            tokens = Some(Tokens::new(reviewer.map_err(ServeError::Cluster)?, lifetimes));
        }
        if tokens.is_none() && roles.current().binds_tokens() {
            tracing::warn!(
                "without --token-audience, serviceAccounts, users and groups match nobody"
            );
        }
        let rates = NonZeroU32::new(limits.max_rate_per_identity).map(|rate| {
            RateLimiter::keyed(
                Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS)),
            )
        });
        let streams = Streams::new(NonZeroU32::new(limits.max_streams_per_identity));
        Ok(Self { roles: roles.into(), tls, tokens, rates, streams, wanted: wanted.join(" or ") })
    }

    /// The caller, unless the method is open to anyone, and the registration of its stream.
    pub(super) async fn admit(
        &self,
        path: &str,
        authorization: Option<HeaderValue>,
        peer: Arc<Peer>,
    ) -> Result<(Option<Caller>, Option<OpenStream>), Status> {
        let rule = methods::rule(path).ok_or_else(|| {
            Status::permission_denied("no role allows this method; is the server too old for it?")
        })?;
        let Some(role) = rule.role else { return Ok((None, None)) };
        let (identity, proof) = match (&self.tokens, authorization) {
            (Some(tokens), Some(header)) => {
                let token = Token::from_header(&header)?;
                let renewal =
                    token.replaced_by().filter(|at| rule.is_stream && *at > SystemTime::now());
                (tokens.identity(&token).await?, Proof::Token(token, renewal))
            }
            _ => (self.certificate_identity(&peer)?, Proof::Certificate),
        };
        let grant = Arc::new(Grant::new(identity, role, self.roles.clone()));
        // Registered first, so that no reload of the roles falls between this and the check.
        let open_stream =
            rule.is_stream.then(|| self.streams.add(grant.clone(), proof, peer)).transpose()?;
        grant.holds()?;
        if self.rates.as_ref().is_some_and(|rates| rates.check_key(grant.identity.name()).is_err())
        {
            return Err(Status::resource_exhausted(format!(
                "{} calls more often than the server's --max-rate-per-identity",
                grant.identity
            )));
        }
        Ok((Some(Caller::with(grant)), open_stream))
    }

    fn certificate_identity(&self, peer: &Peer) -> Result<Arc<Identity>, Status> {
        let (Some(certificate), Some(tls)) = (&peer.certificate, &self.tls) else {
            return Err(Status::unauthenticated(format!("the call needs {}", self.wanted)));
        };
        certificate.identity(&tls.current(), UnixTime::now()).inspect_err(|_| peer.hang_up())
    }

    /// Reloads the roles, and ends the streams that have lost their right. It may block.
    pub(crate) fn sweep(&self) {
        let has_new_roles = self.roles.refresh();
        self.streams.retain(|stream| {
            match (&stream.proof, &self.tokens) {
                (Proof::Token(token, renewal), Some(tokens)) => {
                    tokens.recheck(token, &stream.grant.identity)?;
                    if renewal.is_some_and(|at| tokens.was_reviewed_since(token, at)) {
                        return Err(Status::unavailable(
                            "the token is due for renewal; call again",
                        ));
                    }
                }
                (Proof::Token(..), None) => unreachable!("only a reviewed token is a proof"),
                (Proof::Certificate, _) => drop(self.certificate_identity(&stream.peer)?),
            }
            if has_new_roles { stream.grant.holds() } else { Ok(()) }
        });
        self.tokens.iter().for_each(Tokens::prune);
        self.rates.iter().for_each(|rates| rates.retain_recent());
    }
}

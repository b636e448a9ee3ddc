//! Finding a server, and saying what went wrong with a call to it.

use std::{error::Error, iter, time::Duration};

use anyhow::anyhow;
use readyline_client::{Credentials, Scope, Subscription};
use readyline_proto::{
    limits::RESPONSE_BYTES,
    v1::{
        backend_tracker_client::BackendTrackerClient, revision_state_client::RevisionStateClient,
    },
};
use readyline_serve::{Channel, DialOptions, ServerAddress};
use tonic::{Code, Status, transport::Endpoint};

use crate::explicit_flags::ExplicitFlags;

/// Above the time that a server gives the planner for the largest request.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct ServerFlags {
    #[command(flatten)]
    explicit: ExplicitFlags,

    /// Where Readyline listens
    #[arg(
        long,
        global = true,
        env = "READYLINE_SERVER",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7470"
    )]
    server: ServerAddress,

    /// Where revision-state listens, if the services run apart
    #[arg(long, global = true, env = "READYLINE_STATE", value_name = "HOST:PORT")]
    state: Option<ServerAddress>,

    /// Where backend-tracker listens, if the services run apart
    #[arg(long, global = true, env = "READYLINE_TRACKER", value_name = "HOST:PORT")]
    tracker: Option<ServerAddress>,

    #[command(flatten)]
    pub(crate) dial: DialOptions,
}

/// One service at one address.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    address: ServerAddress,
    credentials: Credentials,
    service: &'static str,
    flag: &'static str,
}

impl ServerFlags {
    pub(crate) fn state(&self) -> (RevisionStateClient<Channel>, Remote) {
        let address = self.address("state", self.state.as_ref()).clone();
        let credentials = self.dial.credentials();
        let remote = Remote { address, credentials, service: "revision-state", flag: "--state" };
        (state_client(remote.channel()), remote)
    }

    pub(crate) fn tracker_address(&self) -> &ServerAddress {
        self.address("tracker", self.tracker.as_ref())
    }

    /// One service's own address comes before `--server`, but a variable never beats a typed flag.
    fn address<'a>(&'a self, field: &str, own: Option<&'a ServerAddress>) -> &'a ServerAddress {
        own.filter(|_| self.explicit.has(field) || !self.explicit.has("server"))
            .unwrap_or(&self.server)
    }

    pub(crate) fn tracker(&self) -> (BackendTrackerClient<Channel>, Remote) {
        let address = self.tracker_address().clone();
        let remote = Remote { credentials: self.dial.credentials(), ..Remote::tracker(address) };
        let client = BackendTrackerClient::new(remote.channel());
        (client.max_decoding_message_size(RESPONSE_BYTES), remote)
    }
}

pub(crate) fn state_client(channel: Channel) -> RevisionStateClient<Channel> {
    RevisionStateClient::new(channel).max_decoding_message_size(RESPONSE_BYTES)
}

/// Calls `fetch` with each page's token in turn. It returns the next one.
pub(crate) async fn each_page(
    mut fetch: impl AsyncFnMut(String) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let mut token = fetch(String::new()).await?;
    while !token.is_empty() {
        token = fetch(token).await?;
    }
    Ok(())
}

impl Remote {
    pub(crate) fn tracker(address: ServerAddress) -> Self {
        Self {
            address,
            credentials: Credentials::default(),
            service: "backend-tracker",
            flag: "--tracker",
        }
    }

    /// Fails if the credentials cannot be read, which a subscription would try for ever.
    pub(crate) fn subscribe(&self, scope: Scope) -> anyhow::Result<Subscription> {
        self.credentials.check(&self.endpoint())?;
        Ok(Subscription::with_credentials([self.endpoint()], scope, self.credentials.clone()))
    }

    fn endpoint(&self) -> Endpoint {
        self.address.endpoint(&self.credentials)
    }

    fn channel(&self) -> Channel {
        Channel::new(self.endpoint().timeout(CALL_TIMEOUT), self.credentials.clone())
    }

    /// The answer of a call, or its failure in words.
    pub(crate) fn answer<T>(
        &self,
        result: Result<tonic::Response<T>, Status>,
    ) -> anyhow::Result<T> {
        result.map(tonic::Response::into_inner).map_err(|status| self.failure(&status))
    }

    pub(crate) fn failure(&self, status: &Status) -> anyhow::Error {
        let Self { address, service, flag, credentials } = self;
        // A status that the server sent has no source; one made from a transport error has.
        match iter::successors(status.source(), |&cause| cause.source()).last() {
            Some(cause) if cause.to_string().contains("certificate") => {
                anyhow!("no TLS with {service} at {address}: {cause}")
            }
            // Failures to connect are UNAVAILABLE. This one came later.
            Some(cause) if status.code() != Code::Unavailable && !credentials.uses_tls() => {
                anyhow!(
                    "no answer from {service} at {address}: {cause}. If it serves TLS, pass --server-ca or --tls"
                )
            }
            Some(cause) if credentials.uses_tls() => anyhow!(
                "no answer from {service} at {address}: {cause}. Name another server with --server \
                 or {flag}. If this one has refused a client certificate, its log says why"
            ),
            Some(cause) => anyhow!(
                "no answer from {service} at {address}: {cause}. Is `readyline up` running? \
                 Name another server with --server or {flag}"
            ),
            None if status.code() == Code::Unimplemented => anyhow!(
                "the server at {address} is not {service}, or is too old for this command. \
                 If the services run apart, name it with {flag}"
            ),
            None => anyhow!("{}", status.message()),
        }
    }
}

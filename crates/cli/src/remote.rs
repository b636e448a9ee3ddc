//! Finding a server, and saying what went wrong with a call to it.

use std::{env, error::Error, iter, sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use readyline_client::{Credentials, Scope, Subscription};
use readyline_proto::{
    limits::RESPONSE_BYTES,
    v1::{
        backend_tracker_client::BackendTrackerClient, revision_state_client::RevisionStateClient,
    },
};
use readyline_serve::{Channel, DialOptions, ServerAddress};
use tokio::sync::OnceCell;
use tonic::{Code, Status, transport::Endpoint};

use crate::{
    cluster::{
        self, Account, Cluster, ClusterFlags, CredentialFiles, PLUGIN, STATE, Service, TRACKER,
        Tunnel,
    },
    explicit_flags::ExplicitFlags,
};

/// Above the time that a server gives the planner for the largest request.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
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

    #[command(flatten)]
    kube: ClusterFlags,

    /// Ask this Pod of the service. It implies --kube [default: any that is ready]
    #[arg(long, global = true, value_name = "POD", help_heading = "Cluster")]
    replica: Option<String>,

    #[arg(skip)]
    connected: OnceCell<Cluster>,
}

/// One service at one address.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    address: ServerAddress,
    credentials: Credentials,
    service: Service,
    /// What keeps `address` and `credentials` working, if the service is in a cluster.
    forwarding: Option<Arc<(Tunnel, CredentialFiles)>>,
}

impl ServerFlags {
    /// A typed flag comes before a variable, and a variable before the plugin's default.
    pub(crate) fn uses_cluster(&self) -> anyhow::Result<bool> {
        let is_typed = |fields: &[&str]| fields.iter().any(|field| self.explicit.has(field));
        let has_address = ["SERVER", "STATE", "TRACKER"]
            .iter()
            .any(|name| env::var_os(format!("READYLINE_{name}")).is_some());
        match (
            is_typed(&["kube", "context", "kubeconfig", "replica"]),
            is_typed(&["server", "state", "tracker"]),
        ) {
            (true, true) => bail!("name a cluster or a server's address, and not both"),
            (false, false) => Ok(self.kube.kube
                || (!has_address && crate::program_name().as_deref() == Some(PLUGIN))),
            (names_cluster, _) => Ok(names_cluster),
        }
    }

    /// `None` unless the services are reached through one.
    pub(crate) async fn cluster(&self) -> anyhow::Result<Option<&Cluster>> {
        match self.uses_cluster()? {
            true => self.connected.get_or_try_init(|| self.kube.cluster()).await.map(Some),
            false => Ok(None),
        }
    }

    pub(crate) async fn state(&self) -> anyhow::Result<(RevisionStateClient<Channel>, Remote)> {
        let remote = self.remote(STATE, self.address("state", self.state.as_ref())).await?;
        Ok((state_client(remote.channel()), remote))
    }

    pub(crate) async fn tracker(&self) -> anyhow::Result<Remote> {
        self.remote(TRACKER, self.address("tracker", self.tracker.as_ref())).await
    }

    /// Where another program finds the tracker: for a cluster, from inside it.
    pub(crate) fn tracker_address(&self) -> anyhow::Result<String> {
        Ok(match self.uses_cluster()? {
            true => TRACKER.address(&self.kube.install_namespace),
            false => self.address("tracker", self.tracker.as_ref()).to_string(),
        })
    }

    /// One service's own address comes before `--server`, but a variable never beats a typed flag.
    fn address<'a>(&'a self, field: &str, own: Option<&'a ServerAddress>) -> &'a ServerAddress {
        own.filter(|_| self.explicit.has(field) || !self.explicit.has("server"))
            .unwrap_or(&self.server)
    }

    async fn remote(&self, service: Service, address: &ServerAddress) -> anyhow::Result<Remote> {
        let Some(cluster) = self.cluster().await? else {
            return Ok(Remote {
                address: address.clone(),
                credentials: self.dial.credentials(),
                service,
                forwarding: None,
            });
        };
        let account = self.kube.service_account.as_ref();
        Remote::in_cluster(cluster, service, &self.dial, account, self.replica.clone()).await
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
        Self { address, credentials: Credentials::default(), service: TRACKER, forwarding: None }
    }

    pub(crate) async fn in_cluster(
        cluster: &Cluster,
        service: Service,
        dial: &DialOptions,
        account: Option<&Account>,
        replica: Option<String>,
    ) -> anyhow::Result<Self> {
        let tunnel = Tunnel::open(cluster, service, replica).await?;
        let (credentials, files) =
            cluster::credentials(cluster, (service, &tunnel.pod), dial, account).await?;
        let address = tunnel.address.to_string().parse()?;
        Ok(Self { address, credentials, service, forwarding: Some(Arc::new((tunnel, files))) })
    }

    pub(crate) fn tracker_client(&self) -> BackendTrackerClient<Channel> {
        BackendTrackerClient::new(self.channel()).max_decoding_message_size(RESPONSE_BYTES)
    }

    /// Fails if the credentials cannot be read, which a subscription would try for ever.
    pub(crate) fn subscribe(&self, scope: Scope) -> anyhow::Result<Subscription> {
        self.credentials.check(&self.endpoint())?;
        Ok(Subscription::with_credentials([self.endpoint()], scope, self.credentials.clone()))
    }

    fn endpoint(&self) -> Endpoint {
        self.address.endpoint(&self.credentials)
    }

    pub(crate) fn channel(&self) -> Channel {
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
        let Self { address, service, credentials, forwarding } = self;
        let (flag, service) =
            (if *service == TRACKER { "--tracker" } else { "--state" }, service.name);
        // A status that the server sent has no source; one made from a transport error has.
        let cause = iter::successors(status.source(), |&cause| cause.source()).last();
        if let Some((tunnel, _)) = forwarding.as_deref() {
            return match (cause, tunnel.last_error()) {
                (Some(_), Some(error)) => anyhow!("{error}"),
                (Some(cause), None) => anyhow!(
                    "no answer from {service} in the cluster: {cause}. `readyline check` says more"
                ),
                (None, _) if status.code() == Code::Unimplemented => {
                    anyhow!("the installed {service} is too old for this command")
                }
                (None, _) => anyhow!("{}", status.message()),
            };
        }
        match cause {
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
                 Name another server with --server or {flag}, or reach a cluster with --kube"
            ),
            None if status.code() == Code::Unimplemented => anyhow!(
                "the server at {address} is not {service}, or is too old for this command. \
                 If the services run apart, name it with {flag}"
            ),
            None => anyhow!("{}", status.message()),
        }
    }
}

//! Reaching a cluster, and the Readyline that is installed in it, through the user's kubeconfig.

mod api;
mod credentials;
pub(crate) mod dependents;
mod forward;
mod service;

use std::path::PathBuf;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use readyline_proto::parse_namespace;

pub(crate) use self::{
    api::{Cluster, is_forbidden, items, resource_path, text},
    credentials::{Account, CredentialFiles, credentials, secret_key},
    forward::{NotRunning, Tunnel},
    service::{PLANNER, STATE, Server, Service, TRACKER, is_ready, is_running},
};

/// The kubectl plugin's name for this program.
pub(crate) const PLUGIN: &str = "kubectl-readyline";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// Reach the Readyline in your cluster, through your kubeconfig. This is the default as kubectl-readyline, and for check and uninstall
    #[arg(long, global = true, env = "READYLINE_KUBE")]
    pub(crate) kube: bool,

    /// Use this context of the kubeconfig. It implies --kube
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,

    /// Use this kubeconfig. It implies --kube [default: as kubectl does]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// The namespace that Readyline is installed in
    #[arg(
        long,
        global = true,
        env = "READYLINE_INSTALL_NAMESPACE",
        value_name = "NAME",
        default_value = "readyline",
        value_parser = parse_namespace
    )]
    pub(crate) install_namespace: String,

    /// Where the installation has roles, call it with a token of this ServiceAccount [default: readyline/cli]
    #[arg(long, global = true, env = "READYLINE_SERVICE_ACCOUNT", value_name = "NS/NAME")]
    pub(crate) service_account: Option<Account>,
}

impl ClusterFlags {
    /// Reads the kubeconfig. Nothing is sent yet.
    pub(crate) async fn cluster(&self) -> anyhow::Result<Cluster> {
        const UNUSABLE: &str =
            "cannot use your kubeconfig; name one with --kubeconfig or KUBECONFIG";
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (None, None) => readyline_serve::kube_config().await.context(UNUSABLE)?,
            (file, _) => {
                let file = file.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
                let file = file.context(UNUSABLE)?;
                let known: Vec<&str> = file.contexts.iter().map(|it| it.name.as_str()).collect();
                if let Some(name) = self.context.as_deref().filter(|name| !known.contains(name)) {
                    anyhow::bail!(
                        "the kubeconfig has no context {name}; it has {}",
                        known.join(", ")
                    );
                }
                kube::Config::from_custom_kubeconfig(file, &options).await.context(UNUSABLE)?
            }
        };
        Cluster::new(config, self.install_namespace.clone(), self.kubectl()?).context(UNUSABLE)
    }

    fn kubectl(&self) -> anyhow::Result<String> {
        let file = self.kubeconfig.as_ref().map(|file| file.to_string_lossy());
        let flags = [("--kubeconfig", file.as_deref()), ("--context", self.context.as_deref())];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
        Ok(shlex::try_join(["kubectl"].into_iter().chain(flags))?)
    }
}

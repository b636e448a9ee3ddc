//! The flags that describe the cluster, shared by `plan`, `render`, `apply` and `up`.

use readyline_proto::v1::PlanOptions;

use super::config::Config;

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct PlanFlags {
    /// The API server's version [default: 1.34]
    #[arg(long, env = "READYLINE_KUBERNETES_VERSION", value_name = "VERSION")]
    kubernetes_version: Option<String>,

    /// The oldest kubelet's version [default: the API server's]
    #[arg(long, env = "READYLINE_KUBELET_VERSION", value_name = "VERSION")]
    kubelet_version: Option<String>,

    /// A Knative feature flag or Kubernetes feature gate, as in multi-container-probing=enabled
    #[arg(long = "feature", env = "READYLINE_FEATURE", value_name = "NAME=enabled|disabled", value_delimiter = ',', value_parser = parse_feature)]
    features: Vec<(String, String)>,

    /// Leave out the diagnostics with this code
    #[arg(long = "ignore", env = "READYLINE_IGNORE", value_name = "CODE", value_delimiter = ',')]
    ignored_codes: Vec<String>,

    /// Also report this code, which is off by default
    #[arg(long = "enable", env = "READYLINE_ENABLE", value_name = "CODE", value_delimiter = ',')]
    enabled_codes: Vec<String>,

    /// Fail on a warning too
    #[arg(long, env = "READYLINE_STRICT")]
    pub(super) strict: bool,
}

fn parse_feature(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=enabled or NAME=disabled")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl PlanFlags {
    /// A flag or a variable wins over `config`, and lists are joined.
    pub(super) fn options(&self, config: &Config) -> PlanOptions {
        let either = |flag: &Option<String>, key: &Option<String>| {
            flag.as_ref().or(key.as_ref()).cloned().unwrap_or_default()
        };
        PlanOptions {
            kubernetes_version: either(&self.kubernetes_version, &config.kubernetes_version),
            kubelet_version: either(&self.kubelet_version, &config.kubelet_version),
            features: config.features.clone().into_iter().chain(self.features.clone()).collect(),
            ignored_codes: [&config.ignore[..], &self.ignored_codes].concat(),
            enabled_codes: [&config.enable[..], &self.enabled_codes].concat(),
        }
    }
}

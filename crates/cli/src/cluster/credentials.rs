//! The CA and the token for an installation that has TLS and roles. Whatever the user's own flags
//! name comes first.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    process,
    str::FromStr,
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use readyline_client::Credentials;
use readyline_proto::WorkloadName;
use readyline_serve::DialOptions;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use super::{Cluster, Server, Service, api::status_of, text};

/// The shortest life that the API server grants.
const TOKEN_SECONDS: u64 = 600;
const AUDIENCE: &str = "readyline";
const RENEWAL_INTERVAL: Duration = Duration::from_secs(TOKEN_SECONDS / 4);
/// The component `cli` makes this account, and the production overlay's roles let it read.
const DEFAULT_ACCOUNT: &str = "cli";

/// A ServiceAccount: `NAMESPACE/NAME`.
#[derive(Clone, Debug)]
pub(crate) struct Account(String, String);

/// Holds the files that credentials name, and keeps the token fresh, until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct CredentialFiles {
    tasks: JoinSet<()>,
    folder: Option<TempDir>,
}

/// For `service`, as `pod` runs it.
pub(crate) async fn credentials(
    cluster: &Cluster,
    (service, pod): (Service, &Value),
    dial: &DialOptions,
    account: Option<&Account>,
) -> anyhow::Result<(Credentials, CredentialFiles)> {
    let (server, mut files) = (service.in_spec(&pod["spec"]), CredentialFiles::default());
    let mut credentials = dial.credentials();
    if server.flag("tls-cert").is_some() {
        if dial.server_ca.is_none() && !dial.tls {
            let ca = ca_of(cluster, server).await.with_context(|| {
                format!("cannot get the CA of {}; name it with --server-ca", service.name)
            })?;
            let file = files.path("ca.crt")?;
            fs::write(&file, ca)?;
            credentials = credentials.server_ca(file);
        }
        if dial.server_name.is_none() {
            credentials = credentials.server_name(service.host(&cluster.home));
        }
    }
    let has_identity =
        dial.token.is_some() || dial.token_file.is_some() || dial.client_cert.is_some();
    if let Some(audience) = server.flag("token-audience").filter(|_| !has_identity) {
        // Whoever can start a Pod here must not be handed a token that another server accepts.
        anyhow::ensure!(
            audience.starts_with(AUDIENCE),
            "{} wants a token for the audience {audience}, and not {AUDIENCE}; pass one with --token-file",
            service.name
        );
        let default = || Account(cluster.home.clone(), DEFAULT_ACCOUNT.to_owned());
        let account = account.cloned().unwrap_or_else(default);
        let (cluster, audience, file) =
            (cluster.clone(), audience.to_owned(), files.path("token")?);
        write_token(&cluster, &account, &audience, &file).await?;
        credentials = credentials.token_file(&file);
        files.tasks.spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                // The last token lasts for several more tries, and the server reports its end.
                _ = write_token(&cluster, &account, &audience, &file).await;
            }
        });
    }
    Ok((credentials, files))
}

async fn write_token(
    cluster: &Cluster,
    account: &Account,
    audience: &str,
    file: &Path,
) -> anyhow::Result<()> {
    let path = format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", account.0, account.1);
    let request = json!({"spec": {"audiences": [audience], "expirationSeconds": TOKEN_SECONDS}});
    let answer = cluster.create(&path, &request).await.map_err(|error| {
        let remedy = match status_of(&error) {
            Some(StatusCode::NOT_FOUND) if account.1 == DEFAULT_ACCOUNT => {
                "install the component cli, or "
            }
            _ => "",
        };
        error.context(format!(
            "this installation has roles, and there is no token for {account}; {remedy}name an \
             account that has a role with --service-account"
        ))
    })?;
    // Renamed into place, since the client may be reading it.
    let draft = NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    fs::write(&draft, text(&answer, "/status/token"))?;
    draft.persist(file)?;
    Ok(())
}

/// The content of one key of a Secret.
pub(crate) fn secret_key(secret: &Value, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()
}

async fn ca_of(cluster: &Cluster, server: Server<'_>) -> anyhow::Result<Vec<u8>> {
    let name = server.secret_of("tls-cert").context("its certificate is in no Secret")?;
    let ca = cluster.secret(name).await?.and_then(|secret| secret_key(&secret, "ca.crt"));
    ca.with_context(|| format!("there is no ca.crt in the Secret {name}"))
}

impl Cluster {
    /// One of Readyline's namespace.
    pub(crate) async fn secret(&self, name: &str) -> anyhow::Result<Option<Value>> {
        self.get(&format!("/api/v1/namespaces/{}/secrets/{name}", self.home)).await
    }
}

impl CredentialFiles {
    fn path(&mut self, name: &str) -> anyhow::Result<PathBuf> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => {
                let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
                // It outlives the folder, since a caught signal never again ends the process by itself.
                tokio::spawn(remove_at_signal(folder.path().to_owned())?);
                none.insert(folder)
            }
        };
        Ok(folder.path().join(name))
    }
}

/// Ctrl-C is how a `watch` ends, and must leave no token behind.
fn remove_at_signal(folder: PathBuf) -> std::io::Result<impl Future<Output = ()>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let [mut interrupt, mut terminate, mut hangup] =
        [signal(kinds[0])?, signal(kinds[1])?, signal(kinds[2])?];
    Ok(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => kinds[0],
            _ = terminate.recv() => kinds[1],
            _ = hangup.recv() => kinds[2],
        };
        _ = fs::remove_dir_all(folder);
        process::exit(128 + kind.as_raw_value())
    })
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name: WorkloadName =
            text.parse().map_err(|_| "expected NAMESPACE/NAME, as in shop/ci")?;
        Ok(Self(name.namespace().to_owned(), name.name().to_owned()))
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

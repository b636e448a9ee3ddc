//! Whether the certificates in the services' Secrets are in date.

use std::{
    collections::BTreeSet,
    time::{Duration, UNIX_EPOCH},
};

use x509_parser::pem::Pem;

use super::{installation::Installation, policies, report::Findings};
use crate::{
    cluster::{Cluster, items, secret_key, text},
    print,
};

/// cert-manager renews a 90-day certificate with 30 days left, so by this it has failed to.
const NEAR_SECONDS: i64 = 21 * 86_400;
/// A short-lived certificate is near its end only with less than this part of its life left.
const NEAR_FRACTION: i64 = 4;
const REMEDY: &str = "Renew it, and update the Secret. The servers take it up without a restart.";

pub(super) async fn check(
    found: &mut Findings<'_>,
    cluster: &Cluster,
    installed: &Installation,
) -> anyhow::Result<()> {
    let mut files: BTreeSet<(&str, &str)> = BTreeSet::new();
    for server in installed.servers() {
        for flag in ["tls-cert", "server-ca", "client-ca", "webhook-cert"] {
            match (server.flag(flag), server.secret_of(flag)) {
                (Some(path), Some(secret)) => {
                    _ = files.insert((secret, path.rsplit('/').next().unwrap_or(path)))
                }
                (Some(path), None) => found.skip(
                    format_args!("{path} is in no Secret"),
                    "Check its expiry where it is kept.",
                ),
                (None, _) => {}
            }
        }
    }
    let now = i64::try_from(UNIX_EPOCH.elapsed()?.as_secs())?;
    let span = |seconds: i64| print::span(Duration::from_secs(seconds.unsigned_abs()));
    let mut soonest: Option<i64> = None;
    for (secret, key) in files {
        let what = format!("{key} in the Secret {secret}");
        let Some(pem) = cluster.secret(secret).await?.and_then(|it| secret_key(&it, key)) else {
            found.fail(
                format_args!("there is no {what}"),
                "Create it: the Pods that mount it cannot start.",
            );
            continue;
        };
        let lives = Pem::iter_from_buffer(&pem).map_while(Result::ok).filter_map(|block| {
            let validity = block.parse_x509().ok()?.validity.clone();
            Some((validity.not_after.timestamp(), validity.not_before.timestamp()))
        });
        // A chain ends with its first certificate to expire, and a bundle of CAs with its last.
        let life = if key == "ca.crt" { lives.max() } else { lives.min() };
        let Some((end, start)) = life else {
            found.fail(format_args!("{what} holds no certificate in PEM"), REMEDY);
            continue;
        };
        match end - now {
            left if left < 0 => {
                found.fail(format_args!("{what} expired {} ago", span(left)), REMEDY)
            }
            left if left < NEAR_SECONDS.min((end - start) / NEAR_FRACTION) => {
                found.warn(format_args!("{what} expires in {}", span(left)), REMEDY);
            }
            left => soonest = Some(soonest.map_or(left, |other| other.min(left))),
        }
    }
    if installed.servers().any(|server| server.flag("webhook-cert").is_some()) {
        check_webhook_bundles(found, cluster).await?;
    }
    found.otherwise_ok(match soonest {
        Some(left) => format!("the first expires in {}", span(left)),
        None => "this installation has none".to_owned(),
    });
    Ok(())
}

/// Without its CA the API server cannot call the webhook, and admits everything without a word.
async fn check_webhook_bundles(found: &mut Findings<'_>, cluster: &Cluster) -> anyhow::Result<()> {
    let all =
        cluster.list(&format!("{}/validatingwebhookconfigurations", policies::API), "").await?;
    let webhooks = all.iter().flat_map(|configuration| items(configuration, "/webhooks"));
    let mut ours = webhooks.filter(|it| text(it, "/name").ends_with(".readyline.dev"));
    if let Some(webhook) = ours.find(|it| text(it, "/clientConfig/caBundle").is_empty()) {
        found.fail(
            format_args!(
                "the webhook {} has no caBundle, so it checks nothing",
                text(webhook, "/name")
            ),
            "Set clientConfig.caBundle to the CA of its certificate, in base64.",
        );
    }
    Ok(())
}

//! The client flags, as gRPC's and Envoy's bootstrap files spell them. Only paths are written.

use std::{
    net::IpAddr,
    path::{self, PathBuf},
};

use anyhow::{Context, ensure};
use readyline_serve::DialOptions;
use serde_json::{Map, Value, json};

const ENVOY_TOKEN_PLUGIN: &str = "envoy.grpc_credentials.file_based_metadata";

pub(crate) struct XdsCredentials {
    uses_tls: bool,
    server_name: Option<String>,
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    token: Option<String>,
}

impl XdsCredentials {
    /// The files need not exist yet: the bootstrap is often made elsewhere than it is used.
    pub(crate) fn of(flags: &DialOptions) -> anyhow::Result<Self> {
        let uses_tls = flags.credentials().uses_tls();
        ensure!(
            flags.token.is_none(),
            "a bootstrap file holds no token; name one with --token-file"
        );
        ensure!(uses_tls || flags.token_file.is_none(), "a token needs TLS: pass --server-ca");
        Ok(Self {
            uses_tls,
            server_name: flags.server_name.clone(),
            ca: absolute(&flags.server_ca)?,
            certificate: absolute(&flags.client_cert)?,
            key: absolute(&flags.client_key)?,
            token: absolute(&flags.token_file)?,
        })
    }

    pub(crate) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// Adds them to one of gRPC's `xds_servers`, as gRFCs A65 and A97 have it.
    pub(crate) fn add_for_grpc(&self, server: &mut Value) -> anyhow::Result<()> {
        ensure!(
            self.server_name.is_none(),
            "gRPC's bootstrap has no place for --server-name; give --server a name that the certificate has"
        );
        let mut files = self
            .files(["ca_certificate_file", "certificate_file", "private_key_file"], |path| {
                json!(path)
            });
        // Ten minutes by default, which is long for a certificate that lasts an hour.
        files["refresh_interval"] = "60s".into();
        server["channel_creds"] = match self.uses_tls {
            true => json!([{"type": "tls", "config": files}]),
            false => json!([{"type": "insecure"}]),
        };
        if let Some(token) = &self.token {
            server["call_creds"] =
                json!([{"type": "jwt_token_file", "config": {"jwt_token_file": token}}]);
        }
        Ok(())
    }

    /// The `transport_socket` of Envoy's cluster for the tracker at `host`.
    pub(crate) fn envoy_socket(&self, host: &str) -> anyhow::Result<Option<Value>> {
        if !self.uses_tls {
            return Ok(None);
        }
        let ca =
            self.ca.as_ref().context("Envoy does not find the system's roots: pass --server-ca")?;
        let name = self.server_name.as_deref().unwrap_or(host);
        let is_address = name.parse::<IpAddr>().is_ok();
        // Unless it is told a name, Envoy accepts any certificate of the CA.
        let expected = json!({
            "san_type": if is_address { "IP_ADDRESS" } else { "DNS" },
            "matcher": {"exact": name},
        });
        let own = self.certificate.iter().zip(&self.key).map(|(chain, key)| {
            json!({"certificate_chain": {"filename": chain}, "private_key": {"filename": key}})
        });
        Ok(Some(json!({
            "name": "envoy.transport_sockets.tls",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
                "sni": if is_address { "" } else { name },
                "common_tls_context": {
                    "alpn_protocols": ["h2"],
                    "tls_certificates": own.collect::<Value>(),
                    "validation_context": {
                        "trusted_ca": {"filename": ca},
                        "match_typed_subject_alt_names": [expected],
                    },
                },
            },
        })))
    }

    /// Envoy's gRPC service for `target`, if there is a token. Its own client sends only fixed
    /// headers, while Google's reads the file for each stream.
    pub(crate) fn envoy_service_with_token(&self, target: &str) -> Option<Value> {
        let plugin = json!({
            "name": ENVOY_TOKEN_PLUGIN,
            "typed_config": {
                "@type": "type.googleapis.com/envoy.config.grpc_credential.v3.FileBasedMetadataConfig",
                "secret_data": {"filename": self.token.as_ref()?},
                "header_prefix": "Bearer ",
            },
        });
        let mut arguments = json!({
            "grpc.keepalive_time_ms": {"int_value": 10_000},
            "grpc.keepalive_timeout_ms": {"int_value": 5_000},
            // By default gRPC stops pinging after two pings without data, as on an idle stream,
            // and its newer releases wait a minute for a ping's answer whatever the timeout above.
            "grpc.http2.max_pings_without_data": {"int_value": 0},
            "grpc.http2.ping_timeout_ms": {"int_value": 5_000},
        });
        if let Some(name) = &self.server_name {
            arguments["grpc.ssl_target_name_override"] = json!({"string_value": name});
        }
        let files = self
            .files(["root_certs", "cert_chain", "private_key"], |path| json!({"filename": path}));
        Some(json!({"google_grpc": {
            "target_uri": target,
            "stat_prefix": "readyline",
            "channel_credentials": {"ssl_credentials": files},
            "channel_args": {"args": arguments},
            "credentials_factory_name": ENVOY_TOKEN_PLUGIN,
            "call_credentials": [{"from_plugin": plugin}],
        }}))
    }

    /// Those of the CA, the certificate and the key that are given, under these keys.
    fn files(&self, keys: [&str; 3], spell: fn(&str) -> Value) -> Value {
        let paths = keys.into_iter().zip([&self.ca, &self.certificate, &self.key]);
        let given = paths.filter_map(|(key, path)| Some((key.to_owned(), spell(path.as_ref()?))));
        given.collect::<Map<_, _>>().into()
    }
}

/// Links are kept, since those of a mounted Secret lead elsewhere after each rotation.
fn absolute(path: &Option<PathBuf>) -> anyhow::Result<Option<String>> {
    let Some(path) = path else { return Ok(None) };
    let text = path::absolute(path)?.to_str().map(str::to_owned);
    text.with_context(|| format!("{} is not UTF-8", path.display())).map(Some)
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn envoy_with_a_token_keeps_pinging_an_idle_tracker() {
        let command =
            DialOptions::augment_args(clap::Command::new("test")).mut_args(|flag| flag.env(None));
        let flags = command.get_matches_from(["test", "--server-ca=ca.crt", "--token-file=token"]);
        let credentials = XdsCredentials::of(&DialOptions::from_arg_matches(&flags).unwrap());
        let service = credentials.unwrap().envoy_service_with_token("tracker:7473").unwrap();
        let argument = |name: &str| {
            service["google_grpc"]["channel_args"]["args"][name]["int_value"].as_u64().unwrap()
        };
        assert_eq!(argument("grpc.http2.max_pings_without_data"), 0);
        for timeout in ["grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms"] {
            assert_eq!(argument("grpc.keepalive_time_ms") + argument(timeout), 15_000);
        }
    }
}

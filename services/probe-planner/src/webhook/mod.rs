//! The admission webhook: `plan`'s findings, as warnings at `kubectl apply`.
//!
//! The API server chooses the path by the Namespace's label, so the planner needs no right in the
//! cluster. Every failure here is an HTTP error, which the configuration tells it to ignore.
//!
//! The port answers anyone, since the API server presents no identity by default. It reads only the
//! request, and neither a warning nor the log repeats the value of a header or a setting.

mod review;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use opentelemetry::{KeyValue, metrics::Counter};
use readyline_proto::v1::PlanOptions;
use readyline_serve::{Server, catch_panic, telemetry::meter};
use review::{Mode, Outcome, Policy};
use tokio::sync::Semaphore;

use crate::cluster::Cluster;

/// An update carries the object twice, and the API server takes none of more than 3 MiB.
const REVIEW_BYTES: usize = 8 << 20;
/// Each holds its body in memory. Others wait with theirs unread.
const REVIEWS_AT_ONCE: usize = 8;
/// A review up to this size takes less time than waking another thread for it would.
const SMALL_BYTES: usize = 16 << 10;
/// The API server has given up by then.
const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Admission webhook")]
pub(crate) struct WebhookOptions {
    /// Also answer the API server's admission reviews at this address, over TLS
    #[arg(long, env = "READYLINE_WEBHOOK_LISTEN", value_name = "IP:PORT", requires_all = ["webhook_cert", "webhook_key"])]
    webhook_listen: Option<SocketAddr>,

    /// The webhook's certificate chain, in PEM. It is read again when it changes
    #[arg(long, env = "READYLINE_WEBHOOK_CERT", value_name = "FILE", requires = "webhook_listen")]
    webhook_cert: Option<PathBuf>,

    /// The key of --webhook-cert, in PEM
    #[arg(long, env = "READYLINE_WEBHOOK_KEY", value_name = "FILE", requires = "webhook_listen")]
    webhook_key: Option<PathBuf>,

    /// The namespace that Readyline runs in, where nothing is ever refused
    #[arg(
        long,
        env = "READYLINE_WEBHOOK_OWN_NAMESPACE",
        value_name = "NAME",
        default_value = "readyline"
    )]
    webhook_own_namespace: String,

    /// Leave out the diagnostics with this code
    #[arg(long, env = "READYLINE_WEBHOOK_IGNORE", value_name = "CODE", value_delimiter = ',')]
    webhook_ignore: Vec<String>,

    /// Show notes too, and not only errors and warnings
    #[arg(long, env = "READYLINE_WEBHOOK_NOTES")]
    webhook_notes: bool,

    /// A Knative feature flag that is enabled, such as multi-container-probing. An object that
    /// needs another is not checked
    #[arg(long, env = "READYLINE_WEBHOOK_FEATURE", value_name = "NAME", value_delimiter = ',')]
    webhook_feature: Vec<String>,
}

struct Webhook {
    policy: Policy,
    slots: Arc<Semaphore>,
    reviews: Counter<u64>,
}

impl WebhookOptions {
    /// Binds the webhook's port, if one is asked for.
    pub(crate) async fn add_to(
        &self,
        server: &mut Server,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let (Some(address), Some(chain), Some(key)) =
            (self.webhook_listen, &self.webhook_cert, &self.webhook_key)
        else {
            return Ok(());
        };
        let options = PlanOptions {
            ignored_codes: self.webhook_ignore.clone(),
            features: self
                .webhook_feature
                .iter()
                .map(|name| (name.clone(), "enabled".to_owned()))
                .collect(),
            ..PlanOptions::default()
        };
        Cluster::new(&options)?;
        let webhook = Arc::new(Webhook {
            policy: Policy {
                options,
                shows_notes: self.webhook_notes,
                own_namespace: self.webhook_own_namespace.clone(),
            },
            slots: Arc::new(Semaphore::new(REVIEWS_AT_ONCE)),
            reviews: (meter().u64_counter("readyline.admission.reviews"))
                .with_description("Admission reviews, by what came of them")
                .build(),
        });
        let route = |mode: Mode| {
            let webhook = webhook.clone();
            post(async move |body: Body| webhook.respond(body, mode).await)
        };
        let routes =
            Router::new().route("/warn", route(Mode::Warn)).route("/refuse", route(Mode::Refuse));
        Ok(server.add_webhook(address, chain.clone(), key.clone(), routes).await?)
    }
}

impl Webhook {
    async fn respond(self: Arc<Self>, body: Body, mode: Mode) -> Response {
        let answer = tokio::time::timeout(DEADLINE, self.clone().review(body, mode)).await;
        let answer =
            answer.unwrap_or(Err((StatusCode::SERVICE_UNAVAILABLE, "the review took too long")));
        let outcome = match answer {
            Ok((_, Outcome::Clean)) => "clean",
            Ok((_, Outcome::Warned)) => "warned",
            Ok((_, Outcome::Refused)) => "refused",
            Ok((_, Outcome::Unchecked)) | Err(_) => "unchecked",
        };
        self.reviews.add(1, &[KeyValue::new("outcome", outcome)]);
        answer.map(|(json, _)| ([(CONTENT_TYPE, "application/json")], json)).into_response()
    }

    async fn review(
        self: Arc<Self>,
        body: Body,
        mode: Mode,
    ) -> Result<(String, Outcome), (StatusCode, &'static str)> {
        let failed =
            (StatusCode::INTERNAL_SERVER_ERROR, "the planner failed; its log has the cause");
        let slot = self.slots.clone().acquire_owned().await.map_err(|_| failed)?;
        let body = to_bytes(body, REVIEW_BYTES).await;
        let body = body.map_err(|_| {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                "the review is cut short, or larger than the limit of 8 MiB",
            )
        })?;
        let is_small = body.len() <= SMALL_BYTES;
        // The slot goes with the work, which runs on even if the caller hangs up.
        let work = move || (catch_panic(|| review::answer(&body, mode, &self.policy)), slot).0;
        let answer =
            if is_small { work() } else { tokio::task::spawn_blocking(work).await.ok().flatten() };
        let answer = answer.ok_or(failed)?;
        let (json, outcome) = answer.ok_or((
            StatusCode::BAD_REQUEST,
            "expected an AdmissionReview with a request, as JSON",
        ))?;
        Ok((json.to_string(), outcome))
    }
}

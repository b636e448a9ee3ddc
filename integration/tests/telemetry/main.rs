//! What the real binaries report, to a collector, to Prometheus and to their logs.

mod collector;
mod logs;
mod metrics;
mod monitoring;
mod traces;

use readyline_integration::{Launcher, Readyline, Services, cluster::get, eventually};

const WEB: &str = "default/web";

/// Gives a server an admin port, and has it export without delay if at all.
fn observed(launcher: &mut Launcher) -> &mut Launcher {
    launcher.with_admin_port().env_clear();
    launcher.env("OTEL_BSP_SCHEDULE_DELAY", "20").env("OTEL_METRIC_EXPORT_INTERVAL", "200")
}

/// The three services, [`observed`], once the tracker has synced. `adjust` is given each launcher.
async fn observed_services(adjust: impl Fn(&mut Launcher)) -> Services {
    let services = Services::start(|launcher| adjust(observed(launcher))).await;
    services.tracker.reaches(r#"staleness_seconds{watch="store"}"#, |age| age == 0.0).await;
    services
}

/// Reads the metrics of a server that is [`observed`].
trait Scrape {
    async fn metrics(&self) -> String;

    /// The value of `series`, written as it is scraped but without `readyline_`.
    async fn value(&self, series: &str) -> Option<f64> {
        let prefix = format!("readyline_{series} ");
        self.metrics().await.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    async fn reaches(&self, series: &str, wanted: impl Fn(f64) -> bool) {
        eventually(series, async || self.value(series).await.is_some_and(&wanted)).await;
    }
}

impl Scrape for Readyline {
    async fn metrics(&self) -> String {
        get(self.admin.expect("it has an admin port"), "/metrics").await.expect("it has metrics")
    }
}

//! What the real binaries report, to a collector, to Prometheus and to their logs.

mod collector;
mod logs;
mod metrics;
mod monitoring;
mod traces;

use readyline_integration::{Launcher, Services};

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

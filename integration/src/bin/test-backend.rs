//! The test backend as a process of its own, which is slow to open its port.

use std::{net::SocketAddr, time::Duration};

use clap::Parser;
use readyline_integration::App;

/// Answers 200 on every path, and SERVING to gRPC health checks.
#[derive(Parser)]
struct Flags {
    /// Where to listen
    address: SocketAddr,
    /// Milliseconds to wait before listening
    #[arg(long, default_value_t = 0)]
    delay_ms: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let flags = Flags::parse();
    tokio::time::sleep(Duration::from_millis(flags.delay_ms)).await;
    let app = App::at(flags.address.ip());
    app.listen(flags.address.port());
    std::future::pending::<()>().await;
}

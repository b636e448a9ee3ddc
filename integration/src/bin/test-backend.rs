//! The test backend as a process of its own, which is slow to open its port.

use std::{
    future::pending,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, UNIX_EPOCH},
};

use clap::Parser;
use readyline_integration::App;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

/// Answers 200 on every path, and SERVING to gRPC health checks. Prints when it opened its port,
/// in microseconds since 1970.
#[derive(Parser)]
struct Flags {
    /// Where to listen
    address: SocketAddr,
    /// Milliseconds to wait before listening
    #[arg(long, default_value_t = 0)]
    delay_ms: u64,
    /// Listen only once this file exists, and crash when it is removed
    #[arg(long = "while", value_name = "FILE")]
    switch: Option<PathBuf>,
    /// Milliseconds to go on serving after SIGTERM
    #[arg(long, default_value_t = 0)]
    drain_ms: u64,
    /// Send a datagram here just before listening, for an observer whose clock is another
    #[arg(long, value_name = "ADDRESS")]
    announce: Option<SocketAddr>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let mut terminate = signal(SignalKind::terminate()).expect("signals can be caught");
    let drained = async {
        terminate.recv().await;
        sleep(Duration::from_millis(flags.drain_ms)).await;
    };
    tokio::select! {
        () = serve(&flags) => ExitCode::FAILURE,
        () = drained => ExitCode::SUCCESS,
    }
}

async fn serve(flags: &Flags) {
    sleep(Duration::from_millis(flags.delay_ms)).await;
    if let Some(file) = &flags.switch {
        until_exists(file, true).await;
    }
    let app = App::at(flags.address.ip());
    let opened = UNIX_EPOCH.elapsed().expect("it is after 1970");
    if let Some(observer) = flags.announce {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0));
        socket.and_then(|socket| socket.send_to(b"opening", observer)).expect("it can be sent");
    }
    app.listen(flags.address.port());
    println!("opened at {}", opened.as_micros());
    match &flags.switch {
        Some(file) => until_exists(file, false).await,
        None => pending().await,
    }
}

async fn until_exists(file: &Path, exists: bool) {
    while file.exists() != exists {
        sleep(Duration::from_millis(10)).await;
    }
}

//! `readyline demo`: the whole job once, on real sockets, with nothing else installed.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use clap::{Args, FromArgMatches};
use readyline_client::{Backend, Scope};
use readyline_proto::v1::{ManifestFile, RegisterRevisionRequest, manifest_file::Source};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};

use crate::{
    changes::Printer,
    planning,
    print::{self, Format},
    up::Services,
    watch::Subscriber,
};

const MANIFEST: &str = include_str!("demo.yaml");
const START_UP: Duration = Duration::from_millis(1500);
const GIVE_UP: Duration = Duration::from_secs(30);

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    // Bound but not listening, the port is ours and still refuses connections.
    let socket = TcpSocket::new_v4()?;
    socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
    let address = socket.local_addr()?;
    let text = MANIFEST.replace("PORT", &address.port().to_string());
    let files = vec![ManifestFile { name: "hello.yaml".into(), source: Some(Source::Text(text)) }];

    print::line("1. The plan for a Deployment with an ordinary readiness probe:")?;
    print::line("")?;
    planning::print_plans(files.clone())?;
    print::line("")?;
    print::line(format_args!(
        "2. Readyline starts, with a backend that opens its port after {}. A router hears:",
        print::span(START_UP)
    ))?;
    print::line("")?;
    let request = Some(RegisterRevisionRequest { files, options: None });
    let mut running = throwaway_services()?.start(request, &[address.ip()], drop).await?;
    let mut subscriber = Subscriber::new(running.remote()?, Scope::Everything)?;
    subscriber.quiet = true;
    let mut printer = Printer::new(Format::Text);

    let backend = async {
        sleep(START_UP).await;
        let opened = Instant::now();
        tokio::spawn(answer_probes(socket.listen(16)?));
        anyhow::Ok(opened)
    };
    let router = async {
        loop {
            let changed = subscriber.next().await?;
            let heard = Instant::now();
            printer.print(&changed)?;
            if changed.iter().any(Backend::ready) {
                return Ok(heard);
            }
        }
    };
    let both = tokio::select! {
        both = timeout(GIVE_UP, async { tokio::try_join!(backend, router) }) => both,
        interrupted = running.stopped() => return interrupted.map(|()| ExitCode::SUCCESS),
    };
    let (opened, heard) = both.context("the sample backend never turned routable")??;

    print::line("")?;
    print::line(format_args!(
        "3. Routable {:.1} ms after its port opened. The kubelet looks every 10 s.",
        heard.duration_since(opened).as_secs_f64() * 1000.0
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// The defaults of `up` on a free port. The environment is ignored, so that the demo can never
/// write to a real store or watch a real cluster.
fn throwaway_services() -> anyhow::Result<Services> {
    let flags = Services::augment_args(clap::Command::new("demo")).mut_args(|flag| flag.env(None));
    Ok(Services::from_arg_matches(&flags.try_get_matches_from(["demo", "--listen=127.0.0.1:0"])?)?)
}

async fn answer_probes(listener: TcpListener) {
    while let Ok((connection, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut head = BufReader::new(connection).lines();
            while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            head.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await
        });
    }
}

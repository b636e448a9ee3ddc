//! Whether registering, getting and listing cost more as the store grows, on both engines.
//!
//! Calls go over gRPC, both engines sync every commit, and registering includes the call to the
//! planner. The baseline is the same store at 10,000 revisions. There, the three calls took 1.59,
//! 0.40 and 1.71 ms in SQLite, and 2.20, 0.49 and 1.58 ms in PostgreSQL. At 100,000 revisions of
//! one container, revision-state peaked at 36 MB, the planner at 19 MB, and SQLite's files took
//! 158 MB.

use std::{
    fs,
    io::{self, Write},
    num::NonZeroUsize,
    time::Instant,
};

use readyline_integration::{Launcher, Postgres, Readyline, pod};
use readyline_proto::v1::{
    GetRevisionRequest, ListRevisionsRequest, ManifestFile, RegisterRevisionRequest,
    manifest_file::Source, revision_state_client::RevisionStateClient,
};
use tonic::transport::Channel;

use crate::{
    report::{Report, percentile},
    usage::Usage,
};

const BATCH: usize = 1000;
const PAGE: i32 = 100;
const OPERATIONS: [&str; 3] = ["register", "get", "a page of list"];
/// The most that an operation may cost, against its cost at the smallest size.
const TARGET: f64 = 2.0;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The numbers of revisions to measure at
    #[arg(long, value_delimiter = ',', default_value = "10000,100000")]
    sizes: Vec<NonZeroUsize>,
    /// Calls of each kind at each size
    #[arg(long, default_value = "300")]
    calls: NonZeroUsize,
}

pub(crate) async fn measure(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let sqlite = format!("sqlite:{}", folder.path().join("readyline.db").display());
    measure_engine("SQLite", &sqlite, options, report).await?;
    let sizes = fs::read_dir(folder.path())?.map(|file| Ok(file?.metadata()?.len()));
    let bytes: u64 = sizes.sum::<io::Result<u64>>()?;
    report.figure("SQLite, on disk", &format!("{} MB", bytes / 1_000_000));
    // With its own defaults, so that it syncs each commit as SQLite does.
    let postgres = Postgres::start_with("", &[]).await;
    measure_engine("PostgreSQL", &postgres.url(), options, report).await
}

async fn measure_engine(
    engine: &str,
    url: &str,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let planner = Launcher::planner().start().await;
    let state = Launcher::state(planner.address).env("READYLINE_DATABASE_URL", url).start().await;
    let client = state.state().max_decoding_message_size(usize::MAX);
    let mut store = Store { client, names: Vec::new(), page_token: String::new() };

    let mut sizes: Vec<usize> = options.sizes.iter().map(|size| size.get()).collect();
    sizes.sort_unstable();
    let mut baseline = None;
    for &size in &sizes {
        while store.names.len() < size {
            store.register(BATCH.min(size - store.names.len())).await?;
            eprint!("\r{engine}: {} of {size} revisions", store.names.len());
            io::stderr().flush()?;
        }
        eprintln!();
        let medians = store.medians(options.calls.get()).await?;
        for (index, (operation, median)) in OPERATIONS.iter().zip(medians).enumerate() {
            let what = format!("{engine}, {operation}");
            let figures = format!("median {median:.3} ms at {size}");
            match baseline.map(|first: [f64; 3]| median / first[index]) {
                None => report.figure(&what, &figures),
                Some(ratio) => {
                    let figures = format!("{figures}, {ratio:.2}x its cost at {}", sizes[0]);
                    report.line(&what, &figures, ratio <= TARGET);
                }
            }
        }
        baseline.get_or_insert(medians);
    }
    let peak = |service: &Readyline| Usage(service.process.id()).peak_megabytes();
    let figures = format!("store {:.0} MB, planner {:.0} MB", peak(&state)?, peak(&planner)?);
    report.figure(&format!("{engine}, most memory"), &figures);
    Ok(())
}

struct Store {
    client: RevisionStateClient<Channel>,
    names: Vec<String>,
    /// Listing goes round and round the whole store.
    page_token: String,
}

impl Store {
    /// In milliseconds, in the order of `OPERATIONS`.
    async fn medians(&mut self, calls: usize) -> anyhow::Result<[f64; 3]> {
        let mut samples = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..calls {
            let start = Instant::now();
            self.register(1).await?;
            let registered = Instant::now();
            self.get().await?;
            let got = Instant::now();
            self.list().await?;
            let times = [registered - start, got - registered, got.elapsed()];
            samples.iter_mut().zip(times).for_each(|(samples, time)| samples.push(time));
        }
        Ok(samples.map(|samples| percentile(&samples, 50)))
    }

    /// New workloads, whose random names spread them over the indexes.
    async fn register(&mut self, count: usize) -> anyhow::Result<()> {
        let probe = "readinessProbe: {httpGet: {path: /ready, port: 8080}}";
        let document = |_| format!("---\n{}\n", pod(&format!("w{:x}", fastrand::u64(..)), probe));
        let source = Some(Source::Text((0..count).map(document).collect()));
        let files = vec![ManifestFile { source, ..Default::default() }];
        let request = RegisterRevisionRequest { files, options: None };
        let registrations =
            self.client.register_revision(request).await?.into_inner().registrations;
        let created = registrations.iter().filter(|one| one.created).count();
        anyhow::ensure!(created == count, "{created} of {count} revisions were created");
        self.names.extend(registrations.into_iter().filter_map(|one| Some(one.revision?.name)));
        Ok(())
    }

    async fn get(&mut self) -> anyhow::Result<()> {
        let name = self.names[fastrand::usize(..self.names.len())].clone();
        self.client.get_revision(GetRevisionRequest { name }).await?;
        Ok(())
    }

    async fn list(&mut self) -> anyhow::Result<()> {
        let page_token = std::mem::take(&mut self.page_token);
        let request = ListRevisionsRequest { page_size: PAGE, page_token, ..Default::default() };
        self.page_token = self.client.list_revisions(request).await?.into_inner().next_page_token;
        Ok(())
    }
}

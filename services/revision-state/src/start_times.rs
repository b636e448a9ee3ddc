//! The `StartTimes` gRPC service.

use std::{cmp::Reverse, time::Duration};

use readyline_proto::{
    WorkloadName,
    v1::{
        RankStartsRequest, RankStartsResponse, StartSummary, SummarizeStartsRequest,
        SummarizeStartsResponse, start_times_server::StartTimes,
    },
};
use readyline_serve::Caller;
use tonic::{Request, Response, Status};

use crate::{
    error::Error,
    rules::{
        Refusal,
        names::{self, Scope},
        samples::StartSamples,
        summary::summarize_series,
        tokens::PageRequest,
    },
    store::Store,
};

const MAX_WORKLOADS: usize = 1000;
const REVISIONS_SHOWN: usize = 20;
const DEFAULT_RANKED: usize = 20;
const PAGE_SIZE: usize = 1000;

pub(crate) struct StartTimesService(pub(crate) Store);

/// The latest few of the samples that it is given, oldest first.
struct Latest {
    kept: usize,
    series: Vec<StartSamples>,
}

impl Latest {
    fn new(kept: usize) -> Self {
        Self { kept, series: Vec::new() }
    }

    fn add(&mut self, samples: StartSamples) {
        let place = self.series.partition_point(|it| it.latest_time() <= samples.latest_time());
        self.series.insert(place, samples);
        self.series.drain(..self.series.len().saturating_sub(self.kept));
    }
}

impl StartTimesService {
    /// Visits in the order of names, so those of one workload come together.
    async fn for_each(
        &self,
        scope: Scope,
        mut visit: impl FnMut(StartSamples),
    ) -> Result<(), Error> {
        let mut request = PageRequest::first(scope, PAGE_SIZE);
        loop {
            let page = self.0.page::<StartSamples>(&request, i64::MAX).await?;
            page.objects.into_iter().for_each(|(_, samples)| visit(samples));
            let Some(last) = page.continues_after else { return Ok(()) };
            request.after = last;
        }
    }
}

#[tonic::async_trait]
impl StartTimes for StartTimesService {
    async fn summarize_starts(
        &self,
        request: Request<SummarizeStartsRequest>,
    ) -> Result<Response<SummarizeStartsResponse>, Status> {
        let (caller, mut workloads) = (Caller::of(&request)?, request.into_inner().workloads);
        if !(1..=MAX_WORKLOADS).contains(&workloads.len()) {
            let expected = format!("expected from 1 to {MAX_WORKLOADS}");
            return Err(Refusal::invalid("workloads", expected).into());
        }
        workloads.sort_unstable();
        workloads.dedup();
        let mut latest = Latest::new(REVISIONS_SHOWN);
        for workload in workloads {
            let workload: WorkloadName =
                workload.parse().map_err(|error| Refusal::invalid("workloads", error))?;
            caller.check(Some(workload.namespace()))?;
            let scope = Scope::of_parent(&workload.resource_name())?;
            self.for_each(scope, |samples| latest.add(samples)).await?;
        }
        Ok(Response::new(SummarizeStartsResponse { revisions: summarize_series(&latest.series) }))
    }

    async fn rank_starts(
        &self,
        request: Request<RankStartsRequest>,
    ) -> Result<Response<RankStartsResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let scope = Scope::of_namespace(&request.namespace)?;
        caller.check(names::namespace_of(scope.start()))?;
        let limit = match usize::try_from(request.limit) {
            Ok(0) => DEFAULT_RANKED,
            Ok(limit) => limit.min(MAX_WORKLOADS),
            Err(_) => return Err(Refusal::invalid("limit", "must not be negative").into()),
        };

        let mut ranking = RankStartsResponse::default();
        let mut rank = |latest: &mut Latest| {
            let Some(summary) = summarize_series(&latest.series).pop() else { return };
            latest.series.clear();
            let place = ranking.workloads.partition_point(|it| order(it) <= order(&summary));
            ranking.workloads.insert(place, summary);
            ranking.workloads.truncate(limit);
            ranking.workload_count = ranking.workload_count.saturating_add(1);
        };
        // The revision before the latest shows whether that one is slower.
        let mut latest = Latest::new(2);
        self.for_each(scope, |samples| {
            if latest.series.last().is_some_and(|last| last.workload != samples.workload) {
                rank(&mut latest);
            }
            latest.add(samples);
        })
        .await?;
        rank(&mut latest);
        Ok(Response::new(ranking))
    }
}

fn order(summary: &StartSummary) -> Reverse<Option<Duration>> {
    Reverse(summary.could_save.and_then(|saving| saving.try_into().ok()))
}

//! When a Service has a selector again, our slices stay until the built-in controller has written
//! its own, so that the Service is never empty.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::sleep;

use super::{api::SliceApi, model::ServiceName};
use crate::kubernetes::ApiError;

/// Between two lists of the built-in controller's slices.
const POLL_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct HandOver {
    /// The built-in controller's slices in the last list.
    built_in: BTreeSet<String>,
    is_complete: bool,
}

impl HandOver {
    pub(super) async fn poll(
        &mut self,
        api: &SliceApi,
        service: &ServiceName,
    ) -> Result<(), ApiError> {
        sleep(POLL_PERIOD).await;
        let names = api.turn().await.list_built_in(service).await?;
        self.is_complete = !names.is_empty() && names == self.built_in;
        self.built_in = names;
        Ok(())
    }

    /// Whether the built-in controller has slices, and has stopped adding more.
    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }
}

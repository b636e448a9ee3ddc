//! The workloads that a server knows, among which a typed name is looked for.

use readyline_proto::{
    WorkloadName,
    v1::{
        ListRevisionsRequest, ListWorkloadsRequest, backend_tracker_client::BackendTrackerClient,
        revision_state_client::RevisionStateClient,
    },
};
use readyline_serve::Channel;

use super::{Pattern, pattern::Form};
use crate::remote::each_page;

pub(crate) enum Known<'a> {
    /// Those that have a backend now.
    ToTracker(&'a mut BackendTrackerClient<Channel>),
    /// Those that have a revision.
    ToStore(&'a mut RevisionStateClient<Channel>),
}

impl Known<'_> {
    /// Of `namespace`, or of all if that is empty.
    pub(crate) async fn workloads(&mut self, namespace: &str) -> anyhow::Result<Vec<WorkloadName>> {
        let (mut names, page_size): (Vec<String>, i32) = (Vec::new(), i32::MAX);
        each_page(async |page_token| match self {
            Self::ToTracker(client) => {
                let request =
                    ListWorkloadsRequest { namespace: namespace.to_owned(), page_size, page_token };
                let page = client.list_workloads(request).await?.into_inner();
                names.extend(page.workloads.into_iter().map(|one| one.workload));
                Ok(page.next_page_token)
            }
            Self::ToStore(client) => {
                let parent = format!(
                    "namespaces/{}/workloads/-",
                    if namespace.is_empty() { "-" } else { namespace }
                );
                let page = client
                    .list_revisions(ListRevisionsRequest { parent, page_size, page_token })
                    .await?
                    .into_inner();
                names.extend(page.revisions.into_iter().map(|one| one.workload));
                Ok(page.next_page_token)
            }
        })
        .await?;
        names.dedup();
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A question that names the nearest of `nearby`, or else of any namespace.
    pub(crate) async fn suggestion(
        &mut self,
        pattern: &Pattern,
        nearby: &[WorkloadName],
    ) -> Option<String> {
        // The cluster has this object, so its name is no mistake.
        if matches!(pattern.form, Form::Resolved(..)) {
            return None;
        }
        let nearest = match pattern.nearest(nearby) {
            Some(nearest) => nearest.clone(),
            None => pattern.nearest(&self.workloads("").await.ok()?)?.clone(),
        };
        Some(format!("Did you mean {nearest}?"))
    }
}

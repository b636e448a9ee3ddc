//! What the tracker writes to revision-state: the specs of Pods, and how Pods started. Neither is
//! on the way from a probe or a Pod event to a router.

mod specs;
mod startups;

use std::time::Duration;

use readyline_proto::{limits::RESPONSE_BYTES, v1::revision_state_client::RevisionStateClient};
use readyline_serve::Channel;
use tokio::{sync::watch, time::timeout};
use tonic::{Code, Response, Status};

pub(crate) use self::{specs::Registrations, startups::STARTUP_QUEUE};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

type Client = RevisionStateClient<Channel>;

#[derive(Clone, Debug)]
pub(crate) struct Registry(watch::Sender<Channel>);

impl Registry {
    pub(crate) fn new(store: Channel) -> Self {
        Self(watch::Sender::new(store))
    }

    /// Makes one attempt.
    async fn call<T, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let late = |_| Err(Status::deadline_exceeded("revision-state did not answer"));
        let client = Client::new(self.0.borrow().clone()).max_decoding_message_size(RESPONSE_BYTES);
        let answer = timeout(CALL_TIMEOUT, call(client)).await.unwrap_or_else(late);
        if answer.as_ref().is_err_and(|s| !is_final(s) && s.code() != Code::PermissionDenied) {
            // This replica may be alive, and cut off from its database.
            self.0.send_modify(|store| *store = store.new_connection());
        }
        answer.map(Response::into_inner)
    }
}

/// Whether the request itself is refused, so that trying again would change nothing.
fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::AlreadyExists | Code::OutOfRange)
}

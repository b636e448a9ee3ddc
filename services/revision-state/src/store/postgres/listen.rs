//! How replicas tell each other that there is something new to read.

use std::{convert::Infallible, time::Duration};

use readyline_serve::error_chain;
use sqlx::{
    Executor,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::{sleep, timeout};

use super::pool::{CHANNEL, CONNECT_TIMEOUT, PING_TIMEOUT, within};
use crate::store::{error::StoreError, postgres_url::PostgresUrl};

/// A listener sends nothing, so only asking shows that its connection has died.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

pub(super) async fn keep_listening(url: &PostgresUrl, wake: impl Fn()) {
    loop {
        let Err(error) = listen(url, &wake).await;
        tracing::debug!("no notifications from other replicas: {}", error_chain(&error));
        sleep(RETRY).await;
    }
}

async fn listen(url: &PostgresUrl, wake: impl Fn()) -> Result<Infallible, StoreError> {
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .acquire_slow_threshold(CONNECT_TIMEOUT)
        .connect_lazy_with(url.options()?);
    let mut listener = within(CONNECT_TIMEOUT, PgListener::connect_with(&pool)).await?;
    listener.eager_reconnect(false);
    // Notifications that one paused listener has not taken are kept for the whole server.
    within(PING_TIMEOUT, listener.execute("SET tcp_user_timeout = '30s'")).await?;
    within(PING_TIMEOUT, listener.listen(CHANNEL)).await?;
    loop {
        wake();
        match timeout(PING_INTERVAL, listener.try_recv()).await {
            Ok(Ok(Some(_))) => {}
            Ok(Ok(None)) => return Err(StoreError::Unreachable("it hung up".to_owned())),
            Ok(Err(error)) => return Err(error.into()),
            Err(_) => _ = within(PING_TIMEOUT, listener.execute("SELECT 1")).await?,
        }
    }
}

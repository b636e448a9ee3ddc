//! A request body that survives a failed connection, without being buffered.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
};

use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

/// A body that can be taken back until it is first read. hyper drops a request when it cannot
/// connect, so give it a clone and keep this one.
///
/// An unread body does not show that the headers are unsent. Only the client's error does.
pub struct Resendable<B> {
    unread: Arc<Mutex<Option<B>>>,
    /// Set in the one clone that is read.
    reading: Option<B>,
}

impl<B> Resendable<B> {
    /// Nothing is read or copied.
    pub fn new(body: B) -> Self {
        Self { unread: Arc::new(Mutex::new(Some(body))), reading: None }
    }

    /// The body, unless a clone has begun to read it. The clones then fail if they are read.
    pub fn into_unread(self) -> Option<B> {
        self.unread().take()
    }

    fn unread(&self) -> MutexGuard<'_, Option<B>> {
        self.unread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn inspect<T>(&self, f: impl Fn(&B) -> T) -> Option<T> {
        self.reading.as_ref().map(&f).or_else(|| self.unread().as_ref().map(&f))
    }
}

impl<B> Clone for Resendable<B> {
    fn clone(&self) -> Self {
        Self { unread: self.unread.clone(), reading: None }
    }
}

impl<B: Body<Error: Into<BoxError>> + Unpin> Body for Resendable<B> {
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, BoxError>>> {
        if self.reading.is_none() {
            let body = self.unread().take();
            self.reading = body;
        }
        match &mut self.reading {
            Some(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            None => Poll::Ready(Some(Err("the body went to another attempt".into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inspect(B::is_end_stream).unwrap_or(false)
    }

    fn size_hint(&self) -> SizeHint {
        self.inspect(B::size_hint).unwrap_or_default()
    }
}

impl<B> fmt::Debug for Resendable<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resendable").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn a_body_is_either_read_or_taken_back() {
        let kept = Resendable::new("order".to_owned());
        let unsent = kept.clone();
        assert_eq!(unsent.size_hint().exact(), Some(5));
        let kept = Resendable::new(kept.into_unread().unwrap());
        assert!(unsent.collect().await.is_err());

        assert_eq!(kept.clone().collect().await.unwrap().to_bytes(), "order");
        assert_eq!(kept.into_unread(), None);
    }
}

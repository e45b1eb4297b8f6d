//! Whether this replica holds the Lease, and a client that sends nothing unless it does.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::Request;
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::Instant;
use tower::BoxError;

use super::Clients;

#[derive(Clone, Copy, Default)]
pub enum LeaseValidity {
    #[default]
    None,
    Until(Instant),
    /// There is no election.
    Endless,
}

#[derive(Default)]
pub struct LeaderFence {
    validity: Mutex<LeaseValidity>,
    requests: RwLock<()>,
}

impl LeaderFence {
    pub fn set(&self, validity: LeaseValidity) {
        *self.validity.lock() = validity;
    }

    /// Goes by the clock, so it is right at once in a process that was stopped for a while.
    pub fn holds(&self) -> bool {
        match *self.validity.lock() {
            LeaseValidity::None => false,
            LeaseValidity::Until(end) => Instant::now() < end,
            LeaseValidity::Endless => true,
        }
    }

    /// Waits for the requests in flight, and lets no other start while the guard lives.
    pub async fn drain_writes(&self) -> RwLockWriteGuard<'_, ()> {
        self.requests.write().await
    }

    pub fn client(self: &Arc<Self>, api: &Clients) -> Client {
        let (fence, api) = (self.clone(), api.clone());
        let send = move |request: Request<Body>| {
            // A disruption budget refuses with 429 too, and then another pod has to be tried.
            let is_eviction = request.uri().path().ends_with("/eviction");
            let client = if is_eviction { api.no_retry.clone() } else { api.retrying.clone() };
            let fence = fence.clone();
            async move {
                let _in_flight = fence.requests.read().await;
                let mut sending = pin!(client.send(request));
                // The Lease is checked at each poll, since a throttled request is sent again later.
                poll_fn(|context| {
                    if !fence.holds() {
                        return Poll::Ready(Err("this replica no longer leads".into()));
                    }
                    sending.as_mut().poll(context).map_err(BoxError::from)
                })
                .await
            }
        };
        Client::new(tower::service_fn(send), "default")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn nothing_is_sent_outside_the_term() {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        let count = |_| async {
            SENT.fetch_add(1, SeqCst);
            Ok::<_, BoxError>(http::Response::new(Body::empty()))
        };
        let inner = Client::new(tower::service_fn(count), "default");
        let fence = Arc::new(LeaderFence::default());
        let client = fence.client(&Clients { no_retry: inner.clone(), retrying: inner });
        let later = Instant::now() + std::time::Duration::from_hours(1);
        for (validity, total) in [
            (LeaseValidity::None, 0),
            (LeaseValidity::Until(later), 1),
            (LeaseValidity::Until(Instant::now()), 1),
        ] {
            fence.set(validity);
            let sent = client.send(Request::new(Body::empty())).await;
            assert_eq!((sent.is_ok(), SENT.load(SeqCst)), (fence.holds(), total));
        }
    }
}

//! Every change to some objects, in order, for claims about each moment.

use std::pin::pin;
use std::sync::mpsc::{Receiver, Sender, channel};

use futures::{AsyncBufReadExt, TryStreamExt};
use serde_json::Value;

use super::http::RUNTIME;
use super::{Plane, WAIT_TIMEOUT};

pub struct Watch {
    events: Receiver<Value>,
    task: tokio::task::JoinHandle<Option<()>>,
}

impl Plane {
    /// From now on. `path` ends in `?` or in a query.
    pub fn watch(&self, path: &str) -> Watch {
        let version =
            self.api.get(&format!("{path}&limit=1")).json()["metadata"]["resourceVersion"].take();
        let (sender, events) = channel();
        Watch {
            events,
            task: RUNTIME.spawn(forward(self.api.0.clone(), path.to_owned(), version, sender)),
        }
    }
}

/// The API server drops a watcher that falls behind, so the watch is resumed.
async fn forward(
    client: kube::Client,
    path: String,
    mut version: Value,
    sender: Sender<Value>,
) -> Option<()> {
    for _ in 0..1000 {
        let request =
            http::Request::get(format!("{path}&watch=true&resourceVersion={}", version.as_str()?));
        let mut lines =
            pin!(client.request_stream(request.body(Vec::new()).ok()?).await.ok()?.lines());
        while let Some(line) = lines.try_next().await.ok()? {
            let event: Value = serde_json::from_str(&line).ok()?;
            version = event["object"]["metadata"]["resourceVersion"].clone();
            sender.send(event).ok()?;
        }
    }
    None
}

impl Watch {
    /// The next object that changed, and whether it is still there.
    #[track_caller]
    pub fn next(&self) -> (Value, bool) {
        let mut event = self.events.recv_timeout(WAIT_TIMEOUT).expect("nothing more happened");
        assert_ne!(event["type"], "ERROR", "{event}");
        (event["object"].take(), event["type"] != "DELETED")
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

//! As much of an API server as berth reads: paged lists and watches, and no writes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use futures::stream;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::cluster::{Cluster, PodId, SHUFFLE};
use super::template::Phase;

pub struct Api {
    pub cluster: Cluster,
    /// Of the pod that is now in each place.
    generations: Vec<AtomicUsize>,
    replaced: AtomicUsize,
    version: AtomicUsize,
    /// By resource, as berth watches each once.
    watches: Mutex<HashMap<String, UnboundedSender<Bytes>>>,
    pub listed_pod_bytes: AtomicUsize,
}

fn failure(code: u16, reason: &str) -> String {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason})
        .to_string()
}

impl Api {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            generations: (0..cluster.pods).map(|_| AtomicUsize::new(0)).collect(),
            cluster,
            replaced: AtomicUsize::new(0),
            version: AtomicUsize::new(1),
            watches: Mutex::default(),
            listed_pod_bytes: AtomicUsize::new(0),
        }
    }

    /// Custom resources are not found, as on a cluster that has none.
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/api/v1/{resource}", get(read))
            .fallback(async || (StatusCode::NOT_FOUND, failure(404, "NotFound")))
            .with_state(self)
    }

    fn page(&self, resource: &str, start: usize, limit: usize) -> String {
        let (cluster, version) = (&self.cluster, self.version.load(Relaxed));
        let namespaces = if resource == "namespaces" { cluster.namespaces() } else { Vec::new() };
        let count = match resource {
            "pods" => cluster.pods,
            "nodes" => cluster.nodes,
            _ => namespaces.len(),
        };
        let end = start.saturating_add(limit).min(count);
        let next = (end < count).then(|| end.to_string());
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        let mut out = format!(r#"{{"metadata":{metadata},"items":["#);
        for n in start..end {
            out.push_str(if n == start { "" } else { "," });
            match resource {
                "pods" => {
                    let id = PodId { place: n, generation: self.generations[n].load(Relaxed) };
                    cluster.write_pod(&mut out, id, Phase::Running, version);
                }
                "nodes" => cluster.write_node(&mut out, n, version),
                _ => write!(out, "{}", namespaces.get(n).unwrap()).unwrap(),
            }
        }
        if resource == "pods" {
            self.listed_pod_bytes.fetch_add(out.len(), Relaxed);
        }
        out + "]}"
    }

    fn watch(&self, resource: String) -> Body {
        let (sender, mut events) = unbounded_channel();
        self.watches.lock().insert(resource, sender);
        Body::from_stream(stream::poll_fn(move |context| {
            events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
        }))
    }

    pub fn is_watched(&self, resource: &str) -> bool {
        self.watches.lock().contains_key(resource)
    }

    /// Puts a new pod in the place of an old one, and returns the events that would say so.
    pub fn replace_a_pod(&self) -> [(&'static str, PodId, Phase); 5] {
        let place = self.replaced.fetch_add(1, Relaxed) * SHUFFLE % self.cluster.pods;
        let old = PodId { place, generation: self.generations[place].fetch_add(1, Relaxed) };
        let new = PodId { generation: old.generation + 1, ..old };
        [
            ("MODIFIED", old, Phase::Terminating),
            ("DELETED", old, Phase::Terminating),
            ("ADDED", new, Phase::Unbound),
            ("MODIFIED", new, Phase::Bound),
            ("MODIFIED", new, Phase::Running),
        ]
    }

    pub fn send(&self, (kind, id, phase): (&str, PodId, Phase)) {
        let mut out = format!(r#"{{"type":"{kind}","object":"#);
        self.cluster.write_pod(&mut out, id, phase, self.version.fetch_add(1, Relaxed) + 1);
        self.watches.lock()["pods"].send((out + "}\n").into()).unwrap();
    }

    /// Ends the watch with 410, after which the watcher has to list again.
    pub fn expire(&self, resource: &str) {
        self.version.fetch_add(1, Relaxed);
        let event = format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", failure(410, "Expired"));
        self.watches.lock().remove(resource).unwrap().send(event.into()).unwrap();
    }
}

async fn read(
    State(api): State<Arc<Api>>,
    Path(resource): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> Body {
    if query.contains_key("watch") {
        return api.watch(resource);
    }
    let number = |key, absent| query.get(key).map_or(absent, |text| text.parse().unwrap());
    api.page(&resource, number("continue", 0), number("limit", usize::MAX)).into()
}

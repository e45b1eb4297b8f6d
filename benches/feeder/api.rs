//! As much of an API server as berth reads: paged lists and watches. Only the objects that a
//! benchmark has stored can be written to.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, patch, post};
use axum::{Json, Router};
use futures::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::cluster::{Cluster, PodId, SHUFFLE};
use super::template::Phase;
use crate::figures::float;
use crate::harness::{is_gated, name_of};

pub struct Api {
    pub cluster: Cluster,
    /// Of the pod that is now in each place.
    generations: Vec<AtomicUsize>,
    replaced: AtomicUsize,
    version: AtomicUsize,
    /// By resource, as berth watches each once.
    watches: Mutex<HashMap<String, UnboundedSender<Bytes>>>,
    pub listed_pod_bytes: AtomicUsize,
    pub events: AtomicUsize,
    /// By name, each with whom to tell once it has no scheduling gate. They are in no list.
    stored: Mutex<HashMap<String, (Value, mpsc::Sender<()>)>>,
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
            events: AtomicUsize::new(0),
            stored: Mutex::default(),
        }
    }

    /// GameServers are not found, as on a cluster without Agones.
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/api/v1/{resource}", get(read))
            .route("/apis/berth.dev/v1alpha1/{resource}", get(read))
            .route("/api/v1/namespaces/{namespace}/events", post(take_event))
            .route("/api/v1/namespaces/{namespace}/{resource}/{name}", patch(write))
            .route("/api/v1/namespaces/{namespace}/{resource}/{name}/status", patch(write))
            .route(
                "/apis/berth.dev/v1alpha1/namespaces/{namespace}/{resource}/{name}/status",
                patch(write),
            )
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

    /// Runs `work` while pods are replaced, at one event every `period`. Also returns the events a
    /// second that were really sent.
    pub fn churning<T>(&self, period: Duration, work: impl FnOnce() -> T) -> (T, f64) {
        let (api, is_done) = (self, &AtomicBool::new(false));
        let churn = move || {
            let (start, mut due, mut sent) = (Instant::now(), Duration::ZERO, 0);
            // The limit ends the thread if `work` panics.
            while !is_done.load(Relaxed) && due < Duration::from_mins(1) {
                for event in api.replace_a_pod() {
                    due += period;
                    thread::sleep(due.saturating_sub(start.elapsed()));
                    api.send(event);
                    sent += 1;
                }
            }
            float(sent) / start.elapsed().as_secs_f64()
        };
        thread::scope(|scope| {
            let churn = scope.spawn(churn);
            let result = work();
            assert!(!churn.is_finished(), "the events ended before the work");
            is_done.store(true, Relaxed);
            (result, churn.join().unwrap())
        })
    }

    fn announce(&self, resource: &str, kind: &str, object: &mut Value) {
        object["metadata"]["resourceVersion"] =
            (self.version.fetch_add(1, Relaxed) + 1).to_string().into();
        let event = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        self.watches.lock()[resource].send(event.into()).unwrap();
    }

    /// Returns a channel that gets a message when berth removes the object's gate.
    pub fn create(&self, resource: &str, mut object: Value) -> mpsc::Receiver<()> {
        let (name, (sender, released)) = (name_of(&object).to_owned(), mpsc::channel());
        object["metadata"]["uid"] = name.clone().into();
        object["metadata"]["creationTimestamp"] = jiff::Timestamp::now().to_string().into();
        let mut stored = self.stored.lock();
        self.announce(resource, "ADDED", &mut object);
        stored.insert(name, (object, sender));
        released
    }

    pub fn delete(&self, resource: &str, name: &str) {
        let mut stored = self.stored.lock();
        let (mut object, _) = stored.remove(name).unwrap();
        self.announce(resource, "DELETED", &mut object);
    }

    pub fn count_stored(&self, counts: impl Fn(&Value) -> bool) -> usize {
        self.stored.lock().values().filter(|(object, _)| counts(object)).count()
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

async fn take_event(State(api): State<Arc<Api>>, event: Bytes) -> Bytes {
    api.events.fetch_add(1, Relaxed);
    event
}

async fn write(
    State(api): State<Arc<Api>>,
    Path((_, resource, name)): Path<(String, String, String)>,
    Json(change): Json<Value>,
) -> Result<String, (StatusCode, String)> {
    let mut stored = api.stored.lock();
    let (object, released) =
        stored.get_mut(&name).ok_or_else(|| (StatusCode::FORBIDDEN, failure(403, "Forbidden")))?;
    json_patch::merge(object, &change);
    api.announce(&resource, "MODIFIED", object);
    if !is_gated(object) {
        released.send(()).ok();
    }
    Ok(object.to_string())
}

//! Runs the gate, and carries out what it decides.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Cluster, State, collection, describe, prepare};
use crate::gate::{Action, Change, Deed, Notice, Prepared};
use crate::model::{PodRef, Revision};
use crate::wire::write::{self, PodPatch};

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// An annotation or Event is tried this often, a second longer apart each time.
const TRIES: u32 = 5;

pub async fn run_gate(cluster: Arc<Cluster>, client: Client) {
    let mut writes = JoinSet::new();
    loop {
        let now = Timestamp::now();
        let (actions, next) = if cluster.may_decide().is_err() {
            (Vec::new(), None)
        } else {
            let State { policy, ledger, gate } = &mut *cluster.state.lock();
            let actions = gate.step(ledger, policy, now, writes.len());
            let next = gate.next_step(ledger, now, writes.len() + actions.len());
            (actions, next)
        };
        for action in actions {
            writes.spawn(
                Writer { cluster: cluster.clone(), client: client.clone() }.carry_out(action),
            );
        }
        let pause = next.map(|next| next.duration_since(now).try_into().unwrap_or(Duration::ZERO));
        tokio::select! {
            () = cluster.changed.notified() => {}
            () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            Some(done) = writes.join_next() => if done.is_err() { return },
        }
    }
}

struct Writer {
    cluster: Arc<Cluster>,
    client: Client,
}

enum Failed {
    /// The pod has changed or gone, and the watch will say how.
    Overtaken,
    Other(String),
}

#[derive(Deserialize)]
struct Written {
    metadata: WrittenVersion,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenVersion {
    resource_version: Revision,
}

impl Writer {
    async fn carry_out(self, Action { pod, deed }: Action) {
        match deed {
            Deed::Change(revision, change) => {
                let written = self.change(&pod, revision, &change).await;
                let written = written.map_err(|failed| self.report(&pod, &failed)).ok();
                self.cluster.state.lock().gate.changed(&pod.uid, written, Timestamp::now());
            }
            Deed::Annotate(pairs) => {
                let patch = write::annotations(&pod, &pairs);
                self.persist(&pod, || self.patch(&pod, &patch)).await;
            }
            Deed::ReadSize(name) => {
                let outcome =
                    timeout(WRITE_TIMEOUT, prepare::read_size(&self.client, &pod, &name)).await;
                self.prepared(
                    &pod,
                    outcome.unwrap_or_else(|late| Prepared::NotYet(late.to_string())),
                );
            }
            Deed::Create(resources) => {
                let outcome =
                    timeout(WRITE_TIMEOUT, prepare::create_all(&self.client, &pod, resources))
                        .await;
                self.prepared(
                    &pod,
                    outcome.unwrap_or_else(|late| Prepared::NotCreated(late.to_string())),
                );
            }
            Deed::CountFinished(gang) => {
                let count =
                    timeout(WRITE_TIMEOUT, prepare::count_finished(&self.client, &pod, &gang));
                let count = count.await.unwrap_or_else(|late| Err(late.to_string()));
                let count = count.map_err(|cause| self.report(&pod, &Failed::Other(cause))).ok();
                self.cluster.state.lock().gate.counted(&pod.uid, count, Timestamp::now());
            }
            Deed::Tell(notice) => self.tell(&pod, &notice).await,
            Deed::Evict(notice) => {
                let (pods, body) =
                    (collection(&pod.namespace, "pods"), write::eviction(&pod).to_string());
                let request = pods.create_subresource(
                    "eviction",
                    &pod.name,
                    &PostParams::default(),
                    body.into(),
                );
                let evicted = async { self.client.request_text(request.ok()?).await.ok() };
                if let Ok(Some(_)) = timeout(WRITE_TIMEOUT, evicted).await {
                    self.tell(&pod, &notice).await;
                } else {
                    tracing::info!(
                        namespace = &*pod.namespace,
                        pod = &*pod.name,
                        "eviction refused"
                    );
                    self.cluster.state.lock().gate.eviction_refused(&pod.uid, Timestamp::now());
                }
            }
        }
    }

    async fn tell(&self, pod: &PodRef, notice: &Notice) {
        let (namespace, reason) = (&*pod.namespace, notice.reason());
        tracing::info!(namespace, pod = &*pod.name, reason, detail = notice.to_string(), "event");
        if matches!(notice, Notice::BoundElsewhere { .. }) {
            self.cluster.metrics.bound_elsewhere.inc();
        }
        let event = write::event(pod, notice, Timestamp::now());
        self.persist(pod, || self.create(pod, "events", &event)).await;
    }

    async fn change(
        &self,
        pod: &PodRef,
        mut revision: Revision,
        change: &Change,
    ) -> Result<Revision, Failed> {
        for mut patch in write::patches(change) {
            patch.body["metadata"]["resourceVersion"] = revision.to_string().into();
            revision = self.patch(pod, &patch).await?;
        }
        if let Change::Ungate(ungate) = change {
            tracing::debug!(namespace = &*pod.namespace, pod = &*pod.name, how = %ungate.release, "released");
            self.cluster.metrics.released(ungate);
        }
        Ok(revision)
    }

    async fn persist<F: Future<Output = Result<Revision, Failed>>>(
        &self,
        pod: &PodRef,
        write: impl Fn() -> F,
    ) {
        for tries in 1..=TRIES {
            let Err(failed @ Failed::Other(_)) = write().await else { return };
            self.report(pod, &failed);
            tokio::time::sleep(Duration::from_secs(tries.into())).await;
        }
    }

    fn prepared(&self, pod: &PodRef, outcome: Prepared) {
        self.cluster.state.lock().gate.prepared(&pod.uid, outcome, Timestamp::now());
    }

    fn report(&self, pod: &PodRef, failed: &Failed) {
        if let Failed::Other(cause) = failed {
            tracing::warn!(namespace = &*pod.namespace, pod = &*pod.name, cause, "a write failed");
            self.cluster.metrics.write_errors.inc();
        }
    }

    async fn patch(&self, pod: &PodRef, patch: &PodPatch) -> Result<Revision, Failed> {
        let options = PatchParams { field_manager: Some("berth".into()), ..PatchParams::default() };
        let (pods, body) = (collection(&pod.namespace, "pods"), Patch::Merge(&patch.body));
        self.send(if patch.to_status {
            pods.patch_subresource("status", &pod.name, &options, &body)
        } else {
            pods.patch(&pod.name, &options, &body)
        })
        .await
    }

    async fn create(&self, pod: &PodRef, plural: &str, object: &Value) -> Result<Revision, Failed> {
        self.send(
            collection(&pod.namespace, plural)
                .create(&PostParams::default(), object.to_string().into()),
        )
        .await
    }

    async fn send(
        &self,
        request: Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Revision, Failed> {
        let request = request.map_err(|error| Failed::Other(error.to_string()))?;
        match timeout(WRITE_TIMEOUT, self.client.request::<Written>(request)).await {
            Ok(Ok(written)) => Ok(written.metadata.resource_version),
            Ok(Err(kube::Error::Api(status))) if is_overtaken(&status) => Err(Failed::Overtaken),
            Ok(Err(error)) => Err(Failed::Other(describe(&error))),
            Err(elapsed) => Err(Failed::Other(elapsed.to_string())),
        }
    }
}

fn is_overtaken(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    matches!(status.code, 404 | 409)
        || causes
            .any(|cause| cause.field == "metadata.uid" || cause.reason == "NamespaceTerminating")
}

//! Our copy of the cluster, and the traffic with the API server that keeps it true.

mod resource;
mod snapshot;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::Mutex;

use crate::admit::{self, Admitted, Context, Denial, Via};
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::model::object::{NamespaceObject, PodObject};
use crate::model::{Labels, Namespace};
use crate::policy::Policy;
use resource::Slim;
pub use snapshot::load_snapshot;

/// Half of the shortest webhook timeout that we ship.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub policy: Policy,
    pub via: Via,
    /// Check and claim under this one lock; never await, log or serialise while holding it.
    pub ledger: Mutex<Ledger>,
    pub metrics: Metrics,
    /// `None` for a snapshot.
    client: Option<Client>,
    listed: AtomicBool,
}

/// A passing fault, as opposed to a denial.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what} from the API server: {cause}")]
pub struct LookupFailed {
    what: String,
    cause: String,
}

impl Cluster {
    pub fn fixed(policy: Policy, via: Via, ledger: Ledger) -> Self {
        let ledger = Mutex::new(ledger);
        Self { policy, via, ledger, metrics: Metrics::default(), client: None, listed: true.into() }
    }

    pub fn live(policy: Policy, via: Via, client: Client) -> Self {
        Self {
            client: Some(client),
            listed: false.into(),
            ..Self::fixed(policy, via, Ledger::default())
        }
    }

    /// Whether the first lists are in.
    pub fn is_ready(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }

    /// Keeps the ledger true. Returns only if a task has panicked.
    pub async fn run(self: Arc<Self>) {
        let mut tasks = tokio::task::JoinSet::new();
        if let Some(client) = self.client.clone() {
            tasks.spawn(watch::follow_all(self.clone(), client));
        }
        tasks.spawn(self.expire_holds());
        tasks.join_next().await;
    }

    async fn expire_holds(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let expired = self.ledger.lock().expire(Timestamp::now());
            if expired > 0 {
                tracing::warn!(expired, "holds expired without a binding or a failure");
                self.metrics.expired_holds.inc_by(expired as u64);
            }
        }
    }

    pub async fn admit(
        &self,
        pod: &PodObject,
        namespace: &Namespace,
    ) -> Result<Result<Admitted, Denial>, LookupFailed> {
        let namespace_labels = &self.namespace_labels(namespace).await?;
        let (policy, ledger) = (&self.policy, &self.ledger.lock());
        Ok(admit::admit(
            pod,
            &Context { policy, via: self.via, ledger, namespace, namespace_labels },
        ))
    }

    /// A pod can follow its namespace more quickly than our watch does.
    async fn namespace_labels(&self, name: &Namespace) -> Result<Labels, LookupFailed> {
        if !self.policy.reads_namespace_labels() {
            return Ok(Labels::new());
        }
        if let Some(labels) = self.ledger.lock().namespace_labels(name) {
            return Ok(labels.clone());
        }
        let Some(client) = self.client.clone() else {
            return Ok([("kubernetes.io/metadata.name".into(), (**name).into())].into());
        };
        let found = look_up::<NamespaceObject>(Api::all(client), name).await?;
        Ok(found.map(|namespace| namespace.metadata.labels).unwrap_or_default())
    }
}

async fn look_up<T: resource::Listed>(
    api: Api<Slim<T>>,
    name: &str,
) -> Result<Option<T>, LookupFailed> {
    let failed = |cause: String| LookupFailed { what: format!("{} {name}", T::PLURAL), cause };
    match tokio::time::timeout(LOOKUP_TIMEOUT, api.get_opt(name)).await {
        Ok(Ok(found)) => Ok(found.map(|slim| slim.object)),
        Ok(Err(error)) => Err(failed(describe(&error))),
        Err(elapsed) => Err(failed(elapsed.to_string())),
    }
}

/// The API server's own sentence, or else the root cause.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last();
    root.unwrap_or(error).to_string()
}

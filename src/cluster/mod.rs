//! Our copy of the cluster, and the traffic with the API server that keeps it true.

mod resource;
mod snapshot;
mod watch;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::admit::{self, Admitted, Context, Denial, Via};
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::model::object::{GameServerObject, NamespaceObject, PodObject};
use crate::model::{GameServer, Labels, Namespace};
use crate::policy::Policy;
use resource::Slim;
pub use snapshot::load_snapshot;

/// Half of the shortest webhook timeout that we ship.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub policy: Policy,
    pub via: Via,
    /// Check and claim under this one lock; never await, log or serialise while holding it.
    pub state: Mutex<State>,
    /// Tells the gate that the state has changed.
    pub changed: Notify,
    pub metrics: Metrics,
    /// `None` for a snapshot.
    client: Option<Client>,
    listed: SetOnce<()>,
}

pub struct State {
    pub ledger: Ledger,
    pub gate: Gate,
}

/// A passing fault, as opposed to a denial.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what} from the API server: {cause}")]
pub struct LookupFailed {
    what: String,
    cause: String,
}

impl Cluster {
    fn new(policy: Policy, via: Via, ledger: Ledger, client: Option<Client>) -> Self {
        Self {
            policy,
            via,
            state: Mutex::new(State { ledger, gate: Gate::default() }),
            changed: Notify::new(),
            metrics: Metrics::default(),
            listed: SetOnce::new_with(client.is_none().then_some(())),
            client,
        }
    }

    pub fn fixed(policy: Policy, via: Via, ledger: Ledger) -> Self {
        Self::new(policy, via, ledger, None)
    }

    pub fn live(policy: Policy, via: Via, client: Client) -> Self {
        Self::new(policy, via, Ledger::default(), Some(client))
    }

    /// Whether the first lists are in.
    pub fn is_ready(&self) -> bool {
        self.listed.initialized()
    }

    /// Keeps the ledger true and runs the gate. Returns only if a task has panicked.
    pub async fn run(self: Arc<Self>) {
        let mut tasks = tokio::task::JoinSet::new();
        if let Some(client) = self.client.clone() {
            tasks.spawn(watch::follow_all(self.clone(), client.clone()));
            tasks.spawn(writer::run_gate(self.clone(), client));
        }
        tasks.spawn(self.expire());
        tasks.join_next().await;
    }

    fn change(&self, change: impl FnOnce(&mut Ledger, Timestamp)) {
        change(&mut self.state.lock().ledger, Timestamp::now());
        self.changed.notify_one();
    }

    async fn expire(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let mut expired = 0;
            self.change(|ledger, now| {
                expired = ledger.expire(now);
                // A snapshot has no gate to take these.
                if self.client.is_none() {
                    ledger.take_changed();
                }
            });
            self.state.lock().gate.expire(Timestamp::now());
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
        // A denial would put the GameServer in Error, which is worse than one pod unspread.
        let (game_server, fault) = match self.game_server(pod, namespace).await {
            Ok(found) => (found, None),
            Err(fault) => {
                (None, Some(format!("the pod does not get its Fleet's strategy: {fault}")))
            }
        };
        let state = self.state.lock();
        let context = Context {
            policy: &self.policy,
            via: self.via,
            ledger: &state.ledger,
            namespace,
            namespace_labels,
            game_server: game_server.as_ref(),
        };
        Ok(admit::admit(pod, &context).map(|mut admitted| {
            admitted.warnings.extend(fault);
            admitted
        }))
    }

    /// A GameServer exists before its pod, but our watch may not have seen it yet.
    async fn game_server(
        &self,
        pod: &PodObject,
        namespace: &Namespace,
    ) -> Result<Option<GameServer>, LookupFailed> {
        let Some(owner) = pod.metadata.game_server() else { return Ok(None) };
        let known = self.state.lock().ledger.game_server(&owner.uid).cloned();
        let Some(client) = self.client.clone().filter(|_| known.is_none()) else {
            return Ok(known);
        };
        let found =
            look_up::<GameServerObject>(Api::namespaced_with(client, namespace, &()), &owner.name)
                .await?;
        Ok(found.map(GameServer::from))
    }

    /// A pod can follow its namespace more quickly than our watch does.
    async fn namespace_labels(&self, name: &Namespace) -> Result<Labels, LookupFailed> {
        if !self.policy.reads_namespace_labels() {
            return Ok(Labels::new());
        }
        if let Some(labels) = self.state.lock().ledger.namespace_labels(name) {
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

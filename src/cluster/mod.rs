//! Our copy of the cluster, and the traffic with the API server that keeps it true.

mod admission;
mod pages;
mod prepare;
pub mod release;
mod reservations;
mod resource;
mod snapshot;
mod watch;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::admit::Via;
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::policy::Policy;
pub use admission::LookupFailed;
pub use snapshot::load_snapshot;

pub struct Cluster {
    pub via: Via,
    /// Check and claim under this one lock; never await, log or serialise while holding it.
    pub state: Mutex<State>,
    /// Tells the gate that the state has changed.
    pub changed: Notify,
    pub metrics: Metrics,
    /// `None` for a snapshot.
    client: Option<Client>,
    listed: SetOnce<()>,
    reservations_listed: SetOnce<()>,
    relist_pods: Notify,
}

pub struct State {
    pub policy: Policy,
    pub ledger: Ledger,
    pub gate: Gate,
}

impl Cluster {
    fn new(policy: Policy, via: Via, mut ledger: Ledger, client: Option<Client>) -> Self {
        let mut gate = Gate::default();
        gate.catch_up(&mut ledger, &policy, Timestamp::now());
        Self {
            via,
            state: Mutex::new(State { policy, ledger, gate }),
            reservations_listed: SetOnce::new(),
            relist_pods: Notify::new(),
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
            tasks.spawn(reservations::follow(self.clone(), client.clone()));
            tasks.spawn(writer::run_gate(self.clone(), client));
        }
        tasks.spawn(self.expire());
        tasks.join_next().await;
    }

    pub fn reload(&self, policy: Policy) {
        self.change(|state, _| {
            if self.client.is_some() && policy.reads_more_than(&state.policy) {
                // No quota is granted from now until the list is in.
                state.ledger.want_pod_list();
                self.relist_pods.notify_one();
            }
            state.policy = policy;
            state.ledger.mark_all_changed();
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Timestamp) -> T) -> T {
        let result = change(&mut self.state.lock(), Timestamp::now());
        self.changed.notify_one();
        result
    }

    async fn expire(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let expired = self.change(|State { policy, ledger, gate }, now| {
                // Nothing else takes in the changes to a snapshot.
                if self.client.is_none() {
                    gate.catch_up(ledger, policy, now);
                }
                gate.expire(now);
                ledger.expire(now)
            });
            if expired > 0 {
                tracing::warn!(expired, "holds expired without a binding or a failure");
                self.metrics.expired_holds.inc_by(expired as u64);
            }
        }
    }
}

/// The API server's own sentence, or else the root cause.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last();
    root.unwrap_or(error).to_string()
}

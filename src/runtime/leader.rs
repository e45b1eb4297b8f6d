//! What a replica does while it leads and while it stands by, and the passage between the two.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Client, Error};
use serde_json::json;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::api::pod_api;
use super::fence::{LeaderFence, LeaseValidity};
use super::lease::{Candidate, Election};
use super::pages::pages;
use super::{Clients, Cluster, NotReady, describe, forward, install, reservations};
use crate::engine::{Engine, Input};
use crate::model::PodName;
use crate::model::object::PodObject;

/// How long a leader waits for its writes in flight, and then for giving up the Lease.
const HANDOVER: Duration = Duration::from_secs(3);

/// A new leader resigns if its lists return nothing for this many Lease durations.
const LIST_TIMEOUT_LEASES: u32 = 2;

/// How often a new leader looks whether its engine has rebuilt the holds.
const REBUILD_POLL: Duration = Duration::from_millis(5);

/// This replica's part in the election.
pub(super) struct Leadership {
    /// `None` if this is the only replica.
    pub candidate: Option<Candidate>,
    pub fence: Arc<LeaderFence>,
    pub forward: forward::Leader,
    /// Whether a new leader has caught up with the pods, and listed the Reservations.
    has_fresh_lists: AtomicBool,
    /// Whether the engine has worked out from them what the last leader had promised.
    has_rebuilt: AtomicBool,
}

impl Leadership {
    pub fn new(candidate: Option<Candidate>) -> Self {
        let (fence, is_alone) = (Arc::new(LeaderFence::default()), candidate.is_none());
        fence.set(if is_alone { LeaseValidity::Endless } else { LeaseValidity::None });
        Self {
            candidate,
            fence,
            forward: forward::Leader::default(),
            has_fresh_lists: false.into(),
            has_rebuilt: is_alone.into(),
        }
    }

    pub fn may_step(&self) -> bool {
        self.fence.holds() && self.has_fresh_lists.load(SeqCst)
    }

    pub fn may_answer_scheduler(&self) -> Result<(), NotReady> {
        if !self.fence.holds() {
            Err(NotReady::Following)
        } else if !self.has_rebuilt.load(SeqCst) {
            Err(NotReady::Listing)
        } else {
            Ok(())
        }
    }

    fn stop_deciding(&self) {
        self.has_fresh_lists.store(false, SeqCst);
        self.has_rebuilt.store(false, SeqCst);
    }
}

impl Cluster {
    /// Returns after [`Cluster::shut_down`], or if one of a leader's tasks has panicked.
    pub(super) async fn serve_terms(self: Arc<Self>, api: Clients, fenced: Client) {
        let Some(candidate) = self.leadership.candidate.clone() else {
            return tokio::select! {
                () = self.lead(&fenced, self.lists.reservations.clone()) => {}
                () = self.shutdown.wait() => {}
            };
        };
        let mut election = Election::new(&self, api.no_retry.clone(), &candidate);
        let (pod, period) = (candidate.pod.as_ref(), election.duration());
        // Wait one Lease after resigning, so that another replica can win.
        let mut pause = Duration::ZERO;
        loop {
            let follow_reservations = reservations::follow(
                self.clone(),
                api.retrying.clone(),
                self.lists.reservations.clone(),
            );
            let win = async {
                sleep(pause).await;
                self.lists.all.wait().await;
                election.win().await;
            };
            tokio::select! {
                () = follow_reservations => return,
                () = win => {}
                () = self.shutdown.wait() => return,
            }
            tracing::info!("elected");
            self.reset();
            let lead = async {
                self.catch_up(&fenced).await;
                self.lead(&fenced, Arc::default()).await;
            };
            // Whether no write of ours can still land.
            let is_drained = tokio::select! {
                () = lead => return,
                () = self.keep_label(&fenced, pod, period) => return,
                () = election.keep() => false,
                () = self.until_lists_stall(period * LIST_TIMEOUT_LEASES) => true,
                is_drained = self.drain() => is_drained,
            };
            self.leadership.fence.set(LeaseValidity::None);
            tracing::info!("no longer leading");
            let step_down = async {
                // A write that may yet land has to be waited out, so the Lease is left to expire.
                let resigned = if is_drained { election.resign().await } else { Ok(()) };
                resigned.and(label(&api.no_retry, pod, None).await)
            };
            if let Ok(Err(error)) = timeout(HANDOVER, step_down).await {
                tracing::warn!(cause = describe(&error), "cannot step down cleanly");
            }
            if self.shutdown.initialized() {
                return;
            }
            self.reset();
            pause = if is_drained { period } else { Duration::ZERO };
        }
    }

    /// What was decided or seen under another leader may be wrong by now.
    fn reset(&self) {
        let is_leader = self.leadership.fence.holds();
        self.engine.change(|engine, now| {
            self.leadership.stop_deciding();
            engine.apply(Input::Leading(is_leader), now);
        });
    }

    async fn lead(self: &Arc<Self>, client: &Client, reservations_listed: Arc<SetOnce<()>>) {
        // Planning blocks its task, and must hold up neither the engine nor the Lease.
        let mut duties = JoinSet::new();
        duties.spawn(reservations::follow(
            self.clone(),
            client.clone(),
            reservations_listed.clone(),
        ));
        if self.publishes_policy {
            duties.spawn(self.clone().publish_policy(client.clone()));
        }
        let start_deciding = async {
            self.lists.all.wait().await;
            reservations_listed.wait().await;
            while self.engine.read(|engine| engine.cache().is_listing_pods()) {
                self.lists.pods_ended.notified().await;
            }
            self.engine.change(|_, _| self.leadership.has_fresh_lists.store(true, SeqCst));
            while !self.engine.read(Engine::has_current_holds) {
                sleep(REBUILD_POLL).await;
            }
            // A shutdown may have begun meanwhile.
            self.leadership.has_rebuilt.store(self.leadership.has_fresh_lists.load(SeqCst), SeqCst);
            std::future::pending().await
        };
        tokio::select! {
            () = start_deciding => {}
            _ = duties.join_next() => {}
        }
    }

    /// Returns if a new leader's lists make no progress for `limit`.
    async fn until_lists_stall(&self, limit: Duration) {
        loop {
            let before = self.lists.objects.load(SeqCst);
            sleep(limit).await;
            if !self.leadership.has_fresh_lists.load(SeqCst)
                && self.lists.objects.load(SeqCst) == before
            {
                return tracing::warn!("the lists get nowhere, so this replica gives up the Lease");
            }
        }
    }

    /// Waits for a shutdown and stops writing. Returns whether every write in flight was answered.
    async fn drain(&self) -> bool {
        self.shutdown.wait().await;
        self.leadership.stop_deciding();
        let drained = timeout(HANDOVER, self.leadership.fence.drain_writes()).await;
        self.leadership.fence.set(LeaseValidity::None);
        drained.is_ok()
    }

    /// Moves the leader's label to this pod again and again, since a former leader's write may land late.
    async fn keep_label(&self, client: &Client, own: Option<&PodName>, period: Duration) {
        loop {
            let moved = move_label(client, own).await;
            if let Err(error) = &moved {
                tracing::warn!(cause = describe(error), "cannot move the leader's label; retrying");
                self.metrics.write_errors.inc();
            }
            sleep(if moved.is_ok() { period } else { period / 10 }).await;
        }
    }
}

pub async fn labelled_as_leader(client: &Client) -> kube::Result<Vec<PodName>> {
    let labelled = ListParams::default().labels(install::LEADER_LABEL);
    let pods = pages::<PodObject>(client, Some(&install::NAMESPACE.into()), labelled);
    pods.map_ok(|pod| (*pod.metadata.name).into()).try_collect().await
}

async fn move_label(client: &Client, own: Option<&PodName>) -> kube::Result<()> {
    let Some(own) = own else { return Ok(()) };
    let names = labelled_as_leader(client).await?;
    for other in names.iter().filter(|name| *name != own) {
        label(client, Some(other), None).await?;
    }
    if !names.contains(own) {
        label(client, Some(own), Some("true")).await?;
    }
    Ok(())
}

/// Sets the leader's label on the pod, or with no value removes it.
async fn label(client: &Client, pod: Option<&PodName>, value: Option<&str>) -> Result<(), Error> {
    let Some(pod) = pod else { return Ok(()) };
    let api = pod_api(client, install::NAMESPACE);
    let patch = Patch::Merge(json!({"metadata": {"labels": {install::LEADER_LABEL: value}}}));
    match api.patch(pod, &PatchParams::default(), &patch).await {
        Err(Error::Api(status)) if status.is_not_found() && value.is_none() => Ok(()),
        result => result.map(drop),
    }
}

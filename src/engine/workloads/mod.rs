//! Gangs and Spark applications, from their first pod to their admission.
//!
//! A workload is gathered, waits for quota for all of it, and then waits for nodes for all of it.
//! Its members stay gated until then. A gang's release is then tried as a dry run, and its first real
//! write commits it.

mod admission;
mod claim;
mod claims;
mod dry_run;
mod gang;
mod hold;
mod nodes;
mod partly_bound;
mod prepare;
mod quota;
mod reconcile;
mod recorded_quota;
mod regroup;
mod resume;
mod shared_assignment;
mod shared_limits;
mod state;
mod tenant;
mod tenant_claims;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use super::late_holds::Candidate;
use super::passing::{Passed, Passer};
use crate::cache::Waiter;
use crate::model::{
    AdmissionRecord, Assignment, IndexMap, IndexSet, Pod, PodUid, QueueOrder, Resources, WorkloadId,
};
use crate::quota::Entitlement;
use crate::workload::Request;
use crate::workload::placeholder::NodeConstraints;

pub use quota::RECHECK;

type Id = Arc<WorkloadId>;

#[derive(Clone, Default)]
struct Workload {
    driver: Option<PodUid>,
    /// Executors, or a gang's pods.
    members: IndexSet<PodUid>,
    state: WorkloadState,

    gathering: Option<Box<Gathering>>,
    /// What it was last admitted with. It is stored on its pods.
    admission: Option<Box<AdmissionRecord>>,

    /// For a gang's pods that admission put in no queue, the queue and user of one that it did.
    shared_assignment: Option<Box<Assignment>>,
    payer: Option<Box<Payer>>,
    /// Admitted pods that have to go in order, the next one last.
    in_waves: Vec<PodUid>,
    dry_run: Option<Box<dry_run::DryRun>>,
    /// Whether this leader has looked at what an earlier one left on its pods.
    is_resumed: bool,
    /// Until then it keeps the quota that it had under the last leader.
    restored_until: Option<Timestamp>,
}

/// The pod that is charged for other pods of its workload.
#[derive(Clone)]
struct Payer {
    pod: PodUid,
    others: Resources,
}

/// What is learned about a workload while it waits.
#[derive(Clone, Default)]
struct Gathering {
    driver: prepare::Preparation,
    finished: gang::Finished,
    passed: Passed,
    fit_if_empty: Option<FitIfEmpty>,
    lack: Option<Lack>,
    refusal: Option<dry_run::Refusal>,
    /// Since when a gang has been partly bound, or a driver unable to start.
    stuck_since: Option<Timestamp>,
}

/// Whether a request would fit the nodes if they were empty.
#[derive(Clone, Copy)]
struct FitIfEmpty {
    fits: bool,
    /// The answer holds while [`Workloads::node_edits`] has this value.
    node_edits: u64,
}

/// A workload that waits because it would take capacity which Reservations will need.
#[derive(Clone)]
struct KeptOut {
    first: PodUid,
    /// The requests of those of its pods that berth could not evict in time.
    lasting: Resources,
}

/// What is known of a request that has found no room.
#[derive(Clone, Copy)]
pub struct Lack {
    pub since: Timestamp,
    /// The entitlement with which it was last tried on the nodes.
    pub entitlement: Entitlement,
    /// Whether another tenant was under one of its limits then.
    shares_a_limit: bool,
    /// Whether it would fit the nodes if they were empty.
    fits_if_empty: bool,
    /// Its pods' selectors and tolerations. `None` if no new node could help it.
    pub node_constraints: Option<NodeConstraints>,
}

#[derive(Clone, Default)]
enum WorkloadState {
    /// It asks for nothing as a whole: it is incomplete, or was admitted.
    #[default]
    Idle,
    Queued(Box<Request>, WaitReason),
}

#[derive(Clone, PartialEq)]
enum WaitReason {
    Quota(quota::QuotaWait),
    /// It has its quota, and has not been tried on the nodes since.
    Turn,
    Nodes,
    /// It has no order for more nodes, and has given its quota back: it would not fit even empty
    /// nodes, or other tenants share its limit.
    NodesWithoutQuota,
    /// It would take capacity that a Reservation will need, and could not be evicted in time.
    Bookings,
}

impl Workload {
    fn queued(&self) -> Option<(&Request, &WaitReason)> {
        match &self.state {
            WorkloadState::Queued(request, wait) => Some((request, wait)),
            WorkloadState::Idle => None,
        }
    }

    fn request(&self) -> Option<&Request> {
        self.queued().map(|(request, _)| request)
    }

    /// Whether it has been tried on the nodes, and found no room.
    fn has_been_tried(&self) -> bool {
        self.gathering.as_ref().is_some_and(|gathering| gathering.lack.is_some())
    }

    fn is_empty(&self) -> bool {
        self.driver.is_none() && self.members.is_empty()
    }
}

#[derive(Clone, Default)]
pub struct Workloads {
    all: IndexMap<Id, Workload>,
    changed: IndexSet<Id>,
    quota_lines: quota::Lines,
    claims: claims::Claims,
    /// The workloads that lack only nodes, oldest first.
    short_of_nodes: BTreeMap<QueueOrder, Id>,
    kept_out: IndexMap<Id, KeptOut>,
    /// The first pods of the rest of started gangs that need no quota, until they have been tried.
    started_and_untried: BTreeSet<QueueOrder>,
    /// How often a node has been added, deleted or edited.
    node_edits: u64,
    /// For `berth explain`, a gang is given no time to gather.
    skips_gathering: bool,
    /// In a simulation, the workloads for which the API server is refusing the leader a request.
    refused: IndexSet<Id>,
    pub is_draining: bool,
}

impl Workloads {
    pub fn mark_changed(&mut self, id: &Id) {
        if self.all.contains_key(id) {
            self.changed.insert(id.clone());
        }
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.all.keys().cloned());
    }

    /// When a workload that has come to have room next gets its turn.
    pub fn next_turn(&self, now: Timestamp) -> Option<Timestamp> {
        self.claims.next_turn(now)
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
            && self.quota_lines.is_empty()
            && self.claims.len() == 0
            && self.short_of_nodes.is_empty()
            && self.kept_out.is_empty()
    }

    pub fn skip_gathering(&mut self) {
        self.skips_gathering = true;
    }

    pub fn expect_refusal(&mut self, id: &Id) {
        self.refused.insert(id.clone());
        self.mark_changed(id);
    }

    pub fn members(&self, id: &Id) -> impl Iterator<Item = &PodUid> {
        self.all.get(id).into_iter().flat_map(|workload| &workload.members)
    }

    /// The workloads that lack only nodes, oldest first.
    pub fn lacking_nodes(&self) -> impl Iterator<Item = (&Id, &Request, Lack)> {
        self.short_of_nodes.values().filter_map(|id| {
            let workload = self.all.get(id)?;
            Some((id, workload.request()?, workload.gathering.as_ref()?.lack?))
        })
    }

    /// The first pods of the workloads that could preempt: those that lack only nodes, and each
    /// user's next one that lacks quota.
    pub fn possible_claimants(&self) -> impl Iterator<Item = &QueueOrder> {
        let could_fit = self.lacking_nodes().filter(|(.., lack)| lack.fits_if_empty);
        could_fit.map(|(_, request, _)| &request.order).chain(self.quota_lines.firsts_of_payers())
    }

    /// How many executors the application was admitted with.
    pub fn minimum_executors(&self, id: &Id) -> usize {
        let workload = self.all.get(id).filter(|workload| workload.driver.is_some());
        workload
            .and_then(|workload| workload.admission.as_ref())
            .map_or(0, |record| record.count as usize)
    }

    pub fn is_in_dry_run(&self, id: &Id) -> bool {
        self.all.get(id).is_some_and(|workload| workload.dry_run.is_some())
    }

    pub fn is_queued(&self, id: &Id) -> bool {
        self.request_of(id).is_some()
    }

    /// Whether the workload is queued, and has its quota.
    pub fn has_quota(&self, id: &Id) -> bool {
        matches!(self.wait_of(id), Some(WaitReason::Turn | WaitReason::Nodes))
    }

    /// Whether enough younger work has passed the workload to earn it a hold.
    pub fn is_starved(&self, id: &Id) -> bool {
        let gathering = self.all.get(id).and_then(|workload| workload.gathering.as_ref());
        gathering.is_some_and(|gathering| gathering.passed.is_enough())
    }

    fn wait_of(&self, id: &Id) -> Option<&WaitReason> {
        self.all.get(id)?.queued().map(|(_, wait)| wait)
    }

    fn request_of(&self, id: &Id) -> Option<&Request> {
        self.all.get(id)?.request()
    }

    fn gathering_mut(&mut self, id: &Id) -> Option<&mut Gathering> {
        self.all.get_mut(id)?.gathering.as_deref_mut()
    }

    /// Whether the pod's workload has been tried on the nodes, and still waits.
    pub fn has_been_tried(&self, pod: &Pod) -> bool {
        let workload = self.of(pod).filter(|workload| workload.request().is_some());
        workload.is_some_and(Workload::has_been_tried)
    }

    fn of(&self, pod: &Pod) -> Option<&Workload> {
        self.all.get(pod.workload_id()?)
    }

    /// Returns whether a workload has earned a hold by being passed.
    pub fn note_passing(&mut self, passer: &Passer<'_>) -> bool {
        let mut has_earned = false;
        for claim in self.claims.owning().filter(|claim| claim.own.contains(passer.node)) {
            let Some(workload) = self.all.get_mut(&claim.id) else { continue };
            has_earned |=
                workload.request().is_some_and(|request| passer.is_younger_than(&request.order))
                    && workload.gathering.as_mut().is_some_and(|gathering| {
                        gathering.passed.add(passer, &claim.total(), Passed::default())
                    });
        }
        has_earned
    }

    /// The waiting workloads that have nodes of their own, whether or not they have earned a hold.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.claims.owning().filter_map(|claim| {
            let workload = self.all.get(&claim.id)?;
            let (pod, count) = claim.need()?;
            Some(Candidate {
                waiter: Waiter::Workload(claim.id.clone()),
                order: &workload.request()?.order,
                is_starved: self.is_starved(&claim.id),
                nodes: &claim.own,
                pod,
                count,
                topology_key: claim.topology_key.as_ref(),
            })
        })
    }

    /// What the pod is charged beyond its own requests.
    pub fn cost_of_others(&self, pod: &Pod) -> Option<&Resources> {
        let payer = self.of(pod)?.payer.as_deref()?;
        (payer.pod == pod.id.uid).then_some(&payer.others)
    }
}

impl Engine {
    pub(super) fn awaits_workload(&self, uid: &PodUid) -> bool {
        self.gated(uid).is_some_and(|gated| gated.awaits_workload)
    }

    /// Ends the pod's wait for its workload, so that it is decided like any other pod.
    fn stop_awaiting(&mut self, uid: &PodUid, now: Timestamp) {
        if let Some(gated) = self.gated_mut(uid) {
            gated.awaits_workload = false;
            self.account(uid, now);
            self.activate(uid);
        }
    }

    fn queued_workload_of(&self, uid: &PodUid) -> Option<(&Request, &WaitReason)> {
        self.workloads.of(self.cache.pod(uid).filter(|_| self.awaits_workload(uid))?)?.queued()
    }

    pub(super) fn request_led_by(&self, uid: &PodUid) -> Option<&Request> {
        let (request, _) = self.queued_workload_of(uid)?;
        (request.first() == uid).then_some(request)
    }

    /// The pods of this pod's gang, or the executors of its application.
    pub fn members_beside(&self, pod: &Pod) -> impl Iterator<Item = &Pod> {
        let members = self.workloads.of(pod).into_iter().flat_map(|workload| &workload.members);
        members.filter_map(|uid| self.cache.pod(uid))
    }

    /// The pod that requests quota for this pod's queued workload, and gets its Events.
    pub fn first_of_workload(&self, uid: &PodUid) -> Option<&PodUid> {
        self.queued_workload_of(uid).map(|(request, _)| request.first())
    }
}

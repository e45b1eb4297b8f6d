//! Gangs and Spark applications, from their first pod to their admission.
//!
//! A workload is gathered, waits for quota for all of it, and then waits for nodes for all of it.
//! Its members stay gated until then. A gang's release is then tried as a dry run, and its first real
//! write commits it.

mod claims;
mod dry_run;
mod gang;
mod hold;
mod nodes;
mod partly_bound;
mod prepare;
mod quota;
mod resume;
mod state;
mod waves;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use super::late_holds::{Candidate, Passed};
use super::queue::{Task, Timer};
use crate::cache::{NodeId, Waiter};
use crate::model::{
    AdmissionRecord, IndexMap, IndexSet, MemberRole, Pod, PodUid, QueueOrder, Resources,
    WorkloadId, keys,
};
use crate::quota::{Entitlement, Stage};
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
    /// What was learned about it before its admission.
    gathering: Option<Box<Gathering>>,
    /// What it was last admitted with. It is stored on its pods.
    admission: Option<Box<AdmissionRecord>>,
    /// The pod that is charged for others, and for how much.
    payer: Option<Box<(PodUid, Resources)>>,
    /// Admitted pods that have to go in order, the next one last.
    in_waves: Vec<PodUid>,
    dry_run: Option<Box<dry_run::DryRun>>,
    /// Whether this leader has looked for a release that an earlier one left unfinished.
    is_resumed: bool,
}

#[derive(Clone, Default)]
struct Gathering {
    driver: prepare::Preparation,
    finished: gang::Finished,
    passed: Passed,
    /// Whether its request would fit the nodes if they were empty, and at which count of their edits.
    fits_if_empty: Option<(bool, u64)>,
    lack: Option<Lack>,
    refusal: Option<dry_run::Refusal>,
    /// Since when a gang has been partly bound, or a driver unable to start.
    stuck_since: Option<Timestamp>,
}

/// What is known of a request that has found no room.
#[derive(Clone, Copy)]
pub struct Lack {
    pub since: Timestamp,
    /// As it was for its last trial.
    pub entitlement: Entitlement,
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
    /// It would not fit the nodes if they were empty, and has no order for more. So it has given its quota back.
    NewNodes,
    /// Its pods would last, and take what a Reservation will need.
    Bookings,
}

impl Workload {
    fn request(&self) -> Option<(&Request, &WaitReason)> {
        if let WorkloadState::Queued(request, wait) = &self.state {
            Some((request, wait))
        } else {
            None
        }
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
    /// Those that only lack nodes, oldest first.
    short_of_nodes: BTreeMap<QueueOrder, Id>,
    /// Those that wait for bookings, with what their pods that last request.
    kept_out: IndexMap<Id, (PodUid, Resources)>,
    node_edits: u64,
    /// In a simulation, a gang is given no time to gather.
    skips_gathering: bool,
    skips_dry_runs: bool,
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

    pub fn members(&self, id: &Id) -> impl Iterator<Item = &PodUid> {
        self.all.get(id).into_iter().flat_map(|workload| &workload.members)
    }

    /// Those that lack only nodes, oldest first.
    pub fn lacking_nodes(&self) -> impl Iterator<Item = (&Id, &Request, Lack)> {
        self.short_of_nodes.values().filter_map(|id| {
            let workload = self.all.get(id)?;
            Some((id, workload.request()?.0, workload.gathering.as_ref()?.lack?))
        })
    }

    /// The first pods of those that lack only nodes, and of each user's next one that lacks quota.
    pub fn possible_claimants(&self) -> impl Iterator<Item = &QueueOrder> {
        let with_quota = self.short_of_nodes.iter().filter(|(_, id)| self.has_quota(id));
        with_quota.map(|(order, _)| order).chain(self.quota_lines.firsts_of_payers())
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
        self.all.get(id).and_then(Workload::request).is_some()
    }

    /// Whether it waits, and has its quota.
    pub fn has_quota(&self, id: &Id) -> bool {
        let request = self.all.get(id).and_then(Workload::request);
        request.is_some_and(|(_, wait)| matches!(wait, WaitReason::Turn | WaitReason::Nodes))
    }

    /// Whether the pod's workload has been tried on the nodes, and still waits.
    pub fn has_been_tried(&self, pod: &Pod) -> bool {
        let workload = self.of(pod).filter(|workload| workload.request().is_some());
        workload.is_some_and(|workload| {
            workload.gathering.as_ref().is_some_and(|own| own.lack.is_some())
        })
    }

    fn of(&self, pod: &Pod) -> Option<&Workload> {
        self.all.get(pod.workload_id()?)
    }

    /// A pod that takes `size` of the node has been bound. Returns whether a workload has earned a hold by it.
    pub fn note_passing(
        &mut self,
        (node, whole): (NodeId, &Resources),
        passer: &QueueOrder,
        size: u64,
    ) -> bool {
        let Some(claim) = self.claims.owner_of(node) else { return false };
        let workload = self.all.get_mut(&claim.id).filter(|workload| {
            workload.request().is_some_and(|(request, _)| request.order.age() < passer.age())
        });
        workload.and_then(|workload| workload.gathering.as_mut()).is_some_and(|gathering| {
            let had_earned = gathering.passed.is_enough();
            gathering.passed.add(size, claim.total().dominant_share(whole));
            !had_earned && gathering.passed.is_enough()
        })
    }

    /// The waiting workloads that have nodes of their own, whether or not they have earned a hold.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.claims.owning().filter_map(|claim| {
            let workload = self.all.get(&claim.id)?;
            Some(Candidate {
                waiter: Waiter::Workload(claim.id.clone()),
                order: &workload.request()?.0.order,
                is_starved: workload.gathering.as_ref()?.passed.is_enough(),
                nodes: &claim.own,
                need: claim.need()?,
                topology_key: claim.topology_key.as_ref(),
            })
        })
    }

    /// What the pod is charged beyond its own requests.
    pub fn cost_of_others(&self, pod: &Pod) -> Option<&Resources> {
        let (payer, cost) = self.of(pod)?.payer.as_deref()?;
        (*payer == pod.id.uid).then_some(cost)
    }
}

impl Engine {
    /// Whether the pod was admitted with its gang, or its application still holds room or quota for it. A gang's
    /// pods beyond its size were not.
    pub(super) fn is_admitted(&self, pod: &Pod, now: Timestamp) -> bool {
        let gated = self.pods.get(&pod.id.uid).and_then(|pod| pod.gated());
        let has_record =
            gated.is_none_or(|gated| gated.annotations.iter().any(|(key, _)| *key == keys::HELD));
        let is_in_gang = matches!(pod.workload_role(), Some(MemberRole::Gang(_)));
        let application =
            self.workloads.of(pod).filter(|own| own.driver.is_some() && own.request().is_none());
        is_in_gang && has_record
            || application
                .and_then(|own| own.admission.as_ref())
                .is_some_and(|record| record.until > now)
    }

    pub(super) fn join_workload(&mut self, uid: &PodUid) {
        let pod = self.cache.pod(uid).filter(|pod| !pod.is_terminating());
        let Some((pod, member)) = pod.and_then(|pod| Some((pod, pod.workload.as_ref()?))) else {
            return;
        };
        let workload = self.workloads.all.entry(member.id.clone()).or_default();
        if workload.admission.is_none() && !pod.is_gated() && member.role != MemberRole::Executor {
            workload.admission.clone_from(&member.admission);
        }
        if self.is_leader {
            self.workloads.changed.insert(member.id.clone());
        }
        let goes_alone = if member.role == MemberRole::Driver {
            // A second driver under one id is treated as a pod by itself.
            workload.driver.get_or_insert_with(|| uid.clone()) != uid
        } else {
            workload.members.insert(uid.clone());
            member.role == MemberRole::Executor
        };
        if goes_alone && let Some(gated) = self.pods.get_mut(uid).and_then(|pod| pod.gated_mut()) {
            gated.awaits_workload = false;
        }
    }

    pub(super) fn leave_workload(&mut self, id: &Id, uid: &PodUid) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        workload.members.swap_remove(uid);
        if workload.driver.take_if(|driver| driver == uid).is_some() {
            (workload.admission, workload.gathering) = (None, None);
        }
        if let Some(gathering) = &mut workload.gathering {
            // The pod may have left by finishing.
            gathering.finished = gang::Finished::Unknown;
        }
        if self.is_leader {
            self.workloads.changed.insert(id.clone());
        } else if workload.is_empty() {
            self.workloads.all.swap_remove(id);
        }
    }

    /// Brings one changed workload's request, hold and quota up to date.
    pub(super) fn reconcile_next_workload(&mut self, now: Timestamp) -> bool {
        let Some(id) = self.workloads.changed.pop() else { return false };
        self.reconcile_workload(id, now);
        true
    }

    /// For the pod that has just got quota for its workload, so that no later grant takes its nodes first.
    pub(super) fn place_workload_of(&mut self, first: &PodUid, now: Timestamp) -> Option<()> {
        let id = self.cache.pod(first)?.workload_id()?.clone();
        self.workloads.changed.swap_remove(&id);
        self.reconcile_workload(id.clone(), now);
        let (request, _) = self
            .workloads
            .all
            .get(&id)?
            .request()
            .filter(|(_, wait)| **wait == WaitReason::Turn)?;
        self.queue.deactivate(&id.namespace, request.order.clone(), Task::Workload(id.clone()));
        self.place_workload(&id, now);
        Some(())
    }

    fn reconcile_workload(&mut self, id: Id, now: Timestamp) {
        self.spend(0);
        self.counts.work +=
            self.workloads.all.get(&id).map_or(0, |workload| workload.members.len() as u64);
        self.resume_release(&id, now);
        let mut pods = self
            .workloads
            .all
            .get(&id)
            .into_iter()
            .flat_map(|one| one.driver.iter().chain(&one.members));
        if let Some(waiting) = pods.find(|uid| self.awaits_workload(uid)).cloned() {
            self.adopt_order(&id, waiting, now);
        }
        self.check_dry_run(&id, now);
        let gang = self.gang_request(&id, now);
        let request = self.driver_request(&id, now).or(gang);
        self.set_request(&id, request, now);
        self.update_hold(&id, now);
        self.go_on_with_waves(&id);
        self.end_promises(&id, now);
        self.follow_partly_bound(&id, now);
        self.finish_gang_eviction(&id, now);
        if self.workloads.all.get(&id).is_some_and(Workload::is_empty) {
            self.workloads.all.swap_remove(&id);
            self.queue.cancel(&Timer::Workload(id));
        }
    }

    /// An executor that waits for a node keeps its quota only while room is promised to its application.
    fn end_promises(&mut self, id: &Id, now: Timestamp) {
        let is_parked = |uid: &&PodUid| {
            self.pods.get(*uid).is_some_and(|pod| pod.parked_in.is_some() && pod.gated().is_some())
        };
        let keeps_too_much = |uid: &&PodUid| {
            self.quota.stage_of(uid) == Some(Stage::Charged)
                && self.cache.pod(uid).is_some_and(|pod| !self.has_promised_room(pod, now))
        };
        let stale: Vec<_> =
            self.workloads.members(id).filter(is_parked).filter(keeps_too_much).cloned().collect();
        for uid in stale {
            self.activate(&uid);
        }
    }

    pub(super) fn awaits_workload(&self, uid: &PodUid) -> bool {
        self.pods.get(uid).and_then(|pod| pod.gated()).is_some_and(|gated| gated.awaits_workload)
    }

    /// Lets the pod go on as any other.
    fn stop_awaiting(&mut self, uid: &PodUid, now: Timestamp) {
        if let Some(gated) = self.pods.get_mut(uid).and_then(|pod| pod.gated_mut()) {
            gated.awaits_workload = false;
            self.account(uid, now);
            self.activate(uid);
        }
    }

    fn queued_workload_of(&self, uid: &PodUid) -> Option<(&Request, &WaitReason)> {
        self.workloads.of(self.cache.pod(uid).filter(|_| self.awaits_workload(uid))?)?.request()
    }

    pub(super) fn request_led_by(&self, uid: &PodUid) -> Option<&Request> {
        Some(self.queued_workload_of(uid)?.0).filter(|request| request.first() == uid)
    }

    /// The pod that waits in the name of this one's whole workload, and is told why.
    pub fn first_of_workload(&self, uid: &PodUid) -> Option<&PodUid> {
        Some(self.queued_workload_of(uid)?.0.first())
    }
}

//! The quota of what waits for nodes, from one leader to the next.

use jiff::{SignedDuration, Timestamp};

use super::{Id, WaitReason};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::queue::Timer;
use crate::model::{Pod, PodUid, Resources, WaitRecord};
use crate::quota::{Entitlement, HeldQuota, Member, Stage};
use crate::workload::Request;

/// How long a new leader leaves a workload its quota without knowing a reason. Meanwhile it reads the
/// workload's size and volumes, and takes over its order for nodes.
const TAKEOVER: SignedDuration = SignedDuration::from_secs(10);

impl Engine {
    /// The quota that the workload has through this pod. A grant is recorded only once the workload
    /// has been tried on the nodes, since most start then.
    pub(in crate::engine) fn quota_to_record(
        &self,
        id: &Id,
        uid: &PodUid,
        stored: &WaitRecord,
    ) -> Option<Resources> {
        let member = self.quota.cache.member(uid).filter(|own| own.stage == Stage::Charged)?;
        match self.workloads.wait_of(id) {
            Some(WaitReason::Nodes | WaitReason::Bookings) => Some(Resources::clone(&member.cost)),
            _ => stored.quota.clone(),
        }
    }

    pub(in crate::engine) fn note_recorded_quota(&mut self, uid: &PodUid) {
        let record = self.cache.pod(uid).and_then(Pod::wait_record);
        if record.is_some_and(|record| record.quota.is_some() || record.has_hold)
            && self.policy.queues.is_some()
            && let Some(tracked) = self.pods.get(uid)
        {
            self.quota.recorded.insert(tracked.order.clone());
        }
    }

    /// Takes one step with the records of the last leader, and returns whether there was any. Every
    /// grant is restored before any pod is tried, since each pod's entitlement depends on all of them.
    pub(in crate::engine) fn restore_next_record(&mut self, now: Timestamp) -> bool {
        if let Some(order) = self.quota.recorded.pop_first() {
            self.restore_grant(order.uid(), now);
            self.quota.restored.insert(order);
        } else if let Some(order) = self.quota.restored.pop_first() {
            // One that had a hold and no quota needs the quota to be tried, and so to get its hold again.
            self.grant_if_it_fits(order.uid(), now);
            // Its claim and its hold have to be there before any other pod is decided.
            if self.quota.stage_of(order.uid()) == Some(Stage::Charged) {
                self.follow_grant(order.uid(), now);
            }
        } else {
            return false;
        }
        self.spend(0);
        true
    }

    /// Gives the pod or its workload the quota that it had, ahead of any line.
    fn restore_grant(&mut self, first: &PodUid, now: Timestamp) {
        let record = self.cache.pod(first).and_then(Pod::wait_record);
        if let Some((id, others)) = self.restorable_grant(first) {
            self.set_payer(&id, first, others, now);
            if let Some(workload) = self.workloads.all.get_mut(&id) {
                workload.restored_until = Some(later(now, TAKEOVER));
            }
            self.grant(first, now);
        } else if record.is_some_and(|record| record.quota.is_some()) {
            self.grant_if_it_fits(first, now);
        }
    }

    fn grant_if_it_fits(&mut self, uid: &PodUid, now: Timestamp) {
        if self.quota.stage_of(uid) == Some(Stage::Waiting) && !self.quota.is_short(uid) {
            self.grant(uid, now);
        }
    }

    /// The pod's workload, and what the pod was charged for the rest of that. The last leader may
    /// have given this quota to others before it could remove the record, so it has to fit still.
    fn restorable_grant(&self, first: &PodUid) -> Option<(Id, Resources)> {
        let pod = self.cache.pod(first).filter(|_| self.awaits_workload(first))?;
        let (id, quota) = (pod.workload_id()?, pod.wait_record()?.quota.as_ref()?);
        let payer = self.workloads.all.get(id)?.payer.as_deref();
        if payer.is_some_and(|payer| self.quota.stage_of(&payer.pod) == Some(Stage::Charged))
            || self.workloads.request_of(id).is_some_and(|request| request.first() != first)
        {
            return None;
        }
        let member =
            Member { cost: quota.clone().into(), ..self.quota.cache.member(first)?.clone() };
        // A Reservation holds quota only against later grants.
        let fits = !member.assignment().queue.is_recovery()
            && self.quota.cache.fits_queues(&member, Some(&HeldQuota::default()));
        fits.then(|| (id.clone(), quota.beyond(&pod.requests)))
    }

    /// Whether a workload with a restored grant gets only its claim from its first trial, since those
    /// that come before it have had no turn yet: queues that are owed room, or its own older workloads.
    pub(super) fn may_only_claim(&self, id: &Id, entitlement: Entitlement) -> bool {
        let restored = self.workloads.all.get(id).filter(|own| own.restored_until.is_some());
        restored.is_some_and(|own| !own.has_been_tried())
            && (entitlement == Entitlement::Borrower || self.is_behind_own_workload(id))
    }

    /// Whether it is not yet known if some workload with a restored grant has nodes. That lasts for
    /// [`TAKEOVER`] at most.
    pub(in crate::engine) fn has_untried_restored_grant(&self) -> bool {
        let all = self.workloads.all.values();
        let untried = all.filter(|own| own.restored_until.is_some() && !own.has_been_tried());
        untried
            .filter_map(|own| own.payer.as_ref())
            .any(|payer| !self.preemptions.has_plan(&payer.pod))
    }

    /// Takes a restored grant back, unless the same pod asks for the workload's quota in time.
    pub(super) fn check_restored_grant(
        &mut self,
        id: &Id,
        request: Option<&Request>,
        now: Timestamp,
    ) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        let Some((until, payer)) = workload.restored_until.zip(workload.payer.as_ref()) else {
            return;
        };
        let payer = payer.pod.clone();
        if request.map_or(until <= now, |request| *request.first() != payer) {
            self.take_back_quota(id, &payer, now);
        } else if until <= now {
            workload.restored_until = None;
        } else {
            self.queue.wake_at(until, Timer::Workload(id.clone()));
        }
    }
}

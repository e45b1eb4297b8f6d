//! Following a workload's pods, and bringing its request, hold and quota up to date with them.

use jiff::{SignedDuration, Timestamp};

use super::{Id, WaitReason, Workload, gang};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::queue::{Task, Timer};
use crate::model::{MemberRole, Pod, PodUid};
use crate::quota::Stage;

impl Engine {
    pub(in crate::engine) fn join_workload(&mut self, uid: &PodUid) {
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
        if goes_alone && let Some(gated) = self.gated_mut(uid) {
            gated.awaits_workload = false;
        }
    }

    pub(in crate::engine) fn leave_workload(&mut self, id: &Id, uid: &PodUid) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        workload.members.swap_remove(uid);
        if workload.driver.take_if(|driver| driver == uid).is_some() {
            workload.admission = None;
            workload.gathering = None;
            // An executor may have had its queue only from its driver.
            if self.policy.queues.is_some() {
                workload.members.iter().for_each(|uid| self.cache.changes.mark_pod(uid.clone()));
            }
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
    pub(in crate::engine) fn reconcile_next_workload(&mut self, now: Timestamp) -> bool {
        let Some(id) = self.workloads.changed.pop() else { return false };
        self.reconcile_workload(id, now);
        true
    }

    /// Places the workload that this pod has just got quota for, before a later grant can take its nodes.
    pub(in crate::engine) fn place_workload_of(&mut self, first: &PodUid, now: Timestamp) {
        let Some(id) = self.cache.pod(first).and_then(Pod::workload_id).cloned() else { return };
        self.workloads.changed.swap_remove(&id);
        self.reconcile_workload(id.clone(), now);
        if let Some((request, WaitReason::Turn)) =
            self.workloads.all.get(&id).and_then(Workload::queued)
        {
            self.queue.deactivate(&id.namespace, request.order.clone(), Task::Workload(id.clone()));
            self.place_workload(&id, now);
        }
    }

    fn reconcile_workload(&mut self, id: Id, now: Timestamp) {
        self.spend(0);
        self.counts.work +=
            self.workloads.all.get(&id).map_or(0, |workload| workload.members.len() as u64);
        self.share_assignment_in_gang(&id, now);
        self.resume(&id, now);
        let mut had_quota = self.check_dry_run(&id, now);
        had_quota |= self.regroup(&id, now);
        let workload = self.workloads.all.get(&id).into_iter();
        let pods = workload.flat_map(|one| one.driver.iter().chain(&one.members));
        let waiting = pods.filter(|uid| self.awaits_workload(uid));
        if let Some(first) =
            waiting.min_by_key(|uid| self.pods.get(*uid).map(|pod| &pod.order)).cloned()
        {
            self.adopt_order(&id, first, now);
        }
        let request = if self.workloads.refused.contains(&id) {
            None
        } else {
            let gang = self.gang_request(&id, now);
            self.driver_request(&id, now).or(gang)
        };
        self.check_restored_grant(&id, request.as_ref(), now);
        self.set_request(&id, request, now);
        if had_quota {
            self.grant_again(&id, now);
        }
        self.update_hold(&id, now);
        self.wake_next_in_waves(&id);
        self.recheck_parked_members(&id, now);
        self.follow_partly_bound(&id, now);
        self.finish_gang_eviction(&id, now);
        if self.workloads.all.get(&id).is_some_and(Workload::is_empty) {
            self.workloads.all.swap_remove(&id);
            self.queue.cancel(&Timer::Workload(id));
        }
    }

    /// An executor that waits for a node keeps its quota only while room is promised to its application.
    fn recheck_parked_members(&mut self, id: &Id, now: Timestamp) {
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

    /// Whether the workload has been stuck for `limit`, counting from the first call. If not, it is
    /// reconciled again when it will have been.
    pub(super) fn has_been_stuck_for(
        &mut self,
        id: &Id,
        limit: SignedDuration,
        now: Timestamp,
    ) -> bool {
        let Some(workload) = self.workloads.all.get_mut(id) else { return false };
        let since = workload.gathering.get_or_insert_default().stuck_since.get_or_insert(now);
        let due = later(*since, limit);
        if now < due {
            self.queue.wake_at(due, Timer::Workload(id.clone()));
        }
        due <= now
    }

    pub(super) fn set_stuck_since(&mut self, id: &Id, since: Option<Timestamp>) {
        if let Some(gathering) = self.workloads.gathering_mut(id) {
            gathering.stuck_since = since;
        }
    }
}

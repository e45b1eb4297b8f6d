//! Keeping the quota cache equal to the live pods, and granting quota as it appears.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::approval::Approvals;
use super::backoff::later;
use super::effect::EffectKind;
use super::queue::Timer;
use super::recovery::Recovery;
use super::workloads::RECHECK;
use crate::model::{
    Assignment, BadQuota, IndexMap, IndexSet, Namespace, Pod, PodUid, Quantity, QueueOrder,
    QueuePath, keys,
};
use crate::policy::Policy;
use crate::quota::{Affiliation, LimitUse, Member, QuotaCache, Shortfall, Stage};

/// How long past its grace period a pod that will not go still holds quota.
pub const STUCK_TERMINATING: SignedDuration = SignedDuration::from_mins(5);

/// What one turn at granting quota came to.
#[derive(PartialEq, Eq)]
pub enum Granted {
    Nothing,
    Something,
    WithinGuarantee,
}

#[derive(Clone, Default)]
pub struct QuotaState {
    pub cache: QuotaCache,
    pub approvals: Approvals,
    pub recovery: Recovery,
    /// Pods on which an earlier leader recorded quota or a hold, and whose records are yet to be looked at.
    pub recorded: BTreeSet<QueueOrder>,
    /// Those that have been, and are yet to be tried on the nodes.
    pub restored: BTreeSet<QueueOrder>,
    /// Pods that have begun to wait for quota, and have had no Event about it.
    pub unreported: IndexSet<PodUid>,
    /// How many of each namespace's pods were told at once, since the last [`super::Input::Expire`].
    pub prompt_reports: IndexMap<Namespace, u32>,
}

impl QuotaState {
    pub fn new(policy: &Policy) -> Self {
        let mut state = Self::default();
        state.reconfigure(policy);
        state
    }

    pub fn reconfigure(&mut self, policy: &Policy) {
        match &policy.queues {
            Some(queues) => self.cache.reconfigure(&queues.config),
            None => *self = Self::default(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.cache.may_grant()
            || self.cache.tree.has_guarantee_changed
            || self.recovery.has_work()
            || !(self.recorded.is_empty() && self.restored.is_empty())
            || !self.unreported.is_empty()
    }

    pub fn is_waiting(&self, uid: &PodUid) -> bool {
        self.cache.member(uid).is_some_and(|member| member.stage != Stage::Charged)
    }

    pub fn stage_of(&self, uid: &PodUid) -> Option<Stage> {
        self.cache.member(uid).map(|member| member.stage)
    }

    /// Undoes the charge of a workload's pod, with whatever it was charged for the other pods.
    pub fn clear_charge(&mut self, uid: &PodUid) {
        self.cache.set(uid, Stage::Idle, &Arc::default());
    }

    /// One pod's charge covers another's only if the same limits are on both.
    pub fn has_same_limits(&self, one: &PodUid, other: &PodUid) -> bool {
        let payer = |uid| {
            let assignment = self.cache.member(uid)?.assignment();
            Some((&assignment.queue, &assignment.user.name))
        };
        payer(one) == payer(other)
    }

    pub fn shortfall(&self, uid: &PodUid) -> Option<Shortfall> {
        self.cache.shortfall(self.cache.member(uid)?, None)
    }

    /// Whether the pod has no quota, and a limit would keep it from getting any.
    pub fn is_short(&self, uid: &PodUid) -> bool {
        self.is_waiting(uid) && self.shortfall(uid).is_some()
    }
}

impl Engine {
    /// The namespace's malformed quota annotation, if that keeps this pod waiting.
    pub(super) fn unreadable_limit(&self, pod: &Pod) -> Option<BadQuota> {
        let member =
            self.quota.cache.member(&pod.id.uid).filter(|member| member.stage != Stage::Charged)?;
        let fault = self.cache.objects().namespace(&pod.id.namespace)?.unreadable_limit()?;
        self.quota
            .cache
            .tree
            .takes_namespace_quota(&member.assignment().queue)
            .then(|| fault.clone())
    }

    /// `None` if the pod counts against no queue.
    fn quota_stage(&mut self, uid: &PodUid, now: Timestamp) -> Option<Stage> {
        let pod = self.cache.pod(uid)?;
        let queue_info = pod.queue_info.as_deref()?;
        if queue_info.user.is_none() && !self.counts_without_admission(pod, queue_info) {
            return None;
        }
        if let Some(deleted) = queue_info.deleted {
            let lapses = Some(later(deleted, STUCK_TERMINATING))
                .filter(|at| pod.node.is_some() && *at > now)?;
            self.queue.wake_at(lapses, Timer::QuotaLapse(uid.clone()));
        }
        // A pod may have been given its node by the time that its namespace gets queues.
        let has_node = || self.cache.position(uid).is_some();
        let is_granted = self.preemptions.has_plan(uid)
            || self.quota.stage_of(uid).map_or_else(has_node, |own| own == Stage::Charged);
        let awaits_reservation = self.gated(uid).is_some_and(|gated| gated.awaits_reservation);
        Some(if !pod.is_gated() || is_granted {
            Stage::Charged
        } else if pod.has_other_gates()
            || awaits_reservation
            || self.is_kept_from_quota(uid)
            || self.awaits_volumes(uid)
            || self.is_set_aside(uid)
        {
            Stage::Idle
        } else {
            Stage::Waiting
        })
    }

    /// Brings the pod's entry in the quota cache up to date.
    pub(super) fn account(&mut self, uid: &PodUid, now: Timestamp) {
        if self.policy.queues.is_none() {
            return;
        }
        self.quota.recovery.forget(uid);
        self.note_change_of_quota_for_late_holds(now);
        if self.cache.pod(uid).is_some_and(|pod| self.quota.has_outdated_assignment(pod)) {
            self.quota.cache.remove(uid);
        }
        let known = self.quota.cache.member(uid).map(|member| member.assignment().clone());
        let is_member = known.is_some();
        let stage = self.quota_stage(uid, now);
        let assignment = stage.and_then(|stage| known.or_else(|| self.assign(uid, stage)));
        let pod = self.cache.pod(uid).and_then(|pod| Some((pod, pod.queue_info.as_ref()?)));
        let (Some(mut stage), Some(assignment), Some((pod, queue_info))) = (stage, assignment, pod)
        else {
            self.queue.cancel(&Timer::QuotaLapse(uid.clone()));
            return self.quota.cache.remove(uid);
        };
        let namespace = self.cache.objects().namespace_or_name(&pod.id.namespace);
        let (queue, tree) = (assignment.queue.clone(), &self.quota.cache.tree);
        let is_admitted = queue_info.user.is_some();
        let limits = tree.is_draining(&queue).then(|| tree.record_limits(&assignment, &namespace));
        let new_limits = limits.filter(|limits| *limits != queue_info.recorded_limits);

        if stage == Stage::Waiting
            && namespace.unreadable_limit().is_some()
            && tree.takes_namespace_quota(&queue)
        {
            stage = Stage::Idle;
        }
        if queue.is_recovery() {
            stage = self.quota.recovery.note(pod, queue_info, stage);
        }
        let mut cost = pod.requests.clone();
        if let Some(others) = self.workloads.cost_of_others(pod) {
            Arc::make_mut(&mut cost).add(others);
        }
        if let Some(planned) = self.preemptions.cost_of_plan(uid) {
            Arc::make_mut(&mut cost).raise_to(planned);
        }
        let quotas = &mut self.quota.cache;
        let is_new_charge = stage == Stage::Charged
            && quotas.member(uid).is_none_or(|old| old.stage != stage || old.cost != cost);
        if is_member {
            quotas.set(uid, stage, &cost);
            quotas.set_lasts(uid, pod.lasts());
        } else {
            let affiliation = Affiliation::of(pod, queue_info, assignment).into();
            quotas.insert(Member {
                affiliation,
                order: pod.queue_order(),
                cost,
                stage,
                lasts: pod.lasts(),
            });
        }
        quotas.set_bound(uid, pod.node.is_some());
        quotas.apply_namespace_quota(&queue, &namespace);

        if stage == Stage::Waiting && self.is_leader {
            self.quota.unreported.insert(uid.clone());
        }
        if let Some(limits) = new_limits {
            self.send(pod.id.clone(), EffectKind::Annotate(vec![(keys::QUEUE_LIMITS, limits)]));
        }
        // A gated pod's class includes its queue and user, so it would hold up the one that it has left.
        if !is_member && self.gated(uid).is_some() {
            self.unpark(uid);
        }
        // A pod that arrives charged, or has no submitter, may never have been held to a limit.
        if is_new_charge && !(is_admitted && is_member) {
            self.queue.wake_at(later(now, RECHECK), Timer::ExceededLimits);
        }
        if is_new_charge {
            self.recheck_quota_of_late_holds();
        }
    }

    /// Charges a waiting pod. Its ladder starts now, unless it has had quota before.
    pub(super) fn grant(&mut self, uid: &PodUid, now: Timestamp) {
        self.quota.cache.charge(uid);
        self.quota.cache.set_bound(uid, false);
        self.recheck_lines_over(uid, now);
        self.recheck_quota_of_late_holds();
        let was_tried = self.cache.pod(uid).is_some_and(|pod| self.workloads.has_been_tried(pod));
        if !was_tried {
            let mut has_had_quota = false;
            if let Some(gated) = self.gated_mut(uid) {
                has_had_quota = gated.has_had_quota;
                gated.has_had_quota = !gated.awaits_workload;
            }
            if !has_had_quota {
                self.cache.restart_clock(uid, now);
            }
        }
        self.activate(uid);
        if let Some(id) =
            self.cache.pod(uid).and_then(Pod::workload_id).filter(|_| self.awaits_workload(uid))
        {
            self.workloads.mark_changed(id);
        }
    }

    /// Grants quota to the pod whose turn it is.
    pub(super) fn grant_next(&mut self, now: Timestamp) -> Granted {
        if self.policy.queues.is_none() {
            return Granted::Nothing;
        }
        if self.admit_replacements(now) || self.grant_booked_pods(now) {
            return Granted::Something;
        }
        if !self.quota.cache.may_grant() {
            return Granted::Nothing;
        }
        self.counts.work += 10 * self.quota.cache.open_lines() as u64;
        self.spend(0);
        // A workload that is short of a limit keeps younger workloads from it, so that comes first.
        let parked = self.quota.cache.park_those_that_do_not_fit();
        self.requeue_all_for_quota(parked, now);
        if let Some(uid) = self.quota.cache.next_waiting() {
            self.requeue_for_quota(&uid, now);
            if self.quota.stage_of(&uid) == Some(Stage::Waiting) {
                self.grant(&uid, now);
                if self.follow_grant(&uid, now) {
                    return Granted::WithinGuarantee;
                }
            }
        }
        Granted::Something
    }

    /// The limits that a new pod would be under, including those of a dynamic queue that it would
    /// create.
    pub fn limits_over(
        &self,
        namespace: &Namespace,
        assignment: &Assignment,
    ) -> Vec<(QueuePath, LimitUse)> {
        let tree = &self.quota.cache.tree;
        let facts = self.cache.objects().namespace_or_name(namespace);
        let unmade = tree
            .get(&assignment.queue)
            .is_none()
            .then(|| tree.with_only(&assignment.queue, Some(&facts)));
        unmade.iter().chain([tree]).flat_map(|tree| tree.limits_over(assignment)).collect()
    }

    /// Whether a limit that the charged pod counts against is exceeded, as it can be once it is lowered.
    /// Plans to preempt are left out.
    pub fn is_over_a_limit(&self, uid: &PodUid) -> bool {
        let Some(member) = self.quota.cache.member(uid) else { return false };
        let limits = self.quota.cache.tree.limits_over(member.assignment());
        let mut exceeded = limits.iter().filter(|(_, limit)| limit.used > limit.max);
        exceeded.any(|(queue, limit)| match &limit.resource {
            Some(name) => {
                let planned = self.preemptions.planned_within(queue).get(name);
                member.cost.get(name) > Quantity::ZERO && limit.used - planned > limit.max
            }
            // An application that runs without the pod counts anyway, and may always have more pods.
            None => self.quota.cache.is_only_charge_of_application(uid),
        })
    }

    /// Whether a waiting pod fits its queues, if plans to preempt are left out. This is for quota that
    /// was promised to the pod before those plans.
    pub(super) fn fits_without_plans(&self, member: &Member) -> bool {
        let held = |queue: &str| {
            let mut held = self.quota.cache.tree.held_in(queue).cloned().unwrap_or_default();
            held.subtract(&self.preemptions.planned_within(queue));
            (QueuePath::from(queue), held)
        };
        let held = member.assignment().queue.lineage().map(held).collect();
        self.quota.cache.fits_queues(member, Some(&held))
    }

    /// The limit that keeps out a waiting pod, or the workload that it requests quota for.
    pub fn shortfall_of(&self, uid: &PodUid) -> Option<Shortfall> {
        let mut shortfall = self.quota.shortfall(uid).filter(|_| self.quota.is_waiting(uid))?;
        shortfall.is_of_workload = self.request_led_by(uid).is_some();
        Some(shortfall)
    }

    /// A queue with no guarantee or maximum has its share measured against the nodes' capacity.
    pub(super) fn follow_capacity(&mut self) {
        if self.quota.cache.tree.capacity != *self.cache.capacity() {
            self.quota.cache.tree.capacity = self.cache.capacity().clone();
        }
    }
}

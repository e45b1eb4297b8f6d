//! Every decision about pods that wait.
//!
//! The engine takes [`Input`]s and returns [`Effect`]s. It does no I/O and reads no clock, and equal
//! inputs give equal effects. It keeps nothing that a restart could not rebuild from API objects.
//!
//! Each decision is made on a [`Snapshot`] and then committed. A step does a bounded amount of work,
//! and an event costs nothing for the pods that it cannot help.

mod approval;
mod assignment;
mod backoff;
mod contending;
mod decide;
mod dispatch;
mod disruptions;
mod effect;
mod equivalence;
mod event;
mod extender;
mod lanes;
mod late_holds;
mod node_backoff;
mod observe;
mod orders;
mod parked;
mod passing;
mod pending;
mod pinned;
mod pod;
mod preemption;
mod publish;
mod queue;
mod quota;
mod recovery;
mod release;
mod released;
mod reporting;
mod reservations;
mod scale_down;
mod simulate;
#[cfg(test)]
mod tests;
mod unadmitted;
mod volumes;
mod wait;
mod wait_records;
mod waiting;
mod workloads;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use effect::{Effect, EffectId, EffectKind, Outcome, Reply, Ungate, Update};
pub use event::{PodEvent, Reason};
use jiff::Timestamp;
use pod::{Gated, TrackedPod};
pub use preemption::{PlanOutcome, Preemption};
pub use publish::Publication;
use queue::{SchedulingQueue, Task};
use quota::Granted;
pub use reservations::Standing;
pub use wait::Wait;

use crate::cache::{Cache, WatchEvent};
use crate::model::{IndexMap, IndexSet, PodRef, PodUid, QueueOrder, ReservationId};
use crate::place::Snapshot;
use crate::policy::Policy;
use crate::quota::QuotaCache;

/// Work is counted in nodes looked at, and never in time, so that equal inputs give equal steps. A
/// step stops once it has done this much, which takes about a millisecond.
const WORK_PER_STEP: u64 = 10_000;
/// The work of a task that looks at no node.
const TASK_WORK: u64 = 50;

pub enum Input {
    Watch(WatchEvent),
    /// A Reservation's state, from its controller. `None` if the Reservation is gone.
    Reservation(ReservationId, Option<Standing>),
    Policy(Arc<Policy>),
    /// This replica has become the leader, or is no longer. Either way its decisions are forgotten.
    Leading(bool),
    Done(EffectId, Outcome),
    /// Sent every few seconds, to drop what is remembered only for a time.
    Expire,
    /// This process is about to end, so it begins no more workloads.
    Draining,
}

/// Totals since the engine was made.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub work: u64,
    pub bound_elsewhere: u64,
    pub expired_assumptions: u64,
    pub partly_bound_gangs: u64,
}

#[derive(Clone)]
pub struct Engine {
    policy: Arc<Policy>,
    cache: Cache,
    /// A follower keeps the cache and the quota, and decides nothing.
    is_leader: bool,
    /// Set on a copy whose effects are never sent, and for which no time passes. It orders no nodes,
    /// and takes every placeholder to make way at once.
    is_simulation: bool,
    /// Changed pods that are yet to be observed, the next one last.
    unobserved: Vec<PodUid>,
    pods: IndexMap<PodUid, TrackedPod>,
    queue: SchedulingQueue,
    parked: parked::Parked,
    /// Parked pods that ask for quota again, as a node may have room for them.
    contenders: IndexSet<PodUid>,
    /// Pods that are past the gate and have no node, which the engine is yet to find room for.
    pending: BTreeSet<QueueOrder>,
    /// Where the next first fit starts among the nodes.
    next_node: usize,
    late_holds: late_holds::LateHolds,
    orders: orders::Orders,
    replacements: pinned::Replacements,
    preemptions: preemption::Preemptions,
    /// Evictions that the API server has refused.
    refusals: disruptions::Refusals,
    quota: quota::QuotaState,
    workloads: workloads::Workloads,
    reservations: reservations::Reservations,
    /// Pods that `/filter` has refused.
    refused: IndexMap<PodUid, extender::Refused>,
    withdrawals: Option<released::Withdrawals>,
    node_backoff: node_backoff::NodeBackoff,
    scale_down: scale_down::ScaleDown,
    lanes: lanes::Lanes,
    published: publish::Published,
    counts: Counts,
}

impl Engine {
    /// A new engine is a follower until it gets [`Input::Leading`].
    pub fn new(policy: Arc<Policy>, cache: Cache) -> Self {
        Self {
            quota: quota::QuotaState::new(&policy),
            policy,
            cache,
            is_leader: false,
            is_simulation: false,
            unobserved: Vec::new(),
            pods: IndexMap::default(),
            queue: SchedulingQueue::default(),
            parked: parked::Parked::default(),
            contenders: IndexSet::default(),
            pending: BTreeSet::new(),
            next_node: 0,
            late_holds: late_holds::LateHolds::default(),
            orders: orders::Orders::default(),
            replacements: pinned::Replacements::default(),
            preemptions: preemption::Preemptions::default(),
            refusals: disruptions::Refusals::default(),
            workloads: workloads::Workloads::default(),
            reservations: reservations::Reservations::default(),
            refused: IndexMap::default(),
            withdrawals: None,
            node_backoff: node_backoff::NodeBackoff::default(),
            scale_down: scale_down::ScaleDown::default(),
            lanes: lanes::Lanes::default(),
            published: publish::Published::default(),
            counts: Counts::default(),
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn quotas(&self) -> &QuotaCache {
        &self.quota.cache
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn snapshot(&self, now: Timestamp) -> Snapshot<'_> {
        Snapshot::new(&self.cache, &self.policy, now)
    }

    pub fn apply(&mut self, input: Input, now: Timestamp) {
        match input {
            Input::Watch(mut event) => {
                if let WatchEvent::Pod(pod) = &mut event {
                    self.policy.trim(pod);
                }
                self.cache.apply(event, now);
            }
            Input::Reservation(id, standing) => self.reservations.set(&id, standing),
            Input::Policy(policy) => self.reload(policy, now),
            Input::Leading(is_leader) => self.reset(is_leader),
            Input::Done(id, outcome) => {
                if let Some(effect) = self.lanes.finish(id, &outcome, now) {
                    self.take_outcome(effect, outcome, now);
                }
            }
            Input::Expire => self.expire(now),
            Input::Draining => self.workloads.is_draining = true,
        }
    }

    /// Does the next piece of work, and returns the effects to start. Each must be answered with
    /// [`Input::Done`].
    pub fn step(&mut self, now: Timestamp) -> Vec<(EffectId, Effect)> {
        let before = self.counts.work;
        while self.counts.work < before + WORK_PER_STEP && self.advance(now) {}
        self.look_for_plans(self.counts.work > before, now);
        if self.may_decide() {
            self.review_orders(now);
            self.report_quota_waits(now);
        }
        self.lanes.dispatch(now)
    }

    /// In place of [`Engine::step`] while this replica may not decide: only takes in changes. Returns
    /// whether there are more.
    pub fn stand_by(&mut self, now: Timestamp) -> bool {
        let limit = self.counts.work + WORK_PER_STEP;
        while self.counts.work < limit {
            if self.cache.is_listing_pods() || !(self.fire_timer(now) || self.observe_next(now)) {
                if !self.is_leader {
                    self.cache.changes.discard_those_of_nodes();
                }
                return false;
            }
        }
        true
    }

    /// When to step again, if no input comes before.
    pub fn next_wakeup(&self, now: Timestamp) -> Option<Timestamp> {
        let search = self.next_look_for_plans(now).filter(|_| !self.cache.is_listing_pods());
        search.into_iter().chain(self.next_decision(now)).min()
    }

    /// As [`Engine::next_wakeup`], leaving out the search for plans to preempt.
    pub fn next_decision(&self, now: Timestamp) -> Option<Timestamp> {
        let dispatch = self.lanes.next_dispatch(now);
        if self.cache.is_listing_pods() {
            return dispatch;
        }
        let has_work = !self.is_caught_up()
            || self.is_leader
                && (self.cache.changes.has_nodes_or_groups()
                    || !self.pending.is_empty()
                    || self.late_holds.needs_review
                    || self.reservations.guard.may_have_room
                    || self.workloads.has_changed()
                    || self.reservations.has_work()
                    || self.preemptions.has_work()
                    || self.quota.has_work()
                    || self.queue.has_active(|namespace| self.lanes.has_release_slot(namespace)));
        let times = [
            has_work.then_some(now),
            dispatch,
            self.queue.next_timer(),
            self.orders
                .next_review()
                .filter(|_| self.is_leader && !self.is_simulation)
                .map(|due| due.max(now)),
            self.workloads.next_turn(now).filter(|_| self.is_leader),
            self.quota.approvals.next_end(),
        ];
        times.into_iter().flatten().min()
    }

    /// One piece of work, the most pressing first. Returns whether there was any.
    fn advance(&mut self, now: Timestamp) -> bool {
        // While a list of pods is incomplete, the cache may understate what is in use.
        if self.cache.is_listing_pods() {
            return false;
        }
        if self.fire_timer(now) || self.observe_next(now) {
            return true;
        }
        if !self.is_leader {
            return false;
        }
        self.follow_capacity();
        // Holds come before any decision, since a pod that has been released cannot be called back.
        if self.notice_node_change(now)
            || self.start_next_turn(now)
            || self.reconcile_next_workload(now)
            || self.read_next_preemption_record(now)
            || self.reconcile_next_reservation(now)
            || self.review_late_holds(now)
            || self.find_room_for_next_pending(now)
            || self.follow_guarantees(now)
            || self.follow_guard(now)
            || self.restore_next_record(now)
            // A plan's checks leave out the pods that have quota and no node, so those are found first.
            || self.follow_next_plan(now)
        {
            return true;
        }
        // Granting quota and choosing nodes take turns, so that neither keeps the other waiting.
        // Only grants within a guarantee follow each other at once.
        match self.grant_next(now) {
            Granted::WithinGuarantee => true,
            granted => {
                self.has_current_holds() && self.decide_next(now) || granted != Granted::Nothing
            }
        }
    }

    /// Whether every hold that follows from the inputs so far is in the cache.
    pub fn has_current_holds(&self) -> bool {
        self.may_decide()
            && !self.workloads.has_changed()
            && !self.reservations.has_work()
            && !self.preemptions.has_unread_records()
            && !self.late_holds.needs_review
    }

    fn may_decide(&self) -> bool {
        self.is_leader && !self.cache.is_listing_pods() && self.is_caught_up()
    }

    fn decide_next(&mut self, now: Timestamp) -> bool {
        let Some((order, task)) =
            self.queue.pop(|namespace| self.lanes.has_release_slot(namespace))
        else {
            return false;
        };
        self.spend(0);
        if matches!(task, Task::Workload(_)) {
            self.try_started_gangs_before(&order, now);
        }
        match task {
            Task::Pod => self.sync_pod(order.uid(), now),
            Task::Workload(id) => self.place_workload(&id, now),
        }
        true
    }

    /// Counts one task, and its passes over the nodes.
    fn spend(&mut self, passes: usize) {
        self.counts.work += TASK_WORK + (passes * self.cache.objects().nodes().len()) as u64;
    }

    /// Has the cache count the pods that this pod's selectors match, which placing it will need.
    fn index_selectors_of(&mut self, uid: &PodUid) {
        self.counts.work += self.cache.index_selectors_of(uid) as u64 / 2;
    }

    fn reload(&mut self, policy: Arc<Policy>, now: Timestamp) {
        self.quota.reconfigure(&policy);
        self.policy = policy;
        self.place_recovered_pods_again(now);
        self.follow_preemption_mode(now);
        self.cache.mark_all_changed();
        self.parked.search_all_again();
        self.orders.note_change();
        self.reservations.mark_all_changed();
    }

    /// Keeps only what the watch has shown, since another leader may have overturned any decision.
    fn reset(&mut self, is_leader: bool) {
        let mut cache = std::mem::take(&mut self.cache);
        cache.forget_decisions();
        cache.set_may_be_behind(is_leader);
        let (lanes, published) = (self.lanes.successor(), self.published.after_reset());
        *self = Self {
            is_leader,
            lanes,
            published,
            counts: self.counts,
            ..Self::new(self.policy.clone(), cache)
        };
    }

    fn expire(&mut self, now: Timestamp) {
        self.refused.retain(|uid, refused| self.pods.contains_key(uid) || !refused.is_stale(now));
        self.node_backoff.expire(now);
        self.replacements.expire(now);
        self.preemptions.expire(now);
        self.refusals.expire(now);
        self.repeat_wait_reports(now);
        self.cache.keep_selectors_of(self.pods.keys());
        self.quota.recovery.expire(now);
        self.quota.prompt_reports.clear();
        self.lanes.expire();
        self.counts.expired_assumptions += self.cache.expire(now) as u64;
    }

    fn gated(&self, uid: &PodUid) -> Option<&Gated> {
        self.pods.get(uid)?.gated()
    }

    fn gated_mut(&mut self, uid: &PodUid) -> Option<&mut Gated> {
        self.pods.get_mut(uid)?.gated_mut()
    }

    fn activate(&mut self, uid: &PodUid) {
        if let Some(pod) = self.pods.get(uid) {
            self.queue.activate(&pod.id.namespace, pod.order.clone(), Task::Pod);
        }
    }

    fn send(&mut self, pod: PodRef, kind: EffectKind) {
        if self.is_leader {
            self.lanes.push(Effect { pod, kind });
        }
    }
}

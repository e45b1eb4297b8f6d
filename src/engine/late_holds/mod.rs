//! Gathering room for a pod or workload that smaller ones keep passing, or that a guarantee covers.
//!
//! Holding room as soon as something waits would idle the cluster. So a waiter gets a hold only once
//! much younger work has passed it, and a set of nodes has one such hold at a time.

mod attempt;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use attempt::Candidate;
use attempt::{Attempt, CHOICE_PERIOD, HoldChange};
use jiff::Timestamp;

use super::backoff::later;
use super::passing::Passer;
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::cache::{NodeInfo, NodeSet, UsableBy, Waiter};
use crate::model::{Pod, PodUid, QueueOrder};
use crate::quota::Entitlement;

#[derive(Clone, Default)]
pub struct LateHolds {
    attempts: BTreeMap<Waiter, Attempt>,
    pub needs_review: bool,
    /// At the last review, a pod that had earned a hold got none since it could not get quota.
    has_pod_short_of_quota: bool,
}

impl LateHolds {
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn attempt_for(&self, waiter: &Waiter) -> Option<&Attempt> {
        self.attempts.get(waiter)
    }

    /// The waiter has started, gone or changed.
    pub fn note_change_of(&mut self, waiter: &Waiter) {
        self.needs_review |= self.attempts.contains_key(waiter);
    }

    /// Marks as stale the holds that could use the node. Returns when to choose their nodes again.
    pub fn node_changed(&mut self, node: &NodeInfo) -> Option<Timestamp> {
        let due = self.attempts.values_mut().filter_map(|attempt| {
            let due = attempt.node_changed(node);
            self.needs_review |= attempt.has_new_room();
            due
        });
        due.min()
    }

    /// A held node that a pod has come to may no longer be the nearest to fitting. Returns when to
    /// choose again.
    pub fn node_filled(&mut self, node: &NodeInfo) -> Option<Timestamp> {
        let due = node.holds.iter().filter_map(|hold| {
            let UsableBy::Waiter(waiter) = &hold.usable_by else { return None };
            self.attempts.get_mut(waiter)?.mark_stale()
        });
        due.min()
    }
}

impl Engine {
    /// Counts a pod that has been bound against the older waiters that could use its node.
    pub(super) fn note_passing(&mut self, order: &QueueOrder) {
        let Some(passer) = Passer::of(order, &self.cache) else { return };
        self.counts.work += self.parked.classes() as u64 / 16;
        self.late_holds.needs_review |= self.parked.note_passing(&passer);
        self.late_holds.needs_review |= self.workloads.note_passing(&passer);
    }

    /// Has the holds reviewed if a pod with one can no longer get quota. The pod that took the
    /// quota may need the held room, and each would wait for the other.
    pub(super) fn recheck_quota_of_late_holds(&mut self) {
        let LateHolds { attempts, needs_review, .. } = &mut self.late_holds;
        self.counts.work += attempts.len() as u64;
        *needs_review |= attempts.iter().any(|(waiter, attempt)| {
            attempt.is_held() && matches!(waiter, Waiter::Pod(uid) if self.quota.is_short(uid))
        });
    }

    /// Has the holds reviewed soon, if quota that comes free could give a pod its hold back.
    pub(super) fn note_change_of_quota_for_late_holds(&mut self, now: Timestamp) {
        if self.late_holds.has_pod_short_of_quota {
            self.queue.wake_at(later(now, CHOICE_PERIOD), Timer::LateHolds);
        }
    }

    /// Repeats the Event about the pod's hold, for `berth explain`.
    pub(super) fn report_hold_of(&mut self, uid: &PodUid) {
        let led = self.cache.pod(uid).filter(|_| self.request_led_by(uid).is_some());
        let workload = led.and_then(Pod::workload_id).cloned();
        let waiter = workload.map_or_else(|| Waiter::Pod(uid.clone()), Waiter::Workload);
        if self.late_holds.attempt_for(&waiter).is_some_and(Attempt::is_held) {
            self.emit(uid, PodEvent::GatheringRoom);
        }
    }

    /// Whether the guarantee of the pod's queue covers it.
    pub(super) fn is_owed_room(&self, order: &QueueOrder) -> bool {
        let member = self.quota.cache.member(order.uid()).filter(|_| self.honours_guarantees());
        // The first pod of a workload that has given its quota back has only its own cost.
        member.filter(|_| !self.is_kept_from_quota(order.uid())).is_some_and(|member| {
            let (tree, queue) = (&self.quota.cache.tree, &member.assignment().queue);
            // A pod past the gate keeps its quota, and so may keep out the pods that would meet the guarantee.
            let is_released = self.cache.pod(order.uid()).is_some_and(|pod| !pod.is_gated());
            tree.owes_room(queue, &member.cost)
                || is_released && tree.owes_part_of(queue, &member.cost)
        })
    }

    /// The waiters that have earned a hold, in the order in which they get one. Also returns whether a
    /// pod is left out for lack of quota.
    fn candidates(&self) -> (Vec<Candidate<'_>>, bool) {
        let pods = self.parked.firsts().filter(|first| {
            let has_earned = first.is_starved
                || first.entitlement != Entitlement::Borrower && self.is_owed_room(first.order);
            has_earned && !first.full.is_empty()
        });
        let (short, pods): (Vec<_>, Vec<_>) =
            pods.partition(|first| self.quota.is_short(first.order.uid()));
        let pods = pods.into_iter().filter_map(|first| {
            Some(Candidate {
                waiter: Waiter::Pod(first.order.uid().clone()),
                order: first.order,
                is_starved: first.is_starved,
                nodes: first.full,
                pod: self.cache.pod(first.order.uid())?,
                count: 1,
                topology_key: None,
            })
        });
        let workloads = self
            .workloads
            .candidates()
            .filter(|one| one.is_starved || self.is_owed_room(one.order));
        let mut all: Vec<_> = pods.chain(workloads).collect();
        all.sort_by_cached_key(|one| {
            (Reverse(one.order.priority()), !self.is_owed_room(one.order), one.order)
        });
        (all, !short.is_empty())
    }

    /// Gives each candidate a hold, unless one before it holds nodes that it could use. Returns
    /// whether there was anything to do.
    pub(super) fn review_late_holds(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.late_holds.needs_review) {
            return false;
        }
        let mut earlier = std::mem::take(&mut self.late_holds.attempts);
        let mut attempts = BTreeMap::new();
        let mut taken = NodeSet::default();
        let mut changes = Vec::new();
        let (candidates, has_pod_short_of_quota) = self.candidates();
        for candidate in candidates {
            let new = || Attempt::new(self.cache.pod(candidate.order.uid()), now);
            let known = earlier.remove(&candidate.waiter);
            let is_first = candidate.nodes.shared_with(&taken).is_empty();
            let Some(mut attempt) = known.or_else(|| is_first.then(new)) else { continue };
            let change = if is_first {
                attempt.renew(&candidate, self.snapshot(now))
            } else {
                attempt.give_way(now)
            };
            if let Some(change) = change {
                changes.push((candidate.waiter.clone(), candidate.order.uid().clone(), change));
            }
            if attempt.is_held() {
                taken.add_all(candidate.nodes);
            }
            attempts.insert(candidate.waiter, attempt);
        }

        self.spend(2 * changes.len());
        self.counts.work += 4 * self.parked.classes() as u64;
        self.late_holds.attempts = attempts;
        self.late_holds.has_pod_short_of_quota = has_pod_short_of_quota;
        for (waiter, first, change) in changes {
            let hold = match change {
                HoldChange::Set(hold) => {
                    self.emit(&first, PodEvent::GatheringRoom);
                    Some(hold)
                }
                HoldChange::Lift => None,
            };
            self.cache.set_hold(&UsableBy::Waiter(waiter), hold);
            self.record_wait(&first, now);
        }
        for waiter in earlier.into_keys() {
            if let Waiter::Pod(uid) = &waiter {
                self.record_wait(uid, now);
            }
            self.cache.set_hold(&UsableBy::Waiter(waiter), None);
        }
        let times = self.late_holds.attempts.values().flat_map(Attempt::review_times);
        self.queue.cancel(&Timer::LateHolds);
        if let Some(next) = times.filter(|time| *time > now).min() {
            self.queue.wake_at(next, Timer::LateHolds);
        }
        true
    }
}

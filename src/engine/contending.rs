//! Quota and node as one decision.
//!
//! A gated pod that finds no node gives its quota back. When a node may have room for it, it contends
//! for quota again, so the queues' order decides who gets that room.

use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use super::backoff::later;
use super::equivalence::EquivalenceClass;

use super::queue::{Task, Timer};
use super::workloads::RECHECK;
use crate::cache::Progress;
use crate::model::{Pod, PodUid, QueueOrder};
use crate::place::{KeptOut, Placer, Snapshot};
use crate::quota::{Entitlement, Stage};

impl Engine {
    /// Whether room was promised to the pod in advance: by a Reservation, with its workload, or as
    /// a replacement in the recovery queue. Such a pod keeps its quota, and is not treated as a
    /// borrower.
    pub(super) fn has_promised_room(&self, pod: &Pod, now: Timestamp) -> bool {
        let member = self.quota.cache.member(&pod.id.uid);
        member.is_some_and(|member| member.assignment().queue.is_recovery())
            || self.is_booked(pod)
            || self.is_admitted(pod, now)
    }

    pub(super) fn honours_guarantees(&self) -> bool {
        self.policy.queues.as_ref().is_some_and(|queues| queues.cluster_limit)
            || self.policy.evicts_between_queues()
    }

    pub fn entitlement_of(&self, uid: &PodUid, now: Timestamp) -> Entitlement {
        let member = self.quota.cache.member(uid).filter(|_| self.honours_guarantees());
        let pod =
            self.cache.pod(uid).filter(|pod| pod.is_gated() && !self.has_promised_room(pod, now));
        member.zip(pod).map_or(Entitlement::Ordinary, |(member, _)| {
            let is_charged = member.stage == Stage::Charged;
            self.quota.cache.tree.entitlement(&member.assignment().queue, &member.cost, is_charged)
        })
    }

    /// Whether the pod waits for a node with no quota, and does not ask for any.
    pub(super) fn is_set_aside(&self, uid: &PodUid) -> bool {
        self.pods.get(uid).is_some_and(|pod| pod.parked_in.is_some())
            && self.quota.is_waiting(uid)
            && !self.contenders.contains(uid)
    }

    /// Whether a node may have room for the pod's class, whose first pod lacks the quota to try.
    pub(super) fn is_behind_pod_without_quota(&self, uid: &PodUid) -> bool {
        let class = self.pods.get(uid).and_then(|pod| pod.parked_in.as_ref());
        let first =
            class.filter(|_| !self.contenders.is_empty()).and_then(|own| self.parked.first_of(own));
        first.is_some_and(|first| self.contenders.contains(first) && self.quota.is_short(first))
            && self.is_set_aside(uid)
    }

    /// Has the first pod of a parked class tried again, since a node may have room for it now.
    pub(super) fn wake(&mut self, order: &QueueOrder) {
        let uid = order.uid();
        if self.is_set_aside(uid) {
            self.contenders.insert(uid.clone());
        }
        self.cache.changes.mark_pod(uid.clone());
    }

    /// The gated pod gives back its node and its quota, and waits for whatever it needs first.
    pub(super) fn start_over(&mut self, uid: &PodUid, now: Timestamp) {
        self.cache.forget(uid);
        self.unpark(uid);
        self.quota.clear_charge(uid);
        self.account(uid, now);
        self.cache.changes.mark_pod(uid.clone());
    }

    /// Whether the pod has kept its quota while it waited for a node, and a limit is now exceeded.
    pub(super) fn waits_over_a_limit(&self, uid: &PodUid) -> bool {
        self.pods.get(uid).is_some_and(|pod| pod.parked_in.is_some())
            && self.quota.stage_of(uid) == Some(Stage::Charged)
            && !self.is_on_its_way(uid)
            && self.is_over_a_limit(uid)
    }

    /// Takes the quota from a pod that has just been parked, unless room was promised to it.
    pub(super) fn give_back_quota(&mut self, uid: &PodUid, now: Timestamp) {
        let has_contended = self.contenders.swap_remove(uid);
        if self.cache.pod(uid).is_some_and(|pod| !self.has_promised_room(pod, now)) {
            self.quota.cache.take_back(uid);
        }
        self.account(uid, now);
        if !has_contended {
            return;
        }
        // The room that woke this pod woke others, and each of those would take a turn to find it gone.
        self.counts.work += 4 * self.contenders.len() as u64;
        for uid in self.contenders.clone() {
            let class = self.pods.get(&uid).and_then(|pod| pod.parked_in.clone());
            let entitlement = self.entitlement_of(&uid, now);
            let snapshot = Snapshot::new(&self.cache, &self.policy, now);
            if self.quota.is_waiting(&uid)
                && class.is_some_and(|class| {
                    self.parked.known_no_fit(&class, entitlement, snapshot).is_some()
                })
            {
                self.contenders.swap_remove(&uid);
                self.account(&uid, now);
                // Its next rung may have opened while it contended.
                self.activate(&uid);
            }
        }
    }

    /// Finds a node for the pod or workload that has just got its quota, before the next one gets any. If its
    /// namespace has too many writes under way, only a guarantee keeps room for it until its turn.
    /// Returns whether the pod is within a guarantee.
    pub(super) fn follow_grant(&mut self, uid: &PodUid, now: Timestamp) -> bool {
        let is_workload = self.first_of_workload(uid) == Some(uid);
        let pod = self.pods.get(uid).filter(|_| is_workload || self.held_back_by(uid).is_none());
        let Some(pod) = pod else { return false };
        let is_guaranteed = self.entitlement_of(uid, now) == Entitlement::Guaranteed;
        let has_slot = self.lanes.has_release_slot(&pod.id.namespace);
        if is_workload {
            if has_slot || is_guaranteed {
                self.place_workload_of(uid, now);
            }
        } else if has_slot {
            self.queue.deactivate(&pod.id.namespace, pod.order.clone(), Task::Pod);
            self.sync_pod(uid, now);
        } else if is_guaranteed
            && self.cache.position(uid).is_none()
            && !self.is_kept_out_for_bookings(uid, true, now)
        {
            self.keep_room_for(uid, now);
        }
        is_guaranteed
    }

    /// Assumes the pod on any node that fits. It is decided anew when it can be released.
    fn keep_room_for(&mut self, uid: &PodUid, now: Timestamp) {
        self.index_selectors_of(uid);
        let Some(class) = self.class_of_uid(uid, now) else { return };
        let Some(placer) = Placer::new(self.snapshot(now), &class.pod) else { return };
        let (choice, seen) = placer.first_fit(self.next_node, |node| class.considers(node));
        let passes = placer.passes_to_build();
        self.advance_first_fit(seen);
        self.spend(passes);
        let Some(choice) = choice else { return };
        self.cache.assume(class.pod.clone(), choice.node, Progress::Planned, now);
        if let Some(gated) = self.gated_mut(uid) {
            gated.is_node_provisional = true;
            self.unpark(uid);
        }
    }

    /// Moves the start of the next first fit past the nodes that one has looked at.
    pub(super) fn advance_first_fit(&mut self, seen: usize) {
        self.next_node = self.next_node.wrapping_add(seen);
        self.counts.work += seen as u64 / 4;
    }

    /// Wakes the pods and workloads that were kept out of capacity which Reservations will need, if
    /// they now leave enough. Returns whether there was anything to do.
    pub(super) fn follow_guard(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.reservations.guard.may_have_room) {
            return false;
        }
        self.spend(0);
        self.counts.work += self.parked.classes() as u64;
        let let_in = self.parked.classes_where(|first| {
            first.kept_out.is_some_and(|kept| {
                let has_node = kept == KeptOut::FromAnyNode;
                !self.is_kept_out_for_bookings(first.order.uid(), has_node, now)
            })
        });
        self.search_again(let_in);
        self.retry_workloads_kept_out();
        true
    }

    pub(super) fn search_again(&mut self, classes: Vec<(Arc<EquivalenceClass>, QueueOrder)>) {
        for (class, first) in classes {
            self.parked.search_again(&class);
            self.wake(&first);
        }
    }

    /// Wakes the classes and workloads that have begun or ceased to borrow from other queues.
    /// Returns whether there was anything to do.
    pub(super) fn follow_guarantees(&mut self, now: Timestamp) -> bool {
        if self.quota.cache.may_grant()
            || !std::mem::take(&mut self.quota.cache.tree.has_guarantee_changed)
        {
            return false;
        }
        self.spend(0);
        self.counts.work += 4 * self.parked.classes() as u64;
        let stale = self.parked.classes_where(|first| {
            first.entitlement != self.entitlement_of(first.order.uid(), now)
        });
        self.search_again(stale);
        if self.workloads.lacking_nodes().next().is_some() {
            self.queue.wake_at(later(now, RECHECK), Timer::Entitlements);
        }
        self.recheck_shared_limits_soon(now);
        self.late_holds.needs_review = true;
        true
    }
}

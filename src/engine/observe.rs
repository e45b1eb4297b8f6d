//! Taking in what has changed in the cache, and waking what that could help.

use jiff::Timestamp;

use super::node_backoff::Evidence;
use super::pod::{PodState, Released, TrackedPod};
use super::queue::{Task, Timer};
use super::{Engine, PodEvent};
use crate::cache::{Membership, NodeChange};
use crate::model::{Pod, PodUid};
use crate::place::{Ladder, Snapshot};

impl Engine {
    pub(super) fn is_caught_up(&self) -> bool {
        self.unobserved.is_empty() && !self.cache.changes.has_pods()
    }

    /// Takes in every changed pod at once, for a caller that cannot wait for the next step.
    pub fn catch_up(&mut self, now: Timestamp) {
        while self.observe_next(now) {}
    }

    /// Pods are observed oldest first, since each follows the queue of its application's first pod.
    pub(super) fn observe_next(&mut self, now: Timestamp) -> bool {
        for (uid, Membership { workload, reservation }) in
            std::mem::take(&mut self.cache.changes.departures)
        {
            if let Some(id) = workload {
                self.leave_workload(&id, &uid);
            }
            if let Some(id) = reservation {
                self.reservations.leave(&id, &uid);
            }
            self.restart_if_gated(&uid);
        }
        if self.unobserved.is_empty() {
            self.unobserved = self.cache.take_changed_pods();
        }
        let Some(uid) = self.unobserved.pop() else { return false };
        if self.unobserved.is_empty() {
            // Frees the buffer, which after a list has capacity for every pod.
            self.unobserved = Vec::new();
        }
        self.observe(&uid, now);
        true
    }

    /// A gated pod can be edited, and then waits for whatever it belongs to now.
    fn restart_if_gated(&mut self, uid: &PodUid) {
        if let Some((tracked, pod)) = self.pods.get_mut(uid).zip(self.cache.pod(uid))
            && tracked.gated().is_some()
        {
            tracked.state = TrackedPod::new(pod).state;
        }
    }

    fn observe(&mut self, uid: &PodUid, now: Timestamp) {
        self.spend(0);
        if self.observe_placeholder(uid) {
            return;
        }
        let is_unbound =
            self.cache.pod(uid).is_some_and(|pod| pod.unbound.is_some() && !pod.is_terminating());
        if is_unbound {
            self.track(uid, now);
        } else {
            self.untrack(uid, now);
        }
        self.follow_late_record(uid);
        self.join_workload(uid);
        self.observe_for_reservations(uid, now);
        self.account(uid, now);
        self.observe_for_preemption(uid, now);

        let pod = self.cache.pod(uid).filter(|pod| !pod.is_terminating());
        if let Some(pod) = pod {
            self.quota.approvals.end_if_shown(pod, &mut self.quota.cache);
        }
        if self.is_leader
            && let Some(due) = self.scale_down.observe(uid, pod, now)
        {
            self.queue.wake_at(due, Timer::DeletionCosts);
        }
        if let Some(fault) = pod.and_then(|pod| self.unreadable_limit(pod)) {
            self.emit(uid, PodEvent::BadNamespaceQuota(fault));
        }
    }

    fn track(&mut self, uid: &PodUid, now: Timestamp) {
        let Some(pod @ Pod { unbound: Some(unbound), .. }) = self.cache.pod(uid) else { return };
        let is_new = !self.pods.contains_key(uid);
        self.pods
            .entry(uid.clone())
            .or_insert_with(|| TrackedPod::new(pod))
            .update(pod, unbound, now);
        self.activate(uid);
        if is_new {
            self.warn_of_options(uid);
            self.recall_refusal(uid, now);
            self.want_volumes(uid);
            self.note_preemption_record(uid);
            self.note_recorded_quota(uid);
        }
        self.note_if_pending(uid);
    }

    fn untrack(&mut self, uid: &PodUid, now: Timestamp) {
        self.refused.swap_remove(uid);
        self.unpark(uid);
        let Some(tracked) = self.pods.swap_remove(uid) else { return };
        self.queue.deactivate(&tracked.id.namespace, tracked.order.clone(), Task::Pod);
        self.queue.cancel(&Timer::Pod(uid.clone()));
        self.queue.cancel(&Timer::Guess(uid.clone()));
        self.queue.cancel(&Timer::QuotaReport(uid.clone()));
        self.pending.remove(&tracked.order);
        self.quota.recorded.remove(&tracked.order);
        if self.cache.pod(uid).is_some_and(|pod| !pod.is_terminating()) {
            self.note_passing(&tracked.order);
            self.remove_wait_record(&tracked);
            self.follow_binding(tracked, now);
        } else if let Some(group) = tracked.group
            && let PodState::Released(Released { stuck_on: Some(node), .. }) = tracked.state
        {
            // Its replacement must not be pinned to the same node.
            self.node_backoff.refused(group, node, Evidence::StuckWhilePinned, now);
        }
    }

    pub(super) fn warn_of_options(&mut self, uid: &PodUid) {
        let Some(unbound) = self.cache.pod(uid).and_then(|pod| pod.unbound.as_ref()) else {
            return;
        };
        let Ok(options) = &unbound.options else { return };
        let missing =
            Ladder::names_nothing(&options.locality, &self.policy.topology, self.cache.objects());
        let is_unenforced =
            options.spread.is_some() && !self.policy.is_kube_scheduler(&unbound.scheduler);
        let scheduler = is_unenforced.then(|| unbound.scheduler.clone());
        if let Some(missing) = missing {
            self.spend(1);
            self.emit(uid, PodEvent::UnknownLocality(missing));
        }
        if let Some(scheduler) = scheduler {
            self.emit(uid, PodEvent::SpreadNotEnforced(scheduler));
        }
    }

    /// Tests one changed node, or one changed group, against whatever waits for it.
    pub(super) fn notice_node_change(&mut self, now: Timestamp) -> bool {
        let Some(change) = self.cache.changes.next_of_nodes() else { return false };
        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        let classes = self.parked.classes() as u64;
        let (woken, work) = match &change {
            NodeChange::Edited(id) => (self.parked.node_edited(*id, snapshot), 4 * classes),
            NodeChange::Departed(node) => (self.parked.node_departed(node, snapshot), 4 * classes),
            NodeChange::Room { node, is_freed } => {
                (self.parked.room_changed(*node, *is_freed, snapshot), classes / 16)
            }
            NodeChange::Group(group) => (self.parked.group_changed(group), classes / 16),
            NodeChange::Selected(selector) => {
                (self.parked.selected_changed(selector), classes / 16)
            }
        };
        for order in woken {
            self.wake(&order);
        }
        let next_choice = match change {
            NodeChange::Edited(node) | NodeChange::Room { node, is_freed: true } => {
                self.node_changed_for_plans(node);
                self.late_holds.node_changed(self.cache.node_by_id(node))
            }
            NodeChange::Room { node, .. } => {
                self.late_holds.node_filled(self.cache.node_by_id(node))
            }
            _ => None,
        };
        if let Some(due) = next_choice {
            self.queue.wake_at(due, Timer::LateHolds);
        }
        self.spend(0);
        self.counts.work += work;
        match change {
            NodeChange::Edited(node) => {
                self.reservations.guard.note_room();
                self.orders.note_node_edit();
                self.offer_node_to_orders(node, now);
                self.make_way_on(node, now);
                self.node_edited_for_workloads(node, now);
                self.node_changed_for_reservations(node, true, now);
            }
            NodeChange::Room { node, is_freed } => {
                self.make_way_on(node, now);
                // A pod that waits for a placeholder to go may now fit beside it.
                if is_freed {
                    self.wake_blocked_pods();
                }
                self.room_changed_for_workloads(node, is_freed, now);
                self.node_changed_for_reservations(node, is_freed, now);
            }
            NodeChange::Selected(selector) => {
                self.preemptions.mark_all_changed();
                self.selected_changed_for_workloads(&selector);
            }
            NodeChange::Group(_) => self.preemptions.mark_all_changed(),
            NodeChange::Departed(_) => {}
        }
        true
    }
}

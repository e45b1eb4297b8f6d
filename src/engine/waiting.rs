//! Why each gated pod is still there.

use super::{Engine, Wait};
use crate::model::{Pod, PodUid};

impl Engine {
    /// What keeps the pod from even looking for a node.
    pub(super) fn held_back_by(&self, uid: &PodUid) -> Option<Wait> {
        let gated = self.gated(uid)?;
        if self.awaits_volumes(uid) {
            Some(Wait::Volume)
        } else if self.preemptions.has_plan(uid) {
            Some(Wait::Preemption)
        } else if gated.awaits_reservation {
            Some(Wait::Reservation)
        } else if self.quota.is_waiting(uid)
            && !self.is_kept_from_quota(uid)
            && !self.is_set_aside(uid)
        {
            Some(Wait::Quota)
        } else {
            gated.awaits_workload.then_some(Wait::Application)
        }
    }

    /// Whether the gated pod has a node or a plan to get one, or may be past the gate by now.
    pub(super) fn is_on_its_way(&self, uid: &PodUid) -> bool {
        let pod = self.pods.get(uid).zip(self.cache.pod(uid));
        pod.is_some_and(|(tracked, pod)| tracked.write.is_pending(pod.version))
            || self.cache.position(uid).is_some()
            || self.preemptions.has_plan(uid)
    }

    pub fn wait_of(&self, pod: &Pod) -> Wait {
        if self.is_behind_pod_without_quota(&pod.id.uid) {
            Wait::Quota
        } else {
            self.last_found_wait(pod)
        }
    }

    /// What the pod waited for when it was last looked at itself.
    pub(super) fn last_found_wait(&self, pod: &Pod) -> Wait {
        if pod.has_other_gates() {
            return Wait::OtherGate;
        }
        if self.is_in_line_for_quota(&pod.id.uid) {
            return Wait::Quota;
        }
        let has_no_node = self.pods.get(&pod.id.uid).is_some_and(|pod| pod.parked_in.is_some())
            || pod.unbound.as_ref().is_some_and(|unbound| unbound.options.is_err());
        self.held_back_by(&pod.id.uid).unwrap_or(if has_no_node {
            Wait::Node
        } else {
            Wait::Release
        })
    }

    /// The pods past the gate that the scheduler has failed to place, in no order.
    pub fn unschedulable(&self) -> impl Iterator<Item = &Pod> {
        let has_failed = |pod: &&Pod| {
            let unbound = pod.unbound.as_ref();
            !pod.is_gated() && unbound.is_some_and(|unbound| unbound.attempts.failure.is_some())
        };
        self.pods.keys().filter_map(|uid| self.cache.pod(uid)).filter(has_failed)
    }

    /// The gated pods, in no order. The pods of a queued gang all wait for what its first pod does.
    pub fn waiting(&self) -> impl Iterator<Item = (&Pod, Wait)> {
        let gated = self.pods.values().filter(|pod| pod.gated().is_some());
        gated.filter_map(|pod| self.cache.pod(&pod.id.uid)).map(|pod| {
            let first = self.first_of_workload(&pod.id.uid).and_then(|first| self.cache.pod(first));
            (pod, self.wait_of(first.filter(|_| !pod.has_other_gates()).unwrap_or(pod)))
        })
    }
}

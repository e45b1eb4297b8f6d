//! Pods that admission put in no queue: their namespace had none then, or berth was down.
//!
//! Nobody knows who made such a pod, so it has no `berth.dev/user`.

use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::model::{Assignment, Pod, PodUid, QueueInfo, WorkloadId, keys};
use crate::quota::Stage;

impl Engine {
    /// The queue and user that such a pod has from the rest of its gang.
    pub(super) fn assignment_from_gang(&self, pod: &Pod) -> Option<&Assignment> {
        self.gated(&pod.id.uid)?.assignment_from_gang.as_deref()
    }

    /// Whether such a pod counts against a queue. One that never had the gate does once it is bound.
    pub(super) fn counts_without_admission(&self, pod: &Pod, queue_info: &QueueInfo) -> bool {
        let namespace = self.cache.objects().namespace_or_name(&pod.id.namespace);
        let is_selected = self.policy.queues.as_ref().is_some_and(|all| all.selects(&namespace))
            && !keys::SYSTEM_NAMESPACES.contains(&&*namespace.name);
        let is_ours =
            pod.unbound.as_ref().is_none_or(|own| own.gated_by_us || own.released.is_some());
        is_selected && is_ours && !queue_info.looks_exempt
            || self.assignment_from_gang(pod).is_some()
    }

    /// Such a pod is charged whatever the limits. What has quota and still waits for nodes gives it
    /// back if one is now exceeded.
    pub(super) fn recheck_grants(&mut self) {
        self.counts.work += self.pods.len() as u64;
        let is_over = |uid: &&PodUid| {
            self.gated(uid).is_some()
                && self.quota.stage_of(uid) == Some(Stage::Charged)
                && self.is_over_a_limit(uid)
        };
        for uid in self.pods.keys().filter(is_over).cloned().collect::<Vec<_>>() {
            self.cache.changes.mark_pod(uid);
        }
    }

    /// A gang asks for quota as one, so its gated pods that have no submitter take the queue and user
    /// of its oldest pod that has.
    pub(super) fn share_assignment_in_gang(&mut self, id: &Arc<WorkloadId>, now: Timestamp) {
        if self.policy.queues.is_none() || !self.cache.gangs.has_pod_without_submitter(id) {
            return;
        }
        let pods = self.workloads.members(id).filter_map(|uid| self.cache.pod(uid));
        let (submitted, mut others): (Vec<&Pod>, Vec<&Pod>) =
            pods.partition(|pod| pod.queue_info.as_ref().is_some_and(|info| info.user.is_some()));
        let members = submitted.iter().filter_map(|pod| self.quota.cache.member(&pod.id.uid));
        let oldest = members.min_by_key(|member| member.creation_order());
        let assignment = oldest.map(|member| member.assignment().clone());
        others.retain(|pod| {
            pod.is_gated()
                && self.assignment_from_gang(pod) != assignment.as_ref()
                && !self.is_on_its_way(&pod.id.uid)
        });
        for uid in others.iter().map(|pod| pod.id.uid.clone()).collect::<Vec<_>>() {
            if let Some(gated) = self.gated_mut(&uid) {
                gated.assignment_from_gang = assignment.clone().map(Box::new);
            }
            self.quota.cache.remove(&uid);
            self.start_over(&uid, now);
        }
    }
}

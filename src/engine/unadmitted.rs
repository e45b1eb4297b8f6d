//! Pods that admission put in no queue: their namespace had none then, or berth was down.
//!
//! Nobody knows who made such a pod, so it has no `berth.dev/user`.

use super::Engine;
use crate::model::{Pod, PodUid, QueueInfo, keys};
use crate::quota::Stage;

impl Engine {
    /// Whether such a pod counts against a queue. One that never had the gate does once it is bound.
    pub(super) fn counts_without_admission(&self, pod: &Pod, queue_info: &QueueInfo) -> bool {
        let namespace = self.cache.objects().namespace_or_name(&pod.id.namespace);
        let is_selected = self.policy.queues.as_ref().is_some_and(|all| all.selects(&namespace))
            && !keys::SYSTEM_NAMESPACES.contains(&&*namespace.name);
        let is_ours =
            pod.unbound.as_ref().is_none_or(|own| own.gated_by_us || own.released.is_some());
        is_selected && is_ours && !queue_info.looks_exempt
            || self.assignment_from_workload(pod).is_some()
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
}

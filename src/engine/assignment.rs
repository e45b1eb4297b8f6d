//! Which queue and user a pod is charged to.
//!
//! Admission chooses from a copy of the engine's state, which may be behind, so the engine has the
//! last word.

use std::sync::Arc;

use super::effect::Annotations;
use super::quota::QuotaState;
use crate::model::{Assignment, NamespaceFacts, Pod, QueueInfo, User};
use crate::quota::{LimitsRecord, Stage, Submission};

impl QuotaState {
    /// The annotations to write with the pod's release, if it does not say what the engine settled on.
    pub fn correction(&self, pod: &Pod) -> Option<Annotations> {
        let assignment = self.cache.member(&pod.id.uid)?.assignment();
        let queue_info = pod.queue_info.as_ref()?;
        let has_queue = queue_info.recorded_queue.as_ref() == Some(&assignment.queue);
        Some(match &queue_info.user {
            Some(user) if has_queue && *user == assignment.user => return None,
            Some(_) => assignment.record().collect(),
            // With a stand-in for a submitter, its author's later pods would be another gang.
            None if assignment.user.name == queue_info.stand_in(&pod.id.namespace).name => {
                assignment.record_queue().into()
            }
            None => assignment.record_with(&pod.app).collect(),
        })
    }

    /// A pod that no placement rule took is placed again, as the rules may have changed. And a release
    /// that an earlier leader sent can land with another user than this one chose.
    pub fn has_outdated_assignment(&self, pod: &Pod) -> bool {
        let Some(member) = self.cache.member(&pod.id.uid) else { return false };
        let Assignment { queue, user, .. } = member.assignment();
        let recorded = pod.queue_info.as_ref().and_then(|info| info.user.as_ref());
        member.stage == Stage::Idle && queue.is_recovery()
            || !pod.is_gated() && recorded.is_some_and(|recorded| recorded.name != user.name)
    }

    /// A pod that is still at the gate follows its application's oldest pod. One that is past it
    /// keeps its queue. Only when that is gone for good, or it never had one, is it placed again.
    pub fn settle(
        &mut self,
        pod: &Pod,
        queue_info: &QueueInfo,
        namespace: &NamespaceFacts,
    ) -> Assignment {
        let user =
            queue_info.user.clone().unwrap_or_else(|| queue_info.stand_in(&namespace.name).into());
        let first_pod = self.cache.first_pod(&namespace.name, &pod.app, &user);
        // A first pod that only waits in the recovery queue has no queue for others to follow.
        let first_pod = first_pod.filter(|first_pod| {
            first_pod.stage == Stage::Charged || !first_pod.assignment().queue.is_recovery()
        });
        let followed = first_pod.map(|first_pod| first_pod.assignment().clone());
        let is_gated = pod.is_gated();
        let has_only_its_queue = |followed: &Assignment| {
            queue_info.user.is_none() && queue_info.recorded_queue.as_ref() == Some(&followed.queue)
        };
        let known = match followed {
            Some(followed) if is_gated || has_only_its_queue(&followed) => Some(followed),
            followed => self.recorded_assignment(queue_info, &user).or(followed),
        };
        known.unwrap_or_else(|| {
            let (tree, QueueInfo { requested_queue, tags, .. }) = (&self.cache.tree, queue_info);
            let submission = Submission { user: &user, requested_queue, namespace, tags };
            // A pod that has not run yet may still have the default queue, and its limits.
            let placed = is_gated.then(|| tree.place(&submission).ok()).flatten();
            placed.unwrap_or_else(|| tree.recover(&submission))
        })
    }

    /// The queue that is written on the pod. One that the policy has dropped is restored from the
    /// limits on the pod, if it has them.
    fn recorded_assignment(
        &mut self,
        queue_info: &QueueInfo,
        user: &Arc<User>,
    ) -> Option<Assignment> {
        let tree = &mut self.cache.tree;
        let queue = queue_info.recorded_queue.clone().filter(|queue| !queue.is_recovery())?;
        let configured = queue_info.recorded_under.as_ref().unwrap_or(&queue);
        if tree.get(configured).is_none() || tree.is_draining(configured) {
            match queue_info
                .recorded_limits
                .as_ref()
                .and_then(|text| LimitsRecord::read(text, &queue))
            {
                Some(record) => tree.restore(&queue, user, record),
                None if tree.get(configured).is_none() => return None,
                None => {}
            }
        }
        Some(tree.assignment(queue, user.clone()))
    }
}

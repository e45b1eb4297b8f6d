//! Which queue and user a pod is charged to.
//!
//! Admission chooses from a copy of the engine's state, which may be behind, so the engine has the
//! last word.

use std::sync::Arc;

use super::Engine;
use super::effect::{Annotations, EffectKind};
use super::quota::QuotaState;
use crate::model::{Assignment, MemberRole, NamespaceFacts, Pod, PodUid, QueueInfo, User};
use crate::quota::{LimitsRecord, Stage, Submission};

impl Engine {
    /// Chooses for a pod that is new to the quota cache, and records the choice on the pod, since a new
    /// leader may see other pods beside it. `None` if the pod is under no limit.
    pub(super) fn assign(&mut self, uid: &PodUid, stage: Stage) -> Option<Assignment> {
        let pod = self.cache.pod(uid)?;
        let queue_info = pod.queue_info.as_deref()?;
        let namespace = self.cache.objects().namespace_or_name(&pod.id.namespace);
        let of_workload = self.assignment_from_workload(pod).cloned();
        let (is_admitted, follows_workload) = (queue_info.user.is_some(), of_workload.is_some());
        let assignment =
            of_workload.unwrap_or_else(|| self.quota.settle(pod, queue_info, &namespace));
        // No rule places the pod, and nothing says that it may not start.
        if !is_admitted && !follows_workload && pod.node.is_none() && assignment.queue.is_recovery()
        {
            return None;
        }
        // An admitted pod is corrected with its release. So is a gang's, which until then follows
        // whichever of the others is left.
        let is_provisional = stage != Stage::Charged
            && (is_admitted
                || follows_workload && matches!(pod.workload_role(), Some(MemberRole::Gang(_))));
        if let Some(record) = correction(pod, &assignment).filter(|_| !is_provisional) {
            self.send(pod.id.clone(), EffectKind::Annotate(record));
        }
        Some(assignment)
    }

    /// The record of a gated pod's user can land after the pod was placed again as another's.
    pub(super) fn follow_late_record(&mut self, uid: &PodUid) {
        let Some(info) = self.cache.pod(uid).and_then(|pod| pod.queue_info.as_ref()) else {
            return;
        };
        let user = info.user.as_ref().map(|user| user.name.clone());
        let Some(gated) = self.gated_mut(uid) else { return };
        let lacked_one = std::mem::replace(&mut gated.lacks_submitter, user.is_none());
        let charged_to = self.quota.cache.member(uid).map(|member| &member.assignment().user.name);
        if lacked_one && user.is_some() && charged_to != user.as_ref() && !self.is_on_its_way(uid) {
            self.quota.cache.remove(uid);
        }
    }
}

/// The annotations to write, if the pod does not say that it has this assignment.
fn correction(pod: &Pod, assignment: &Assignment) -> Option<Annotations> {
    let queue_info = pod.queue_info.as_ref()?;
    let has_queue = queue_info.recorded_queue.as_ref() == Some(&assignment.queue);
    match &queue_info.user {
        Some(user) if has_queue && *user == assignment.user => None,
        Some(_) => Some(assignment.record().collect()),
        // With a stand-in for a submitter, its author's later pods would be another gang.
        None if assignment.user.name == queue_info.stand_in(&pod.id.namespace).name => {
            (!has_queue).then(|| assignment.record_queue().into())
        }
        None => Some(assignment.record_with(&pod.app).collect()),
    }
}

impl QuotaState {
    /// The annotations to write with the pod's release, if it does not say what the engine settled on.
    pub fn correction(&self, pod: &Pod) -> Option<Annotations> {
        correction(pod, self.cache.member(&pod.id.uid)?.assignment())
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
    fn settle(
        &mut self,
        pod: &Pod,
        queue_info: &QueueInfo,
        namespace: &NamespaceFacts,
    ) -> Assignment {
        let user =
            queue_info.user.clone().unwrap_or_else(|| queue_info.stand_in(&namespace.name).into());
        let first_pod = self.cache.first_pod(&namespace.name, &pod.app, &user);
        // A queue that is recorded without a user says that the pod was settled as its stand-in's.
        let keeps_stand_in = queue_info.user.is_none() && queue_info.recorded_queue.is_some();
        let first_pod = first_pod.filter(|first_pod| {
            let Assignment { queue, user: its_user, .. } = first_pod.assignment();
            // A first pod that only waits in the recovery queue has no queue for others to follow.
            (first_pod.stage == Stage::Charged || !queue.is_recovery())
                && (!keeps_stand_in || its_user.name == user.name)
        });
        let followed = first_pod.map(|first_pod| first_pod.assignment().clone());
        let is_gated = pod.is_gated();
        let known = match followed {
            Some(followed) if is_gated => Some(followed),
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

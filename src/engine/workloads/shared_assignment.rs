//! A workload is one application in one queue, even if its namespace had queues for only some of its pods.

use jiff::Timestamp;

use super::Id;
use crate::engine::Engine;
use crate::model::{Assignment, Pod, PodUid};
use crate::quota::Member;

fn has_submitter(pod: &Pod) -> bool {
    pod.queue_info.as_ref().is_some_and(|info| info.user.is_some())
}

impl Engine {
    /// For a pod that admission put in no queue: the queue and user of its driver, or of its gang's
    /// oldest pod that has them.
    pub(in crate::engine) fn assignment_from_workload(&self, pod: &Pod) -> Option<&Assignment> {
        let workload = self.workloads.of(pod).filter(|_| !has_submitter(pod))?;
        let Some(driver) = &workload.driver else { return workload.shared_assignment.as_deref() };
        self.cache.pod(driver).filter(|driver| has_submitter(driver))?;
        self.quota.cache.member(driver).map(Member::assignment)
    }

    pub(super) fn share_assignment_in_gang(&mut self, id: &Id, now: Timestamp) {
        if self.policy.queues.is_none() || !self.cache.gangs.has_pod_without_submitter(id) {
            return;
        }
        let pods = self.workloads.members(id).filter_map(|uid| self.cache.pod(uid));
        let (submitted, others): (Vec<&Pod>, Vec<&Pod>) = pods.partition(|pod| has_submitter(pod));
        let others: Vec<PodUid> = others.iter().map(|pod| pod.id.uid.clone()).collect();
        let members = submitted.iter().filter_map(|pod| self.quota.cache.member(&pod.id.uid));
        let oldest = members.min_by_key(|member| member.creation_order());
        let assignment = oldest.map(|member| Box::new(member.assignment().clone()));
        // A plan to preempt is for the queue that the gang has now.
        let may_change = !others.iter().any(|uid| self.preemptions.has_plan(uid));
        match self.workloads.all.get_mut(id) {
            Some(gang) if may_change && gang.shared_assignment != assignment => {
                gang.shared_assignment = assignment
            }
            _ => return,
        }
        for uid in &others {
            self.quota.cache.remove(uid);
        }
        for uid in &others {
            if self.gated(uid).is_some() && !self.is_on_its_way(uid) {
                self.start_over(uid, now);
            } else {
                self.account(uid, now);
            }
        }
    }
}

//! A workload is one application in one queue, even if its namespace had queues for only some of its pods.
//!
//! No new pod moves one that has started, since that could put another tenant's queue over its limit.

use jiff::Timestamp;

use super::Id;
use crate::engine::Engine;
use crate::model::{Assignment, MemberRole, Pod, PodUid, QueuePath};
use crate::quota::Member;

fn has_submitter(pod: &Pod) -> bool {
    pod.queue_info.as_ref().is_some_and(|info| info.user.is_some())
}

fn oldest<'a>(members: impl Iterator<Item = &'a Member>) -> Option<&'a Assignment> {
    members.min_by_key(|member| member.creation_order()).map(Member::assignment)
}

impl Engine {
    /// For a pod that admission put in no queue: the queue and user of its driver, or of its gang.
    pub(in crate::engine) fn assignment_from_workload(&self, pod: &Pod) -> Option<&Assignment> {
        let workload = self.workloads.of(pod).filter(|_| !has_submitter(pod))?;
        let Some(driver) = &workload.driver else {
            return workload.shared_assignment.as_deref().filter(|_| !self.runs_in_recovery(pod));
        };
        self.cache.pod(driver).filter(|driver| has_submitter(driver))?;
        self.quota.cache.member(driver).map(Member::assignment)
    }

    /// Such a pod takes no user either, or the rules would place it again as that user's.
    fn runs_in_recovery(&self, pod: &Pod) -> bool {
        let queue = self.quota.cache.member(&pod.id.uid).map(|member| &member.assignment().queue);
        let queue = queue.or_else(|| pod.queue_info.as_ref()?.recorded_queue.as_ref());
        pod.node.is_some() && queue.is_some_and(QueuePath::is_recovery)
    }

    fn may_change_queue(&self, uid: &PodUid) -> bool {
        self.gated(uid).is_some() && !self.is_on_its_way(uid)
    }

    fn has_started_in_a_queue(&self, member: &Member) -> bool {
        !self.may_change_queue(member.order.uid()) && !member.assignment().queue.is_recovery()
    }

    /// Where a gang's pod has started without a submitter. The gate moves the gang's next pod there.
    pub fn assignment_of_unadmitted_gang(&self, pod: &Pod) -> Option<&Assignment> {
        if has_submitter(pod) || !matches!(pod.workload_role(), Some(MemberRole::Gang(_))) {
            return None;
        }
        let member = self.quota.cache.member(&pod.id.uid)?;
        self.has_started_in_a_queue(member).then(|| member.assignment())
    }

    /// The user of the gang's oldest pod that has a submitter, in the queue where the gang has started.
    fn assignment_of_gang(&self, id: &Id) -> Option<Assignment> {
        let members = || self.workloads.members(id).filter_map(|uid| self.quota.cache.member(uid));
        let submitted = members()
            .filter(|member| self.cache.pod(member.order.uid()).is_some_and(has_submitter));
        let started = members().filter(|member| self.has_started_in_a_queue(member));
        let submitted = oldest(submitted)?;
        let user = submitted.user.clone();
        Some(Assignment { user, ..oldest(started).unwrap_or(submitted).clone() })
    }

    pub(super) fn share_assignment_in_gang(&mut self, id: &Id, now: Timestamp) {
        if self.policy.queues.is_none() || !self.cache.gangs.has_pod_without_submitter(id) {
            return;
        }
        // A plan to preempt is for the queue that the gang has now.
        if self.workloads.members(id).any(|uid| self.preemptions.has_plan(uid)) {
            return;
        }
        let shared = self.assignment_of_gang(id).map(Box::new);
        let Some(gang) = self.workloads.all.get_mut(id) else { return };
        let has_changed = std::mem::replace(&mut gang.shared_assignment, shared.clone()) != shared;
        let is_outdated = |pod: &&Pod| {
            let own = self.quota.cache.member(&pod.id.uid).map(Member::assignment);
            let differs = own.zip(shared.as_deref()).is_some_and(|(own, shared)| own != shared);
            if has_submitter(pod) {
                has_changed && differs && self.may_change_queue(&pod.id.uid)
            } else {
                (has_changed || differs) && !self.runs_in_recovery(pod)
            }
        };
        let pods = self.workloads.members(id).filter_map(|uid| self.cache.pod(uid));
        let mut outdated: Vec<&Pod> = pods.filter(is_outdated).collect();
        // A gated pod with a submitter follows its user's first pod, so the others go first.
        outdated.sort_by_key(|pod| has_submitter(pod));
        let outdated: Vec<PodUid> = outdated.iter().map(|pod| pod.id.uid.clone()).collect();
        for uid in &outdated {
            self.quota.cache.remove(uid);
        }
        for uid in &outdated {
            if self.may_change_queue(uid) {
                self.start_over(uid, now);
            } else {
                self.account(uid, now);
            }
        }
    }
}

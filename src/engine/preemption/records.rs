//! `berth.dev/preempting`: keeping it equal to the plans, and taking over those of an earlier leader.

use jiff::Timestamp;

use super::plans::{LONGEST_BACKOFF, Phase};
use crate::cache::Waiter;
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::effect::Update;
use crate::model::{IndexMap, NodeName, PlannedRoom, PodUid, PreemptionRecord};

impl Engine {
    /// Takes over one plan or backoff from an earlier leader. Returns whether there was any.
    pub(in crate::engine) fn read_next_preemption_record(&mut self, now: Timestamp) -> bool {
        let Some(first) = self.preemptions.unread.pop() else { return false };
        self.spend(0);
        if self.policy.evicts_between_queues() {
            self.adopt_record(&first, now);
        }
        true
    }

    fn adopt_record(&mut self, first: &PodUid, now: Timestamp) {
        let pod = self.cache.pod(first).filter(|_| self.pods.contains_key(first));
        let Some(pod) = pod else { return };
        let record = pod.unbound.as_ref().and_then(|unbound| unbound.preempting.as_deref());
        let Some(record) = record.cloned() else { return };
        if record.room.is_empty() {
            let until = record.until.min(later(now, LONGEST_BACKOFF));
            return self.back_off_claimant(first, until, record);
        }
        if record.until <= now {
            return;
        }
        let Some(member) = self.quota.cache.member(first) else { return };
        if self.cache.position(first).is_some()
            || !self.lacks_only_shared_quota(first, &PlannedRoom::total(&record.room))
        {
            // The plan is over, but a gang that is partly evicted still has to lose its other pods.
            let queue = member.assignment().queue.clone();
            for together in &self.plan_evictions(first, &queue, &record, now).lists {
                self.drop_unless_begun(together);
            }
            return;
        }
        let workload = pod.workload_id().filter(|_| self.awaits_workload(first));
        let members = workload.into_iter().flat_map(|id| self.workloads.members(id));
        let members = members.filter(|uid| self.awaits_workload(uid));
        let nodes_of_pods = self.recover_planned_nodes(first, members, &record);
        let waiter = workload.cloned().map_or(Waiter::Pod(first.clone()), Waiter::Workload);
        self.add_plan(first, waiter, record, Phase::Adopted, now);
        self.end_holds_of_victims(first, now);
        self.nominate(first, nodes_of_pods);
    }

    /// A record does not say which pod goes where. Nominations do, and a plan with one node has its first
    /// pod there.
    fn recover_planned_nodes<'a>(
        &self,
        first: &'a PodUid,
        members: impl Iterator<Item = &'a PodUid>,
        record: &PreemptionRecord,
    ) -> Vec<(PodUid, NodeName)> {
        let planned = PlannedRoom::by_node(&record.room);
        let only = planned.keys().next().copied().filter(|_| planned.len() == 1);
        let nodes = members.chain([first]).filter_map(|uid| {
            let nominated = self.cache.pod(uid)?.unbound.as_ref()?.nominated.as_ref();
            let node = only.filter(|_| uid == first).or(nominated)?;
            planned.contains_key(node).then(|| (uid.clone(), node.clone()))
        });
        // The first pod may be among the members too.
        nodes.collect::<IndexMap<_, _>>().into_iter().collect()
    }

    /// The write that brings the pod's `berth.dev/preempting` up to date, if it is not.
    pub(in crate::engine) fn correct_preemption_record(&self, uid: &PodUid) -> Option<Update> {
        let state = &self.preemptions;
        let stored = self.cache.pod(uid)?.unbound.as_ref()?.preempting.as_deref();
        let plan = state.plans.get(uid).filter(|plan| !matches!(plan.phase, Phase::DryRun(_)));
        let backoff = || state.backoff_of(uid).filter(|_| self.cache.position(uid).is_none());
        let wanted = plan.map(|plan| &plan.record).or_else(backoff);
        (wanted != stored).then(|| Update::RecordPreemption(wanted.map(PreemptionRecord::record)))
    }
}

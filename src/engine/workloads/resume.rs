//! Taking over a workload from an earlier leader, and finishing a release that this had begun.
//!
//! The first pod to be released carries the record of the whole release, and the others their
//! nominations. A new leader acts on those before it makes any other decision.

use jiff::Timestamp;

use super::Id;
use crate::cache::Progress;
use crate::engine::Engine;
use crate::engine::passing::Passed;
use crate::model::{AdmissionRecord, Label, MemberRole, NodeName, Pod, PodUid};
use crate::place::Placer;
use crate::policy::WholeApplication;
use crate::quota::Stage;
use crate::workload::Request;
use crate::workload::placement::{place, pod_sets};

fn nominee(pod: &Pod) -> Option<&NodeName> {
    pod.unbound.as_ref()?.nominated.as_ref()
}

impl Engine {
    pub(super) fn resume(&mut self, id: &Id, now: Timestamp) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        if std::mem::replace(&mut workload.is_resumed, true) {
            return;
        }
        let pods = workload.driver.iter().chain(&workload.members);
        let mut gated = pods.filter_map(|uid| self.cache.pod(uid)).filter(|pod| pod.is_gated());
        if gated.any(Pod::is_recorded_as_starved) {
            workload.gathering.get_or_insert_default().passed = Passed::ENOUGH;
        }
        self.resume_release(id, now);
    }

    fn resume_release(&mut self, id: &Id, now: Timestamp) {
        let Some((record, gated)) = self.unfinished_release(id) else { return };

        let mut unplaced = Vec::new();
        for pod in &gated {
            self.index_selectors_of(&pod.id.uid);
            let placer = Placer::new(self.snapshot(now), pod);
            match placer.zip(nominee(pod)).and_then(|(placer, node)| placer.confirm(node)) {
                Some(choice) => self.cache.assume(pod.clone(), choice.node, Progress::Planned, now),
                None => unplaced.push(pod.id.uid.clone()),
            }
        }
        self.place_the_rest(id, unplaced, record.domain.as_ref(), now);

        // Only a nomination proves that a pod was part of the release. A pod without one goes if it
        // has a node and quota. Otherwise it waits, and the rest of a started gang has the first
        // claim to nodes.
        let mut members = Vec::new();
        for pod in &gated {
            let uid = &pod.id.uid;
            if nominee(pod).is_some()
                || self.cache.position(uid).is_some() && self.quota.shortfall(uid).is_none()
            {
                self.quota.cache.set(uid, Stage::Charged, &pod.requests);
                self.stop_awaiting(uid, now);
                members.push(uid.clone());
            } else {
                self.cache.forget(uid);
                self.leave_behind(uid);
            }
        }
        self.record_admission(id, &members, record);
    }

    /// The record of the gang's latest release, and the gated pods that may have been part of it.
    fn unfinished_release(&self, id: &Id) -> Option<(AdmissionRecord, Vec<Pod>)> {
        let workload = self.workloads.all.get(id).filter(|workload| workload.driver.is_none())?;
        let members = workload.members.iter().filter_map(|uid| self.cache.pod(uid));
        let (mut gated, started): (Vec<&Pod>, Vec<&Pod>) = members.partition(|pod| pod.is_gated());
        let records = started.iter().filter_map(|pod| pod.workload.as_ref()?.admission.as_deref());
        let record = records.max_by_key(|record| (record.newest, record.until))?.clone();
        gated.retain(|pod| Some(pod.created.into()) <= record.newest && !pod.has_other_gates());
        let is_left_behind =
            |pod: &Pod| pod.wait_record().is_some_and(|record| record.is_left_behind);
        gated.retain(|pod| {
            nominee(pod).is_some() || !(self.is_nominated_ahead(pod) || is_left_behind(pod))
        });
        gated.sort_by_cached_key(|pod| (nominee(pod).is_none(), pod.queue_order()));
        gated.truncate(self.gang_size(workload)?.saturating_sub(started.len()));
        Some((record, gated.into_iter().cloned().collect()))
    }

    /// Has it recorded that the pod is no part of its gang's release, unless its lack of a nomination shows that.
    pub(super) fn leave_behind(&mut self, uid: &PodUid) {
        let is_in_doubt = self.cache.pod(uid).is_some_and(|pod| !self.is_nominated_ahead(pod));
        if let Some(gated) = self.gated_mut(uid).filter(|_| is_in_doubt) {
            gated.is_left_behind = true;
            self.activate(uid);
        }
    }

    fn is_nominated_ahead(&self, pod: &Pod) -> bool {
        let scheduler = pod.unbound.as_ref().map(|unbound| &unbound.scheduler);
        !pod.has_topology_spread()
            && scheduler.is_some_and(|own| self.policy.is_kube_scheduler(own))
    }

    fn place_the_rest(
        &mut self,
        id: &Id,
        pods: Vec<PodUid>,
        domain: Option<&Label>,
        now: Timestamp,
    ) {
        let Some(first) = pods.first().and_then(|uid| self.pods.get(uid)) else { return };
        let (order, settings) = (first.order.clone(), WholeApplication::default());
        let request = Request { order, pods, executors: None, settings, started: None };
        self.spend(1);
        let snapshot = self.snapshot(now);
        if let Some(sets) = pod_sets(&request, snapshot, &self.policy)
            && let Some(placement) = place(&sets, |node, _| node.is_in(domain), snapshot)
        {
            self.assume_members(id, placement.pods, now);
        }
    }

    /// Whether the pod is gated still, and has a node with the rest of its gang.
    pub(in crate::engine) fn is_going_with_its_gang(&self, uid: &PodUid) -> bool {
        let is_member =
            |pod: &Pod| pod.is_gated() && matches!(pod.workload_role(), Some(MemberRole::Gang(_)));
        self.cache.pod(uid).is_some_and(is_member)
            && !self.awaits_workload(uid)
            && self.cache.position(uid).is_some()
    }

    /// Whether a gang is partly released, or partly evicted.
    pub fn has_gang_under_way(&self) -> bool {
        self.is_leader
            && (self.preemptions.is_evicting()
                || self.pods.keys().any(|uid| self.is_going_with_its_gang(uid)))
    }
}

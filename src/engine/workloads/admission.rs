//! Admitting a workload that has nodes, and the record of that which its pods carry.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::{Id, Workload};
use crate::cache::Progress;
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::pod::Gated;
use crate::model::{AdmissionRecord, Label, MemberRole, NodeName, Pod, PodUid, keys};
use crate::workload::placement::Placement;

impl Engine {
    /// Lets the request's pods go, after a dry run if they are several.
    pub(in crate::engine) fn admit(&mut self, id: &Id, placement: Placement, now: Timestamp) {
        let Some(request) = self.dequeue(id) else { return };
        let created = request.pods_in(&self.cache).map(|pod| Timestamp::from(pod.created));
        let mut record = AdmissionRecord {
            count: u32::try_from(request.pods.len()).unwrap_or(u32::MAX),
            nodes: placement.executors,
            until: later(now, request.settings.hold_time),
            newest: created.max().filter(|_| request.executors.is_none()),
            domain: placement.domain,
            ..AdmissionRecord::default()
        };
        if let Some(size) = &request.executors {
            record.count = size.executors;
            record.each = size.each.clone();
        }
        self.begin_dry_run(id, &request, now);
        self.assume_members(id, placement.pods, now);
        self.record_admission(id, &request.pods, record);
        self.hand_out_quota(id, &request, now);
        self.update_hold(id, now);
        self.hand_over_order(id, now);
        self.workloads.mark_changed(id);
    }

    /// Counts the pods on their nodes. They go in this order, if that matters to the scheduler.
    pub(super) fn assume_members(
        &mut self,
        id: &Id,
        pods: Vec<(PodUid, NodeName)>,
        now: Timestamp,
    ) {
        let mut placed = pods.iter().filter_map(|(uid, _)| self.cache.pod(uid));
        let has_rules = placed.any(|pod| pod.selectors().next().is_some());
        if let Some(workload) = self.workloads.all.get_mut(id) {
            let in_order = pods.iter().rev().filter(|_| has_rules);
            // The pods of an earlier admission that are still to go stay ahead.
            workload.in_waves.splice(..0, in_order.map(|(uid, _)| uid.clone()));
        }
        for (uid, node) in pods {
            if let Some(pod) = self.cache.pod(&uid) {
                self.cache.assume(pod.clone(), node, Progress::Planned, now);
            }
        }
    }

    /// Keeps the record, and has it written on each pod as that is released.
    pub(super) fn record_admission(&mut self, id: &Id, pods: &[PodUid], record: AdmissionRecord) {
        let text = record.record();
        for uid in pods {
            if let Some(gated) = self.gated_mut(uid) {
                gated.annotations.push((keys::HELD, Some(text.clone())));
            }
        }
        if let Some(workload) = self.workloads.all.get_mut(id) {
            workload.admission = Some(record.into());
        }
    }

    /// Whether the pod was admitted with its gang, or its application still holds room or quota for it. A gang's
    /// pods beyond its size were not.
    pub(in crate::engine) fn is_admitted(&self, pod: &Pod, now: Timestamp) -> bool {
        let has_record = self.gated(&pod.id.uid).is_none_or(Gated::is_admitted);
        let is_in_gang = matches!(pod.workload_role(), Some(MemberRole::Gang(_)));
        let application =
            self.workloads.of(pod).filter(|own| own.driver.is_some() && own.request().is_none());
        is_in_gang && has_record
            || application
                .and_then(|own| own.admission.as_ref())
                .is_some_and(|record| record.until > now)
    }

    /// A gang's record. A spare pod carries it too, since it may outlast the pods that were admitted,
    /// and later ones have to follow it to their domain.
    pub(in crate::engine) fn record_for_spare(&self, pod: &Pod) -> Option<SmolStr> {
        let gang = self.workloads.of(pod).filter(|workload| workload.driver.is_none())?;
        Some(gang.admission.as_ref()?.record())
    }

    /// The topology domain that a gated pod's workload was admitted to.
    pub(in crate::engine) fn domain_of(&self, pod: &Pod) -> Option<Label> {
        self.recorded_domain(self.workloads.of(pod).filter(|_| pod.is_gated())?)
    }

    pub(super) fn recorded_domain(&self, workload: &Workload) -> Option<Label> {
        let (record, key) = (workload.admission.as_ref()?, &self.policy.topology.zone_label);
        if !record.one_zone {
            return record.domain.clone();
        }
        let zone = record.zone.clone().or_else(|| {
            let node = self.cache.pod(workload.driver.as_ref()?)?.node.as_ref()?;
            self.cache.node(node)?.label(key).cloned()
        });
        Some((key.clone(), zone?))
    }
}

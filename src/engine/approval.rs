//! Quota for what cannot wait at the gate: a pod that names its node, and a resize.
//!
//! Admission approves these, and an approval is charged until the watch shows its pod.

use std::collections::{BTreeSet, VecDeque};

use indexmap::map::Entry;
use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::backoff::later;
use crate::model::{
    Assignment, IndexMap, Namespace, NamespaceFacts, Pod, PodName, PodUid, QueueInfo, QueueOrder,
    ResourceVersion, Resources,
};
use crate::quota::{Affiliation, Charge, Member, QuotaCache, Refusal, Stage};

/// How long an approval is charged. If the API server goes on to refuse the request, no watch event
/// ends it.
const LASTS: SignedDuration = SignedDuration::from_secs(30);

/// A pod has no UID at admission.
type PodKey = (Namespace, PodName);

#[derive(Clone, Default)]
pub struct Approvals {
    open: IndexMap<PodKey, Approval>,
    by_end: VecDeque<(Timestamp, PodKey)>,
}

#[derive(Clone, Default)]
struct Approval {
    /// What the pod will request once the watch shows it.
    requests: Resources,
    end: Timestamp,
    /// Its entries in the quota cache, one for each queue that it was approved in. Another webhook
    /// can change the pod's queue between two calls.
    members: BTreeSet<PodUid>,
}

impl Approvals {
    fn end_if(
        &mut self,
        key: PodKey,
        quotas: &mut QuotaCache,
        is_over: impl Fn(&Approval) -> bool,
    ) {
        if let Entry::Occupied(entry) = self.open.entry(key)
            && is_over(entry.get())
        {
            for uid in entry.swap_remove().members {
                quotas.remove(&uid);
            }
        }
    }

    pub fn end_if_shown(&mut self, pod: &Pod, quotas: &mut QuotaCache) {
        if !self.open.is_empty() {
            let key = (pod.id.namespace.clone(), pod.id.name().clone());
            self.end_if(key, quotas, |approval| {
                approval.requests.short_of(&pod.requests).is_none()
            });
        }
    }

    pub fn expire(&mut self, quotas: &mut QuotaCache, now: Timestamp) {
        while let Some((_, key)) = self.by_end.pop_front_if(|(end, _)| *end <= now) {
            self.end_if(key, quotas, |approval| approval.end <= now);
        }
    }

    pub fn next_end(&self) -> Option<Timestamp> {
        self.by_end.front().map(|(end, _)| *end)
    }
}

impl Engine {
    /// Checks the charge against the quota and, given `charged_at`, makes it. Asking again about
    /// the same pod, as the API server does when it reinvokes webhooks, charges once.
    pub fn approve(
        &mut self,
        name: &PodName,
        Charge { mut affiliation, mut cost, requests, node }: Charge,
        namespace: &NamespaceFacts,
        charged_at: Option<Timestamp>,
    ) -> Result<(), Refusal> {
        if node.is_some_and(|node| self.would_take_planned_room(&node, &cost)) {
            return Err(Refusal::RoomIsHeld);
        }
        let (quotas, key) = (&mut self.quota.cache, (namespace.name.clone(), name.clone()));
        let queue = affiliation.assignment.queue.clone();
        let text = format!("approval/{}/{name}/{queue}", namespace.name);
        let uid = PodUid::from(text.as_str());
        if let Some(fault) =
            namespace.unreadable_limit().filter(|_| quotas.tree.takes_namespace_quota(&queue))
        {
            return Err(Refusal::BadQuota(fault.clone()));
        }
        if affiliation.app.is_empty() {
            affiliation.app = text.as_str().into();
        }
        let order = QueueOrder::new(0, charged_at.into(), ResourceVersion::default(), uid.clone());
        let mut member = Member {
            affiliation: affiliation.into(),
            order,
            cost: cost.clone().into(),
            stage: Stage::Charged,
            lasts: false,
        };
        if let Some(earlier) = quotas.member(&uid) {
            // An earlier request for this name may still succeed, so the larger of the two is
            // charged.
            member.cost = cost.beyond(&earlier.cost).into();
            cost.raise_to(&earlier.cost);
        }
        // Only quota is checked. The kubelet refuses a pod that does not fit its node.
        if let Some(shortfall) = quotas.shortfall(&member, Some(namespace)) {
            return Err(Refusal::OverQuota(shortfall.into()));
        }
        let Some(now) = charged_at else { return Ok(()) };
        quotas.remove(&uid);
        quotas.insert(Member { cost: cost.into(), ..member });
        quotas.apply_namespace_quota(&queue, namespace);

        let approval = self.quota.approvals.open.entry(key.clone()).or_default();
        approval.requests.raise_to(&requests);
        approval.members.insert(uid);
        approval.end = later(now, LASTS);
        self.quota.approvals.by_end.push_back((approval.end, key));
        Ok(())
    }

    /// Whether a pod that names its node may run in the recovery queue.
    pub fn may_recover(&self, queue_info: &QueueInfo, affiliation: &Affiliation) -> bool {
        self.quota.recovery.has_room_for(affiliation, queue_info)
    }

    /// `None` if the resize costs no quota: it only shrinks, the pod is in no queue, or it still waits.
    pub fn charge_for_resize(&self, old: &Pod, requests: Resources) -> Option<Charge> {
        requests.short_of(&old.requests)?;
        let (quotas, queue_info) = (&self.quota.cache, old.queue_info.as_deref()?);
        let member = quotas.member(&old.id.uid).filter(|member| member.stage == Stage::Charged);
        if let Some((member, known)) = member.zip(self.cache.pod(&old.id.uid)) {
            let affiliation = Affiliation::clone(&member.affiliation);
            return Some(Charge {
                affiliation,
                cost: requests.beyond(&known.requests),
                requests,
                node: known.node.clone(),
            });
        }
        if self.policy.queues.is_none() || old.is_gated() {
            return None;
        }
        // The watch has not yet shown the pod as it is, so none of it is charged.
        let assignment: Assignment =
            quotas.tree.assignment(queue_info.recorded_queue.clone()?, queue_info.user.clone()?);
        Some(Charge {
            affiliation: Affiliation::of(old, queue_info, assignment),
            cost: requests.clone(),
            node: old.node.clone(),
            requests,
        })
    }
}

//! Evicting a whole gang for a Reservation, even if the leader crashes or one eviction is refused.
//!
//! Each pod is marked before any is evicted. So whoever finds a marked gang that has lost a pod evicts the rest.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::engine::backoff::later;
use crate::engine::effect::EffectKind;
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{GangEviction, IndexMap, MemberRole, Pod, PodRef, WorkloadId, keys};
use crate::reservation::Reclaim;

/// How long a mark counts. One that is left from a plan that came to nothing must not evict a gang days later.
const MARK_LASTS: SignedDuration = SignedDuration::from_mins(5);
const RETRY_PERIOD: SignedDuration = SignedDuration::from_secs(5);

fn gang_of(pod: &Pod) -> Option<&Arc<WorkloadId>> {
    pod.workload_id().filter(|_| matches!(pod.workload_role(), Some(MemberRole::Gang(_))))
}

fn mark_of(pod: &Pod, now: Timestamp) -> Option<GangEviction> {
    pod.workload.as_ref()?.eviction.filter(|mark| mark.until > now)
}

impl Engine {
    pub(super) fn mark_gangs(&mut self, victims: &[PodRef], now: Timestamp) {
        let mut gangs = IndexMap::<_, Vec<_>>::default();
        for pod in victims.iter().filter_map(|victim| self.cache.pod(&victim.uid)) {
            if let Some(id) = gang_of(pod) {
                gangs.entry(id.clone()).or_default().push(pod.id.clone());
            }
        }
        for pods in gangs.into_values().filter(|pods| pods.len() > 1) {
            let mark = GangEviction { pods: pods.len(), until: later(now, MARK_LASTS) };
            for pod in pods {
                self.reservations.evictions.await_mark(&pod.uid, mark);
                self.send(pod, EffectKind::annotate(keys::RECLAIMING, serde_json::json!(mark)));
            }
        }
    }

    pub(in crate::engine) fn finish_gang_eviction(&mut self, id: &Arc<WorkloadId>, now: Timestamp) {
        if self.policy.reservations.reclaim != Reclaim::Evict {
            return;
        }
        let bound = || {
            let members = self.workloads.members(id).filter_map(|uid| self.cache.pod(uid));
            members.filter(|pod| pod.node.is_some())
        };
        let present = bound().count();
        let left = bound().filter(|pod| mark_of(pod, now).is_some_and(|mark| present < mark.pods));
        let left: Vec<_> = left.map(|pod| pod.id.clone()).collect();
        if left.is_empty() {
            return;
        }
        self.queue.wake_at(later(now, RETRY_PERIOD), Timer::Workload(id.clone()));
        for pod in left {
            if !self.refusals.spares(&pod, now) && self.count_as_victim(&pod.uid, None) {
                self.send(pod, EffectKind::Evict(PodEvent::ReclaimedWithGang));
            }
        }
    }
}

//! Gangs of which only some pods have nodes, as after a node has failed. The bound pods take room
//! and do no work, so after a while they are evicted, and the gang waits whole again.

use jiff::{SignedDuration, Timestamp};

use super::Id;
use crate::engine::backoff::later;
use crate::engine::effect::EffectKind;
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{Controller, Pod};

/// Time for an autoscaler to add a node.
const BINDING_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

fn is_made_again_at_no_cost(pod: &Pod) -> bool {
    let lifetime = pod.lifetime.as_ref().filter(|lifetime| lifetime.is_evictable);
    lifetime.is_some_and(|lifetime| lifetime.controller == Some(Controller::Replicas))
}

impl Engine {
    pub(super) fn follow_partly_bound(&mut self, id: &Id, now: Timestamp) {
        let workload = self.workloads.all.get(id).filter(|workload| workload.driver.is_none());
        let Some(workload) = workload else { return };
        let Some(size) = self.gang_size(workload) else { return };
        let live = workload.members.len();
        let mut unbound = workload.members.iter().filter(|uid| self.pods.contains_key(*uid));
        let first_unbound = unbound.next().cloned();
        let bound = live - unbound.count() - usize::from(first_unbound.is_some());
        let Some(first_unbound) = first_unbound.filter(|_| (1..size).contains(&bound)) else {
            return self.set_stuck_since(id, None);
        };
        if !self.has_been_stuck_for(id, BINDING_TIMEOUT, now) {
            return;
        }
        let Some(finished) = self.count_finished(id, &first_unbound, now) else { return };
        // If enough pods are bound or done, the unbound ones are spares. If too few exist, the gang could
        // not start again after an eviction.
        if bound + finished >= size || live + finished < size {
            return;
        }

        self.set_stuck_since(id, Some(now));
        self.queue.wake_at(later(now, BINDING_TIMEOUT), Timer::Workload(id.clone()));
        self.counts.partly_bound_gangs += 1;
        let started = self.workloads.members(id).filter(|uid| !self.awaits_workload(uid));
        let started: Vec<&Pod> = started.filter_map(|uid| self.cache.pod(uid)).collect();
        if started.iter().all(|pod| is_made_again_at_no_cost(pod)) {
            for pod in started.iter().map(|pod| pod.id.clone()).collect::<Vec<_>>() {
                self.send(pod, EffectKind::Evict(PodEvent::GangEvicted { bound, size }));
            }
        } else {
            self.emit(
                &first_unbound,
                PodEvent::GangPartlyBound { bound, size, after: BINDING_TIMEOUT },
            );
        }
    }
}

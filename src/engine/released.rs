//! Following a pod from its release to its binding, and reporting when it is not bound as planned.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::backoff::later;
use super::effect::{EffectKind, Update};
use super::node_backoff::Evidence;
use super::pod::{ChosenNode, PodState, Released, TrackedPod};
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::model::{NodeName, PodUid, Release, keys};
use crate::place::{Ladder, Placer};

/// Time for the scheduler to see a nomination go, and for berth to see which pods it had blocked.
const SETTLE: SignedDuration = SignedDuration::from_secs(1);
/// How long a pod with ResourceClaims keeps its nomination while the scheduler does not try it.
const TRIED_WITHIN: SignedDuration = SignedDuration::from_secs(30);

/// Nominations that were withdrawn lately.
#[derive(Clone)]
pub struct Withdrawals {
    nodes: BTreeSet<NodeName>,
    /// When the earliest of them had been made.
    since: Timestamp,
    last: Timestamp,
}

impl Engine {
    pub(super) fn follow_binding(&mut self, tracked: TrackedPod, now: Timestamp) {
        let TrackedPod { id, chosen, ladder, group, .. } = tracked;
        let Some(bound) =
            self.cache.pod(&id.uid).and_then(|pod| pod.node.clone()).filter(|_| self.is_leader)
        else {
            return;
        };
        if let Some(ChosenNode { node: chosen, .. }) = chosen
            && chosen != bound
        {
            if let Some(group) = group {
                self.node_backoff.refused(group, chosen.clone(), Evidence::BoundElsewhere, now);
            }
            self.counts.bound_elsewhere += 1;
            self.send(
                id.clone(),
                EffectKind::Event(PodEvent::BoundElsewhere { chosen, bound: bound.clone() }),
            );
        }
        if let Some(recorded) = ladder {
            self.spend(1);
            let ladder = Ladder::new(&recorded.locality, &self.policy.topology, || {
                self.cache.objects().nodes_for_ladder(&recorded.locality)
            });
            let level = ladder.level_of(&bound, self.cache.node(&bound)).as_str();
            if recorded.level.as_deref() != Some(level) {
                self.send(id, EffectKind::annotate(keys::LEVEL, level));
            }
        }
    }

    /// The scheduler can leave a failed pod's nomination in place, where it keeps other pods off
    /// the node and stops autoscalers from helping.
    pub(super) fn follow_failure(&mut self, uid: &PodUid, now: Timestamp) -> Option<Update> {
        let unbound = self.cache.pod(uid)?.unbound.as_deref()?;
        let tracked = self.pods.get_mut(uid)?;
        let (chosen, event) = match (unbound.released.clone()?, unbound.attempts.failure.clone()) {
            (Release::Pinned(chosen), Some(failure)) => {
                self.replace_if_stuck(uid, chosen, failure, now);
                return None;
            }
            (Release::Nominated(chosen), Some(failure)) => {
                (chosen.clone(), PodEvent::NomineeRefused { chosen, failure })
            }
            // The scheduler never tries a pod whose ResourceClaim is missing, and says nothing of it.
            (Release::Nominated(chosen), None) if unbound.has_resource_claims => {
                let since = tracked.chosen.as_ref().map_or(Timestamp::MIN, |chosen| chosen.at);
                if now < later(since, TRIED_WITHIN) {
                    self.queue.wake_at(later(since, TRIED_WITHIN), Timer::Pod(uid.clone()));
                    return None;
                }
                (chosen.clone(), PodEvent::NomineeNotTried(chosen))
            }
            _ => return None,
        };
        let since = tracked.chosen.take().map_or(Timestamp::MIN, |chosen| chosen.at);
        let clear = unbound.nominated.as_ref() == Some(&chosen);
        let new = || Withdrawals { nodes: BTreeSet::new(), since, last: now };
        let withdrawals = self.withdrawals.get_or_insert_with(new);
        withdrawals.nodes.insert(chosen);
        withdrawals.since = withdrawals.since.min(since);
        withdrawals.last = now;
        self.queue.wake_at(later(now, SETTLE), Timer::Withdrawals);
        // A failure ends the assumption by itself.
        if matches!(event, PodEvent::NomineeNotTried(_)) {
            self.cache.forget(uid);
        }
        self.emit(uid, event);
        Some(Update::Withdraw { clear })
    }

    /// Kubernetes 1.30 does not retry the pods that a withdrawn nomination had kept off its node.
    pub(super) fn wake_pods_behind_withdrawals(&mut self, now: Timestamp) {
        let Some(withdrawals) = self.withdrawals.take() else { return };
        let has_failed_meanwhile = |pod: &&TrackedPod| match pod.state {
            PodState::Released(Released { failed_at: Some(at), .. }) => at >= withdrawals.since,
            _ => false,
        };
        let woken: Vec<_> = (self.pods.values().filter(has_failed_meanwhile))
            .filter_map(|pod| Placer::new(self.snapshot(now), self.cache.pod(&pod.id.uid)?))
            .filter(|placer| self.policy.is_kube_scheduler(&placer.unbound.scheduler))
            .filter(|placer| withdrawals.nodes.iter().any(|node| placer.could_have(node)))
            .map(|placer| placer.pod.id.clone())
            .collect();
        for pod in woken {
            self.send(pod, EffectKind::annotate(keys::WAKE, now));
        }
        // The scheduler may not have seen the latest of them yet.
        if later(withdrawals.last, SETTLE) > now {
            self.queue.wake_at(later(now, SETTLE), Timer::Withdrawals);
            self.withdrawals = Some(withdrawals);
        }
    }
}

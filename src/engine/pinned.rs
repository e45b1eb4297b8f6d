//! Replacing a pod that is pinned to a node where it cannot run. A released pod's node affinity
//! cannot be changed.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::backoff::later;
use super::effect::EffectKind;
use super::pod::TrackedPod;
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::model::{Controller, IndexMap, Namespace, NodeName, Pod, PodUid, Uid};

/// How long the scheduler has to go on refusing a pod whose node still exists.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// The most evictions for one owner at a time, as the replacements may fare no better.
const MOST_EVICTIONS: usize = 3;
const REMEMBERED: SignedDuration = SignedDuration::from_mins(10);
/// How long an eviction counts if the owner takes it as a failure, as a Job with a `backoffLimit`
/// does.
const REMEMBERED_IF_COSTLY: SignedDuration = SignedDuration::from_hours(24);

/// For each owner, when each of its recent evictions ceases to count.
#[derive(Clone, Default)]
pub struct Replacements(IndexMap<(Namespace, Option<Uid>), VecDeque<Timestamp>>);

impl Replacements {
    pub fn expire(&mut self, now: Timestamp) {
        self.0.retain(|_, ends| ends.back().is_some_and(|end| *end > now));
    }
}

impl Engine {
    /// Evicts a pinned pod that the scheduler keeps refusing, if its owner will make another.
    pub(super) fn replace_if_stuck(
        &mut self,
        uid: &PodUid,
        chosen: NodeName,
        failure: SmolStr,
        now: Timestamp,
    ) {
        let Some(released) = self.pods.get_mut(uid).and_then(TrackedPod::released_mut) else {
            return;
        };
        let is_new = released.stuck_on.replace(chosen.clone()).is_none();
        let pause =
            if is_new && self.cache.node(&chosen).is_none() { SignedDuration::ZERO } else { GRACE };
        let due = released.replace_at.get_or_insert_with(|| later(now, pause));
        let Some(pod @ Pod { unbound: Some(unbound), .. }) = self.cache.pod(uid) else { return };
        let lifetime = pod.lifetime.as_ref().filter(|lifetime| {
            lifetime.is_evictable || lifetime.controller == Some(Controller::GameServer)
        });
        let Some(controller) = lifetime.and_then(|lifetime| lifetime.controller.clone()) else {
            self.emit(uid, PodEvent::PinnedNodeRefused { chosen, failure });
            return;
        };
        if now < *due {
            self.queue.wake_at(*due, Timer::Pod(uid.clone()));
            return;
        }
        *due = later(now, GRACE);
        self.queue.wake_at(*due, Timer::Pod(uid.clone()));

        // The scheduler is preempting for it, or room has just come free there.
        let has_prospect = unbound.nominated.is_some() || self.cache.position(uid).is_some();
        if has_prospect && self.cache.node(&chosen).is_some() {
            return;
        }

        let remembered =
            if controller == Controller::Replicas { REMEMBERED } else { REMEMBERED_IF_COSTLY };
        // Each GameServer has one pod, so those of a namespace are counted together.
        let owner = unbound.owner.clone().filter(|_| controller != Controller::GameServer);
        let ends = self.replacements.0.entry((pod.id.namespace.clone(), owner)).or_default();
        ends.retain(|end| *end > now);
        if ends.len() < MOST_EVICTIONS {
            ends.push_back(later(now, remembered));
            self.send(
                pod.id.clone(),
                EffectKind::Evict(PodEvent::PinnedPodReplaced { chosen, failure }),
            );
        } else {
            self.emit(
                uid,
                PodEvent::TooManyReplacements { chosen, failure, count: MOST_EVICTIONS },
            );
        }
    }
}

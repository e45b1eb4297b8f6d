//! Evicting a Reservation's victims. None goes until all have passed a dry run, since one refusal would make
//! the others' evictions useless, or split a gang.

use jiff::{SignedDuration, Timestamp};

use crate::engine::backoff::later;
use crate::engine::effect::{EffectKind, Outcome};
use crate::engine::event::ReservationName;
use crate::engine::{Engine, PodEvent};
use crate::model::{IndexMap, IndexSet, PodRef, PodUid, ReservationId};

/// How long to try other pods after an eviction was refused. It is short, as the booking's start is near.
const SPARED_FOR: SignedDuration = SignedDuration::from_secs(10);
/// How long evictions wait for nominations that cannot be written.
const NOMINATED_WITHIN: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Default)]
pub struct Evictions {
    /// Each victim, from when it is chosen until it has gone.
    victims: IndexMap<PodUid, ReservationId>,
    unsent: IndexMap<ReservationId, Unsent>,
}

#[derive(Clone)]
struct Unsent {
    since: Timestamp,
    pods: Vec<PodRef>,
    /// Those whose dry runs have not passed.
    untried: IndexSet<PodUid>,
}

impl Evictions {
    pub fn has(&self, uid: &PodUid) -> bool {
        self.victims.contains_key(uid)
    }

    pub fn victims(&self) -> impl Iterator<Item = &PodUid> {
        self.victims.keys()
    }

    /// Returns the Reservation whose other victims were waiting for this one's dry run.
    pub fn forget(&mut self, uid: &PodUid) -> Option<ReservationId> {
        let id = self.victims.swap_remove(uid)?;
        self.unsent.get_mut(&id)?.untried.swap_remove(uid).then_some(id)
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.victims.is_empty() && self.unsent.is_empty()
    }
}

impl Engine {
    pub(super) fn begin_eviction(&mut self, pod: PodRef, id: &ReservationId, now: Timestamp) {
        self.reservations.departing.set(&pod.uid, self.cache.position(&pod.uid));
        let evictions = &mut self.reservations.evictions;
        evictions.victims.insert(pod.uid.clone(), id.clone());
        let unsent = evictions.unsent.entry(id.clone()).or_insert_with(|| Unsent {
            since: now,
            pods: Vec::new(),
            untried: IndexSet::default(),
        });
        unsent.untried.insert(pod.uid.clone());
        unsent.pods.push(pod.clone());
        self.send(pod, EffectKind::DryRunEviction);
    }

    /// Room that came free before the booked pods were nominated could go to any pod past the gate.
    /// Returns whether evictions still wait.
    pub(super) fn send_evictions(
        &mut self,
        id: &ReservationId,
        are_nominated: bool,
        now: Timestamp,
    ) -> bool {
        if self.reservations.all.get(id).is_none_or(|one| one.periods.is_empty()) {
            self.cancel_evictions(id);
        }
        let all = &mut self.reservations.evictions.unsent;
        let Some(unsent) = all.get(id) else { return false };
        let may_go = are_nominated || later(unsent.since, NOMINATED_WITHIN) <= now;
        if !(may_go && unsent.untried.is_empty()) {
            return true;
        }
        for pod in all.swap_remove(id).into_iter().flat_map(|unsent| unsent.pods) {
            let event = PodEvent::Reclaimed(ReservationName::within(&pod.namespace, id));
            self.send(pod, EffectKind::Evict(event));
        }
        false
    }

    fn cancel_evictions(&mut self, id: &ReservationId) {
        let evictions = &mut self.reservations.evictions;
        for pod in evictions.unsent.swap_remove(id).into_iter().flat_map(|unsent| unsent.pods) {
            evictions.victims.swap_remove(&pod.uid);
            self.cache.changes.mark_pod(pod.uid);
        }
    }

    pub(in crate::engine) fn dry_run_answered_for_reservation(
        &mut self,
        victim: &PodRef,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Option<()> {
        let is_refused = matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_));
        let evictions = &mut self.reservations.evictions;
        let id = evictions.victims.get(&victim.uid)?.clone();
        let untried = &mut evictions.unsent.get_mut(&id)?.untried;
        untried.swap_remove(&victim.uid).then_some(())?;
        if is_refused || untried.is_empty() {
            self.reservations.mark_changed(&id);
        }
        if is_refused {
            self.cancel_evictions(&id);
            self.spare_from_reclaim(victim, outcome, now);
        }
        Some(())
    }

    pub(in crate::engine) fn reclaim_answered(
        &mut self,
        victim: &PodRef,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        if matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_))
            && let Some(id) = self.reservations.evictions.victims.swap_remove(&victim.uid)
        {
            self.spare_from_reclaim(victim, outcome, now);
            self.reservations.mark_changed(&id);
        }
    }

    fn spare_from_reclaim(&mut self, victim: &PodRef, outcome: &Outcome, now: Timestamp) {
        let is_unanswered = matches!(outcome, Outcome::Unknown(_));
        self.refusals.of_pod(victim, SPARED_FOR, now);
        self.refusals.of_namespace(&victim.namespace, is_unanswered, later(now, SPARED_FOR));
    }
}

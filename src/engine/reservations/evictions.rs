//! Evicting a Reservation's victims. None goes until all have passed a dry run, since one refusal would make
//! the others' evictions useless, or split a gang.

use jiff::{SignedDuration, Timestamp};

use crate::engine::backoff::later;
use crate::engine::effect::{EffectKind, Outcome};
use crate::engine::event::ReservationName;
use crate::engine::{Engine, PodEvent};
use crate::model::{GangEviction, IndexMap, IndexSet, PodRef, PodUid, ReservationId, keys};

/// How long to try other pods after an eviction was refused. It is short, as the booking's start is near.
const SPARED_FOR: SignedDuration = SignedDuration::from_secs(10);
/// How long evictions wait for nominations that cannot be written.
const NOMINATED_WITHIN: SignedDuration = SignedDuration::from_secs(5);
/// How long they wait for a gang's marks, before other victims are chosen.
const MARKED_WITHIN: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Default)]
pub struct Evictions {
    /// Each victim, from when it is chosen until it has gone. The rest of a gang goes for no Reservation in particular.
    victims: IndexMap<PodUid, Option<ReservationId>>,
    unsent: IndexMap<ReservationId, Unsent>,
}

#[derive(Clone)]
struct Unsent {
    since: Timestamp,
    pods: Vec<PodRef>,
    /// The victims whose dry runs have not passed.
    untried: IndexSet<PodUid>,
    /// The annotation that each pod of a gang must have before any is evicted.
    marks: Vec<(PodUid, GangEviction)>,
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
        let id = self.victims.swap_remove(uid)??;
        self.unsent.get_mut(&id)?.untried.swap_remove(uid).then_some(id)
    }

    pub fn reservation_of(&self, victim: &PodUid) -> Option<&ReservationId> {
        self.victims.get(victim)?.as_ref()
    }

    pub fn await_mark(&mut self, uid: &PodUid, mark: GangEviction) {
        if let Some(Some(id)) = self.victims.get(uid)
            && let Some(unsent) = self.unsent.get_mut(id)
        {
            unsent.marks.push((uid.clone(), mark));
        }
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.victims.is_empty() && self.unsent.is_empty()
    }
}

impl Engine {
    /// Returns false if the pod is a victim already.
    pub(super) fn count_as_victim(&mut self, uid: &PodUid, id: Option<&ReservationId>) -> bool {
        let is_new = !self.reservations.evictions.has(uid);
        if is_new {
            self.reservations.departing.set(uid, self.cache.position(uid));
            self.reservations.evictions.victims.insert(uid.clone(), id.cloned());
        }
        is_new
    }

    pub(super) fn begin_eviction(&mut self, pod: PodRef, id: &ReservationId, now: Timestamp) {
        self.count_as_victim(&pod.uid, Some(id));
        let evictions = &mut self.reservations.evictions;
        let unsent = evictions.unsent.entry(id.clone()).or_insert_with(|| Unsent {
            since: now,
            pods: Vec::new(),
            untried: IndexSet::default(),
            marks: Vec::new(),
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
        let unmarked = unsent.marks.iter().find_map(|(uid, mark)| {
            self.cache
                .pod(uid)
                .filter(|pod| pod.workload.as_ref().is_some_and(|own| own.eviction != Some(*mark)))
        });
        if let Some(pod) = unmarked.map(|pod| pod.id.clone()) {
            if later(unsent.since, MARKED_WITHIN) <= now {
                self.cancel_evictions(id);
                self.spare_from_reclaim(&pod, false, now);
            }
            return true;
        }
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
        let unsent = self.reservations.evictions.unsent.swap_remove(id);
        let Some(Unsent { pods, marks, .. }) = unsent else { return };
        let marked: IndexSet<_> = marks.into_iter().map(|(uid, _)| uid).collect();
        for pod in pods {
            self.reservations.evictions.victims.swap_remove(&pod.uid);
            self.cache.changes.mark_pod(pod.uid.clone());
            if marked.contains(&pod.uid) {
                self.send(pod, EffectKind::Annotate(vec![(keys::RECLAIMING, None)]));
            }
        }
    }

    pub(in crate::engine) fn dry_run_answered_for_reservation(
        &mut self,
        victim: &PodRef,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let is_refused = matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_));
        let evictions = &mut self.reservations.evictions;
        let Some(id) = evictions.reservation_of(&victim.uid).cloned() else { return };
        let Some(Unsent { untried, .. }) = evictions.unsent.get_mut(&id) else { return };
        if !untried.swap_remove(&victim.uid) {
            return;
        }
        if is_refused || untried.is_empty() {
            self.reservations.mark_changed(&id);
        }
        if is_refused {
            self.cancel_evictions(&id);
            self.spare_from_reclaim(victim, matches!(outcome, Outcome::Unknown(_)), now);
        }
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
            self.spare_from_reclaim(victim, matches!(outcome, Outcome::Unknown(_)), now);
            self.cache.changes.mark_pod(victim.uid.clone());
            if let Some(id) = id {
                self.reservations.mark_changed(&id);
            }
        }
    }

    fn spare_from_reclaim(&mut self, victim: &PodRef, is_unanswered: bool, now: Timestamp) {
        self.refusals.of_pod(victim, SPARED_FOR, now);
        self.refusals.of_namespace(&victim.namespace, is_unanswered, later(now, SPARED_FOR));
    }
}

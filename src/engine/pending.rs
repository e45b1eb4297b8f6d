//! Room for pods that are past the gate and have no node.
//!
//! The scheduler gives such a pod the first room that fits it. So berth counts it there before it
//! decides about any gated pod, and never promises the same room twice.

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::backoff::later;
use super::effect::EffectKind;
use super::pod::{PodState, Released};
use super::queue::Timer;
use crate::cache::Progress;
use crate::model::{Pod, PodUid, Release, keys};
use crate::place::{Placer, Snapshot};
use crate::quota::Entitlement;

/// How long the scheduler gets to try a failed pod again. Its longest backoff is 10 s.
const RETRIED_WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// After this many guesses that came to nothing, the pod lacks something that berth cannot judge.
const GUESSES: u8 = 3;

/// The scheduler's words for a node that would do if pods left it.
const LACK_OF_ROOM: [&str; 3] = ["Insufficient", "Too many pods", "free ports"];

/// Its words for what berth does not know of such a pod, so that a node with room may be of no use.
const UNJUDGED: [&str; 4] = ["volume", "available disk", "free storage", "allocate all claims"];

/// Takes the scheduler's message on a pod that it could not place.
pub fn lacks_only_room(failure: &str) -> bool {
    let names = |words: &&str| failure.contains(words);
    LACK_OF_ROOM.iter().any(names) && !UNJUDGED.iter().any(names)
}

impl Engine {
    fn released_mut(&mut self, uid: &PodUid) -> Option<&mut Released> {
        if let PodState::Released(released) = &mut self.pods.get_mut(uid)?.state {
            Some(released)
        } else {
            None
        }
    }

    fn lacks_room(&self, pod: &Pod) -> Option<bool> {
        let (unbound, tracked) = (pod.unbound.as_ref()?, self.pods.get(&pod.id.uid)?);
        let PodState::Released(released) = &tracked.state else { return None };
        if self.preemptions.has_plan(&pod.id.uid) {
            return Some(false);
        }
        if self.refused.contains_key(&pod.id.uid) {
            return Some(true);
        }
        let is_waiting = match (&unbound.released, &unbound.attempts.failure) {
            // That is about to be withdrawn.
            (Some(Release::Nominated(_)), _) => false,
            (_, Some(failure)) => lacks_only_room(failure),
            (released, None) => *released == Some(Release::Unplaced),
        };
        // One that the scheduler has nominated is counted on that node.
        let is_counted = unbound.nominated.is_some() || self.cache.position(&pod.id.uid).is_some();
        Some(
            is_waiting
                && !is_counted
                && (pod.lifetime.is_some() || self.orders.takes_room())
                && !pod.has_other_gates()
                && released.wrong_guesses < GUESSES,
        )
    }

    /// Such a pod is counted on no node, so placeholders have to be told to make way for it.
    pub(super) fn clear_way_if_unjudged(&mut self, uid: &PodUid, now: Timestamp) -> Option<()> {
        let failure = self.cache.pod(uid)?.unbound.as_ref()?.attempts.failure.as_ref()?;
        let names = |words: &&str| failure.contains(words);
        if LACK_OF_ROOM.iter().any(names)
            && UNJUDGED.iter().any(names)
            && self.released_mut(uid)?.wrong_guesses < GUESSES
            && self.make_way_everywhere(uid, now)
        {
            self.released_mut(uid)?.wrong_guesses += 1;
        }
        Some(())
    }

    pub(super) fn note_if_pending(&mut self, uid: &PodUid) {
        let pod =
            self.cache.pod(uid).filter(|pod| self.is_leader && self.lacks_room(pod) == Some(true));
        if let Some(tracked) = pod.and(self.pods.get(uid)) {
            self.pending.insert(tracked.order.clone());
        } else if self.released_mut(uid).is_some() {
            self.unpark(uid);
        }
    }

    /// Returns whether there was a pod to look at.
    pub(super) fn find_room_for_next_pending(&mut self, now: Timestamp) -> bool {
        let Some(order) = self.pending.pop_first() else { return false };
        self.spend(0);
        if self.find_room(order.uid(), now).is_none() {
            self.unpark(order.uid());
        }
        true
    }

    /// `None` unless the pod is left parked.
    fn find_room(&mut self, uid: &PodUid, now: Timestamp) -> Option<()> {
        self.lacks_room(self.cache.pod(uid)?)?.then_some(())?;
        self.index_selectors_of(uid);
        let (class, entitlement) =
            (self.class_of(self.cache.pod(uid)?, now)?, Entitlement::Ordinary);
        let snapshot = Snapshot::new(&self.cache, &self.policy, now);
        if self.parked.known_no_fit(&class, entitlement, snapshot).is_some() {
            self.park(class, None, now);
            return Some(());
        }
        let (placer, considered) =
            (Placer::new(snapshot, &class.pod)?, |node: &_| class.considers(node));
        let (choice, seen) = if placer.options.is_placed_by_us() {
            (placer.best(|node, _| considered(node)), 4 * self.cache.objects().nodes().len())
        } else {
            placer.first_fit(self.next_node, considered)
        };
        let (found, passes) =
            (choice.ok_or_else(|| placer.no_fit(considered)), placer.passes_to_build());
        self.look_on_from(seen);
        self.spend(passes + usize::from(found.is_err()));
        let choice = match found {
            Ok(choice) => choice,
            Err(no_fit) => {
                self.park(class, Some((no_fit, entitlement)), now);
                return Some(());
            }
        };
        // The scheduler retries a pod that `/filter` refused when it changes, and otherwise perhaps
        // only after five minutes.
        if self.refused.swap_remove(uid).is_some() {
            self.send(class.pod.id.clone(), EffectKind::annotate(keys::WAKE, now));
        }
        self.cache.assume(class.pod.clone(), choice.node, Progress::Guessed, now);
        self.expect_binding(uid, now);
        None
    }

    /// A second failure with the same message changes nothing on the pod, so only time shows it. Nor does
    /// another scheduler have to report one.
    pub(super) fn expect_binding(&mut self, uid: &PodUid, now: Timestamp) -> Option<()> {
        let unbound = self.cache.pod(uid)?.unbound.as_ref()?;
        if unbound.attempts.failure.is_some() || !self.policy.is_kube_scheduler(&unbound.scheduler)
        {
            self.queue.cancel(&Timer::Guess(uid.clone()));
            self.queue.wake_at(later(now, RETRIED_WITHIN), Timer::Guess(uid.clone()));
        }
        Some(())
    }

    pub(super) fn give_up_guess(&mut self, uid: &PodUid, now: Timestamp) -> Option<()> {
        self.cache.progress(uid).filter(|progress| *progress == Progress::Guessed)?;
        // If another pod has taken the room, the guess was right and the pod lost a race.
        let placer = Placer::new(self.snapshot(now), self.cache.pod(uid)?)?;
        let is_wrong = placer.confirm(self.cache.position(uid)?).is_some();
        self.released_mut(uid)?.wrong_guesses += u8::from(is_wrong);
        self.cache.forget(uid);
        Some(())
    }
}

//! Which effects start now.
//!
//! A namespace's own webhook can keep each write to its pods for 30 s. So each kind of effect has its
//! own slots, namespaces take turns, and no namespace can fill a lane.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use super::backoff::later;
use super::effect::{Effect, EffectId, EffectKind, Outcome};
use super::event::PodEvent;
use crate::model::{IndexMap, Namespace, PodUid, keys};

/// A namespace's requests in flight start at this many, and grow by one with each success.
const FIRST_WINDOW: usize = 4;
const WIDEST_WINDOW: usize = 32;
/// A request that fails after this long cuts its namespace's window to one.
const SLOW: SignedDuration = SignedDuration::from_secs(1);
/// A namespace with nothing in flight starts a request even in a full lane, up to this many in all.
const MOST_IN_FLIGHT: usize = 256;
/// Beyond this many waiting effects of one namespace, its Events are dropped.
const MOST_EVENTS: usize = 10_000;
/// Tries of an annotation, Event or eviction after the first, 1, 2, 4 and 8 s apart.
const RETRIES: u8 = 4;

#[derive(Clone, Copy)]
enum Lane {
    /// Ungating and withdrawing.
    Release,
    /// What decisions depend on: evictions, sizing, steps' resources, placeholders, wakes and recorded state.
    Control,
    /// Events and deletion costs.
    Report,
    /// The one search for victims. It asks the API server nothing, so no namespace can hold it up.
    Search,
}

impl Lane {
    fn of(kind: &EffectKind) -> Self {
        match (kind, subject(kind)) {
            (EffectKind::Update(..), _) => Self::Release,
            (EffectKind::FindVictims(_), _) => Self::Search,
            (EffectKind::Event(_) | EffectKind::OwnerEvent(..), _) | (_, keys::DELETION_COST) => {
                Self::Report
            }
            _ => Self::Control,
        }
    }

    fn slots(self) -> usize {
        match self {
            Self::Release => 64,
            Self::Control => 16,
            Self::Report => 8,
            Self::Search => 1,
        }
    }
}

/// A newer effect with the same pod and subject replaces one that is still waiting.
fn subject(kind: &EffectKind) -> &'static str {
    match kind {
        EffectKind::Update(..) => "update",
        EffectKind::Annotate(pairs) => pairs.last().map_or("", |(key, _)| key),
        EffectKind::Event(event) => event.reason(),
        EffectKind::OwnerEvent(_, PodEvent::NodesOrdered(_)) => "owner's order",
        EffectKind::OwnerEvent(..) => "owner's wait",
        EffectKind::Evict(_) => "eviction",
        EffectKind::DryRunEviction => "dry run of eviction",
        EffectKind::FindVictims(_) => "search",
        EffectKind::ReadSize(_) => "size",
        EffectKind::ReadVolumes(_) => "volumes",
        EffectKind::CountFinished(_) => "finished",
        EffectKind::Create(_) => "resources",
        EffectKind::CheckResourceQuota(_) => "resource quota",
        EffectKind::CreatePlaceholder(..) | EffectKind::DeletePlaceholder => "placeholder",
    }
}

#[derive(Clone)]
struct Attempt {
    effect: Effect,
    failures: u8,
    /// Tells it from other values for the same annotation.
    serial: u64,
}

impl Attempt {
    fn key(&self) -> (PodUid, &'static str) {
        (self.effect.pod.uid.clone(), subject(&self.effect.kind))
    }

    fn is_annotation(&self) -> bool {
        matches!(self.effect.kind, EffectKind::Annotate(_))
    }
}

/// One namespace's part of a lane.
#[derive(Clone)]
struct Share {
    window: usize,
    in_flight: usize,
    order: VecDeque<(PodUid, &'static str)>,
    waiting: IndexMap<(PodUid, &'static str), Attempt>,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            in_flight: 0,
            order: VecDeque::new(),
            waiting: IndexMap::default(),
        }
    }
}

#[derive(Clone, Default)]
struct LaneState {
    shares: IndexMap<Namespace, Share>,
    /// The namespaces that have effects waiting, the next first.
    turns: VecDeque<Namespace>,
    in_flight: usize,
}

impl LaneState {
    /// A namespace never has more in flight than the lane has free, so some is left for the next.
    fn has_slot(&self, lane: Lane, namespace: &Namespace) -> bool {
        let (own, window) = self
            .shares
            .get(namespace)
            .map_or((0, FIRST_WINDOW), |share| (share.in_flight, share.window));
        if own == 0 {
            return self.in_flight < MOST_IN_FLIGHT;
        }
        own < window && own < lane.slots().saturating_sub(self.in_flight)
    }

    fn next_waiting(&mut self, lane: Lane, is_unlimited: bool) -> Option<Attempt> {
        let turn = self
            .turns
            .iter()
            .position(|namespace| is_unlimited || self.has_slot(lane, namespace))?;
        let namespace = self.turns.remove(turn)?;
        let share = self.shares.get_mut(&namespace)?;
        let attempt = share.waiting.swap_remove(&share.order.pop_front()?);
        if !share.order.is_empty() {
            self.turns.push_back(namespace);
        }
        attempt
    }
}

#[derive(Clone, Default)]
pub struct Lanes {
    states: [LaneState; 4],
    in_flight: BTreeMap<EffectId, (Attempt, Timestamp)>,
    retries: BTreeMap<(Timestamp, EffectId), Attempt>,
    /// The serial of each annotation's latest value, until that is written or given up.
    latest: IndexMap<(PodUid, &'static str), u64>,
    last_serial: u64,
    started: Vec<(EffectId, Effect)>,
    last_id: EffectId,
    /// Set in a simulation, which writes nothing.
    is_unlimited: bool,
}

impl Lanes {
    /// Empty lanes whose effect ids follow these, so that a late outcome is not taken for a new
    /// effect's.
    pub fn successor(&self) -> Self {
        Self { last_id: self.last_id, ..Self::default() }
    }

    /// Lanes for a simulation. They repeat the unanswered requests that a decision waits for.
    pub fn unlimited(&self) -> Self {
        let mut lanes = Self { is_unlimited: true, ..self.successor() };
        let waiting = self.states[Lane::Control as usize]
            .shares
            .values()
            .flat_map(|share| share.waiting.values());
        for Attempt { effect, .. } in
            self.in_flight.values().map(|(attempt, _)| attempt).chain(waiting)
        {
            if matches!(
                effect.kind,
                EffectKind::ReadSize(_)
                    | EffectKind::ReadVolumes(_)
                    | EffectKind::CountFinished(_)
                    | EffectKind::Create(_)
            ) {
                lanes.push(effect.clone());
            }
        }
        lanes
    }

    /// Nothing is decided for a namespace without a slot, so no decision goes stale while it waits.
    pub fn has_release_slot(&self, namespace: &Namespace) -> bool {
        self.is_unlimited || self.states[Lane::Release as usize].has_slot(Lane::Release, namespace)
    }

    /// Starts a search, or an update whose namespace has a slot, without queueing it.
    pub fn start_now(&mut self, effect: Effect, now: Timestamp) {
        self.start(Attempt { effect, failures: 0, serial: 0 }, now);
    }

    pub fn push(&mut self, effect: Effect) {
        self.last_serial += 1;
        let attempt = Attempt { effect, failures: 0, serial: self.last_serial };
        if attempt.is_annotation() {
            self.latest.insert(attempt.key(), attempt.serial);
        }
        self.enqueue(attempt);
    }

    fn is_outdated(&self, attempt: &Attempt) -> bool {
        attempt.is_annotation() && self.latest.get(&attempt.key()) != Some(&attempt.serial)
    }

    fn enqueue(&mut self, attempt: Attempt) {
        let Effect { pod, kind } = &attempt.effect;
        let lane = &mut self.states[Lane::of(kind) as usize];
        let share = lane.shares.entry(pod.namespace.clone()).or_default();
        let key = attempt.key();
        if share.waiting.contains_key(&key) {
            // A retry must not replace a newer effect.
            if attempt.failures == 0 {
                share.waiting.insert(key, attempt);
            }
            return;
        }
        if matches!(kind, EffectKind::Event(_)) && share.order.len() >= MOST_EVENTS {
            return;
        }
        if share.order.is_empty() {
            lane.turns.push_back(pod.namespace.clone());
        }
        // Events and annotations go last: no pod waits for them, and a first list can bring
        // thousands.
        if matches!(kind, EffectKind::Event(_) | EffectKind::Annotate(_))
            && subject(kind) != keys::WAKE
        {
            share.order.push_back(key.clone());
        } else {
            share.order.push_front(key.clone());
        }
        share.waiting.insert(key, attempt);
    }

    fn start(&mut self, attempt: Attempt, now: Timestamp) {
        let lane = &mut self.states[Lane::of(&attempt.effect.kind) as usize];
        lane.in_flight += 1;
        lane.shares.entry(attempt.effect.pod.namespace.clone()).or_default().in_flight += 1;
        self.last_id.0 += 1;
        self.started.push((self.last_id, attempt.effect.clone()));
        self.in_flight.insert(self.last_id, (attempt, now));
    }

    /// Starts whatever has a slot, and returns all that has started since the last call.
    pub fn dispatch(&mut self, now: Timestamp) -> Vec<(EffectId, Effect)> {
        while let Some(due) = self.retries.first_entry().filter(|entry| entry.key().0 <= now) {
            let attempt = due.remove();
            if !self.is_outdated(&attempt) {
                self.enqueue(attempt);
            }
        }
        for lane in [Lane::Control, Lane::Report] {
            while let Some(attempt) =
                self.states[lane as usize].next_waiting(lane, self.is_unlimited)
            {
                self.start(attempt, now);
            }
        }
        std::mem::take(&mut self.started)
    }

    pub fn next_dispatch(&self, now: Timestamp) -> Option<Timestamp> {
        let can_start = |lane: Lane| {
            let state = &self.states[lane as usize];
            state.turns.iter().any(|namespace| state.has_slot(lane, namespace))
        };
        if can_start(Lane::Control) || can_start(Lane::Report) {
            return Some(now);
        }
        self.retries.first_key_value().map(|((at, _), _)| *at)
    }

    /// Frees the effect's slot. Returns the effect, unless it will be tried again or is not ours.
    pub fn finish(&mut self, id: EffectId, outcome: &Outcome, now: Timestamp) -> Option<Effect> {
        let (attempt, started) = self.in_flight.remove(&id)?;
        let Attempt { effect, failures, .. } = &attempt;
        let lane = &mut self.states[Lane::of(&effect.kind) as usize];
        let share = lane.shares.get_mut(&effect.pod.namespace)?;
        lane.in_flight -= 1;
        share.in_flight -= 1;
        match outcome {
            Outcome::Ok(_) => share.window = (share.window + 1).min(WIDEST_WINDOW),
            _ if now.duration_since(started) >= SLOW => share.window = 1,
            _ => {}
        }
        // The engine itself decides what follows any other failure.
        let is_retried = matches!(
            (&effect.kind, outcome),
            (
                EffectKind::Annotate(_) | EffectKind::Event(_) | EffectKind::OwnerEvent(..),
                Outcome::Refused(_) | Outcome::Unknown(_)
            ) | (EffectKind::Evict(_), Outcome::Unknown(_))
        );
        if !is_retried || *failures == RETRIES {
            if attempt.is_annotation() && !self.is_outdated(&attempt) {
                self.latest.swap_remove(&attempt.key());
            }
            return Some(attempt.effect);
        }
        let due = later(now, SignedDuration::from_secs(1 << failures));
        self.retries.insert((due, id), Attempt { failures: failures + 1, ..attempt });
        None
    }

    /// Forgets the windows of namespaces that have nothing under way.
    pub fn expire(&mut self) {
        for lane in &mut self.states {
            lane.shares.retain(|_, share| share.in_flight > 0 || !share.order.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Reply;
    use crate::samples::{at, pod};

    #[test]
    fn an_annotation_that_failed_is_tried_again_only_if_no_later_value_was_sent() {
        for has_later_value in [false, true] {
            let mut lanes = Lanes::default();
            let mut write = |value: &str, outcome| {
                let kind = EffectKind::annotate(keys::HELD, value);
                lanes.push(Effect { pod: pod("p").facts().id, kind });
                let (id, _) = lanes.dispatch(at(0)).remove(0);
                lanes.finish(id, &outcome, at(0));
            };
            write("old", Outcome::Unknown("no answer".into()));
            if has_later_value {
                write("new", Outcome::Ok(Reply::Empty));
            }
            assert_eq!(lanes.dispatch(at(60)).is_empty(), has_later_value);
        }
    }
}

//! Gathering room for a pod or workload that smaller ones keep passing, or that a guarantee covers.
//!
//! Holding room as soon as something waits would idle the cluster. So a waiter gets a hold only once
//! much younger work has passed it, and a set of nodes has one such hold at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::backoff::later;
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::cache::{Hold, NodeId, NodeSet, UsableBy, Waiter, Yields};
use crate::model::{NodeName, Pod, QueueOrder, Resources};
use crate::place::{Placer, Snapshot};
use crate::quota::Entitlement;

/// A hold on which nothing has come free for this long is lifted for as long, since the pods in its way
/// may never end. Each later hold for the same waiter gets twice the time.
const HOLD_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);
/// The least time between two choices of a hold's nodes.
const CHOICE_PERIOD: SignedDuration = SignedDuration::from_secs(1);

/// How much younger work has been given nodes that a waiter could use, in thousandths of its own size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Passed(u64);

impl Passed {
    const ENOUGH: u64 = 20_000;

    /// Both sizes are shares of the node.
    pub fn add(&mut self, passer: u64, own: u64) {
        self.0 = self.0.saturating_add(passer.saturating_mul(1000).div_ceil(own.max(1)));
    }

    pub fn since(self, earlier: Self) -> Self {
        Self(self.0 - earlier.0)
    }

    pub fn is_enough(self) -> bool {
        self.0 >= Self::ENOUGH
    }
}

pub struct Candidate<'a> {
    pub waiter: Waiter,
    pub order: &'a QueueOrder,
    pub is_starved: bool,
    /// The nodes that it could use.
    pub nodes: &'a NodeSet,
    /// What it needs, as a number of pods like this one.
    pub need: (&'a Pod, u32),
    /// The node label within one value of which all its room has to be.
    pub topology_key: Option<&'a SmolStr>,
}

#[derive(Clone)]
struct Attempt {
    /// `None` while the hold is lifted.
    held: Option<Held>,
    /// When to lift it, or to try again.
    until: Timestamp,
    timeout: SignedDuration,
}

#[derive(Clone)]
struct Held {
    usable: NodeSet,
    yields: Yields,
    /// What the held nodes still lack, in millionths of a node.
    lacking: u64,
    chosen_at: Timestamp,
    /// Some usable node has changed since.
    is_stale: bool,
}

#[derive(Clone, Default)]
pub struct LateHolds {
    attempts: BTreeMap<Waiter, Attempt>,
    pub needs_review: bool,
}

impl LateHolds {
    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    /// The waiter has started, gone or changed.
    pub fn note_change_of(&mut self, waiter: &Waiter) {
        self.needs_review |= self.attempts.contains_key(waiter);
    }

    /// Returns when to choose the nodes of the holds again that this could move.
    pub fn node_changed(&mut self, node: NodeId) -> Option<Timestamp> {
        let all = self.attempts.values_mut().filter_map(|attempt| attempt.held.as_mut());
        let due = all.filter(|held| held.usable.contains(node)).map(|held| {
            held.is_stale = true;
            later(held.chosen_at, CHOICE_PERIOD)
        });
        due.min()
    }
}

/// The nodes nearest to fitting what is needed, and what they lack. `None` if it would not fit them if
/// they were empty.
fn nearest_nodes(
    candidate: &Candidate<'_>,
    snapshot: Snapshot<'_>,
) -> Option<(BTreeMap<NodeName, u32>, u64)> {
    let (pod, count) = candidate.need;
    let (placer, mut domains) = (Placer::new(snapshot, pod)?, BTreeMap::<_, Vec<_>>::new());
    for (node, info) in
        placer.nodes_lacking_only_room().filter(|(_, info)| candidate.nodes.contains(info.id))
    {
        let (free, mut before) = (info.free_for(&placer.access).beyond(&Resources::default()), 0);
        let slots = domains.entry(candidate.topology_key.map(|key| node.label(key))).or_default();
        for copies in 1..=placer.copies_in(&info.free_if_empty()).min(count) {
            let lacking =
                pod.requests.times(copies).beyond(&free).dominant_share(&node.allocatable);
            slots.push((lacking, &node.name, lacking - std::mem::replace(&mut before, lacking)));
        }
    }
    let nearest = |mut slots: Vec<(u64, &NodeName, u64)>| {
        slots.sort_unstable();
        let (mut nodes, mut lacking) = (BTreeMap::new(), 0);
        for (_, node, more) in slots.get(..count as usize)? {
            *nodes.entry((*node).clone()).or_default() += 1;
            lacking += more;
        }
        Some((nodes, lacking))
    };
    domains.into_values().filter_map(nearest).min_by_key(|(_, lacking)| *lacking)
}

impl Engine {
    /// Counts a pod that has been bound against the older waiters that could use its node.
    pub(super) fn note_passing(&mut self, order: &QueueOrder) -> Option<()> {
        let pod = self.cache.pod(order.uid())?;
        let info = self.cache.node_info(pod.node.as_ref()?)?;
        let (node, whole) = (info.id, &info.node()?.allocatable);
        let size = pod.requests.dominant_share(whole);
        self.counts.work += self.parked.classes() as u64 / 16;
        self.late_holds.needs_review |= self.parked.note_passing((node, whole), order, size);
        self.late_holds.needs_review |= self.workloads.note_passing((node, whole), order, size);
        Some(())
    }

    /// Another pod may have been given the quota that a hold's pod needs. It would then wait for that hold's room,
    /// and the two would wait for each other.
    pub(super) fn recheck_quota_of_late_holds(&mut self) {
        let LateHolds { attempts, needs_review } = &mut self.late_holds;
        self.counts.work += attempts.len() as u64;
        *needs_review |= attempts.iter().any(|(waiter, attempt)| {
            attempt.held.is_some() && matches!(waiter, Waiter::Pod(uid) if self.quota.is_short(uid))
        });
    }

    pub(super) fn is_owed_room(&self, order: &QueueOrder) -> bool {
        let member = self.quota.cache.member(order.uid()).filter(|_| self.honours_guarantees());
        member.is_some_and(|member| {
            let (tree, queue) = (&self.quota.cache.tree, &member.assignment().queue);
            // A pod past the gate keeps its quota, and so may keep out the pods that would meet the guarantee.
            let is_released = self.cache.pod(order.uid()).is_some_and(|pod| !pod.is_gated());
            tree.owes_room(queue, &member.cost)
                || is_released && tree.owes_part_of(queue, &member.cost)
        })
    }

    /// Those that have earned a hold, in the order in which they get one.
    fn candidates(&self) -> Vec<Candidate<'_>> {
        let pods = self.parked.firsts().filter(|first| {
            let has_earned = first.passed.is_enough()
                || first.entitlement != Entitlement::Borrower && self.is_owed_room(first.order);
            has_earned && !first.full.is_empty() && !self.quota.is_short(first.order.uid())
        });
        let pods = pods.filter_map(|first| {
            Some(Candidate {
                waiter: Waiter::Pod(first.order.uid().clone()),
                order: first.order,
                is_starved: first.passed.is_enough(),
                nodes: first.full,
                need: (self.cache.pod(first.order.uid())?, 1),
                topology_key: None,
            })
        });
        let workloads = self
            .workloads
            .candidates()
            .filter(|one| one.is_starved || self.is_owed_room(one.order));
        let mut all: Vec<_> = pods.chain(workloads).collect();
        all.sort_by_cached_key(|one| {
            (Reverse(one.order.priority()), !self.is_owed_room(one.order), one.order)
        });
        all
    }

    /// Returns whether there was anything to do.
    pub(super) fn review_late_holds(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.late_holds.needs_review) {
            return false;
        }
        let mut earlier = std::mem::take(&mut self.late_holds.attempts);
        let (mut attempts, mut taken, mut changes) =
            (BTreeMap::new(), NodeSet::default(), Vec::new());
        for candidate in self.candidates() {
            let new = || Attempt { held: None, until: now, timeout: HOLD_TIMEOUT };
            let known = earlier.remove(&candidate.waiter);
            let is_first = candidate.nodes.shared_with(&taken).is_empty();
            let Some(mut attempt) = known.or_else(|| is_first.then(new)) else { continue };
            let change = if is_first {
                attempt.go_on(&candidate, self.snapshot(now))
            } else {
                attempt.until = attempt.held.as_ref().map_or(attempt.until, |_| now);
                attempt.held.take().map(|_| None)
            };
            changes.extend(
                change.map(|hold| (candidate.waiter.clone(), Some(candidate.order.clone()), hold)),
            );
            if attempt.held.is_some() {
                taken.add_all(candidate.nodes);
            }
            attempts.insert(candidate.waiter, attempt);
        }
        changes.extend(earlier.into_keys().map(|waiter| (waiter, None, None)));

        self.spend(2 * changes.iter().filter(|(_, order, _)| order.is_some()).count());
        self.counts.work += 4 * self.parked.classes() as u64;
        for (waiter, order, hold) in changes {
            if let Some(order) = order.filter(|_| hold.is_some()) {
                self.emit(order.uid(), PodEvent::GatheringRoom);
            }
            self.cache.set_hold(&UsableBy::Waiter(waiter), hold);
        }
        let stale =
            attempts.values().flat_map(|attempt| &attempt.held).filter(|held| held.is_stale);
        let times = stale
            .map(|held| later(held.chosen_at, CHOICE_PERIOD))
            .chain(attempts.values().map(|attempt| attempt.until));
        self.queue.cancel(&Timer::LateHolds);
        if let Some(next) = times.filter(|time| *time > now).min() {
            self.queue.wake_at(next, Timer::LateHolds);
        }
        self.late_holds.attempts = attempts;
        true
    }
}

impl Attempt {
    /// Returns the waiter's hold, or `None` for none, if that may have changed.
    #[allow(clippy::option_option, reason = "no change differs from no hold")]
    fn go_on(&mut self, candidate: &Candidate<'_>, snapshot: Snapshot<'_>) -> Option<Option<Hold>> {
        let now = snapshot.now;
        let yields = Yields {
            above_priority: candidate.order.priority(),
            to: (!candidate.is_starved).then_some(Entitlement::Ordinary),
        };
        let is_current = |held: &Held| {
            (!held.is_stale || now < later(held.chosen_at, CHOICE_PERIOD))
                && held.yields == yields
                && held.usable.is_subset(candidate.nodes)
        };
        if now < self.until && self.held.as_ref().is_none_or(is_current) {
            return None;
        }
        let (before, nearest) = (self.held.take(), nearest_nodes(candidate, snapshot));
        let has_progressed = |lacking| before.as_ref().is_none_or(|held| lacking < held.lacking);
        let Some((nodes, lacking)) =
            nearest.filter(|(_, lacking)| now < self.until || has_progressed(*lacking))
        else {
            (self.until, self.timeout) = (later(now, HOLD_TIMEOUT), self.timeout.saturating_mul(2));
            return Some(None);
        };
        if has_progressed(lacking) {
            self.until = later(now, self.timeout);
        }
        self.held = Some(Held {
            usable: candidate.nodes.clone(),
            yields,
            lacking,
            chosen_at: now,
            is_stale: false,
        });
        Some(Some(Hold { each: candidate.need.0.requests.times(1), nodes, yields: Some(yields) }))
    }
}

//! Gathering room for a pod or workload that smaller ones keep passing, or that a guarantee covers.
//!
//! Holding room as soon as something waits would idle the cluster. So a waiter gets a hold only once
//! much younger work has passed it, and a set of nodes has one such hold at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::backoff::later;
use super::passing::Passer;
use super::queue::Timer;
use super::{Engine, PodEvent};
use crate::cache::{Hold, HoldAccess, NodeInfo, NodeSet, UsableBy, Waiter, Yields};
use crate::model::{NodeName, Pod, PodUid, QueueOrder, Resources};
use crate::place::{Placer, Snapshot};
use crate::quota::Entitlement;

/// A hold on which nothing has come free for this long is lifted for as long, since the pods in its way
/// may never end. Each later hold for the same waiter gets twice the time.
const HOLD_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);
/// The least time between two choices of a hold's nodes, unless a node has room for one of its pods.
const CHOICE_PERIOD: SignedDuration = SignedDuration::from_secs(1);

/// A waiter that could be given a hold.
pub struct Candidate<'a> {
    pub waiter: Waiter,
    pub order: &'a QueueOrder,
    /// Whether enough younger work has passed it.
    pub is_starved: bool,
    /// The nodes that it could use.
    pub nodes: &'a NodeSet,
    /// It needs room for `count` pods like this one.
    pub pod: &'a Pod,
    pub count: u32,
    /// The topology key of the one domain that all its room has to be in.
    pub topology_key: Option<&'a SmolStr>,
}

/// One waiter's hold, and the pauses in which it is lifted.
#[derive(Clone)]
pub struct Attempt {
    /// `None` while the hold is lifted.
    held: Option<Held>,
    /// When to lift it, or to try again.
    until: Timestamp,
    timeout: SignedDuration,
}

#[derive(Clone)]
struct Held {
    usable: NodeSet,
    /// The candidate's, when its nodes were chosen.
    count: u32,
    topology_key: Option<SmolStr>,
    yields: Yields,
    /// What the held nodes still lack, in millionths of a node.
    lacking: u64,
    chosen_at: Timestamp,
    /// Some usable node has changed since.
    is_stale: bool,
    /// What one of its pods requests. It is `None` after a choice ahead of time that gained nothing, so
    /// that nodes which the waiter cannot have cause at most one such choice in each period.
    looks_for: Option<Arc<Resources>>,
    /// A node has that much room, which another pod would take before the period is over.
    has_new_room: bool,
}

enum HoldChange {
    Set(Hold),
    Lift,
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

    pub fn attempt_for(&self, waiter: &Waiter) -> Option<&Attempt> {
        self.attempts.get(waiter)
    }

    /// The waiter has started, gone or changed.
    pub fn note_change_of(&mut self, waiter: &Waiter) {
        self.needs_review |= self.attempts.contains_key(waiter);
    }

    /// Marks as stale the holds that could use the node. Returns when to choose their nodes again.
    pub fn node_changed(&mut self, node: &NodeInfo) -> Option<Timestamp> {
        let all = self.attempts.values_mut().filter_map(|attempt| attempt.held.as_mut());
        let due = all.filter(|held| held.usable.contains(node.id)).map(|held| {
            held.is_stale = true;
            let fits =
                |pod: &Resources| pod.short_of(&node.free_for(&HoldAccess::none())).is_none();
            held.has_new_room |= held.lacking > 0 && held.looks_for.as_deref().is_some_and(fits);
            self.needs_review |= held.has_new_room;
            later(held.chosen_at, CHOICE_PERIOD)
        });
        due.min()
    }

    /// A held node that a pod has come to may no longer be the nearest to fitting. Returns when to
    /// choose again.
    pub fn node_filled(&mut self, node: &NodeInfo) -> Option<Timestamp> {
        let due = node.holds.iter().filter_map(|hold| {
            let UsableBy::Waiter(waiter) = &hold.usable_by else { return None };
            let held = self.attempts.get_mut(waiter)?.held.as_mut()?;
            held.is_stale = true;
            Some(later(held.chosen_at, CHOICE_PERIOD))
        });
        due.min()
    }
}

/// Room for one more copy of a pod on a node. The order of the fields puts the nearest to fitting first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot<'a> {
    /// What the node lacks for this copy and those before it.
    lacking: u64,
    node: &'a NodeName,
    /// This copy's part of that.
    added: u64,
}

/// The nodes nearest to fitting the candidate, and what they lack. `None` if it would not fit them even
/// if they were empty.
fn nearest_nodes(
    candidate: &Candidate<'_>,
    snapshot: Snapshot<'_>,
) -> Option<(BTreeMap<NodeName, u32>, u64)> {
    let &Candidate { pod, count, .. } = candidate;
    let placer = Placer::new(snapshot, pod)?;
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for (node, info) in
        placer.nodes_lacking_only_room().filter(|(_, info)| candidate.nodes.contains(info.id))
    {
        let free = info.free_for(&placer.access).beyond(&Resources::default());
        let slots = domains.entry(candidate.topology_key.map(|key| node.label(key))).or_default();
        let mut before = 0;
        for copies in 1..=placer.copies_in(&info.free_if_empty()).min(count) {
            let lacking =
                pod.requests.times(copies).beyond(&free).dominant_share(&node.allocatable);
            slots.push(Slot { lacking, node: &node.name, added: lacking - before });
            before = lacking;
        }
    }
    let nearest = |mut slots: Vec<Slot<'_>>| {
        slots.sort_unstable();
        let (mut nodes, mut lacking) = (BTreeMap::new(), 0);
        for slot in slots.get(..count as usize)? {
            *nodes.entry(slot.node.clone()).or_default() += 1;
            lacking += slot.added;
        }
        Some((nodes, lacking))
    };
    domains.into_values().filter_map(nearest).min_by_key(|(_, lacking)| *lacking)
}

impl Engine {
    /// Counts a pod that has been bound against the older waiters that could use its node.
    pub(super) fn note_passing(&mut self, order: &QueueOrder) {
        let Some(passer) = Passer::of(order, &self.cache) else { return };
        self.counts.work += self.parked.classes() as u64 / 16;
        self.late_holds.needs_review |= self.parked.note_passing(&passer);
        self.late_holds.needs_review |= self.workloads.note_passing(&passer);
    }

    /// Has the holds reviewed if a pod with one can no longer get quota. The pod that took the
    /// quota may need the held room, and each would wait for the other.
    pub(super) fn recheck_quota_of_late_holds(&mut self) {
        let LateHolds { attempts, needs_review } = &mut self.late_holds;
        self.counts.work += attempts.len() as u64;
        *needs_review |= attempts.iter().any(|(waiter, attempt)| {
            attempt.held.is_some() && matches!(waiter, Waiter::Pod(uid) if self.quota.is_short(uid))
        });
    }

    /// Repeats the Event about the pod's hold, for `berth explain`.
    pub(super) fn report_hold_of(&mut self, uid: &PodUid) {
        let led = self.cache.pod(uid).filter(|_| self.request_led_by(uid).is_some());
        let workload = led.and_then(Pod::workload_id).cloned();
        let waiter = workload.map_or_else(|| Waiter::Pod(uid.clone()), Waiter::Workload);
        if self.late_holds.attempt_for(&waiter).is_some_and(Attempt::is_held) {
            self.emit(uid, PodEvent::GatheringRoom);
        }
    }

    /// Whether the guarantee of the pod's queue covers it.
    pub(super) fn is_owed_room(&self, order: &QueueOrder) -> bool {
        let member = self.quota.cache.member(order.uid()).filter(|_| self.honours_guarantees());
        // The first pod of a workload that has given its quota back has only its own cost.
        member.filter(|_| !self.is_kept_from_quota(order.uid())).is_some_and(|member| {
            let (tree, queue) = (&self.quota.cache.tree, &member.assignment().queue);
            // A pod past the gate keeps its quota, and so may keep out the pods that would meet the guarantee.
            let is_released = self.cache.pod(order.uid()).is_some_and(|pod| !pod.is_gated());
            tree.owes_room(queue, &member.cost)
                || is_released && tree.owes_part_of(queue, &member.cost)
        })
    }

    /// The waiters that have earned a hold, in the order in which they get one.
    fn candidates(&self) -> Vec<Candidate<'_>> {
        let pods = self.parked.firsts().filter(|first| {
            let has_earned = first.is_starved
                || first.entitlement != Entitlement::Borrower && self.is_owed_room(first.order);
            has_earned && !first.full.is_empty() && !self.quota.is_short(first.order.uid())
        });
        let pods = pods.filter_map(|first| {
            Some(Candidate {
                waiter: Waiter::Pod(first.order.uid().clone()),
                order: first.order,
                is_starved: first.is_starved,
                nodes: first.full,
                pod: self.cache.pod(first.order.uid())?,
                count: 1,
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

    /// Gives each candidate a hold, unless one before it holds nodes that it could use. Returns
    /// whether there was anything to do.
    pub(super) fn review_late_holds(&mut self, now: Timestamp) -> bool {
        if !std::mem::take(&mut self.late_holds.needs_review) {
            return false;
        }
        let mut earlier = std::mem::take(&mut self.late_holds.attempts);
        let mut attempts = BTreeMap::new();
        let mut taken = NodeSet::default();
        let mut changes = Vec::new();
        for candidate in self.candidates() {
            let new = || Attempt::new(self.cache.pod(candidate.order.uid()), now);
            let known = earlier.remove(&candidate.waiter);
            let is_first = candidate.nodes.shared_with(&taken).is_empty();
            let Some(mut attempt) = known.or_else(|| is_first.then(new)) else { continue };
            let change = if is_first {
                attempt.renew(&candidate, self.snapshot(now))
            } else {
                attempt.give_way(now)
            };
            if let Some(change) = change {
                changes.push((candidate.waiter.clone(), candidate.order.uid().clone(), change));
            }
            if attempt.held.is_some() {
                taken.add_all(candidate.nodes);
            }
            attempts.insert(candidate.waiter, attempt);
        }

        self.spend(2 * changes.len());
        self.counts.work += 4 * self.parked.classes() as u64;
        self.late_holds.attempts = attempts;
        for (waiter, first, change) in changes {
            let hold = match change {
                HoldChange::Set(hold) => {
                    self.emit(&first, PodEvent::GatheringRoom);
                    Some(hold)
                }
                HoldChange::Lift => None,
            };
            self.cache.set_hold(&UsableBy::Waiter(waiter), hold);
            self.record_wait(&first, now);
        }
        for waiter in earlier.into_keys() {
            if let Waiter::Pod(uid) = &waiter {
                self.record_wait(uid, now);
            }
            self.cache.set_hold(&UsableBy::Waiter(waiter), None);
        }
        let attempts = &self.late_holds.attempts;
        let stale =
            attempts.values().flat_map(|attempt| &attempt.held).filter(|held| held.is_stale);
        let times = stale
            .map(|held| later(held.chosen_at, CHOICE_PERIOD))
            .chain(attempts.values().map(|attempt| attempt.until));
        self.queue.cancel(&Timer::LateHolds);
        if let Some(next) = times.filter(|time| *time > now).min() {
            self.queue.wake_at(next, Timer::LateHolds);
        }
        true
    }
}

impl Attempt {
    /// It begins with what is left of a pause that the waiter's first pod has recorded.
    fn new(first: Option<&Pod>, now: Timestamp) -> Self {
        let recorded = first.and_then(|pod| pod.wait_record()?.hold_lifted_until);
        let until = recorded.map_or(now, |until| until.min(later(now, HOLD_TIMEOUT)));
        Self { held: None, until, timeout: HOLD_TIMEOUT }
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn lifted_until(&self, now: Timestamp) -> Option<Timestamp> {
        (self.held.is_none() && now < self.until).then_some(self.until)
    }

    /// Lifts the hold for the sake of an earlier candidate. It may come back as soon as that one has gone.
    fn give_way(&mut self, now: Timestamp) -> Option<HoldChange> {
        self.held.take()?;
        self.until = now;
        Some(HoldChange::Lift)
    }

    /// Chooses the hold's nodes again if that is due, or lifts it if they have come no nearer to fitting.
    fn renew(&mut self, candidate: &Candidate<'_>, snapshot: Snapshot<'_>) -> Option<HoldChange> {
        let now = snapshot.now;
        let yields = Yields {
            above_priority: candidate.order.priority(),
            to: (!candidate.is_starved).then_some(Entitlement::Ordinary),
        };
        if let Some(held) = &mut self.held {
            held.is_stale |= !candidate.nodes.is_subset(&held.usable)
                || (held.count, held.topology_key.as_ref())
                    != (candidate.count, candidate.topology_key);
        }
        let is_current = |held: &Held| {
            (!held.is_stale || now < later(held.chosen_at, CHOICE_PERIOD))
                && !held.has_new_room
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
            self.until = later(now, HOLD_TIMEOUT);
            self.timeout = self.timeout.saturating_mul(2);
            return Some(HoldChange::Lift);
        };
        if has_progressed(lacking) {
            self.until = later(now, self.timeout);
        }
        let was_early = before.as_ref().is_some_and(|held| held.has_new_room);
        let looks_again = has_progressed(lacking) || !was_early;
        self.held = Some(Held {
            usable: candidate.nodes.clone(),
            count: candidate.count,
            topology_key: candidate.topology_key.cloned(),
            yields,
            lacking,
            chosen_at: now,
            is_stale: false,
            looks_for: looks_again.then(|| candidate.pod.requests.clone()),
            has_new_room: false,
        });
        let each = candidate.pod.requests.times(1);
        Some(HoldChange::Set(Hold { each, nodes, yields: Some(yields) }))
    }
}

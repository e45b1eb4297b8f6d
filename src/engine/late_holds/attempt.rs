//! One waiter's hold: which nodes it is on, and when it is lifted.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::cache::{Hold, HoldAccess, NodeInfo, NodeSet, Waiter, Yields};
use crate::engine::backoff::later;
use crate::model::{NodeName, Pod, QueueOrder, Resources};
use crate::place::{Placer, Snapshot};
use crate::quota::Entitlement;

/// A hold on which nothing has come free for this long is lifted for as long, since the pods in its way
/// may never end. Each later hold for the same waiter gets twice the time.
const HOLD_TIMEOUT: SignedDuration = SignedDuration::from_mins(15);
/// The least time between two choices of a hold's nodes, unless a node has room for one of its pods.
pub const CHOICE_PERIOD: SignedDuration = SignedDuration::from_secs(1);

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

impl Held {
    fn next_choice(&self) -> Timestamp {
        later(self.chosen_at, CHOICE_PERIOD)
    }
}

pub enum HoldChange {
    Set(Hold),
    Lift,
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

impl Attempt {
    /// It begins with what is left of a pause that the waiter's first pod has recorded.
    pub(super) fn new(first: Option<&Pod>, now: Timestamp) -> Self {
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

    /// Whether a node has come to have room for one of its pods since the last choice.
    pub(super) fn has_new_room(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.has_new_room)
    }

    /// Returns when to choose the hold's nodes again, if it has any.
    pub(super) fn mark_stale(&mut self) -> Option<Timestamp> {
        let held = self.held.as_mut()?;
        held.is_stale = true;
        Some(held.next_choice())
    }

    /// As [`Attempt::mark_stale`], if the waiter could use the node.
    pub(super) fn node_changed(&mut self, node: &NodeInfo) -> Option<Timestamp> {
        let held = self.held.as_mut().filter(|held| held.usable.contains(node.id))?;
        let fits = |pod: &Resources| pod.short_of(&node.free_for(&HoldAccess::none())).is_none();
        held.has_new_room |= held.lacking > 0 && held.looks_for.as_deref().is_some_and(fits);
        self.mark_stale()
    }

    pub(super) fn review_times(&self) -> impl Iterator<Item = Timestamp> {
        let stale = self.held.as_ref().filter(|held| held.is_stale);
        stale.map(Held::next_choice).into_iter().chain([self.until])
    }

    /// Lifts the hold for the sake of an earlier candidate. It may come back as soon as that one has gone.
    pub(super) fn give_way(&mut self, now: Timestamp) -> Option<HoldChange> {
        self.held.take()?;
        self.until = now;
        Some(HoldChange::Lift)
    }

    /// Chooses the hold's nodes again if that is due, or lifts it if they have come no nearer to fitting.
    pub(super) fn renew(
        &mut self,
        candidate: &Candidate<'_>,
        snapshot: Snapshot<'_>,
    ) -> Option<HoldChange> {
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
            (!held.is_stale || now < held.next_choice())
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

//! Keeping each node's held room equal to the holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Cache, Hold, HoldAccess, NodeInfo, Progress, UsableBy};
use crate::model::{Pod, WorkloadId};

impl Cache {
    pub fn hold_access(&self, pod: &Pod, now: Timestamp) -> HoldAccess {
        let (mut access, uid) = (HoldAccess::new(&self.holds, pod, now), &pod.id.uid);
        if !self.holds.is_empty()
            && !pod.is_gated()
            && self.progress(uid) == Some(Progress::Guessed)
        {
            access.has_room_on = self.position(uid).and_then(|node| Some(self.node_info(node)?.id));
        }
        access
    }

    /// Whether any node has room that is spoken for, and that the scheduler would take to be free.
    pub fn has_held_room(&self) -> bool {
        !self.nodes.with_held_room.is_empty()
    }

    pub fn nodes_with_held_room(&self) -> impl Iterator<Item = &NodeInfo> {
        self.nodes.with_held_room.iter().map(|id| self.nodes.by_id(id))
    }

    pub fn has_hold(&self, usable_by: &UsableBy) -> bool {
        self.holds.contains_key(usable_by)
    }

    /// Replaces the holds of a workload's order, which has one for each pod set. Returns whether anything
    /// has changed.
    pub fn set_order_holds(&mut self, id: &Arc<WorkloadId>, new: BTreeMap<usize, Hold>) -> bool {
        let of_set = |set| UsableBy::Order(id.clone(), set);
        let old = self.holds.range(of_set(0)..=of_set(usize::MAX));
        let mut changes: BTreeMap<_, _> = old.map(|(owner, _)| (owner.clone(), None)).collect();
        changes.extend(new.into_iter().map(|(set, hold)| (of_set(set), Some(hold))));
        changes.retain(|owner, hold| self.holds.get(owner) != hold.as_ref());
        let has_changed = !changes.is_empty();
        for (owner, hold) in changes {
            self.set_hold(&owner, hold);
        }
        has_changed
    }

    pub fn set_hold(&mut self, usable_by: &UsableBy, hold: Option<Hold>) {
        let (old, new) = (self.holds.remove(usable_by).unwrap_or_default(), hold.as_ref());
        let amount_in = |hold: &Hold, node| Some(hold.each.times(*hold.nodes.get(node)?));
        let nodes = old.nodes.keys().chain(new.into_iter().flat_map(|new| new.nodes.keys()));
        for node in nodes.collect::<BTreeSet<_>>() {
            let (before, after) = (amount_in(&old, node), new.and_then(|new| amount_in(new, node)));
            let yields = new.and_then(|new| new.yields);
            if before == after && old.yields == yields {
                continue;
            }
            let id = self.nodes.set_hold(node, usable_by, after, yields);
            let changes = &mut self.changes.nodes;
            if before.is_some() {
                changes.freed.insert(id);
            } else {
                changes.filled.insert(id);
            }
        }
        if let Some(hold) = hold {
            self.holds.insert(usable_by.clone(), hold);
        }
    }
}

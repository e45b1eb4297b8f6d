//! The nodes that have come since a workload's order began, which are held for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Deletion, Order, Placeholder, Stage, Wanted};
use crate::cache::{Hold, NodeId, NodeInfo, NodeSet, Yields};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::queue::Timer;
use crate::model::{Label, Node, OrderId, Second, ShapeId, WorkloadId};
use crate::quota::Entitlement;

/// How long the scheduler gets to bind a placeholder to a new node. Its longest backoff is 10 s.
const BINDS_WITHIN: SignedDuration = SignedDuration::from_secs(12);

impl Order {
    pub(super) fn note_placed(&mut self, created: Second) {
        self.placed = Some(self.placed.map_or(created, |at| at.min(created)));
    }

    fn holds_new_nodes(&self) -> bool {
        self.workload.is_some() && self.stage != Stage::Filled
    }

    fn counts_as_new(&self, node: &Node) -> bool {
        self.placed.is_some_and(|placed| node.created >= placed)
    }
}

impl Engine {
    fn placeholders_of(&self, id: OrderId) -> impl Iterator<Item = &Placeholder> {
        self.orders.placeholders.values().filter(move |one| one.id.order == id)
    }

    /// When the workload's order was placed, if none of its placeholders is that old any more.
    pub(in crate::engine) fn order_start_to_record(
        &self,
        workload: &WorkloadId,
    ) -> Option<Timestamp> {
        let id = OrderId::of(workload);
        let placed = self.orders.open.get(&id)?.placed?;
        self.placeholders_of(id).all(|one| one.created > placed).then(|| placed.into())
    }

    /// The placeholder's node, if that was added after its order began.
    pub(super) fn new_node_of(&self, placeholder: &Placeholder) -> Option<(&Node, &NodeInfo)> {
        let order = self.orders.open.get(&placeholder.id.order)?;
        let info = self.cache.node_info(placeholder.node.as_ref()?)?;
        Some((info.node().filter(|node| order.counts_as_new(node))?, info))
    }

    /// Each new node gives its order more time.
    pub(super) fn note_new_nodes(&mut self) {
        for one in self.orders.placeholders.values() {
            if let Some(order) = self.orders.open.get_mut(&one.id.order) {
                order.note_placed(one.created);
            }
        }
        let all = self.orders.placeholders.values();
        let progress: Vec<_> =
            all.filter_map(|one| Some((one.id.order, self.new_node_of(one)?.0.created))).collect();
        for (id, created) in progress {
            if let Some(order) = self.orders.open.get_mut(&id) {
                order.progressed = order.progressed.max(created.into());
            }
        }
    }

    /// Holds a new node for the order that it suits. Otherwise berth could give it to another gated
    /// pod before the scheduler has bound a placeholder there.
    pub(in crate::engine) fn offer_node_to_orders(&mut self, id: NodeId, now: Timestamp) {
        let Some(node) = self.cache.node_by_id(id).node() else { return };
        let is_taker = |order: &&mut Order| {
            order.holds_new_nodes()
                && order.counts_as_new(node)
                && order.shapes.values().any(|wanted| wanted.shape.copies_on(node) > 0)
        };
        if let Some(order) = self.orders.open.values_mut().find(is_taker) {
            order.arrivals.entry(node.name.clone()).or_insert(later(now, BINDS_WITHIN));
            self.hold_new_nodes(now);
        }
    }

    pub(super) fn hold_new_nodes(&mut self, now: Timestamp) {
        self.note_new_nodes();
        let mut by_order = BTreeMap::<_, Vec<_>>::new();
        for one in
            self.orders.placeholders.values().filter(|one| one.deletion == Deletion::NotAsked)
        {
            by_order.entry(one.id.order).or_default().push(one);
        }
        let mut all = Vec::new();
        for (id, order) in self.orders.open.iter().filter(|(_, order)| order.holds_new_nodes()) {
            let own = by_order.remove(id).unwrap_or_default();
            if let Some(workload) = &order.workload {
                all.push((workload.clone(), self.holds_of(order, &own, now)));
            }
            if let Some(next) = order.arrivals.values().filter(|until| **until > now).min() {
                self.queue.wake_at(*next, Timer::Orders);
            }
        }
        self.counts.work += self.orders.placeholders.len() as u64;
        for (workload, holds) in all {
            if self.cache.set_order_holds(&workload, holds.into_values().enumerate().collect()) {
                self.workloads.mark_changed(&workload);
            }
        }
    }

    fn holds_of(
        &self,
        order: &Order,
        own: &[&Placeholder],
        now: Timestamp,
    ) -> BTreeMap<ShapeId, Hold> {
        let Some(first) = order.pod.as_ref().and_then(|uid| self.cache.pod(uid)) else {
            return BTreeMap::new();
        };
        let yields =
            Some(Yields { above_priority: first.priority, to: Some(Entitlement::Guaranteed) });
        let mut holds = BTreeMap::<_, Hold>::new();
        let mut unbound = BTreeMap::<_, u32>::new();
        for one in own {
            let new = || Hold { each: one.requests.times(1), nodes: BTreeMap::new(), yields };
            let hold = holds.entry(one.id.shape).or_insert_with(new);
            if let Some((node, _)) = self.new_node_of(one) {
                *hold.nodes.entry(node.name.clone()).or_default() += 1;
            }
            *unbound.entry(one.id.shape).or_default() += u32::from(one.node.is_none());
        }
        let fresh = order.arrivals.iter().filter(|(_, until)| **until > now);
        for node in fresh.filter_map(|(name, _)| self.cache.node(name)) {
            for (id, Wanted { shape, .. }) in &order.shapes {
                let Some((hold, left)) = holds.get_mut(id).zip(unbound.get_mut(id)) else {
                    continue;
                };
                let before = hold.nodes.get(&node.name).copied().unwrap_or(0);
                let more = shape.copies_on(node).saturating_sub(before).min(*left);
                if more > 0 {
                    hold.nodes.insert(node.name.clone(), before + more);
                    *left -= more;
                }
            }
        }
        holds.retain(|_, hold| !hold.nodes.is_empty());
        holds
    }

    /// The nodes that were added for the workload. No older workload's claim keeps it off them.
    pub(in crate::engine) fn nodes_ordered_for(&self, workload: &Arc<WorkloadId>) -> NodeSet {
        let own = self.placeholders_of(OrderId::of(&**workload));
        own.filter_map(|one| Some(self.new_node_of(one)?.1.id)).collect()
    }

    pub(in crate::engine) fn workloads_that_ordered(&self, id: NodeId) -> Vec<Arc<WorkloadId>> {
        let name = self.cache.node_by_id(id).node().map(|node| &node.name);
        let there = self.orders.placeholders.values().filter(|one| one.node.as_ref() == name);
        let orders =
            there.filter_map(|one| self.new_node_of(one).and(self.orders.open.get(&one.id.order)));
        orders
            .filter(|order| order.holds_new_nodes())
            .filter_map(|order| order.workload.clone())
            .collect()
    }

    /// The racks or zones in which the order's placeholders are bound, if they have to be together.
    pub(super) fn domains_of_order(&self, id: OrderId) -> BTreeSet<Label> {
        let of_one = |one: &Placeholder| {
            let Wanted { shape, .. } = self.orders.open.get(&id)?.shapes.get(&one.id.shape)?;
            let (key, node) = (shape.affinity.last()?, self.cache.node(one.node.as_ref()?)?);
            Some((key.clone(), node.label(key)?.clone()))
        };
        self.placeholders_of(id).filter_map(of_one).collect()
    }
}

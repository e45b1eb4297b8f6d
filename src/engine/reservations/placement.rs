//! Which nodes a booking holds its room on.
//!
//! A hold is placed once, and mended only when one of its nodes changes. Where two want the same
//! room, the one that opens first has it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::holds::{Eligible, StageHold};
use crate::cache::{NodeId, NodeInfo, UsableBy};
use crate::engine::Engine;
use crate::model::{Node, NodeName, Resources};

/// What will be free on a node when a hold is needed.
pub struct FreeRoom {
    /// Beside the holds that go before it.
    pub at_its_turn: Resources,
    /// Beside those that go after it too.
    uncontested: Resources,
}

impl StageHold {
    /// What it would have on the node if every pod left, beside the periods that go before it.
    fn room_if_emptied(&self, node: &Node, info: &NodeInfo) -> Resources {
        let mut room = node.allocatable.clone();
        for other in &info.holds {
            if let UsableBy::Stage(period) = &other.usable_by
                && period.goes_before(&self.period)
                && period.end > self.period.start
            {
                room.subtract(&other.amount);
            }
        }
        room
    }
}

impl Engine {
    pub(super) fn free_for_hold(
        &self,
        hold: &StageHold,
        node: &Node,
        info: &NodeInfo,
        now: Timestamp,
    ) -> FreeRoom {
        let (time, mut free) = (hold.needed_by(now), node.allocatable.clone());
        free.subtract(&info.used);
        let departing = self.reservations.departing.by_node.get(&node.name).into_iter().flatten();
        for pod in departing.filter_map(|uid| self.cache.pod(uid)) {
            if self.leaves(pod, now).is_some_and(|at| at <= time) {
                free.add(&pod.requests);
            }
        }
        let mut later = Resources::default();
        for other in &info.holds {
            match &other.usable_by {
                UsableBy::Stage(period)
                    if *period == hold.period
                        || period.end <= time
                        || period.start >= hold.period.end => {}
                UsableBy::Stage(period) if !period.goes_before(&hold.period) => {
                    later.add(&other.amount)
                }
                UsableBy::Waiter(_) | UsableBy::Order(..) => {}
                _ => free.subtract(&other.amount),
            }
        }
        let mut uncontested = free.clone();
        uncontested.subtract(&later);
        FreeRoom { at_its_turn: free, uncontested }
    }

    fn containers_on(&self, hold: &StageHold, info: &NodeInfo, now: Timestamp) -> u32 {
        let node = info.node().filter(|node| hold.can_use(node));
        node.map_or(0, |node| {
            self.free_for_hold(hold, node, info, now).at_its_turn.holds(&hold.size)
        })
    }

    /// Keeps the nodes that still have room, and takes free room for the rest. What is missing even
    /// then is held on the nodes nearest to having it, so that small pods do not fill them again.
    pub(super) fn place_hold(
        &mut self,
        hold: &mut StageHold,
        now: Timestamp,
    ) -> BTreeMap<NodeName, u32> {
        let earlier = self.reservations.holds.get(&hold.period);
        if matches!(
            (&hold.eligible, earlier.map(|earlier| &earlier.eligible)),
            (Eligible::Untainted, Some(Eligible::InService))
        ) {
            hold.eligible = Eligible::InService;
        }
        let (mut backed, mut missing) = (BTreeMap::new(), hold.unplaced);
        for (name, count) in earlier.into_iter().flat_map(|earlier| &earlier.backed) {
            let fitting =
                self.cache.node_info(name).map_or(0, |info| self.containers_on(hold, info, now));
            take(&mut backed, &mut missing, name, fitting.min(*count));
        }
        if missing == 0 {
            hold.backed.clone_from(&backed);
            return backed;
        }

        self.spend(4);
        if matches!(hold.eligible, Eligible::Untainted | Eligible::InService) {
            hold.eligible = Eligible::Untainted;
            let untainted = self.cache.objects().nodes().filter(|node| hold.can_use(node));
            if untainted.map(|node| u64::from(node.allocatable.holds(&hold.size))).sum::<u64>()
                < hold.unplaced.into()
            {
                hold.eligible = Eligible::InService;
            }
        }
        let rank = |(node, info): (_, &NodeInfo)| {
            let FreeRoom { at_its_turn, uncontested } = self.free_for_hold(hold, node, info, now);
            let counts = [&uncontested, &at_its_turn, &hold.room_if_emptied(node, info)]
                .map(|room| room.holds(&hold.size));
            // A hold that lacks room would take what a plan's victims free there.
            let has_plan =
                info.holds.iter().any(|other| matches!(other.usable_by, UsableBy::Preemptor(..)));
            (
                (node.taints.len(), has_plan),
                Reverse((counts[0], counts[1], uncontested.cpu, uncontested.memory)),
                &node.name,
                counts,
            )
        };
        let mut ranked: Vec<_> =
            self.cache.node_infos().filter(|(node, _)| hold.can_use(node)).map(rank).collect();
        ranked.sort_unstable();
        let mut fill = |nodes: &mut BTreeMap<NodeName, u32>, tier: usize| {
            for (.., name, counts) in &ranked {
                if missing == 0 {
                    break;
                }
                let more = counts[tier].saturating_sub(nodes.get(*name).copied().unwrap_or(0));
                take(nodes, &mut missing, name, more);
            }
        };
        fill(&mut backed, 0);
        fill(&mut backed, 1);
        let mut nodes = backed.clone();
        fill(&mut nodes, 2);
        hold.backed = backed;
        nodes
    }

    /// Mends the holds that the node no longer backs, and offers what it has free to those that lack room.
    pub(in crate::engine) fn node_changed_for_reservations(
        &mut self,
        node: NodeId,
        may_have_room: bool,
        now: Timestamp,
    ) {
        let info = self.cache.node_by_id(node);
        let periods = info.holds.iter().filter_map(|hold| {
            if let UsableBy::Stage(period) = &hold.usable_by { Some(period) } else { None }
        });
        let is_broken = |hold: &&StageHold| {
            info.node().is_none_or(|node| {
                !hold.can_use(node)
                    || hold
                        .backed
                        .get(&node.name)
                        .is_some_and(|count| *count > self.containers_on(hold, info, now))
            })
        };
        let broken =
            periods.filter_map(|period| self.reservations.holds.get(period)).filter(is_broken);
        let broken: Vec<_> = broken.map(|hold| hold.period.reservation.clone()).collect();
        self.reservations.changed.extend(broken);
        if may_have_room && !self.reservations.short.is_empty() {
            self.reservations.offered.insert(node);
        }
    }

    /// A node stays on offer until no hold gains by it, and the hold that opens first is asked first.
    pub(super) fn offer_room_to_short_holds(&mut self, now: Timestamp) -> bool {
        let Some(id) = self.reservations.offered.pop() else { return false };
        let (info, state) = (self.cache.node_by_id(id), &self.reservations);
        let gains = |hold: &&StageHold| {
            let backed =
                info.node().and_then(|node| hold.backed.get(&node.name)).copied().unwrap_or(0);
            self.containers_on(hold, info, now) > backed
        };
        let taker =
            state.short.iter().filter_map(|(_, period)| state.holds.get(period)).find(gains);
        if let Some(reservation) = taker.map(|hold| hold.period.reservation.clone()) {
            self.reservations.changed.insert(reservation);
            self.reservations.offered.insert(id);
        }
        self.counts.work += 2 * self.reservations.short.len() as u64;
        self.spend(0);
        true
    }
}

fn take(nodes: &mut BTreeMap<NodeName, u32>, missing: &mut u32, node: &NodeName, most: u32) {
    let taken = most.min(*missing);
    if taken > 0 {
        *nodes.entry(node.clone()).or_default() += taken;
        *missing -= taken;
    }
}

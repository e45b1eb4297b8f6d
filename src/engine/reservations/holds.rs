//! The room that a booking holds on nodes, from its lead time until it is claimed or given back.
//!
//! A hold is placed once, and mended only when one of its nodes changes. Where two want the same
//! room, the one that opens first has it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Nominations;
use crate::cache::{Hold, NodeId, NodeInfo, StagePeriod, UsableBy};
use crate::engine::Engine;
use crate::model::{Constraints, Node, NodeName, Pod, QueuePath, ReservationId, Resources, Taint};
use crate::place::{Placer, fit};
use crate::reservation::{Booking, Reclaim, Tick, timestamp};

/// The containers of one period that have no pod yet.
#[derive(Clone)]
pub struct StageHold {
    pub period: Arc<StagePeriod>,
    pub size: Resources,
    pub queue: QueuePath,
    /// How many containers are of use only together.
    pub gang: u32,
    /// Those with no pod on a node.
    pub unplaced: u32,
    /// Those with no pod past the Reservation.
    pub unclaimed: u32,
    /// Those with no pod that has quota.
    pub uncharged: u32,
    eligible: Eligible,
    /// Those where an anti-affinity, its own or another pod's, keeps out its first waiting pod.
    forbidden: BTreeSet<NodeName>,
    /// In its lead time, if it lacks room or quota.
    pub forecast: Option<Forecast>,
    /// Whether pods past the gate would take room that it frees by evictions, unless its own are nominated.
    pub has_rivals: bool,
    /// Whether they keep it from evicting for some of its containers.
    pub is_limited_by_rivals: bool,
    /// The containers on each node whose room will be free in time.
    pub backed: BTreeMap<NodeName, u32>,
}

/// What evictions would do for a period. It is worked out again only when what it was made from changes.
#[derive(Clone, Copy)]
pub struct Forecast {
    /// How many containers lacked room, and how many quota.
    pub lacks: [u32; 2],
    /// The generation of the budgets, and how many pods were warned, unschedulable and ready to be nominated.
    pub basis: (u64, [usize; 3]),
    /// How many containers would lack either even then.
    pub left: u32,
}

/// The nodes on which room is of use to a stage.
#[derive(Clone)]
enum Eligible {
    /// Those that its own selector and tolerations allow.
    Stated(Arc<Constraints>),
    /// Those that one of its unplaced pods can use.
    Like(Box<Pod>),
    Untainted,
    /// Untainted nodes could not hold it, so it has to be meant for a tainted pool.
    InService,
}

impl StageHold {
    /// Its start, or the next second once it is open.
    pub fn needed_by(&self, now: Timestamp) -> Tick {
        self.period.start.max(now.as_second() + 1)
    }

    pub fn can_use(&self, node: &Node) -> bool {
        !self.forbidden.contains(&node.name)
            && match &self.eligible {
                Eligible::Like(pod) => pod
                    .unbound
                    .as_ref()
                    .is_some_and(|unbound| fit::usable(pod, &unbound.constraints, node).is_ok()),
                Eligible::Stated(nodes) => nodes.selects(node) && nodes.tolerates_all(node),
                Eligible::Untainted => node.taints.iter().all(Taint::is_soft),
                Eligible::InService => node.is_in_service(),
            }
    }

    /// What a node has to be like for it.
    pub fn constraints(&self) -> Constraints {
        match &self.eligible {
            Eligible::Stated(nodes) => Constraints::clone(nodes),
            Eligible::Like(pod) => {
                pod.unbound.as_ref().map(|own| own.constraints.clone()).unwrap_or_default()
            }
            Eligible::Untainted | Eligible::InService => Constraints::default(),
        }
    }

    /// What it would have on the node if every pod left, beside the periods that go before it.
    fn room_if_emptied(&self, node: &Node, info: &NodeInfo) -> Resources {
        let mut room = node.allocatable.clone();
        for other in &info.holds {
            if matches!(&other.usable_by, UsableBy::Stage(period) if period.goes_before(&self.period) && period.end > self.period.start)
            {
                room.subtract(&other.amount);
            }
        }
        room
    }

    /// How many containers have no free room.
    pub fn short(&self) -> u32 {
        self.unplaced.saturating_sub(self.backed.values().sum())
    }
}

impl Engine {
    /// What will be free on the node when the hold is needed: beside the holds that go before it, and
    /// beside those that go after it too.
    pub(super) fn free_for_hold(
        &self,
        hold: &StageHold,
        node: &Node,
        info: &NodeInfo,
        now: Timestamp,
    ) -> [Resources; 2] {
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
        [free, uncontested]
    }

    fn containers_on(&self, hold: &StageHold, info: &NodeInfo, now: Timestamp) -> u32 {
        let node = info.node().filter(|node| hold.can_use(node));
        node.map_or(0, |node| self.free_for_hold(hold, node, info, now)[0].holds(&hold.size))
    }

    /// A stage's pods fill its open periods in order. Room not claimed in time is given back.
    fn wanted_holds(&self, id: &ReservationId, booking: &Booking, now: Tick) -> Vec<StageHold> {
        let mut counts = BTreeMap::<_, u32>::new();
        for period in booking.within(now..now + self.policy.reservations.lead_time + 1) {
            *counts.entry((period.span.start, period.stage, period.span.end)).or_default() +=
                period.count;
        }
        let mut filled = BTreeMap::new();
        let hold = |((start, stage, end), count): ((Tick, usize, Tick), u32)| {
            let (name, size) = &booking.stages[stage];
            let pods =
                filled.entry(stage).or_insert_with(|| self.containers_filled(id, booking, stage));
            let [mut unplaced, mut unclaimed, mut uncharged] = pods.each_mut().map(|pods| {
                let taken = if start <= now { count.min(*pods) } else { 0 };
                *pods -= taken;
                count - taken
            });
            if now >= start + self.policy.reservations.claim_time {
                (unplaced, uncharged, unclaimed) =
                    (unplaced.saturating_sub(unclaimed), uncharged.saturating_sub(unclaimed), 0);
            }
            let waiting = self
                .pods_of_stage(id, booking, stage)
                .find(|pod| self.cache.position(&pod.id.uid).is_none());
            let period =
                Arc::new(StagePeriod { reservation: id.clone(), stage: name.clone(), start, end });
            let earlier = self.reservations.holds.get(&period);
            StageHold {
                gang: booking.gangs.get(&stage).copied().unwrap_or(1),
                has_rivals: earlier.is_some_and(|earlier| earlier.has_rivals),
                is_limited_by_rivals: earlier.is_some_and(|earlier| earlier.is_limited_by_rivals),
                period,
                size: size.clone(),
                queue: booking.queue.clone(),
                unplaced,
                unclaimed,
                uncharged,
                eligible: match (booking.nodes.get(&stage), waiting) {
                    (Some(nodes), _) => Eligible::Stated(nodes.clone()),
                    (None, Some(pod)) => Eligible::Like(pod.clone().into()),
                    (None, None) => Eligible::Untainted,
                },
                forbidden: waiting
                    .and_then(|pod| Placer::new(self.snapshot(timestamp(now)), pod))
                    .map(|placer| placer.forbidden_by_anti_affinity())
                    .unwrap_or_default(),
                forecast: None,
                backed: BTreeMap::new(),
            }
        };
        counts.into_iter().map(hold).collect()
    }

    /// How many containers the stage's pods take: those on a node, those past the Reservation, and
    /// those that have quota too.
    fn containers_filled(&self, id: &ReservationId, booking: &Booking, stage: usize) -> [u32; 3] {
        let mut used: [Resources; 3] = Default::default();
        for pod in self
            .pods_of_stage(id, booking, stage)
            .filter(|pod| !self.awaits_reservation(&pod.id.uid))
        {
            let counts_in = [
                self.cache.position(&pod.id.uid).is_some(),
                true,
                !self.quota.is_waiting(&pod.id.uid),
            ];
            for (used, _) in used.iter_mut().zip(counts_in).filter(|(_, counts)| *counts) {
                used.add(&pod.requests);
            }
        }
        let size = &booking.stages[stage].1;
        used.map(|used| {
            size.iter().map(|(resource, each)| used.get(resource).holds(each)).max().unwrap_or(0)
        })
    }

    /// Returns whether the Reservation has to be checked again soon, even if no event concerns it.
    pub(super) fn update_holds(&mut self, id: &ReservationId, now: Timestamp) -> bool {
        let Some(reservation) = self.reservations.all.get(id) else { return false };
        let booking = reservation.standing.as_ref().and_then(super::Standing::booking);
        let wanted = booking
            .map(|booking| self.wanted_holds(id, booking, now.as_second()))
            .unwrap_or_default();
        let periods: Vec<_> = wanted.iter().map(|hold| hold.period.clone()).collect();
        for ended in
            reservation.periods.clone().into_iter().filter(|period| !periods.contains(period))
        {
            self.commit_hold(&ended, None);
        }

        let (mut shortage, mut needs_polling, mut nominations) =
            (None, false, Nominations::default());
        for mut hold in wanted {
            let is_open = hold.period.start <= now.as_second();
            let settings = &self.policy.reservations;
            let is_reclaiming = settings.reclaim != Reclaim::Never
                && hold.period.start - settings.reclaim_time <= now.as_second();
            let mut nodes = self.place_hold(&mut hold, now);
            if hold.needed_by(now) < hold.period.end {
                if is_reclaiming && self.lacks(&hold, now) != [0; 2] && self.reclaim(&mut hold, now)
                {
                    nodes = self.place_hold(&mut hold, now);
                }
                shortage = self.shortage_of(&mut hold, is_reclaiming, now).or(shortage);
            } else {
                // In its last second there is nothing more to gain, and the room of other periods only seems free.
                shortage = shortage.or_else(|| self.reservations.all.get(id)?.shortage.clone());
            }
            // Quota, budgets and pods' deadlines change what will be free, and no node's event says so.
            needs_polling |=
                hold.unplaced > 0 && (is_open || is_reclaiming || hold.forecast.is_some());
            self.nominate_for(&hold, now, &mut nominations);
            self.commit_hold(&hold.period.clone(), Some((hold, nodes)));
        }
        let are_written = self.set_nominations(id, &nominations);
        if let Some(reservation) = self.reservations.all.get_mut(id) {
            (reservation.periods, reservation.shortage) = (periods, shortage);
        }
        self.send_evictions(id, are_written, now) || needs_polling
    }

    fn commit_hold(
        &mut self,
        period: &Arc<StagePeriod>,
        hold: Option<(StageHold, BTreeMap<NodeName, u32>)>,
    ) {
        let state = &mut self.reservations;
        state.short.remove(&(period.start, period.clone()));
        let old = state.holds.remove(period);
        let demand = |hold: &StageHold| (hold.unplaced, hold.short() > 0);
        if self.policy.reservations.capacity.is_some()
            && old.as_ref().map(demand) != hold.as_ref().map(|(hold, _)| demand(hold))
        {
            self.orders.note_change();
        }
        state.quota.note_change(old.as_ref(), hold.as_ref().map(|(hold, _)| hold));
        let Some((hold, nodes)) = hold else {
            state.reclaim.forget(period);
            if state.holds.is_empty() {
                state.reclaim.drop_index();
            }
            return self.cache.set_hold(&UsableBy::Stage(period.clone()), None);
        };
        if hold.short() > 0 {
            state.short.insert((period.start, period.clone()));
        }
        self.cache.set_hold(
            &UsableBy::Stage(period.clone()),
            Some(Hold { each: hold.size.clone(), nodes, yields: None }),
        );
        state.holds.insert(period.clone(), hold);
    }

    /// Keeps the nodes that still have room, and takes free room for the rest. What is missing even
    /// then is held on the nodes nearest to having it, so that small pods do not fill them again.
    fn place_hold(&mut self, hold: &mut StageHold, now: Timestamp) -> BTreeMap<NodeName, u32> {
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
        let rank = |(node, info)| {
            let [free, uncontested] = self.free_for_hold(hold, node, info, now);
            let counts = [&uncontested, &free, &hold.room_if_emptied(node, info)]
                .map(|room| room.holds(&hold.size));
            (
                node.taints.len(),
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

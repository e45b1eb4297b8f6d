//! The room that a booking holds, from its lead time until it is claimed or given back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Nominations;
use super::forecast::Forecast;
use crate::cache::{Hold, StagePeriod, UsableBy};
use crate::engine::Engine;
use crate::model::{Constraints, Node, NodeName, Pod, QueuePath, ReservationId, Resources, Taint};
use crate::place::{Placer, fit};
use crate::reservation::{BookedStage, Booking, Reclaim, Tick, timestamp};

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
    /// Those with no pod that the Reservation has let go.
    pub unclaimed: u32,
    /// Those with no pod that has quota.
    pub uncharged: u32,
    pub(super) eligible: Eligible,
    /// The nodes where an anti-affinity, its own or another pod's, keeps out its first waiting pod.
    forbidden: BTreeSet<NodeName>,
    /// Present in its lead time, if it lacks room or quota.
    pub forecast: Option<Forecast>,
    /// Whether pods past the gate would take room that it frees by evictions, unless its own are nominated.
    pub has_rivals: bool,
    /// Whether they keep it from evicting for some of its containers.
    pub is_limited_by_rivals: bool,
    /// The containers on each node whose room will be free in time.
    pub backed: BTreeMap<NodeName, u32>,
}

/// The nodes on which room is of use to a stage.
#[derive(Clone)]
pub(super) enum Eligible {
    /// Those that its own selector and tolerations allow.
    Stated(Arc<Constraints>),
    /// Those that one of its unplaced pods can use.
    Like(Box<Pod>),
    Untainted,
    /// Untainted nodes could not hold it, so it has to be meant for a tainted pool.
    InService,
}

/// How many of a stage's containers its pods take.
struct Filled {
    /// By the pods that the Reservation has let go.
    claimed: u32,
    /// By those of them that have quota.
    charged: u32,
    /// By those of them that have a node.
    placed: u32,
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

    /// How many containers have no free room.
    pub fn short(&self) -> u32 {
        self.unplaced.saturating_sub(self.backed.values().sum())
    }
}

impl Engine {
    /// A stage's pods fill its open periods in order. Room not claimed in time is given back.
    fn wanted_holds(&self, id: &ReservationId, booking: &Booking, now: Tick) -> Vec<StageHold> {
        let mut counts = BTreeMap::<_, u32>::new();
        for period in booking.within(now..now + self.policy.reservations.lead_time + 1) {
            *counts.entry((period.span.start, period.stage, period.span.end)).or_default() +=
                period.count;
        }
        let mut filled = BTreeMap::new();
        let hold = |((start, stage, end), count): ((Tick, usize, Tick), u32)| {
            let BookedStage { name, size, gang, nodes } = &booking.stages[stage];
            let filled =
                filled.entry(stage).or_insert_with(|| self.containers_filled(id, booking, stage));
            let left_empty = |filled: &mut u32| {
                let taken = if start <= now { count.min(*filled) } else { 0 };
                *filled -= taken;
                count - taken
            };
            let unclaimed = left_empty(&mut filled.claimed);
            let is_late = now >= start + self.policy.reservations.claim_time;
            let given_back = if is_late { unclaimed } else { 0 };
            let waiting = self
                .pods_of_stage(id, booking, stage)
                .find(|pod| self.cache.position(&pod.id.uid).is_none());
            let period =
                Arc::new(StagePeriod { reservation: id.clone(), stage: name.clone(), start, end });
            let earlier = self.reservations.holds.get(&period);
            StageHold {
                gang: *gang,
                has_rivals: earlier.is_some_and(|earlier| earlier.has_rivals),
                is_limited_by_rivals: earlier.is_some_and(|earlier| earlier.is_limited_by_rivals),
                period,
                size: size.clone(),
                queue: booking.queue.clone(),
                unplaced: left_empty(&mut filled.placed).saturating_sub(given_back),
                unclaimed: unclaimed - given_back,
                uncharged: left_empty(&mut filled.charged).saturating_sub(given_back),
                eligible: match (nodes, waiting) {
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

    fn containers_filled(&self, id: &ReservationId, booking: &Booking, stage: usize) -> Filled {
        let [mut claimed, mut charged, mut placed] = <[Resources; 3]>::default();
        let pods = self.pods_of_stage(id, booking, stage);
        for pod in pods.filter(|pod| !self.awaits_reservation(&pod.id.uid)) {
            claimed.add(&pod.requests);
            if !self.quota.is_waiting(&pod.id.uid) {
                charged.add(&pod.requests);
            }
            if self.cache.position(&pod.id.uid).is_some() {
                placed.add(&pod.requests);
            }
        }
        let containers = |used: Resources| {
            let size = booking.stages[stage].size.iter();
            size.map(|(resource, each)| used.get(resource).holds(each)).max().unwrap_or(0)
        };
        Filled {
            claimed: containers(claimed),
            charged: containers(charged),
            placed: containers(placed),
        }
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

        let (mut shortage, mut needs_polling) = (None, false);
        let mut nominations = Nominations::default();
        for mut hold in wanted {
            if self.has_lost_queue(&hold) {
                let queue = &hold.queue;
                shortage =
                    Some(format!("its queue {queue} is no longer a leaf queue in queues.yaml"));
                // Its room is given back, as if it had not been claimed in time.
                let empty = StageHold { unplaced: 0, unclaimed: 0, uncharged: 0, ..hold };
                self.commit_hold(&empty.period.clone(), Some((empty, BTreeMap::new())));
                continue;
            }
            let is_open = hold.period.start <= now.as_second();
            let settings = &self.policy.reservations;
            let is_reclaiming = settings.reclaim != Reclaim::Never
                && hold.period.start - settings.reclaim_time <= now.as_second();
            let mut nodes = self.place_hold(&mut hold, now);
            if hold.needed_by(now) < hold.period.end {
                if is_reclaiming
                    && self.lack_of(&hold, now).is_some()
                    && self.reclaim(&mut hold, now)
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
            reservation.periods = periods;
            reservation.shortage = shortage;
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
}

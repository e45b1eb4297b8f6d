//! Reservations in force: their pods wait for their time and then go first, and other pods are kept
//! out of their room.
//!
//! A Reservation is looked at when it or one of its pods changes, at the edges of its periods, and
//! when a node of its holds changes. Nothing looks at all of them.

mod due;
mod evictions;
mod forecast;
mod gangs;
mod guard;
mod holds;
mod honoured;
mod nominations;
mod placement;
mod quota;
mod reclaim;
mod rivals;
mod victims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::backoff::later;
use super::queue::Timer;
use crate::cache::{Membership, NodeInfo, NodeSet, StagePeriod};
use crate::model::{
    IndexMap, IndexSet, NodeName, Pod, PodUid, QueueOrder, ReservationId, Resources,
};
use crate::reservation::{Booking, PlanningContext, Reclaim, Tick, tick_after, timestamp};

/// The nodes that gated pods are to be nominated for.
type Nominations = IndexMap<PodUid, NodeName>;

/// How far ahead a Reservation's next edge is looked for.
const HORIZON: Tick = 3600;
/// Together, the Reservations that are checked again and again get about this much work a second.
const POLLING_WORK: u64 = 500_000;

/// What the engine knows of one Reservation.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Undecided,
    Booked(Arc<Booking>),
    Refused {
        /// Rejected or cancelled, in those words.
        how: String,
        why: String,
    },
}

impl Standing {
    pub fn booking(&self) -> Option<&Booking> {
        if let Self::Booked(booking) = self { Some(booking) } else { None }
    }
}

#[derive(Clone, Default)]
struct Reservation {
    /// `None` if pods name it and it does not exist.
    standing: Option<Standing>,
    pods: IndexSet<PodUid>,
    /// Its periods that are open or within the lead time.
    periods: Vec<Arc<StagePeriod>>,
    /// Why it is not being honoured.
    shortage: Option<String>,
    nominations: Nominations,
    /// Once the time to claim an open period is over, what its pods request.
    claimed: Option<Resources>,
}

#[derive(Clone, Default)]
pub struct Reservations {
    all: IndexMap<ReservationId, Reservation>,
    changed: BTreeSet<ReservationId>,
    holds: BTreeMap<Arc<StagePeriod>, holds::StageHold>,
    /// The holds that lack free room, by their start.
    short: BTreeSet<(Tick, Arc<StagePeriod>)>,
    /// Nodes with room that one of those might take.
    offered: NodeSet,
    /// The Reservations that a timer checks too, as no event says when their room changes.
    polled: IndexSet<ReservationId>,
    departing: Departing,
    quota: quota::HeldQuota,
    pub guard: guard::Guard,
    /// Booked pods that wait for quota.
    due: BTreeSet<QueueOrder>,
    reclaim: reclaim::Reclaim,
    evictions: evictions::Evictions,
}

/// The pods on nodes whose end may be known: those with a deadline or a Reservation, and those that
/// are going.
#[derive(Clone, Default)]
struct Departing {
    node_of: IndexMap<PodUid, NodeName>,
    by_node: IndexMap<NodeName, IndexSet<PodUid>>,
}

impl Departing {
    fn set(&mut self, uid: &PodUid, node: Option<&NodeName>) {
        if let Some(old) = self.node_of.swap_remove(uid)
            && let Some(pods) = self.by_node.get_mut(&old)
            && pods.swap_remove(uid)
            && pods.is_empty()
        {
            self.by_node.swap_remove(&old);
        }
        if let Some(node) = node {
            self.node_of.insert(uid.clone(), node.clone());
            self.by_node.entry(node.clone()).or_default().insert(uid.clone());
        }
    }
}

impl Reservations {
    /// The one that opens first comes first.
    pub fn stage_holds(&self) -> Vec<&holds::StageHold> {
        let mut all: Vec<_> = self.holds.values().collect();
        all.sort_by_key(|hold| hold.period.start);
        all
    }

    pub fn victims(&self) -> impl Iterator<Item = &PodUid> {
        self.evictions.victims()
    }

    pub fn set(&mut self, id: &ReservationId, standing: Option<Standing>) {
        let reservation = self.all.entry(id.clone()).or_default();
        if reservation.standing != standing {
            let mut both = reservation.standing.iter().chain(&standing);
            self.guard.is_stale |= both.any(|standing| standing.booking().is_some());
            reservation.standing = standing;
            self.changed.insert(id.clone());
        }
        self.drop_if_unused(id);
    }

    pub fn leave(&mut self, id: &ReservationId, pod: &PodUid) {
        if let Some(reservation) = self.all.get_mut(id) {
            reservation.pods.swap_remove(pod);
            self.changed.insert(id.clone());
            self.drop_if_unused(id);
        }
    }

    fn drop_if_unused(&mut self, id: &ReservationId) {
        if self.all.get(id).is_some_and(|one| {
            one.standing.is_none() && one.pods.is_empty() && one.periods.is_empty()
        }) {
            self.all.swap_remove(id);
            self.changed.remove(id);
            self.polled.swap_remove(id);
        }
    }

    pub fn mark_changed(&mut self, id: &ReservationId) {
        if self.all.contains_key(id) {
            self.changed.insert(id.clone());
        }
    }

    pub fn mark_all_changed(&mut self) {
        self.changed.extend(self.all.keys().cloned());
        self.guard.is_stale = true;
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.all.values().all(|one| one.pods.is_empty())
            && self.holds.is_empty()
            && self.short.is_empty()
            && self.polled.is_empty()
            && self.evictions.is_idle()
            && self.departing.by_node.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !(self.changed.is_empty() && self.offered.is_empty())
            || self.quota.has_work()
            || self.guard.is_stale
    }
}

impl Engine {
    pub fn reservations(&self) -> impl Iterator<Item = (&ReservationId, &Standing)> {
        self.reservations.all.iter().filter_map(|(id, one)| Some((id, one.standing.as_ref()?)))
    }

    /// The nodes, less their daemons.
    pub fn capacity_to_book(&self) -> PlanningContext {
        self.nodes_less(|info| &info.daemons)
    }

    /// What a new booking can count on. The pods that it could not make leave are taken off the nodes, and off
    /// their queues' limits.
    pub fn bookable(&self) -> PlanningContext {
        if self.policy.reservations.reclaim != Reclaim::Replaceable {
            return self.capacity_to_book();
        }
        let queues = self.quota.cache.tree.all();
        let limited = queues.filter(|(_, queue)| !queue.settings.quota.max.is_empty());
        let lasting = limited.map(|(path, queue)| (path.clone(), queue.lasting.clone())).collect();
        PlanningContext { lasting, ..self.nodes_less(|info| &info.lasting) }
    }

    fn nodes_less(&self, taken: fn(&NodeInfo) -> &Resources) -> PlanningContext {
        let infos = self.cache.node_infos();
        let nodes = infos.filter_map(|(_, info)| Some((info.shared_node()?, taken(info))));
        let queues = self.policy.queues.as_ref().map(|queues| queues.config.clone());
        PlanningContext::new(self.policy.reservations.clone(), queues, nodes)
    }

    /// The Reservations that are open or in their lead time and lack room, and what they lack.
    pub fn shortages(&self) -> impl Iterator<Item = (&ReservationId, &str)> {
        self.reservations.all.iter().filter_map(|(id, one)| Some((id, one.shortage.as_deref()?)))
    }

    pub(super) fn observe_for_reservations(&mut self, uid: &PodUid, now: Timestamp) {
        let pod = self.cache.pod(uid);
        self.reservations.reclaim.observe(uid, pod);
        if pod.is_none()
            && let Some(id) = self.reservations.evictions.forget(uid)
        {
            self.reservations.mark_changed(&id);
        }
        if pod.is_some_and(|pod| pod.workload.as_ref().is_some_and(|own| own.eviction.is_some()))
            && let Some(id) = self.reservations.evictions.reservation_of(uid).cloned()
        {
            self.reservations.mark_changed(&id);
        }
        if pod.is_none_or(|pod| !pod.is_gated()) {
            self.reservations.guard.note_room();
        }
        let has_end = |pod: &Pod| {
            pod.is_terminating()
                || pod.names_a_reservation()
                || pod.lifetime.as_ref().is_some_and(|lifetime| lifetime.ends(now).is_some())
        };
        let is_departing = pod.is_some_and(has_end) || self.reservations.evictions.has(uid);
        let node = self.cache.position(uid).filter(|_| is_departing);
        let is_new = node.is_some() && !self.reservations.departing.node_of.contains_key(uid);
        self.reservations.departing.set(uid, node);
        if let Some(id) = pod.and_then(|pod| Membership::of(pod).reservation) {
            self.reservations.all.entry(id.clone()).or_default().pods.insert(uid.clone());
            self.reservations.changed.insert(id);
        }
        if is_new {
            self.count_if_outlasting(uid, now);
        }
    }

    /// When the pod will have gone, if that is known.
    fn leaves(&self, pod: &Pod, now: Timestamp) -> Option<Tick> {
        if pod.is_terminating() || self.reservations.evictions.has(&pod.id.uid) {
            return Some(now.as_second() + 1);
        }
        self.cache.hold_access(pod, now).ends.map(tick_after)
    }

    pub(super) fn reconcile_next_reservation(&mut self, now: Timestamp) -> bool {
        let Some(id) = self.reservations.changed.pop_first() else {
            return self.offer_room_to_short_holds(now)
                || self.update_held_quota(now)
                || self.update_guard(now);
        };
        let work_before = self.counts.work;
        self.spend(0);
        let pods = self.reservations.all.get(&id).into_iter().flat_map(|one| &one.pods);
        let with_rules = pods
            .filter(|uid| self.cache.pod(uid).is_some_and(|pod| pod.selectors().next().is_some()));
        for uid in with_rules.cloned().collect::<Vec<_>>() {
            self.index_selectors_of(&uid);
        }
        self.release_due_pods(&id, now);
        let needs_polling = self.update_holds(&id, now);
        self.note_claimed(&id, now);

        self.queue.cancel(&Timer::Reservation(id.clone()));
        let booking =
            self.reservations.all.get(&id).and_then(|one| one.standing.as_ref()?.booking());
        if let Some(edge) = booking.map(|booking| self.next_edge(booking, now.as_second())) {
            self.queue.wake_at(timestamp(edge), Timer::Reservation(id.clone()));
        }
        if needs_polling {
            self.reservations.polled.insert(id.clone());
            let work = (self.counts.work - work_before) * self.reservations.polled.len() as u64;
            let pause = SignedDuration::from_secs(
                i64::try_from(work / POLLING_WORK).unwrap_or(HORIZON).max(1),
            );
            self.queue.wake_at(later(now, pause), Timer::Reservation(id.clone()));
        } else {
            self.reservations.polled.swap_remove(&id);
        }
        self.reservations.drop_if_unused(&id);
        true
    }

    /// When one of the booking's periods next comes into its lead time or its reclaim time, opens,
    /// gives back what was not claimed, or ends.
    fn next_edge(&self, booking: &Booking, now: Tick) -> Tick {
        let settings = &self.policy.reservations;
        let offsets = [-settings.lead_time, -settings.reclaim_time, 0, settings.claim_time];
        let periods = booking.within(now..now + settings.lead_time + HORIZON);
        let edges = periods.flat_map(|period| {
            offsets.map(|offset| period.span.start + offset).into_iter().chain([period.span.end])
        });
        edges.filter(|edge| *edge > now).fold(now + HORIZON, Tick::min)
    }
}

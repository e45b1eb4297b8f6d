//! Telling the scheduler of booked room that it would otherwise give to pods which are past the gate.
//!
//! The scheduler knows nothing of holds. But it leaves room for a nominated pod, even a gated one, so a
//! stage's pods are nominated for their held nodes shortly before it opens.

use jiff::Timestamp;

use super::Nominations;
use super::holds::StageHold;
use crate::cache::NodeSet;
use crate::engine::Engine;
use crate::model::{NodeName, Pod, ReservationId, Resources};
use crate::reservation::Tick;

/// How long into its period a pod stays nominated for room that is not free yet.
const VICTIMS_GO_WITHIN: Tick = 60;

impl Engine {
    /// The node that a pod which is still gated should be nominated for.
    pub(in crate::engine) fn nomination_for(&self, pod: &Pod) -> Option<&NodeName> {
        self.reservations.all.get(&pod.reservation()?)?.nominations.get(&pod.id.uid)
    }

    pub(super) fn free_on(&self, node: &NodeName) -> Resources {
        let info = self.cache.node_info(node);
        info.and_then(|info| Some(info.node()?.allocatable.beyond(&info.used))).unwrap_or_default()
    }

    /// Whether the pod's nominated node lacks room for all the pods that are nominated there. Until it
    /// has, the scheduler would refuse each for the sake of the others.
    pub(in crate::engine) fn awaits_room_for_nominees(&self, pod: &Pod) -> Option<bool> {
        let (node, mut needed) = (self.nomination_for(pod)?, Resources::default());
        let all = self.reservations.all.get(&pod.reservation()?)?.nominations.iter();
        for (uid, _) in all.filter(|(_, other)| *other == node) {
            needed.add(&self.cache.pod(uid)?.requests);
        }
        Some(needed.short_of(&self.free_on(node)).is_some())
    }

    /// The stage's pods that are at the gate and have no node.
    pub(super) fn pods_to_nominate<'a>(
        &'a self,
        hold: &StageHold,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let id = &hold.period.reservation;
        let of_stage = || {
            let booking = self.reservations.all.get(id)?.standing.as_ref()?.booking()?;
            let stage = booking.stages.iter().position(|own| own.name == hold.period.stage)?;
            Some(self.pods_of_stage(id, booking, stage))
        };
        of_stage()
            .into_iter()
            .flatten()
            .filter(|pod| pod.is_gated() && self.cache.position(&pod.id.uid).is_none())
    }

    /// Gives the stage's gated pods the nodes whose room will be free, if a released pod could take it.
    pub(super) fn nominate_for(&self, hold: &StageHold, now: Timestamp, into: &mut Nominations) {
        if hold.period.start - self.policy.reservations.reclaim_time > now.as_second() {
            return;
        }
        let nodes = hold.backed.keys().filter_map(|name| Some(self.cache.node_info(name)?.id));
        let nodes: NodeSet = nodes.collect();
        let mut released = self.parked.firsts().filter(|first| !first.class.pod.is_gated());
        let is_contested =
            hold.has_rivals || released.any(|first| !first.full.shared_with(&nodes).is_empty());
        if !is_contested {
            return;
        }

        let waiting = self.pods_to_nominate(hold).filter(|pod| !into.contains_key(&pod.id.uid));
        let mut uids: Vec<_> =
            waiting.filter_map(|pod| Some(&self.pods.get(&pod.id.uid)?.order)).collect();
        uids.sort_unstable();
        let is_overdue = now.as_second() >= hold.period.start + VICTIMS_GO_WITHIN;
        let slots = hold.backed.iter().flat_map(|(node, count)| {
            let count =
                if is_overdue { self.free_on(node).holds(&hold.size).min(*count) } else { *count };
            std::iter::repeat_n(node, count as usize)
        });
        into.extend(uids.into_iter().map(|order| order.uid().clone()).zip(slots.cloned()));
    }

    /// Has the pods written whose nominations change. Returns whether all of them show theirs already.
    pub(super) fn set_nominations(&mut self, id: &ReservationId, new: &Nominations) -> bool {
        let Some(reservation) = self.reservations.all.get_mut(id) else { return true };
        let old = std::mem::replace(&mut reservation.nominations, new.clone());
        for uid in old.keys().chain(new.keys()).filter(|uid| old.get(*uid) != new.get(*uid)) {
            if let Some(class) = self.pods.get(uid).and_then(|pod| pod.parked_in.as_ref()) {
                self.parked.search_again(class);
            }
            self.activate(uid);
        }
        for uid in new.keys() {
            self.activate(uid);
        }
        new.iter().all(|(uid, node)| {
            self.cache
                .pod(uid)
                .and_then(|pod| pod.unbound.as_ref())
                .is_none_or(|unbound| unbound.nominated.as_ref() == Some(node))
        })
    }
}

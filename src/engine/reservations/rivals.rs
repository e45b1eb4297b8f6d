//! Pods past the gate that would take the room which an eviction frees for a Reservation.
//!
//! The scheduler knows nothing of holds. It keeps such pods out only for a booked pod that exists, is nominated
//! for the node, and has no lower priority. Without that, each eviction would only let in one more of them.

use jiff::Timestamp;

use super::holds::StageHold;
use crate::engine::Engine;
use crate::engine::pending::lacks_only_room;
use crate::model::{IndexMap, IndexSet, NodeName, Pod, Quantity};
use crate::place::fit;

/// How many kinds of rival are looked at, the highest priority first. Each costs a pass over the nodes.
const MOST_KINDS: usize = 16;

#[derive(Default)]
pub struct Rivals {
    /// The nodes on which they would take the room whatever berth does.
    pub lost: IndexSet<NodeName>,
    /// If they wait for any other node: how many of the stage's pods can be nominated against them.
    pub nominees: Option<u32>,
}

impl Rivals {
    pub fn limit(&self, hold: &StageHold) -> bool {
        !self.lost.is_empty() || self.nominees.is_some_and(|count| count < hold.unplaced)
    }
}

impl Engine {
    pub(super) fn rivals_of(&mut self, hold: &StageHold, now: Timestamp) -> Rivals {
        let mut kinds = IndexMap::default();
        let is_rival = |pod: &&Pod| {
            let failure =
                pod.unbound.as_ref().and_then(|unbound| unbound.attempts.failure.as_ref());
            failure.is_some_and(|failure| lacks_only_room(failure))
                && !pod.has_other_gates()
                && pod.reservation().as_ref() != Some(&hold.period.reservation)
                && self.cache.position(&pod.id.uid).is_none()
        };
        for pod in self.unschedulable().filter(is_rival) {
            kinds.entry(pod.shape()).or_insert(pod);
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by_key(|pod| pod.queue_order());
        kinds.truncate(MOST_KINDS);

        let own: Vec<_> = self.pods_to_nominate(hold).collect();
        let (priority, mut rivals) = (own.iter().map(|pod| pod.priority).min(), Rivals::default());
        for (node, info) in
            self.cache.node_infos().filter(|(node, _)| !kinds.is_empty() && hold.can_use(node))
        {
            let mut room = self.free_for_hold(hold, node, info, now).at_its_turn;
            room.raise_to(&hold.size.times(node.allocatable.holds(&hold.size).min(hold.unplaced)));
            let fits = |pod: &&&Pod| {
                let mut needed = pod
                    .requests
                    .iter()
                    .filter(|(name, _)| hold.size.get(name) > Quantity::ZERO && *name != "pods");
                needed.all(|(name, amount)| amount <= room.get(name))
                    && pod.requests.short_of(&node.allocatable).is_none()
                    && pod
                        .unbound
                        .as_ref()
                        .is_some_and(|own| fit::usable(pod, &own.constraints, node).is_ok())
            };
            match kinds.iter().find(fits) {
                Some(rival) if priority.is_none_or(|own| own < rival.priority) => {
                    rivals.lost.insert(node.name.clone());
                }
                Some(_) => rivals.nominees = own.len().try_into().ok(),
                None => {}
            }
        }
        let passes = kinds.len();
        self.counts.work += self.pods.len() as u64 / 4;
        self.spend(passes);
        rivals
    }
}

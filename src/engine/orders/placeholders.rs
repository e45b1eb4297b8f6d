//! Creating and deleting placeholders until they are those that the orders want.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{ADOPTION, Deletion, Placeholder, Stage, Wanted};
use crate::engine::backoff::later;
use crate::engine::effect::{EffectKind, Outcome};
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{OrderId, PlaceholderId, PodUid};

/// How long the watch gets to show a new placeholder, and the pause after a write that failed.
const RETRY: SignedDuration = SignedDuration::from_secs(10);

/// Sorts the placeholders of one shape so that those to keep come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeepOrder {
    /// A bound placeholder of lone pods: one of them has gone to its node. A workload is yet to.
    has_served: bool,
    is_unbound: bool,
    rank: u32,
    uid: PodUid,
}

impl Engine {
    /// Each placeholder's order, and whether it has a node.
    pub fn placeholders(&self) -> impl Iterator<Item = (OrderId, bool)> {
        self.orders.placeholders.values().map(|one| (one.id.order, one.node.is_some()))
    }

    /// Returns whether the pod is or was a placeholder.
    pub(in crate::engine) fn observe_placeholder(&mut self, uid: &PodUid) -> bool {
        let pod = self.cache.pod(uid).filter(|pod| pod.is_placeholder());
        let Some((pod, id)) = pod.and_then(|pod| Some((pod, PlaceholderId::of(&pod.id)?))) else {
            let Some(gone) = self.orders.placeholders.swap_remove(uid) else { return false };
            self.orders.note_change();
            self.wake_blocked_pods();
            // The order's pod may have to record when the order began.
            if let Some(first) =
                self.orders.open.get(&gone.id.order).and_then(|own| own.pod.clone())
            {
                self.activate(&first);
            }
            return true;
        };
        let earlier = self.orders.placeholders.get(uid);
        let is_newly_bound = pod.node.is_some() && earlier.is_none_or(|one| one.node.is_none());
        let placeholder = Placeholder {
            id,
            pod: pod.id.clone(),
            node: pod.node.clone(),
            created: pod.created,
            requests: pod.requests.clone(),
            deletion: earlier.map_or(Deletion::NotAsked, |earlier| earlier.deletion),
        };
        self.orders.needs_review |= earlier.is_none() || is_newly_bound;
        self.orders.has_new_binding |= is_newly_bound;
        self.orders.creating.remove(&id);
        self.orders.placeholders.insert(uid.clone(), placeholder);
        // Noted at once, since a new node may come before the next review.
        if let Some(order) = self.orders.open.get_mut(&id.order) {
            order.note_placed(pod.created);
        }
        if let Some(node) = pod.node.clone().filter(|_| is_newly_bound) {
            self.cache.mark_filled(&node);
        }
        true
    }

    pub(super) fn delete_placeholders(&mut self, is_unwanted: impl Fn(&Placeholder) -> bool) {
        let all = self.orders.placeholders.values_mut();
        let unwanted = all.filter(|one| one.deletion == Deletion::NotAsked && is_unwanted(one));
        let ask = |one: &mut Placeholder| {
            one.deletion = Deletion::Asked;
            one.pod.clone()
        };
        for pod in unwanted.map(ask).collect::<Vec<_>>() {
            self.send(pod, EffectKind::DeletePlaceholder);
        }
    }

    pub(super) fn update_placeholders(&mut self, now: Timestamp) {
        let orders = &mut self.orders;
        let adopts_until = *orders.adopts_until.get_or_insert(later(now, ADOPTION));
        orders.creating.retain(|_, until| *until > now);
        let mut wake: Vec<Timestamp> = orders.creating.values().copied().collect();
        let (mut kept, mut unwanted) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (uid, one) in &mut orders.placeholders {
            match (one.deletion, orders.open.get(&one.id.order)) {
                (Deletion::Asked, _) => {}
                (Deletion::Failed(retry), _) if retry > now => wake.push(retry),
                (Deletion::Failed(_), _) => {
                    one.deletion = Deletion::NotAsked;
                    unwanted.insert(uid.clone());
                }
                (_, Some(order)) if order.shapes.contains_key(&one.id.shape) => {
                    let is_for_lone_pods = order.pod.is_some() && order.workload.is_none();
                    kept.entry((one.id.order, one.id.shape)).or_default().push(KeepOrder {
                        has_served: is_for_lone_pods && one.node.is_some(),
                        is_unbound: one.node.is_none(),
                        rank: one.id.rank,
                        uid: uid.clone(),
                    });
                }
                (_, order)
                    if now < adopts_until
                        && order.is_none_or(|order| order.shapes.is_empty())
                        && !orders.withdrawn.contains_key(&one.id.order) =>
                {
                    wake.push(adopts_until)
                }
                _ => _ = unwanted.insert(uid.clone()),
            }
        }

        let mut names: BTreeSet<_> = orders.placeholders.values().map(|one| one.id).collect();
        names.extend(orders.creating.keys());
        let mut new = Vec::new();
        for (order_id, order) in &orders.open {
            let workload = order.workload.as_ref().filter(|_| order.needs_quota());
            let has_quota = workload.is_none_or(|id| self.workloads.has_quota(id));
            for (shape_id, Wanted { shape, count }) in &order.shapes {
                let mut own = kept.remove(&(*order_id, *shape_id)).unwrap_or_default();
                own.sort_unstable();
                unwanted.extend(own.iter().skip(*count as usize).map(|one| one.uid.clone()));
                let of_rank = |rank| PlaceholderId { order: *order_id, shape: *shape_id, rank };
                let coming = orders.creating.range(of_rank(0)..=of_rank(u32::MAX)).count();
                let missing = (*count as usize).saturating_sub(own.len() + coming);
                if missing > 0 && order.paused_until > now {
                    wake.push(order.paused_until);
                } else if order.stage == Stage::Open && has_quota {
                    let free = (0..*count).map(of_rank).filter(|id| !names.contains(id));
                    new.extend(free.take(missing).map(|id| (id, shape.clone())));
                }
            }
        }
        self.delete_placeholders(|one| unwanted.contains(&one.pod.uid));
        for (id, shape) in new {
            self.orders.creating.insert(id, Timestamp::MAX);
            self.send(id.pod(), EffectKind::CreatePlaceholder(id, shape));
        }
        if let Some(next) = wake.into_iter().filter(|at| *at < Timestamp::MAX).min() {
            self.queue.wake_at(next, Timer::Orders);
        }
    }

    pub(in crate::engine) fn placeholder_created(
        &mut self,
        id: PlaceholderId,
        outcome: Outcome,
        now: Timestamp,
    ) {
        if let Some(until) = self.orders.creating.get_mut(&id) {
            *until = later(now, RETRY);
            self.queue.wake_at(*until, Timer::Orders);
        }
        let order = self.orders.open.get(&id.order);
        match (outcome, order.and_then(|order| Some((order.pod.clone()?, order.size())))) {
            (Outcome::Refused(cause), _) => {
                self.orders.creating.remove(&id);
                self.refuse_order(id.order, cause, now);
            }
            (Outcome::Ok(_), Some((uid, size))) => self.emit(&uid, PodEvent::NodesOrdered(size)),
            _ => {}
        }
    }

    pub(in crate::engine) fn placeholder_deleted(
        &mut self,
        uid: &PodUid,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let has_failed = matches!(outcome, Outcome::Refused(_) | Outcome::Unknown(_));
        if let Some(placeholder) = self.orders.placeholders.get_mut(uid).filter(|_| has_failed) {
            placeholder.deletion = Deletion::Failed(later(now, RETRY));
            self.queue.wake_at(later(now, RETRY), Timer::Orders);
            self.wake_blocked_pods();
        }
    }
}

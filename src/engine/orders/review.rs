//! Which orders are open, and when one is withdrawn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::demand::{Demand, Waiting};
use super::{MOST_FOR_NAMESPACE, MOST_PLACEHOLDERS, Order, Stage, Wanted, Withdrawal};
use crate::cache::UsableBy;
use crate::engine::backoff::{Backoff, later};
use crate::engine::effect::{EffectKind, Outcome};
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{IndexMap, IndexSet, OrderId, PodUid, Resources, WorkloadId};

/// A namespace has at most this many orders, so that one tenant's many selectors leave room for
/// others.
const MOST_ORDERS_FOR_NAMESPACE: usize = 16;
/// Each open order costs a pass over the nodes whenever they change.
const MOST_ORDERS: usize = 256;
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_hours(4);
/// The shortest pause before a withdrawn order is placed again.
const FIRST_RETRY: SignedDuration = SignedDuration::from_mins(1);

/// What a review has decided, to be acted on once it no longer reads the demands.
#[derive(Default)]
struct Review {
    open: BTreeMap<OrderId, Order>,
    /// Everything that waits, with an order or without.
    waiting: BTreeSet<OrderId>,
    next_due: Option<Timestamp>,
    events: Vec<(PodUid, PodEvent)>,
    /// Drivers whose `ResourceQuota`s have to be checked, with what their executors will request.
    to_check: Vec<(PodUid, Resources)>,
    passes: usize,
}

/// What one namespace has been allowed so far in a review.
#[derive(Default)]
struct NamespaceUse {
    orders: usize,
    placeholders: u32,
}

fn why_not_now(size: u32) -> PodEvent {
    if size > MOST_FOR_NAMESPACE {
        PodEvent::NodesNotOrdered(format!(
            "it has {size} pods, and the limit is {MOST_FOR_NAMESPACE}"
        ))
    } else {
        PodEvent::WaitingToOrderNodes
    }
}

impl Engine {
    pub(in crate::engine) fn review_orders(&mut self, now: Timestamp) {
        if self.orders.next_review().is_none_or(|due| due > now) || self.workloads.has_changed() {
            return;
        }
        self.orders.needs_review = false;
        self.orders.last_review = Some(now);
        self.queue.cancel(&Timer::Orders);
        self.withdraw_overdue_orders(now);
        let Review { open, waiting, next_due, events, to_check, passes } = self.review(now);
        self.spend(passes);
        self.counts.work += 4 * (waiting.len() + self.orders.placeholders.len()) as u64;

        for id in self.orders.open.keys().copied().collect::<Vec<_>>() {
            if !open.contains_key(&id) {
                self.close_order(id);
            }
        }
        for (id, order) in open {
            // A workload that needs new nodes has quota only while its order is for all of it.
            if let Some(workload) = &order.workload
                && self.orders.needs_quota_of(workload) != order.needs_quota()
            {
                self.workloads.mark_changed(workload);
            }
            let namespace = order.namespace.clone();
            if self.orders.open.insert(id, order).is_none() {
                self.orders.turns.insert(namespace, now);
            }
        }
        // A workload may wait for its quota for a while, and must not lose its backoff by that.
        self.orders.withdrawn.retain(|id, Withdrawal { workload, .. }| {
            waiting.contains(id) || workload.as_ref().is_some_and(|id| self.workloads.is_queued(id))
        });
        if waiting.is_empty() {
            self.orders.turns.clear();
        }
        for (uid, event) in events {
            self.emit(&uid, event);
        }
        for (uid, needed) in to_check {
            if let Some(driver) = self.cache.pod(&uid) {
                self.send(driver.id.clone(), EffectKind::CheckResourceQuota(needed));
            }
        }
        self.update_placeholders(now);
        self.hold_new_nodes(now);
        self.find_room_behind_placeholders();
        let open = self.orders.open.values().filter(|order| order.stage != Stage::Filled);
        let timeouts = open.map(|order| later(order.progressed, order.timeout));
        if let Some(next) = timeouts.chain(next_due).filter(|at| *at < Timestamp::MAX).min() {
            self.queue.wake_at(next, Timer::Orders);
        }
    }

    fn review(&self, now: Timestamp) -> Review {
        let (mut review, mut demands) = (Review::default(), self.demands(now));
        let adopted: BTreeSet<_> =
            self.orders.placeholders.values().map(|one| one.id.order).collect();
        review.waiting.extend(demands.iter().map(|demand| demand.id));
        // An order is kept through its workload's trials, and until the workload's pods have its room.
        for (id, order) in self.orders.open.iter().filter(|(id, _)| !review.waiting.contains(id)) {
            let Some(workload) = &order.workload else { continue };
            let is_adopted = order.shapes.is_empty() && self.orders.adopts_until > Some(now);
            if is_adopted
                || self.workloads.has_quota(workload)
                || self.workloads.is_in_dry_run(workload)
                || self.cache.has_hold(&UsableBy::Workload(workload.clone()))
            {
                review.open.insert(*id, order.clone());
            }
        }
        // A workload's open order is never displaced. Lone pods have what is left.
        demands.sort_by_key(|demand| match demand.of {
            Waiting::Workload(..) if self.orders.open.contains_key(&demand.id) => 0,
            Waiting::Stage(_) | Waiting::Workload(..) => 1,
            Waiting::Pods(_) => 2,
        });
        let mut left =
            MOST_PLACEHOLDERS.saturating_sub(review.open.values().map(Order::size).sum());
        let unfilled = review.open.values().filter(|order| order.stage != Stage::Filled);
        let mut taken: IndexSet<_> = unfilled.filter_map(|order| order.node_constraints).collect();
        let mut of_namespace = IndexMap::<_, NamespaceUse>::default();
        for mut demand in demands {
            let known = self.orders.open.get(&demand.id);
            let due = match self.orders.withdrawn.get(&demand.id) {
                _ if known.is_some() => now,
                Some(last) => last.backoff.until,
                None if adopted.contains(&demand.id) => now,
                None => demand.due,
            };
            if due > now {
                review.next_due = Some(review.next_due.map_or(due, |next| next.min(due)));
                continue;
            }
            let constraints = demand.node_constraints();
            let used = of_namespace.entry(demand.namespace).or_default();
            let allowed = left.min(MOST_FOR_NAMESPACE - used.placeholders);
            if constraints.is_none() {
                demand.size = demand.size.min(allowed);
            }
            if !(1..=allowed).contains(&demand.size)
                || used.orders == MOST_ORDERS_FOR_NAMESPACE
                || review.open.len() >= MOST_ORDERS
                || constraints.is_some_and(|constraints| taken.contains(&constraints))
            {
                if let Some(uid) = demand.pod {
                    review.events.push((uid.clone(), why_not_now(demand.size)));
                }
                continue;
            }
            let Some(order) = self.order_for(&demand, known, &mut review, now) else { continue };
            left -= order.size();
            used.orders += 1;
            used.placeholders += order.size();
            taken.extend(constraints);
            review.open.insert(demand.id, order);
        }
        review
    }

    fn order_for(
        &self,
        demand: &Demand<'_>,
        known: Option<&Order>,
        review: &mut Review,
        now: Timestamp,
    ) -> Option<Order> {
        let workload = match demand.of {
            Waiting::Workload(id, ..) => Some(id.clone()),
            Waiting::Stage(_) | Waiting::Pods(_) => None,
        };
        let mut order = known.cloned().unwrap_or_else(|| Order {
            stage: if demand.requests_of_executors().is_some() {
                Stage::Unchecked
            } else {
                Stage::Open
            },
            ..Order::new(demand.namespace.clone(), now)
        });
        if std::mem::take(&mut order.is_stale) || order.demanded != demand.size {
            review.passes += 2;
            let shapes = self.shapes_for(demand, now)?.into_iter();
            order.shapes = shapes
                .map(|(shape, count)| (shape.id(), Wanted { shape: Arc::new(shape), count }))
                .collect();
        }
        if known.is_none()
            && let Some(driver) = demand.pod
            && let Some(requests) = demand.requests_of_executors()
        {
            review.to_check.push((driver.clone(), requests));
        }
        if order.stage == Stage::Filled {
            order.stage = Stage::Open;
        }
        Some(Order {
            workload,
            node_constraints: demand.node_constraints(),
            demanded: demand.size,
            pod: demand.pod.cloned(),
            timeout: demand.timeout,
            ..order
        })
    }

    fn withdraw_overdue_orders(&mut self, now: Timestamp) {
        self.note_new_nodes();
        let is_overdue = |order: &Order| {
            order.stage != Stage::Filled && later(order.progressed, order.timeout) <= now
        };
        let overdue = self.orders.open.iter().filter(|(_, order)| is_overdue(order));
        for (id, timeout) in overdue.map(|(id, order)| (*id, order.timeout)).collect::<Vec<_>>() {
            self.withdraw_order(
                id,
                PodEvent::OrderWithdrawn(timeout),
                timeout.max(FIRST_RETRY),
                now,
            );
        }
    }

    /// Closes the order. It may be placed again after `first`, or after twice as long as the last
    /// time.
    fn withdraw_order(
        &mut self,
        id: OrderId,
        event: PodEvent,
        first: SignedDuration,
        now: Timestamp,
    ) {
        let mut exhausted = self.domains_of_order(id);
        let Some(order) = self.close_order(id) else { return };
        let last = self.orders.withdrawn.remove(&id);
        let delay = last
            .as_ref()
            .map_or(first, |last| (last.backoff.delay * 2).min(LONGEST_BACKOFF).max(first));
        // The list of exhausted domains grows until an order is bound in none, and then all are
        // tried again.
        if let Some(last) = last.filter(|_| !exhausted.is_empty()) {
            exhausted.extend(last.exhausted);
        }
        let backoff = Backoff { until: later(now, delay), delay };
        self.orders
            .withdrawn
            .insert(id, Withdrawal { workload: order.workload, backoff, exhausted });
        self.orders.note_change();
        if let Some(uid) = &order.pod {
            self.emit(uid, event);
        }
    }

    pub(super) fn refuse_order(&mut self, id: OrderId, cause: String, now: Timestamp) {
        self.withdraw_order(id, PodEvent::NodesNotOrdered(cause), FIRST_RETRY, now);
    }

    fn close_order(&mut self, id: OrderId) -> Option<Order> {
        let order = self.orders.open.remove(&id)?;
        if let Some(workload) = &order.workload {
            self.cache.set_order_holds(workload, BTreeMap::new());
            // It may have kept its quota only for the order.
            if self.workloads.has_quota(workload) {
                self.workloads.mark_changed(workload);
            }
        }
        // The pod may have a record of when the order began.
        order.pod.iter().for_each(|uid| self.activate(uid));
        self.delete_placeholders(|placeholder| placeholder.id.order == id);
        Some(order)
    }

    /// Marks the order of an admitted workload as filled. A gang's bound placeholders go once its pods
    /// are nominated in their place, and those of a driver's executors stay until the executors
    /// come.
    pub(in crate::engine) fn hand_over_order(
        &mut self,
        workload: &Arc<WorkloadId>,
        now: Timestamp,
    ) {
        let id = OrderId::of(&**workload);
        let Some(order) = self.orders.open.get_mut(&id) else { return };
        order.stage = Stage::Filled;
        order.progressed = now;
        self.orders.note_change();
        self.cache.set_order_holds(workload, BTreeMap::new());
        if self.cache.has_hold(&UsableBy::Workload(workload.clone())) {
            self.delete_placeholders(|one| one.id.order == id && one.node.is_none());
        } else if !self.workloads.is_in_dry_run(workload) {
            self.close_order(id);
        }
    }

    pub(in crate::engine) fn resource_quota_checked(
        &mut self,
        driver: &PodUid,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let is_unchecked =
            |order: &Order| order.stage == Stage::Unchecked && order.pod.as_ref() == Some(driver);
        let Some((id, order)) = self.orders.open.iter_mut().find(|(_, order)| is_unchecked(order))
        else {
            return;
        };
        if let Outcome::Refused(cause) | Outcome::Unknown(cause) = outcome {
            let id = *id;
            return self.refuse_order(id, cause, now);
        }
        order.stage = Stage::Open;
        self.orders.note_change();
    }
}

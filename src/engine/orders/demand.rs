//! What waits at the gate for nodes that an autoscaler could add.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::equivalence::EquivalenceClass;
use crate::engine::parked::FirstOfClass;
use crate::model::{
    IndexMap, Labels, Namespace, NodeSelectorTerm, Operator, OrderId, PlaceholderShape, PodUid,
    QueuePath, Requirement, Resources, WorkloadId,
};
use crate::place::{KeptOut, affinity};
use crate::policy::WholeApplication;
use crate::quota::Member;
use crate::workload::Request;
use crate::workload::domains::{Rung, Rungs};
use crate::workload::placeholder::{NodeConstraints, Shapes, may_order_nodes, shape_of, shapes};
use crate::workload::placement::{PodSet, pod_sets};

/// The most placeholders for one class of lone pods. Those start one by one, and the next pods then
/// get placeholders.
const MOST_FOR_CLASS: u32 = 100;

/// A workload, a stage of a Reservation or a class of pods that could have an order.
pub struct Demand<'a> {
    pub id: OrderId,
    pub namespace: &'a Namespace,
    pub pod: Option<&'a PodUid>,
    /// When it will have waited long enough to order nodes.
    pub due: Timestamp,
    pub timeout: SignedDuration,
    /// How many placeholders it needs.
    pub size: u32,
    pub of: Waiting<'a>,
}

pub enum Waiting<'a> {
    Workload(&'a Arc<WorkloadId>, &'a Request, NodeConstraints),
    Stage(Box<PlaceholderShape>),
    Pods(&'a EquivalenceClass),
}

impl Demand<'_> {
    pub fn node_constraints(&self) -> Option<NodeConstraints> {
        if let Waiting::Workload(.., constraints) = self.of { Some(constraints) } else { None }
    }

    /// What a driver's executors will request, which do not exist yet.
    pub fn requests_of_executors(&self) -> Option<Resources> {
        let Waiting::Workload(_, request, _) = self.of else { return None };
        let size = request.executors.as_ref().filter(|size| size.executors > 0)?;
        Some(size.each.times(size.executors))
    }
}

impl Engine {
    /// The demands, in the order in which they get placeholders: bookings, then workloads, then
    /// lone pods.
    pub(super) fn demands(&self, now: Timestamp) -> Vec<Demand<'_>> {
        let mut workloads: Vec<_> = self.workloads.lacking_nodes().collect();
        workloads.sort_by_key(|(id, request, _)| {
            (Reverse(request.order.priority()), self.orders.turns.get(&id.namespace))
        });
        let workloads = workloads.into_iter().filter_map(|(id, request, lack)| {
            Some(Demand {
                id: OrderId::of(&**id),
                namespace: &id.namespace,
                pod: Some(request.first()),
                // A gang that has partly started orders at once, since its running pods are idle
                // meanwhile.
                due: match request.started {
                    Some(_) => lack.since,
                    None => later(lack.since, request.settings.capacity_wait),
                },
                timeout: request.settings.capacity_timeout,
                size: request.size().try_into().ok()?,
                of: Waiting::Workload(id, request, lack.node_constraints?),
            })
        });
        let is_booked = |first: &FirstOfClass<'_>| {
            self.cache.pod(first.order.uid()).is_some_and(|pod| self.is_booked(pod))
        };
        let classes = self.parked.firsts().filter(could_use_a_new_node);
        let mut classes: Vec<_> = classes.filter(|first| !is_booked(first)).collect();
        classes.sort_by_key(|first| first.order);
        let mut ordered = IndexMap::default();
        let pods = classes.iter().filter_map(|first| self.demand_of(first, &mut ordered, now));
        self.demands_of_bookings(now).into_iter().chain(workloads).chain(pods).collect()
    }

    /// A Reservation can be booked on nodes that do not exist only if the policy states a capacity.
    fn demands_of_bookings(&self, now: Timestamp) -> Vec<Demand<'_>> {
        if self.policy.reservations.capacity.is_none() {
            return Vec::new();
        }
        let demands = self.reservations.stage_holds().into_iter().filter_map(|hold| {
            let (period, reservation) = (&hold.period, &hold.period.reservation);
            let id = OrderId::of(&(reservation, &period.stage, period.start));
            // Its placeholders stay until its pods come, or the new nodes would be taken away again.
            let is_wanted = hold.short() > 0 || self.orders.open.contains_key(&id);
            if !is_wanted || hold.unplaced == 0 {
                return None;
            }
            Some(Demand {
                id,
                namespace: &reservation.namespace,
                pod: None,
                due: now,
                timeout: SignedDuration::MAX,
                size: hold.unplaced.min(super::MOST_FOR_NAMESPACE),
                of: Waiting::Stage(shape_of(&hold.size, &hold.constraints())?.into()),
            })
        });
        demands.collect()
    }

    /// A demand for as many of the class's pods as would get quota, on top of what is `ordered` for
    /// their queue already.
    fn demand_of<'a>(
        &'a self,
        first: &FirstOfClass<'a>,
        ordered: &mut IndexMap<QueuePath, Resources>,
        now: Timestamp,
    ) -> Option<Demand<'a>> {
        let (uid, pod) = (first.order.uid(), self.cache.pod(first.order.uid())?);
        let namespace = self.cache.objects().namespace_or_name(&pod.id.namespace);
        let WholeApplication { capacity_wait, capacity_timeout, .. } =
            self.policy.whole_application(&namespace, &Labels::new()).unwrap_or_default();
        let mut size = u32::try_from(first.count).ok()?.min(MOST_FOR_CLASS);
        if let Some(member) = self.quota.cache.member(uid).filter(|_| self.quota.is_waiting(uid)) {
            let before = ordered.entry(member.assignment().queue.clone()).or_default();
            let fits = |count: &u32| {
                let mut cost = pod.requests.times(*count);
                cost.add(before);
                let member = Member { cost: cost.into(), ..member.clone() };
                self.quota.cache.shortfall(&member, None).is_none()
            };
            size = (1..=size).collect::<Vec<_>>().partition_point(fits).try_into().ok()?;
            before.add(&pod.requests.times(size));
        }
        (size > 0).then(|| Demand {
            id: OrderId::of(&**first.class),
            namespace: &pod.id.namespace,
            pod: Some(uid),
            due: later(self.cache.waiting_since(pod, now), capacity_wait),
            timeout: capacity_timeout,
            size,
            of: Waiting::Pods(first.class),
        })
    }

    /// The placeholders that the demand needs. Working them out takes up to two passes over the
    /// nodes.
    pub(super) fn shapes_for(&self, demand: &Demand<'_>, now: Timestamp) -> Option<Shapes> {
        let snapshot = self.snapshot(now);
        match &demand.of {
            Waiting::Stage(shape) => Some(vec![(PlaceholderShape::clone(shape), demand.size)]),
            Waiting::Workload(_, request, _) => {
                let sets = pod_sets(request, snapshot, &self.policy)?;
                let mut all = shapes(&sets, Rungs::of(request, snapshot).open.last()?, snapshot)?;
                let last = self.orders.withdrawn.get(&demand.id);
                for (key, value) in last.iter().flat_map(|last| &last.exhausted) {
                    let elsewhere = Requirement::new(key, Operator::NotIn, [value.clone()]);
                    let elsewhere = NodeSelectorTerm::of_labels(vec![elsewhere]);
                    for (shape, _) in &mut all {
                        shape.required = affinity::and(&shape.required, &elsewhere);
                    }
                }
                Some(all)
            }
            Waiting::Pods(class) => {
                let template = self.cache.pod(demand.pod?)?.clone();
                let set = PodSet { template, count: demand.size, members: Vec::new() };
                let rung = class.domain.clone().map_or(Rung::Anywhere, Rung::Only);
                let mut all = shapes(&[set], &rung, snapshot)?;
                for (shape, _) in &mut all {
                    shape.is_preemptible = true;
                }
                Some(all)
            }
        }
    }
}

fn could_use_a_new_node(first: &FirstOfClass<'_>) -> bool {
    let pod = &first.class.pod;
    pod.is_gated()
        && (!first.full.is_empty() || !first.has_usable_node)
        && first.kept_out != Some(KeptOut::FromAnyNode)
        && may_order_nodes(pod)
}

//! Ordering nodes for what waits at the gate.
//!
//! Autoscalers act only on pods that the scheduler has refused, so never on gated ones. An *order* is a
//! set of placeholder pods in the shape of those that wait.
//!
//! The cache counts a placeholder's room as free. So a waiting pod is placed as usual once there is
//! room, and the placeholders that are then in its way are deleted.

mod demand;
mod new_nodes;
mod placeholders;
mod review;
mod room;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::backoff::{Backoff, later};
use crate::model::{
    IndexMap, IndexSet, Label, Namespace, NodeName, OrderId, PlaceholderId, PlaceholderShape, Pod,
    PodRef, PodUid, Resources, Second, ShapeId, WorkloadId,
};
use crate::workload::placeholder::NodeConstraints;

/// The most placeholders of all orders together.
const MOST_PLACEHOLDERS: u32 = 1000;
/// The most placeholders of one namespace, so that no tenant can keep all others from ordering.
const MOST_FOR_NAMESPACE: u32 = 800;
/// How long a new leader keeps its predecessor's placeholders, while it tries everything that
/// waits.
const ADOPTION: SignedDuration = SignedDuration::from_secs(10);
/// The least time between two reviews of the orders.
const REVIEW_PERIOD: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone)]
struct Order {
    namespace: Namespace,
    workload: Option<Arc<WorkloadId>>,
    node_constraints: Option<NodeConstraints>,
    /// The pod that gets its Events.
    pod: Option<PodUid>,

    shapes: BTreeMap<ShapeId, Wanted>,
    /// How many pods it is for.
    demanded: u32,
    /// Its workload or the nodes have changed since the shapes were made.
    is_stale: bool,
    stage: Stage,
    /// When its first placeholder was created. A node that is no older counts as added for it.
    placed: Option<Second>,
    /// When it began, or last got a new node.
    progressed: Timestamp,
    timeout: SignedDuration,
    /// No placeholder is created before this.
    paused_until: Timestamp,
    /// New nodes that are held until this time, for the scheduler to bind its placeholders there.
    arrivals: BTreeMap<NodeName, Timestamp>,
}

/// How many placeholders of one shape an order wants.
#[derive(Clone)]
struct Wanted {
    shape: Arc<PlaceholderShape>,
    count: u32,
}

/// An order that brought no nodes, or could not be placed.
#[derive(Clone)]
struct Withdrawal {
    workload: Option<Arc<WorkloadId>>,
    backoff: Backoff,
    /// The racks or zones in which its placeholders gathered, and that did not grow.
    exhausted: BTreeSet<Label>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The order is for executors that do not exist yet, and waits for the check that their
    /// namespace's `ResourceQuota`s would allow them.
    Unchecked,
    Open,
    /// Its workload has room. The placeholders keep that until the workload's own pods do.
    Filled,
}

#[derive(Clone)]
struct Placeholder {
    id: PlaceholderId,
    pod: PodRef,
    node: Option<NodeName>,
    created: Second,
    requests: Arc<Resources>,
    deletion: Deletion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Deletion {
    NotAsked,
    Asked,
    /// The deletion is tried again at this time. Meanwhile no pod waits for the placeholder to go.
    Failed(Timestamp),
}

#[derive(Clone, Default)]
pub struct Orders {
    open: BTreeMap<OrderId, Order>,
    /// Withdrawn orders, kept while the pods that they were for still wait.
    withdrawn: BTreeMap<OrderId, Withdrawal>,
    placeholders: IndexMap<PodUid, Placeholder>,
    /// Placeholders that the watch has not shown yet, and when to stop expecting each.
    creating: BTreeMap<PlaceholderId, Timestamp>,
    /// When each namespace's last order began.
    turns: IndexMap<Namespace, Timestamp>,
    /// Gated pods that wait for a placeholder to go.
    blocked: IndexSet<PodUid>,
    /// Until then a new leader leaves the placeholders that it has no order for, as it may yet have one.
    adopts_until: Option<Timestamp>,
    /// A placeholder has been bound since the last review.
    has_new_binding: bool,
    needs_review: bool,
    last_review: Option<Timestamp>,
}

impl Order {
    fn new(namespace: Namespace, now: Timestamp) -> Self {
        Self {
            namespace,
            workload: None,
            node_constraints: None,
            pod: None,
            shapes: BTreeMap::new(),
            demanded: 0,
            is_stale: true,
            stage: Stage::Open,
            placed: None,
            progressed: now,
            timeout: SignedDuration::MAX,
            paused_until: now,
            arrivals: BTreeMap::new(),
        }
    }

    /// Whether the order is for all its pods. A single placeholder that only tests whether a node
    /// pool exists needs no quota, and nor does an earlier leader's order that is yet to be reviewed.
    fn needs_quota(&self) -> bool {
        self.size() >= self.demanded.max(1)
    }

    fn size(&self) -> u32 {
        self.shapes.values().map(|wanted| wanted.count).sum()
    }
}

impl Orders {
    pub fn note_change(&mut self) {
        self.needs_review = true;
    }

    /// Something has stopped waiting, which matters only if there are orders.
    pub fn note_departure(&mut self) {
        self.needs_review |= !(self.open.is_empty() && self.withdrawn.is_empty());
    }

    pub fn note_change_of(&mut self, workload: &WorkloadId) {
        self.needs_review = true;
        if let Some(order) = self.open.get_mut(&OrderId::of(workload)) {
            order.is_stale = true;
        }
    }

    /// Whether the workload has to keep its quota, for the nodes that are on their way.
    pub fn needs_quota_of(&self, workload: &WorkloadId) -> bool {
        self.open.get(&OrderId::of(workload)).is_some_and(Order::needs_quota)
    }

    pub fn note_node_edit(&mut self) {
        self.note_departure();
        self.open.values_mut().for_each(|order| order.is_stale = true);
    }

    pub fn next_review(&self) -> Option<Timestamp> {
        let due = self.last_review.map_or(Timestamp::MIN, |last| later(last, REVIEW_PERIOD));
        self.needs_review.then_some(due)
    }

    /// Whether a placeholder could be what keeps a pod from a node.
    pub fn takes_room(&self) -> bool {
        self.placeholders.values().any(|placeholder| placeholder.node.is_some())
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
            && self.withdrawn.is_empty()
            && self.placeholders.is_empty()
            && self.blocked.is_empty()
    }
}

impl Engine {
    /// A new leader holds the nodes that an earlier one had ordered, before it gives room to any pod.
    pub(super) fn adopt_order(&mut self, workload: &Arc<WorkloadId>, pod: PodUid, now: Timestamp) {
        let orders = &mut self.orders;
        if orders.placeholders.is_empty()
            || *orders.adopts_until.get_or_insert(later(now, ADOPTION)) <= now
        {
            return;
        }
        let id = OrderId::of(&**workload);
        let is_left = |one: &Placeholder| one.id.order == id && one.deletion == Deletion::NotAsked;
        if !orders.open.contains_key(&id)
            && !orders.withdrawn.contains_key(&id)
            && orders.placeholders.values().any(is_left)
        {
            let record = self.cache.pod(&pod).and_then(Pod::wait_record);
            let placed = record.and_then(|record| record.ordered_at).map(|at| Some(at).into());
            let order = Order { placed, ..Order::new(workload.namespace.clone(), now) };
            orders
                .open
                .insert(id, Order { workload: Some(workload.clone()), pod: Some(pod), ..order });
            orders.note_change();
            self.hold_new_nodes(now);
        }
    }

    /// How many placeholders there are for the pod's workload, or for the pods like it.
    pub fn placeholders_for(&self, pod: &Pod) -> u32 {
        let class = self.pods.get(&pod.id.uid).and_then(|pod| pod.parked_in.as_deref());
        let workload = pod.workload_id().filter(|_| self.awaits_workload(&pod.id.uid));
        let order = workload.map(|id| OrderId::of(&**id)).or_else(|| class.map(OrderId::of));
        let own = self.orders.placeholders.values().filter(|one| Some(one.id.order) == order);
        own.count().try_into().unwrap_or(u32::MAX)
    }
}

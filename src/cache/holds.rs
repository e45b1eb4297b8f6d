//! Capacity on nodes that is set aside for pods which have no node yet, and who may use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::NodeId;
use crate::model::{MemberRole, NodeName, Pod, PodUid, ReservationId, Resources, WorkloadId};
use crate::quota::Entitlement;
use crate::reservation::{Tick, timestamp};

/// One interval of one stage of a Reservation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StagePeriod {
    pub reservation: ReservationId,
    pub stage: SmolStr,
    pub start: Tick,
    pub end: Tick,
}

impl StagePeriod {
    /// Where two want the same room, the one that opens first has it.
    pub fn goes_before(&self, other: &Self) -> bool {
        (self.start, self) < (other.start, other)
    }
}

/// Whose a hold is. Each has at most one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UsableBy {
    /// The executors of a Spark application.
    Workload(Arc<WorkloadId>),
    Stage(Arc<StagePeriod>),
    Waiter(Waiter),
    /// The nodes that an autoscaler has added for one of a workload's pod sets.
    Order(Arc<WorkloadId>, usize),
    /// The room that a plan to preempt has for one of its pod sets.
    Preemptor(Waiter, usize),
}

/// A pod or workload that has found no node, and for which room is gathered as it comes free.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Waiter {
    Pod(PodUid),
    Workload(Arc<WorkloadId>),
}

/// Who else may use the hold of a [`Waiter`] or of an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Yields {
    pub above_priority: i32,
    /// A pod of no higher priority may use it with this entitlement, or a stronger one.
    pub to: Option<Entitlement>,
}

/// Room for a number of equal pods on each node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    pub each: Resources,
    pub nodes: BTreeMap<NodeName, u32>,
    pub yields: Option<Yields>,
}

/// A hold's part on one node.
#[derive(Clone)]
pub struct NodeHold {
    pub usable_by: UsableBy,
    pub amount: Resources,
    pub yields: Option<Yields>,
}

/// Which holds one pod may use. The gate, `/filter`, `/prioritize` and `/preempt` all go by this.
#[derive(Clone, Default)]
pub struct HoldAccess {
    own: Vec<UsableBy>,
    /// The node on which berth has found room for a pod that is past the gate. A waiter's hold there
    /// gathers other room than that.
    pub(super) has_room_on: Option<NodeId>,
    pub priority: i32,
    pub entitlement: Entitlement,
    /// When the pod's open period of a Reservation ends.
    pub period_end: Option<Timestamp>,
    /// When the pod must have ended: at the end of that period, or at its deadline if that is sooner.
    pub ends: Option<Timestamp>,
}

impl HoldAccess {
    pub(super) fn new(holds: &BTreeMap<UsableBy, Hold>, pod: &Pod, now: Timestamp) -> Self {
        let mut access = Self { priority: pod.priority, ..Self::default() };
        if holds.is_empty() && pod.lifetime.is_none() {
            return access;
        }
        let waiters = pod.workload_id().cloned().map(Waiter::Workload).into_iter();
        for waiter in waiters.chain([Waiter::Pod(pod.id.uid.clone())]) {
            let planned = UsableBy::Preemptor(waiter.clone(), 0)
                ..=UsableBy::Preemptor(waiter.clone(), usize::MAX);
            access.own.extend(holds.range(planned).map(|(plan, _)| plan.clone()));
            let late = UsableBy::Waiter(waiter);
            if holds.contains_key(&late) {
                access.own.push(late);
            }
        }
        if let Some(id) = pod.workload_id() {
            let orders = UsableBy::Order(id.clone(), 0)..=UsableBy::Order(id.clone(), usize::MAX);
            access.own.extend(holds.range(orders).map(|(order, _)| order.clone()));
        }
        if let Some(member) =
            pod.workload.as_ref().filter(|member| member.role != MemberRole::Driver)
        {
            let executors = UsableBy::Workload(member.id.clone());
            if holds.contains_key(&executors) {
                access.own.push(executors);
            }
        }
        let Some(lifetime) = &pod.lifetime else { return access };
        let periods = pod.reservation().into_iter().flat_map(|id| periods_of(holds, id));
        for period in periods {
            let is_open = (period.start..period.end).contains(&now.as_second());
            if is_open && lifetime.stage().is_none_or(|stage| *stage == period.stage) {
                access.period_end = access.period_end.max(Some(timestamp(period.end)));
                access.own.push(UsableBy::Stage(period.clone()));
            }
        }
        access.ends = access.period_end.into_iter().chain(lifetime.ends(now)).min();
        access
    }

    /// That of a pod which may use no hold, and has to leave room for every nominated pod.
    pub fn none() -> Self {
        Self { priority: i32::MIN, entitlement: Entitlement::Borrower, ..Self::default() }
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    pub fn owns(&self, hold: &UsableBy) -> bool {
        self.own.contains(hold)
    }

    pub fn may_use(&self, hold: &NodeHold, node: NodeId) -> bool {
        self.owns(&hold.usable_by)
            || matches!(hold.usable_by, UsableBy::Waiter(_)) && self.has_room_on == Some(node)
            || matches!(&hold.usable_by, UsableBy::Stage(period) if self.goes_before(period))
            || hold.yields.is_some_and(|yields| self.is_yielded_to(yields))
    }

    /// Whether the pod's own period goes first, or the pod will have ended when `period` opens.
    fn goes_before(&self, period: &StagePeriod) -> bool {
        self.own.iter().any(|own| matches!(own, UsableBy::Stage(own) if own.goes_before(period)))
            || self.ends.is_some_and(|ends| ends <= timestamp(period.start))
    }

    fn is_yielded_to(&self, Yields { above_priority, to }: Yields) -> bool {
        let is_promised = |own| matches!(own, &UsableBy::Workload(_) | &UsableBy::Stage(_));
        self.priority > above_priority
            || self.entitlement >= to.unwrap_or(Entitlement::Preempting)
            || self.own.iter().any(is_promised)
    }
}

fn periods_of(
    holds: &BTreeMap<UsableBy, Hold>,
    id: ReservationId,
) -> impl Iterator<Item = &Arc<StagePeriod>> {
    let (stage, start, end) = (SmolStr::default(), Tick::MIN, Tick::MIN);
    let first =
        UsableBy::Stage(Arc::new(StagePeriod { reservation: id.clone(), stage, start, end }));
    holds.range(first..).map_while(move |(usable_by, _)| match usable_by {
        UsableBy::Stage(period) if period.reservation == id => Some(period),
        _ => None,
    })
}

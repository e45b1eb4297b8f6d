//! The Events that pods get. Each variant's name is the Event's `reason`, which users rely on.

use smol_str::SmolStr;

use super::wait::Wait;
use crate::model::options::BadOption;
use crate::model::syntax::Counted;
use crate::model::{
    BadQuota, Namespace, NodeName, PodName, QueuePath, ReservationId, SchedulerName, keys,
};
use crate::place::{Blocked, NamesNothing};
use crate::preemption::{Obstacles, PlanSummary};
use crate::quota::Shortfall;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(name(Reason), derive(strum::IntoStaticStr, strum::EnumString))]
pub enum PodEvent {
    #[error("waiting at the gate: {0}")]
    WaitingForQuota(Shortfall),
    #[error("{0}")]
    NeverFitsQuota(Shortfall),
    #[error("waiting at the gate until this is mended: {0}")]
    BadNamespaceQuota(BadQuota),
    #[error(
        "waiting at the gate: no queue takes this pod, and its application may only replace the \
         pods that it had. `berth explain` says why each placement rule misses"
    )]
    NoQueue,
    #[error("berth cannot let the pod go, and keeps trying: {0}")]
    ReleaseRefused(String),
    #[error("waiting at the gate behind an older application that needs {0}")]
    WaitingInLine(String),
    #[error("waiting at the gate until the nodes have room for {}", if *.0 == 1 { "it".into() } else { format!("all {} pods at once", .0) })]
    WaitingForRoom(usize),
    #[error(
        "berth has ordered nodes for it, with {count} in {namespace}",
        count = Counted(.0, "placeholder pod"),
        namespace = keys::PLACEHOLDER_NAMESPACE
    )]
    NodesOrdered(u32),
    #[error("it has to wait for its turn to order nodes, behind other orders")]
    WaitingToOrderNodes,
    #[error("waiting at the gate: it asks to be together by the node label {0}, which no node has")]
    UnknownTopology(SmolStr),
    #[error("berth cannot order nodes for it, so no autoscaler knows that it waits: {0}")]
    NodesNotOrdered(String),
    #[error(
        "berth withdrew its order for nodes, as none came for {0:#}. It goes on waiting for \
         room, and berth will order again later"
    )]
    OrderWithdrawn(jiff::SignedDuration),
    #[error(
        "waiting at the gate: {present} of the gang's {size} pods exist. If its owner should have \
         made more, a ResourceQuota may be refusing them"
    )]
    GangIncomplete { present: usize, size: usize },
    #[error("waiting at the gate with its gang, as {0} waits for a volume or has another gate")]
    GangNotReady(PodName),
    #[error("waiting at the gate with its whole gang, as the API server will not let {0} go: {1}")]
    GangRefused(PodName, String),
    #[error(
        "only {bound} of its gang's {size} pods have had a node for {after:#}. berth leaves them, \
         as their owner would not make them again at no cost; delete them to have the gang wait \
         whole"
    )]
    GangPartlyBound { bound: usize, size: usize, after: jiff::SignedDuration },
    #[error(
        "evicted so that its gang waits whole again, as only {bound} of its {size} pods had a node"
    )]
    GangEvicted { bound: usize, size: usize },
    #[error("waiting at the gate: this namespace has no Reservation {0}")]
    ReservationMissing(SmolStr),
    #[error("waiting at the gate: the Reservation {0} was {1}; its conditions say why")]
    ReservationRefused(SmolStr, String),
    #[error("waiting at the gate, as the pod does not suit the Reservation {0}: {1}")]
    ReservationMismatch(SmolStr, String),
    #[error("waiting at the gate for its stage of the Reservation {0}, at {1}")]
    WaitingForReservation(SmolStr, String),
    #[error(
        "waiting at the gate: too little is left of what its stage of the Reservation {0} has \
         booked"
    )]
    ReservationFull(SmolStr),
    #[error("its stage of the Reservation {0} is over, so it goes as an ordinary pod")]
    ReservationOver(SmolStr),
    #[error(
        "waiting at the gate: a Reservation will need the room, and berth could not make this pod \
         leave. A pod may have such room if its activeDeadlineSeconds ends before then, or it has \
         an owner that replaces it at no cost"
    )]
    WaitingBehindReservation,
    #[error("unless other room comes free, it will be evicted for {0}, which starts at {1}")]
    WillBeReclaimed(ReservationName, jiff::Timestamp),
    #[error("evicted to make room for {0}")]
    Reclaimed(ReservationName),
    #[error("evicted with the rest of its gang, to make room for a Reservation")]
    ReclaimedWithGang,
    #[error("to have its queue's guarantee, it evicts {0}")]
    Preempting(Box<PlanSummary>),
    #[error("under `preemption: Evict` it would evict {0}")]
    WouldPreempt(Box<PlanSummary>),
    #[error("its queue has less than its guarantee, but it cannot preempt: {0}")]
    CannotPreempt(Obstacles),
    #[error("evicted from the queue {own} to give the queue {claimant} its guarantee of {short}")]
    Preempted { claimant: QueuePath, own: QueuePath, short: String },
    #[error("going on without the executors' size: {0}")]
    SizeUnknown(String),
    #[error(
        "waiting at the gate until berth may read its executors' size. `helm upgrade` grants that \
         for each rule with wholeApplication, in the namespaces that exist: {0}"
    )]
    SizeForbidden(String),
    #[error("berth keeps no room for its executors, since each of them will be denied: {0}")]
    ExecutorsDenied(BadOption),
    #[error("berth no longer keeps room for its executors, since it cannot start: {0}")]
    DriverCannotStart(SmolStr),
    #[error("waiting at the gate to create a step's resource, and trying again: {0}")]
    ResourceNotCreated(String),
    #[error("waiting at the gate: {0}")]
    WaitingForNode(Blocked),
    #[error("waiting at the gate: {0}")]
    WaitingForVolume(String),
    #[error(
        "waiting at the gate until a node has room, since the scheduler could give it room that is \
         owed to another queue: {0}"
    )]
    WaitingBehindGuarantee(Blocked),
    #[error(
        "berth keeps room for it as that comes free, on the nodes that are nearest to fitting it"
    )]
    GatheringRoom,
    #[error("no node has room, so the scheduler is left to place the pod: {0}")]
    NoRoom(Blocked),
    #[error("{0}")]
    UnknownLocality(NamesNothing),
    #[error("waiting at the gate until this is mended: {0}")]
    BadAnnotation(BadOption),
    #[error(
        "berth cannot promise spreading under the scheduler {0}; locality still holds. \
         If it is a kube-scheduler, list it under `schedulers` in berth.yaml"
    )]
    SpreadNotEnforced(SchedulerName),
    #[error(
        "berth chose {chosen}, and the scheduler bound the pod to {bound} for a reason that berth \
         does not model"
    )]
    BoundElsewhere { chosen: NodeName, bound: NodeName },
    #[error("berth withdrew its choice of {chosen}, since the scheduler said: {failure}")]
    NomineeRefused { chosen: NodeName, failure: SmolStr },
    #[error(
        "berth withdrew its choice of {0}, since the scheduler has not tried the pod; \
         check that each of its ResourceClaims exists"
    )]
    NomineeNotTried(NodeName),
    #[error(
        "the pod is pinned to {chosen} to keep {} or {}, and will wait for that node; \
         delete it to have it placed afresh. The scheduler said: {failure}",
        keys::MAX_PER_NODE,
        keys::MAX_SKEW
    )]
    PinnedNodeRefused { chosen: NodeName, failure: SmolStr },
    #[error(
        "evicted so that its owner makes another, as it is pinned to {chosen} and the scheduler \
         said: {failure}"
    )]
    PinnedPodReplaced { chosen: NodeName, failure: SmolStr },
    #[error(
        "the pod is pinned to {chosen}, and berth has just replaced {count} such pods of its \
         owner. Each may count as a failure, so this one stays until it is deleted. The scheduler \
         said: {failure}"
    )]
    TooManyReplacements { chosen: NodeName, failure: SmolStr, count: usize },
}

/// A Reservation as a pod is told of it. The pod's owner may have no right to see another namespace's objects.
#[derive(Clone, Debug, PartialEq)]
pub struct ReservationName {
    pub id: ReservationId,
    is_shown: bool,
}

impl ReservationName {
    pub fn within(namespace: &Namespace, id: &ReservationId) -> Self {
        Self { id: id.clone(), is_shown: id.namespace == *namespace }
    }
}

impl std::fmt::Display for ReservationName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_shown {
            write!(f, "the Reservation {}", self.id.name)
        } else {
            f.write_str("a Reservation of another namespace")
        }
    }
}

impl Reason {
    /// Whether the Event says that the API server has refused berth a request.
    pub fn is_refusal(self) -> bool {
        use Reason::{GangRefused, ReleaseRefused, ResourceNotCreated, SizeForbidden};
        matches!(self, GangRefused | ReleaseRefused | ResourceNotCreated | SizeForbidden)
    }

    /// What a gated pod waits for, if that is what the Event says.
    pub fn wait(self) -> Option<Wait> {
        Some(match self {
            Self::WaitingForQuota
            | Self::NeverFitsQuota
            | Self::BadNamespaceQuota
            | Self::NoQueue
            | Self::WaitingInLine => Wait::Quota,
            Self::WaitingForRoom
            | Self::UnknownTopology
            | Self::GangIncomplete
            | Self::GangNotReady
            | Self::GangRefused
            | Self::SizeForbidden
            | Self::ResourceNotCreated => Wait::Application,
            Self::ReservationMissing
            | Self::ReservationRefused
            | Self::ReservationMismatch
            | Self::WaitingForReservation
            | Self::ReservationFull => Wait::Reservation,
            Self::WaitingForNode
            | Self::WaitingBehindReservation
            | Self::WaitingBehindGuarantee
            | Self::BadAnnotation => Wait::Node,
            Self::WaitingForVolume => Wait::Volume,
            Self::Preempting => Wait::Preemption,
            Self::ReleaseRefused => Wait::Release,
            _ => return None,
        })
    }
}

impl PodEvent {
    pub fn in_line_for_nodes() -> Self {
        Self::WaitingInLine("nodes".into())
    }

    pub fn reason(&self) -> &'static str {
        Reason::from(self).into()
    }

    /// Whether the pod waits until someone acts.
    pub fn is_hopeless(&self) -> bool {
        matches!(
            self,
            Self::NeverFitsQuota(_)
                | Self::GangIncomplete { .. }
                | Self::GangRefused(..)
                | Self::SizeForbidden(_)
                | Self::ReservationMissing(_)
                | Self::ReservationRefused(..)
                | Self::ReservationMismatch(..)
                | Self::ResourceNotCreated(_)
                | Self::BadAnnotation(_)
                | Self::BadNamespaceQuota(_)
                | Self::NoQueue
        )
    }

    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::WaitingForQuota(_)
                | Self::WaitingInLine(_)
                | Self::WaitingForReservation(..)
                | Self::WaitingForRoom(_)
                | Self::WaitingForNode(_)
                | Self::WaitingForVolume(_)
                | Self::GangNotReady(_)
                | Self::WaitingBehindGuarantee(_)
                | Self::GatheringRoom
                | Self::Preempting(_)
                | Self::WouldPreempt(_)
                | Self::NodesOrdered(_)
                | Self::WaitingToOrderNodes
                | Self::WaitingBehindReservation
                | Self::NoRoom(_)
        )
    }
}

//! The rules that can stand in the way of a plan. None names another tenant's pod or queue.

use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("its preemptionPolicy is Never")]
    NeverPreempts,
    #[error("berth cannot tell where it would fit, as it has ResourceClaims or another scheduler")]
    Unjudged,
    #[error("its last {0} plans did not get it started")]
    FailedBefore(u8),
    #[error("its pods are of more than {0} kinds")]
    TooManyKinds(usize),
    #[error("a limit of its own queue, user or group stops it")]
    OwnLimit,
    #[error("a Reservation will need the room")]
    Booked,
    #[error("it would take its queue, or one above, beyond its guarantee")]
    BeyondGuarantee,
    #[error("its queue has no guarantee of what it lacks, against some other queues")]
    NotGuaranteed,
    #[error("other queues would fall below their guarantees")]
    VictimsGuarantee,
    #[error("some pods are outside its queue's preemption fence")]
    Fence,
    #[error("some pods are in queues with preemption disabled")]
    Disabled,
    #[error("some pods have a higher priority")]
    Priority,
    #[error("some pods have not run for minRunTime")]
    TooYoung,
    #[error("some pods are system-critical, not safe to evict, or in their Reservation's time")]
    Protected,
    #[error("some gangs or applications could not be evicted whole")]
    NotWhole,
    #[error("a PodDisruptionBudget forbids it")]
    Budget,
    #[error("the API server has refused to evict some pods")]
    Refused,
    #[error("it would take more than {0} evictions")]
    TooManyVictims(usize),
}

/// Why a claimant has no plan. If this is empty, there are too few pods to evict, or they are on the
/// wrong nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Obstacles(pub BTreeSet<Obstacle>);

impl From<Obstacle> for Obstacles {
    fn from(obstacle: Obstacle) -> Self {
        Self([obstacle].into())
    }
}

impl fmt::Display for Obstacles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f
                .write_str("no evictions from other queues would give it the nodes that it needs");
        }
        let all: Vec<_> = self.0.iter().map(Obstacle::to_string).collect();
        f.write_str(&all.join("; "))
    }
}

//! One pod in the ledger, and what it claims.

use jiff::{SignedDuration, Timestamp};

use super::Epoch;
use crate::model::{Attempts, Group, HostPort, NodeName, Pod, Resources, Revision};

/// Only a backstop, so far longer than bindings queue behind the scheduler's rate limit.
const HOLD_EXPIRY: SignedDuration = SignedDuration::from_mins(10);

/// The API server writes times in whole seconds.
const CLOCK_GRAIN: SignedDuration = SignedDuration::from_secs(1);

pub struct Entry {
    pub pod: Pod,
    /// False while only the scheduler has told us of the pod.
    pub watched: bool,
    pub epoch: Epoch,
    pub hold: Option<Box<Hold>>,
}

/// A choice of node whose binding has not reached the watch yet.
pub struct Hold {
    node: NodeName,
    taken: Timestamp,
    /// What was known of the pod then, to tell a later failure from an earlier one.
    revision: Revision,
    attempts: Attempts,
}

#[derive(PartialEq, Eq)]
pub struct Claim {
    pub node: NodeName,
    pub requests: Resources,
    pub host_ports: Box<[HostPort]>,
    pub group: Option<Group>,
}

impl Entry {
    /// The scheduler and the watch race, so either may bring the older copy of a pod.
    pub fn with_newer(entry: Option<Box<Self>>, pod: Pod, epoch: Epoch) -> Box<Self> {
        let Some(mut entry) = entry else {
            return Box::new(Self { pod, watched: false, epoch, hold: None });
        };
        let unbinds = entry.pod.node.is_some() && pod.node.is_none();
        if pod.revision >= entry.pod.revision && !unbinds {
            entry.pod = pod;
        }
        entry
    }

    pub fn claim(&self) -> Option<Claim> {
        let pod = &self.pod;
        let node = pod.node.as_ref().or(self.hold.as_ref().map(|hold| &hold.node))?;
        Some(Claim {
            node: node.clone(),
            requests: pod.requests.clone(),
            host_ports: pod.host_ports.clone(),
            // A terminating pod still takes room, but its replacement should be free to follow it.
            group: pod.group.clone().filter(|_| !pod.terminating),
        })
    }
}

impl Hold {
    pub fn take(pod: &Pod, node: NodeName, now: Timestamp) -> Option<Box<Self>> {
        let attempts = pod.pending.as_ref().filter(|_| !pod.terminating)?.attempts.clone();
        Some(Box::new(Self { node, taken: now, revision: pod.revision, attempts }))
    }

    pub fn is_over(&self, pod: &Pod) -> bool {
        let Some(pending) = pod.pending.as_ref().filter(|_| !pod.terminating) else { return true };
        let Attempts { unscheduled_since, failure } = &pending.attempts;
        // The report of a first failure can arrive after the retry that took this hold.
        let reported_late = self.attempts.unscheduled_since.is_none()
            && unscheduled_since
                .is_some_and(|since| self.taken.duration_since(since) >= CLOCK_GRAIN);
        pod.revision > self.revision
            && failure.is_some()
            && *failure != self.attempts.failure
            && !reported_late
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        now.duration_since(self.taken) >= HOLD_EXPIRY
    }
}

//! What the engine decides next, and what it has to look at again later.
//!
//! A pod or workload that found no node is not active until something happens that could help it,
//! so it never delays one that fits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{IndexMap, Namespace, PodUid, QueueOrder, ReservationId, WorkloadId};

/// A decision about nodes. A pod's UID is in its [`QueueOrder`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Workload(Arc<WorkloadId>),
    Pod,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// A pod's next rung opens, or its backoff ends.
    Pod(PodUid),
    /// The scheduler should have bound a released pod by now, if the room that berth found suits it.
    Guess(PodUid),
    LateHolds,
    /// The capacity that is kept for upcoming Reservations has to be worked out again.
    Guard,
    /// A pod that is stuck terminating stops counting against its quota.
    QuotaLapse(PodUid),
    /// A pod has waited for quota long enough to be told, however many others wait.
    QuotaReport(PodUid),
    Workload(Arc<WorkloadId>),
    /// The first of a line for quota may have lost its place.
    QuotaLine(Arc<WorkloadId>),
    /// A workload may no longer hold others back, from a shared limit or from nodes.
    SharedLimits,
    /// A pod has been charged without a grant, which may have put a queue over a limit.
    ExceededLimits,
    Reservation(ReservationId),
    Orders,
    /// A plan to preempt, named by the first pod of its claimant.
    Plan(PodUid),
    /// A victim's eviction is tried again, as the rest of its gang is being evicted.
    Eviction(PodUid),
    /// A guarantee has been met, or is no longer, which can reorder the workloads that lack nodes.
    Entitlements,
    /// Waiting pods may be able to borrow quota that a Reservation holds.
    Borrowers,
    /// The scheduler has had time to see some nominations withdrawn.
    Withdrawals,
    DeletionCosts,
}

#[derive(Clone)]
struct NamespaceTasks {
    tasks: BTreeSet<(QueueOrder, Task)>,
    /// The round in which the namespace next has a turn.
    round: u64,
}

#[derive(Clone, Default)]
pub struct SchedulingQueue {
    active: IndexMap<Namespace, NamespaceTasks>,
    round: u64,
    timers: BTreeSet<(Timestamp, Timer)>,
    due_at: BTreeMap<Timer, Timestamp>,
}

impl SchedulingQueue {
    pub fn activate(&mut self, namespace: &Namespace, order: QueueOrder, task: Task) {
        let new = || NamespaceTasks { tasks: BTreeSet::new(), round: self.round };
        self.active.entry(namespace.clone()).or_insert_with(new).tasks.insert((order, task));
    }

    pub fn deactivate(&mut self, namespace: &Namespace, order: QueueOrder, task: Task) {
        let Some(own) = self.active.get_mut(namespace) else { return };
        own.tasks.remove(&(order, task));
        if own.tasks.is_empty() {
            self.active.swap_remove(namespace);
        }
    }

    /// The highest priority goes first. Within it, namespaces take turns, the oldest task first, so
    /// that a burst in one does not keep the others waiting.
    pub fn pop(&mut self, is_open: impl Fn(&Namespace) -> bool) -> Option<(QueueOrder, Task)> {
        let open = self.active.iter().filter(|(namespace, _)| is_open(namespace));
        let firsts =
            open.filter_map(|(namespace, own)| Some((namespace, own.round, own.tasks.first()?)));
        let (namespace, round, (order, task)) =
            firsts.min_by_key(|&(_, round, (order, task))| {
                (Reverse(order.priority()), round, order, task)
            })?;
        let (namespace, order, task) = (namespace.clone(), order.clone(), task.clone());
        self.round = self.round.max(round);
        self.active.get_mut(&namespace)?.round = self.round + 1;
        self.deactivate(&namespace, order.clone(), task.clone());
        Some((order, task))
    }

    pub fn has_active(&self, is_open: impl Fn(&Namespace) -> bool) -> bool {
        self.active.keys().any(is_open)
    }

    /// Sets the timer, unless it is set for an earlier time. So its handler has to set it again for
    /// whatever is not yet due.
    pub fn wake_at(&mut self, time: Timestamp, timer: Timer) {
        if self.due_at.get(&timer).is_none_or(|due| time < *due) {
            self.cancel(&timer);
            self.due_at.insert(timer.clone(), time);
            self.timers.insert((time, timer));
        }
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some(time) = self.due_at.remove(timer) {
            self.timers.remove(&(time, timer.clone()));
        }
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        let (_, timer) = self.timers.first().filter(|(time, _)| *time <= now)?.clone();
        self.cancel(&timer);
        Some(timer)
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(time, _)| *time)
    }
}

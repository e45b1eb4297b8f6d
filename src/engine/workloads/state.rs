//! A workload's changes of state, and the indexes that follow from each.

use jiff::Timestamp;

use super::{Id, WaitReason, WorkloadState, quota};
use crate::cache::Waiter;
use crate::engine::Engine;
use crate::engine::passing::Passed;
use crate::engine::queue::Task;
use crate::workload::Request;

impl Engine {
    pub(super) fn set_request(&mut self, id: &Id, request: Option<Request>, now: Timestamp) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        match (&mut workload.state, request) {
            (WorkloadState::Idle, None) => return,
            (WorkloadState::Queued(old, _), Some(new)) if old.order == new.order => {
                if old.pods != new.pods {
                    workload.gathering.get_or_insert_default().fit_if_empty = None;
                }
                **old = new;
            }
            (_, request) => {
                if let Some(old) = self.dequeue(id) {
                    self.take_back_quota(id, old.first(), now);
                }
                let Some((workload, request)) = self.workloads.all.get_mut(id).zip(request) else {
                    return;
                };
                let gathering = workload.gathering.get_or_insert_default();
                gathering.fit_if_empty = None;
                gathering.lack = None;
                if request.started.is_some() && self.quota.stage_of(request.first()).is_none() {
                    self.workloads.started_and_untried.insert(request.order.clone());
                }
                workload.state = WorkloadState::Queued(
                    request.into(),
                    WaitReason::Quota(quota::QuotaWait::default()),
                );
            }
        }
        self.queue_for_quota(id, now);
    }

    /// Every change of a queued workload's state goes through here, so that the indexes follow it.
    pub(super) fn set_wait(&mut self, id: &Id, wait: &WaitReason) {
        let workloads = &mut self.workloads;
        let Some(WorkloadState::Queued(request, current)) =
            workloads.all.get_mut(id).map(|workload| &mut workload.state)
        else {
            return;
        };
        let (order, old) = (request.order.clone(), std::mem::replace(current, wait.clone()));
        if old == *wait {
            return;
        }
        if old == WaitReason::Bookings {
            workloads.kept_out.swap_remove(id);
        }
        let lacks =
            |wait: &WaitReason| matches!(wait, WaitReason::Nodes | WaitReason::NodesWithoutQuota);
        let lacks_nodes = lacks(wait);
        self.late_holds.note_change_of(&Waiter::Workload(id.clone()));
        let lines = |wait: &WaitReason| {
            if let WaitReason::Quota(wait) = wait { wait.lines.clone() } else { Vec::new() }
        };
        let mut affected = workloads.quota_lines.update(&order, id, &lines(&old), &lines(wait));
        if lacks(&old) != lacks_nodes {
            self.orders.note_change();
            if lacks_nodes {
                workloads.short_of_nodes.insert(order.clone(), id.clone());
            } else {
                workloads.short_of_nodes.remove(&order);
            }
        }
        // A workload that waits for quota claims no nodes. Otherwise the workloads kept off them
        // could hold that quota, and neither would start.
        if !lacks_nodes {
            affected.extend(workloads.claims.remove(id));
        }
        match wait {
            WaitReason::Quota(_) => {
                self.queue.deactivate(&id.namespace, order, Task::Workload(id.clone()))
            }
            WaitReason::Turn => {}
            // The workload has been tried, which its first pod has to record.
            _ => self.queue.activate(&id.namespace, order, Task::Pod),
        }
        workloads.changed.extend(affected);
    }

    /// Takes the workload out of every line, and returns what it had asked for.
    pub(super) fn dequeue(&mut self, id: &Id) -> Option<Request> {
        self.set_wait(id, &WaitReason::Quota(quota::QuotaWait::default()));
        self.orders.note_departure();
        let workload = self.workloads.all.get_mut(id).filter(|own| own.queued().is_some())?;
        workload.gathering.get_or_insert_default().passed = Passed::default();
        workload.restored_until = None;
        match std::mem::take(&mut workload.state) {
            WorkloadState::Queued(request, _) => Some(*request),
            WorkloadState::Idle => None,
        }
    }
}

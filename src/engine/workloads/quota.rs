//! Quota for a whole workload.
//!
//! Smaller pods may pass a lone pod that lacks quota. Workloads may not pass a workload, or a
//! stream of small ones would starve it. So workloads wait in lines, and only the first of each
//! line requests quota. [`super::shared_limits`] has the exceptions between tenants.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Id, Payer, WaitReason, Workloads};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::queue::{Task, Timer};
use crate::model::{
    Assignment, IndexMap, Namespace, Pod, PodUid, QueueOrder, QueuePath, Resources, UserName,
};
use crate::quota::{LimitId, Member, Shortfall, Stage};
use crate::workload::Request;

/// How soon the first of a line is looked at after a change that may have cost it its place. Such changes
/// come in bursts, and a look can be a pass over the nodes.
pub const RECHECK: SignedDuration = SignedDuration::from_millis(400);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Line {
    /// One user's workloads in one namespace and queue. They are under the same limits, so they go oldest first.
    Payer(Namespace, QueuePath, UserName),
    /// The first workloads of several payers, behind one that is short of this limit. Once that one
    /// fits, all of them request quota again, and the queues' order decides between them.
    Limit(LimitId),
}

impl Line {
    fn of_payer(id: &Id, Assignment { queue, user, .. }: &Assignment) -> Self {
        Self::Payer(id.namespace.clone(), queue.clone(), user.name.clone())
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct QuotaWait {
    pub lines: Vec<Line>,
    /// False while the workload is behind an older one.
    pub is_requesting: bool,
}

impl QuotaWait {
    /// In no line, so it waits behind no workload and holds up none.
    fn requesting() -> Self {
        Self { lines: Vec::new(), is_requesting: true }
    }
}

#[derive(Clone, Default)]
pub struct Lines(IndexMap<Line, BTreeMap<QueueOrder, Id>>);

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The workloads that others wait behind.
    pub fn leaders(&self) -> impl Iterator<Item = &Id> {
        self.0.values().filter(|line| line.len() > 1).filter_map(|line| line.values().next())
    }

    /// The workloads of each line at a limit that has more than one, in order.
    pub fn at_limits(&self) -> impl Iterator<Item = impl Iterator<Item = (&QueueOrder, &Id)>> {
        let lines = self.0.iter().filter(|(line, _)| matches!(line, Line::Limit(_)));
        lines.map(|(_, waiting)| waiting).filter(|waiting| waiting.len() > 1).map(BTreeMap::iter)
    }

    pub fn firsts_of_payers(&self) -> impl Iterator<Item = &QueueOrder> {
        let of_payers = self.0.iter().filter(|(line, _)| matches!(line, Line::Payer(..)));
        of_payers.filter_map(|(_, waiting)| waiting.keys().next())
    }

    fn first_ahead(&self, line: &Line, order: &QueueOrder) -> Option<(&QueueOrder, &Id)> {
        self.0.get(line)?.first_key_value().filter(|(first, _)| *first < order)
    }

    /// Returns the workloads that have become the first of a line, or are no longer.
    pub fn update(&mut self, order: &QueueOrder, id: &Id, old: &[Line], new: &[Line]) -> Vec<Id> {
        let mut affected = Vec::new();
        for line in old.iter().filter(|line| !new.contains(line)) {
            let Some(waiting) = self.0.get_mut(line) else { continue };
            waiting.remove(order);
            match waiting.first_key_value() {
                Some((first, next)) if first > order => affected.push(next.clone()),
                Some(_) => {}
                None => {
                    self.0.swap_remove(line);
                }
            }
        }
        for line in new.iter().filter(|line| !old.contains(line)) {
            let waiting = self.0.entry(line.clone()).or_default();
            if let Some((_, displaced)) =
                waiting.first_key_value().filter(|(first, _)| *first > order)
            {
                affected.push(displaced.clone());
            }
            waiting.insert(order.clone(), id.clone());
        }
        affected
    }
}

/// What the pod that requests quota for its workload needs in all.
pub fn whole_cost(first: &Pod, others: &Resources) -> Resources {
    let mut cost = others.clone();
    cost.add(&first.requests);
    cost
}

impl Workloads {
    pub fn recheck_quota_wait(&mut self, id: &Id) {
        if matches!(self.wait_of(id), Some(WaitReason::Quota(_))) {
            self.mark_changed(id);
        }
    }
}

impl Engine {
    /// True while the pod must not request quota, as another does that for its workload.
    pub(in crate::engine) fn is_kept_from_quota(&self, uid: &PodUid) -> bool {
        let is_requesting = |(request, wait): (&Request, &WaitReason)| {
            request.first() == uid
                && !matches!(
                    wait,
                    WaitReason::NodesWithoutQuota
                        | WaitReason::Quota(QuotaWait { is_requesting: false, .. })
                )
        };
        self.awaits_workload(uid) && !self.queued_workload_of(uid).is_some_and(is_requesting)
    }

    pub(in crate::engine) fn is_in_line_for_quota(&self, uid: &PodUid) -> bool {
        matches!(self.queued_workload_of(uid), Some((_, WaitReason::Quota(wait))) if !wait.is_requesting)
    }

    /// Whether an older workload of the same user, namespace and queue has yet to get its quota.
    pub(super) fn is_behind_own_workload(&self, id: &Id) -> bool {
        let Some(request) = self.workloads.request_of(id) else { return false };
        self.quota.cache.member(request.first()).map(Member::assignment).is_some_and(|own| {
            self.workloads
                .quota_lines
                .first_ahead(&Line::of_payer(id, own), &request.order)
                .is_some()
        })
    }

    /// The queue in which an older workload is short of quota, if the pod's own is behind that one.
    pub(in crate::engine) fn limit_ahead_of(&self, uid: &PodUid) -> Option<QueuePath> {
        let (request, WaitReason::Quota(wait)) = self.queued_workload_of(uid)? else { return None };
        let lines = &self.workloads.quota_lines;
        let (_, ahead) = wait
            .lines
            .iter()
            .find_map(|line| lines.first_ahead(line, &request.order))
            .filter(|_| !wait.is_requesting)?;
        let WaitReason::Quota(ahead) = self.workloads.wait_of(ahead)? else {
            return None;
        };
        ahead.lines.iter().find_map(|line| {
            if let Line::Limit(limit) = line { Some(limit.queue.clone()) } else { None }
        })
    }

    /// Has the lines at the limits over a newly charged pod checked. The first of such a line may
    /// now be short of a narrower limit, and must then stop holding up the others.
    pub(in crate::engine) fn recheck_lines_over(&mut self, uid: &PodUid, now: Timestamp) {
        self.recheck_shared_limits_soon(now);
        let lines = &self.workloads.quota_lines.0;
        let Some(member) = self.quota.cache.member(uid).filter(|_| !lines.is_empty()) else {
            return;
        };
        for limit in LimitId::all_over(member.assignment()) {
            let line = lines.get(&Line::Limit(limit)).filter(|line| line.len() > 1);
            if let Some(first) = line.and_then(|line| line.values().next()) {
                self.queue.wake_at(later(now, RECHECK), Timer::QuotaLine(first.clone()));
            }
        }
    }

    /// Checks the place in line of the workload that this pod requests quota for, if there is one.
    pub(in crate::engine) fn requeue_for_quota(&mut self, uid: &PodUid, now: Timestamp) {
        let pod = self.cache.pod(uid).filter(|_| self.first_of_workload(uid) == Some(uid));
        if let Some(id) = pod.and_then(Pod::workload_id).cloned() {
            self.queue_for_quota(&id, now);
        }
    }

    pub(in crate::engine) fn requeue_all_for_quota(
        &mut self,
        mut pods: Vec<QueueOrder>,
        now: Timestamp,
    ) {
        // This runs for every line that is parked, so the usual case looks up no pod.
        if !self.workloads.all.is_empty() {
            pods.sort_unstable();
            for order in pods {
                self.requeue_for_quota(order.uid(), now);
            }
        }
    }

    pub(super) fn queue_for_quota(&mut self, id: &Id, now: Timestamp) {
        let Some(workload) = self.workloads.all.get(id) else { return };
        let Some((request, wait)) = workload.queued() else { return };
        let (order, others) = (request.order.clone(), request.cost_of_others(&self.cache));
        let first = order.uid();
        let is_paid = workload
            .payer
            .as_deref()
            .is_some_and(|payer| payer.pod == *first && payer.others == others);
        // A workload with a plan to preempt is charged and admitted by that plan.
        if self.preemptions.has_plan(first) {
            self.set_wait(id, &WaitReason::Turn);
            return self.set_payer(id, first, others, now);
        }
        match self.quota.stage_of(first) {
            // A gang has to ask again if it gains a larger pod, or if a limit is lowered while it waits.
            Some(Stage::Charged) if !is_paid || self.is_over_a_limit(first) => {
                self.take_back_quota(id, first, now)
            }
            Some(Stage::Charged) | None => {
                if matches!(wait, WaitReason::Quota(_)) {
                    self.set_wait(id, &WaitReason::Turn);
                }
                return self.queue.activate(&id.namespace, order, Task::Workload(id.clone()));
            }
            Some(Stage::Idle | Stage::Waiting) => {}
        }
        let Some(mut wait) = self.place_in_quota_lines(id, &order, &others, now) else { return };
        // A workload that lacks quota, and that the nodes could never run, must not hold up others.
        let is_at_limit = wait.lines.iter().any(|line| matches!(line, Line::Limit(_)));
        if is_at_limit && wait.is_requesting && self.fits_if_empty(id, now) == Some(false) {
            wait.lines.clear();
        }
        if !wait.is_requesting {
            self.quota.unreported.insert(first.clone());
            // The workload ahead may have come to wait for something else while none was behind it.
            let lines = &self.workloads.quota_lines;
            if let Some((_, ahead)) =
                wait.lines.iter().find_map(|line| lines.first_ahead(line, &order))
            {
                self.queue.wake_at(later(now, RECHECK), Timer::QuotaLine(ahead.clone()));
            }
        }
        self.set_wait(id, &WaitReason::Quota(wait));
        if is_at_limit {
            self.recheck_shared_limits_soon(now);
        }
        self.set_payer(id, first, others, now);
    }

    fn place_in_quota_lines(
        &self,
        id: &Id,
        order: &QueueOrder,
        others: &Resources,
        now: Timestamp,
    ) -> Option<QuotaWait> {
        let (pod, member) = (self.cache.pod(order.uid())?, self.quota.cache.member(order.uid())?);
        let cost = Arc::new(whole_cost(pod, others));
        let shortfall =
            self.quota.cache.shortfall(&Member { cost: cost.clone(), ..member.clone() }, None);
        // A workload that can never fit its quota must not hold up others.
        let is_hopeless = shortfall.as_ref().is_some_and(Shortfall::can_never_fit);
        if is_hopeless || member.assignment().queue.is_recovery() {
            return Some(QuotaWait::requesting());
        }

        let (assignment, all) = (member.assignment(), &self.workloads.quota_lines);
        let mut lines = vec![Line::of_payer(id, assignment)];
        // The rest of a gang waits behind none, since they may need the quota that its running pods have.
        let has_started = self.workloads.request_of(id).is_some_and(|own| own.started.is_some());
        if !has_started && all.first_ahead(&lines[0], order).is_some() {
            return Some(QuotaWait { lines, ..QuotaWait::default() });
        }
        let is_behind = |line: &Line| {
            let first = all.first_ahead(line, order).filter(|_| !has_started);
            first.is_some_and(|first| !self.may_pass((order, id), &cost, first, now))
        };
        if let Some(line) = LimitId::all_over(assignment).map(Line::Limit).find(is_behind) {
            lines.push(line);
            return Some(QuotaWait { lines, ..QuotaWait::default() });
        }
        lines.extend(shortfall.map(|shortfall| Line::Limit(shortfall.limit())));
        Some(QuotaWait { lines, is_requesting: true })
    }

    /// The workload's first pod, with the cost of all of it.
    pub(super) fn as_one_member(&self, request: &Request) -> Option<Member> {
        let (first, others) = (request.first(), request.cost_of_others(&self.cache));
        let cost = whole_cost(self.cache.pod(first)?, &others).into();
        Some(Member { cost, ..self.quota.cache.member(first)?.clone() })
    }

    /// Charges `payer` for the others too, in place of whichever pod was.
    pub(super) fn set_payer(&mut self, id: &Id, payer: &PodUid, others: Resources, now: Timestamp) {
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        let old = workload.payer.replace(Box::new(Payer { pod: payer.clone(), others }));
        if let Some(old) = old.filter(|old| old.pod != *payer) {
            self.account(&old.pod, now);
        }
        self.account(payer, now);
    }

    pub(in crate::engine) fn take_back_quota(&mut self, id: &Id, first: &PodUid, now: Timestamp) {
        if let Some(workload) = self.workloads.all.get_mut(id) {
            workload.restored_until = None;
        }
        if self.awaits_workload(first) {
            self.quota.clear_charge(first);
            // Its record of the quota has to go.
            self.activate(first);
        }
        self.set_payer(id, first, Resources::default(), now);
    }

    /// The first pod's charge for a gang passes to the pods themselves.
    pub(super) fn hand_out_quota(&mut self, id: &Id, request: &Request, now: Timestamp) {
        for pod in request.pods_in(&self.cache) {
            self.quota.cache.set(&pod.id.uid, Stage::Charged, &pod.requests);
        }
        for uid in &request.pods {
            self.stop_awaiting(uid, now);
        }
        self.set_payer(id, request.first(), Resources::default(), now);
    }
}

//! One plan, from its dry run until its claimant has its nodes.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::SEARCH_PERIOD;
use super::claim::Claim;
use super::search::Found;
use super::summary::PlanOutcome;
use crate::cache::{Hold, Overlay, Progress, UsableBy, Waiter};
use crate::engine::backoff::later;
use crate::engine::disruptions::SpentBudgets;
use crate::engine::effect::EffectKind;
use crate::engine::event::Reason;
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{
    IndexSet, NodeName, PlannedRoom, PodUid, PreemptionRecord, QueuePath, Resources, keys,
};

const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(30);
pub const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(10);
/// How long evictions wait for nominations that cannot be written.
const NOMINATED_WITHIN: SignedDuration = SignedDuration::from_secs(5);
/// How long the record may take to be written, or a new leader to put the claimant together again.
const RECORD_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
/// How often a plan looks for its nominations, or for its claimant after a change of leader.
const POLL_PERIOD: SignedDuration = SignedDuration::from_millis(100);
/// The least time between two checks of a plan's nodes, while it evicts.
const CHECK_PERIOD: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone)]
pub struct Plan {
    waiter: Waiter,
    pub queue: QueuePath,
    pub record: PreemptionRecord,
    pub cost: Resources,
    /// Each is one pod, or pods that go together.
    pub victims: Vec<Arc<[PodUid]>>,
    /// The planned node of each pod that exists. A new leader recovers these only from nominations, or
    /// from a plan with a single node.
    pub nodes_of_pods: Vec<(PodUid, NodeName)>,
    pub phase: Phase,
    /// When that phase began.
    since: Timestamp,
    /// When its nodes were last checked.
    checked: Option<Timestamp>,
    pub has_evicted: bool,
}

pub struct Victims {
    /// Each is one pod, or pods that go together.
    pub lists: Vec<Arc<[PodUid]>>,
    /// Whether any has been evicted, perhaps by an earlier leader.
    pub has_evicted: bool,
}

#[derive(Clone, PartialEq)]
pub enum Phase {
    /// Waiting for the dry runs of these victims' evictions.
    DryRun(IndexSet<PodUid>),
    /// Waiting for the record and the nominations to be written.
    Recording,
    /// Taken over from an earlier leader. The claimant, or a workload that has quota beside it, may still
    /// have to be sized or have its volumes read.
    Adopted,
    /// Evicting the victims, and then waiting for them to go.
    Evicting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Started,
    /// The claimant now fits without the remaining victims, or evictions have been turned off.
    Replaced,
    /// The API server will not evict one of its victims.
    Refused,
    Failed,
}

impl Engine {
    pub(super) fn start_plan(
        &mut self,
        claim: &Claim,
        Found { record, nodes_of_pods }: Found,
        now: Timestamp,
    ) {
        let victims: IndexSet<PodUid> =
            record.victims.iter().flatten().map(|uid| (**uid).into()).collect();
        for uid in &victims {
            if let Some(pod) = self.cache.pod(uid) {
                self.send(pod.id.clone(), EffectKind::DryRunEviction);
            }
        }
        self.add_plan(claim.first(), claim.waiter.clone(), record, Phase::DryRun(victims), now);
        self.nominate(claim.first(), nodes_of_pods);
    }

    /// Holds the plan's room and quota, which may take its queues beyond their maxima until the victims have gone.
    pub(super) fn add_plan(
        &mut self,
        first: &PodUid,
        waiter: Waiter,
        record: PreemptionRecord,
        phase: Phase,
        now: Timestamp,
    ) {
        let Some(member) = self.quota.cache.member(first) else { return };
        let queue = member.assignment().queue.clone();
        for (set, PlannedRoom { each, nodes }) in record.room.iter().cloned().enumerate() {
            self.cache.set_hold(
                &UsableBy::Preemptor(waiter.clone(), set),
                Some(Hold { each, nodes, yields: None }),
            );
        }
        if let Waiter::Workload(id) = &waiter {
            self.workloads.mark_changed(id);
        }
        let Victims { lists, has_evicted } = self.plan_evictions(first, &queue, &record, now);
        let plan = Plan {
            waiter,
            queue,
            cost: PlannedRoom::total(&record.room),
            victims: lists,
            record,
            nodes_of_pods: Vec::new(),
            phase,
            since: now,
            checked: None,
            has_evicted,
        };
        self.preemptions.plans.insert(first.clone(), plan);
        self.preemptions.mark_changed(first);
        self.unpark(first);
        self.account(first, now);
        self.recheck_lines_over(first, now);
        self.activate(first);
    }

    /// Nominates the claimant's pods, since the scheduler knows nothing of holds but leaves room for a nominated
    /// pod. Two kinds are left out: those with topology spread, whose nominations it would count as skew, and
    /// those past the gate, which it nominates itself.
    pub(super) fn nominate(&mut self, first: &PodUid, nodes_of_pods: Vec<(PodUid, NodeName)>) {
        for (uid, node) in &nodes_of_pods {
            if self.cache.pod(uid).is_some_and(|pod| pod.is_gated() && !pod.has_topology_spread()) {
                self.activate(uid);
                self.preemptions.nominations.insert(uid.clone(), node.clone());
            }
        }
        if let Some(plan) = self.preemptions.plans.get_mut(first) {
            plan.nodes_of_pods = nodes_of_pods;
        }
    }

    /// Returns whether there was a plan to look at.
    pub(in crate::engine) fn follow_next_plan(&mut self, now: Timestamp) -> bool {
        let Some(first) = self.preemptions.changed.pop() else { return false };
        self.spend(0);
        match self.follow_plan(&first, now) {
            Ok(next) => self.queue.wake_at(next, Timer::Plan(first)),
            Err(end) => self.end_plan(&first, end, now),
        }
        true
    }

    /// Takes the plan one step on. Returns when to look at it again at the latest, or how it has ended.
    fn follow_plan(&mut self, first: &PodUid, now: Timestamp) -> Result<Timestamp, End> {
        let plan = self.preemptions.plans.get(first);
        let plan = plan.filter(|plan| plan.record.until > now).ok_or(End::Failed)?;
        let (until, deadline) = (plan.record.until, later(plan.since, RECORD_TIMEOUT));
        let next = match &plan.phase {
            _ if self.is_evicting_for(first) => return Ok(until),
            Phase::DryRun(untried) if !untried.is_empty() => return Ok(until),
            Phase::DryRun(_) => {
                self.end_holds_of_victims(first, now);
                self.activate(first);
                Phase::Recording
            }
            Phase::Recording if self.correct_preemption_record(first).is_some() => {
                return if now < deadline { Ok(deadline) } else { Err(End::Failed) };
            }
            Phase::Recording => {
                let is_nominated = |(uid, _): &(PodUid, NodeName)| {
                    let unbound = self.cache.pod(uid).and_then(|pod| pod.unbound.as_ref());
                    let both = unbound.zip(self.preemptions.nomination_for(uid));
                    both.is_none_or(|(own, wanted)| own.nominated.as_ref() == Some(wanted))
                };
                if !plan.nodes_of_pods.iter().all(is_nominated)
                    && now < later(plan.since, NOMINATED_WITHIN)
                {
                    return Ok(later(now, POLL_PERIOD));
                }
                Phase::Evicting
            }
            Phase::Adopted if self.claim_of(first, now).is_none() => {
                return if now < deadline { Ok(later(now, POLL_PERIOD)) } else { Err(End::Failed) };
            }
            Phase::Adopted if self.has_untried_restored_grant() => {
                return Ok(later(now, POLL_PERIOD));
            }
            Phase::Adopted => Phase::Evicting,
            Phase::Evicting if self.workloads.is_draining => return Ok(until),
            Phase::Evicting if self.next_victim(first).is_some() => {
                return self.evict_next(first, now).map(|()| until);
            }
            Phase::Evicting => return self.start_claimant(first, now),
        };
        let plan = self.preemptions.plans.get_mut(first).ok_or(End::Failed)?;
        plan.phase = next;
        plan.since = now;
        Ok(now)
    }

    /// The claim, if it is still what the plan was made for.
    fn planned_claim(&self, first: &PodUid, now: Timestamp) -> Result<(Claim, &Plan), End> {
        let both = self.claim_of(first, now).zip(self.preemptions.plans.get(first));
        both.filter(|(claim, plan)| claim.claimant.cost == plan.cost).ok_or(End::Failed)
    }

    /// The cluster may have changed since the last eviction, so the rest are checked again before each.
    fn evict_next(&mut self, first: &PodUid, now: Timestamp) -> Result<(), End> {
        let (claim, plan) = self.planned_claim(first, now)?;
        let (rest, mut leaving) = (self.planned_victims(first), self.leaving(first, now));
        leaving.soon.retain(|uid| !rest.contains(uid));
        let summary = (!plan.has_evicted).then(|| self.summary_of(&plan.record));
        let checked = self
            .check_claimant(&claim, now)
            .and_then(|()| self.candidates_for(&claim, &leaving).within_guarantee());
        let candidates = checked.map_err(|_| End::Failed)?;
        let has_quota = candidates.short_of_quota() == Resources::default();
        self.check_victims(candidates, &rest, &plan.record.short, &SpentBudgets::default(), now)
            .map_err(|_| End::Failed)?;

        let work = 10 * (rest.len() + leaving.soon.len());
        if plan.checked.is_none_or(|at| later(at, CHECK_PERIOD) <= now) {
            let mut overlay = self.overlay_without(first, leaving.soon);
            if has_quota && self.place_claim(&claim, &overlay, None, now).is_some() {
                return Err(End::Replaced);
            }
            for uid in &rest {
                overlay.remove_pod(&self.cache, uid);
            }
            self.place_claim(&claim, &overlay, Some(&plan.record.room), now).ok_or(End::Failed)?;
            self.preemptions.plans.get_mut(first).ok_or(End::Failed)?.checked = Some(now);
            self.spend(2 * claim.sets.len());
        }
        self.counts.work += work as u64;
        if let Some(summary) = summary {
            self.emit(first, PodEvent::Preempting(summary.into()));
        }
        self.send_next_eviction(first, now);
        Ok(())
    }

    /// Whether the plan's nodes have its room free now.
    fn has_planned_room(&self, first: &PodUid, plan: &Plan, now: Timestamp) -> bool {
        let Some(pod) = self.cache.pod(first) else { return false };
        let access = self.preempting(&Overlay::default(), now).hold_access(pod);
        PlannedRoom::by_node(&plan.record.room).into_iter().all(|(node, wanted)| {
            self.cache
                .node_info(node)
                .is_none_or(|info| wanted.short_of(&info.free_for(&access)).is_none())
        })
    }

    /// Whether the claimant will have its nodes and quota once the pods that are leaving have gone.
    fn will_start(&self, claim: &Claim, plan: &Plan, now: Timestamp) -> bool {
        let leaving = self.leaving(claim.first(), now);
        let candidates = self.candidates_for(claim, &leaving);
        // Once pods have been evicted, dropping the plan would only waste that.
        if candidates.short_of_quota() != Resources::default()
            || !plan.has_evicted && candidates.within_guarantee().is_err()
        {
            return false;
        }
        let overlay = self.overlay_without(claim.first(), leaving.soon);
        self.place_claim(claim, &overlay, Some(&plan.record.room), now).is_some()
    }

    /// Called once every victim has been evicted. Ends the plan if the claimant can start, or if this plan
    /// will never let it.
    fn start_claimant(&mut self, first: &PodUid, now: Timestamp) -> Result<Timestamp, End> {
        let plan = self.preemptions.plans.get(first).ok_or(End::Failed)?;
        let next_check = plan.checked.map_or(now, |at| later(at, SEARCH_PERIOD));
        let has_quota = self.quota.cache.tree.is_within_maxima(&plan.queue, &plan.cost);
        self.counts.work +=
            plan.record.room.iter().map(|room| room.nodes.len() as u64).sum::<u64>();
        if now < next_check && !(has_quota && self.has_planned_room(first, plan, now)) {
            return Ok(next_check);
        }
        let (claim, plan) = self.planned_claim(first, now)?;
        let room = Some(&*plan.record.room);
        // Other nodes have to suit it both as they are, and once the other claimants have started.
        let elsewhere = || {
            let beside = self.place_claim(&claim, &self.overlay_without(first, []), None, now)?;
            self.place_claim(&claim, &Overlay::default(), Some(&claim.room_in(&beside)), now)
        };
        let place = || self.place_claim(&claim, &Overlay::default(), room, now).or_else(elsewhere);
        let Some(placement) = has_quota.then(place).flatten() else {
            // The claimant's topology spread may be waiting for released pods to be bound. So a failure here
            // does not end the plan, and only the periodic check does.
            if now >= next_check {
                if !self.will_start(&claim, plan, now) {
                    return Err(End::Failed);
                }
                self.preemptions.plans.get_mut(first).ok_or(End::Failed)?.checked = Some(now);
            }
            self.spend(3 * claim.sets.len());
            return Ok(if now < next_check { next_check } else { later(now, SEARCH_PERIOD) });
        };
        self.spend(claim.sets.len());
        self.end_plan(first, End::Started, now);
        match (&claim.waiter, self.cache.pod(first), placement.pods.first()) {
            (Waiter::Workload(id), ..) => self.admit(id, placement, now),
            (Waiter::Pod(_), Some(pod), Some((_, node))) if pod.is_gated() => {
                self.cache.assume(pod.clone(), node.clone(), Progress::Planned, now)
            }
            _ => {}
        }
        Err(End::Started)
    }

    pub(super) fn end_plan(&mut self, first: &PodUid, end: End, now: Timestamp) {
        let Some(plan) = self.preemptions.plans.swap_remove(first) else { return };
        self.preemptions.changed.swap_remove(first);
        self.preemptions.mark_all_changed();
        self.preemptions.review.wake_at(now);
        self.queue.cancel(&Timer::Plan(first.clone()));
        for set in 0..plan.record.room.len() {
            self.cache.set_hold(&UsableBy::Preemptor(plan.waiter.clone(), set), None);
        }
        for (uid, _) in &plan.nodes_of_pods {
            self.preemptions.nominations.swap_remove(uid);
            self.activate(uid);
        }
        plan.victims.iter().for_each(|together| self.drop_unless_begun(together));
        let outcome = match end {
            End::Started => Some(PlanOutcome::Done),
            End::Refused | End::Failed => Some(PlanOutcome::Failed),
            End::Replaced => None,
        };
        if let Some(outcome) = outcome
            && !plan.victims.is_empty()
        {
            self.preemptions.outcomes.push((plan.queue.clone(), outcome));
        }
        self.back_off_after(first, &plan, end, now);

        let is_gated = self.pods.get(first).is_some_and(|pod| pod.gated().is_some());
        match &plan.waiter {
            _ if end == End::Started || !is_gated => {}
            Waiter::Workload(id) if self.awaits_workload(first) => {
                self.take_back_quota(id, first, now);
                self.workloads.mark_changed(id);
            }
            _ => self.quota.cache.take_back(first),
        }
        self.account(first, now);
        self.note_if_pending(first);
        self.activate(first);
        // A gated pod's record is removed by its release. A pod past the gate needs a write of its own.
        if end == End::Started
            && !is_gated
            && let Some(pod) = self.cache.pod(first)
        {
            self.send(pod.id.clone(), EffectKind::Annotate(vec![(keys::PREEMPTING, None)]));
        }
    }

    /// A claimant that has started backs off too, in case it loses its nodes again.
    fn back_off_after(&mut self, first: &PodUid, plan: &Plan, end: End, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(first) else { return };
        pod.emitted.retain(|reason| *reason != Reason::Preempting);
        match end {
            End::Refused => self.search_no_sooner_than(first, now),
            End::Replaced => self.search_no_sooner_than(first, later(now, CHECK_PERIOD)),
            _ if !plan.has_evicted && plan.phase != Phase::Recording => {
                // A plan with no victims had counted on another plan's, and costs little to make again.
                let pause = if plan.victims.is_empty() { CHECK_PERIOD } else { SEARCH_PERIOD };
                self.search_no_sooner_than(first, later(now, pause));
            }
            End::Started | End::Failed => {
                let failures = plan.record.failures;
                let pause = (FIRST_BACKOFF * (1 << failures.min(5))).min(LONGEST_BACKOFF);
                let record = PreemptionRecord {
                    until: later(now, pause),
                    failures: failures.saturating_add(1),
                    ..PreemptionRecord::default()
                };
                self.back_off_claimant(first, record.until, record);
            }
        }
    }
}

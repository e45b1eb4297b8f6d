//! Evicting a plan's victims, one pod or gang at a time.
//!
//! A gang's first pod goes alone, so that a refusal leaves the gang whole. Once one has gone, the rest follow
//! whatever becomes of the plan.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Preemptions;
use super::plans::{End, Phase, Plan, Victims};
use crate::engine::backoff::later;
use crate::engine::effect::{EffectKind, Outcome};
use crate::engine::queue::Timer;
use crate::engine::{Engine, PodEvent};
use crate::model::{IndexSet, MemberRole, PodRef, PodUid, PreemptionRecord, QueuePath, WorkloadId};

/// How long other pods are tried after an eviction was refused.
const SPARED_FOR: SignedDuration = SignedDuration::from_mins(5);
const RETRY_PERIOD: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone)]
pub struct Eviction {
    pod: PodRef,
    /// The first pod of the plan's claimant.
    claimant: PodUid,
    /// The pods that are evicted together, this one included.
    together: Arc<[PodUid]>,
    gang: Option<Arc<WorkloadId>>,
    event: PodEvent,
    /// The plan's deadline, after which the eviction is not retried.
    until: Timestamp,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Planned,
    /// Sent ahead of the pods that go with it, which wait for the answer.
    Leading,
    /// Retried until the API server accepts it, since it is too late to spare the pod.
    Following,
    Accepted,
}

impl Eviction {
    pub fn is_planned(&self) -> bool {
        self.state == State::Planned
    }

    fn is_under_way(&self) -> bool {
        matches!(self.state, State::Leading | State::Following)
    }
}

impl Preemptions {
    /// Such a gang is not admitted again yet, or its replacements would join members that are about to go.
    pub fn is_evicting_from(&self, gang: &Arc<WorkloadId>) -> bool {
        self.evictions.values().any(|eviction| eviction.gang.as_ref() == Some(gang))
    }

    pub fn victims(&self) -> impl Iterator<Item = &PodUid> {
        self.evictions.keys()
    }

    pub fn is_evicting(&self) -> bool {
        self.evictions.values().any(Eviction::is_under_way)
    }

    pub(super) fn victims_of_plan(
        &self,
        first: &PodUid,
    ) -> impl Iterator<Item = &PodUid> + use<'_> {
        let lists = self.plans.get(first).into_iter().flat_map(|plan| &plan.victims);
        lists.flat_map(|list| &**list)
    }

    /// Returns whether the plan was waiting for this victim's dry run.
    fn end_dry_run(&mut self, first: &PodUid, victim: &PodUid) -> bool {
        match self.plans.get_mut(first) {
            Some(Plan { phase: Phase::DryRun(untried), .. }) => untried.swap_remove(victim),
            _ => false,
        }
    }

    fn evictions_for<'a>(&'a self, first: &'a PodUid) -> impl Iterator<Item = &'a Eviction> {
        self.victims_of_plan(first)
            .filter_map(|uid| self.evictions.get(uid))
            .filter(move |eviction| eviction.claimant == *first)
    }
}

impl Engine {
    /// Notes an eviction for each of the record's victims. Where one has gone already, those that go with it
    /// are evicted at once.
    pub(super) fn plan_evictions(
        &mut self,
        first: &PodUid,
        queue: &QueuePath,
        record: &PreemptionRecord,
        now: Timestamp,
    ) -> Victims {
        let lists: Vec<Arc<[PodUid]>> = record
            .victims
            .iter()
            .map(|list| list.iter().map(|uid| (**uid).into()).collect())
            .collect();
        let mut has_evicted = false;
        for together in &lists {
            let mut has_begun = false;
            for uid in &**together {
                let pod = self.cache.pod(uid).filter(|pod| !pod.is_terminating());
                let Some((pod, member)) = pod.zip(self.quota.cache.member(uid)) else {
                    has_begun = true;
                    continue;
                };
                let event = PodEvent::Preempted {
                    claimant: queue.clone(),
                    own: member.assignment().queue.clone(),
                    short: record.short.join(" and "),
                };
                let is_in_gang = matches!(pod.workload_role(), Some(MemberRole::Gang(_)));
                self.preemptions.evictions.entry(uid.clone()).or_insert(Eviction {
                    pod: pod.id.clone(),
                    claimant: first.clone(),
                    together: together.clone(),
                    gang: pod.workload_id().filter(|_| is_in_gang).cloned(),
                    event,
                    until: record.until,
                    state: State::Planned,
                });
            }
            if has_begun {
                has_evicted = true;
                self.evict_the_rest(together, now);
            }
        }
        Victims { lists, has_evicted }
    }

    /// Ends the hold of each Spark application that the plan takes below its minimum of executors. The hold
    /// would otherwise keep the freed room for their replacements.
    pub(super) fn end_holds_of_victims(&mut self, first: &PodUid, now: Timestamp) {
        let pods =
            self.preemptions.evictions_for(first).filter_map(|one| self.cache.pod(&one.pod.uid));
        let applications: IndexSet<_> = pods.filter_map(|pod| pod.workload_id().cloned()).collect();
        for id in applications {
            let is_staying = |uid: &&PodUid| {
                self.cache.position(uid).is_some() && !self.preemptions.evictions.contains_key(*uid)
            };
            if self.workloads.members(&id).filter(is_staying).count()
                < self.workloads.minimum_executors(&id)
            {
                self.end_hold(&id, now);
                self.workloads.mark_changed(&id);
            }
        }
    }

    pub(super) fn is_evicting_for(&self, first: &PodUid) -> bool {
        self.preemptions.evictions_for(first).any(Eviction::is_under_way)
    }

    pub(super) fn planned_victims<'a>(&'a self, first: &'a PodUid) -> IndexSet<&'a PodUid> {
        self.preemptions
            .evictions_for(first)
            .filter(|one| one.is_planned())
            .map(|one| &one.pod.uid)
            .collect()
    }

    pub(super) fn next_victim(&self, first: &PodUid) -> Option<PodUid> {
        Some(self.preemptions.evictions_for(first).find(|one| one.is_planned())?.pod.uid.clone())
    }

    pub(super) fn send_next_eviction(&mut self, first: &PodUid, now: Timestamp) {
        if let Some(uid) = self.next_victim(first) {
            self.send_eviction(&uid, State::Leading, now);
        }
    }

    fn send_eviction(&mut self, uid: &PodUid, state: State, now: Timestamp) {
        let Some(eviction) = self.preemptions.evictions.get_mut(uid) else { return };
        if eviction.is_planned() {
            self.preemptions.recent.push_back(now);
        }
        eviction.state = state;
        let (pod, kind) = (eviction.pod.clone(), EffectKind::Evict(eviction.event.clone()));
        self.send(pod, kind);
    }

    fn evict_the_rest(&mut self, together: &[PodUid], now: Timestamp) {
        for uid in together {
            if self.preemptions.evictions.get(uid).is_some_and(Eviction::is_planned) {
                self.send_eviction(uid, State::Following, now);
            }
        }
    }

    /// The eviction may have been accepted, so those that go with it have to follow.
    fn take_as_begun(&mut self, eviction: &Eviction, now: Timestamp) {
        if let Some(plan) = self.preemptions.plans.get_mut(&eviction.claimant) {
            plan.has_evicted = true;
        }
        self.evict_the_rest(&eviction.together, now);
    }

    pub(in crate::engine) fn retry_eviction(&mut self, uid: &PodUid, now: Timestamp) {
        match self.preemptions.evictions.get(uid).filter(|one| one.state == State::Following) {
            Some(eviction) if eviction.until > now => {
                self.send_eviction(uid, State::Following, now)
            }
            Some(_) => _ = self.forget_eviction(uid),
            None => {}
        }
    }

    pub(in crate::engine) fn dry_run_answered_for_plan(
        &mut self,
        victim: &PodRef,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let Some(eviction) = self.preemptions.evictions.get(&victim.uid) else { return };
        let first = &eviction.claimant.clone();
        if !self.preemptions.end_dry_run(first, &victim.uid) {
            return;
        }
        self.preemptions.mark_changed(first);
        if let Outcome::Refused(_) | Outcome::Unknown(_) = outcome {
            self.spare(victim, first, now);
        }
    }

    pub(in crate::engine) fn preemption_answered(
        &mut self,
        uid: &PodUid,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let eviction = self.preemptions.evictions.get_mut(uid).filter(|one| one.is_under_way());
        let Some(eviction) = eviction else { return };
        let is_alone = eviction.together.len() == 1;
        let state = match (outcome, eviction.state) {
            (Outcome::Ok(_), _) => State::Accepted,
            (Outcome::Refused(_), State::Leading) => State::Planned,
            (Outcome::Unknown(_), _) if is_alone => State::Planned,
            // After a conflict the watch mostly shows that the pod has gone, but not always.
            _ => State::Following,
        };
        eviction.state = state;
        let eviction = eviction.clone();
        self.preemptions.mark_changed(&eviction.claimant);
        if state == State::Planned {
            self.spare(&eviction.pod, &eviction.claimant, now);
        } else {
            self.take_as_begun(&eviction, now);
        }
        if state == State::Following {
            self.queue.wake_at(later(now, RETRY_PERIOD), Timer::Eviction(uid.clone()));
        }
        if !self.preemptions.has_plan(&eviction.claimant) {
            self.drop_unless_begun(&eviction.together);
        }
    }

    /// Ends the plan, and leaves this victim out of the claimant's next searches.
    fn spare(&mut self, victim: &PodRef, first: &PodUid, now: Timestamp) {
        self.refusals.of_pod(victim, SPARED_FOR, now);
        self.refusals.of_namespace(&victim.namespace, false, later(now, SPARED_FOR));
        self.end_plan(first, End::Refused, now);
    }

    pub(super) fn victim_has_left(&mut self, uid: &PodUid, now: Timestamp) {
        if let Some(eviction) = self.forget_eviction(uid).filter(|one| one.state == State::Leading)
        {
            self.take_as_begun(&eviction, now);
        }
    }

    /// Forgets the planned evictions of pods that go together, once their plan has ended. If one is under
    /// way, the rest may still have to follow it.
    pub(super) fn drop_unless_begun(&mut self, together: &[PodUid]) {
        let mut evictions = together.iter().filter_map(|uid| self.preemptions.evictions.get(uid));
        if evictions.any(Eviction::is_under_way) {
            return;
        }
        for uid in together {
            if self.preemptions.evictions.get(uid).is_some_and(Eviction::is_planned) {
                self.forget_eviction(uid);
            }
        }
    }

    pub(super) fn forget_eviction(&mut self, uid: &PodUid) -> Option<Eviction> {
        let eviction = self.preemptions.evictions.swap_remove(uid)?;
        self.queue.cancel(&Timer::Eviction(uid.clone()));
        self.preemptions.mark_changed(&eviction.claimant);
        self.preemptions.end_dry_run(&eviction.claimant, uid);
        if let Some(gang) = &eviction.gang {
            self.workloads.mark_changed(gang);
        }
        Some(eviction)
    }
}

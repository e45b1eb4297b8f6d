//! Evicting a plan's victims, one pod or gang at a time.
//!
//! A gang's first pod goes alone, so that a refusal leaves the gang whole. Once one has gone, the rest follow
//! whatever becomes of the plan.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Preemptions;
use super::plans::{End, Phase, Plan};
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
    together: Arc<[PodUid]>,
    gang: Option<Arc<WorkloadId>>,
    event: PodEvent,
    until: Timestamp,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Planned,
    /// It has been sent, ahead of those that go with it.
    Leading,
    /// It is sent until the API server accepts it.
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
    /// Replacements would otherwise join the members that are about to go.
    pub fn is_evicting_from(&self, gang: &Arc<WorkloadId>) -> bool {
        self.evictions.values().any(|eviction| eviction.gang.as_ref() == Some(gang))
    }

    pub fn victims(&self) -> impl Iterator<Item = &PodUid> {
        self.evictions.keys()
    }

    pub fn is_evicting(&self) -> bool {
        self.evictions.values().any(Eviction::is_under_way)
    }

    fn evictions_for<'a>(&'a self, first: &'a PodUid) -> impl Iterator<Item = &'a Eviction> {
        let victims = self
            .plans
            .get(first)
            .into_iter()
            .flat_map(|plan| &plan.victims)
            .flat_map(|list| &**list);
        victims
            .filter_map(|uid| self.evictions.get(uid))
            .filter(move |eviction| eviction.claimant == *first)
    }
}

impl Engine {
    /// Returns the victims, and whether any has gone already, as those of an earlier leader's plan may have.
    pub(super) fn plan_evictions(
        &mut self,
        first: &PodUid,
        (queue, record): (&QueuePath, &PreemptionRecord),
        now: Timestamp,
    ) -> (Vec<Arc<[PodUid]>>, bool) {
        let lists =
            record.victims.iter().map(|list| list.iter().map(|uid| (**uid).into()).collect());
        let (lists, mut has_evicted): (Vec<Arc<[PodUid]>>, _) = (lists.collect(), false);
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
        (lists, has_evicted)
    }

    /// An application that falls below its minimum would hold the same room again for its replacements.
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

    fn send_eviction(&mut self, uid: &PodUid, state: State, now: Timestamp) -> Option<()> {
        let eviction = self.preemptions.evictions.get_mut(uid)?;
        if std::mem::replace(&mut eviction.state, state) == State::Planned {
            self.preemptions.recent.push_back(now);
        }
        let (pod, kind) = (eviction.pod.clone(), EffectKind::Evict(eviction.event.clone()));
        self.send(pod, kind);
        Some(())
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
                _ = self.send_eviction(uid, State::Following, now)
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
    ) -> Option<()> {
        let first = &self.preemptions.evictions.get(&victim.uid)?.claimant.clone();
        let Phase::DryRun(untried) = &mut self.preemptions.plans.get_mut(first)?.phase else {
            return None;
        };
        untried.swap_remove(&victim.uid).then_some(())?;
        self.preemptions.mark_changed(first);
        if let Outcome::Refused(_) | Outcome::Unknown(_) = outcome {
            self.spare(victim, first, now);
        }
        Some(())
    }

    pub(in crate::engine) fn preemption_answered(
        &mut self,
        uid: &PodUid,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Option<()> {
        let eviction =
            self.preemptions.evictions.get(uid).filter(|one| one.is_under_way())?.clone();
        self.preemptions.mark_changed(&eviction.claimant);
        let is_alone = eviction.together.len() == 1;
        let state = match (outcome, eviction.state) {
            (Outcome::Ok(_), _) => State::Accepted,
            (Outcome::Refused(_), State::Leading) => State::Planned,
            (Outcome::Unknown(_), _) if is_alone => State::Planned,
            // After a conflict the watch mostly shows that the pod has gone, but not always.
            _ => State::Following,
        };
        self.preemptions.evictions.get_mut(uid)?.state = state;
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
        Some(())
    }

    /// Has the claimant planned again without this victim.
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

    /// For pods whose plan has ended.
    pub(super) fn drop_unless_begun(&mut self, together: &[PodUid]) {
        let of = |uid| self.preemptions.evictions.get(uid);
        let has_begun = together.iter().filter_map(of).any(Eviction::is_under_way);
        for uid in together.iter().filter(|_| !has_begun) {
            if self.preemptions.evictions.get(uid).is_some_and(Eviction::is_planned) {
                self.forget_eviction(uid);
            }
        }
    }

    pub(super) fn forget_eviction(&mut self, uid: &PodUid) -> Option<Eviction> {
        let eviction = self.preemptions.evictions.swap_remove(uid)?;
        self.queue.cancel(&Timer::Eviction(uid.clone()));
        self.preemptions.mark_changed(&eviction.claimant);
        if let Some(Plan { phase: Phase::DryRun(untried), .. }) =
            self.preemptions.plans.get_mut(&eviction.claimant)
        {
            untried.swap_remove(uid);
        }
        if let Some(gang) = &eviction.gang {
            self.workloads.mark_changed(gang);
        }
        Some(eviction)
    }
}

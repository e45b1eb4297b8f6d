//! Which claimant gets the next search for victims, and when.

use jiff::{SignedDuration, Timestamp};

use super::claim::Claim;
use super::search::Searching;
use super::{RATE_WINDOW, SEARCH_PERIOD};
use crate::engine::backoff::later;
use crate::engine::{Engine, PodEvent};
use crate::model::{IndexMap, PodUid, PreemptionRecord, QueuePath};
use crate::preemption::Obstacles;

const REVIEW_PERIOD: SignedDuration = SignedDuration::from_secs(1);
/// How many claimants one step looks at, if none of them is worth a search.
const CLAIMANTS_PER_STEP: usize = 16;
/// Plans are limited because every one is looked at again whenever a pod is deleted.
const MOST_PLANS_OF_QUEUE: usize = 128;

#[derive(Clone, Default)]
pub struct Review {
    /// Whether the engine has done any work since the `last` review.
    has_changed: bool,
    last: Timestamp,
    due: Option<Timestamp>,
    /// No search begins before this.
    pub paused_until: Timestamp,
    /// When each queue last had a search. The longest ago goes first, so one queue's claimants stop no other's.
    turns: IndexMap<QueuePath, Timestamp>,
}

impl Review {
    pub fn wake_at(&mut self, time: Timestamp) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    fn after_change(&self) -> Option<Timestamp> {
        self.has_changed.then(|| later(self.last, REVIEW_PERIOD))
    }

    fn next(&self) -> Option<Timestamp> {
        Some(self.due.into_iter().chain(self.after_change()).min()?.max(self.paused_until))
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.turns.retain(|_, at| now.duration_since(*at) < SignedDuration::from_hours(1));
    }
}

impl Engine {
    /// When [`Engine::look_for_plans`] has more to do.
    pub(in crate::engine) fn next_look_for_plans(&self, now: Timestamp) -> Option<Timestamp> {
        self.policy.preemption().filter(|_| self.is_leader)?;
        match &self.preemptions.search {
            Some(search) => (!search.is_being_solved()).then_some(now),
            None => Some(self.preemptions.review.next()?.max(now)),
        }
    }

    #[cfg(test)]
    pub fn next_review_of_claimants(&self) -> Option<Timestamp> {
        let review = &self.preemptions.review;
        let is_only_paused = review.due.is_some_and(|due| due <= review.paused_until);
        review.next().filter(|_| {
            self.policy.evicts_between_queues() && (review.has_changed || is_only_paused)
        })
    }

    /// Does one bounded piece of work. It is not counted with the rest of a step, so that an audit moves no
    /// other decision.
    pub(in crate::engine) fn look_for_plans(&mut self, has_changed: bool, now: Timestamp) {
        if self.policy.preemption().is_none() {
            return;
        }
        self.preemptions.review.has_changed |= has_changed;
        if !self.has_current_holds() || self.next_look_for_plans(now).is_none_or(|due| due > now) {
            return;
        }
        match self.preemptions.search.take() {
            Some(search) => self.go_on_searching(search, now),
            None => self.review_claimants(now),
        }
    }

    fn review_claimants(&mut self, now: Timestamp) {
        let review = &mut self.preemptions.review;
        review.has_changed = false;
        review.last = now;
        review.due = None;
        self.wake_pods_that_need_not_stay();
        if let Some(until) = self.rate_limited_until(now) {
            return self.preemptions.review.wake_at(until);
        }
        let (due, next) = self.claimants(now);
        self.preemptions.review.due = next;
        if due.len() > CLAIMANTS_PER_STEP {
            self.preemptions.review.wake_at(now);
        }
        for (queue, first) in due.into_iter().take(CLAIMANTS_PER_STEP) {
            if let Some(search) = self.begin_search(&first, now) {
                self.preemptions.review.turns.insert(queue, now);
                self.preemptions.search = Some(search);
                return self.preemptions.review.wake_at(now);
            }
        }
    }

    fn wake_pods_that_need_not_stay(&mut self) {
        let free = self.parked.firsts().filter(|first| {
            let pod = self.cache.pod(first.order.uid());
            first.stays_for_preemption
                && !pod.is_some_and(|pod| self.stays_for_preemption(pod, first.has_usable_node))
        });
        let free = free.map(|first| (first.class.clone(), first.order.clone())).collect();
        self.search_again(free);
    }

    /// When `evictionsPerMinute` allows another search, if it does not now. Planned evictions count too, or
    /// plans could start faster than they evict.
    fn rate_limited_until(&self, now: Timestamp) -> Option<Timestamp> {
        let (limit, state) = (self.policy.preemption()?.evictions_per_minute, &self.preemptions);
        let older = state.recent.partition_point(|sent| later(*sent, RATE_WINDOW) <= now);
        let planned = state.evictions.values().filter(|eviction| eviction.is_planned()).count();
        let oldest = state.recent.get(older).copied().unwrap_or(now);
        (state.recent.len() - older + planned >= limit).then(|| later(oldest, RATE_WINDOW))
    }

    pub(super) fn earliest_plan(&self, claim: &Claim, now: Timestamp) -> Timestamp {
        let backoff = self.preemptions.backoff_of(claim.first()).map(|record| record.until);
        let others = backoff.into_iter().chain(self.rate_limited_until(now));
        others.fold(self.may_preempt_from(claim), Timestamp::max)
    }

    /// The claimants that are due for a search, in their turns, and when the next of the others will be.
    fn claimants(&self, now: Timestamp) -> (Vec<(QueuePath, PodUid)>, Option<Timestamp>) {
        let (state, quotas) = (&self.preemptions, &self.quota.cache);
        let mut plans = IndexMap::<_, usize>::default();
        for plan in state.plans.values() {
            *plans.entry(&plan.queue).or_default() += 1;
        }
        let classes =
            self.parked.firsts().filter(|first| !first.full.is_empty()).map(|first| first.order);
        let firsts = classes
            .chain(quotas.firsts_short_of_quota())
            .chain(self.workloads.possible_claimants());
        let (mut due, mut next) = (Vec::new(), None);
        for order in firsts.filter(|order| !state.has_plan(order.uid())) {
            let Some(member) = quotas.member(order.uid()) else { continue };
            let queue = &member.assignment().queue;
            if !quotas.tree.is_owed_some(queue, &member.cost)
                || plans.get(queue) >= Some(&MOST_PLANS_OF_QUEUE)
            {
                continue;
            }
            let attempts = state.attempts.get(order.uid());
            // Within a queue, those whose searches have failed go last, or they could use up all its turns.
            let turn =
                (state.review.turns.get(queue), attempts.and_then(|attempts| attempts.given_up));
            match attempts.map(|attempts| attempts.next_search).filter(|at| *at > now) {
                Some(at) => next = next.into_iter().chain([at]).min(),
                None => due.push((turn, order, queue)),
            }
        }
        due.sort_unstable();
        due.dedup();
        let due = due.into_iter().map(|(_, order, queue)| (queue.clone(), order.uid().clone()));
        (due.collect(), next)
    }

    fn begin_search(&mut self, first: &PodUid, now: Timestamp) -> Option<Searching> {
        let claim = self.claim_of(first, now).filter(|claim| {
            self.quota.cache.tree.has_borrower_from(&claim.claimant.queue, &claim.claimant.cost)
        });
        let from =
            claim.as_ref().map_or(later(now, SEARCH_PERIOD), |claim| self.may_preempt_from(claim));
        let Some(claim) = claim.filter(|_| from <= now) else {
            self.search_no_sooner_than(first, from);
            return None;
        };
        if self.policy.evicts_between_queues() {
            claim.request.pods.iter().for_each(|uid| self.index_selectors_of(uid));
        }
        match self.new_search(claim, now) {
            Ok(search) => Some(search),
            Err(obstacle) => {
                self.give_up_search(first, obstacle.into(), now);
                None
            }
        }
    }

    pub(super) fn give_up_search(&mut self, first: &PodUid, obstacles: Obstacles, now: Timestamp) {
        self.emit(first, PodEvent::CannotPreempt(obstacles));
        self.search_no_sooner_than(first, later(now, SEARCH_PERIOD));
        if let Some(attempts) = self.preemptions.attempts.get_mut(first) {
            attempts.given_up = Some(now);
        }
    }

    pub(super) fn back_off_claimant(
        &mut self,
        first: &PodUid,
        until: Timestamp,
        record: PreemptionRecord,
    ) {
        self.search_no_sooner_than(first, until);
        if let Some(attempts) = self.preemptions.attempts.get_mut(first) {
            attempts.backoff = Some(record);
        }
    }

    pub(super) fn search_no_sooner_than(&mut self, first: &PodUid, time: Timestamp) {
        if self.pods.contains_key(first) {
            self.preemptions.attempts.entry(first.clone()).or_default().next_search = time;
            self.preemptions.review.wake_at(time);
        }
    }
}

//! One claimant's search, in pieces that each hold the engine only briefly.
//!
//! Its nodes and candidates are copied, the copy is solved elsewhere, and each proposal is then checked
//! against the cluster as it has become.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::SEARCH_PERIOD;
use super::claim::Claim;
use super::summary::{PlanOutcome, Preemption};
use super::victims::{Screening, are_siblings};
use crate::engine::backoff::later;
use crate::engine::disruptions::SpentBudgets;
use crate::engine::effect::{Effect, EffectKind, Outcome, Reply};
use crate::engine::{Engine, PodEvent};
use crate::model::{
    IndexSet, NodeName, PlannedRoom, Pod, PodUid, PreemptionRecord, QueuePath, Resources,
};
use crate::place::Placer;
use crate::preemption::{Nodes, Obstacle, Obstacles, PodsToPlace, Proposals, Search};
use crate::workload::domains::{Rung, Rungs};

const PODS_PER_STEP: usize = 4096;
/// The pause after a search that starts no plan, for each pod that it looked at. So such searches take about
/// a tenth of a core at most.
const PAUSE_PER_POD: SignedDuration = SignedDuration::from_micros(5);
/// Keeps the record well inside the 256 KiB that a pod's annotations may take.
const MOST_VICTIMS: usize = 2000;
/// How long a plan may take beyond its victims' grace periods.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone)]
pub struct Searching {
    claim: Claim,
    /// How many pods it has looked at.
    seen: usize,
    stage: Stage,
}

#[derive(Clone)]
enum Stage {
    Copying(PartialCopy),
    Solving,
    Checking(Proposals),
}

/// A search that does not have all its nodes and candidates yet.
#[derive(Clone)]
struct PartialCopy {
    search: Box<Search>,
    spent: SpentBudgets,
}

/// A proposal that has passed every check, and can become a plan.
pub struct Found {
    pub record: PreemptionRecord,
    pub nodes_of_pods: Vec<(PodUid, NodeName)>,
}

impl Searching {
    pub fn is_being_solved(&self) -> bool {
        matches!(self.stage, Stage::Solving)
    }
}

impl Engine {
    pub(super) fn new_search(&self, claim: Claim, now: Timestamp) -> Result<Searching, Obstacle> {
        let copy = self.begin_copy(&claim, now)?;
        Ok(Searching { claim, seen: 0, stage: Stage::Copying(copy) })
    }

    fn begin_copy(&self, claim: &Claim, now: Timestamp) -> Result<PartialCopy, Obstacle> {
        self.check_claimant(claim, now)?;
        let search = Search {
            candidates: self
                .candidates_for(claim, &self.leaving(claim.first(), now))
                .within_guarantee()?,
            nodes: Nodes::default(),
            capacity: self.cache.capacity().clone(),
            obstacles: Obstacles::default(),
        };
        Ok(PartialCopy { search: search.into(), spent: self.spent_budgets() })
    }

    pub(super) fn go_on_searching(&mut self, mut searching: Searching, now: Timestamp) {
        let first = searching.claim.first().clone();
        let Some(pod) = self.pods.get(&first).map(|pod| pod.id.clone()) else { return };
        let pause = later(now, PAUSE_PER_POD * i32::try_from(searching.seen).unwrap_or(i32::MAX));
        match std::mem::replace(&mut searching.stage, Stage::Solving) {
            Stage::Copying(mut copy) => {
                if self.copy_more(&searching.claim, &mut copy, &mut searching.seen, now) {
                    searching.stage = Stage::Copying(copy);
                } else {
                    let kind = EffectKind::FindVictims(Arc::from(copy.search));
                    self.lanes.start_now(Effect { pod, kind }, now);
                }
            }
            Stage::Solving => {}
            Stage::Checking(mut proposals) => {
                let Some(claim) = self.claim_of(&first, now) else { return };
                let Some(victims) = proposals.victims.pop() else {
                    self.preemptions.review.paused_until = pause;
                    return self.give_up_search(&first, proposals.obstacles, now);
                };
                match self.check_proposal(&claim, &victims, now) {
                    Ok(found) if self.policy.evicts_between_queues() => {
                        return self.start_plan(&claim, found, now);
                    }
                    Ok(found) => {
                        self.preemptions.review.paused_until = pause;
                        return self.report_audit(&claim, &found.record, now);
                    }
                    Err(obstacle) => proposals.obstacles.0.extend(obstacle),
                }
                searching.stage = Stage::Checking(proposals);
            }
        }
        self.preemptions.search = Some(searching);
    }

    pub(in crate::engine) fn search_solved(&mut self, outcome: Outcome) {
        if let Some(searching) =
            self.preemptions.search.as_mut().filter(|search| search.is_being_solved())
        {
            searching.stage = Stage::Checking(match outcome {
                Outcome::Ok(Reply::Victims(proposals)) => proposals,
                _ => Proposals::default(),
            });
        }
    }

    fn report_audit(&mut self, claim: &Claim, record: &PreemptionRecord, now: Timestamp) {
        if record.victims.is_empty() {
            return self.search_no_sooner_than(claim.first(), later(now, SEARCH_PERIOD));
        }
        self.emit(claim.first(), PodEvent::WouldPreempt(self.summary_of(record).into()));
        self.preemptions.outcomes.push((claim.claimant.queue.clone(), PlanOutcome::Audited));
        self.search_no_sooner_than(claim.first(), Timestamp::MAX);
    }

    /// Copies the nodes of one more pod set, or else some more pods. Returns false once nothing is left.
    fn copy_more(
        &self,
        claim: &Claim,
        PartialCopy { search, spent }: &mut PartialCopy,
        seen: &mut usize,
        now: Timestamp,
    ) -> bool {
        if search.nodes.set_count() < claim.sets.len() {
            return self.copy_nodes(claim, &mut search.nodes, now);
        }
        let (mut screening, mut last) = (Screening::new(self, spent, now), None);
        for (count, pod) in self.cache.pods_from(*seen).enumerate() {
            if count + screening.matches / 8 >= PODS_PER_STEP {
                return true;
            }
            *seen += 1;
            // Taking a sibling's queue saves a lookup. The proposal is later checked with each victim's own.
            last = last
                .filter(|&(sibling, _)| are_siblings(sibling, pod))
                .or_else(|| Some((pod, &self.quota.cache.member(&pod.id.uid)?.assignment().queue)));
            if let Some((_, queue)) = last {
                self.copy_pod(claim, pod, queue, search, &mut screening);
            }
        }
        false
    }

    /// Copies the nodes that the claim's next pod set could use. Returns whether it did.
    fn copy_nodes(&self, claim: &Claim, nodes: &mut Nodes, now: Timestamp) -> bool {
        let set = &claim.sets[nodes.set_count()];
        let overlay = self.overlay_without(claim.first(), self.leaving(claim.first(), now).soon);
        let snapshot = self.preempting(&overlay, now);
        let Some(placer) = Placer::new(snapshot, &set.template) else { return false };
        let rungs = Rungs::of(&claim.request, snapshot);
        let Some(widest) = rungs.open.last() else { return false };
        let usable = placer.nodes_lacking_only_room().filter_map(|(node, info)| {
            let domain = match widest {
                Rung::Anywhere => None,
                Rung::Only(domain) if node.is_in(Some(domain)) => None,
                Rung::Only(_) => return None,
                Rung::AnyOne(key) => Some(node.label(key)?.clone()),
            };
            Some((&node.name, domain, info.free_for(&placer.access)))
        });
        let mut usable: Vec<_> = usable.collect();
        usable.sort_unstable_by_key(|(name, ..)| *name);
        let max_per_node = placer.max_per_node().map_or(u32::MAX, u32::from);
        let each = Resources::clone(&set.template.requests);
        nodes.add_set(PodsToPlace { each, count: set.count, max_per_node }, usable.into_iter());
        true
    }

    fn copy_pod<'a>(
        &'a self,
        claim: &Claim,
        pod: &'a Pod,
        queue: &'a QueuePath,
        search: &mut Search,
        screening: &mut Screening<'a>,
    ) {
        let Some(name) = &pod.node else { return };
        let (uid, node) = (&pod.id.uid, search.nodes.index_of(name));
        let is_in_the_way = node.is_some() || search.candidates.frees_quota(queue);
        let is_leaving = pod.is_terminating() || self.preemptions.evictions.contains_key(uid);
        // A workload's pod is a candidate anywhere, since it may have to go with one that is in the way.
        if (is_in_the_way || pod.workload.is_some())
            && !is_leaving
            && *queue != claim.claimant.queue
        {
            let added = screening.add(&mut search.candidates, pod, queue, node);
            if is_in_the_way && let Err(obstacle) = added {
                search.obstacles.0.insert(obstacle);
            }
        }
    }

    /// Checks the victims against the cluster as it is now. The error is `None` where no rule is to blame:
    /// a victim is already leaving, or the claimant would still have no nodes.
    fn check_proposal(
        &self,
        claim: &Claim,
        lists: &[Vec<PodUid>],
        now: Timestamp,
    ) -> Result<Found, Option<Obstacle>> {
        let leaving = self.leaving(claim.first(), now);
        let victims: IndexSet<_> = lists.iter().flatten().collect();
        if victims.len() > MOST_VICTIMS {
            return Err(Some(Obstacle::TooManyVictims(MOST_VICTIMS)));
        }
        if victims
            .iter()
            .any(|uid| self.preemptions.evictions.contains_key(*uid) || leaving.soon.contains(uid))
        {
            return Err(None);
        }
        self.check_claimant(claim, now)?;
        let candidates = self.candidates_for(claim, &leaving).within_guarantee()?;
        let before = self.overlay_without(claim.first(), leaving.soon);
        let mut after = before.clone();
        for uid in &victims {
            after.remove_pod(&self.cache, uid);
        }
        let placement = self.place_claim(claim, &after, None, now).ok_or(None)?;

        let (room, mut short) = (claim.room_in(&placement), candidates.short_of_quota());
        let access =
            self.preempting(&before, now).hold_access(self.cache.pod(claim.first()).ok_or(None)?);
        for (node, wanted) in PlannedRoom::by_node(&room) {
            let info = before.node(self.cache.node_info(node).ok_or(None)?);
            short.raise_to(&wanted.lacking_in(&info.free_for(&access)));
        }
        let short: Vec<_> = short.iter().map(|(name, _)| name.into()).collect();
        self.check_victims(candidates, &victims, &short, &self.spent_budgets(), now)?;

        let mut lists: Vec<Vec<&Pod>> = lists
            .iter()
            .map(|list| list.iter().filter_map(|uid| self.cache.pod(uid)).collect())
            .collect();
        // Pods under a PodDisruptionBudget go first: they are likeliest to be refused, and an early refusal
        // wastes the fewest evictions.
        lists.sort_by_key(|pods| {
            pods.iter().all(|pod| self.cache.disruptions.budgets_over(pod).next().is_none())
        });
        let graces = lists
            .iter()
            .flatten()
            .filter_map(|pod| Some(pod.queue_info.as_ref()?.disruption.grace_seconds));
        let longest_grace = SignedDuration::from_secs(graces.max().unwrap_or(0).into());
        let record = PreemptionRecord {
            room,
            victims: lists
                .iter()
                .map(|pods| pods.iter().map(|pod| pod.id.whole_uid()).collect())
                .collect(),
            short,
            until: later(now, longest_grace + TIME_TO_START),
            failures: self.preemptions.failures_of(claim.first()),
        };
        Ok(Found { record, nodes_of_pods: placement.pods })
    }

    /// The plan that the pod has, or would have once it has waited. `None` if its queue is owed nothing.
    pub fn preemption_for(&self, first: &PodUid, now: Timestamp) -> Option<Preemption> {
        self.policy.preemption()?;
        if let Some(plan) = self.preemptions.plans.get(first) {
            return Some(Preemption::UnderWay(self.summary_of(&plan.record)));
        }
        let claim = self.claim_of(first, now)?;
        if !self.quota.cache.tree.is_owed_some(&claim.claimant.queue, &claim.claimant.cost) {
            return None;
        }
        let mut copy = match self.begin_copy(&claim, now) {
            Ok(copy) => copy,
            Err(obstacle) => return Some(Preemption::Impossible(obstacle.into())),
        };
        let mut seen = 0;
        while self.copy_more(&claim, &mut copy, &mut seen, now) {}
        let Proposals { victims, mut obstacles } = copy.search.solve();
        for victims in victims.iter().rev() {
            match self.check_proposal(&claim, victims, now) {
                Ok(found) => {
                    let summary = self.summary_of(&found.record);
                    return Some(Preemption::Possible(summary, self.earliest_plan(&claim, now)));
                }
                Err(obstacle) => obstacles.0.extend(obstacle),
            }
        }
        Some(Preemption::Impossible(obstacles))
    }
}

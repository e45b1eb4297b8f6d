//! One claimant's search, in pieces that each hold the engine only briefly.
//!
//! Its nodes and candidates are copied, the copy is solved elsewhere, and each proposal is then checked
//! against the cluster as it has become.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::claim::Claim;
use super::summary::{PlanOutcome, Preemption};
use super::victims::{Screening, are_siblings};
use crate::engine::backoff::later;
use crate::engine::disruptions::SpentBudgets;
use crate::engine::effect::{Effect, EffectKind, Outcome, Reply};
use crate::engine::{Engine, PodEvent};
use crate::model::{IndexSet, NodeName, PlannedRoom, Pod, PodUid, PreemptionRecord, QueuePath};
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
    Copying(Box<Search>, SpentBudgets),
    Solving,
    Checking(Proposals),
}

/// A plan that nothing has been done about.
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
        self.check_claimant(&claim, now)?;
        let search = Search {
            candidates: self.candidates_for(&claim, &self.leaving(claim.first(), now))?,
            nodes: Nodes::default(),
            capacity: self.cache.capacity().clone(),
            obstacles: Obstacles::default(),
        };
        Ok(Searching { claim, seen: 0, stage: Stage::Copying(search.into(), self.spent_budgets()) })
    }

    pub(super) fn go_on_searching(&mut self, mut searching: Searching, now: Timestamp) {
        let first = searching.claim.first().clone();
        let Some(pod) = self.pods.get(&first).map(|pod| pod.id.clone()) else { return };
        let pause = later(now, PAUSE_PER_POD * i32::try_from(searching.seen).unwrap_or(i32::MAX));
        match std::mem::replace(&mut searching.stage, Stage::Solving) {
            Stage::Copying(mut search, spent) => {
                if self.copy_more(&searching.claim, (&mut search, &spent), &mut searching.seen, now)
                {
                    searching.stage = Stage::Copying(search, spent);
                } else {
                    self.lanes.start_now(
                        Effect { pod, kind: EffectKind::FindVictims(Arc::from(search)) },
                        now,
                    );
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
            return self.search_no_sooner_than(claim.first(), later(now, super::SEARCH_PERIOD));
        }
        self.emit(claim.first(), PodEvent::WouldPreempt(self.summary_of(record).into()));
        self.preemptions.outcomes.push((claim.claimant.queue.clone(), PlanOutcome::Audited));
        self.search_no_sooner_than(claim.first(), Timestamp::MAX);
    }

    /// Copies the nodes of one more pod set, or else some more pods. Returns false once nothing is left.
    fn copy_more(
        &self,
        claim: &Claim,
        (search, spent): (&mut Search, &SpentBudgets),
        seen: &mut usize,
        now: Timestamp,
    ) -> bool {
        if search.nodes.sets() < claim.sets.len() {
            return self.copy_nodes(claim, &mut search.nodes, now).is_some();
        }
        let (mut screening, mut last) = (Screening::new(self, spent, now), None);
        for (count, pod) in self.cache.pods_from(*seen).enumerate() {
            if count + screening.matches / 8 >= PODS_PER_STEP {
                return true;
            }
            *seen += 1;
            // A proposal is checked against each victim's own queue, so a sibling's will do here.
            last = last
                .filter(|&(sibling, _)| are_siblings(sibling, pod))
                .or_else(|| Some((pod, &self.quota.cache.member(&pod.id.uid)?.assignment().queue)));
            if let Some((_, queue)) = last {
                self.copy_pod(claim, (pod, queue), search, &mut screening);
            }
        }
        false
    }

    fn copy_nodes(&self, claim: &Claim, nodes: &mut Nodes, now: Timestamp) -> Option<()> {
        let (set, overlay) = (
            claim.sets.get(nodes.sets())?,
            self.without(claim.first(), self.leaving(claim.first(), now).soon),
        );
        let snapshot = self.preempting(&overlay, now);
        let (placer, rungs) =
            (Placer::new(snapshot, &set.template)?, Rungs::of(&claim.request, snapshot));
        let widest = rungs.open.last()?;
        let usable = placer.nodes_lacking_only_room().filter_map(|(node, info)| {
            let domain = match widest {
                Rung::Anywhere => None,
                Rung::Only(domain) => node.is_in(Some(domain)).then_some(None)?,
                Rung::AnyOne(key) => Some(node.label(key)?.clone()),
            };
            Some((&node.name, domain, info.free_for(&placer.access)))
        });
        let max_per_node = placer.max_per_node().map_or(u32::MAX, u32::from);
        nodes.add_set(
            PodsToPlace { each: set.template.requests.times(1), count: set.count, max_per_node },
            usable,
        );
        Some(())
    }

    fn copy_pod<'a>(
        &'a self,
        claim: &Claim,
        (pod, queue): (&'a Pod, &'a QueuePath),
        search: &mut Search,
        screening: &mut Screening<'a>,
    ) -> Option<()> {
        let (uid, node) = (&pod.id.uid, search.nodes.place_of(pod.node.as_ref()?));
        let is_in_the_way = node.is_some() || search.candidates.frees_quota(queue);
        let is_leaving = pod.is_terminating() || self.preemptions.evictions.contains_key(uid);
        // Any other may still have to go with one that is in the way.
        if (is_in_the_way || pod.workload.is_some())
            && !is_leaving
            && *queue != claim.claimant.queue
        {
            let added = screening.add(&mut search.candidates, (pod, queue), node);
            search.obstacles.0.extend(added.err().filter(|_| is_in_the_way));
        }
        Some(())
    }

    /// The error is `None` if the claimant would have no nodes.
    fn check_proposal(
        &self,
        claim: &Claim,
        lists: &[Vec<PodUid>],
        now: Timestamp,
    ) -> Result<Found, Option<Obstacle>> {
        let (leaving, victims): (_, IndexSet<_>) =
            (self.leaving(claim.first(), now), lists.iter().flatten().collect());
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
        let (candidates, before) =
            (self.candidates_for(claim, &leaving)?, self.without(claim.first(), leaving.soon));
        let mut after = before.clone();
        victims.iter().for_each(|uid| _ = after.remove_pod(&self.cache, uid));
        let placement = self.place_claim(claim, &after, None, now).ok_or(None)?;

        let (room, mut short) = (claim.room_in(&placement), candidates.short_of_quota());
        let access =
            self.preempting(&before, now).hold_access(self.cache.pod(claim.first()).ok_or(None)?);
        for (node, wanted) in PlannedRoom::by_node(&room) {
            let info = before.node(self.cache.node_info(node).ok_or(None)?);
            short.raise_to(&wanted.lacking_in(&info.free_for(&access)));
        }
        let short: Vec<_> = short.iter().map(|(name, _)| name.into()).collect();
        self.check_victims(candidates, &victims, (&short, &self.spent_budgets()), now)?;

        let mut lists: Vec<Vec<&Pod>> = lists
            .iter()
            .map(|list| list.iter().filter_map(|uid| self.cache.pod(uid)).collect())
            .collect();
        // Those that are likeliest to be refused go first, so that a refusal wastes the least.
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
        self.quota
            .cache
            .tree
            .is_owed_some(&claim.claimant.queue, &claim.claimant.cost)
            .then_some(())?;
        let (claim, mut search, spent) = match self.new_search(claim, now) {
            Ok(Searching { claim, stage: Stage::Copying(search, spent), .. }) => {
                (claim, search, spent)
            }
            other => return Some(Preemption::Impossible(other.err()?.into())),
        };
        let mut seen = 0;
        while self.copy_more(&claim, (&mut search, &spent), &mut seen, now) {}
        let Proposals { victims, mut obstacles } = search.solve();
        let found = victims.iter().rev().find_map(|victims| {
            self.check_proposal(&claim, victims, now)
                .map_err(|obstacle| obstacles.0.extend(obstacle))
                .ok()
        });
        Some(found.map_or(Preemption::Impossible(obstacles), |found| {
            Preemption::Possible(self.summary_of(&found.record), self.earliest_plan(&claim, now))
        }))
    }
}

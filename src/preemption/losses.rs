//! What a set of victims takes from queues and budgets, and whether the rules allow that.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::candidates::{Candidates, Class};
use super::obstacle::Obstacle;
use crate::model::{MemberRole, Quantity, Resources};

pub(super) struct Losses<'a> {
    candidates: &'a Candidates,
    /// What the victims free in each queue on the claimant's path.
    freed: Vec<Resources>,
    /// What each queue of [`Candidates::spare`] loses.
    lost: Vec<Resources>,
    /// These three count victims, by the index of their leaf, their budget and their application.
    by_leaf: BTreeMap<usize, usize>,
    by_budget: BTreeMap<usize, usize>,
    executors: BTreeMap<usize, usize>,
}

fn count(counts: &mut BTreeMap<usize, usize>, key: usize, is_evicted: bool) {
    let count = counts.entry(key).or_default();
    *count = if is_evicted { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}

impl<'a> Losses<'a> {
    pub fn new(candidates: &'a Candidates) -> Self {
        Self {
            candidates,
            freed: vec![Resources::default(); candidates.own.len()],
            lost: vec![Resources::default(); candidates.spare.len()],
            by_leaf: BTreeMap::new(),
            by_budget: BTreeMap::new(),
            executors: BTreeMap::new(),
        }
    }

    pub fn set_evicted(&mut self, pod: &Class, is_evicted: bool) {
        let Ok(leaf) = &self.candidates.leaves[pod.leaf] else { return };
        let change = if is_evicted { Resources::add } else { Resources::subtract };
        // The root has no limit and no guarantee.
        self.freed[1..leaf.depth].iter_mut().for_each(|freed| change(freed, &pod.requests));
        leaf.guaranteed.iter().for_each(|queue| change(&mut self.lost[*queue], &pod.requests));
        count(&mut self.by_leaf, pod.leaf, is_evicted);
        if let Some(budget) = pod.budget {
            count(&mut self.by_budget, budget, is_evicted);
        }
        if let Some((application, MemberRole::Executor)) = pod.application {
            count(&mut self.executors, application, is_evicted);
        }
    }

    /// How many more executors the application can lose, and keep its minimum.
    pub fn spare_executors(&self, application: usize) -> usize {
        let evicted = self.executors.get(&application).copied().unwrap_or(0);
        self.candidates.applications[application].spare.saturating_sub(evicted)
    }

    /// What the claimant still lacks under the maximum at this depth.
    pub fn short_of_quota(&self, depth: usize) -> Resources {
        self.candidates.own[depth].beyond_max.lacking_in(&self.freed[depth])
    }

    pub fn has_quota(&self) -> bool {
        let mut queues = self.candidates.own.iter().zip(&self.freed);
        queues.all(|(queue, freed)| queue.beyond_max.short_of(freed).is_none())
    }

    /// `is_short` tells the resources that the claimant would lack with no eviction.
    pub fn check(&self, is_short: impl Fn(&str) -> bool) -> Result<(), Obstacle> {
        let Candidates { own, leaves, budgets, .. } = self.candidates;
        for leaf in self.by_leaf.keys().flat_map(|leaf| &leaves[*leaf]) {
            let mut side = own.iter().zip(&self.freed).skip(leaf.depth);
            if !side.clone().flat_map(|(queue, _)| &queue.guaranteed).any(|name| is_short(name)) {
                return Err(Obstacle::NotGuaranteed);
            }
            if side.any(|(queue, freed)| queue.beyond_guarantee.short_of(freed).is_some()) {
                return Err(Obstacle::BeyondGuarantee);
            }
            if !leaf.guaranteed.iter().all(|queue| self.keeps_guarantee(*queue, &is_short)) {
                return Err(Obstacle::VictimsGuarantee);
            }
        }
        let is_overdrawn = |(budget, count): (&usize, &usize)| *count > budgets[*budget] as usize;
        if self.by_budget.iter().any(is_overdrawn) { Err(Obstacle::Budget) } else { Ok(()) }
    }

    /// A guarantee is kept on the resources that are short or, if it names none of those, on all that it names.
    fn keeps_guarantee(&self, queue: usize, is_short: impl Fn(&str) -> bool) -> bool {
        let (spare, lost) = (&self.candidates.spare[queue], &self.lost[queue]);
        let names_a_short_one = spare.iter().any(|(name, _)| is_short(name));
        let mut kept = spare.iter().filter(|(name, _)| !names_a_short_one || is_short(name));
        kept.all(|(name, spare)| lost.get(name) <= spare.max(Quantity::ZERO))
    }
}

/// Whether all the candidates may be evicted together, and leave the claimant enough quota.
pub fn check(candidates: &Candidates, short: &[SmolStr]) -> Result<(), Obstacle> {
    if !candidates.units().left_out.is_empty() {
        return Err(Obstacle::NotWhole);
    }
    let mut losses = Losses::new(candidates);
    (0..candidates.pods.len()).for_each(|at| losses.set_evicted(candidates.class_of(at), true));
    losses.check(|name| short.iter().any(|short| short == name))?;
    if losses.has_quota() { Ok(()) } else { Err(Obstacle::OwnLimit) }
}

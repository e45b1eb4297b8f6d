//! Answers about the nodes that the scheduler offers. It has already checked that the pod fits
//! them, with a fresher picture than ours, so room is not checked again.

use super::{CandidateNode, Placer, Refusal, Snapshot};
use crate::model::Pod;

/// The scheduler's highest extender score.
const TOP_SCORE: u8 = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The scheduler may take any of these.
    Allowed(Vec<&'a str>),
    /// This one, which the caller should assume the pod on.
    Chosen(&'a str),
    Refused(Vec<(&'a str, Refusal)>),
}

/// `Ok(None)` if berth has no say in where the pod goes. Fails if the pod has a bad annotation.
fn placer_for<'a>(
    snapshot: Snapshot<'a>,
    pod: &'a Pod,
    candidates: &[CandidateNode<'_>],
) -> Result<Option<Placer<'a>>, Refusal> {
    if let Some(Err(bad)) = pod.unbound.as_ref().map(|unbound| &unbound.options) {
        return Err(Refusal::BadOption(Box::new(bad.clone())));
    }
    Ok(Placer::with_candidates(snapshot, pod, candidates)
        .filter(|placer| placer.options.is_placed_by_us() || snapshot.cache.has_held_room()))
}

fn chosen<'a>(placer: &Placer<'_>, candidates: &[CandidateNode<'a>]) -> Option<&'a str> {
    if !placer.names_one_node() {
        return None;
    }
    let shortlist = placer.shortlist(candidates);
    let candidates = shortlist.as_deref().unwrap_or(candidates);
    let (best, _) = placer
        .choose(candidates.iter().map(|candidate| candidate.seen_in(&placer.view)), |_| true)?;
    candidates.iter().map(|candidate| candidate.name).find(|name| *name == best.name)
}

fn sift<'a>(placer: &Placer<'_>, candidates: &[CandidateNode<'a>]) -> Verdict<'a> {
    let ranked = || {
        candidates
            .iter()
            .map(|candidate| (candidate.name, placer.rank(candidate.seen_in(&placer.view))))
    };
    let allowed: Vec<_> = ranked().filter_map(|(name, rank)| rank.ok().map(|_| name)).collect();
    if allowed.is_empty() {
        return Verdict::Refused(
            ranked().filter_map(|(name, rank)| Some((name, rank.err()?))).collect(),
        );
    }
    Verdict::Allowed(allowed)
}

pub fn filter<'a>(
    snapshot: Snapshot<'_>,
    pod: &Pod,
    candidates: &[CandidateNode<'a>],
) -> Verdict<'a> {
    let names = candidates.iter().map(|candidate| candidate.name);
    match placer_for(snapshot, pod, candidates) {
        Ok(Some(placer)) => {
            chosen(&placer, candidates).map_or_else(|| sift(&placer, candidates), Verdict::Chosen)
        }
        Ok(None) => Verdict::Allowed(names.collect()),
        Err(refusal) => Verdict::Refused(names.map(|name| (name, refusal.clone())).collect()),
    }
}

/// The nodes worth evicting pods from: of those that the filter could accept and that break the
/// fewest disruption budgets, the best for what the pod asked. The scheduler knows nothing of the
/// spread, and would take the same node each time.
pub fn preemptible<'a>(
    snapshot: Snapshot<'_>,
    pod: &Pod,
    candidates: &[CandidateNode<'a>],
    broken_budgets: impl Fn(&str) -> i64,
) -> Vec<&'a str> {
    let placer = match placer_for(snapshot, pod, candidates) {
        Ok(Some(placer)) => placer,
        Ok(None) => return candidates.iter().map(|candidate| candidate.name).collect(),
        Err(_) => return Vec::new(),
    };
    let rank = |candidate: &CandidateNode<'a>| {
        let rank = placer.rank(candidate.seen_in(&placer.view)).ok()?;
        Some(((broken_budgets(candidate.name), rank), candidate.name))
    };
    let ranked: Vec<_> = candidates.iter().filter_map(rank).collect();
    let least = ranked.iter().map(|(rank, _)| *rank).min();
    let is_kept = |rank| !placer.names_one_node() || Some(rank) == least;
    ranked.into_iter().filter_map(|(rank, name)| is_kept(rank).then_some(name)).collect()
}

/// A score for each candidate, and the node to assume the pod on. The filter's choice alone gets the top
/// score, each worse rank one less down to 1, and a refused node 0.
pub fn scores<'a>(
    snapshot: Snapshot<'_>,
    pod: &Pod,
    candidates: &[CandidateNode<'a>],
) -> (Vec<u8>, Option<&'a str>) {
    let Ok(Some(placer)) = placer_for(snapshot, pod, candidates) else {
        return (vec![0; candidates.len()], None);
    };
    let choice = chosen(&placer, candidates);
    let ranks: Vec<_> = candidates
        .iter()
        .map(|candidate| placer.rank(candidate.seen_in(&placer.view)).ok())
        .collect();
    let mut order: Vec<_> = ranks.iter().flatten().collect();
    order.sort_unstable();
    order.dedup();
    let scores = candidates.iter().zip(&ranks).map(|(candidate, rank)| {
        let Some(rank) = rank else { return 0 };
        let behind = order.partition_point(|better| *better < rank)
            + usize::from(choice.is_some_and(|choice| choice != candidate.name));
        TOP_SCORE.saturating_sub(u8::try_from(behind).unwrap_or(u8::MAX)).max(1)
    });
    (scores.collect(), choice)
}

//! Answers about the nodes that the scheduler offers. It has already checked that the pod fits
//! them, with a fresher picture than ours, so room is not checked again.

use super::Refusal;
use super::placer::{Candidate, Placer};
use crate::ledger::{Ledger, View};
use crate::model::{Node, Pod, Topology};

/// The scheduler's highest extender score.
const TOP_SCORE: u8 = 10;

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub name: &'a str,
    /// The whole node, if it was sent. It is fresher than ours.
    pub node: Option<&'a Node>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The scheduler may take any of these.
    Allowed(Vec<&'a str>),
    /// This one, which the caller should hold.
    Chosen(&'a str),
    Refused(Vec<(&'a str, Refusal)>),
}

impl<'a> Offer<'a> {
    fn seen_in(self, view: &'a View<'a>) -> Candidate<'a> {
        let slot = view.slot(self.name);
        Candidate { name: self.name, node: self.node.or_else(|| slot?.node()), slot }
    }
}

/// Runs `decide`, unless the pod asks nothing of us (`Ok(None)`) or asks wrongly.
fn with_placer<T>(
    ledger: &Ledger,
    topology: &Topology,
    pod: &Pod,
    decide: impl FnOnce(&Placer<'_>) -> T,
) -> Result<Option<T>, Refusal> {
    let Some(pending) = &pod.pending else { return Ok(None) };
    let ask = pending.ask.as_ref().map_err(|bad| Refusal::BadAsk(Box::new(bad.clone())))?;
    let view = &View::new(ledger, pod);
    Ok(ask.is_placed_by_us().then(|| decide(&Placer { view, topology, pending, ask })))
}

fn chosen<'a>(placer: &Placer<'_>, offers: &[Offer<'a>]) -> Option<&'a str> {
    placer.ask.spread.as_ref()?;
    let best = placer.choose(offers.iter().map(|offer| offer.seen_in(placer.view)))?;
    offers.iter().map(|offer| offer.name).find(|name| *name == best.name)
}

fn sift<'a>(placer: &Placer<'_>, offers: &[Offer<'a>]) -> Verdict<'a> {
    let ranked =
        || offers.iter().map(|offer| (offer.name, placer.rank(offer.seen_in(placer.view))));
    let allowed: Vec<_> = ranked().filter_map(|(name, rank)| rank.ok().map(|_| name)).collect();
    if allowed.is_empty() {
        return Verdict::Refused(
            ranked().filter_map(|(name, rank)| Some((name, rank.err()?))).collect(),
        );
    }
    Verdict::Allowed(allowed)
}

fn or_uniform<'a>(
    decided: Result<Option<Verdict<'a>>, Refusal>,
    offers: &[Offer<'a>],
) -> Verdict<'a> {
    let names = offers.iter().map(|offer| offer.name);
    match decided {
        Ok(verdict) => verdict.unwrap_or_else(|| Verdict::Allowed(names.collect())),
        Err(refusal) => Verdict::Refused(names.map(|name| (name, refusal.clone())).collect()),
    }
}

pub fn filter<'a>(
    ledger: &Ledger,
    topology: &Topology,
    pod: &Pod,
    offers: &[Offer<'a>],
) -> Verdict<'a> {
    let decided = with_placer(ledger, topology, pod, |placer| {
        chosen(placer, offers).map_or_else(|| sift(placer, offers), Verdict::Chosen)
    });
    or_uniform(decided, offers)
}

/// The nodes that the filter could accept, and so the only ones worth evicting pods from.
pub fn preemptible<'a>(
    ledger: &Ledger,
    topology: &Topology,
    pod: &Pod,
    offers: &[Offer<'a>],
) -> Vec<&'a str> {
    match or_uniform(with_placer(ledger, topology, pod, |placer| sift(placer, offers)), offers) {
        Verdict::Allowed(names) => names,
        Verdict::Chosen(name) => vec![name],
        Verdict::Refused(_) => Vec::new(),
    }
}

/// A score for each offer, and the node to hold. The filter's choice alone gets the top score, each
/// worse rank one less down to 1, and a refused node 0.
pub fn scores<'a>(
    ledger: &Ledger,
    topology: &Topology,
    pod: &Pod,
    offers: &[Offer<'a>],
) -> (Vec<u8>, Option<&'a str>) {
    let scored = with_placer(ledger, topology, pod, |placer| {
        let choice = chosen(placer, offers);
        let ranks: Vec<_> =
            offers.iter().map(|offer| placer.rank(offer.seen_in(placer.view)).ok()).collect();
        let mut order: Vec<_> = ranks.iter().flatten().collect();
        order.sort_unstable();
        order.dedup();
        let scores = offers.iter().zip(&ranks).map(|(offer, rank)| {
            let Some(rank) = rank else { return 0 };
            let behind = order.partition_point(|better| *better < rank)
                + usize::from(choice.is_some_and(|choice| choice != offer.name));
            TOP_SCORE.saturating_sub(u8::try_from(behind).unwrap_or(u8::MAX)).max(1)
        });
        (scores.collect(), choice)
    });
    scored.ok().flatten().unwrap_or_else(|| (vec![0; offers.len()], None))
}

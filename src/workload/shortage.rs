//! What a workload that does not fit is waiting for.

use std::cell::Cell;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

use super::domains::{MOST_TRIALS, Room, Rung, Rungs};
use super::placement::{PodSet, place, spark_sets};
use crate::cache::{NodeSet, Overlay};
use crate::model::{IndexSet, Label, Node, PodSelector, Resources};
use crate::place::{Placer, Snapshot, room};

pub struct Shortage {
    /// The nodes that it could use. Empty if it would not fit them even if they were empty.
    pub wanted: NodeSet,
    /// If `wanted` is empty, at least how many more pods the nodes would have to take.
    pub missing: u64,
    /// When its own ladder, or a member's, next widens.
    pub next_rung: Option<Timestamp>,
    /// The selectors of the pods whose coming and going can change where it fits.
    pub selectors: IndexSet<Arc<PodSelector>>,
    /// Whether those pods have kept some rack or zone out of `wanted`.
    pub is_narrowed: bool,
}

impl Shortage {
    pub fn of(sets: &[PodSet], rungs: &Rungs, snapshot: Snapshot<'_>) -> Self {
        let placers: Option<Vec<_>> =
            sets.iter().map(|set| Placer::new(snapshot, &set.template)).collect();
        let (mut wanted, mut selectors) = (NodeSet::default(), IndexSet::default());
        // A member with a bad annotation fits nowhere until it is changed.
        let Some(placers) = placers else {
            return Self {
                wanted,
                missing: u64::MAX,
                next_rung: None,
                selectors,
                is_narrowed: false,
            };
        };
        selectors.extend(placers.iter().flat_map(Placer::selectors).cloned());
        // Counting cannot tell whether affinity and topology spread can be met, so that takes a trial.
        let emptied = (!selectors.is_empty()).then(|| Overlay::emptied(snapshot.cache));
        let is_narrowed = Cell::new(false);
        let if_empty = |domain: Option<&Label>| {
            let nodes = usable_if_empty(sets, &placers, |node| node.is_in(domain))?;
            let trial = Snapshot { overlay: emptied.as_ref(), ..snapshot };
            let keeps_rules =
                emptied.is_none() || place(sets, |node, _| node.is_in(domain), trial).is_some();
            is_narrowed.set(is_narrowed.get() || !keeps_rules);
            if keeps_rules { Ok(nodes) } else { Err(1) }
        };
        // A new node can bring a new domain.
        let mut missing = sets.iter().map(|set| u64::from(set.count)).max().unwrap_or(1);
        for rung in &rungs.open {
            let found = match rung {
                Rung::Anywhere => if_empty(None),
                Rung::Only(domain) => if_empty(Some(domain)),
                Rung::AnyOne(key) => in_any_one(key, sets, &placers, if_empty),
            };
            match found {
                Ok(nodes) => wanted.add_all(&nodes),
                Err(fewest) => missing = missing.min(fewest),
            }
        }
        let next_rungs = placers.iter().filter_map(|placer| placer.ladder.next_opens);
        let next_rung = next_rungs.chain(rungs.next_opens).min();
        Self { wanted, missing, next_rung, selectors, is_narrowed: is_narrowed.get() }
    }
}

/// As [`usable_if_empty`], within any one domain of `key`. Once one domain passes the full check,
/// the later ones only need enough room by count.
fn in_any_one(
    key: &str,
    sets: &[PodSet],
    placers: &[Placer<'_>],
    if_empty: impl Fn(Option<&Label>) -> Result<NodeSet, u64>,
) -> Result<NodeSet, u64> {
    let domains =
        Room::by_domain(key, placers, |placer, node, _| placer.copies_in(&node.allocatable));
    let missing = |room: &Room| room.missing(&Room::default(), sets);
    let mut enough = domains.iter().filter(|(_, room)| missing(room) == 0);
    let fits =
        |(value, _): &(&&SmolStr, _)| if_empty(Some(&(key.into(), (**value).clone()))).is_ok();
    let Some((_, first)) = enough.by_ref().take(MOST_TRIALS).find(fits) else {
        return Err(domains.values().map(missing).min().unwrap_or(u64::MAX).max(1));
    };
    let mut nodes = first.nodes.clone();
    enough.for_each(|(_, room)| nodes.add_all(&room.nodes));
    Ok(nodes)
}

/// The nodes that the sets could use, or else how many pods would have no node if all were empty.
fn usable_if_empty(
    sets: &[PodSet],
    placers: &[Placer<'_>],
    considered: impl Fn(&Node) -> bool,
) -> Result<NodeSet, u64> {
    let (mut nodes, mut missing) = (NodeSet::default(), 0);
    let (mut needed, mut allocatable) = (Resources::default(), Resources::default());
    for (set, placer) in sets.iter().zip(placers).filter(|(set, _)| set.count > 0) {
        let mut copies = 0;
        for (node, info) in placer.reach().filter(|(node, _)| considered(node)) {
            copies += u64::from(placer.copies_in(&node.allocatable));
            if !nodes.contains(info.id) {
                nodes.insert(info.id);
                allocatable.add(&node.allocatable);
            }
        }
        missing = missing.max(u64::from(set.count).saturating_sub(copies));
        needed.add(&set.template.requests.times(set.count));
    }
    let fit_together = || match (spark_sets(sets), placers) {
        (Some((_, executors)), [driver, executor]) => {
            room::fits_if_empty(driver, executor, executors.count, &considered)
        }
        _ => needed.short_of(&allocatable).is_none(),
    };
    if missing == 0 && fit_together() { Ok(nodes) } else { Err(missing.max(1)) }
}

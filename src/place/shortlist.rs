//! A fast path of `/filter` for plain spreading. The scheduler handles one pod at a time, so it waits for
//! every call.
//!
//! Ranking a node in full reads several places in memory. This reads one small table, and leaves
//! the choice itself to [`Placer::choose`].

use std::cmp::Reverse;

use super::{CandidateNode, Placer};
use crate::model::options::Strategy;

impl Placer<'_> {
    /// The candidates that could win. `None` if the choice depends on more than the group's counts and free room.
    pub(super) fn shortlist<'o>(
        &self,
        candidates: &[CandidateNode<'o>],
    ) -> Option<Vec<CandidateNode<'o>>> {
        let spread = self
            .options
            .spread
            .as_ref()
            .filter(|spread| spread.domains.is_empty() && self.options.counts_its_group())?;
        let locality = &self.options.locality;
        let is_choosy =
            locality.is_named() || !locality.avoid.is_empty() || self.options.has_limits();
        if is_choosy || !self.unbound.constraints.preferred.is_empty() {
            return None;
        }
        let (mut shortlist, mut best) = (Vec::new(), None);
        let glances = self.view.glances(candidates.iter().map(|candidate| candidate.name));
        for (candidate, glance) in candidates.iter().zip(glances) {
            let Some((id, glance)) = glance.filter(|_| candidate.node.is_none()) else {
                shortlist.push(*candidate);
                continue;
            };
            let free = i64::from(glance.free_share);
            let with_peers = |peers: i64| match spread.strategy {
                Strategy::Distributed => (peers, -free, Reverse(glance.millicores), candidate.name),
                Strategy::Packed | Strategy::BestFit => (-peers, free, Reverse(0), candidate.name),
            };
            // Counting peers misses the CPU's cache, and most nodes would lose even with none.
            if spread.strategy == Strategy::Distributed
                && best.is_some_and(|best| with_peers(0) > best)
            {
                continue;
            }
            let standing = with_peers(self.view.peers_on(id).all.into());
            if best.is_none_or(|best| standing < best) {
                best = Some(standing);
            }
        }
        shortlist.extend(best.map(|(.., name)| CandidateNode { name, node: None }));
        Some(shortlist)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::cache::{Hold, Progress, UsableBy};
    use crate::model::WorkloadId;
    use crate::place::{Verdict, filter};
    use crate::samples::{at, cache, node, pod, seeded, snapshot};

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn the_filter_chooses_as_it_would_from_the_whole_offer(
            nodes in prop::collection::vec((1..4_u32, 0..6_u8), 1..8),
            homes in prop::collection::vec((0..9_usize, any::<bool>()), 0..12),
            (packed, own) in (any::<bool>(), 0..12_usize),
        ) {
            let soft = json!({"spec": {"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}});
            let names: Vec<_> = (0..9).map(|n| format!("n{n}")).collect();
            let mut cache = cache(nodes.iter().zip(&names).map(|((size, oddity), name)| {
                node(name, size * 4).with(if *oddity == 0 { soft.clone() } else { json!({}) })
            }));
            let kept = nodes.iter().zip(&names).filter(|((_, oddity), _)| *oddity == 1);
            let hold = Hold {
                each: pod("").facts().requests.times(1),
                nodes: kept.map(|(_, name)| (name.as_str().into(), 4)).collect(),
                yields: None,
            };
            let application =
                WorkloadId { namespace: "default".into(), app: "app".into(), user: None };
            cache.set_hold(&UsableBy::Workload(application.into()), Some(hold));
            let member = |name: &str| {
                if packed { pod(name).packed() } else { pod(name).distributed() }
            };
            for (n, (home, is_member)) in homes.into_iter().enumerate() {
                let name = format!("p{n}");
                let resident = if is_member { member(&name) } else { pod(&name) };
                cache.apply_pod(resident.on(&names[home]).facts(), at(0));
            }
            let asking = member("asking").facts();
            if let Some(name) = names.get(own) {
                cache.assume(asking.clone(), name.as_str().into(), Progress::Released, at(0));
            }

            let candidates: Vec<_> =
                names.iter().rev().map(|name| CandidateNode { name, node: None }).collect();
            let placer = Placer::new(snapshot(&cache, 0), &asking).unwrap();
            let views = candidates.iter().map(|candidate| candidate.seen_in(&placer.view));
            let (best, _) = placer.choose(views, |_| true).unwrap();
            prop_assert!(placer.shortlist(&candidates).is_some());
            let verdict = filter(snapshot(&cache, 0), &asking, &candidates);
            prop_assert_eq!(verdict, Verdict::Chosen(best.name));
        }
    }
}

//! The scheduler's checks that depend on other pods: affinity, anti-affinity and topology spread.
//!
//! The scheduler sees a pod that berth has released only once it is bound, and such a pod may yet go
//! elsewhere. So it counts where it could forbid a node, and not where it would allow one.

use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Refusal;
use crate::cache::{ByNode, NodeInfo, Resident, View};
use crate::model::options::SchedulingOptions;
use crate::model::{Constraints, Node, Pod, PodSelector, SpreadConstraint, Term, UnboundPod};

/// Whether pods that have a node, and are still gated, count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Planned {
    Count,
    /// For one of those pods themselves, since it goes before the others.
    Ignore,
}

/// How many matching pods a domain has.
#[derive(Clone, Copy, Default)]
struct Count {
    /// With those that are only assumed there.
    at_most: u32,
    /// Only those that are bound.
    at_least: u32,
}

/// The pods of one term in each of its domains.
#[derive(Clone)]
struct Tally {
    term: Term,
    by_domain: HashMap<SmolStr, Count>,
    /// Whether another pod like the one being placed would add to it.
    counts_copies: bool,
}

impl Tally {
    fn new(term: &Term, counts_copies: bool) -> Self {
        Self { term: term.clone(), by_domain: HashMap::default(), counts_copies }
    }

    /// `None` for a node that is in no domain.
    fn on(&self, node: &Node) -> Option<Count> {
        Some(self.by_domain.get(node.label(&self.term.topology_key)?).copied().unwrap_or_default())
    }

    fn add(&mut self, node: &Node, more: Count) {
        if let Some(domain) = node.label(&self.term.topology_key) {
            let count = self.by_domain.entry(domain.clone()).or_default();
            count.at_most += more.at_most;
            count.at_least += more.at_least;
        }
    }

    fn is_taken(&self, node: &Node) -> bool {
        self.on(node).is_some_and(|count| count.at_most > 0)
    }
}

#[derive(Clone)]
struct Spread {
    constraint: SpreadConstraint,
    /// It has every domain that counts, even with no pod.
    tally: Tally,
    matches_own: bool,
    /// The global minimum, which `maxSkew` is measured from.
    lowest: u32,
    /// The most that the minimum can rise to, when the lowest domain gets more pods.
    second_lowest: u32,
    /// For a pod that will be pinned, the pods on each node.
    if_pinned: Option<ByNode>,
}

impl Spread {
    fn find_lowest(&mut self) {
        let has_enough_domains = self.tally.by_domain.len() >= self.constraint.min_domains;
        self.lowest = if has_enough_domains { u32::MAX } else { 0 };
        self.second_lowest = self.lowest;
        for count in self.tally.by_domain.values() {
            self.second_lowest = self.second_lowest.min(self.lowest.max(count.at_least));
            self.lowest = self.lowest.min(count.at_least);
        }
    }

    /// Whether the pod keeps `maxSkew` in a domain with this count and `more` matching pods.
    fn allows(&self, count: Count, more: u32) -> bool {
        let floor = if count.at_least == self.lowest {
            (self.lowest + more).min(self.second_lowest)
        } else {
            self.lowest
        };
        let own = u32::from(self.matches_own);
        (count.at_most + more + own).saturating_sub(floor) <= self.constraint.max_skew
    }
}

#[derive(Clone)]
pub struct InterPodFilter {
    own: Resident,
    priority: i32,
    affinity: Vec<Tally>,
    anti_affinity: Vec<Tally>,
    /// The pods whose anti-affinity matches this one.
    repelling: Vec<Tally>,
    spread: Vec<Spread>,
    preferred: Vec<(i32, Tally)>,
}

impl InterPodFilter {
    pub fn new(view: &View<'_>, pod: &Pod, unbound: &UnboundPod, planned: Planned) -> Self {
        let (own, constraints) = (Resident::of(pod), &unbound.constraints);
        let count_in = |tally: &mut Tally, counts: &ByNode, is_counted: &dyn Fn(&Node) -> bool| {
            for (id, presence) in counts {
                let Some(node) = view.node(*id).filter(|node| is_counted(node)) else { continue };
                let planned = if planned == Planned::Count { presence.planned } else { 0 };
                let at_most = planned + presence.released + presence.bound;
                tally.add(node, Count { at_most, at_least: presence.bound });
            }
        };
        let tally = |term: &Term| {
            let mut tally = Tally::new(term, own.is_selected_by(&term.selector, view.objects()));
            count_in(&mut tally, &view.selected_by(&term.selector), &|_| true);
            tally
        };
        let repelling = view.terms_against(&own).into_iter().map(|(term, counts)| {
            let mut tally = Tally::new(&term, false);
            count_in(&mut tally, &counts, &|_| true);
            tally
        });
        let rules = constraints.inter_pod.clone().unwrap_or_default();
        let will_be_pinned = unbound.options.as_ref().is_ok_and(SchedulingOptions::has_limits);
        let spread = rules.spread.iter().map(|constraint| {
            let (term, selector) = (&constraint.term, &constraint.term.selector);
            let is_counted = |node: &Node| {
                rules.spread.iter().all(|one| node.label(&one.term.topology_key).is_some())
                    && is_eligible(constraint, constraints, node)
            };
            // The scheduler counts no pod for an empty selector, though it matches the pod in hand.
            let matches_own = own.is_selected_by(selector, view.objects());
            let mut tally = Tally::new(term, matches_own && !selector.is_empty());
            for (node, _) in view.nodes().filter(|(node, _)| is_counted(node)) {
                tally.add(node, Count::default());
            }
            let counts = if selector.is_empty() {
                ByNode::default()
            } else {
                view.selected_by(selector).into_owned()
            };
            count_in(&mut tally, &counts, &is_counted);
            // A pin leaves one domain, and with too few of those the scheduler's floor is zero.
            let lacks_domains =
                will_be_pinned && constraint.honours_affinity && constraint.min_domains > 1;
            let mut spread = Spread {
                constraint: constraint.clone(),
                tally,
                matches_own,
                lowest: 0,
                second_lowest: 0,
                if_pinned: lacks_domains.then_some(counts),
            };
            spread.find_lowest();
            spread
        });
        Self {
            affinity: rules.affinity.iter().map(tally).collect(),
            anti_affinity: rules.anti_affinity.iter().map(tally).collect(),
            repelling: repelling.collect(),
            spread: spread.collect(),
            preferred: rules
                .preferred
                .iter()
                .map(|(weight, term)| (*weight, tally(term)))
                .collect(),
            own,
            priority: pod.priority,
        }
    }

    /// The selectors whose pods decide its answers.
    pub fn selectors(&self) -> impl Iterator<Item = &Arc<PodSelector>> {
        let spread = self.spread.iter().map(|spread| &spread.tally);
        let tallies = self.affinity.iter().chain(&self.anti_affinity).chain(&self.repelling);
        tallies.chain(spread).map(|tally| &tally.term.selector)
    }

    pub fn check(&self, view: &View<'_>, node: &Node, info: &NodeInfo) -> Result<(), Refusal> {
        self.check_anti_affinity(view, node, info)?;
        // The first of a set of pods with affinity to each other may go anywhere.
        let is_first = |tally: &Tally| {
            tally.counts_copies && tally.by_domain.values().all(|count| count.at_most == 0)
        };
        let has_company = |tally: &Tally| tally.on(node).is_some_and(|count| count.at_least > 0);
        let may_be_first =
            || self.affinity.iter().all(|tally| tally.on(node).is_some() && is_first(tally));
        if !self.affinity.iter().all(has_company) && !may_be_first() {
            return Err(Refusal::PodAffinity);
        }
        for spread in &self.spread {
            let Term { selector, topology_key } = &spread.tally.term;
            let count =
                spread.tally.on(node).ok_or_else(|| Refusal::Unlabelled(topology_key.clone()))?;
            let nominees = info.nominees_before(self.priority);
            let more =
                nominees.filter(|claim| claim.resident.is_selected_by(selector, view.objects()));
            let more = more.count().try_into().unwrap_or(u32::MAX);
            let on_node = spread.if_pinned.as_ref().and_then(|counts| counts.get(&info.id));
            let on_node = on_node.map_or(0, |pods| pods.planned + pods.released + pods.bound);
            if !(spread.allows(count, 0) && spread.allows(count, more))
                || on_node + u32::from(spread.matches_own) > spread.constraint.max_skew
            {
                return Err(Refusal::TopologySpread(topology_key.clone()));
            }
        }
        Ok(())
    }

    /// The part of [`InterPodFilter::check`] that no further pod can undo.
    pub fn check_anti_affinity(
        &self,
        view: &View<'_>,
        node: &Node,
        info: &NodeInfo,
    ) -> Result<(), Refusal> {
        // The scheduler adds the nominated pods of the node in hand, and those of no other.
        let repels = |one: &Resident, other: &Resident| {
            one.anti_affinity().iter().any(|term| {
                node.label(&term.topology_key).is_some()
                    && other.is_selected_by(&term.selector, view.objects())
            })
        };
        let nominees = || info.nominees_before(self.priority).map(|claim| &claim.resident);
        if self.anti_affinity.iter().any(|tally| tally.is_taken(node))
            || nominees().any(|nominee| repels(&self.own, nominee))
        {
            return Err(Refusal::AntiAffinity);
        }
        if self.repelling.iter().any(|tally| tally.is_taken(node))
            || nominees().any(|nominee| repels(nominee, &self.own))
        {
            return Err(Refusal::OthersAntiAffinity);
        }
        Ok(())
    }

    /// How well the node suits the pod's soft rules. Higher is better.
    pub fn preference(&self, node: &Node) -> i64 {
        let weighed = |(weight, tally): &(i32, Tally)| {
            i64::from(*weight) * i64::from(tally.on(node).unwrap_or_default().at_most)
        };
        self.preferred.iter().map(weighed).sum()
    }

    /// Counts a pod like this one on the node, as surely as if it were bound.
    pub fn add_copy(&mut self, node: &Node, info: &NodeInfo) {
        let one = Count { at_most: 1, at_least: 1 };
        let tallies = self.affinity.iter_mut().chain(&mut self.anti_affinity);
        tallies.filter(|tally| tally.counts_copies).for_each(|tally| tally.add(node, one));
        for spread in self.spread.iter_mut().filter(|spread| spread.tally.counts_copies) {
            spread.tally.add(node, one);
            spread.find_lowest();
            if let Some(counts) = &mut spread.if_pinned {
                counts.entry(info.id).or_default().bound += 1;
            }
        }
    }

    /// The node's domains for the rules whose answer [`InterPodFilter::add_copy`] can turn into a yes.
    pub fn domains_of<'n>(&self, node: &'n Node) -> Vec<Option<&'n SmolStr>> {
        let tallies = self.affinity.iter().chain(self.spread.iter().map(|spread| &spread.tally));
        tallies.map(|tally| node.label(&tally.term.topology_key)).collect()
    }
}

fn is_eligible(constraint: &SpreadConstraint, constraints: &Constraints, node: &Node) -> bool {
    (!constraint.honours_affinity || constraints.selects(node))
        && (!constraint.honours_taints || constraints.tolerates_all(node))
}

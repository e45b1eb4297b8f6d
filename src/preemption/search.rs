//! The cheapest victims that make room for a claimant: exactly among a few, and greedily among many.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt;

use super::candidates::{Candidates, Class, Units};
use super::finder::{Trial, find_victims, spare_needless};
use super::losses::Losses;
use super::obstacle::{Obstacle, Obstacles};
use super::room::{Nodes, Room};
use crate::model::{MemberRole, PodUid, Quantity, Resources, Second};

/// Every subset of this many pods and gangs is tried.
const MOST_FOR_EXACT: usize = 12;
/// The engine checks proposals by all its rules of fit, with a pass over the nodes for each.
const MOST_PROPOSALS: usize = 16;

#[derive(Clone, PartialEq)]
pub struct Search {
    pub candidates: Candidates,
    pub nodes: Nodes,
    /// The cluster's capacity. A victim's size is its share of this.
    pub capacity: Resources,
    /// What has kept pods from being candidates.
    pub obstacles: Obstacles,
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pods on {} nodes", self.candidates.pods.len(), self.nodes.all.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Proposals {
    /// The best comes last. Each has lists of pods that go together.
    pub victims: Vec<Vec<Vec<PodUid>>>,
    pub obstacles: Obstacles,
}

/// The cost of evicting some pods. Fields are compared in order, and lower is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    /// Pods with a long grace period.
    slow: usize,
    /// Pods that ask not to be preempted.
    opted_out: usize,
    drivers: usize,
    /// Executors that take their application below its minimum.
    of_minimums: usize,
    /// The least by which a victim's priority is below the claimant's.
    narrowest_gap: Option<Reverse<i64>>,
    pods: usize,
    /// The sum of the victims' [`Solver::shares`].
    share: i128,
    /// The earliest start among the victims. A younger pod loses less work.
    oldest: Option<Reverse<Second>>,
}

impl Cost {
    /// Among otherwise equal victims the larger is taken first, so that fewer are needed.
    fn as_order(self) -> Self {
        Self { share: -self.share, ..self }
    }
}

/// What the finder is asked to make room for.
#[derive(Clone, Copy)]
enum Goal {
    /// The maximum at this depth of the claimant's path.
    Quota(usize),
    /// One more pod of the set on the node.
    OneMore { node: usize, set: usize },
    /// Quota for the whole claimant, and nodes for it in the domain.
    Whole { domain: usize },
}

/// A *unit* is a pod, or pods that are evicted together. It is known by its index in [`Units`].
struct Solver<'a> {
    search: &'a Search,
    units: &'a Units,
    losses: Losses<'a>,
    room: Room<'a>,
    /// For each pod, how many of the units that have it are evicted.
    evictions: Vec<u8>,
    /// For each class, one pod's summed shares of the cluster, in what the claimant lacks anywhere.
    shares: Vec<i128>,
    /// What the claimant lacks where it has been given room so far.
    short: Resources,
    /// By node, the requests of the claimant's pods that have been placed there.
    given: BTreeMap<usize, Resources>,
    goal: Goal,
    obstacles: Obstacles,
}

impl Search {
    pub fn solve(&self) -> Proposals {
        // The solver goes node by node, and is twice as fast if each one's pods lie together in memory.
        let mut search = self.clone();
        search.candidates.sort_by_node(self.nodes.all.len());
        search.solve_sorted()
    }

    fn solve_sorted(&self) -> Proposals {
        let units = self.candidates.units();
        let mut solver = Solver::new(self, &units);
        let is_short_of_quota = self.candidates.short_of_quota() != Resources::default();
        let is_in_the_way =
            |at: &usize| is_short_of_quota || self.candidates.pods[*at].node().is_some();
        if units.left_out.iter().any(is_in_the_way) {
            solver.obstacles.0.insert(Obstacle::NotWhole);
        }
        let mut best_first =
            if units.len() <= MOST_FOR_EXACT { solver.exactly() } else { solver.greedily() };
        // Counting can miss room that is there, so the engine first tries with no victims.
        if best_first.first().is_some_and(|best| !best.is_empty()) {
            best_first.insert(0, Vec::new());
        }
        let victims = best_first.into_iter().take(MOST_PROPOSALS).rev().map(|set| solver.uids(set));
        Proposals { victims: victims.collect(), obstacles: solver.obstacles }
    }
}

impl Trial<usize> for Solver<'_> {
    fn set_evicted(&mut self, unit: &usize, is_evicted: bool) {
        for at in self.units.pods_of(*unit) {
            let (candidates, count) = (&self.search.candidates, &mut self.evictions[*at]);
            *count = if is_evicted { *count + 1 } else { *count - 1 };
            // An executor is in two units, its own and its driver's, and must be counted once.
            if *count == u8::from(is_evicted) {
                let class = candidates.class_of(*at);
                self.losses.set_evicted(class, is_evicted);
                if let Some(node) = candidates.pods[*at].node() {
                    self.room.set_evicted(node, &class.requests, is_evicted);
                }
            }
        }
    }

    fn starting(&self) -> u64 {
        u64::from(match self.goal {
            Goal::Quota(depth) => self.losses.short_of_quota(depth) == Resources::default(),
            Goal::OneMore { node, set } => self.lacking(node, set) == Resources::default(),
            Goal::Whole { domain } => self.losses.has_quota() && self.room.fit_in(domain).is_some(),
        })
    }

    fn is_allowed(&mut self) -> bool {
        let checked = self.check();
        if let Err(obstacle) = checked {
            self.obstacles.0.insert(obstacle);
        }
        checked.is_ok()
    }
}

impl<'a> Solver<'a> {
    fn new(search: &'a Search, units: &'a Units) -> Self {
        let (nodes, mut scarce) = (&search.nodes, search.candidates.short_of_quota());
        for (at, set) in nodes.sets.iter().enumerate() {
            let all = nodes.all.iter().enumerate().filter(|(node, _)| nodes.is_usable(*node, at));
            for (_, node) in all {
                let mut left = node.free.clone();
                left.subtract(
                    &set.each.times(left.holds(&set.each).min(set.count.saturating_sub(1))),
                );
                scarce.raise_to(&set.each.lacking_in(&left));
            }
        }
        let share_of = |class: &Class| {
            // Scaled up, since many pods request less than a millionth of a large cluster.
            let share = |name| {
                class.requests.get(name).times(1_000_000).millionths_of(search.capacity.get(name))
            };
            scarce.iter().filter_map(|(name, _)| share(name)).sum()
        };
        Self {
            search,
            units,
            losses: Losses::new(&search.candidates),
            room: Room::new(nodes),
            evictions: vec![0; search.candidates.pods.len()],
            shares: search.candidates.classes.iter().map(share_of).collect(),
            short: Resources::default(),
            given: BTreeMap::new(),
            goal: Goal::Quota(0),
            obstacles: search.obstacles.clone(),
        }
    }

    fn check(&self) -> Result<(), Obstacle> {
        self.losses.check(|name| self.short.get(name) > Quantity::ZERO)
    }

    fn set_all_evicted(&mut self, units: &[usize], is_evicted: bool) {
        for unit in units {
            self.set_evicted(unit, is_evicted);
        }
    }

    /// What evicting these units would add to the cost of the current victims.
    fn cost_of(&self, units: &[usize]) -> Cost {
        if let [unit] = units {
            return self.cost_of_pods(self.units.pods_of(*unit).iter());
        }
        let pods: BTreeSet<_> = units.iter().flat_map(|unit| self.units.pods_of(*unit)).collect();
        self.cost_of_pods(pods.into_iter())
    }

    fn cost_of_pods<'p>(&self, pods: impl Iterator<Item = &'p usize>) -> Cost {
        let (mut cost, mut spare) = (Cost::default(), BTreeMap::new());
        for at in pods.filter(|at| self.evictions[**at] == 0) {
            let pod = &self.search.candidates.pods[*at];
            let class = self.search.candidates.class_of(*at);
            match class.application {
                Some((_, MemberRole::Driver)) => cost.drivers += 1,
                Some((own, MemberRole::Executor)) => {
                    match spare.entry(own).or_insert_with(|| self.losses.spare_executors(own)) {
                        0 => cost.of_minimums += 1,
                        spare => *spare -= 1,
                    }
                }
                _ => {}
            }
            cost.share += self.shares[pod.class.index()];
            cost.slow += usize::from(class.is_slow);
            cost.opted_out += usize::from(!class.allows_preemption);
            cost.narrowest_gap = cost.narrowest_gap.max(Some(Reverse(class.gap)));
            cost.oldest = cost.oldest.max(Some(Reverse(pod.started)));
            cost.pods += 1;
        }
        cost
    }

    /// The units' pods. An executor whose driver is evicted too is listed only with that driver.
    fn uids(&self, mut units: Vec<usize>) -> Vec<Vec<PodUid>> {
        units.sort_by_key(|unit| Reverse(self.units.pods_of(*unit).len()));
        let mut listed = BTreeSet::new();
        let lists = units.into_iter().map(|unit| {
            let new = self.units.pods_of(unit).iter().filter(|at| listed.insert(**at));
            new.map(|at| self.search.candidates.pods[*at].uid.clone()).collect::<Vec<_>>()
        });
        lists.filter(|list| !list.is_empty()).collect()
    }

    /// Every set of units that the rules allow and that lets the claimant start, the cheapest first.
    fn exactly(&mut self) -> Vec<Vec<usize>> {
        let count = self.units.len();
        let subset =
            |bits: u32| (0..count).filter(|unit| bits & 1 << unit != 0).collect::<Vec<_>>();
        let mut sufficient = BTreeMap::new();
        // In Gray code, each subset differs from the one before by a single unit.
        for step in 0..1_u32 << count {
            let bits = step ^ step >> 1;
            if step > 0 {
                let unit = step.trailing_zeros();
                self.set_evicted(&(unit as usize), bits & 1 << unit != 0);
            }
            if let Some(short) = self.room.fit().filter(|_| self.losses.has_quota()) {
                self.short = short;
                self.short.raise_to(&self.search.candidates.short_of_quota());
                sufficient.insert(bits, self.check());
            }
        }
        if let Some(last) = count.checked_sub(1) {
            self.set_evicted(&last, false);
        }
        let mut allowed = Vec::new();
        for (&bits, checked) in &sufficient {
            let is_needless = |unit: usize| {
                bits & 1_u32 << unit != 0 && sufficient.contains_key(&(bits ^ 1_u32 << unit))
            };
            match checked {
                Ok(()) => allowed.push(subset(bits)),
                // The rule may be about a victim that the claimant does not need.
                Err(_) if (0..count).any(is_needless) => {}
                Err(obstacle) => _ = self.obstacles.0.insert(*obstacle),
            }
        }
        allowed.sort_by_cached_key(|units| self.cost_of(units));
        allowed
    }

    /// One set of victims for each domain where the claimant can be given room, the cheapest first.
    fn greedily(&mut self) -> Vec<Vec<usize>> {
        let Search { nodes, candidates, .. } = self.search;
        let mut on_node = vec![Vec::new(); nodes.all.len()];
        for unit in 0..self.units.len() {
            for node in self.units.pods_of(unit).iter().filter_map(|at| candidates.pods[*at].node())
            {
                if on_node[node].last() != Some(&unit) {
                    on_node[node].push(unit);
                }
            }
        }
        let mut in_domain = vec![Vec::new(); nodes.domains.len()];
        nodes.all.iter().enumerate().for_each(|(at, node)| in_domain[node.domain].push(at));

        self.short = candidates.short_of_quota();
        let Some(for_quota) = self.victims_for_quota() else { return Vec::new() };
        let mut all = Vec::new();
        for (domain, members) in in_domain.iter().enumerate() {
            let mut taken = for_quota.clone();
            self.short = candidates.short_of_quota();
            self.given.clear();
            self.set_all_evicted(&taken, true);
            let fits =
                (0..nodes.sets.len()).all(|set| self.place(set, members, &on_node, &mut taken));
            self.goal = Goal::Whole { domain };
            if fits && self.starting() > 0 {
                taken = spare_needless(self, taken);
            }
            self.set_all_evicted(&taken, false);
            if fits {
                all.push(taken);
            }
        }
        all.sort_by_cached_key(|units| self.cost_of(units));
        all
    }

    /// The victims that free enough quota. They are chosen first, since the claimant may fit in the room
    /// that they leave.
    fn victims_for_quota(&mut self) -> Option<Vec<usize>> {
        let (candidates, mut taken) = (&self.search.candidates, Vec::new());
        for depth in (0..candidates.own.len()).rev() {
            let short = self.losses.short_of_quota(depth);
            if short == Resources::default() {
                continue;
            }
            let helps = |at: &usize| {
                let pod = candidates.class_of(*at);
                candidates.leaves[pod.leaf].as_ref().is_ok_and(|leaf| leaf.depth > depth)
                    && has_some_of(&pod.requests, &short)
            };
            let useful =
                (0..self.units.len()).filter(|unit| self.units.pods_of(*unit).iter().any(helps));
            self.goal = Goal::Quota(depth);
            let victims = self.cheapest(useful, &short)?;
            self.set_all_evicted(&victims, true);
            taken.extend(victims);
        }
        self.set_all_evicted(&taken, false);
        Some(taken)
    }

    /// Gives each pod of the set the node where it costs least, and adds the victims to `taken`.
    fn place(
        &mut self,
        set: usize,
        members: &[usize],
        on_node: &[Vec<usize>],
        taken: &mut Vec<usize>,
    ) -> bool {
        let Search { nodes, candidates, .. } = self.search;
        let (pods, mut placed) = (&nodes.sets[set], BTreeMap::<usize, u32>::new());
        // A node's cost is worked out again when it comes up, as other victims may have raised it.
        let usable = members.iter().filter(|node| nodes.is_usable(**node, set));
        let mut next: BinaryHeap<_> =
            usable.map(|node| Reverse((Cost::default(), *node))).collect();
        let mut left = pods.count;
        while left > 0 {
            let Some(Reverse((_, node))) = next.pop() else { return false };
            if placed.get(&node).is_some_and(|count| *count >= pods.max_per_node) {
                continue;
            }
            let Some(victims) = self.victims_for_one_more(node, set, &on_node[node]) else {
                continue;
            };
            let cost = self.cost_of(&victims);
            if next.peek().is_some_and(|Reverse((other, _))| *other < cost) {
                next.push(Reverse((cost, node)));
                continue;
            }
            self.short.raise_to(&self.lacking(node, set));
            self.set_all_evicted(&victims, true);
            self.given.entry(node).or_default().add(&pods.each);
            *placed.entry(node).or_default() += 1;
            left -= 1;
            // A gang leaves room on other nodes too.
            let evicted = victims.iter().flat_map(|unit| self.units.pods_of(*unit));
            let freed: BTreeSet<_> =
                evicted.filter_map(|at| candidates.pods[*at].node()).chain([node]).collect();
            let is_usable = |other: &usize| {
                nodes.all[*other].domain == nodes.all[node].domain && nodes.is_usable(*other, set)
            };
            next.extend(
                freed.into_iter().filter(is_usable).map(|node| Reverse((Cost::default(), node))),
            );
            taken.extend(victims);
        }
        true
    }

    /// What the node lacks for one more pod of the set.
    fn lacking(&self, node: usize, set: usize) -> Resources {
        let mut wanted = self.search.nodes.sets[set].each.clone();
        if let Some(given) = self.given.get(&node) {
            wanted.add(given);
        }
        wanted.lacking_in(&self.room.free[node])
    }

    fn victims_for_one_more(
        &mut self,
        node: usize,
        set: usize,
        there: &[usize],
    ) -> Option<Vec<usize>> {
        let lacking = self.lacking(node, set);
        if lacking == Resources::default() {
            return Some(Vec::new());
        }
        let (all, units) = (&self.search.candidates, self.units);
        let helps = |at: &usize| {
            all.pods[*at].node() == Some(node) && has_some_of(&all.class_of(*at).requests, &lacking)
        };
        let useful = there.iter().copied().filter(|unit| units.pods_of(*unit).iter().any(helps));
        let before = self.short.clone();
        self.short.raise_to(&lacking);
        self.goal = Goal::OneMore { node, set };
        let victims = self.cheapest(useful, &lacking);
        self.short = before;
        victims
    }

    /// The cheapest units found that free `lacking`, and so reach the goal. They are not left evicted.
    fn cheapest(
        &mut self,
        useful: impl Iterator<Item = usize>,
        lacking: &Resources,
    ) -> Option<Vec<usize>> {
        let priced = useful.map(|unit| (self.cost_of(&[unit]), unit));
        let mut priced: Vec<_> = priced.filter(|(cost, _)| cost.pods > 0).collect();
        priced.sort_unstable_by_key(|(cost, unit)| (cost.as_order(), *unit));
        let several = find_victims(self, 1, priced.iter().map(|(_, unit)| *unit));
        self.set_all_evicted(&several, false);

        // That took the largest first, so one smaller unit may be enough and cost less.
        let bar = (!several.is_empty()).then(|| self.cost_of(&several));
        let all = &self.search.candidates;
        priced.retain(|(cost, unit)| {
            let is_too_small = match self.units.pods_of(*unit) {
                [pod] => lacking.short_of(&all.class_of(*pod).requests).is_some(),
                _ => false,
            };
            bar.is_none_or(|bar| *cost < bar) && !is_too_small
        });
        priced.sort_unstable();
        let single = priced.into_iter().find(|(_, unit)| {
            self.set_evicted(unit, true);
            let is_enough = self.starting() > 0 && self.is_allowed();
            self.set_evicted(unit, false);
            is_enough
        });
        single.map(|(_, unit)| vec![unit]).or(bar.map(|_| several))
    }
}

fn has_some_of(requests: &Resources, wanted: &Resources) -> bool {
    wanted.iter().any(|(name, _)| requests.get(name) > Quantity::ZERO)
}

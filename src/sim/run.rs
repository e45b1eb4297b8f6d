//! One seed, from an empty cluster through a storm of faults to an empty cluster again.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::World;
use super::owners::Owner;
use super::preemption_invariants::Plans;
use super::setup::{Maxima, Scenario, Settings};
use crate::cache::Objects;
use crate::engine::{Effect, EffectKind, Input, Outcome, Update};
use crate::model::{PodUid, ResourceVersion};
use crate::policy::PreemptionMode;
use crate::quota::{FirstPods, Tree};
use crate::samples::Sample;

const RANDOM_ACTIONS: usize = 500;
const MOST_OWNERS: usize = 8;

pub struct Run {
    pub world: World,
    pub rng: Rng,
    pub settings: Settings,
    pub owners: Vec<Owner>,
    pub nodes_made: usize,
    /// The scheduler's pool of unschedulable pods, each with its version when it failed.
    pub unschedulable: BTreeMap<String, ResourceVersion>,
    /// Of those, the ones that had nodes until the extender refused them.
    pub refused_by_extender: BTreeSet<String>,
    /// The pods that the engine has tried to release.
    pub tried: BTreeSet<PodUid>,
    /// Those whose release the API server has passed in a dry run.
    pub dry_runs: BTreeSet<PodUid>,
    /// What the engine has published for admission.
    pub objects: Objects,
    pub queues: Arc<Tree>,
    pub first_pods: FirstPods,
    /// Every rack that each node has been in.
    pub racks_of: BTreeMap<String, BTreeSet<SmolStr>>,
    /// The highest that each limit has been. Pods admitted under it stay when it is lowered.
    pub highest_maxima: Maxima,
    pub plans: Plans,
    trace: DefaultHasher,
    log: Log,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    Quiet,
    Verbose,
}

/// What a run did.
pub struct Report {
    /// A hash of every effect, in order.
    pub trace: u64,
    pub reasons: BTreeSet<&'static str>,
}

impl Run {
    /// Panics if an invariant breaks.
    pub fn from_seed(seed: u64, scenario: Scenario, log: Log) -> Report {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings::random(scenario, &mut rng);
        let mut run = Self {
            world: World::new([]),
            settings,
            rng,
            owners: Vec::new(),
            nodes_made: 0,
            unschedulable: BTreeMap::new(),
            refused_by_extender: BTreeSet::new(),
            tried: BTreeSet::new(),
            dry_runs: BTreeSet::new(),
            objects: Objects::default(),
            queues: Arc::default(),
            first_pods: FirstPods::default(),
            racks_of: BTreeMap::new(),
            highest_maxima: Maxima::default(),
            plans: Plans::default(),
            trace: DefaultHasher::new(),
            log,
        };
        run.world.api.grace_period = SignedDuration::from_secs(2);
        for _ in 0..run.rng.usize(2..7) {
            run.add_node();
        }
        run.reload();
        run.settle();
        for _ in 0..RANDOM_ACTIONS {
            run.act_at_random();
        }
        run.recover();
        Report {
            trace: run.trace.finish(),
            reasons: run.world.api.events.iter().map(|event| event.1).collect(),
        }
    }

    fn act_at_random(&mut self) {
        let pods_before = self.world.api.pods.len();
        if self.rng.u8(..12) == 0 {
            self.schedule_a_placeholder();
        }
        match self.rng.u8(..100) {
            0..3 if self.owners.len() < MOST_OWNERS => self.add_owner(),
            3..17 if !self.owners.is_empty() => {
                let index = self.rng.usize(..self.owners.len());
                self.reconcile_owner(index);
            }
            17 if self.settings.is_selected.is_some() => self.relabel_namespaces(),
            17..35 => self.world.deliver(self.rng.usize(1..12)),
            35..55 => self.step(),
            55..77 => self.answer_an_effect(),
            77..87 => {
                if let Some(name) = self.rng.choice(self.schedulable_pods()) {
                    self.schedule(&name);
                }
            }
            87..89 => {
                let bound = self.bound_pods();
                if let Some(name) = self.rng.choice(bound) {
                    self.finish(&name);
                }
            }
            89..96 => {
                let pause = SignedDuration::from_millis(self.rng.i64(1..4000));
                self.pass(pause);
            }
            96.. => self.inject_fault(),
            _ => {}
        }
        if self.world.api.pods.len() < pods_before {
            self.unschedulable.clear();
        }
    }

    /// The faults stop. The cluster has to come to rest, again and again as its pods finish.
    fn recover(&mut self) {
        self.log(format_args!("the faults stop"));
        self.world.api.refused_pods.clear();
        self.world.api.refuses_placeholders = false;
        self.restore_budgets(Some(100));
        if self.settings.preemption.is_some() {
            self.wait_for_evictions_to_stop();
        }
        // Past the longest backoff of a write, and then the time that a refused pin is given.
        for pause in [0, 31, 31] {
            self.pass(SignedDuration::from_secs(pause));
            self.settle();
        }
        self.check_at_rest();
        let partly_bound = self.pods_of_partly_bound_gangs();
        for pause in [301, 3] {
            self.pass(SignedDuration::from_secs(if partly_bound.is_empty() { 0 } else { pause }));
            self.settle();
        }
        let still = self.pods_of_partly_bound_gangs();
        assert!(still.is_disjoint(&partly_bound), "a gang stays partly bound: {still:?}");
        let mut idle_rounds = 0;
        while idle_rounds < 3 {
            let bound = self.bound_pods();
            idle_rounds = if bound.is_empty() { idle_rounds + 1 } else { 0 };
            for name in bound.iter().take(1 + bound.len() / 2) {
                self.finish(name);
            }
            self.unschedulable.clear();
            self.pass(SignedDuration::from_secs(if bound.is_empty() { 700 } else { 7 }));
            self.settle();
            self.check_nothing_waits_in_vain();
        }
        self.check_at_rest();
        for name in self.world.api.pods.keys().cloned().collect::<Vec<_>>() {
            self.world.delete(&name);
        }
        self.owners.clear();
        // Past the next review of the orders, and then a new leader's time to adopt placeholders.
        for pause in [0, 1, 11] {
            self.pass(SignedDuration::from_secs(pause));
            self.settle();
        }
        self.check_nothing_is_left();
    }

    /// No pod finishes meanwhile, and owners replace each one that is preempted.
    fn wait_for_evictions_to_stop(&mut self) {
        for _ in 0..24 {
            let before = self.plans.preempted.len();
            // Past the longest backoff of a claimant.
            for pause in [0, 6, 6, 16, 310, 6, 16, 310, 6, 16, 16] {
                self.pass(SignedDuration::from_secs(pause));
                self.settle();
                self.check_plans_survive();
            }
            if self.plans.preempted.len() == before {
                return self.check_preemption_is_over();
            }
        }
        panic!("the evictions never stop");
    }

    fn bound_pods(&self) -> Vec<String> {
        let pods = self.world.api.pods.iter().filter(|(_, pod)| pod.facts.node.is_some());
        pods.map(|(name, _)| name.clone()).collect()
    }

    fn pass(&mut self, time: SignedDuration) {
        self.world.now += time;
        self.reap();
        self.world.apply(Input::Expire);
    }

    /// Runs everything with no faults until only time could change anything.
    fn settle(&mut self) {
        for _ in 0..5000 {
            self.world.deliver(usize::MAX);
            self.step();
            let mut is_busy = !self.world.in_flight.is_empty();
            for (id, effect) in std::mem::take(&mut self.world.in_flight) {
                let outcome = self.execute(&effect, usize::MAX);
                self.world.apply(Input::Done(id, outcome));
            }
            if let Some(soon) = self.next_work() {
                self.world.now = self.world.now.max(soon);
                is_busy = true;
            }
            if is_busy {
                continue;
            }
            let schedulable = self.schedulable_pods();
            for name in &schedulable {
                self.schedule(name);
            }
            let created =
                (0..self.owners.len()).filter(|index| self.reconcile_owner(*index)).count();
            if schedulable.is_empty() && created == 0 && !self.schedule_a_placeholder() {
                return;
            }
        }
        panic!("the cluster never comes to rest");
    }

    /// When the engine goes on with work that it has only put off briefly.
    fn next_work(&self) -> Option<Timestamp> {
        let (engine, now) = (&self.world.engine, self.world.now);
        // A workload that was just tried pauses for some milliseconds before its next trial.
        engine
            .next_decision(now)
            .filter(|next| next.duration_since(now) < SignedDuration::from_millis(500))
            .or_else(|| engine.next_wakeup(now).filter(|next| *next <= now))
            .or_else(|| engine.next_review_of_orders())
            .or_else(|| engine.next_review_of_claimants())
    }

    fn step(&mut self) {
        let effects = self.world.engine.step(self.world.now);
        for (id, effect) in effects {
            if self.is_comparing_modes()
                && matches!(
                    effect.kind,
                    EffectKind::Event(_) | EffectKind::OwnerEvent(..) | EffectKind::FindVictims(_)
                )
            {
                let outcome = self.execute(&effect, usize::MAX);
                self.world.apply(Input::Done(id, outcome));
                continue;
            }
            let text = format!(
                "{} {} {:?}",
                self.world.now.as_millisecond(),
                effect.pod.name(),
                effect.kind
            );
            self.log(format_args!("start {text}"));
            text.hash(&mut self.trace);
            self.check_effect(&effect);
            self.check_preemption(&effect);
            if effect.kind.ungate().is_some() {
                self.tried.insert(effect.pod.uid.clone());
            }
            self.world.in_flight.push((id, effect));
        }
        // A pod that waits for a placeholder to go has been given its node.
        let cache = self.world.engine.cache();
        let lone = self.world.engine.waiting().filter(|(pod, _)| pod.workload.is_none());
        let placed = lone.map(|(pod, _)| &pod.id.uid).filter(|uid| cache.position(uid).is_some());
        self.tried.extend(placed.cloned());
        self.publish();
        self.check_holds();
    }

    /// An audit has effects of its own. Those are answered at once, so that they use up no random numbers.
    fn is_comparing_modes(&self) -> bool {
        self.settings.preemption.is_some_and(|preemption| preemption.mode != PreemptionMode::Evict)
    }

    pub fn log(&self, line: std::fmt::Arguments<'_>) {
        if self.log == Log::Verbose {
            println!("{:>7} {line}", self.world.now.as_millisecond());
        }
    }

    fn publish(&mut self) {
        let Some(publication) = self.world.engine.publish() else { return };
        self.objects = publication.objects;
        if let Some(tree) = publication.tree {
            self.queues = tree;
        }
        if publication.is_complete {
            self.first_pods = FirstPods::default();
        }
        self.first_pods.update(publication.first_pods);
    }

    pub fn execute(&mut self, effect: &Effect, patches: usize) -> Outcome {
        let outcome = self.world.api.execute(effect, patches, self.world.now);
        self.check_landed_preemption(effect, &outcome);
        if !matches!(effect.kind, EffectKind::Event(_)) {
            self.log(format_args!("land {} {outcome:?}", effect.pod.name()));
        }
        if matches!(
            (&effect.kind, &outcome),
            (EffectKind::Update(_, Update::DryRun(_)), Outcome::Ok(_))
        ) {
            self.dry_runs.insert(effect.pod.uid.clone());
        }
        // The scheduler tries its pods again when room comes free.
        if matches!(
            effect.kind,
            EffectKind::DeletePlaceholder | EffectKind::Update(_, Update::Nominate(_))
        ) {
            self.unschedulable.clear();
        }
        if effect.kind.ungate().is_some() {
            self.check_limits();
        }
        outcome
    }

    pub fn put_node(&mut self, node: Sample) {
        let facts = node.node();
        self.racks_of
            .entry(facts.name.to_string())
            .or_default()
            .extend(facts.label("berth.dev/rack").cloned());
        self.log(format_args!("node {} {} {:?}", facts.name, facts.allocatable.cpu, facts.taints));
        self.world.put_node(node);
        self.unschedulable.clear();
    }

    pub fn reload(&mut self) {
        self.highest_maxima =
            self.highest_maxima.raised_to(self.settings.maxima.unwrap_or_default());
        self.log(format_args!("reload {:?}", self.settings));
        self.world.reload(self.settings.policy());
        self.publish();
    }
}

//! A request, the capacity that it is planned in, and the checks that come before planning.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::booking::{BookedStage, Booking, Period, Shifts};
use super::refusal::Refusal;
use super::resource::{Direction, Interpreter, Planner};
use super::schedule::Schedule;
use super::settings::Settings;
use super::{DAY, MAX_STAGES, Tick, down, up};
use crate::model::options::MAX_PODS;
use crate::model::{
    Constraints, IndexSet, Node, Quantity, QueuePath, ResourceLimits, Resources, UserName,
};
use crate::quota;

/// What there is to book.
#[derive(Clone, Debug, Default)]
pub struct PlanningContext {
    pub settings: Settings,
    pub capacity: Resources,
    /// The sizes of the nodes. With none, no container is too large.
    pub nodes: Vec<Resources>,
    /// Each node in service, with what can be booked of it.
    pub bookable: Vec<(Arc<Node>, Resources)>,
    /// What each queue's pods take that have no known end and may not be evicted.
    pub lasting: BTreeMap<QueuePath, Resources>,
    pub queues: Option<Arc<quota::Config>>,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub name: SmolStr,
    pub count: u32,
    pub gang: u32,
    pub duration: Tick,
    pub size: Resources,
    /// Its selector and tolerations, if it gives any.
    pub nodes: Option<Arc<Constraints>>,
}

#[derive(Clone, Debug)]
pub enum Repeat {
    Once,
    Every(Tick),
    Cron(Box<Schedule>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub owner: UserName,
    /// `root` for the cluster.
    pub queue: QueuePath,
    pub arrival: Tick,
    pub deadline: Tick,
    pub interpreter: Interpreter,
    pub planner: Planner,
    pub direction: Direction,
    pub repeat: Repeat,
    pub stages: Vec<Stage>,
}

impl PlanningContext {
    /// `nodes` has each node, with the requests of the pods that will stay on it.
    pub fn new<'a>(
        settings: Settings,
        queues: Option<Arc<quota::Config>>,
        nodes: impl Iterator<Item = (Arc<Node>, &'a Resources)>,
    ) -> Self {
        let (mut capacity, mut sizes, mut bookable) =
            (Resources::default(), IndexSet::default(), Vec::new());
        for (node, taken) in
            nodes.filter(|(node, _)| node.is_in_service() && settings.capacity.is_none())
        {
            let free = node.allocatable.beyond(taken);
            capacity.add(&free);
            sizes.insert(node.allocatable.clone());
            bookable.push((node, free));
        }
        let capacity = settings.capacity.clone().unwrap_or(capacity);
        let nodes = sizes.into_iter().collect();
        Self { settings, capacity, nodes, bookable, lasting: BTreeMap::new(), queues }
    }

    /// The limits over a queue, from the deepest up. The last is the cluster, if that is known.
    pub fn pools(&self, queue: &QueuePath) -> Vec<(QueuePath, ResourceLimits)> {
        let max_of = |path: &str| {
            let max = &self.queues.as_ref()?.queues.get(path)?.quota.max;
            let lasting = self.lasting.get(path);
            let left = |(name, max): (&str, Quantity)| {
                let taken = lasting.map(|used| used.get(name)).unwrap_or_default();
                (name.into(), (max - taken).max(Quantity::ZERO))
            };
            Some((path.into(), max.iter().map(left).collect::<ResourceLimits>()))
        };
        let mut pools: Vec<(QueuePath, ResourceLimits)> =
            queue.lineage().rev().filter_map(max_of).filter(|(_, max)| !max.is_empty()).collect();
        if pools.is_empty() || self.capacity != Resources::default() || !self.bookable.is_empty() {
            // A resource that a queue names and no node has is not there to book.
            let absent = pools
                .iter()
                .flat_map(|(_, max)| max.iter())
                .map(|(name, _)| (name.into(), Quantity::ZERO));
            let cluster = absent
                .chain(self.capacity.iter().map(|(name, amount)| (name.into(), amount)))
                .collect();
            pools.push((QueuePath::ROOT.into(), cluster));
        }
        pools
    }

    pub fn capacity_of(&self, queue: &QueuePath) -> Resources {
        let least = self
            .pools(queue)
            .iter()
            .fold(ResourceLimits::default(), |least, (_, limits)| least.least_with(limits));
        let mut capacity = Resources::default();
        least.iter().for_each(|(name, amount)| capacity.set(name, amount));
        capacity
    }
}

impl Stage {
    pub fn gang_size(&self) -> Resources {
        self.size.times(self.gang)
    }

    fn check(&self, context: &PlanningContext) -> Result<(), Refusal> {
        let problem = if !(1..=MAX_PODS).contains(&self.count) {
            format!("count must be from 1 to {MAX_PODS}")
        } else if self.gang == 0 || !self.count.is_multiple_of(self.gang) {
            "gang must divide count".into()
        } else if !(1..=context.settings.horizon).contains(&self.duration) {
            "duration must be above zero and within the horizon".into()
        } else if self.size == Resources::default() {
            "it asks for no resources".into()
        } else if !context.nodes.is_empty()
            && context.nodes.iter().all(|node| self.size.short_of(node).is_some())
        {
            "one container is larger than every node".into()
        } else if let Some(places) = context.places_for(self)
            && places < self.gang.into()
        {
            format!(
                "the nodes that its nodeSelector and tolerations allow have room for {places} of \
                 its containers, and a gang is {}",
                self.gang
            )
        } else {
            return Ok(());
        };
        Err(Refusal::Invalid(format!("stage {}: {problem}", self.name.escape_debug())))
    }
}

impl Request {
    pub fn is_ordered(&self) -> bool {
        matches!(self.interpreter, Interpreter::Order | Interpreter::OrderNoGap)
    }

    pub fn booking(
        &self,
        accepted: jiff::Timestamp,
        periods: Vec<Period>,
        shifts: Shifts,
    ) -> Booking {
        let booked = |stage: &Stage| BookedStage {
            gang: stage.gang,
            nodes: stage.nodes.clone(),
            ..BookedStage::new(&stage.name, stage.size.clone())
        };
        Booking {
            owner: self.owner.clone(),
            queue: self.queue.clone(),
            accepted,
            stages: self.stages.iter().map(booked).collect(),
            periods,
            shifts,
            recurs: !matches!(self.repeat, Repeat::Once),
        }
    }

    pub fn window(&self, step: Tick, now: Tick) -> std::ops::Range<Tick> {
        up(self.arrival.max(now), step)..down(self.deadline, step)
    }

    pub fn check(&self, context: &PlanningContext, now: Tick) -> Result<(), Refusal> {
        let Settings { step, horizon, max_period, .. } = context.settings;
        let invalid = |problem: String| Err(Refusal::Invalid(problem));
        if !(1..=MAX_STAGES).contains(&self.stages.len()) {
            return invalid(format!("a reservation has 1 to {MAX_STAGES} stages"));
        }
        if self.deadline <= now {
            return invalid("the deadline has passed".into());
        }
        if self.deadline > now + horizon {
            return invalid(format!("the deadline is more than {} days away", horizon / DAY));
        }
        for (at, stage) in self.stages.iter().enumerate() {
            stage.check(context)?;
            if self.stages[..at].iter().any(|earlier| earlier.name == stage.name) {
                return invalid(format!("two stages are named {}", stage.name.escape_debug()));
            }
        }
        let length = self.deadline - self.arrival;
        if let Repeat::Every(period) = self.repeat
            && (period < length.max(1) || period % step != 0 || max_period % period != 0)
        {
            return invalid(format!(
                "repeat.every must be a multiple of the step of {step}s, divide {max_period}s, and \
                 be at least as long as from arrival to deadline; use repeat.cron for longer \
                 periods"
            ));
        }
        if self.interpreter == Interpreter::Any {
            return Ok(());
        }
        let capacity = context.capacity_of(&self.queue);
        let mut needed = 0;
        for stage in &self.stages {
            if let Some(resource) = stage.gang_size().short_of(&capacity) {
                let name = stage.name.escape_debug();
                let (wanted, there) = (stage.gang_size().get(resource), capacity.get(resource));
                return invalid(format!(
                    "stage {name}: one gang needs {wanted:#} {resource}, and there is {there:#} in \
                     all"
                ));
            }
            needed = if self.is_ordered() { needed + stage.duration } else { stage.duration };
            if needed > length {
                return Err(Refusal::NoTime(stage.name.clone()));
            }
        }
        Ok(())
    }
}

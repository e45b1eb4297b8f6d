//! One attempt: the stages in turn, each in its window, by one allocator.

use std::ops::Range;

use num_bigint::BigInt;

use super::MAX_BATCHES;
use super::allocate::{self, Starts, Task};
use super::booking::Period;
use super::curve::Curve;
use super::refusal::Refusal;
use super::request::{Request, Stage};
use super::resource::{Direction, Interpreter, Planner};
use super::settings::Settings;
use super::share::Shares;
use super::{Tick, down, up};
use crate::model::{Quantity, Resources};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    pub free: Resources,
    pub load: Resources,
}

pub struct Attempt<'a> {
    pub request: &'a Request,
    pub settings: &'a Settings,
    pub shares: &'a Shares,
    pub planner: Planner,
    /// The room over time, less what this attempt has placed so far.
    pub room: Curve<Room>,
}

/// Whether the starts cover one unbroken stretch that begins at `edge`, if there is one.
pub fn has_no_gap(starts: &Starts, duration: Tick, edge: Option<Tick>) -> bool {
    let times = || starts.keys().copied();
    times().zip(times().skip(1)).all(|(one, next)| next <= one + duration)
        && edge.is_none_or(|edge| times().next() == Some(edge))
}

impl Attempt<'_> {
    /// Turns real time into planning time, and back. A `Late` request is planned with time
    /// reversed.
    fn mirrored(&self, span: Range<Tick>) -> Range<Tick> {
        if self.request.direction == Direction::Late { -span.end..-span.start } else { span }
    }

    pub fn run(mut self, window: Range<Tick>) -> Result<Vec<Period>, Refusal> {
        let mut stages: Vec<(usize, &Stage)> = self.request.stages.iter().enumerate().collect();
        if self.request.direction == Direction::Late {
            stages.reverse();
        }
        let (whole, interpreter) = (self.mirrored(window), self.request.interpreter);
        let (mut periods, mut edge) = (Vec::new(), None);
        for (visited, (index, stage)) in stages.iter().enumerate() {
            let duration = up(stage.duration, self.settings.step);
            let open = edge.filter(|_| self.request.is_ordered()).unwrap_or(whole.start)..whole.end;
            let window = self.window(open, &stages[visited..]);
            let starts = match window.and_then(|window| self.place(stage, window, duration)) {
                Err(_) if interpreter == Interpreter::Any && visited + 1 < stages.len() => continue,
                placed => placed?,
            };
            if interpreter == Interpreter::OrderNoGap && !has_no_gap(&starts, duration, edge) {
                return Err(Refusal::Gap(stage.name.clone()));
            }
            edge = starts.keys().next_back().map(|last| last + duration);
            for (start, gangs) in starts {
                let (span, count) = (self.mirrored(start..start + duration), gangs * stage.gang);
                let amount = stage.size.times(count);
                self.room.change(span.clone(), |room| {
                    room.free.subtract(&amount);
                    room.load.add(&amount);
                });
                periods.push(Period { stage: *index, span, count });
            }
            if periods.len() > MAX_BATCHES {
                return Err(Refusal::TooFine);
            }
            if interpreter == Interpreter::Any {
                break;
            }
        }
        periods.sort_by_key(|period| (period.span.start, period.stage));
        Ok(periods)
    }

    /// The window of the first remaining stage. Under `Aligned`, an ordered stage gets its own
    /// length, and a share of the slack in proportion to its demand.
    fn window(
        &self,
        open: Range<Tick>,
        remaining: &[(usize, &Stage)],
    ) -> Result<Range<Tick>, Refusal> {
        if self.planner == Planner::Greedy || !self.request.is_ordered() {
            return Ok(open);
        }
        let (step, stage) = (self.settings.step, remaining[0].1);
        let slack = open.end
            - open.start
            - remaining.iter().map(|(_, stage)| up(stage.duration, step)).sum::<Tick>();
        let weight = |stage: &Stage| {
            self.shares.of(|name| stage.size.get(name)) * stage.duration * stage.count
        };
        let total: BigInt = remaining.iter().map(|(_, stage)| weight(stage)).sum();
        let extra = (weight(stage) * slack)
            .checked_div(&total)
            .and_then(|extra| Tick::try_from(extra).ok());
        let extra =
            extra.filter(|_| slack >= 0).ok_or_else(|| Refusal::NoTime(stage.name.clone()))?;
        Ok(open.start..open.start + up(stage.duration, step) + down(extra, step))
    }

    fn place(&self, stage: &Stage, window: Range<Tick>, duration: Tick) -> Result<Starts, Refusal> {
        if window.end - window.start < duration {
            return Err(Refusal::NoTime(stage.name.clone()));
        }
        let (gang, gangs) = (&stage.gang_size(), stage.count / stage.gang);
        let real = self.mirrored(window.clone());
        let stretches = self
            .room
            .over(real.clone())
            .map(|(span, room)| (self.mirrored(span), (room.free.holds(gang), room.load.clone())));
        let task = Task {
            window,
            duration,
            step: self.settings.step,
            gangs,
            gang,
            stretches: Curve::from_stretches(stretches),
        };
        let starts = match self.planner {
            Planner::Greedy => allocate::greedy(&task),
            Planner::Aligned => allocate::aligned(&task, self.shares, self.settings.smoothness),
        };
        starts.ok_or_else(|| {
            self.tightest(stage, real).unwrap_or_else(|| Refusal::NoTime(stage.name.clone()))
        })
    }

    /// A refusal that names the stretch of the window in which the fewest gangs fit.
    fn tightest(&self, stage: &Stage, window: Range<Tick>) -> Option<Refusal> {
        let gang = stage.gang_size();
        let (first, room) =
            self.room.over(window.clone()).min_by_key(|(_, room)| room.free.holds(&gang))?;
        let (resource, each) =
            gang.iter().min_by_key(|(name, each)| room.free.get(name).holds(*each))?;
        let free = room.free.get(resource);
        let as_tight = self
            .room
            .over(first.start..window.end)
            .take_while(|(_, room)| room.free.get(resource) == free);
        Some(Refusal::NoRoom {
            stage: stage.name.clone(),
            resource: resource.into(),
            span: first.start..as_tight.last()?.0.end,
            free: free.max(Quantity::ZERO),
            gangs: stage.count / stage.gang,
            each,
        })
    }
}

//! The two allocators. Both work forward in time, so a `Late` request comes with time reversed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use num_bigint::BigInt;

use super::curve::Curve;
use super::share::Shares;
use super::{MAX_BATCHES, Tick, up};
use crate::model::Resources;

/// How many gangs start at each time.
pub type Starts = BTreeMap<Tick, u32>;

/// One stage to place.
pub struct Task<'a> {
    pub window: Range<Tick>,
    pub duration: Tick,
    pub step: Tick,
    pub gangs: u32,
    pub gang: &'a Resources,
    /// For each stretch of the window: the gangs that fit, and everybody's load.
    pub stretches: Curve<(u32, Resources)>,
}

/// Starts each gang as early as it fits. It stops once there are too many starts to record, and the
/// caller then refuses the request.
pub fn greedy(task: &Task<'_>) -> Option<Starts> {
    let mut fits = Curve::from_stretches(
        task.stretches.over(task.window.clone()).map(|(span, (fit, _))| (span, *fit)),
    );
    let (mut starts, mut left, mut start) = (Starts::new(), task.gangs, task.window.start);
    while left > 0 && starts.len() <= MAX_BATCHES {
        let span = Some(start..start + task.duration).filter(|span| span.end <= task.window.end)?;
        // The last of the tightest stretches: no start before its end can do better.
        let (fit, Reverse(tight_end)) =
            fits.over(span.clone()).map(|(stretch, fit)| (*fit, Reverse(stretch.end))).min()?;
        let taken = fit.min(left);
        if taken > 0 {
            starts.insert(start, taken);
            fits.change(span, |fit| *fit -= taken);
            left -= taken;
        }
        let blocked =
            fits.over(tight_end - 1..task.window.end).take_while(|(_, fit)| **fit == 0).last();
        start = up(blocked.map_or(tight_end, |(stretch, _)| stretch.end), task.step);
    }
    Some(starts)
}

/// Adjacent slots that are alike, and so are priced once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    cost: BigInt,
    start: Tick,
    slots: Tick,
    fit: u32,
}

impl Task<'_> {
    /// The fit and the cost of the slot at `start`, with `taken` gangs in it already.
    pub fn price(&self, start: Tick, taken: u32, shares: &Shares) -> (u32, BigInt) {
        let (mut least, mut cost) = (u32::MAX, BigInt::default());
        for (span, (fit, load)) in self.stretches.over(start..start + self.duration) {
            least = least.min(fit.saturating_sub(taken));
            cost += shares.of(|name| load.get(name) + self.gang.get(name).times(taken))
                * (span.end - span.start);
        }
        (least, cost)
    }
}

/// Cuts the window into slots as long as the stage, and puts each batch of gangs in the least loaded.
pub fn aligned(task: &Task<'_>, shares: &Shares, smoothness: u32) -> Option<Starts> {
    let Task { window, duration, .. } = task;
    let slots = Some((window.end - window.start) / duration).filter(|slots| *slots > 0)?;
    let batch =
        u32::try_from(i64::from(task.gangs) / (slots * i64::from(smoothness.max(1)))).ok()?.max(1);

    let (mut runs, mut start) = (BinaryHeap::new(), window.start);
    while start + duration <= window.end {
        let (stretch, _) = task.stretches.over(start..window.end).next()?;
        let (fit, cost) = task.price(start, 0, shares);
        let slots = ((stretch.end - start) / duration).max(1);
        if fit > 0 {
            runs.push(Reverse(Run { cost, start, slots, fit }));
        }
        start += slots * duration;
    }

    let (mut starts, mut left) = (Starts::new(), task.gangs);
    while left > 0 && starts.len() <= MAX_BATCHES {
        let Reverse(run) = runs.pop()?;
        let (start, taken) = (run.start, batch.min(run.fit).min(left));
        if run.slots > 1 {
            runs.push(Reverse(Run { start: start + duration, slots: run.slots - 1, ..run }));
        }
        left -= taken;
        let in_slot = starts.entry(start).or_default();
        *in_slot += taken;
        if left > 0 {
            let (fit, cost) = task.price(start, *in_slot, shares);
            if fit > 0 {
                runs.push(Reverse(Run { cost, start, slots: 1, fit }));
            }
        }
    }
    Some(starts)
}

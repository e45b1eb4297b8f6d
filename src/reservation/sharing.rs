//! The limit on an owner's average over a sliding window.

use std::ops::Range;

use super::Tick;
use super::curve::Curve;
use super::refusal::Refusal;
use super::settings::Sharing;
use crate::model::Resources;

/// One resource's integral from the start of a span.
struct Integral(Vec<Segment>);

/// A stretch over which the amount is constant.
struct Segment {
    start: Tick,
    /// The integral up to `start`.
    before: i128,
    height: i128,
}

impl Integral {
    fn new(curve: &Curve<Resources>, span: Range<Tick>, resource: &str) -> Self {
        let mut sum = 0;
        let segment = |(stretch, amount): (Range<Tick>, &Resources)| {
            let (before, height) = (sum, amount.get(resource).thousandths());
            sum += height * i128::from(stretch.end - stretch.start);
            Segment { start: stretch.start, before, height }
        };
        Self(curve.over(span).map(segment).collect())
    }

    fn until(&self, time: Tick) -> i128 {
        let begun = &self.0[..self.0.partition_point(|segment| segment.start <= time)];
        begun.last().map_or(0, |last| last.before + last.height * i128::from(time - last.start))
    }
}

impl Sharing {
    /// `owned` includes `new`, and covers a window to either side of `span`.
    pub fn check_average(
        &self,
        owned: &Curve<Resources>,
        new: &Curve<Resources>,
        span: &Range<Tick>,
        capacity: &Resources,
    ) -> Result<(), Refusal> {
        let (window, around) = (self.window, span.start - self.window..span.end + self.window);
        // The sum is linear between the starts at which either end of the window meets a change.
        let edges = owned
            .over(around.clone())
            .chain(new.over(around.clone()))
            .map(|(stretch, _)| stretch.start);
        let mut starts: Vec<Tick> =
            edges.flat_map(|edge| [edge, edge - 1, edge - window, edge - window + 1]).collect();
        starts.retain(|start| (around.start..span.end).contains(start));
        starts.sort_unstable();
        for (resource, size) in capacity.iter() {
            let [all, added] =
                [owned, new].map(|curve| Integral::new(curve, around.clone(), resource));
            let allowed = size.percent(self.average, resource).thousandths() * i128::from(window);
            let sum = |integral: &Integral, start: Tick| {
                integral.until(start + window) - integral.until(start)
            };
            if let Some(start) =
                starts.iter().find(|start| sum(&all, **start) > allowed && sum(&added, **start) > 0)
            {
                return Err(Refusal::OverAverage {
                    resource: resource.into(),
                    percent: self.average,
                    span: *start..start + window,
                });
            }
        }
        Ok(())
    }
}

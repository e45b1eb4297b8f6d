//! A value that varies over time, stored as its change points.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Tick;

/// Each value holds until the next point. Before the first, the value is the default.
#[derive(Clone, Debug, Default)]
pub struct Curve<T> {
    points: BTreeMap<Tick, T>,
    before: T,
}

impl<T: Clone + Default + PartialEq> Curve<T> {
    pub fn constant(value: T) -> Self {
        Self { points: BTreeMap::new(), before: value }
    }

    /// From stretches that follow one another, in any order.
    pub fn from_stretches(stretches: impl Iterator<Item = (Range<Tick>, T)>) -> Self {
        Self {
            points: stretches.map(|(span, value)| (span.start, value)).collect(),
            before: T::default(),
        }
    }

    fn at(&self, time: Tick) -> &T {
        self.points.range(..=time).next_back().map_or(&self.before, |(_, value)| value)
    }

    /// The stretches of one value that make up `span`.
    pub fn over(&self, span: Range<Tick>) -> impl Iterator<Item = (Range<Tick>, &T)> {
        let inner = self
            .points
            .range(span.start.saturating_add(1)..span.end.max(span.start.saturating_add(1)));
        let mut starts = [(span.start, self.at(span.start))]
            .into_iter()
            .chain(inner.map(|(time, value)| (*time, value)))
            .peekable();
        std::iter::from_fn(move || {
            let (start, value) = starts.next()?;
            Some((start..starts.peek().map_or(span.end, |(next, _)| *next), value))
        })
        .filter(|(stretch, _)| !stretch.is_empty())
    }

    pub fn change(&mut self, span: Range<Tick>, change: impl Fn(&mut T)) {
        if span.is_empty() {
            return;
        }
        for edge in [span.end, span.start] {
            self.points.insert(edge, self.at(edge).clone());
        }
        self.points.range_mut(span.clone()).for_each(|(_, value)| change(value));
        for edge in [span.end, span.start] {
            if self.at(edge) == self.at(edge - 1) {
                self.points.remove(&edge);
            }
        }
    }

    pub fn last_point(&self) -> Option<Tick> {
        self.points.last_key_value().map(|(time, _)| *time)
    }
}

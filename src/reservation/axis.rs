//! A stretch of time cut into equal cells, for drawing bookings on.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Booking, Period, Tick};
use crate::model::Quantity;

pub struct Axis {
    pub span: Range<Tick>,
    pub cells: Tick,
}

impl Axis {
    /// Never empty, so that a short period still shows.
    pub fn cells_of(&self, span: &Range<Tick>) -> Range<Tick> {
        let length = self.span.end - self.span.start;
        let [first, last] = [span.start, span.end]
            .map(|time| (time - self.span.start).clamp(0, length) * self.cells / length);
        first.min(self.cells - 1)..last.max(first + 1).min(self.cells)
    }

    /// Each stage that has periods, with its label.
    pub fn stages(&self, booking: &Booking) -> Vec<(String, Vec<Period>)> {
        let mut stages = BTreeMap::<_, Vec<_>>::new();
        booking
            .within(self.span.clone())
            .for_each(|period| stages.entry(period.stage).or_default().push(period));
        stages
            .into_iter()
            .map(|(stage, periods)| {
                (booking.stages[stage].name.escape_debug().to_string(), periods)
            })
            .collect()
    }

    /// The most of a resource that is booked in each cell.
    pub fn peaks<'a>(
        &self,
        bookings: impl Iterator<Item = &'a Booking>,
        resource: &str,
    ) -> BTreeMap<Tick, Quantity> {
        let mut changes = BTreeMap::<Tick, Quantity>::new();
        for booking in bookings {
            for period in booking.within(self.span.clone()) {
                let amount = booking.amount(&period).get(resource);
                for (time, change) in
                    [(period.span.start, amount), (period.span.end, Quantity::ZERO - amount)]
                {
                    changes.entry(time).and_modify(|sum| *sum = *sum + change).or_insert(change);
                }
            }
        }
        let (mut peaks, mut level) = (BTreeMap::<Tick, Quantity>::new(), Quantity::ZERO);
        for ((start, change), end) in changes.iter().zip(changes.keys().skip(1)) {
            level = level + *change;
            for cell in self.cells_of(&(*start..*end)) {
                peaks.entry(cell).and_modify(|peak| *peak = level.max(*peak)).or_insert(level);
            }
        }
        peaks.retain(|_, peak| *peak > Quantity::ZERO);
        peaks
    }
}

//! What an accepted request was given.

use std::ops::Range;
use std::sync::Arc;

use smol_str::SmolStr;

use super::Tick;
use crate::model::{Constraints, QueuePath, Resources, UserName};

/// Containers of one stage that start together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Period {
    pub stage: usize,
    pub span: Range<Tick>,
    pub count: u32,
}

/// When a booking's occurrences are, as offsets from the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shifts {
    Listed(Vec<Tick>),
    Every(Tick),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BookedStage {
    pub name: SmolStr,
    /// That of one container.
    pub size: Resources,
    /// How many containers start together.
    pub gang: u32,
    /// Its selector and tolerations, if it gives any.
    pub nodes: Option<Arc<Constraints>>,
}

impl BookedStage {
    /// One whose containers start singly, on any node.
    pub fn new(name: &str, size: Resources) -> Self {
        Self { name: name.into(), size, gang: 1, nodes: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    pub owner: UserName,
    pub queue: QueuePath,
    /// Its place in the order of acceptance.
    pub accepted: jiff::Timestamp,
    pub stages: Vec<BookedStage>,
    pub periods: Vec<Period>,
    pub shifts: Shifts,
    pub recurs: bool,
}

impl Booking {
    /// From the first start to the last end of the first occurrence.
    pub fn extent(&self) -> Range<Tick> {
        let spans = || self.periods.iter().map(|period| &period.span);
        spans().map(|span| span.start).min().unwrap_or(0)
            ..spans().map(|span| span.end).max().unwrap_or(0)
    }

    /// The shifts of the occurrences that overlap `span`.
    pub fn shifts_within(&self, span: &Range<Tick>) -> Vec<Tick> {
        let extent = self.extent();
        let wanted = span.start.saturating_sub(extent.end).saturating_add(1)
            ..span.end.saturating_sub(extent.start);
        match &self.shifts {
            Shifts::Listed(shifts) => {
                shifts.iter().copied().filter(|shift| wanted.contains(shift)).collect()
            }
            Shifts::Every(period) => {
                let first = super::up(wanted.start.max(0), *period);
                let all = std::iter::successors(Some(first), |shift| Some(shift + period));
                all.take_while(|shift| *shift < wanted.end).collect()
            }
        }
    }

    /// The periods of every occurrence that overlap `span`.
    pub fn within(&self, span: Range<Tick>) -> impl Iterator<Item = Period> {
        let shifted = move |shift: Tick| {
            self.periods.iter().map(move |period| Period {
                span: period.span.start + shift..period.span.end + shift,
                ..*period
            })
        };
        (self.shifts_within(&span).into_iter().flat_map(shifted))
            .filter(move |period| period.span.start < span.end && span.start < period.span.end)
    }

    pub fn amount(&self, period: &Period) -> Resources {
        self.stages[period.stage].size.times(period.count)
    }
}

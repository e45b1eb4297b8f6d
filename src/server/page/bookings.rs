//! Reservations in words and on a timeline, above what they take of the capacity.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{more, percent};
use crate::engine::Standing;
use crate::model::syntax::Counted;
use crate::reservation::{Axis, Booking, DAY, Period, ROLLING, Tick, timestamp};
use crate::runtime::Cluster;

const SHOWN: usize = 50;
const CELLS: Tick = 250;
const MARKS: Tick = 5;
const HOUR: Tick = 3600;
/// How many periods of one occurrence get a line.
const PERIODS: usize = 6;
const LOOK_AHEAD: Tick = 14 * DAY;

/// The occurrence that is under way or comes next.
fn upcoming(booking: &Booking, now: Tick) -> Option<Range<Tick>> {
    let extent = booking.extent();
    let shift = *booking.shifts_within(&(now..now.max(extent.start) + ROLLING)).first()?;
    Some(extent.start + shift..extent.end + shift)
}

fn clock(time: Tick) -> String {
    timestamp(time).strftime("%a %H:%M").to_string()
}

/// Such as "60 pods, 240 cpu, 480Gi memory, from Wed 30 Dec 2026 08:00 to 10:00 UTC".
fn in_words(booking: &Booking, period: &Period) -> String {
    let Range { start, end } = period.span;
    let time = if start % 60 == 0 && end % 60 == 0 { "%H:%M" } else { "%H:%M:%S" };
    let date = format!("%a %-d %b %Y {time}");
    format!(
        "{}, {}, from {} to {} UTC",
        Counted(period.count, "pod"),
        booking.amount(period).in_words(),
        timestamp(start).strftime(&date),
        timestamp(end).strftime(if start / DAY == end / DAY { time } else { &date }),
    )
}

/// The periods of the occurrence that have not ended, the earliest first.
fn periods(booking: &Booking, occurrence: &Range<Tick>, now: Tick) -> Vec<Period> {
    let mut all: Vec<_> = booking.within(occurrence.start.max(now)..occurrence.end).collect();
    all.sort_by_key(|period| period.span.start);
    all
}

fn placed(cells: &Range<Tick>) -> String {
    let share = |cells: Tick| percent(u32::try_from(cells * 1_000_000 / CELLS).unwrap_or(0));
    format!("left:{};width:{}", share(cells.start), share(cells.end - cells.start))
}

pub fn view(cluster: &Cluster) -> Markup {
    let (mut all, shortages): (Vec<_>, BTreeMap<_, _>) = cluster.engine.read(|engine| {
        (
            engine
                .reservations()
                .map(|(id, standing)| (id.to_string(), standing.clone()))
                .collect(),
            engine.shortages().map(|(id, why)| (id.to_string(), why.to_owned())).collect(),
        )
    });
    if all.is_empty() {
        return html! { p.quiet { "There are no Reservations." } };
    }
    let now = Timestamp::now().as_second();
    let next = |standing: &Standing| upcoming(standing.booking()?, now);
    all.sort_by_cached_key(|(name, standing)| {
        (next(standing).map_or(Tick::MAX, |span| span.start), name.clone())
    });
    let last = all
        .iter()
        .take(SHOWN)
        .filter_map(|(_, standing)| next(standing))
        .map(|span| span.end)
        .max();
    // Each mark falls on a whole hour.
    let start = now / HOUR * HOUR;
    let step = ((last.unwrap_or(now).min(now + LOOK_AHEAD) - start) / (MARKS * HOUR) + 1) * HOUR;
    let axis = Axis { span: start..start + step * MARKS, cells: CELLS };
    let capacity = cluster.planning_context().capacity;
    let to_come = all.iter().filter_map(|(name, standing)| {
        let booking = standing.booking()?;
        Some((name, booking, periods(booking, &next(standing)?, now).into_iter().next()?))
    });
    html! {
        @if let Some((name, booking, period)) = to_come.min_by_key(|(.., period)| period.span.start) {
            p.lead {
                @if period.span.start <= now { "Open now is " } @else { "The next booking is " }
                strong { (name) } ": " (in_words(booking, &period)) "."
            }
        }
        div.timeline {
            span.quiet { "UTC" }
            div.marks { @for mark in 0..MARKS { time { (clock(start + mark * step)) } } }
            @for (name, standing) in all.iter().take(SHOWN) {
                strong.name { (name) }
                div {
                    @match standing {
                        Standing::Booked(booking) => (booked(&axis, booking, now)),
                        Standing::Undecided => span.quiet { "not planned yet" },
                        Standing::Refused { how, why } => { span.badge.bad { (how) } " " (why) }
                    }
                    @if let Some(why) = shortages.get(name) { div { span.badge.bad { "not honoured" } " " (why) } }
                }
            }
            @for (resource, size) in capacity.iter() {
                @let peaks = axis.peaks(all.iter().filter_map(|(_, standing)| standing.booking()), resource);
                @if let Some(peak) = peaks.values().max() {
                    span { (resource) br; span.quiet { "peak " (peak.rounded()) " of " (size.rounded()) } }
                    div.load role="img" aria-label={ (resource) " booked against capacity" } {
                        @for (cell, amount) in &peaks {
                            span style={ (placed(&(*cell..cell + 1))) ";height:" (percent(amount.share_of(size))) } {}
                        }
                    }
                }
            }
        }
        (more(all.len(), SHOWN, "later Reservation"))
    }
}

fn booked(axis: &Axis, booking: &Booking, now: Tick) -> Markup {
    let coming =
        upcoming(booking, now).map(|span| periods(booking, &span, now)).unwrap_or_default();
    html! {
        @for period in coming.iter().take(PERIODS) {
            div { span.quiet { (booking.stages[period.stage].name) ": " } (in_words(booking, period)) }
        }
        (more(coming.len(), PERIODS, "later start"))
        @if coming.is_empty() { span.quiet { "nothing more is booked" } }
        @for (_, mut periods) in axis.stages(booking) {
            @let () = periods.dedup_by_key(|period| axis.cells_of(&period.span));
            div.lane aria-hidden="true" {
                @for period in &periods { span style=(placed(&axis.cells_of(&period.span))) {} }
            }
        }
    }
}

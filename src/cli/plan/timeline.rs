//! A plan as a picture, for a terminal or a browser.

use std::ops::Range;
use std::sync::Arc;

use jiff::SignedDuration;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::model::syntax::Counted;
use crate::model::{Quantity, Resources};
use crate::reservation::resource::Status;
use crate::reservation::{Axis, Booking, Period, Shifts, Tick, timestamp};

const COLUMNS: Tick = 60;
const PIXELS: Tick = 720;

pub struct Row {
    pub name: String,
    pub status: Status,
    pub booking: Option<Arc<Booking>>,
}

fn bookings(rows: &[Row]) -> impl Iterator<Item = &Booking> {
    rows.iter().filter_map(|row| row.booking.as_deref())
}

/// Covers the first occurrence of each booking.
fn axis(rows: &[Row], cells: Tick) -> Axis {
    let extents = || bookings(rows).map(Booking::extent);
    let start = extents().map(|extent| extent.start).min().unwrap_or(0);
    Axis { span: start..extents().map(|extent| extent.end).max().unwrap_or(start + 1), cells }
}

impl Row {
    /// When a recurring booking comes, in the time zone of its schedule.
    fn occurrences(&self) -> Vec<String> {
        let Some(booking) = self.booking.as_ref().filter(|booking| booking.recurs) else {
            return Vec::new();
        };
        let repeat = self.status.booked.as_ref().and_then(|booked| booked.spec.repeat.as_ref());
        let zone = repeat
            .and_then(|repeat| TimeZoneDatabase::bundled().get(repeat.time_zone.as_ref()?).ok());
        let (extent, zone) = (booking.extent(), zone.unwrap_or(TimeZone::UTC));
        let local = |time| {
            timestamp(time).to_zoned(zone.clone()).strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
        };
        let line = |shift: &Tick| {
            format!("{} to {}", local(extent.start + shift), local(extent.end + shift))
        };
        match &booking.shifts {
            Shifts::Listed(shifts) => shifts.iter().map(line).collect(),
            Shifts::Every(period) => vec![format!(
                "{}, and again every {:#}",
                line(&0),
                SignedDuration::from_secs(*period)
            )],
        }
    }

    fn heading(&self) -> String {
        let phase = self.status.phase.map(|phase| phase.to_string()).unwrap_or_default();
        let messages: Vec<&str> =
            self.status.conditions.iter().map(|condition| condition.message.as_str()).collect();
        format!(
            "{}  {phase}: {}",
            self.name.escape_debug(),
            messages.join("; ").replace(char::is_control, " ")
        )
    }
}

pub fn text(rows: &[Row], capacity: &Resources) -> String {
    let axis = axis(rows, COLUMNS);
    let line = |label: &str, cell: &dyn Fn(Tick) -> char, note: String| {
        format!("  {label:<14.14} {}  {note}", (0..COLUMNS).map(cell).collect::<String>())
    };
    let mut lines = Vec::new();
    for row in rows {
        lines.push(row.heading());
        for (stage, periods) in row.booking.iter().flat_map(|booking| axis.stages(booking)) {
            let cell = |at| {
                if periods.iter().any(|period| axis.cells_of(&period.span).contains(&at)) {
                    '█'
                } else {
                    '·'
                }
            };
            let most = periods.iter().map(|period| period.count).max().unwrap_or(0);
            lines.push(line(
                &stage,
                &cell,
                format!("{} of up to {most}", Counted(periods.len(), "start")),
            ));
        }
        lines.extend(row.occurrences().iter().map(|times| format!("  {times}")));
    }
    if rows.iter().any(|row| row.booking.is_some()) {
        lines.push(format!(
            "\n{:17}{:<40}{}",
            "Load",
            timestamp(axis.span.start).to_string(),
            timestamp(axis.span.end)
        ));
    }
    for (resource, size) in capacity.iter() {
        let peaks = axis.peaks(bookings(rows), resource);
        let Some(peak) = peaks.values().max() else { continue };
        let bar = |amount: &Quantity| {
            "▁▂▃▄▅▆▇█".chars().nth((amount.share_of(size).saturating_sub(1) / 125_000) as usize)
        };
        lines.push(line(
            resource,
            &|at| peaks.get(&at).and_then(bar).unwrap_or('·'),
            format!("peak {peak} of {size}"),
        ));
    }
    lines.join("\n")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn svg(rows: &[Row], capacity: &Resources) -> String {
    const LEFT: Tick = 150;
    const LINE: Tick = 22;
    const CHART: u32 = 60;
    let (axis, mut parts, mut y) = (axis(rows, PIXELS), Vec::new(), LINE);
    let label = |x: Tick, y: Tick, class: &str, text: &str| {
        format!(r#"<text x="{x}" y="{y}" class="{class}">{}</text>"#, escaped(text))
    };
    let bar = |cells: Range<Tick>, bottom: Tick, height: Tick, class: &str, title: &str| {
        let (x, y, width) = (LEFT + cells.start, bottom - height, cells.end - cells.start);
        format!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" class="{class}"><title>{}</title></rect>"#,
            escaped(title)
        )
    };
    if rows.iter().any(|row| row.booking.is_some()) {
        parts.push(label(LEFT, y, "", &timestamp(axis.span.start).to_string()));
        parts.push(label(LEFT + PIXELS, y, "end", &timestamp(axis.span.end).to_string()));
    }
    for row in rows {
        for part in row.heading().split("; ") {
            y += LINE;
            parts.push(label(8, y, if row.booking.is_some() { "name" } else { "refused" }, part));
        }
        for (stage, periods) in row.booking.iter().flat_map(|booking| axis.stages(booking)) {
            y += LINE;
            parts.extend([
                label(24, y, "", &format!("{stage:.16}")),
                bar(0..PIXELS, y + 3, 16, "track", ""),
            ]);
            let title = |period: &Period| {
                format!(
                    "{} from {} to {}",
                    period.count,
                    timestamp(period.span.start),
                    timestamp(period.span.end)
                )
            };
            parts.extend(periods.iter().map(|period| {
                bar(axis.cells_of(&period.span), y + 3, 16, "period", &title(period))
            }));
        }
    }
    for (resource, size) in capacity.iter() {
        let peaks = axis.peaks(bookings(rows), resource);
        let Some(peak) = peaks.values().max() else { continue };
        y += LINE + Tick::from(CHART);
        parts.extend([
            label(8, y - LINE, "name", resource),
            label(8, y, "", &format!("peak {peak} of {size}")),
            bar(0..PIXELS, y, CHART.into(), "track", ""),
        ]);
        parts.extend(peaks.iter().map(|(at, amount)| {
            bar(
                *at..at + 1,
                y,
                (amount.share_of(size) * CHART).div_ceil(1_000_000).into(),
                "load",
                "",
            )
        }));
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12" style="background:#fff">
<style>.name{{font-weight:bold}}.refused{{fill:#b3261e}}.end{{text-anchor:end}}.track{{fill:#eef0f3}}.period{{fill:#3b6fd4;stroke:#fff}}.load{{fill:#5b6472;shape-rendering:crispEdges}}</style>
{}
</svg>"#,
        LEFT + PIXELS + 130,
        y + LINE,
        parts.join("\n")
    )
}

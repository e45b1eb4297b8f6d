//! Capacity booked ahead: YARN's planners as plain rules, and the `Reservation` resource.
//!
//! Times are whole seconds since the epoch. Work grows with the points at which a curve changes,
//! never with the steps between them.

mod allocate;
mod attempt;
mod axis;
mod booking;
mod curve;
mod definition;
mod plan;
mod pools;
mod refusal;
mod request;
pub mod resource;
mod review;
mod schedule;
mod settings;
mod share;
mod sharing;
mod store;
#[cfg(test)]
mod tests;

pub use axis::Axis;
pub use booking::{BookedStage, Booking, Period, Shifts};
pub use definition::definition;
pub use request::PlanningContext;
pub use review::seconds;
pub use schedule::ROLLING;
pub use settings::{Reclaim, Settings, Sharing};
pub use store::ReservationStore;

/// Seconds since the epoch, or a length in seconds.
pub type Tick = i64;

const MAX_STAGES: usize = 100;
/// The most separate starts in one occurrence. A day of a recurring booking may have twice as many.
const MAX_BATCHES: usize = 5000;
pub const DAY: Tick = 86_400;

pub fn timestamp(tick: Tick) -> jiff::Timestamp {
    jiff::Timestamp::from_second(tick).unwrap_or(if tick < 0 {
        jiff::Timestamp::MIN
    } else {
        jiff::Timestamp::MAX
    })
}

/// The first whole second that is not before `time`.
pub fn tick_after(time: jiff::Timestamp) -> Tick {
    time.as_second() + i64::from(time.subsec_nanosecond() > 0)
}

/// Rounds down to a multiple of `step`.
fn down(tick: Tick, step: Tick) -> Tick {
    tick.div_euclid(step) * step
}

/// Rounds up to a multiple of `step`.
fn up(tick: Tick, step: Tick) -> Tick {
    -down(-tick, step)
}

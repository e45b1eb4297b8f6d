//! Pauses between tries of something that failed.

use jiff::{SignedDuration, Timestamp};

const FIRST: SignedDuration = SignedDuration::from_millis(100);
pub const LONGEST: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Backoff {
    pub until: Timestamp,
    pub delay: SignedDuration,
}

impl Backoff {
    /// A pause twice as long as the `last`, up to `longest`.
    pub fn after(last: Option<Self>, longest: SignedDuration, now: Timestamp) -> Self {
        let delay = last.map_or(FIRST, |last| (last.delay * 2).min(longest));
        Self { until: later(now, delay), delay }
    }
}

pub fn later(now: Timestamp, by: SignedDuration) -> Timestamp {
    now.saturating_add(by).unwrap_or(Timestamp::MAX)
}

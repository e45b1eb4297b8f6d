//! Cron schedules in a time zone.

use croner::Cron;
use croner::errors::CronError;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::{DAY, Tick, timestamp};
use crate::model::syntax::Quoted;

/// How far ahead a cron booking's occurrences are checked and kept.
pub const ROLLING: Tick = 35 * DAY;

#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

#[derive(Debug, thiserror::Error)]
pub enum BadSchedule {
    #[error("repeat.cron has five fields: minute, hour, day, month and weekday")]
    Fields,
    #[error("repeat.cron: {}", Quoted(&cause.to_string()))]
    Cron { cause: CronError },
    #[error("{} is not a time zone such as Europe/Paris", Quoted(.0))]
    Zone(String),
}

impl Schedule {
    pub fn parse(cron: &str, zone: &str) -> Result<Self, BadSchedule> {
        if !cron.trim().starts_with('@') && cron.split_whitespace().count() != 5 {
            return Err(BadSchedule::Fields);
        }
        // The bundled database, so that every replica agrees and no image needs one.
        let zones = TimeZoneDatabase::bundled();
        Ok(Self {
            cron: cron.parse().map_err(|cause| BadSchedule::Cron { cause })?,
            zone: zones.get(zone).map_err(|_| BadSchedule::Zone(zone.into()))?,
        })
    }

    /// The schedule's times from `start` on. A time that daylight saving skips comes at the end of
    /// the gap, and one that it repeats comes once.
    pub fn times(&self, start: Tick) -> impl Iterator<Item = Tick> {
        self.cron
            .iter_after(timestamp(start - 1).to_zoned(self.zone.clone()))
            .map(|time| time.timestamp().as_second())
    }
}

//! Why a request is not booked.

use std::ops::Range;

use smol_str::SmolStr;

use super::{MAX_BATCHES, Tick, timestamp};
use crate::model::Quantity;
use crate::model::syntax::Counted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("stage {}: there is too little time left before the deadline", .0.escape_debug())]
    NoTime(SmolStr),
    #[error(
        "stage {} does not fit: {free:#} {resource} is free from {} to {}, and it needs {} of \
         {each:#}",
        stage.escape_debug(), timestamp(span.start), timestamp(span.end), Counted(gangs, "gang")
    )]
    NoRoom {
        stage: SmolStr,
        resource: SmolStr,
        span: Range<Tick>,
        free: Quantity,
        gangs: u32,
        each: Quantity,
    },
    #[error("stage {} cannot run without a gap", .0.escape_debug())]
    Gap(SmolStr),
    #[error(
        "the owner's bookings would average over {percent}% of the {resource} from {} to {}",
        timestamp(span.start), timestamp(span.end)
    )]
    OverAverage { resource: SmolStr, percent: u32, span: Range<Tick> },
    #[error(
        "it would take over {MAX_BATCHES} separate starts, or twice that in a day; use larger \
         gangs or a longer period"
    )]
    TooFine,
}

impl Refusal {
    pub fn a_later_deadline_may_help(&self) -> bool {
        !matches!(self, Self::Invalid(_) | Self::Forbidden(_) | Self::TooFine)
    }
}

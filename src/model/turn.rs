//! A pod's place among others that wait.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Revision, Uid};

/// Higher priority first, then older. Creation times are whole seconds, so the revision at which we
/// first saw the pod breaks ties.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn(Reverse<i32>, i64, Revision, Uid);

impl Turn {
    pub fn new(priority: i32, created: Option<Timestamp>, revision: Revision, uid: Uid) -> Self {
        Self(Reverse(priority), created.map_or(0, Timestamp::as_second), revision, uid)
    }

    pub fn priority(&self) -> i32 {
        self.0.0
    }

    pub fn second(&self) -> i64 {
        self.1
    }

    pub fn revision(&self) -> Revision {
        self.2
    }

    /// Lower is older.
    pub fn age(&self) -> i128 {
        (i128::from(self.1) << 64) + i128::from(u64::from(self.2))
    }

    pub fn uid(&self) -> &Uid {
        &self.3
    }
}

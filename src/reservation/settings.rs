//! How the operator has set planning up.

use super::{DAY, Tick};
use crate::model::{Namespace, Resources};

/// The `reservations` section of `berth.yaml`.
#[derive(Clone, Debug)]
pub struct Settings {
    pub step: Tick,
    pub horizon: Tick,
    pub max_period: Tick,
    pub smoothness: u32,
    pub sharing: Option<Sharing>,
    /// What there is to book, in place of the live nodes.
    pub capacity: Option<Resources>,
    /// The namespaces that may book, if there are no queues.
    pub namespaces: Vec<Namespace>,
    pub lead_time: Tick,
    pub reclaim: Reclaim,
    /// How long before its start a booking evicts.
    pub reclaim_time: Tick,
    pub guard_time: Tick,
    pub claim_time: Tick,
    pub capacity_grace: Tick,
}

/// Which managed pods are evicted from booked room: none, those that their owners make again at no
/// cost, or any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
pub enum Reclaim {
    Never,
    #[default]
    Replaceable,
    Evict,
}

/// Limits on each owner, in percent of the capacity.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    pub peak: u32,
    pub average: u32,
    pub window: Tick,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            step: 60,
            horizon: 366 * DAY,
            max_period: DAY,
            smoothness: 10,
            sharing: None,
            capacity: None,
            namespaces: Vec::new(),
            lead_time: 600,
            reclaim: Reclaim::default(),
            reclaim_time: 60,
            guard_time: DAY,
            claim_time: 300,
            capacity_grace: 300,
        }
    }
}

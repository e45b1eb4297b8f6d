//! Which node: locality, then spread, then the pod's own preferences.

pub mod affinity;
mod locality;
mod offer;
mod placer;
#[cfg(test)]
mod tests;

pub use offer::{Offer, Verdict, filter, preemptible, scores};

use crate::model::ask::BadAsk;
use crate::model::keys;

/// Why a pod may not have a node. The scheduler counts equal texts, so none names the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("node(s) not in {0}")]
    Outside(&'static str),
    #[error("node(s) in {}", keys::AVOID_NODES)]
    Avoided,
    #[error("node(s) whose labels berth has not seen yet")]
    Unseen,
    #[error("node(s) refused by berth for a bad {0}")]
    BadAsk(Box<BadAsk>),
}

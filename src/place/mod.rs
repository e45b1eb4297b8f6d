//! Which node: locality, then spread, then the pod's own preferences.

pub mod affinity;
mod anywhere;
mod balance;
mod extender;
pub mod fit;
mod inter_pod;
mod ladder;
mod no_fit;
mod node_view;
mod placer;
mod pod_set;
pub mod room;
mod shortlist;
#[cfg(test)]
mod tests;
mod topology_counts;

use std::num::NonZeroU32;

pub use anywhere::Choice;
pub use balance::Balance;
pub use extender::{Verdict, filter, preemptible, scores};
pub use ladder::{Ladder, NamesNothing};
pub use no_fit::{Blocked, KeptOut, NoFit};
pub use node_view::CandidateNode;
use node_view::NodeView;
pub use placer::{Placer, Snapshot};
use smol_str::SmolStr;

use crate::model::keys;
use crate::model::options::{BadOption, Level};

/// Why a pod may not have a node. The scheduler counts equal texts, so none names the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("node(s) not in {0}")]
    Outside(&'static str),
    #[error("node(s) beyond the pod's last locality rung, {}", .0.as_str())]
    PastLastRung(Level),
    #[error("node(s) on the locality rung {}, which is not open yet", .0.as_str())]
    NotYet(Level),
    #[error("node(s) at {key}={0}", key = keys::MAX_PER_NODE)]
    NodeLimit(NonZeroU32),
    #[error("node(s) that would exceed {}={max} by {level}", keys::MAX_SKEW)]
    Skew { level: SmolStr, max: NonZeroU32 },
    #[error("node(s) without the label {0}")]
    Unlabelled(SmolStr),
    #[error("node(s) outside the pod's node selector or affinity")]
    Selector,
    #[error("node(s) cordoned, or with a taint that the pod does not tolerate")]
    Tainted,
    #[error("node(s) that the pod's volumes cannot reach")]
    Volume,
    #[error("node(s) away from the pods that its affinity requires")]
    PodAffinity,
    #[error("node(s) near a pod that its anti-affinity forbids")]
    AntiAffinity,
    #[error("node(s) near a pod whose anti-affinity forbids this one")]
    OthersAntiAffinity,
    #[error("node(s) that would break its topology spread by {0}")]
    TopologySpread(SmolStr),
    #[error("node(s) short of {0}")]
    Short(SmolStr),
    #[error("node(s) where a host port is taken")]
    PortTaken,
    #[error("node(s) whose room berth keeps for executors, a reservation or a pod that waits")]
    Held,
    #[error("node(s) in {}", keys::AVOID_NODES)]
    Avoided,
    #[error("node(s) whose labels berth has not seen yet")]
    Unseen,
    #[error("node(s) refused by berth for a bad {0}")]
    BadOption(Box<BadOption>),
}

impl Refusal {
    /// Whether the message of a `PodScheduled` condition has one of berth's refusals that may be lifted later.
    pub fn is_named_in(failure: &str) -> bool {
        ["berth", "locality rung"].iter().any(|words| failure.contains(words))
    }
}

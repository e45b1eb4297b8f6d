//! A plan to preempt, as it is stored on the pod that is to start.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Labels, NodeName, Resources, Uid, keys};

/// This is the stored format of `berth.dev/preempting`. If `room` is empty the plan has ended, and
/// `until` is when the pod may have another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PreemptionRecord {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub room: Vec<PlannedRoom>,
    /// Each list is one pod, or pods that are evicted together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Vec<Uid>>,
    /// The resources that would be lacking with no eviction.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short: Vec<SmolStr>,
    pub until: Timestamp,
    /// How many earlier plans did not get the pod started.
    pub failures: u8,
}

/// How many pods of one size the plan puts on each node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannedRoom {
    pub each: Resources,
    pub nodes: BTreeMap<NodeName, u32>,
}

impl PreemptionRecord {
    pub fn recorded(annotations: &Labels) -> Option<Box<Self>> {
        serde_json::from_str(annotations.get(keys::PREEMPTING)?).ok()
    }

    pub fn record(&self) -> SmolStr {
        serde_json::json!(self).to_string().into()
    }
}

impl PlannedRoom {
    pub fn by_node(all: &[Self]) -> BTreeMap<&NodeName, Resources> {
        let mut amounts = BTreeMap::<_, Resources>::new();
        for Self { each, nodes } in all {
            for (node, count) in nodes {
                amounts.entry(node).or_default().add(&each.times(*count));
            }
        }
        amounts
    }

    pub fn total(all: &[Self]) -> Resources {
        let mut total = Resources::default();
        for amount in Self::by_node(all).values() {
            total.add(amount);
        }
        total
    }
}

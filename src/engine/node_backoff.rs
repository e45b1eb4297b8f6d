//! Nodes that the scheduler has refused to a group's pods.
//!
//! The emptiest node stays the emptiest while the scheduler refuses it, and would be chosen for
//! every pod. But one pod's reason need not be another's, and passing a node over costs skew.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::backoff::later;
use crate::model::{Group, IndexMap, NodeName, Pod};

const AVOIDED_FOR: SignedDuration = SignedDuration::from_mins(1);
/// How many pods have to be bound elsewhere, since a lost race or one pod's volume says little.
const REFUSALS: u32 = 3;

/// What shows that the scheduler has refused a node.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// It bound a pod to another node than berth's choice.
    BoundElsewhere,
    /// A pod that was pinned to the node never started. Once is enough.
    StuckWhilePinned,
}

#[derive(Clone, Default)]
struct Refusals {
    count: u32,
    until: Timestamp,
}

#[derive(Clone, Default)]
pub struct NodeBackoff(IndexMap<Arc<Group>, IndexMap<NodeName, Refusals>>);

impl NodeBackoff {
    pub fn refused(
        &mut self,
        group: Arc<Group>,
        node: NodeName,
        evidence: Evidence,
        now: Timestamp,
    ) {
        let weight = match evidence {
            Evidence::BoundElsewhere => 1,
            Evidence::StuckWhilePinned => REFUSALS,
        };
        let refusals = self.0.entry(group).or_default().entry(node).or_default();
        refusals.count = refusals.count.saturating_add(weight);
        refusals.until = later(now, AVOIDED_FOR);
    }

    pub fn avoided_by(&self, pod: &Pod) -> impl Fn(&str) -> bool {
        let nodes = pod.group.as_ref().and_then(|group| self.0.get(group));
        move |node| {
            nodes
                .and_then(|nodes| nodes.get(node))
                .is_some_and(|refusals| refusals.count >= REFUSALS)
        }
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.0.retain(|_, nodes| {
            nodes.retain(|_, refusals| refusals.until > now);
            !nodes.is_empty()
        });
    }
}

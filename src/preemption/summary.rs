//! A plan in words, for Events and explanations.

use std::collections::BTreeMap;
use std::fmt;

use smol_str::SmolStr;

use crate::model::syntax::Counted;
use crate::model::{NodeName, PodRef, QueuePath};

/// How many nodes an Event names.
const NAMED_NODES: usize = 5;

/// Its text names no victim, since the claimant's owner may have no right to see those.
#[derive(Clone, Debug, PartialEq)]
pub struct PlanSummary {
    pub victims: Vec<(PodRef, QueuePath)>,
    pub nodes: Vec<NodeName>,
    pub short: Vec<SmolStr>,
}

impl fmt::Display for PlanSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        self.victims.iter().for_each(|(_, queue)| *counts.entry(queue).or_default() += 1);
        let counts: Vec<_> = counts
            .iter()
            .map(|(queue, count)| format!("{} of {queue}", Counted(count, "pod")))
            .collect();
        let named: Vec<&str> = self.nodes.iter().take(NAMED_NODES).map(|node| &**node).collect();
        write!(
            f,
            "{} for {}, to run on {}",
            counts.join(" and "),
            self.short.join(" and "),
            named.join(", ")
        )?;
        match self.nodes.len() - named.len() {
            0 => Ok(()),
            more => write!(f, " and {}", Counted(more, "more node")),
        }
    }
}

//! The scheduler's calls, and remembering the pods that `/filter` refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use crate::cache::Progress;
use crate::model::{NodeName, Pod, PodUid};
use crate::place::{self, CandidateNode, Placer, Refusal, Verdict};

/// The scheduler offers every feasible node up to this many, and a sample beyond.
const SAMPLE_FLOOR: usize = 100;
/// How long to remember a refusal of a pod that the watch never shows.
const UNWATCHED: SignedDuration = SignedDuration::from_mins(1);

/// A pod that `/filter` refused.
#[derive(Clone)]
pub struct Refused {
    at: Timestamp,
    /// Nodes that berth would allow but the scheduler did not offer. Room on them must not wake the
    /// pod, or it would be refused and woken for ever.
    pub not_offered: Arc<BTreeSet<NodeName>>,
}

impl Refused {
    pub fn is_stale(&self, now: Timestamp) -> bool {
        now.duration_since(self.at) > UNWATCHED
    }
}

impl Engine {
    /// Chooses and assumes in one call, since the binding reaches the watch only later.
    pub fn filter<'a>(
        &mut self,
        mut pod: Pod,
        candidates: &[CandidateNode<'a>],
        now: Timestamp,
    ) -> Verdict<'a> {
        self.cache.gangs.identify(&mut pod);
        let uid = pod.id.uid.clone();
        let verdict = place::filter(self.snapshot(now), &pod, candidates);
        // A pod that is refused again stays parked, or its hold would be lifted and set at each attempt.
        if self.refused.swap_remove(&uid).is_some() && !matches!(verdict, Verdict::Refused(_)) {
            self.unpark(&uid);
        }
        if let Verdict::Refused(nodes) = &verdict
            && let Some(placer) = Placer::new(self.snapshot(now), &pod)
        {
            let is_whole_list = nodes.len() < SAMPLE_FLOOR;
            let not_offered = if is_whole_list {
                placer.open_nodes().map(NodeName::from).collect()
            } else {
                BTreeSet::new()
            };
            self.refused.insert(uid.clone(), Refused { at: now, not_offered: not_offered.into() });
            self.note_if_pending(&uid);
        }
        let choice = if let Verdict::Chosen(node) = verdict { Some(node) } else { None };
        self.assume_or_forget(pod, choice, now);
        verdict
    }

    pub fn prioritize(
        &mut self,
        pod: Pod,
        candidates: &[CandidateNode<'_>],
        now: Timestamp,
    ) -> Vec<u8> {
        let (scores, choice) = place::scores(self.snapshot(now), &pod, candidates);
        self.assume_or_forget(pod, choice, now);
        scores
    }

    fn assume_or_forget(&mut self, mut pod: Pod, node: Option<&str>, now: Timestamp) {
        let Some(node) = node else { return self.cache.forget(&pod.id.uid) };
        self.policy.trim(&mut pod);
        self.cache.assume(pod, node.into(), Progress::Released, now);
    }

    /// A new leader learns of its predecessor's refusals from the pod's `PodScheduled` condition.
    pub(super) fn recall_refusal(&mut self, uid: &PodUid, now: Timestamp) {
        let failure =
            self.cache.pod(uid).and_then(|pod| pod.unbound.as_ref()?.attempts.failure.as_ref());
        if failure.is_some_and(|failure| Refusal::is_named_in(failure)) {
            self.refused
                .entry(uid.clone())
                .or_insert_with(|| Refused { at: now, not_offered: Arc::default() });
        }
    }
}

//! Whether one gated pod goes, to which node, and with what written on it.

use jiff::Timestamp;

use super::Engine;
use super::effect::Ungate;
use super::equivalence::EquivalenceClass;
use crate::cache::NodeInfo;
use crate::model::options::Strategy;
use crate::model::{MemberRole, Node, NodeSelectorTerm, Release, keys, narrowing};
use crate::place::{Blocked, Choice, KeptOut, NoFit, Placer, Snapshot, affinity};
use crate::quota::Entitlement;

pub enum Decision {
    Release(Box<Ungate>, Destination),
    Wait(Box<NoFit>),
}

/// Where a released pod is expected to go.
pub enum Destination {
    /// The pod is assumed on this node.
    Node(Choice),
    /// It asked berth for a node, and none has room.
    NoRoom(Blocked),
    /// It has no node, and did not ask berth for one.
    Unknown,
}

impl Engine {
    /// A nomination makes the scheduler skip its scoring. So a pod that asks berth for no placement
    /// is nominated only if room is held for it, or if the scheduler could put it in room held for
    /// another.
    pub(super) fn must_be_told_its_node(
        &self,
        placer: &Placer<'_>,
        class: &EquivalenceClass,
    ) -> bool {
        placer.options.is_placed_by_us()
            || class.domain.is_some()
            || placer.access.has_own()
            || placer.could_take_held_room(&self.cache)
    }

    pub(super) fn decide(
        &mut self,
        class: &EquivalenceClass,
        entitlement: Entitlement,
        now: Timestamp,
    ) -> Option<Decision> {
        let uid = &class.pod.id.uid;
        if self.is_kept_out_for_bookings(uid, true, now) && !self.is_admitted(&class.pod, now) {
            return Some(Decision::Wait(
                NoFit { kept_out: Some(KeptOut::FromAnyNode), ..NoFit::default() }.into(),
            ));
        }
        let snapshot = Snapshot { entitlement, ..self.snapshot(now) };
        let placer = Placer::new(snapshot, &class.pod)?;
        let considered = |node: &Node| class.considers(node);
        let is_told = self.must_be_told_its_node(&placer, class);
        let (choice, seen) = if is_told {
            (self.choose(&placer, considered), 0)
        } else {
            placer.first_fit(self.next_node, considered)
        };
        let mut passes = usize::from(is_told) + placer.passes_to_build();
        let with_node = choice.and_then(|choice| {
            let ungate = self.ungate(&placer, class, Some(&choice).filter(|_| is_told), now)?;
            Some(Decision::Release(ungate, Destination::Node(choice)))
        });
        let decision = with_node
            .or_else(|| self.decide_without_node(&placer, class, entitlement, &mut passes, now));
        self.advance_first_fit(seen);
        self.spend(passes);
        decision
    }

    /// Whether a pod that has found no node stays gated, or is left to the scheduler. The scheduler would
    /// give it whatever room comes free, so it stays if that could be the wrong room.
    fn decide_without_node(
        &self,
        placer: &Placer<'_>,
        class: &EquivalenceClass,
        entitlement: Entitlement,
        passes: &mut usize,
        now: Timestamp,
    ) -> Option<Decision> {
        let pod = &class.pod;
        let ungate = self.ungate(placer, class, None, now);
        let asks_for_node = placer.options.is_placed_by_us();
        let is_borrower = entitlement == Entitlement::Borrower;
        let is_kept_out =
            self.is_kept_out_for_bookings(&pod.id.uid, false, now) && !self.is_admitted(pod, now);
        let may_preempt = self.stays_for_preemption(pod, true);
        let may_stay = asks_for_node
            || is_borrower
            || is_kept_out
            || may_preempt
            || self.cache.has_held_room();
        if !may_stay {
            return Some(Decision::Release(ungate?, Destination::Unknown));
        }
        *passes += 1;
        let mut no_fit = placer.no_fit(|node| class.considers(node));
        no_fit.kept_out = (is_kept_out && no_fit.has_usable_node).then_some(KeptOut::FromScheduler);
        no_fit.stays_for_preemption =
            may_preempt && self.stays_for_preemption(pod, no_fit.has_usable_node);
        let must_choose = placer.options.strategy() == Some(Strategy::BestFit)
            && self.policy.is_kube_scheduler(&placer.unbound.scheduler);
        let stays = !no_fit.held.is_empty()
            || self.nomination_for(pod).is_some()
            || no_fit.stays_for_preemption
            || no_fit.has_usable_node && (is_borrower || must_choose || is_kept_out);
        Some(match ungate.filter(|_| !stays) {
            Some(ungate) if asks_for_node => {
                Decision::Release(ungate, Destination::NoRoom(no_fit.blocked))
            }
            Some(ungate) => Decision::Release(ungate, Destination::Unknown),
            None => Decision::Wait(no_fit.into()),
        })
    }

    /// Room that is held for the pod comes first. A node that the scheduler has refused to its group
    /// is passed over, if another is as local.
    fn choose(&self, placer: &Placer<'_>, considered: impl Fn(&Node) -> bool) -> Option<Choice> {
        let is_own = |_: &Node, info: &NodeInfo| {
            info.holds.iter().any(|hold| placer.access.owns(&hold.usable_by))
        };
        if placer.access.has_own()
            && let Some(choice) = placer.best(is_own)
        {
            return Some(choice);
        }
        let best = placer.best(|node, _| considered(node))?;
        let is_avoided = self.node_backoff.avoided_by(placer.pod);
        if !is_avoided(&best.node) {
            return Some(best);
        }
        let other = placer.best(|node, _| considered(node) && !is_avoided(&node.name));
        Some(other.filter(|other| other.level <= best.level).unwrap_or(best))
    }

    /// The patch that releases the pod. `None` if it cannot go without a node.
    pub(super) fn ungate(
        &self,
        placer: &Placer<'_>,
        class: &EquivalenceClass,
        choice: Option<&Choice>,
        now: Timestamp,
    ) -> Option<Box<Ungate>> {
        let (pod, unbound) = (placer.pod, placer.unbound);
        let own = &unbound.constraints.required;
        let (release, mut terms) = self.release_terms(placer, choice)?;
        if let Some((key, value)) = &class.domain {
            terms = affinity::appended(&terms, &affinity::labelled(key, [value.clone()]));
        }
        let gated = self.gated(&pod.id.uid)?;
        let terms = (terms != *own).then_some(terms);
        let mut annotations = self.quota.correction(pod).unwrap_or_default();
        annotations.extend_from_slice(&gated.annotations);
        if let Some(terms) = &terms {
            annotations.push((keys::NARROWED, narrowing::record(own, terms)));
        }
        if class.domain.is_some() && !gated.is_admitted() {
            annotations.extend(self.record_for_spare(pod).map(|record| (keys::HELD, Some(record))));
        }
        if unbound.preempting.is_some() {
            annotations.push((keys::PREEMPTING, None));
        }
        if unbound.wait_record.is_some() {
            annotations.push((keys::WAITING, None));
        }
        // A new leader reads a gang's nominations to finish its release.
        let keeps_nomination = matches!(release, Release::Nominated(_))
            || matches!(pod.workload_role(), Some(MemberRole::Gang(_)))
                && !pod.has_topology_spread();
        let nominee = release.node().filter(|_| keeps_nomination).cloned();
        Some(Box::new(Ungate {
            release,
            renominate: nominee != unbound.nominated,
            nominee,
            terms,
            level: choice
                .filter(|_| placer.options.locality.has_ladder())
                .map(|choice| choice.level),
            waited: (gated.last_wait, now.duration_since(unbound.created.unwrap_or(now))),
            annotations,
        }))
    }

    /// How the pod is released, and its required node affinity. A pod with no node is released
    /// unless it waits for a spread limit or a rung, so that autoscalers and preemption can help
    /// it. The scheduler may ignore a nomination, so every hard rule goes into the affinity.
    fn release_terms(
        &self,
        placer: &Placer<'_>,
        choice: Option<&Choice>,
    ) -> Option<(Release, Vec<NodeSelectorTerm>)> {
        let Placer { unbound, options, ladder, .. } = placer;
        let own = &unbound.constraints.required;
        let follows_nominations = self.policy.is_kube_scheduler(&unbound.scheduler);
        let is_limited = options.has_limits() && follows_nominations;
        let confined = |rung| {
            if !options.locality.has_ladder() {
                return Some(own.clone());
            }
            affinity::for_rung(ladder, rung, self.cache.objects())
                .map(|rung| affinity::appended(own, &rung))
        };
        let pinned = |node| affinity::appended(own, &affinity::only_node(node));
        Some(match choice {
            None if is_limited || ladder.next_opens.is_some() => return None,
            None => (Release::Unplaced, confined(ladder.open)?),
            Some(Choice { node, .. }) if is_limited => {
                (Release::Pinned(node.clone()), pinned(node))
            }
            Some(Choice { node, level }) => {
                // Another scheduler takes no nomination, so the rung reached is all that it is given.
                let (release, rung) = if follows_nominations {
                    (Release::Nominated(node.clone()), options.locality.last_rung())
                } else {
                    (Release::Unplaced, *level)
                };
                let labels = &self.cache.node(node)?.labels;
                let allows_choice = |terms: &Vec<NodeSelectorTerm>| {
                    terms.is_empty() || terms.iter().any(|term| term.matches(node, labels))
                };
                (release, confined(rung).filter(allows_choice).unwrap_or_else(|| pinned(node)))
            }
        })
    }
}

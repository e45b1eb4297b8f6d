//! Pods that found no node, set aside by what could change that.
//!
//! Pods of one [`EquivalenceClass`] find the same nodes, so only the first is tried again. When a node
//! changes, that node alone is tested against the classes that could use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use super::equivalence::{EquivalenceClass, has_room_on};
use super::passing::{Passed, Passer};
use super::queue::Timer;
use crate::cache::{NodeId, NodeSet, UsableBy, Waiter};
use crate::model::{Group, IndexMap, Node, PodSelector, PodUid, QueueOrder};
use crate::place::{KeptOut, NoFit, Refusal, Snapshot, fit};
use crate::quota::Entitlement;

#[derive(Clone)]
struct ParkedClass {
    /// Each pod, with the value that `passed` had when it was parked.
    pods: BTreeMap<QueueOrder, Passed>,
    passed: Passed,
    /// The youngest pod that has been recorded as starved. Whatever passed it passed the older ones too.
    starved_up_to: Option<QueueOrder>,
    no_fit: NoFit,
    /// The entitlement and the pod that the last search was made with.
    entitlement: Entitlement,
    searched_for: PodUid,
    /// Nodes that had room for the class at some time since its last search.
    hints: NodeSet,
    /// Something has changed that only a search of all nodes can judge.
    needs_search: bool,
}

impl ParkedClass {
    fn first_if_worth_trying(&self) -> Option<QueueOrder> {
        self.pods.keys().next().filter(|_| self.needs_search || !self.hints.is_empty()).cloned()
    }

    /// Whether enough has passed the first pod for it to get a hold.
    fn is_starved(&self) -> bool {
        self.pods.first_key_value().is_some_and(|(first, before)| {
            self.passed.since(*before).is_enough() || Some(first) <= self.starved_up_to.as_ref()
        })
    }

    /// Only the first pod can have a hold, so it is the one to try.
    fn has_room_on(
        &self,
        class: &EquivalenceClass,
        id: NodeId,
        snapshot: Snapshot<'_>,
    ) -> Result<(), Refusal> {
        let first = self.pods.keys().next().and_then(|first| snapshot.cache.pod(first.uid()));
        has_room_on(first.unwrap_or(&class.pod), id, self.entitlement, snapshot)
    }
}

/// The result of a search of all nodes that found none for a pod.
pub struct SearchResult {
    pub no_fit: NoFit,
    pub entitlement: Entitlement,
}

/// A parked class, seen through the pod that is tried for it.
pub struct FirstOfClass<'a> {
    pub class: &'a Arc<EquivalenceClass>,
    pub order: &'a QueueOrder,
    pub is_starved: bool,
    pub entitlement: Entitlement,
    /// The nodes that would do if pods or holds left them.
    pub full: &'a NodeSet,
    pub kept_out: Option<KeptOut>,
    pub has_usable_node: bool,
    pub stays_for_preemption: bool,
    /// How many pods the class has.
    pub count: usize,
}

/// The first pods of the classes that are worth another try.
type Woken = Vec<QueueOrder>;

#[derive(Clone, Default)]
pub struct Parked(IndexMap<Arc<EquivalenceClass>, ParkedClass>);

impl Parked {
    pub fn classes(&self) -> usize {
        self.0.len()
    }

    /// The result of the class's last search, if it still holds.
    pub fn known_no_fit(
        &mut self,
        class: &EquivalenceClass,
        entitlement: Entitlement,
        snapshot: Snapshot<'_>,
    ) -> Option<&NoFit> {
        let parked = self
            .0
            .get_mut(class)
            .filter(|parked| !parked.needs_search && parked.entitlement == entitlement)?;
        // The held room that kept another pod of the class out may be held for this one.
        if !parked.no_fit.held.is_empty()
            && snapshot
                .hold_access(&class.pod)
                .owns(&UsableBy::Waiter(Waiter::Pod(class.pod.id.uid.clone())))
            && parked.searched_for != class.pod.id.uid
        {
            return None;
        }
        // Another pod may have taken the room since.
        if parked.hints.iter().any(|id| parked.has_room_on(class, id, snapshot).is_ok()) {
            return None;
        }
        parked.hints = NodeSet::default();
        Some(&parked.no_fit)
    }

    /// Adds the pod to its class, with the result of a new search if there was one. Returns the
    /// copy of the class that all its pods share.
    pub fn park(
        &mut self,
        class: Arc<EquivalenceClass>,
        pod: &QueueOrder,
        searched: Option<SearchResult>,
    ) -> Arc<EquivalenceClass> {
        let is_starved = class.pod.is_recorded_as_starved();
        let entry = self.0.entry(class);
        let class = entry.key().clone();
        let new = || ParkedClass {
            pods: BTreeMap::new(),
            passed: Passed::default(),
            starved_up_to: None,
            entitlement: Entitlement::default(),
            searched_for: PodUid::default(),
            no_fit: NoFit::default(),
            hints: NodeSet::default(),
            needs_search: true,
        };
        let parked = entry.or_insert_with(new);
        parked.pods.entry(pod.clone()).or_insert(parked.passed);
        if is_starved && parked.starved_up_to.as_ref() < Some(pod) {
            parked.starved_up_to = Some(pod.clone());
        }
        // The search of a later pod says nothing of the room that is held for the first.
        if let Some(SearchResult { no_fit, entitlement }) = searched {
            if parked.pods.keys().next() == Some(pod) || no_fit.held.is_empty() {
                parked.hints = NodeSet::default();
                parked.needs_search = false;
            }
            parked.no_fit = no_fit;
            parked.entitlement = entitlement;
            parked.searched_for = pod.uid().clone();
        }
        class
    }

    /// Returns the next pod of the class, if there may be a node for it.
    pub fn remove(&mut self, class: &EquivalenceClass, pod: &QueueOrder) -> Option<QueueOrder> {
        let parked = self.0.get_mut(class)?;
        parked.pods.remove(pod);
        let next = parked.first_if_worth_trying();
        if parked.pods.is_empty() {
            self.0.swap_remove(class);
        }
        next
    }

    fn wake(
        &mut self,
        mut is_affected: impl FnMut(&EquivalenceClass, &mut ParkedClass) -> bool,
    ) -> Woken {
        let woken = |(class, parked): (&Arc<EquivalenceClass>, &mut ParkedClass)| {
            is_affected(class, parked).then(|| parked.first_if_worth_trying())?
        };
        self.0.iter_mut().filter_map(woken).collect()
    }

    pub fn firsts(&self) -> impl Iterator<Item = FirstOfClass<'_>> {
        self.0.iter().filter_map(|(class, parked)| {
            Some(FirstOfClass {
                class,
                order: parked.pods.keys().next()?,
                is_starved: parked.is_starved(),
                entitlement: parked.entitlement,
                full: &parked.no_fit.full,
                kept_out: parked.no_fit.kept_out,
                has_usable_node: parked.no_fit.has_usable_node,
                stays_for_preemption: parked.no_fit.stays_for_preemption,
                count: parked.pods.len(),
            })
        })
    }

    /// The classes that `is_wanted` picks, each with its first pod.
    pub fn classes_where(
        &self,
        is_wanted: impl Fn(&FirstOfClass<'_>) -> bool,
    ) -> Vec<(Arc<EquivalenceClass>, QueueOrder)> {
        let firsts = self.firsts().filter(is_wanted);
        firsts.map(|first| (first.class.clone(), first.order.clone())).collect()
    }

    /// The class's first pod, if enough has passed it for it to get a hold.
    pub fn starved_pod(&self, class: &EquivalenceClass) -> Option<&PodUid> {
        let parked = self.0.get(class).filter(|parked| parked.is_starved())?;
        parked.pods.keys().next().map(QueueOrder::uid)
    }

    pub fn first_of(&self, class: &EquivalenceClass) -> Option<&PodUid> {
        self.0.get(class)?.pods.keys().next().map(QueueOrder::uid)
    }

    /// Returns whether a class has earned a hold by being passed.
    pub fn note_passing(&mut self, passer: &Passer<'_>) -> bool {
        let mut is_earned = false;
        for (class, parked) in &mut self.0 {
            if parked.no_fit.full.contains(passer.node)
                && let Some((first, start)) = parked.pods.first_key_value()
                && passer.is_younger_than(first)
            {
                is_earned |= parked.passed.add(passer, &class.pod.requests, *start);
            }
        }
        is_earned
    }

    pub fn search_again(&mut self, class: &EquivalenceClass) {
        if let Some(parked) = self.0.get_mut(class) {
            parked.needs_search = true;
            parked.no_fit.stays_for_preemption = false;
        }
    }

    /// The policy has changed, and with it perhaps the labels of racks and zones.
    pub fn search_all_again(&mut self) {
        for parked in self.0.values_mut() {
            parked.needs_search = true;
        }
    }

    /// Pods or holds have come to the node or, if it `is_freed`, left it.
    pub fn room_changed(&mut self, id: NodeId, is_freed: bool, snapshot: Snapshot<'_>) -> Woken {
        self.wake(|class, parked| {
            let NoFit { full, held, .. } = &parked.no_fit;
            let is_concerned = if is_freed { full.contains(id) } else { held.contains(id) };
            if !is_concerned {
                return false;
            }
            let verdict = parked.has_room_on(class, id, snapshot);
            let held = &mut parked.no_fit.held;
            match verdict {
                Ok(()) => parked.hints.insert(id),
                Err(Refusal::Held) => return false,
                // A pod that was gated only to keep it out of held room can go once there is none.
                Err(_) if held.remove(id) && held.is_empty() => parked.needs_search = true,
                Err(_) => return false,
            }
            true
        })
    }

    /// The node has come or gone, or has other labels, taints or capacity.
    pub fn node_edited(&mut self, id: NodeId, snapshot: Snapshot<'_>) -> Woken {
        let node = snapshot.cache.node_by_id(id).node();
        self.wake(|class, parked| {
            if parked.no_fit.kept_out == Some(KeptOut::FromAnyNode) {
                return false;
            }
            let is_free = parked.has_room_on(class, id, snapshot).is_ok();
            let no_fit = &mut parked.no_fit;
            let on_rung = node.filter(|node| class.has_on_open_rung(node, no_fit, snapshot));
            let is_usable =
                on_rung.zip(class.pod.unbound.as_ref()).is_some_and(|(node, unbound)| {
                    class.considers(node)
                        && fit::usable(&class.pod, &unbound.constraints, node).is_ok()
                });
            no_fit.full.set(id, is_usable);
            parked.hints.set(id, is_usable && is_free);
            // Any node can change the minimum of a topology spread. And a class that has gained its
            // first usable node, or lost its last, may be released or kept gated by that.
            parked.needs_search |= on_rung.is_some() && class.is_within_ladder()
                || no_fit.is_skewed
                || !no_fit.selectors.is_empty()
                || no_fit.has_usable_node == no_fit.full.is_empty()
                || no_fit.held.contains(id);
            true
        })
    }

    /// A ladder includes the racks and zones of deleted nodes, even of one that was deleted before
    /// the engine saw it.
    pub fn node_departed(&mut self, node: &Node, snapshot: Snapshot<'_>) -> Woken {
        self.wake(|class, parked| {
            parked.needs_search |=
                class.is_within_ladder() && class.has_on_open_rung(node, &parked.no_fit, snapshot);
            parked.needs_search
        })
    }

    /// Pods that the selector matches have come or gone, or one with it in its anti-affinity has gone.
    pub fn selected_changed(&mut self, selector: &Arc<PodSelector>) -> Woken {
        self.wake(|_, parked| {
            let is_affected = parked.no_fit.selectors.contains(selector);
            parked.needs_search |= is_affected;
            is_affected
        })
    }

    /// The group's count has changed on some node.
    pub fn group_changed(&mut self, group: &Group) -> Woken {
        self.wake(|class, parked| {
            let is_affected = parked.no_fit.is_skewed && class.pod.group.as_deref() == Some(group);
            parked.needs_search |= is_affected;
            is_affected
        })
    }
}

impl Engine {
    /// Sets the class's pod aside until a node could take it, or its next rung opens.
    pub(super) fn park(
        &mut self,
        class: Arc<EquivalenceClass>,
        searched: Option<SearchResult>,
        now: Timestamp,
    ) {
        let uid = class.pod.id.uid.clone();
        let options = class.pod.options();
        let since = self.cache.waiting_since(&class.pod, now);
        if let Some(opens) = options.and_then(|options| options.locality.open_rung(since, now).1) {
            self.queue.wake_at(opens, Timer::Pod(uid.clone()));
        }
        if self.pods.get(&uid).is_some_and(|pod| pod.parked_in.as_ref() != Some(&class)) {
            self.unpark(&uid);
        }
        if class.pod.is_gated() {
            self.orders.note_change();
        }
        if searched.is_some() {
            self.late_holds.note_change_of(&Waiter::Pod(uid.clone()));
            self.late_holds.needs_review |=
                self.pods.get(&uid).is_some_and(|pod| self.is_owed_room(&pod.order));
        }
        if let Some(pod) = self.pods.get_mut(&uid) {
            // A pod that an earlier leader found starved has its hold from the start.
            self.late_holds.needs_review |=
                pod.parked_in.is_none() && class.pod.is_recorded_as_starved();
            pod.parked_in = Some(self.parked.park(class, &pod.order, searched));
        }
    }

    pub(super) fn unpark(&mut self, uid: &PodUid) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        let Some(class) = pod.parked_in.take() else { return };
        if let Some(next) = self.parked.remove(&class, &pod.order) {
            self.wake(&next);
        }
        self.late_holds.note_change_of(&Waiter::Pod(uid.clone()));
        self.orders.note_departure();
        self.late_holds.needs_review |= self.parked.starved_pod(&class).is_some();
        // A pod that had given its quota back has to ask for it again.
        if !self.contenders.swap_remove(uid) && self.quota.is_waiting(uid) {
            self.cache.changes.mark_pod(uid.clone());
        }
    }
}

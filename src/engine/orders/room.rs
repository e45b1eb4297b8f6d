//! Deleting placeholders that are in the way of real pods.
//!
//! A placeholder makes way for any pod that berth counts on its node, so it never idles a cluster that cannot
//! grow. Only a hold keeps such pods away.

use jiff::{SignedDuration, Timestamp};

use super::{Deletion, Placeholder};
use crate::cache::{NodeId, Progress};
use crate::engine::Engine;
use crate::engine::backoff::later;
use crate::engine::effect::EffectKind;
use crate::model::{Node, NodeName, OrderId, PodUid, Resources, WorkloadId};
use crate::place::Placer;

/// A placeholder that has made way is not created again for this long, or it could take the same room
/// first. The scheduler's longest backoff is 10 s.
const PAUSE_AFTER_YIELDING: SignedDuration = SignedDuration::from_secs(15);

impl Engine {
    fn placeholders_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Placeholder> {
        self.orders.placeholders.values().filter(|one| one.node.as_ref() == Some(&node.name))
    }

    /// Deletes the placeholders whose room has been given to other pods.
    pub(in crate::engine) fn make_way_on(&mut self, id: NodeId, now: Timestamp) {
        self.counts.work += self.orders.placeholders.len() as u64 / 16;
        let info = self.cache.node_by_id(id);
        let Some(node) = info.node().filter(|_| !self.orders.placeholders.is_empty()) else {
            return;
        };
        let workload = |one: &Placeholder| self.orders.open.get(&one.id.order)?.workload.as_ref();
        // In a dry run a gang's placeholders stand for its own pods, which are counted already.
        let is_spared =
            |one: &Placeholder| workload(one).is_some_and(|id| self.workloads.is_in_dry_run(id));
        let mut staying: Vec<_> = self.placeholders_on(node).collect();
        staying.retain(|one| one.deletion == Deletion::NotAsked && !is_spared(one));
        staying
            .sort_by_key(|one| (workload(one).is_none(), self.new_node_of(one).is_none(), one.id));
        let (mut free, mut leaving) = (node.allocatable.beyond(&info.used), Vec::new());
        for one in staying {
            if one.requests.short_of(&free).is_none() {
                free.subtract(&one.requests);
            } else {
                leaving.push((one.id.order, one.pod.uid.clone()));
            }
        }
        self.delete_to_make_way(&leaving, now);
    }

    /// Deletes the placeholders on every node that a released pod could use, as it lacks room and
    /// berth cannot tell which node it needs. Returns whether there were any.
    pub(in crate::engine) fn make_way_everywhere(&mut self, uid: &PodUid, now: Timestamp) -> bool {
        let pod = self.cache.pod(uid).filter(|_| self.orders.takes_room());
        let Some(placer) = pod.and_then(|pod| Placer::new(self.snapshot(now), pod)) else {
            return false;
        };
        let is_in_way = |one: &&Placeholder| {
            one.deletion == Deletion::NotAsked
                && one.node.as_ref().is_some_and(|node| placer.could_have(node))
        };
        let all = self.orders.placeholders.values().filter(is_in_way);
        let leaving: Vec<_> = all.map(|one| (one.id.order, one.pod.uid.clone())).collect();
        self.counts.work += self.orders.placeholders.len() as u64;
        self.delete_to_make_way(&leaving, now);
        !leaving.is_empty()
    }

    fn delete_to_make_way(&mut self, leaving: &[(OrderId, PodUid)], now: Timestamp) {
        for (order, uid) in leaving {
            if let Some(order) = self.orders.open.get_mut(order) {
                order.paused_until = later(now, PAUSE_AFTER_YIELDING);
            }
            if let Some(one) = self.orders.placeholders.get_mut(uid) {
                one.deletion = Deletion::Asked;
                let pod = one.pod.clone();
                self.send(pod, EffectKind::DeletePlaceholder);
            }
        }
    }

    /// Whether the scheduler would refuse the gated pod on its node until a placeholder has gone. If so,
    /// the pod is counted there, which has that placeholder deleted.
    pub(in crate::engine) fn awaits_placeholders(
        &mut self,
        uid: &PodUid,
        name: &NodeName,
        now: Timestamp,
    ) -> bool {
        let info = self.cache.node_info(name).filter(|_| !self.is_simulation);
        let Some((info, pod)) = info.zip(self.cache.pod(uid)) else { return false };
        let Some(node) = info.node() else { return false };
        let mut taken = Resources::default();
        for one in
            self.placeholders_on(node).filter(|one| !matches!(one.deletion, Deletion::Failed(_)))
        {
            taken.add(&one.requests);
        }
        if taken == Resources::default() {
            return false;
        }
        let is_counted = self.cache.position(uid) == Some(name);
        let mut used = info.used.clone();
        if !is_counted {
            used.add(&pod.requests);
        }
        if taken.short_of(&node.allocatable.beyond(&used)).is_none() {
            return false;
        }
        let id = info.id;
        if !is_counted {
            self.cache.assume(pod.clone(), name.clone(), Progress::Planned, now);
        }
        self.orders.blocked.insert(uid.clone());
        self.make_way_on(id, now);
        true
    }

    /// Whether the pod's gang has placeholders with no node, which are then deleted. An autoscaler that
    /// saw them beside the gang's nominated pods would add the gang's nodes a second time.
    pub(in crate::engine) fn awaits_unbound_placeholders(
        &mut self,
        uid: &PodUid,
        workload: &WorkloadId,
    ) -> bool {
        let order = OrderId::of(workload);
        let is_unbound = |one: &Placeholder| one.id.order == order && one.node.is_none();
        self.counts.work += self.orders.placeholders.len() as u64 / 16;
        self.delete_placeholders(is_unbound);
        let mut all = self.orders.placeholders.values();
        let waits = all.any(|one| is_unbound(one) && one.deletion == Deletion::Asked);
        if waits {
            self.orders.blocked.insert(uid.clone());
        }
        waits
    }

    pub(in crate::engine) fn wake_blocked_pods(&mut self) {
        for uid in std::mem::take(&mut self.orders.blocked) {
            self.activate(&uid);
        }
    }

    /// Has the released pods looked at again once a placeholder is bound. berth finds room for pods
    /// that it does not manage only while a placeholder could be in their way.
    pub(super) fn find_room_behind_placeholders(&mut self) {
        if std::mem::take(&mut self.orders.has_new_binding) {
            self.counts.work += self.pods.len() as u64 / 4;
            let released =
                self.pods.values().filter(|pod| pod.gated().is_none() && pod.parked_in.is_none());
            for uid in released.map(|pod| pod.id.uid.clone()).collect::<Vec<_>>() {
                self.activate(&uid);
            }
        }
    }
}

//! What is where: nodes, pods, holds and group counts, kept incrementally.
//!
//! Each pod makes at most one [`Claim`], a pure function of its entry. Every change goes through
//! [`Cache::update`], which takes back the old claim and books the new one, so the totals always
//! equal a recount.

mod changes;
mod devices;
mod disruptions;
mod entry;
mod gangs;
mod held_room;
mod holds;
mod node_set;
mod nodes;
mod objects;
mod pool;
#[cfg(test)]
mod recount;
mod resident;
mod selected;
mod selectors;
#[cfg(test)]
mod tests;
mod view;
mod watch;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use changes::Changes;
pub use changes::{Membership, NodeChange};
pub use entry::Progress;
use entry::{Assumption, Claim, Entry, Epoch};
use foldhash::{HashMap, HashSet};
pub use holds::{Hold, HoldAccess, StagePeriod, UsableBy, Waiter, Yields};
use jiff::{SignedDuration, Timestamp};
pub use node_set::{NodeId, NodeSet};
pub use nodes::NodeInfo;
use nodes::Nodes;
pub use objects::{Kind, Objects};
pub use resident::Resident;
pub use selected::ByNode;
use smol_str::SmolStr;
pub use view::{Overlay, Peers, View};
pub use watch::WatchEvent;

use crate::model::{
    Controller, Group, IndexSet, Node, NodeName, NodeSelectorTerm, Pod, PodTable, PodUid,
    Resources, Uid,
};

/// How long a deleted pod is remembered, so that a late `/filter` call about it assumes nothing.
const REMEMBER_DELETED: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Default)]
pub struct Cache {
    objects: Objects,
    nodes: Nodes,
    pods: PodTable<Entry>,
    groups: HashMap<Arc<Group>, HashMap<NodeId, Peers>>,
    /// For each group that spreads, a pod like its last bound one that is yet to be placed.
    templates: HashMap<Arc<Group>, Arc<Pod>>,
    pub gangs: gangs::Gangs,
    selected: selected::Selected,
    devices: devices::Devices,
    pub disruptions: disruptions::Disruptions,
    /// The Jobs whose `podFailurePolicy` ignores disruptions.
    disruptable_jobs: HashSet<Uid>,
    pool: pool::Pool,
    assumed: IndexSet<PodUid>,
    holds: BTreeMap<UsableBy, Hold>,
    deleted: HashMap<PodUid, Timestamp>,
    capacity: Resources,
    capacity_in_service: Resources,
    lasting: Resources,
    lasting_without_node: Resources,
    /// The requests of the pods whose node is only a guess.
    guessed: Resources,
    /// For each list that is under way, the objects that it has not shown yet.
    unlisted: HashMap<Kind, BTreeSet<SmolStr>>,
    pod_list_wanted: bool,
    /// The watch of pods may not have shown the last leader's writes yet.
    may_be_behind: bool,
    epoch: Epoch,
    pub changes: Changes,
}

impl Cache {
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.objects.node(name)
    }

    pub fn node_info(&self, name: &str) -> Option<&NodeInfo> {
        self.nodes.get(name)
    }

    pub fn node_by_id(&self, id: NodeId) -> &NodeInfo {
        self.nodes.by_id(id)
    }

    pub fn node_infos(&self) -> impl Iterator<Item = (&Node, &NodeInfo)> {
        self.nodes.infos().filter_map(|info| Some((info.node()?, info)))
    }

    /// What all nodes can allocate together.
    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&Pod> {
        self.pods.get(uid).map(|entry| &entry.pod)
    }

    /// For a pass over all pods in several steps. One that changes meanwhile may be missed, or come twice.
    pub fn pods_from(&self, start: usize) -> impl Iterator<Item = &Pod> {
        self.pods.rows().get(start..).into_iter().flatten().map(|entry| &entry.pod)
    }

    /// The keys of all pods that have one, in order.
    pub fn index_pods<K: Ord>(&self, key: impl Fn(&Pod) -> Option<K>) -> BTreeSet<K> {
        self.pods.rows().iter().filter_map(|entry| key(&entry.pod)).collect()
    }

    /// The node that a pod is bound to, or has been given room on.
    pub fn position(&self, uid: &PodUid) -> Option<&NodeName> {
        self.pods.get(uid)?.position().filter(|(_, takes_room)| *takes_room).map(|(node, _)| node)
    }

    pub fn progress(&self, uid: &PodUid) -> Option<Progress> {
        self.pods.get(uid)?.progress()
    }

    pub fn template(&self, group: &Group) -> Option<&Pod> {
        self.templates.get(group).map(Arc::as_ref)
    }

    /// The groups that spread, those on the most nodes first.
    pub fn spread_groups(&self) -> Vec<Arc<Group>> {
        let sizes = self
            .templates
            .keys()
            .filter_map(|group| Some((Reverse(self.groups.get(group)?.len()), group)));
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_unstable();
        sizes.into_iter().map(|(_, group)| group.clone()).collect()
    }

    /// The pods that came, went or changed since the last call, or whose namespace did. The oldest is
    /// last.
    pub fn take_changed_pods(&mut self) -> Vec<PodUid> {
        let mut changed = std::mem::take(&mut self.changes.pods);
        let namespaces = std::mem::take(&mut self.changes.namespaces);
        if !namespaces.is_empty() {
            let pods = self.pods.rows().iter().map(|entry| &entry.pod);
            let affected = pods.filter(|pod| {
                (pod.queue_info.is_some() || pod.is_gated())
                    && namespaces.contains(&pod.id.namespace)
            });
            changed.extend(affected.map(|pod| pod.id.uid.clone()));
        }
        let with_order = |uid| (self.pod(&uid).and_then(Pod::creation_order), uid);
        let mut changed: Vec<_> = changed.into_iter().map(with_order).collect();
        changed.sort_unstable_by(|one, other| other.cmp(one));
        // A vector of their own, as one that reused this allocation would keep three times the memory.
        changed.iter().map(|(_, uid)| uid.clone()).collect()
    }

    pub fn mark_all_changed(&mut self) {
        self.changes.pods.extend(self.pods.rows().iter().map(|entry| entry.pod.id.uid.clone()));
    }

    /// Starts the pod's locality ladder again.
    pub fn restart_clock(&mut self, uid: &PodUid, now: Timestamp) {
        if let Some(entry) = self.pods.get_mut(uid)
            && let Some(waiting) = &mut entry.waiting
        {
            waiting.since = entry.pod.ladder_start().unwrap_or(now);
        }
    }

    /// When the pod's locality ladder started.
    pub fn waiting_since(&self, pod: &Pod, now: Timestamp) -> Timestamp {
        let waiting = self.pods.get(&pod.id.uid).and_then(|entry| entry.waiting.as_ref());
        waiting.map_or_else(|| entry::first_seen(pod, now), |waiting| waiting.since)
    }

    /// Whether the pod's ladder started later than the pod was created.
    pub fn was_held_back(&self, pod: &Pod, now: Timestamp) -> bool {
        self.waiting_since(pod, now) > entry::first_seen(pod, now)
    }

    pub fn apply_pod(&mut self, mut pod: Pod, now: Timestamp) {
        if pod.is_finished() {
            return self.remove_pod(&pod.id.uid, now);
        }
        // A Fleet's pods from before berth carry no sign of it, and have to count all the same.
        if let Some(Group::Owner(owner)) = pod.group.as_deref()
            && let Some(fleet) =
                self.objects.game_server(owner).and_then(|server| server.fleet.clone())
        {
            pod.group = Some(Group::Named(pod.id.namespace.clone(), fleet).into());
        }
        if let Some(Controller::Job(job)) =
            pod.lifetime.as_ref().and_then(|lifetime| lifetime.controller.clone())
            && self.disruptable_jobs.contains(&job)
            && let Some(lifetime) = &mut pod.lifetime
        {
            Arc::make_mut(lifetime).controller = Some(Controller::Replicas);
        }
        pod.node = pod.node.map(|name| self.nodes.known_as(&name).cloned().unwrap_or(name));
        if let Some(template) = pod.take_template()
            && let Some(group) = template.group.clone()
        {
            self.templates.insert(group, Arc::new(template));
        }
        self.gangs.identify(&mut pod);
        self.pool.share(&mut pod);
        let epoch = self.epoch;
        // A new list mostly repeats what we know, and so does a running pod's new status.
        if let Some(entry) = self.pods.get_mut(&pod.id.uid).filter(|entry| entry.is_watched()) {
            let version = pod.version;
            if pod.node.is_some() {
                pod.version = entry.pod.version;
            }
            if entry.pod == pod {
                (entry.epoch, entry.pod.version) = (epoch, version.max(pod.version));
                return;
            }
            pod.version = version;
        }
        self.update(&pod.id.uid.clone(), |entry| {
            let mut entry = Entry { epoch, ..Entry::with_newer(entry, pod, epoch, now) };
            if let Some(waiting) = &mut entry.waiting {
                waiting.is_watched = true;
                waiting.assumed.take_if(|assumed| assumed.is_over(&entry.pod));
            }
            Some(entry)
        });
    }

    pub fn remove_pod(&mut self, uid: &PodUid, now: Timestamp) {
        self.update(uid, |_| None);
        self.deleted.insert(uid.clone(), now);
    }

    /// Counts `pod` on `node` until the watch says what became of it, in place of any earlier node.
    pub fn assume(&mut self, mut pod: Pod, node: NodeName, progress: Progress, now: Timestamp) {
        if self.deleted.contains_key(&pod.id.uid) || pod.unbound.is_none() {
            return;
        }
        self.gangs.identify(&mut pod);
        let epoch = self.epoch;
        self.update(&pod.id.uid.clone(), |entry| {
            let mut entry = Entry::with_newer(entry, pod, epoch, now);
            if let Some(waiting) = &mut entry.waiting {
                waiting.assumed = Assumption::take(&entry.pod, node, progress, now);
            }
            Some(entry)
        });
    }

    pub fn set_volumes(&mut self, uid: &PodUid, volumes: Vec<Vec<NodeSelectorTerm>>) {
        self.update(uid, |mut entry| {
            if let Some(unbound) = &mut entry.as_mut()?.pod.unbound {
                unbound.constraints.volumes = volumes;
            }
            entry
        });
    }

    pub fn capacity_in_service(&self) -> &Resources {
        &self.capacity_in_service
    }

    /// The requests of the pods on nodes that [last](Pod::lasts).
    pub fn lasting(&self) -> &Resources {
        &self.lasting
    }

    /// The requests of the pods that last, are past berth's gate, and have no node.
    pub fn lasting_without_node(&self) -> &Resources {
        &self.lasting_without_node
    }

    /// The requests of the pods that berth released with no node. The scheduler may put those on any.
    pub fn guessed(&self) -> &Resources {
        &self.guessed
    }

    /// Undoes [`Cache::assume`].
    pub fn forget(&mut self, uid: &PodUid) {
        if self.assumed.contains(uid) {
            self.update(uid, |entry| {
                let mut entry = entry?;
                entry.waiting.as_mut()?.assumed = None;
                Some(entry)
            });
        }
    }

    pub fn assumed_pods(&self) -> usize {
        self.assumed.len()
    }

    /// Forgets the assumed pods that no event has settled, and returns how many there were.
    pub fn expire(&mut self, now: Timestamp) -> usize {
        self.deleted.retain(|_, at| now.duration_since(*at) < REMEMBER_DELETED);
        self.pool.sweep();
        self.templates.retain(|group, _| self.groups.contains_key(group));
        self.objects.expire(now);
        let is_overdue =
            |uid: &&PodUid| self.pods.get(uid).is_some_and(|entry| entry.is_overdue(now));
        let expired: Vec<PodUid> = self.assumed.iter().filter(is_overdue).cloned().collect();
        for uid in &expired {
            self.forget(uid);
        }
        expired.len()
    }

    /// Forgets every assumed pod and ends every hold, for a new leader to work them out from the pods.
    pub fn forget_decisions(&mut self) {
        for uid in self.assumed.clone() {
            self.forget(&uid);
        }
        for usable_by in self.holds.keys().cloned().collect::<Vec<_>>() {
            self.set_hold(&usable_by, None);
        }
        self.mark_all_changed();
    }

    /// Has the node looked at again, as if a pod had been given room on it.
    pub fn mark_filled(&mut self, node: &str) {
        if let Some(info) = self.nodes.get(node) {
            self.changes.nodes.filled.insert(info.id);
        }
    }

    fn update(&mut self, uid: &PodUid, change: impl FnOnce(Option<Entry>) -> Option<Entry>) {
        let membership = |entry: Option<&Entry>| {
            entry.map(|entry| Membership::of(&entry.pod)).unwrap_or_default()
        };
        let old = self.pods.remove(uid);
        if let Some(old) = &old {
            self.gangs.remove(&old.pod);
        }
        let (before, belonged) = (old.as_ref().and_then(Entry::claim), membership(old.as_ref()));
        if let Some(requests) = old.as_ref().and_then(Entry::lasting_without_node) {
            self.lasting_without_node.subtract(requests);
        }
        // A pod that only the scheduler told us of is kept only while it is assumed.
        let new = change(old).filter(|entry| entry.is_watched() || entry.assumed().is_some());
        let after = new.as_ref().and_then(Entry::claim);
        if let Some(requests) = new.as_ref().and_then(Entry::lasting_without_node) {
            self.lasting_without_node.add(requests);
        }

        if belonged != Membership::default() && belonged != membership(new.as_ref()) {
            self.changes.departures.push((uid.clone(), belonged));
        }
        if new.as_ref().is_some_and(|entry| entry.assumed().is_some()) {
            self.assumed.insert(uid.clone());
        } else {
            self.assumed.swap_remove(uid);
        }
        if let Some(entry) = new {
            self.gangs.add(&entry.pod);
            self.pods.insert(entry);
        }
        self.changes.pods.insert(uid.clone());
        if before != after {
            if let Some(claim) = before {
                self.take_back(&claim);
            }
            if let Some(claim) = after {
                self.book(&claim);
            }
        }
    }

    fn count(&mut self, claim: &Claim, node: NodeId, arrives: bool) {
        if claim.nominated_with.is_some() {
            return;
        }
        self.selected.count(
            (claim, node),
            arrives,
            &self.objects,
            &mut self.changes.nodes.selectors,
        );
        let change = if arrives { Resources::add } else { Resources::subtract };
        if claim.lasts {
            change(&mut self.lasting, &claim.requests);
        }
        if claim.progress == Progress::Guessed {
            change(&mut self.guessed, &claim.requests);
        }
    }

    fn book(&mut self, claim: &Claim) {
        let node = self.nodes.book(claim);
        self.changes.nodes.filled.insert(node);
        self.count(claim, node, true);
        if let Some(group) = &claim.group {
            let peers = self.groups.entry(group.clone()).or_default().entry(node).or_default();
            *peers = peers.plus(Peers::one(claim.is_certain));
            self.changes.nodes.groups.insert(group.clone());
        }
    }

    fn take_back(&mut self, claim: &Claim) {
        let node = self.nodes.take_back(claim);
        self.changes.nodes.freed.insert(node);
        self.count(claim, node, false);
        let Some(group) = &claim.group else { return };
        self.changes.nodes.groups.insert(group.clone());
        let Some(counts) = self.groups.get_mut(group) else { return };
        if let Some(peers) = counts.get_mut(&node).filter(|peers| peers.all > 1) {
            *peers = peers.less(Peers::one(claim.is_certain));
        } else {
            counts.remove(&node);
        }
        if counts.is_empty() {
            self.groups.remove(group);
        }
    }
}

//! Pods that would find the same nodes.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::cache::{NodeId, View};
use crate::model::options::Level;
use crate::model::{
    AppId, Assignment, Label, Node, NodeName, Pod, PodSelector, PodUid, Release, UnboundPod,
};
use crate::place::{Ladder, NoFit, Refusal, Snapshot, fit};
use crate::quota::Entitlement;

/// All that a search for a node reads of a pod.
pub struct EquivalenceClass {
    /// Any one pod of the class.
    pub pod: Pod,
    pub open_rung: Level,
    /// The topology domain that its workload is kept in.
    pub domain: Option<Label>,
    /// Nodes that berth would allow, and that the scheduler did not offer to `/filter`.
    pub not_offered: Arc<BTreeSet<NodeName>>,
    /// The selectors of affinity and topology spread that match its labels.
    pub selected_by: Vec<Arc<PodSelector>>,
    /// The queue, user and application that a gated pod asks for quota as. The application is left
    /// out if the pod is its only member.
    pub payer: Option<(Assignment, Option<AppId>)>,
}

impl EquivalenceClass {
    fn key(&self) -> impl Hash + Eq {
        let pod = &self.pod;
        (
            &pod.id.namespace,
            pod.shape(),
            pod.workload_id(),
            pod.is_gated(),
            self.open_rung,
            &self.domain,
            &self.not_offered,
            &self.selected_by,
            self.payer
                .as_ref()
                .map(|(Assignment { queue, user, .. }, app)| (queue, &user.name, app)),
        )
    }

    pub fn considers(&self, node: &Node) -> bool {
        node.is_in(self.domain.as_ref()) && !self.not_offered.contains(&node.name)
    }

    /// Whether its open rung depends on the racks and zones of the nodes on narrower ones.
    pub fn is_within_ladder(&self) -> bool {
        let options = self.pod.options();
        self.open_rung < Level::Any && options.is_some_and(|options| options.locality.has_ladder())
    }

    pub fn has_on_open_rung(&self, node: &Node, no_fit: &NoFit, snapshot: Snapshot<'_>) -> bool {
        let Some(unbound @ UnboundPod { options: Ok(options), .. }) = self.pod.unbound.as_deref()
        else {
            return false;
        };
        let mut ladder =
            Ladder::with_domains(&options.locality, snapshot.topology, &no_fit.domains)
                .trusting(unbound);
        ladder.open = self.open_rung;
        ladder.check(&node.name, Some(node)).is_ok()
    }
}

/// The checks that depend on a node's pods and holds, but on no other node.
pub fn has_room_on(
    pod: &Pod,
    id: NodeId,
    entitlement: Entitlement,
    mut snapshot: Snapshot<'_>,
) -> Result<(), Refusal> {
    snapshot.entitlement = entitlement;
    let cache = snapshot.cache;
    let info = cache.node_by_id(id);
    let (node, unbound) = info.node().zip(pod.unbound.as_ref()).ok_or(Refusal::Unseen)?;
    fit::has_room(pod, &snapshot.hold_access(pod), node, info)?;
    // A pod that is pinned already is one of those that the limit counts.
    let spread = unbound.options.iter().find_map(|options| options.spread.as_ref());
    let limit = spread
        .and_then(|spread| spread.max_per_node)
        .filter(|_| !matches!(unbound.released, Some(Release::Pinned(_))));
    match limit.filter(|max| View::peers_of(cache, pod, id) >= max.get()) {
        Some(max) => Err(Refusal::NodeLimit(max)),
        None => Ok(()),
    }
}

impl PartialEq for EquivalenceClass {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for EquivalenceClass {}

impl Hash for EquivalenceClass {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Engine {
    pub(super) fn class_of(&self, pod: &Pod, now: Timestamp) -> Option<Arc<EquivalenceClass>> {
        let locality = &pod.options()?.locality;
        let refused = self.refused.get(&pod.id.uid);
        Some(Arc::new(EquivalenceClass {
            pod: pod.clone(),
            open_rung: locality.open_rung(self.cache.waiting_since(pod, now), now).0,
            domain: self.domain_of(pod),
            not_offered: refused.map(|refused| refused.not_offered.clone()).unwrap_or_default(),
            selected_by: self.cache.selectors_matching(pod),
            payer: self.quota.cache.member(&pod.id.uid).filter(|_| pod.is_gated()).map(|member| {
                let app =
                    Some(&member.affiliation.app).filter(|app| PodUid::from(&***app) != pod.id.uid);
                (member.assignment().clone(), app.cloned())
            }),
        }))
    }

    pub(super) fn class_of_uid(
        &self,
        uid: &PodUid,
        now: Timestamp,
    ) -> Option<Arc<EquivalenceClass>> {
        self.class_of(self.cache.pod(uid)?, now)
    }
}

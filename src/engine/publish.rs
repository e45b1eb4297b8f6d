//! What admission reads of the engine's state. It gets a copy, so `/mutate` never waits for a step.

use std::sync::Arc;

use super::Engine;
use crate::cache::Objects;
use crate::policy::Policy;
use crate::quota::{AppRef, FirstPod, Tree};

/// What has changed since the last publication.
pub struct Publication {
    pub policy: Arc<Policy>,
    pub objects: Objects,
    pub tree: Option<Arc<Tree>>,
    /// Whether the first pods that were published before are to be dropped.
    pub is_complete: bool,
    pub first_pods: Vec<(AppRef, Box<[FirstPod]>)>,
}

#[derive(Clone, Default)]
pub struct Published {
    policy: Option<Arc<Policy>>,
    objects: Objects,
    /// The generation of the queue tree. `None` while the quota is being rebuilt from the pods.
    generation: Option<u64>,
}

impl Published {
    pub fn after_reset(&self) -> Self {
        Self { generation: None, ..self.clone() }
    }
}

impl Engine {
    /// While a list is coming in or the quota is being rebuilt, admission keeps its older, whole copy.
    pub fn publish(&mut self) -> Option<Publication> {
        let is_rebuilt = self.is_caught_up() && !self.cache.is_listing_pods();
        let (published, quotas) = (&mut self.published, &mut self.quota.cache);
        let is_new_policy =
            published.policy.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &self.policy));
        let has_new_objects = self.cache.refresh(&mut published.objects);
        let is_complete = published.generation.is_none() && is_rebuilt;
        let is_current = published.generation.is_some() || is_complete;
        let generation = Some(quotas.tree.generation());
        let has_new_tree = is_new_policy || is_current && published.generation != generation;
        let first_pods = if is_current { quotas.take_first_pods() } else { Vec::new() };
        if !(has_new_tree || has_new_objects) && first_pods.is_empty() {
            return None;
        }

        published.policy = Some(self.policy.clone());
        if is_current {
            published.generation = generation;
        }
        Some(Publication {
            policy: self.policy.clone(),
            objects: published.objects.clone(),
            tree: has_new_tree.then(|| Arc::new(quotas.tree.clone())),
            is_complete,
            first_pods,
        })
    }
}

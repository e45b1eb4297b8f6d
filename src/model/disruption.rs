//! What Kubernetes and a pod's owner say about evicting it, and about evicting others for it.

use smol_str::SmolStr;

use super::object::{BudgetObject, Metadata, PodSpec};
use super::{Namespace, PodSelector, Uid, keys};

/// The priority of `system-cluster-critical`.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disruption {
    pub is_evictable: bool,
    /// Its own `allow-preemption`, which overrides that of its `PriorityClass`.
    pub allows_preemption: Option<bool>,
    pub priority_class: SmolStr,
    pub grace_seconds: u32,
    /// False under `preemptionPolicy: Never`.
    pub may_preempt: bool,
    /// berth cannot tell which evictions would free the devices of a `ResourceClaim`.
    pub has_resource_claims: bool,
}

impl Disruption {
    pub fn of(metadata: &Metadata, spec: &PodSpec) -> Self {
        let grace = spec.termination_grace_period_seconds;
        Self {
            is_evictable: is_evictable(metadata, spec),
            allows_preemption: metadata.allows_preemption(),
            priority_class: spec.priority_class_name.clone(),
            grace_seconds: grace.map_or(DEFAULT_GRACE_SECONDS, |seconds| {
                seconds.max(0).try_into().unwrap_or(u32::MAX)
            }),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            has_resource_claims: !spec.resource_claims.is_empty(),
        }
    }
}

pub(super) fn is_evictable(metadata: &Metadata, spec: &PodSpec) -> bool {
    metadata.flag(keys::SAFE_TO_EVICT) != Some(false)
        && !metadata.is_daemon()
        && spec.priority < Some(SYSTEM_CRITICAL)
}

impl Metadata {
    fn flag(&self, key: &str) -> Option<bool> {
        self.annotations.get(key).map(|value| !value.eq_ignore_ascii_case("false"))
    }

    /// The `allow-preemption` annotation of a pod or a `PriorityClass`.
    pub fn allows_preemption(&self) -> Option<bool> {
        self.flag(keys::ALLOW_PREEMPTION)
    }
}

/// A `PodDisruptionBudget`.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub uid: Uid,
    pub namespace: Namespace,
    pub selector: PodSelector,
    pub disruptions_allowed: u32,
}

impl From<BudgetObject> for Budget {
    fn from(BudgetObject { metadata, spec, status }: BudgetObject) -> Self {
        let namespace = metadata.namespace.or_default();
        // The API server refuses evictions until the status has caught up with the spec.
        let is_current = status.observed_generation >= metadata.generation;
        let allowed = status.disruptions_allowed.try_into().ok().filter(|_| is_current);
        Self {
            uid: metadata.uid,
            selector: PodSelector::within(&namespace, spec.selector.as_ref()),
            namespace,
            disruptions_allowed: allowed.unwrap_or(0),
        }
    }
}

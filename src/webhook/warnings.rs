//! Warnings about what a pod asks for and will not get. kubectl prints them.

use super::Draft;
use crate::model::options::SchedulingOptions;
use crate::model::syntax::{self, Quoted};
use crate::model::{InterPod, Role, keys};

pub fn idle_options(draft: &mut Draft<'_>, options: &SchedulingOptions) {
    // Warn only if the user set `relax-to`. On reinvocation a rule's value looks like the user's.
    let came_with = |key| draft.pod.metadata.annotations.contains_key(key);
    if options.locality.relax_has_no_effect()
        && came_with(keys::RELAX_TO)
        && !came_with(keys::APPLIED)
    {
        draft.warnings.push(format!(
            "{} has no effect: the pod names no nodes, racks or zones",
            keys::RELAX_TO
        ));
    }
    let has_soft_rules = || {
        InterPod::of(&draft.pod.metadata.namespace, &draft.labels, &draft.pod.spec)
            .is_some_and(|rules| !rules.preferred.is_empty())
    };
    if options.spread.is_some() && has_soft_rules() {
        draft.warnings.push(format!(
            "with {}, preferred pod affinity and ScheduleAnyway constraints have no effect",
            keys::SPREAD
        ));
    }
    if options.gang_size.is_some() && Role::of(&draft.labels) == Some(Role::Driver) {
        draft.warnings.push(format!(
            "{} has no effect on a Spark driver; use wholeApplication",
            keys::GANG_SIZE
        ));
    }
}

pub fn idle_keys(draft: &mut Draft<'_>, is_queued: bool) {
    for key in draft.labels.keys().filter(|key| key.starts_with(keys::PREFIX)) {
        if let Some(likely) = syntax::closest(key, keys::OPTIONS.iter().copied()) {
            draft.warnings.push(format!(
                "the label {} has no effect; did you mean the annotation {likely}?",
                Quoted(key)
            ));
        }
    }
    if !is_queued
        && [&draft.labels, &draft.annotations].iter().any(|map| map.contains_key(keys::QUEUE))
    {
        draft.warnings.push(format!("{} has no effect: this pod is not queued", keys::QUEUE));
    }
}

/// For a gated pod that is in one of Kubernetes' own gangs.
pub fn native_gang(draft: &mut Draft<'_>, options: &SchedulingOptions) {
    let spec = &draft.pod.spec;
    if options.gang_size.is_none() && spec.workload_ref.or(spec.scheduling_group).is_some() {
        draft.warnings.push(format!(
            "berth lets the pods of Kubernetes' own gangs go one at a time, so two gangs can block \
             each other; set {}",
            keys::GANG_SIZE
        ));
    }
}

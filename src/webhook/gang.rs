//! Workloads whose controller would never create enough pods at once to complete their gang.

use super::Denial;
use crate::model::object::Metadata;
use crate::model::options::SchedulingOptions;

/// What limits how many of a workload's pods exist before any of them runs.
#[derive(Clone, Copy)]
pub enum PodsAtOnce {
    Job {
        parallelism: u32,
        completions: Option<u32>,
    },
    OrderedReady,
    /// A Deployment's rolling update, with `maxSurge` and `maxUnavailable` together.
    Rollout(u32),
}

pub fn never_complete(at_once: PodsAtOnce, template: &Metadata) -> Option<Denial> {
    let size = SchedulingOptions::read(&template.annotations).ok()?.gang_size?.get();
    // A workload with an application id may be one part of a larger gang.
    if size == 1 || template.application().is_some() {
        return None;
    }
    match at_once {
        PodsAtOnce::OrderedReady => Some(Denial::GangInOrder(size)),
        PodsAtOnce::Rollout(count) => {
            (1..size).contains(&count).then_some(Denial::GangRollsOut { size, count })
        }
        PodsAtOnce::Job { parallelism, completions } => {
            // A Job with 0 in either field is paused or done, so it is not denied.
            let limits = [("parallelism", Some(parallelism)), ("completions", completions)];
            limits.into_iter().find_map(|(field, count)| {
                let count = count.filter(|count| (1..size).contains(count))?;
                Some(Denial::GangTooLarge { size, field, count })
            })
        }
    }
}

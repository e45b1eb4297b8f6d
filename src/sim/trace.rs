//! Replaying a trace of GPU jobs through the real engine, on nodes of eight GPUs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::World;
use crate::engine::Input;
use crate::model::keys;
use crate::reservation::tick_after;
use crate::samples::{Sample, at, node, pod, policy};

pub const GPUS_A_NODE: u32 = 8;
const GPU: &str = "example.com/gpu";

/// A job of more than one node's GPUs is a gang of whole nodes.
#[derive(Clone, Copy)]
pub struct Job {
    pub submitted: i64,
    pub seconds: i64,
    pub gpus: u32,
}

impl Job {
    #[must_use]
    pub fn pods(self) -> u32 {
        self.gpus.div_ceil(GPUS_A_NODE)
    }

    #[must_use]
    pub fn gpus_a_pod(self) -> u32 {
        self.gpus.min(GPUS_A_NODE)
    }

    fn pod(self, job: usize, member: u32) -> Sample {
        let container = json!({"resources": {"requests": {GPU: self.gpus_a_pod()}}});
        let size = json!({"spec": {"containers": [container]}});
        let pod =
            pod(&format!("{job}-{member}")).with(size).gated().owned_by("Job", &job.to_string());
        let pod = pod.annotate(keys::SPREAD, "BestFit");
        if self.pods() > 1 { pod.annotate(keys::GANG_SIZE, &self.pods().to_string()) } else { pod }
    }
}

/// The second at which each job starts. `jobs` is in the order of submission, and each fits the empty
/// cluster. The scheduler binds every pod to its nominee at once.
///
/// # Panics
/// If a job never starts.
#[must_use]
pub fn replay(jobs: &[Job], nodes: usize) -> Vec<i64> {
    let gpus = json!({"status": {"allocatable": {GPU: GPUS_A_NODE}}});
    let mut world = World::new((0..nodes).map(|n| node(&format!("n{n}"), 96).with(gpus.clone())));
    // No node is ever added, so ordering nodes could not help.
    world.reload(policy("rules: [{name: fixed, wholeApplication: {capacityWait: 8760h}}]"));
    let (mut starts, mut ends) = (BTreeMap::new(), BTreeSet::<(i64, usize)>::new());
    let mut arrivals = jobs.iter().enumerate().peekable();
    while starts.len() < jobs.len() {
        let now = world.now.as_second();
        while let Some(&(_, job)) = ends.first().filter(|(end, _)| *end <= now) {
            ends.pop_first();
            (0..jobs[job].pods()).for_each(|member| world.delete(&format!("{job}-{member}")));
        }
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submitted <= now) {
            (0..job.pods()).for_each(|member| world.create(job.pod(number, member)));
        }
        world.apply(Input::Expire);
        world.settle(0);
        let released = world.api.pods.iter().filter(|(_, pod)| !pod.facts.is_gated());
        let nominated = released.filter_map(|(name, pod)| {
            Some((name.clone(), pod.facts.unbound.as_ref()?.nominated.clone()?))
        });
        for (name, node) in nominated.collect::<Vec<_>>() {
            world.edit(&name, |pod| pod.on(&node));
            let job: usize =
                name.split('-').next().and_then(|job| job.parse().ok()).expect("its own name");
            ends.insert((*starts.entry(job).or_insert(now) + jobs[job].seconds, job));
        }
        if !world.api.watch.is_empty() {
            continue;
        }
        let next =
            [ends.first().map(|(end, _)| *end), arrivals.peek().map(|(_, job)| job.submitted)];
        let timer = world.engine.next_wakeup(world.now).map(tick_after);
        let next = next.into_iter().chain([timer]).flatten().min().expect("a job never starts");
        world.now = at(next.max(now + 1));
    }
    starts.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_jobs_share_a_node_and_pass_a_gang_that_waits() {
        let jobs = [(0, 100, 4), (0, 50, 4), (10, 10, 16), (20, 10, 8), (20, 10, 16)];
        let jobs = jobs.map(|(submitted, seconds, gpus)| Job { submitted, seconds, gpus });
        assert_eq!(replay(&jobs, 2), [0, 0, 100, 20, 110]);
    }
}

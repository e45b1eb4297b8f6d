//! Limits that hold nothing back, or that cannot be read.

use super::{Doctor, Fault, fault};
use crate::model::{Quantity, ResourceLimits};

impl Doctor<'_> {
    pub(super) fn limits(&self) -> Vec<Fault> {
        let Some(queues) = &self.policy.queues else { return Vec::new() };
        let (objects, capacity) = self
            .cluster
            .engine
            .read(|engine| (engine.cache().objects().clone(), engine.cache().capacity().clone()));
        let namespaces: Vec<_> =
            objects.namespaces().filter(|namespace| queues.selects(namespace)).collect();
        let mut limits: Vec<(String, &ResourceLimits)> = Vec::new();
        for (path, settings) in &queues.config.queues {
            let personal = settings.limits.iter().map(|limit| &limit.allowance.resources);
            let template = settings.template.iter().map(|template| &template.quota.max);
            let all = [&settings.quota.max].into_iter().chain(personal).chain(template);
            limits.extend(all.map(|max| (format!("the queue {path}"), max)));
        }
        limits.extend(
            namespaces.iter().map(|one| (format!("the namespace {}", one.name), &one.quota.max)),
        );

        let mut faults = Vec::new();
        for (owner, max) in limits {
            // A zero forbids the resource, whether or not a node has it yet.
            let absent = max.iter().filter(|(name, most)| {
                *most > Quantity::ZERO && capacity.get(name) == Quantity::ZERO
            });
            let fix = "correct the name, unless an autoscaler adds such nodes on demand";
            for (name, _) in absent {
                faults.push(fault(format!("{owner} limits {name}, which no node has"), fix));
            }
        }
        faults.dedup_by(|one, other| one.problem == other.problem);
        for namespace in namespaces {
            let fix = "correct the annotation; while a limit cannot be read, the namespace's new pods wait";
            for bad in &namespace.faults {
                faults.push(fault(format!("in {}, {bad}", namespace.name), fix));
            }
        }
        faults
    }
}

//! What becomes of the pods that exist when their namespace gets queues.
//!
//! They were never admitted, so they may get another queue than their workload's next pod.

use jiff::Timestamp;

use super::judgement::origin_of_queue;
use super::{Change, What, When, WorkloadPreview};
use crate::cache::WatchEvent;
use crate::engine::{Engine, Input};
use crate::model::{NodeName, Pod, PodUid, Quantity, Role};
use crate::quota::{LimitUse, Member};

fn was_never_admitted(pod: &Pod) -> bool {
    pod.queue_info.as_ref().is_some_and(|info| info.user.is_none())
}

/// Has each such pod charged now, as it would be once it was bound.
pub fn take_as_bound(engine: &mut Engine, now: Timestamp) {
    let unbound = engine.cache().pods_from(0).filter(|pod| pod.node.is_none());
    for pod in unbound.filter(|pod| was_never_admitted(pod)).cloned().collect::<Vec<_>>() {
        let bound = Pod { node: Some(NodeName::default()), unbound: None, ..pod };
        engine.apply(Input::Watch(WatchEvent::Pod(bound)), now);
    }
    engine.catch_up(now);
}

impl WorkloadPreview {
    /// Adds whatever the changes to the workload's next pod do not say already. The engine has
    /// [taken its pods as bound](take_as_bound).
    pub fn add_existing_pods(&mut self, engine: &Engine, pods: &[(Option<Role>, PodUid)]) {
        let mut roles = Vec::new();
        for (role, uid) in pods {
            if !roles.contains(role)
                && engine.cache().pod(uid).is_some_and(was_never_admitted)
                && let Some(member) = engine.quotas().member(uid)
            {
                roles.push(*role);
                self.add_existing_pod(engine, member, role.map(Role::as_str));
            }
        }
    }

    fn add_existing_pod(&mut self, engine: &Engine, member: &Member, role: Option<&'static str>) {
        let (assignment, when) = (member.assignment(), When::ExistingPods);
        let what = What::Queue { from: None, to: Some(assignment.queue.clone()) };
        let origin = origin_of_queue(engine.policy(), &assignment.queue);
        self.add(Change { what, when, role, origin });

        for (queue, limit) in engine.limits_over(&self.namespace, assignment) {
            let LimitUse { holder, resource, used, max } = limit;
            let is_listed = self.changes.iter().any(
                |change| matches!(&change.what, What::OverLimit { queue: own, .. } if *own == queue),
            );
            let is_requested =
                resource.as_ref().is_none_or(|name| member.cost.get(name) > Quantity::ZERO);
            if used > max && is_requested && !is_listed {
                let message = format!(
                    "{} would need {} {} for all that run or wait, and may use {}",
                    holder.in_queue(&queue),
                    used.rounded(),
                    resource.as_deref().unwrap_or("applications"),
                    max.rounded()
                );
                let origin = origin_of_queue(engine.policy(), &queue);
                self.add(Change { what: What::OverLimit { queue, message }, when, role, origin });
            }
        }
    }
}

//! Which gang a pod is in.
//!
//! Two users' pods with one id are two gangs. A pod has no submitter, though, if its namespace had no
//! queues when it was made. Such a pod is in one gang with any other that has its id, so that a gang
//! stays whole when its namespace gets queues or loses them.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{AppId, Namespace, Pod, UserName, WorkloadId, WorkloadMember};

#[derive(Clone, Default)]
pub struct Gangs(HashMap<(Namespace, AppId), Vec<Part>>);

/// One submitter's pods with one id.
#[derive(Clone)]
struct Part {
    submitter: Option<UserName>,
    gang: Arc<WorkloadId>,
    pods: usize,
}

fn key(gang: &WorkloadId) -> (Namespace, AppId) {
    (gang.namespace.clone(), gang.app.clone())
}

fn member_of_gang(pod: &Pod) -> Option<&WorkloadMember> {
    pod.workload.as_deref().filter(|member| member.id.user.is_some())
}

impl Gangs {
    /// Gives the pod the identity of the gang that it joins, or has joined before.
    pub fn identify(&self, pod: &mut Pod) {
        let Some(member) = member_of_gang(pod) else { return };
        let parts = || self.0.get(&key(&member.id)).into_iter().flatten();
        let part = parts().find(|part| part.submitter == member.submitter).or_else(|| {
            parts().find(|part| part.submitter.is_none() || member.submitter.is_none())
        });
        if let Some(part) = part.filter(|part| part.gang != member.id)
            && let Some(member) = &mut pod.workload
        {
            Arc::make_mut(member).id = part.gang.clone();
        }
    }

    pub(super) fn add(&mut self, pod: &Pod) {
        let Some(member) = member_of_gang(pod) else { return };
        let parts = self.0.entry(key(&member.id)).or_insert_with(|| Vec::with_capacity(1));
        if let Some(part) = parts.iter_mut().find(|part| part.has(member)) {
            part.pods += 1;
        } else {
            let (submitter, gang) = (member.submitter.clone(), member.id.clone());
            parts.push(Part { submitter, gang, pods: 1 });
        }
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        let Some(member) = member_of_gang(pod) else { return };
        let key = key(&member.id);
        let Some(parts) = self.0.get_mut(&key) else { return };
        parts.retain_mut(|part| {
            part.pods -= usize::from(part.has(member));
            part.pods > 0
        });
        if parts.is_empty() {
            self.0.remove(&key);
        }
    }

    pub fn has_pod_without_submitter(&self, gang: &WorkloadId) -> bool {
        let mut parts = self.0.get(&key(gang)).into_iter().flatten();
        parts.any(|part| part.submitter.is_none() && *part.gang == *gang)
    }
}

impl Part {
    fn has(&self, member: &WorkloadMember) -> bool {
        self.submitter == member.submitter && self.gang == member.id
    }
}

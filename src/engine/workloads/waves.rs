//! Releasing in waves a gang whose pods have affinity or topology spread.
//!
//! The scheduler judges each pod against the bound pods only, so it can refuse a pod of a layout
//! that is valid once complete. The pods go in the order in which they were placed, each once the
//! scheduler would accept it.

use super::Id;
use crate::cache::Progress;
use crate::engine::Engine;
use crate::model::{Pod, PodUid};

impl Engine {
    fn is_planned(&self, uid: &PodUid) -> bool {
        self.cache.progress(uid) == Some(Progress::Planned)
    }

    /// Wakes the pod that is next to go.
    pub(super) fn wake_next_in_waves(&mut self, id: &Id) {
        let Some(workload) = self.workloads.all.get(id) else { return };
        let gone = workload.in_waves.iter().rev().take_while(|uid| !self.is_planned(uid)).count();
        let Some(workload) = self.workloads.all.get_mut(id) else { return };
        workload.in_waves.truncate(workload.in_waves.len() - gone);
        if let Some(next) = workload.in_waves.last().cloned() {
            self.activate(&next);
        }
    }

    /// Whether the pod has to wait for others of its gang to be released or, unless it
    /// `passes_now`, to be bound.
    pub(in crate::engine) fn awaits_wave(
        &self,
        pod: &Pod,
        passes_now: impl FnOnce() -> bool,
    ) -> bool {
        let uid = &pod.id.uid;
        let Some(workload) =
            self.workloads.of(pod).filter(|workload| workload.in_waves.contains(uid))
        else {
            return false;
        };
        let is_on_its_way = |uid: &PodUid| {
            self.cache.position(uid).is_some()
                && matches!(self.cache.progress(uid), Some(Progress::Released | Progress::Guessed))
        };
        self.is_planned(uid)
            && (workload.in_waves.last() != Some(uid)
                || workload.members.iter().any(is_on_its_way) && !passes_now())
    }
}

//! Gated pods that their workload had let go, and that have to wait with it again.
//!
//! A new leader knows only which pods are past the gate. So a pod that is not on its way there
//! must not count as started under this leader either.

use jiff::Timestamp;

use super::{Id, Workload};
use crate::engine::Engine;
use crate::engine::pod::{Gated, Spare};
use crate::model::{MemberRole, Pod, PodUid, keys};
use crate::quota::Stage;

impl Engine {
    /// The state of a gated pod that waits by itself, and is not on its way to a node.
    fn waiting_alone(&self, uid: &PodUid) -> Option<&Gated> {
        self.gated(uid).filter(|gated| !gated.awaits_workload && !self.is_on_its_way(uid))
    }

    /// The gang's pods that have lost the node that they were admitted to, and its spare pods if too
    /// few others are left.
    fn members_to_regroup(&self, workload: &Workload) -> Vec<PodUid> {
        if workload.dry_run.is_some() || workload.driver.is_some() && workload.admission.is_some() {
            return Vec::new();
        }
        let is_in_gang = |uid: &&PodUid| {
            matches!(self.cache.pod(uid).and_then(Pod::workload_role), Some(MemberRole::Gang(_)))
        };
        let let_go = workload.members.iter().filter(|uid| !self.awaits_workload(uid));
        let (mut alone, started): (Vec<_>, Vec<_>) = let_go.partition(|uid| {
            self.waiting_alone(uid).is_some_and(|own| own.spare != Some(Spare::AfterSuccess))
        });
        if !alone.is_empty() && self.gang_size(workload).is_none_or(|size| started.len() >= size) {
            alone.retain(|uid| self.gated(uid).is_some_and(Gated::is_admitted));
        }
        alone.into_iter().filter(is_in_gang).cloned().collect()
    }

    /// Returns whether one of the pods had been admitted, and so had quota for the workload.
    pub(super) fn regroup(&mut self, id: &Id, now: Timestamp) -> bool {
        let Some(workload) = self.workloads.all.get(id) else { return false };
        let has_lost_node = |uid: &PodUid| self.waiting_alone(uid).is_some_and(Gated::is_admitted);
        let driver = workload.driver.clone().filter(has_lost_node);
        let members = self.members_to_regroup(workload);
        let was_admitted = driver.is_some() || members.iter().any(has_lost_node);
        if let Some((driver, workload)) = driver.as_ref().zip(self.workloads.all.get_mut(id)) {
            workload.admission = None;
            workload.payer.take_if(|payer| payer.pod == *driver);
        }
        for uid in members.iter().chain(&driver) {
            self.await_workload_again(uid, now);
            self.leave_behind(uid);
        }
        self.forget_admission_of_gang_that_has_gone(id);
        was_admitted
    }

    /// The pods that are left need not keep to the domain of a gang of which none runs.
    fn forget_admission_of_gang_that_has_gone(&mut self, id: &Id) {
        let has_started = |uid: &PodUid| self.gated(uid).is_none() || self.is_on_its_way(uid);
        let has_gone = self.workloads.all.get(id).is_some_and(|workload| {
            workload.admission.is_some()
                && workload.driver.is_none()
                && !workload.members.iter().any(has_started)
        });
        if let Some(workload) = self.workloads.all.get_mut(id).filter(|_| has_gone) {
            workload.admission = None;
            workload.members.clone().iter().for_each(|uid| self.activate(uid));
        }
    }

    pub(super) fn await_workload_again(&mut self, uid: &PodUid, now: Timestamp) {
        let Some(gated) = self.gated_mut(uid) else { return };
        gated.awaits_workload = true;
        gated.annotations.retain(|(key, _)| *key != keys::HELD);
        self.start_over(uid, now);
    }

    /// Gives a regrouped workload the quota that its pods had, ahead of any line.
    pub(super) fn grant_again(&mut self, id: &Id, now: Timestamp) {
        let Some(request) = self.workloads.request_of(id) else { return };
        let first = request.first().clone();
        if self.quota.stage_of(&first) != Some(Stage::Charged)
            && self.as_one_member(request).is_some_and(|member| self.fits_without_plans(&member))
        {
            self.grant(&first, now);
        }
    }
}

//! One pass over the pods, keeping only what the checks need.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use anyhow::Result;
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::api::ListParams;
use smol_str::SmolStr;

use super::Doctor;
use crate::model::object::PodObject;
use crate::model::options::{Level, SchedulingOptions};
use crate::model::{Namespace, Pod, PodRef, Release, Role, SchedulerName, Topology, User, keys};
use crate::runtime::cannot;
use crate::runtime::pages::pages;

#[derive(Default)]
pub struct PodSurvey {
    pub topology_labels: BTreeSet<SmolStr>,
    pub spark_namespaces: BTreeSet<Namespace>,
    /// Bound pods that berth had nominated a node for, and those of them that are elsewhere.
    pub nominated: usize,
    pub elsewhere: Vec<PodRef>,
    /// When each pod that asks for the extender was bound.
    pub marked_bindings: Vec<Timestamp>,
    /// Ungated pods that their scheduler has neither bound nor refused within the grace period.
    pub unanswered: BTreeMap<SchedulerName, Vec<PodRef>>,
    /// The schedulers that have bound or refused some pod within the grace period.
    pub active_schedulers: BTreeSet<SchedulerName>,
    /// Pods that admission would change or deny, and that show no sign of it.
    pub skipped: Vec<PodRef>,
}

impl PodSurvey {
    /// Pods from before `installed` are not expected to have been admitted.
    pub async fn take(doctor: &Doctor<'_>, installed: Option<Timestamp>) -> Result<Self> {
        let mut survey = Self::default();
        let recent = Timestamp::now().checked_sub(doctor.grace)?;
        let mut pods = pin!(pages::<PodObject>(&doctor.client, None, ListParams::default()));
        while let Some(mut object) = pods.try_next().await.map_err(cannot("list pods"))? {
            let pod = Pod::from(object.clone());
            if pod.is_finished() || pod.is_terminating() {
                continue;
            }
            survey.note_scheduling(&object, &pod, recent);
            if let Ok(options) = SchedulingOptions::read(&object.metadata.annotations) {
                survey.note_labels(&options, &doctor.policy.topology);
            }
            if Role::of(&object.metadata.labels) == Some(Role::Driver) {
                survey.spark_namespaces.insert(pod.id.namespace.clone());
            }
            if installed.is_some()
                && object.metadata.creation_timestamp >= installed
                && looks_untouched(&object)
            {
                object.spec.node_name = "".into();
                let lookups = doctor.cluster.look_up_for(&object, &pod.id.namespace).await?;
                let again = doctor.cluster.decide(&object, "", &lookups, &User::nobody(), None);
                let is_sound = again.is_ok_and(|admitted| admitted.edits.is_empty());
                if !is_sound {
                    survey.skipped.push(pod.id);
                }
            }
        }
        Ok(survey)
    }

    fn note_scheduling(&mut self, object: &PodObject, pod: &Pod, recent: Timestamp) {
        let PodObject { metadata, spec, status } = object;
        let mut verdicts = status.conditions.iter();
        let verdict =
            verdicts.find(|one| one.kind == "PodScheduled" && one.reason != "SchedulingGated");
        let decided = verdict.and_then(|verdict| verdict.last_transition_time);
        if decided > Some(recent) {
            self.active_schedulers.insert(spec.scheduler_name.clone());
        }
        let Some(node) = &pod.node else {
            if verdict.is_none()
                && spec.scheduling_gates.is_empty()
                && metadata.creation_timestamp <= Some(recent)
            {
                self.unanswered
                    .entry(spec.scheduler_name.clone())
                    .or_default()
                    .push(pod.id.clone());
            }
            return;
        };
        if spec.is_marked()
            && let Some(bound) = decided
        {
            self.marked_bindings.push(bound);
        }
        if let Some(Release::Nominated(chosen)) = Release::recorded(&metadata.annotations) {
            self.nominated += 1;
            if chosen != *node {
                self.elsewhere.push(pod.id.clone());
            }
        }
    }

    fn note_labels(&mut self, options: &SchedulingOptions, topology: &Topology) {
        let SchedulingOptions { locality, spread, together, .. } = options;
        let levels = spread.iter().flat_map(|spread| &spread.domains);
        let levels = levels.chain(together.iter().map(|together| &together.domain));
        self.topology_labels.extend(levels.map(|level| topology.label(level).into()));
        for (level, names, label) in [
            (Level::Rack, &locality.racks, &topology.rack_label),
            (Level::Zone, &locality.zones, &topology.zone_label),
        ] {
            if !names.is_empty() || locality.last_rung() == level {
                self.topology_labels.insert(label.clone());
            }
        }
    }
}

fn looks_untouched(PodObject { metadata, spec, .. }: &PodObject) -> bool {
    let is_exempt = metadata.is_daemon()
        || metadata.annotations.contains_key(keys::MIRROR)
        || keys::SYSTEM_NAMESPACES.contains(&&*metadata.namespace);
    // The assigned queue is no sign of admission, since berth also writes it on pods that it finds later.
    let is_written = [keys::APPLIED, keys::USER, keys::RELEASED]
        .iter()
        .any(|key| metadata.annotations.contains_key(*key));
    !(is_exempt || is_written || spec.has_our_gate() || spec.is_marked())
}

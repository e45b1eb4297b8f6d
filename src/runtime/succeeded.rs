//! Counting a gang's pods that have succeeded.
//!
//! Such a pod can be deleted at any time, as when its node is. Its Job's status still counts it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use kube::Client;
use kube::api::ListParams;
use smol_str::SmolStr;

use super::api::describe;
use super::pages::pages;
use crate::engine::{Outcome, Reply};
use crate::model::object::{JobProgress, PodObject};
use crate::model::{AppId, Namespace, Pod, Uid, WorkloadId, keys};

/// The Job controller keeps this on a pod until it has noted the pod's end.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

#[derive(Default)]
pub struct Succeeded {
    pods: BTreeMap<(Namespace, AppId), Vec<ListedPod>>,
    jobs: BTreeMap<(Namespace, AppId), Vec<JobCount>>,
}

struct ListedPod {
    gang: Arc<WorkloadId>,
    controller: Option<Uid>,
    /// Its UID, if its Job has yet to note its end.
    still_tracked: Option<Uid>,
}

struct JobCount {
    uid: Uid,
    /// The gang that its template names.
    gang: WorkloadId,
    counted: usize,
    uncounted: BTreeSet<Uid>,
}

impl Succeeded {
    /// Failed pods are left out, so that a gang that restarts is again released as a whole.
    pub fn add_pod(&mut self, pod: &PodObject) {
        if pod.status.phase == "Succeeded"
            && let Some(gang) = Pod::from(pod.clone()).workload_id()
        {
            let metadata = &pod.metadata;
            let is_tracked = metadata.finalizers.iter().any(|name| name == JOB_TRACKING);
            self.pods.entry((gang.namespace.clone(), gang.app.clone())).or_default().push(
                ListedPod {
                    gang: gang.clone(),
                    controller: metadata.controller().map(|owner| owner.uid.clone()),
                    still_tracked: is_tracked.then(|| metadata.uid.clone()),
                },
            );
        }
    }

    pub fn add_job(&mut self, JobProgress { metadata, spec, status }: JobProgress) {
        let (template, uncounted) = (spec.template.metadata, status.uncounted_terminated_pods);
        let app = template.application().unwrap_or_else(|| (*metadata.uid).into());
        let user = template.annotations.get(keys::USER).map_or("", SmolStr::as_str).into();
        let gang = WorkloadId { namespace: metadata.namespace.or_default(), app, user: Some(user) };
        self.jobs.entry((gang.namespace.clone(), gang.app.clone())).or_default().push(JobCount {
            uid: metadata.uid,
            gang,
            counted: status.succeeded,
            uncounted: uncounted.succeeded.into_iter().collect(),
        });
    }

    /// The counts, by the UID of the pods' controller.
    pub fn of(&self, gang: &WorkloadId) -> BTreeMap<Option<Uid>, usize> {
        let key = (gang.namespace.clone(), gang.app.clone());
        let pods = self.pods.get(&key).into_iter().flatten().filter(|pod| pod.gang.joins(gang));
        let (mut counts, mut tracked) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for pod in pods {
            *counts.entry(pod.controller.clone()).or_default() += 1;
            tracked.entry(&pod.controller).or_default().extend(&pod.still_tracked);
        }
        // Another user's Job with the same id is no part of the gang.
        let is_own = |job: &&JobCount| *job.uid == *gang.app || job.gang.joins(gang);
        for job in self.jobs.get(&key).into_iter().flatten().filter(is_own) {
            let owner = Some(job.uid.clone());
            let tracked = tracked.get(&owner).into_iter().flatten();
            let late = tracked.filter(|uid| !job.uncounted.contains(**uid)).count();
            let in_all = job.counted + job.uncounted.len() + late;
            if in_all > counts.get(&owner).copied().unwrap_or(0) {
                counts.insert(owner, in_all);
            }
        }
        counts
    }
}

/// The Jobs are listed last, so a pod that is deleted meanwhile is in one list or the other.
pub async fn count(client: &Client, gang: &WorkloadId) -> Result<Reply, Outcome> {
    let (namespace, mut all) = (Some(&gang.namespace), Succeeded::default());
    let failed = |error| Outcome::Unknown(describe(&error));
    let ended = ListParams::default().fields("status.phase=Succeeded");
    let pods = pages(client, namespace, ended).map_ok(|pod| all.add_pod(&pod));
    pods.try_collect::<()>().await.map_err(failed)?;
    // A namespace can have thousands of Jobs that have yet to start.
    let with_success = ListParams::default().fields("status.successful!=0");
    let jobs = pages(client, namespace, with_success).map_ok(|job| all.add_job(job));
    match jobs.try_collect::<()>().await {
        // Whoever runs `berth explain` need not be allowed to list Jobs.
        Err(kube::Error::Api(status)) if status.is_forbidden() => {}
        outcome => outcome.map_err(failed)?,
    }
    Ok(Reply::Finished(all.of(gang)))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::samples::{Sample, pod};

    fn member(name: &str) -> Sample {
        let asks = pod(name).annotate(keys::GANG_SIZE, "9").annotate(keys::APP_ID, "run");
        let ended = json!({"status": {"phase": "Succeeded"}});
        asks.annotate(keys::USER, "ana").owned_by("Job", "job").with(ended)
    }

    fn total(pods: &[Sample], user: &str, status: &Value) -> usize {
        let mut all = Succeeded::default();
        for pod in pods {
            all.add_pod(&pod.object());
        }
        let annotations = json!({keys::APP_ID: "run", keys::USER: user});
        let spec = json!({"template": {"metadata": {"annotations": annotations}}});
        let job = json!({"metadata": {"uid": "job"}, "spec": spec, "status": status});
        all.add_job(JobProgress::deserialize(job).unwrap());
        all.of(member("any").facts().workload_id().unwrap()).values().sum()
    }

    #[test]
    fn each_pod_counts_once_wherever_the_job_controller_has_got_to() {
        let tracked = [member("p").with(json!({"metadata": {"finalizers": [JOB_TRACKING]}}))];
        let noted = json!({"succeeded": 2, "uncountedTerminatedPods": {"succeeded": ["p"]}});
        for (pods, status) in [
            (&tracked[..], &json!({"succeeded": 2})),
            (&tracked, &noted),
            (&[member("p")], &noted),
            (&[], &noted),
            (&[member("p")], &json!({"succeeded": 3})),
        ] {
            assert_eq!(total(pods, "ana", status), 3, "{status}");
        }
        assert_eq!(total(&[member("p")], "bo", &noted), 1, "another user's Job");
    }

    #[test]
    fn a_pod_from_before_its_namespace_had_queues_counts() {
        let unqueued = member("p").with(json!({"metadata": {"annotations": {keys::USER: null}}}));
        let of_bo = member("q").annotate(keys::USER, "bo");
        assert_eq!(total(&[unqueued, of_bo], "ana", &json!({})), 1);
    }
}

//! Counting a gang's pods that have succeeded.
//!
//! Such a pod can be deleted at any time, as when its node is. Its Job's status still counts it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use kube::Client;
use kube::api::ListParams;

use super::api::describe;
use super::pages::pages;
use crate::engine::{Outcome, Reply};
use crate::model::object::{JobProgress, PodObject};
use crate::model::{AppId, Namespace, Pod, Uid, UserName, WorkloadId, keys};

/// The Job controller keeps this on a pod until it has noted the pod's end.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

#[derive(Default)]
pub struct Succeeded {
    /// By gang, and by the UID of the pods' controller.
    pods: BTreeMap<Arc<WorkloadId>, BTreeMap<Option<Uid>, ListedPods>>,
    jobs: BTreeMap<(Namespace, AppId), Vec<JobCount>>,
}

#[derive(Default)]
struct ListedPods {
    count: usize,
    still_tracked: BTreeSet<Uid>,
}

struct JobCount {
    uid: Uid,
    /// The submitter that is stamped on its template, if it was made under queues.
    user: Option<UserName>,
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
            let owner = metadata.controller().map(|owner| owner.uid.clone());
            let listed = self.pods.entry(gang.clone()).or_default().entry(owner).or_default();
            listed.count += 1;
            if metadata.finalizers.iter().any(|name| name == JOB_TRACKING) {
                listed.still_tracked.insert(metadata.uid.clone());
            }
        }
    }

    pub fn add_job(&mut self, JobProgress { metadata, spec, status }: JobProgress) {
        let (template, uncounted) = (spec.template.metadata, status.uncounted_terminated_pods);
        let app = template.application().unwrap_or_else(|| (*metadata.uid).into());
        self.jobs.entry((metadata.namespace.or_default(), app)).or_default().push(JobCount {
            uid: metadata.uid,
            user: template.annotations.get(keys::USER).map(|user| user.as_str().into()),
            counted: status.succeeded,
            uncounted: uncounted.succeeded.into_iter().collect(),
        });
    }

    /// The counts, by the UID of the pods' controller.
    pub fn of(&self, gang: &WorkloadId) -> BTreeMap<Option<Uid>, usize> {
        let no_pods = BTreeMap::new();
        let pods = self.pods.get(gang).unwrap_or(&no_pods);
        let mut counts: BTreeMap<_, _> =
            pods.iter().map(|(owner, listed)| (owner.clone(), listed.count)).collect();
        let jobs = self.jobs.get(&(gang.namespace.clone(), gang.app.clone())).into_iter().flatten();
        // Another user's Job with the same id is no part of the gang.
        let is_own =
            |job: &&JobCount| *job.uid == *gang.app || job.user.is_none() || job.user == gang.user;
        for job in jobs.filter(is_own) {
            let owner = Some(job.uid.clone());
            let tracked = pods.get(&owner).into_iter().flat_map(|listed| &listed.still_tracked);
            let late = tracked.filter(|uid| !job.uncounted.contains(*uid)).count();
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
}

//! The workloads that pods belong to, named as kubectl names them.

use std::fmt;
use std::str::FromStr;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::object::Metadata;
use super::syntax::{self, Quoted};
use super::{Role, keys};

/// The label whose value ends the name of a Deployment's ReplicaSet.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// A kind of object that makes pods.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum WorkloadKind {
    CronJob,
    DaemonSet,
    Deployment,
    Fleet,
    Job,
    ReplicaSet,
    ReplicationController,
    SparkApplication,
    StatefulSet,
}

impl WorkloadKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::CronJob | Self::Job => "batch/v1",
            Self::DaemonSet | Self::Deployment | Self::ReplicaSet | Self::StatefulSet => "apps/v1",
            Self::Fleet => "agones.dev/v1",
            Self::ReplicationController => "v1",
            Self::SparkApplication => "sparkoperator.k8s.io/v1beta2",
        }
    }

    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub fn plural(self) -> String {
        self.as_str().to_lowercase() + "s"
    }

    fn short_name(self) -> &'static str {
        match self {
            Self::CronJob => "cj",
            Self::DaemonSet => "ds",
            Self::Deployment => "deploy",
            Self::Fleet => "flt",
            Self::Job => "job",
            Self::ReplicaSet => "rs",
            Self::ReplicationController => "rc",
            Self::SparkApplication => "sparkapp",
            Self::StatefulSet => "sts",
        }
    }

    /// Whether kube-controller-manager makes its pods.
    pub fn is_built_in(self) -> bool {
        !matches!(self, Self::Fleet | Self::SparkApplication)
    }
}

/// An object in a namespace, of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct WorkloadName {
    pub kind: SmolStr,
    pub name: SmolStr,
}

impl WorkloadName {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "Pod"
    }

    /// Whether this is, or could have made, the object: a Deployment's ReplicaSet, or a CronJob's Job.
    pub fn covers(&self, other: &Self) -> bool {
        let is_below = matches!(
            (&*self.kind, &*other.kind),
            ("Deployment", "ReplicaSet") | ("CronJob", "Job")
        );
        self == other
            || is_below && other.name.rsplit_once('-').is_some_and(|(stem, _)| stem == self.name)
    }

    pub fn known_kind(&self) -> Option<WorkloadKind> {
        self.kind.parse().ok()
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadWorkloadName {
    #[error(
        "the kind {} is not one of pod, {known}. A namespace is given with -n",
        Quoted(written)
    )]
    Kind { written: String, known: String },
    #[error(transparent)]
    Name(#[from] syntax::Malformed),
}

impl FromStr for WorkloadName {
    type Err = BadWorkloadName;

    /// Reads `NAME` as a pod, and `KIND/NAME` as kubectl does: `job/a`, `jobs.batch/a` or `deploy/a`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (written, name) = text.trim().split_once('/').unwrap_or(("pod", text.trim()));
        let word = written.split('.').next().unwrap_or_default().to_lowercase();
        let all = <WorkloadKind as strum::VariantArray>::VARIANTS;
        let is_meant = |kind: &&WorkloadKind| {
            word.eq_ignore_ascii_case(kind.as_str())
                || word == kind.plural()
                || word == kind.short_name()
        };
        let kind = match all.iter().find(is_meant) {
            Some(kind) => kind.as_str(),
            None if matches!(&*word, "pod" | "pods" | "po") => "Pod",
            None => {
                let kinds: Vec<_> = all.iter().map(|kind| kind.as_str().to_lowercase()).collect();
                return Err(BadWorkloadName::Kind {
                    written: written.into(),
                    known: kinds.join(", "),
                });
            }
        };
        syntax::name(name)?;
        Ok(Self::new(kind, name))
    }
}

impl Metadata {
    /// The objects that a pod belongs to, the nearest first. A pod names only its controller, so
    /// the controller's owner is inferred from names and labels. `fleet` is that of the pod's
    /// GameServer.
    pub fn workloads(&self, fleet: Option<&str>) -> Vec<WorkloadName> {
        let controller = self.controller().map(|owner| WorkloadName::new(&owner.kind, &owner.name));
        let above = controller.as_ref().and_then(|WorkloadName { kind, name }| {
            let (stem, suffix) = name.rsplit_once('-').unwrap_or_default();
            match kind.as_str() {
                "ReplicaSet" if self.labels.get(TEMPLATE_HASH)? == suffix => {
                    Some(WorkloadName::new("Deployment", stem))
                }
                "Job" if self.is_from_cron_job(suffix) => Some(WorkloadName::new("CronJob", stem)),
                "GameServer" => Some(WorkloadName::new("Fleet", fleet?)),
                _ => None,
            }
        });
        let application = Role::of(&self.labels).and(self.labels.get(keys::KUBEFLOW_APP));
        let application = application.map(|name| WorkloadName::new("SparkApplication", name));
        let mut all: Vec<_> = [controller, above, application].into_iter().flatten().collect();
        all.dedup();
        all
    }

    /// A CronJob names each Job for its scheduled time, in minutes since 1970.
    fn is_from_cron_job(&self, job_suffix: &str) -> bool {
        let delay = || {
            let scheduled = job_suffix.parse::<i64>().ok()?.checked_mul(60)?;
            self.creation_timestamp?.as_second().checked_sub(scheduled)
        };
        delay().is_some_and(|delay| {
            (0..SignedDuration::from_hours(24 * 366).as_secs()).contains(&delay)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::pod;

    #[test]
    fn a_pod_is_traced_to_the_object_that_its_author_made() {
        let made = json!({"metadata": {"creationTimestamp": "2027-01-01T00:00:05Z"}});
        let of = |kind, name| pod("p").owned_by(kind, name).with(made.clone());
        for (pod, expected) in [
            (of("ReplicaSet", "web-7d4").label(TEMPLATE_HASH, "7d4"), "deployment/web"),
            (of("ReplicaSet", "web-7d4"), "replicaset/web-7d4"),
            (of("Job", "sync-29979360"), "cronjob/sync"),
            (of("Job", "backup-20270101"), "job/backup-20270101"),
            (of("GameServer", "arena-a-b"), "fleet/arena"),
            (
                of("Pod", "d").label(keys::SPARK_ROLE, "executor").label(keys::KUBEFLOW_APP, "etl"),
                "sparkapplication/etl",
            ),
        ] {
            let all = pod.object().metadata.workloads(Some("arena"));
            assert_eq!(all.last().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_name_is_read_as_kubectl_reads_it() {
        let read = |text: &str| text.parse::<WorkloadName>().map(|name| name.to_string());
        for text in ["deploy/a", "Deployment/a", "deployments.apps/a", " deployment.v1.apps/a "] {
            assert_eq!(read(text).as_deref(), Ok("deployment/a"));
        }
        assert_eq!(read("a").as_deref(), Ok("pod/a"));
        assert!(read("etl/a").unwrap_err().to_string().contains("-n") && read("job/").is_err());
    }
}

//! Checks of a live installation. They read, and create pods only as dry runs.

mod installation;
mod limits;
mod placement;
mod policy;
mod probe;
mod rights;
mod scheduler;
mod survey;

use anyhow::Result;
use jiff::SignedDuration;
use kube::Client;
use serde::Serialize;

use crate::model::{Namespace, PodRef};
use crate::policy::{Diagnostic, Policy};
use crate::runtime::{Cluster, cannot};
use installation::Installation;
use survey::PodSurvey;

/// How many objects one finding names.
const NAMED: usize = 3;

pub struct Doctor<'a> {
    pub client: Client,
    /// A snapshot, with the installed policy.
    pub cluster: &'a Cluster,
    pub policy: &'a Policy,
    /// If there are any, `policy` is an empty one.
    pub policy_errors: Vec<Diagnostic>,
    /// Where to try a pod.
    pub namespace: Namespace,
    /// How long a pod may go unanswered.
    pub grace: SignedDuration,
    /// The text of a `KubeSchedulerConfiguration`.
    pub scheduler_config: Option<String>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub claim: String,
    pub status: Status,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Fault,
    /// The check could not be made.
    Unknown,
}

#[derive(Serialize)]
pub struct Fault {
    pub problem: String,
    #[serde(rename = "mend")]
    pub fix: String,
}

type Findings = Result<Vec<Fault>>;

fn fault(problem: impl Into<String>, fix: impl Into<String>) -> Fault {
    Fault { problem: problem.into(), fix: fix.into() }
}

fn some_of(names: impl IntoIterator<Item = String>) -> String {
    let mut names: Vec<String> = names.into_iter().collect();
    names.sort();
    match names.split_at_checked(NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

fn some_pods(pods: &[PodRef]) -> String {
    some_of(pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name())))
}

fn check(name: &'static str, claim: &str, findings: Findings) -> Check {
    let status = match &findings {
        Ok(faults) if faults.is_empty() => Status::Ok,
        Ok(_) => Status::Fault,
        Err(_) => Status::Unknown,
    };
    let fix = "mend any fault above, and run this as a cluster administrator";
    let faults = findings.unwrap_or_else(|error| vec![fault(format!("{error:#}"), fix)]);
    Check { name, claim: claim.into(), status, faults }
}

impl Doctor<'_> {
    /// With a broken policy, this reports faults but never a pass.
    fn by_policy_unless_faulty(&self, findings: Findings) -> Findings {
        if findings.as_ref().is_ok_and(Vec::is_empty) { self.by_policy(findings) } else { findings }
    }

    /// With a broken policy, the check's result is unknown.
    fn by_policy(&self, findings: Findings) -> Findings {
        anyhow::ensure!(self.policy_errors.is_empty(), "this check needs a policy that loads");
        findings
    }

    pub async fn examine(&self) -> Result<Vec<Check>> {
        let installed = Installation::read(&self.client).await?;
        let survey = PodSurvey::take(self, installed.since()).await?;
        let mut checks = vec![
            check(
                "webhook",
                "The webhook is registered, trusted and answers",
                self.webhook(&installed).await,
            ),
            check("certificates", "No certificate is about to expire", installed.certificates()),
            self.policy_check().await,
            check(
                "rbac",
                "berth may do all that it needs to",
                self.by_policy_unless_faulty(self.rights(&survey).await),
            ),
            check("leader", "There is a leader", self.leader(&installed).await),
            check(
                "scope",
                "Every rule and queue is within the webhook's scope",
                self.by_policy(self.scope().await),
            ),
            check(
                "nominations",
                "The scheduler has not been passing over nominations",
                Ok(scheduler::nominations(&survey)),
            ),
            check(
                "extender",
                "The extender is called, where that is expected",
                self.by_policy_unless_faulty(Ok(self.extender(&installed, &survey))),
            ),
        ];
        if let Some(config) = &self.scheduler_config {
            let faults = scheduler::configuration(config);
            checks.push(check(
                "scheduler-config",
                "The scheduler's configuration is sound",
                Ok(faults),
            ));
        }
        checks.extend([
            check(
                "topology",
                "Nodes carry the topology labels in use",
                self.by_policy(Ok(self.topology(&survey))),
            ),
            check(
                "limits",
                "Every limit is on something that the cluster has",
                self.by_policy(Ok(self.limits())),
            ),
            check("schedulers", "Every pod's scheduler answers", Ok(scheduler::silent(&survey))),
            check("gate", "No pod is stuck at the gate", self.by_policy(self.stuck().await)),
            check(
                "admission",
                "No pod skipped admission",
                self.by_policy(Ok(placement::skipped(&survey))),
            ),
            check(
                "balance",
                "No group has drifted out of balance",
                self.by_policy(Ok(self.drift())),
            ),
        ]);
        Ok(checks)
    }
}

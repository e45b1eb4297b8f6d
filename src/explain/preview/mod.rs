//! The report of what a new policy would change for each workload.

mod existing;
mod judgement;

pub use existing::take_as_bound;
pub use judgement::{Demand, Judgement};
use serde::Serialize;
use smol_str::SmolStr;

use crate::model::{Namespace, QueuePath, UserName, WorkloadName};
use crate::policy::Origin;
use crate::spark::NoSize;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// False if there is no installed policy to compare with.
    pub has_installed_policy: bool,
    /// How many workloads were looked at.
    pub examined: usize,
    /// Those that would be denied, or for which anything changes.
    pub workloads: Vec<WorkloadPreview>,
    #[serde(skip)]
    pub unsized_drivers: Vec<UnsizedDriver>,
}

/// A Spark driver whose conf could not be read.
#[derive(Debug)]
pub struct UnsizedDriver {
    pub namespace: Namespace,
    pub workload: WorkloadName,
    pub cause: NoSize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadPreview {
    pub namespace: Namespace,
    #[serde(flatten)]
    pub workload: WorkloadName,
    pub pods: usize,
    /// Who its pods are taken to be from, if nothing records that.
    pub assumed_user: Option<UserName>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    #[serde(flatten)]
    pub what: What,
    pub when: When,
    /// `driver` or `executor`, for a Spark pod.
    pub role: Option<&'static str>,
    #[serde(flatten)]
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum What {
    Denied {
        message: String,
        is_new: bool,
    },
    /// The installed policy denies it.
    Admitted,
    Queue {
        from: Option<QueuePath>,
        to: Option<QueuePath>,
    },
    Setting {
        field: String,
        from: Option<SmolStr>,
        to: Option<SmolStr>,
    },
    OverLimit {
        queue: QueuePath,
        message: String,
    },
}

/// A running application keeps its queue, so new placement rules reach a workload only with its next one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum When {
    NextPod,
    NextApplication,
    /// For a workload that stays one application through a rollout.
    AfterLastPod,
    /// The pods that are there when their namespace gets queues.
    ExistingPods,
}

impl WorkloadPreview {
    /// Ignores a change that is already listed for the same role.
    pub fn add(&mut self, change: Change) {
        if !self.changes.iter().any(|old| (&old.what, old.role) == (&change.what, change.role)) {
            self.changes.push(change);
        }
    }

    pub fn is_denied(&self) -> bool {
        self.changes.iter().any(|change| matches!(change.what, What::Denied { .. }))
    }
}

impl Change {
    /// In one word, and in a sentence.
    pub fn in_words(&self) -> (&'static str, String) {
        let (label, text) = match &self.what {
            What::Denied { message, is_new: true } => ("denied", message.clone()),
            What::Denied { message, .. } => ("denied", format!("as it is now: {message}")),
            What::Admitted => ("admitted", "the installed policy denies it".into()),
            What::Queue { to: Some(to), .. }
                if to.is_recovery() && self.when != When::ExistingPods =>
            {
                ("queue", "no queue takes it, so it may only replace the pods that it has".into())
            }
            What::Queue { from, to } => {
                let [from, to] = [from, to].map(|queue| queue.as_deref().unwrap_or("none"));
                ("queue", format!("{from} becomes {to}"))
            }
            What::Setting { field, from, to } => (
                "setting",
                match (from, to) {
                    (Some(from), Some(to)) => format!("{field} = {to}, in place of {from}"),
                    (Some(from), None) => format!("{field} = {from} is no longer set"),
                    (None, to) => format!("{field} = {}", to.as_deref().unwrap_or_default()),
                },
            ),
            What::OverLimit { message, .. } => ("limit", message.clone()),
        };
        let role = self.role.map(|role| format!("{role}: ")).unwrap_or_default();
        let when = match self.when {
            When::NextPod => "",
            When::NextApplication => "from its next rollout or run: ",
            When::AfterLastPod => "if it starts again with no pod left: ",
            When::ExistingPods => "the pods that exist: ",
        };
        (label, format!("{role}{when}{text}"))
    }
}

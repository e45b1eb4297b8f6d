//! What admission does to a workload's pod under one policy, and how that differs under another.

use std::collections::BTreeMap;

use serde::Serialize;
use smol_str::SmolStr;

use crate::engine::Engine;
use crate::model::syntax::Counted;
use crate::model::{
    Assignment, Namespace, PodField, Quantity, QueuePath, Resources, UserName, WorkloadName, keys,
};
use crate::policy::{Origin, Policy};
use crate::quota::{LimitUse, Standing};
use crate::webhook::{Admitted, Denial, Edit, Trace};

const GATE: &str = "scheduling gate";

/// What one policy makes of one pod.
#[derive(Default)]
pub struct Judgement {
    denial: Option<(String, Option<Origin>)>,
    queue: Option<(QueuePath, Option<Origin>)>,
    /// By field, and for the item of a list also by its identity.
    settings: BTreeMap<(String, SmolStr), (SmolStr, Option<Origin>)>,
    limits: Vec<BrokenLimit>,
    unreadable_limit: Option<What>,
}

struct BrokenLimit {
    queue: QueuePath,
    limit: LimitUse,
    message: String,
    origin: Option<Origin>,
}

/// How much of a workload has to fit its queue.
pub struct Demand {
    /// What starts at once: one pod, or a whole gang.
    pub least: Resources,
    /// What all its pods request.
    pub total: Resources,
    /// The queue in whose use that is counted already.
    pub charged_to: Option<QueuePath>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// False if there is no installed policy to compare with.
    pub has_installed_policy: bool,
    /// How many were looked at.
    pub examined: usize,
    /// Those that would be denied, or for which anything changes.
    pub workloads: Vec<WorkloadPreview>,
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
}

fn in_queue_file(
    policy: &Policy,
    line: impl FnOnce(&crate::quota::Lines) -> Option<u64>,
) -> Option<Origin> {
    let lines = &policy.queues.as_ref()?.config.lines;
    Some(Origin { file: lines.file.clone(), line: line(lines)? })
}

fn origin_of_denial(denial: &Denial, trace: &Trace, policy: &Policy) -> Option<Origin> {
    match denial {
        Denial::Unsettled(rule)
        | Denial::CannotSet { rule, .. }
        | Denial::StepFailed { rule, .. } => {
            Some(policy.rules.iter().find(|one| one.name == *rule)?.origin.clone())
        }
        Denial::NoQueue { .. } => in_queue_file(policy, |lines| {
            Some(*lines.of_rules.first().unwrap_or(&lines.of_partition))
        }),
        // Any other denial names the key that it is about, which a rule may have set.
        other => {
            let (message, mut set) = (other.to_string(), trace.injected.iter());
            let is_named =
                |field: &str| field.split(' ').next_back().is_some_and(|key| message.contains(key));
            let blamed = set.find(|one| one.overridden_by.is_none() && is_named(&one.field))?;
            Some(blamed.origin.clone())
        }
    }
}

fn setting_of(edit: &Edit) -> Option<((String, SmolStr), SmolStr)> {
    let plain = |field: String, value| Some(((field, SmolStr::default()), value));
    match edit {
        Edit::Set(PodField::Annotation(key), _) if keys::WRITTEN.contains(&key.as_str()) => None,
        Edit::Set(field, value) => plain(field.to_string(), value.clone()),
        Edit::RequiredTerms(terms) => {
            plain(PodField::RequiredNodes.to_string(), serde_json::json!(terms).to_string().into())
        }
        Edit::Item { list, value, .. } => {
            let identity = list.identity(value);
            let field = PodField::Item(*list, identity.clone()).to_string();
            Some(((field, identity), value.to_string().into()))
        }
        Edit::AddGate => plain(GATE.into(), keys::GATE.into()),
        Edit::RemoveAnnotation(_) | Edit::MarkManaged | Edit::Name(_) => None,
    }
}

impl Judgement {
    pub fn of(decision: &Result<Admitted, Denial>, trace: &Trace, policy: &Policy) -> Self {
        let admitted = match decision {
            Ok(admitted) => admitted,
            Err(denial) => {
                let denial = Some((denial.to_string(), origin_of_denial(denial, trace, policy)));
                return Self { denial, ..Self::default() };
            }
        };
        let with_origin = |(key, value): ((String, SmolStr), SmolStr)| {
            let of_field = || trace.injected.iter().rev().filter(|one| one.field == key.0);
            let source = of_field().find(|one| one.value == value).or(of_field().next());
            let origin = source.map(|one| one.origin.clone());
            (key, (value, origin))
        };
        let queue = admitted.assignment.as_ref().map(|Assignment { queue, .. }| {
            let taken = trace.trials.iter().find(|trial| trial.queue.as_ref() == Some(queue));
            let origin = in_queue_file(policy, |lines| {
                let rule = taken.and_then(|trial| lines.of_rules.get(trial.position?));
                let first_rule = lines.of_rules.first().unwrap_or(&lines.of_partition);
                Some(*rule.or(lines.of_queues.get(queue)).unwrap_or(first_rule))
            });
            (queue.clone(), origin)
        });
        let settings = admitted.edits.iter().filter_map(setting_of).map(with_origin).collect();
        Self { queue, settings, ..Self::default() }
    }

    /// For a pod that was admitted under a policy of which nothing else is known.
    pub fn in_queue(queue: Option<QueuePath>) -> Self {
        Self { queue: queue.map(|queue| (queue, None)), ..Self::default() }
    }

    /// Notes each limit that would keep the workload's next pod waiting.
    pub fn check_limits(
        &mut self,
        engine: &Engine,
        (namespace, assignment): (&Namespace, &Assignment),
        Demand { least, total, charged_to }: &Demand,
    ) {
        let (tree, facts) =
            (&engine.quotas().tree, engine.cache().objects().namespace_or_name(namespace));
        let fault =
            facts.unreadable_limit().filter(|_| tree.takes_namespace_quota(&assignment.queue));
        self.unreadable_limit = fault.map(|fault| What::OverLimit {
            queue: assignment.queue.clone(),
            message: format!("a new pod would wait, as {fault}"),
        });
        for (queue, limit) in engine.limits_over(namespace, assignment) {
            let (subject, LimitUse { used, max, .. }) = (limit.holder.in_queue(&queue), &limit);
            let [least, total] = [least, total]
                .map(|cost| limit.resource.as_ref().map_or(Quantity::ONE, |name| cost.get(name)));
            let is_counted = charged_to.as_ref().is_some_and(|own| own.is_within(&queue));
            let needed = if is_counted { *used } else { *used + total };
            let [in_use, allowed, at_once, in_all] =
                [*used, *max, least, total].map(Quantity::rounded);
            let message = match &limit.resource {
                _ if least == Quantity::ZERO || needed.max(least) <= *max => continue,
                Some(name) if least > *max => format!(
                    "it can never start: it needs {at_once} {name}, and the limit of {subject} is {allowed}"
                ),
                Some(name) if is_counted => format!(
                    "{subject} uses {in_use} {name} and may use {allowed}, so a new pod would wait"
                ),
                Some(name) => format!(
                    "{subject} uses {in_use} {name} and may use {allowed}, and it needs {in_all} more"
                ),
                None => format!(
                    "{subject} runs {} and may run {allowed}",
                    Counted(in_use, "application")
                ),
            };
            let is_dynamic = tree.get(&queue).is_none_or(|own| own.standing == Standing::Dynamic);
            let is_of_namespace = is_dynamic
                && limit.resource.as_ref().map_or(facts.quota.max_applications.is_some(), |_| {
                    !facts.quota.max.is_empty()
                });
            let origin = in_queue_file(engine.policy(), |lines| {
                queue.lineage().rev().find_map(|path| lines.of_queues.get(path)).copied()
            });
            let (message, origin) = if is_of_namespace {
                (format!("{message}, by its namespace's annotation"), None)
            } else {
                (message, origin)
            };
            self.limits.push(BrokenLimit { queue, limit, message, origin });
        }
    }

    /// Each with the line of the policy that is behind it.
    pub fn changes_from(&self, before: &Self) -> Vec<(What, Option<Origin>)> {
        if let Some((message, origin)) = self.denial.clone() {
            return vec![(What::Denied { message, is_new: before.denial.is_none() }, origin)];
        }
        let mut changes = Vec::new();
        if before.denial.is_some() {
            changes.push((What::Admitted, None));
        }
        let [from, to] =
            [before, self].map(|one| one.queue.as_ref().map(|(queue, _)| queue.clone()));
        let has_moved = from != to;
        if has_moved {
            let origin = self.queue.as_ref().and_then(|(_, origin)| origin.clone());
            changes.push((What::Queue { from, to }, origin));
        }
        let removed = before.settings.keys().filter(|key| !self.settings.contains_key(key));
        for key @ (field, _) in self.settings.keys().chain(removed) {
            let [old, new] = [before, self].map(|one| one.settings.get(key));
            let [from, to] = [old, new].map(|setting| setting.map(|(value, _)| value.clone()));
            // Every queued pod has the gate, so that is no news beside its queue.
            if from != to && !(field == GATE && (has_moved || self.queue.is_some())) {
                let origin = new.or(old).and_then(|(_, origin)| origin.clone());
                changes.push((What::Setting { field: field.clone(), from, to }, origin));
            }
        }
        if before.unreadable_limit.is_none() {
            changes.extend(self.unreadable_limit.clone().map(|what| (what, None)));
        }
        for BrokenLimit { queue, limit, message, origin } in &self.limits {
            let was_broken = before.limits.iter().any(|old| {
                (&old.queue, &old.limit.holder, &old.limit.resource)
                    == (queue, &limit.holder, &limit.resource)
                    && old.limit.max <= limit.max
            });
            if !was_broken {
                let what = What::OverLimit { queue: queue.clone(), message: message.clone() };
                changes.push((what, origin.clone()));
            }
        }
        changes
    }
}

impl WorkloadPreview {
    /// Leaves out what it has been told already.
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
            What::Queue { to: Some(to), .. } if to.is_recovery() => {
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
        };
        (label, format!("{role}{when}{text}"))
    }
}

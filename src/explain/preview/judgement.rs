//! What admission does to a workload's pod under one policy, and how that differs under another.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::What;
use crate::engine::Engine;
use crate::model::syntax::Counted;
use crate::model::{Assignment, Namespace, PodField, Quantity, QueuePath, Resources, keys};
use crate::policy::{Origin, Policy};
use crate::quota::{LimitUse, Lines, Standing};
use crate::webhook::{Admitted, Denial, Edit, Trace};

const GATE: &str = "scheduling gate";

/// What one policy makes of one pod.
#[derive(Default)]
pub struct Judgement {
    denial: Option<Sourced<String>>,
    queue: Option<Sourced<QueuePath>>,
    settings: BTreeMap<SettingKey, Sourced<SmolStr>>,
    limits: Vec<BrokenLimit>,
    unreadable_limit: Option<What>,
}

/// A value, and the line of the policy that is behind it.
#[derive(Clone)]
struct Sourced<T> {
    value: T,
    origin: Option<Origin>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SettingKey {
    field: String,
    /// Tells apart the items of a list, and is otherwise empty.
    identity: SmolStr,
}

struct BrokenLimit {
    queue: QueuePath,
    limit: LimitUse,
    /// The workload could not start even in an empty queue.
    never_fits: bool,
    message: String,
    origin: Option<Origin>,
}

/// How much of a workload has to fit its queue.
pub struct Demand {
    /// What starts at once: one pod, a whole gang, or a driver with its executors.
    pub least: Resources,
    /// What all its pods request.
    pub total: Resources,
    /// The queue that is already charged for them, if any.
    pub charged_to: Option<QueuePath>,
    /// Whether its next pod comes while all the others still run, as in a rolling update.
    pub surges: bool,
}

fn in_queue_file(policy: &Policy, line: impl FnOnce(&Lines) -> Option<u64>) -> Option<Origin> {
    let lines = &policy.queues.as_ref()?.config.lines;
    Some(Origin { file: lines.file.clone(), line: line(lines)? })
}

/// For a dynamic queue, the line of its nearest configured ancestor.
pub(super) fn origin_of_queue(policy: &Policy, queue: &QueuePath) -> Option<Origin> {
    in_queue_file(policy, |lines| {
        queue.lineage().rev().find_map(|path| lines.of_queues.get(path)).copied()
    })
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

fn setting_of(edit: &Edit) -> Option<(SettingKey, SmolStr)> {
    let plain = |field, value| Some((SettingKey { field, identity: SmolStr::default() }, value));
    match edit {
        // Of berth's own records, only the shared group is a rule's setting.
        Edit::Set(PodField::Annotation(key), _)
            if keys::WRITTEN.contains(&key.as_str()) && key != keys::SHARED_GROUP =>
        {
            None
        }
        Edit::Set(field, value) => plain(field.to_string(), value.clone()),
        Edit::RequiredTerms(terms) => {
            plain(PodField::RequiredNodes.to_string(), serde_json::json!(terms).to_string().into())
        }
        Edit::Item { list, value, .. } => {
            let identity = list.identity(value);
            let field = PodField::Item(*list, identity.clone()).to_string();
            Some((SettingKey { field, identity }, value.to_string().into()))
        }
        Edit::AddGate => plain(GATE.into(), keys::GATE.into()),
        Edit::RemoveAnnotation(_)
        | Edit::DisownOriginal { .. }
        | Edit::MarkManaged
        | Edit::Name(_) => None,
    }
}

impl Judgement {
    pub fn of(decision: &Result<Admitted, Denial>, trace: &Trace, policy: &Policy) -> Self {
        let admitted = match decision {
            Ok(admitted) => admitted,
            Err(denial) => {
                let origin = origin_of_denial(denial, trace, policy);
                let denial = Some(Sourced { value: denial.to_string(), origin });
                return Self { denial, ..Self::default() };
            }
        };
        let with_origin = |(key, value): (SettingKey, SmolStr)| {
            let of_field = || trace.injected.iter().rev().filter(|one| one.field == key.field);
            let source = of_field().find(|one| one.value == value).or(of_field().next());
            let origin = source.map(|one| one.origin.clone());
            (key, Sourced { value, origin })
        };
        let queue = admitted.assignment.as_ref().map(|Assignment { queue, .. }| {
            let taken = trace.trials.iter().find(|trial| trial.queue.as_ref() == Some(queue));
            let origin = in_queue_file(policy, |lines| {
                let rule = taken.and_then(|trial| lines.of_rules.get(trial.position?));
                let first_rule = lines.of_rules.first().unwrap_or(&lines.of_partition);
                Some(*rule.or(lines.of_queues.get(queue)).unwrap_or(first_rule))
            });
            Sourced { value: queue.clone(), origin }
        });
        let settings = admitted.edits.iter().filter_map(setting_of).map(with_origin).collect();
        Self { queue, settings, ..Self::default() }
    }

    /// For a pod that was admitted under a policy of which nothing else is known.
    pub fn in_queue(queue: Option<QueuePath>) -> Self {
        Self { queue: queue.map(|value| Sourced { value, origin: None }), ..Self::default() }
    }

    /// Notes each limit that would keep the workload's next pod waiting.
    pub fn check_limits(
        &mut self,
        engine: &Engine,
        (namespace, assignment): (&Namespace, &Assignment),
        Demand { least, total, charged_to, surges }: &Demand,
    ) {
        let tree = &engine.quotas().tree;
        let facts = engine.cache().objects().namespace_or_name(namespace);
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
            let beside = if *surges { least } else { Quantity::ZERO };
            let needed = *used + if is_counted { beside } else { total };
            let [in_use, allowed, at_once, in_all] =
                [*used, *max, least, total].map(Quantity::rounded);
            let message = match &limit.resource {
                _ if least == Quantity::ZERO || needed.max(least) <= *max => continue,
                Some(name) if least > *max => format!(
                    "a new run could never start: it needs {at_once} {name}, \
                     and the limit of {subject} is {allowed}"
                ),
                Some(name) if is_counted => format!(
                    "{subject} uses {in_use} {name} and may use {allowed}, so a new pod would wait"
                ),
                Some(name) => format!(
                    "{subject} uses {in_use} {name} and may use {allowed}, \
                     and it needs {in_all} more"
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
            let origin = origin_of_queue(engine.policy(), &queue);
            let (message, origin) = if is_of_namespace {
                (format!("{message}, by its namespace's annotation"), None)
            } else {
                (message, origin)
            };
            let never_fits = least > limit.max;
            self.limits.push(BrokenLimit { queue, limit, never_fits, message, origin });
        }
    }

    /// For a pod that names its node, and so cannot wait for quota.
    pub fn deny_if_over_limit(&mut self) {
        let broken =
            self.limits.first().map(|limit| (limit.message.as_str(), limit.origin.clone()));
        let unreadable = match &self.unreadable_limit {
            Some(What::OverLimit { message, .. }) => Some((message.as_str(), None)),
            _ => None,
        };
        self.denial = broken.or(unreadable).map(|(why, origin)| Sourced {
            value: format!("a pod with spec.nodeName cannot wait for quota, and {why}"),
            origin,
        });
    }

    /// Each with the line of the policy that is behind it.
    pub fn changes_from(&self, before: &Self) -> Vec<(What, Option<Origin>)> {
        if let Some(Sourced { value: message, origin }) = self.denial.clone() {
            return vec![(What::Denied { message, is_new: before.denial.is_none() }, origin)];
        }
        let mut changes = Vec::new();
        if before.denial.is_some() {
            changes.push((What::Admitted, None));
        }
        let [from, to] =
            [before, self].map(|one| one.queue.as_ref().map(|queue| queue.value.clone()));
        let has_moved = from != to;
        if has_moved {
            let origin = self.queue.as_ref().and_then(|queue| queue.origin.clone());
            changes.push((What::Queue { from, to }, origin));
        }
        let removed = before.settings.keys().filter(|key| !self.settings.contains_key(key));
        for key @ SettingKey { field, .. } in self.settings.keys().chain(removed) {
            let [old, new] = [before, self].map(|one| one.settings.get(key));
            let [from, to] = [old, new].map(|setting| setting.map(|one| one.value.clone()));
            // Every queued pod has the gate, so that is no news beside its queue.
            if from != to && !(field == GATE && (has_moved || self.queue.is_some())) {
                let origin = new.or(old).and_then(|one| one.origin.clone());
                changes.push((What::Setting { field: field.clone(), from, to }, origin));
            }
        }
        if let (None, Some(what)) = (&before.unreadable_limit, &self.unreadable_limit) {
            changes.push((what.clone(), None));
        }
        for BrokenLimit { queue, limit, never_fits, message, origin } in &self.limits {
            let was_broken = before.limits.iter().any(|old| {
                (&old.queue, &old.limit.holder, &old.limit.resource)
                    == (queue, &limit.holder, &limit.resource)
                    && old.limit.max <= limit.max
                    && (old.never_fits || !never_fits)
            });
            if !was_broken {
                let what = What::OverLimit { queue: queue.clone(), message: message.clone() };
                changes.push((what, origin.clone()));
            }
        }
        changes
    }
}

//! The policy's rules, applied to one pod.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{Admitted, Context, Denial, Edit, accepted};
use crate::model::object::PodObject;
use crate::model::{Labels, Role, SchedulerName, keys};
use crate::policy::{Rule, Setting};
use crate::spark::{self, Target};

/// A value that the rules give the pod, or that it has already and they agree with.
struct Winner<'a> {
    target: &'a Target,
    value: SmolStr,
    rule: usize,
    changes: bool,
}

/// The pod's labels and annotations as they are to be.
pub struct Marks {
    pub labels: Labels,
    pub annotations: Labels,
}

/// Adds the edits for everything but annotations, which later steps may change further.
pub fn apply_rules(
    pod: &PodObject,
    context: &Context<'_>,
    admitted: &mut Admitted,
) -> Result<Marks, Denial> {
    let rules = &context.policy.rules;
    let mut annotations = pod.metadata.annotations.clone();
    let recorded = annotations.remove(keys::APPLIED).unwrap_or_default();
    annotations.retain(|key, _| !keys::WRITTEN.contains(&key.as_str()));

    let mut applied = BTreeSet::new();
    let (winners, labels) = settle(pod, context, &mut admitted.warnings)?;
    for Winner { target, value, rule, changes } in winners {
        // On a second call nothing changes, and the record of the first has to stand.
        if changes || recorded.split(',').any(|name| name == &*rules[rule].name) {
            applied.insert(rule);
        }
        match target {
            Target::Annotation(key) => drop(annotations.insert(key.clone(), value)),
            _ if changes => admitted.edits.push(Edit::Set(target.clone(), value)),
            _ => {}
        }
    }
    if !applied.is_empty() {
        let names: Vec<&str> = applied.into_iter().map(|rule| &*rules[rule].name).collect();
        annotations.insert(keys::APPLIED.into(), names.join(",").into());
    }
    Ok(Marks { labels, annotations })
}

/// Rules match the labels that the pod ends up with. Anything else would change on a second call,
/// and make the result depend on whether some other webhook causes one.
fn settle<'a>(
    pod: &PodObject,
    context: &Context<'a>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Winner<'a>>, Labels), Denial> {
    let rules = &context.policy.rules;
    let matching = |labels: &Labels| -> BTreeSet<usize> {
        let matches = |rule: &Rule| rule.scope.matches(context.namespace, labels);
        (0..rules.len()).filter(|at| matches(&rules[*at])).collect()
    };
    let (mut matched, mut tried) = (matching(&pod.metadata.labels), Vec::new());
    loop {
        let mut skipped = Vec::new();
        let winners = winners(pod, rules, &matched, &mut skipped);
        let mut labels = pod.metadata.labels.clone();
        labels.extend(winners.iter().filter_map(|winner| match winner.target {
            Target::Label(key) => Some((key.clone(), winner.value.clone())),
            _ => None,
        }));
        let now_matching = matching(&labels);
        let Some(&unsettled) = now_matching.symmetric_difference(&matched).next() else {
            warnings.append(&mut skipped);
            return Ok((winners, labels));
        };
        if tried.contains(&now_matching) || tried.len() > rules.len() {
            return Err(Denial::Unsettled(rules[unsettled].name.clone()));
        }
        tried.push(std::mem::replace(&mut matched, now_matching));
    }
}

fn winners<'a>(
    pod: &PodObject,
    rules: &'a [Rule],
    matched: &BTreeSet<usize>,
    skipped: &mut Vec<String>,
) -> Vec<Winner<'a>> {
    let role = Role::of(&pod.metadata.labels);
    // The later rule gives the value, but a pod may keep only what the last enforcing rule allows.
    let mut latest: BTreeMap<&Target, (&Setting, usize, Option<&Setting>)> = BTreeMap::new();
    for &rule in matched {
        for (target, setting) in rules[rule].settings(role) {
            let earlier = latest.get(target).and_then(|earlier| earlier.2);
            latest.insert(
                target,
                (setting, rule, rules[rule].enforce.then_some(setting).or(earlier)),
            );
        }
    }
    let value_of = |setting: &Setting| -> SmolStr {
        if setting.expands {
            spark::expand(&setting.value, &pod.metadata.labels).into()
        } else {
            setting.value.clone()
        }
    };

    let mut winners = Vec::new();
    for (target, (setting, rule, enforced)) in latest {
        if !pod.spec.node_name.is_empty() && steers_placement(target) {
            continue;
        }
        let value = value_of(setting);
        let own = own_value(pod, target);
        let changes = match target {
            Target::SchedulerName => own.unwrap_or(&SchedulerName::DEFAULT) != value,
            _ => own != Some(&value),
        };
        let is_ours =
            matches!(target, Target::Annotation(key) if keys::WRITTEN.contains(&key.as_str()));
        let may_keep =
            |own: &str| !is_ours && enforced.is_none_or(|setting| value_of(setting) == own);
        if changes && own.is_some_and(may_keep) {
            continue;
        }
        match accepted::check(pod, target, &value) {
            Ok(()) => winners.push(Winner { target, value, rule, changes }),
            Err(reason) => skipped.push(format!("rule {} left out {reason}", rules[rule].name)),
        }
    }
    winners
}

fn steers_placement(target: &Target) -> bool {
    match target {
        Target::SchedulerName | Target::NodeSelector(_) => true,
        Target::Annotation(key) => key != keys::SPREAD_GROUP && keys::ASKED.contains(&key.as_str()),
        Target::Label(_) => false,
    }
}

fn own_value<'a>(pod: &'a PodObject, target: &Target) -> Option<&'a str> {
    let (map, key) = match target {
        Target::SchedulerName => {
            return (!pod.spec.scheduler_name.is_unset()).then_some(&pod.spec.scheduler_name);
        }
        Target::Label(key) => (&pod.metadata.labels, key),
        Target::Annotation(key) => (&pod.metadata.annotations, key),
        Target::NodeSelector(key) => (&pod.spec.node_selector, key),
    };
    map.get(key).map(SmolStr::as_str)
}

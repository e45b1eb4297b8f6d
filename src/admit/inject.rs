//! The policy's rules, applied to one pod.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{Admitted, Context, Edit, accepted};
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

/// Adds the edits for everything but annotations, and returns those as they are to be.
pub fn apply_rules(pod: &PodObject, context: &Context<'_>, admitted: &mut Admitted) -> Labels {
    let rules = &context.policy.rules;
    let mut annotations = pod.metadata.annotations.clone();
    let recorded = annotations.remove(keys::APPLIED).unwrap_or_default();
    annotations.retain(|key, _| !keys::WRITTEN.contains(&key.as_str()));

    let mut applied = BTreeSet::new();
    for Winner { target, value, rule, changes } in settle(pod, context, &mut admitted.warnings) {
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
    annotations
}

/// A label from one rule can make another match. Waiting for a second call to notice would make
/// the result depend on whether some other webhook causes one.
fn settle<'a>(
    pod: &PodObject,
    context: &Context<'a>,
    warnings: &mut Vec<String>,
) -> Vec<Winner<'a>> {
    let rules = &context.policy.rules;
    let matching = |labels: &Labels| -> BTreeSet<usize> {
        let matches =
            |rule: &Rule| rule.scope.matches(context.namespace, context.namespace_labels, labels);
        (0..rules.len()).filter(|at| matches(&rules[*at])).collect()
    };
    let mut matched = matching(&pod.metadata.labels);
    loop {
        let mut skipped = Vec::new();
        let winners = winners(pod, rules, &matched, &mut skipped);
        let mut labels = pod.metadata.labels.clone();
        labels.extend(winners.iter().filter_map(|winner| match winner.target {
            Target::Label(key) => Some((key.clone(), winner.value.clone())),
            _ => None,
        }));
        let now_matching = matching(&labels);
        if now_matching.is_subset(&matched) {
            warnings.append(&mut skipped);
            return winners;
        }
        matched.extend(now_matching);
    }
}

fn winners<'a>(
    pod: &PodObject,
    rules: &'a [Rule],
    matched: &BTreeSet<usize>,
    skipped: &mut Vec<String>,
) -> Vec<Winner<'a>> {
    let role = Role::of(&pod.metadata.labels);
    // The later rule gives the value. Once any rule enforces a key, the pod has no say in it.
    let mut latest: BTreeMap<&Target, (&Setting, usize, bool)> = BTreeMap::new();
    for &rule in matched {
        for (target, setting) in rules[rule].settings(role) {
            let enforced =
                rules[rule].enforce || latest.get(target).is_some_and(|earlier| earlier.2);
            latest.insert(target, (setting, rule, enforced));
        }
    }

    let mut winners = Vec::new();
    for (target, (setting, rule, enforced)) in latest {
        if !pod.spec.node_name.is_empty() && steers_placement(target) {
            continue;
        }
        let value = if setting.expands {
            spark::expand(&setting.value, &pod.metadata.labels).into()
        } else {
            setting.value.clone()
        };
        let own = own_value(pod, target);
        let changes = match target {
            Target::SchedulerName => own.unwrap_or(&SchedulerName::DEFAULT) != value,
            _ => own != Some(&value),
        };
        let is_ours =
            matches!(target, Target::Annotation(key) if keys::WRITTEN.contains(&key.as_str()));
        if changes && own.is_some() && !enforced && !is_ours {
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

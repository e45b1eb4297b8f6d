//! The policy's rules and steps, applied to one pod.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use super::draft::Draft;
use super::{Context, Denial, Tracer};
use crate::model::object::PodObject;
use crate::model::{Labels, Pod, PodField, Role, User};
use crate::policy::{
    Facts, MergedSetting, Origin, Rule, Setting, Step, StepFailure, merge_settings,
};
use crate::spark;

/// Rules are matched against the pod's final labels, so they are applied until the matches settle.
/// Otherwise the result would depend on whether another webhook causes a reinvocation.
pub fn apply_rules<'a>(pod: &'a PodObject, context: &Context<'a>) -> Result<Draft<'a>, Denial> {
    let rules = &context.policy.rules;
    let matching = |labels: &Labels| -> BTreeSet<usize> {
        (0..rules.len()).filter(|at| rules[*at].scope.matches(context.namespace, labels)).collect()
    };
    let (mut matched, mut tried) = (matching(&pod.metadata.labels), Vec::new());
    loop {
        let mut draft = Draft::new(pod, context.json);
        draft.matched = matched;
        context.tracer.note(|trace| {
            let missed = rules.iter().enumerate().filter(|(at, _)| !draft.matched.contains(at));
            trace.unmatched = missed.map(|(_, rule)| rule.name.clone()).collect();
            trace.injected.clear();
        });
        apply_settings(&mut draft, rules, context.tracer)?;
        matched = matching(&draft.labels);
        let Some(&unsettled) = matched.symmetric_difference(&draft.matched).next() else {
            return Ok(draft);
        };
        if tried.contains(&matched) || tried.len() > rules.len() {
            return Err(Denial::Unsettled(rules[unsettled].name.clone()));
        }
        tried.push(draft.matched);
    }
}

fn apply_settings(draft: &mut Draft<'_>, rules: &[Rule], tracer: Tracer<'_>) -> Result<(), Denial> {
    let labels = &draft.pod.metadata.labels;
    let merged = merge_settings(rules, draft.matched.iter().copied(), Role::of(labels));
    let value_of = |setting: &Setting| -> SmolStr {
        if setting.expands {
            spark::expand(&setting.value, labels).into()
        } else {
            setting.value.clone()
        }
    };
    for (target, MergedSetting { setting, rule, enforced }) in merged {
        if enforced.is_some() {
            draft.enforced.insert(target.clone());
        }
        let kept = draft
            .own(target)
            .filter(|own| enforced.is_none_or(|setting| value_of(setting) == *own));
        let value = value_of(setting);
        tracer.offered(&rules[rule], &setting.origin, target, &value, kept.as_ref());
        if kept.is_none() {
            draft.set(target, value, rule, &rules[rule])?;
        }
    }
    Ok(())
}

/// Runs the matching rules' steps in order, and says whether one needs the pod to stop at the gate.
pub fn apply_steps(
    draft: &mut Draft<'_>,
    context: &Context<'_>,
    submitter: &User,
) -> Result<bool, Denial> {
    let mut needs_gate = false;
    for position in draft.matched.clone() {
        let rule = &context.policy.rules[position];
        for step in &rule.steps {
            let offers = match offers(step, draft, context, submitter) {
                Ok(Some(offers)) => offers,
                Ok(None) => continue,
                Err(fault) if rule.enforce => {
                    return Err(Denial::StepFailed {
                        rule: rule.name.clone(),
                        fault: fault.to_string(),
                    });
                }
                Err(fault) => {
                    draft.warnings.push(format!("rule {} skipped a step: {fault}", rule.name));
                    continue;
                }
            };
            needs_gate |= step.needs_gate() && Role::of(&draft.labels) == Some(Role::Driver);
            for Offer { field, value, origin } in offers {
                let enforced =
                    || draft.enforced.contains(&field).then(|| "an enforced value".into());
                let kept = draft.own(&field).or_else(enforced).filter(|_| !rule.enforce);
                context.tracer.offered(rule, origin, &field, &value, kept.as_ref());
                if rule.enforce {
                    draft.enforced.insert(field.clone());
                }
                if kept.is_none() {
                    draft.set(&field, value, position, rule)?;
                }
            }
        }
    }
    Ok(needs_gate)
}

/// A value that a step gives the pod, unless the pod has its own.
struct Offer<'a> {
    field: PodField,
    value: SmolStr,
    origin: &'a Origin,
}

/// `None` if the step is not for this pod. A template that comes out empty sets nothing.
fn offers<'s>(
    step: &'s Step,
    draft: &Draft<'_>,
    context: &Context<'_>,
    submitter: &User,
) -> Result<Option<Vec<Offer<'s>>>, StepFailure> {
    let (pod, user) = (Pod::from(draft.pod.clone()), User::recorded(&draft.annotations));
    let facts = Facts::of(
        &pod,
        &context.namespace.name,
        user.as_ref().unwrap_or(submitter),
        &draft.labels,
        &draft.annotations,
    );
    let Some(run) = context.policy.templates.run(step, Role::of(&draft.labels), &facts)? else {
        return Ok(None);
    };
    let mut offers = Vec::new();
    if let Some((name, origin)) = &step.scheduler
        && draft.scheduler().is_unset()
    {
        offers.push(Offer { field: PodField::SchedulerName, value: (*name).into(), origin });
    }
    for hint in &step.hints {
        let value = run.text(&hint.template)?;
        if !value.is_empty() {
            offers.push(Offer {
                field: hint.field.clone(),
                value: value.into(),
                origin: &hint.origin,
            });
        }
    }
    Ok(Some(offers))
}

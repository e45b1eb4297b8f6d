//! What a rule's steps make for a driver, once its size is known.

use serde_json::{Value, json};

use crate::model::{Details, Pod, Quantity, Resources, Role, User};
use crate::policy::{Facts, Policy, Step, StepFailure};
use crate::spark::{Size, TASK_GROUPS};

#[derive(Default)]
pub struct StepOutputs {
    /// Objects for the driver to own.
    pub resources: Vec<Value>,
    /// The value of YuniKorn's annotation.
    pub task_groups: Option<Value>,
}

fn without_pods(resources: &Resources) -> Resources {
    let mut resources = resources.clone();
    resources.pods = Quantity::ZERO;
    resources
}

pub fn step_outputs(
    policy: &Policy,
    steps: &[&Step],
    driver: &Pod,
    details: &Details,
    size: &Size,
) -> Result<StepOutputs, StepFailure> {
    let user = User::recorded(&details.annotations).unwrap_or_default();
    let mut total = size.each.times(size.executors);
    total.add(&driver.requests);
    let facts = Facts {
        executors: size.executors,
        executor_resources: without_pods(&size.each),
        min_resources: without_pods(&total),
        ..Facts::of(driver, &driver.id.namespace, &user, &details.labels, &details.annotations)
    };
    let mut outputs = StepOutputs::default();
    for step in steps {
        let Some(run) = policy.templates.run(step, Some(Role::Driver), &facts)? else { continue };
        if let Some(shape) = &step.resource {
            outputs.resources.push(run.value(shape)?);
        }
        if step.task_groups && !details.annotations.contains_key(TASK_GROUPS) {
            outputs.task_groups = Some(task_groups(driver, size));
        }
    }
    Ok(outputs)
}

fn task_groups(driver: &Pod, size: &Size) -> Value {
    let selector = driver.unbound.as_ref().map(|unbound| &unbound.constraints.node_selector);
    let groups = [
        ("spark-driver", 1, &*driver.requests, selector),
        ("spark-executor", size.executors, &size.each, Some(&size.node_selector)),
    ];
    let describe = |(name, count, each, selector)| {
        json!({
            "name": name,
            "minMember": count,
            "minResource": without_pods(each),
            "nodeSelector": selector,
        })
    };
    groups.into_iter().filter(|(_, count, ..)| *count > 0).map(describe).collect()
}

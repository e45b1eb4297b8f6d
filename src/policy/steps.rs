//! Feature steps: what they are once compiled, and what they give for one pod.
//!
//! Each text is a template of its own, so a value from a pod can never become structure.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{AutoEscape, Environment, ErrorKind};
use serde::Serialize;
use serde_json::Value;

use super::Origin;
use crate::model::{
    GroupName, Labels, Pod, PodField, PodName, Resources, Role, User, keys, syntax,
};

/// Instructions that one template may run.
const FUEL: u64 = 50_000;

#[derive(Debug)]
pub struct Templates(Environment<'static>);

/// A template, named by its own source.
#[derive(Clone, Debug)]
pub struct Template(String);

#[derive(Default)]
pub struct Step {
    pub role: Option<Role>,
    /// A built-in step is for Spark pods only.
    pub is_built_in: bool,
    pub when: Option<Template>,
    pub hints: Vec<Hint>,
    /// Used if nothing else names a scheduler.
    pub scheduler: Option<(&'static str, Origin)>,
    pub resource: Option<Shape>,
    /// Whether the driver gets YuniKorn's task groups as it leaves the gate.
    pub task_groups: bool,
    /// The rule's Spark conf, but only the keys that the step names.
    pub conf: Labels,
}

/// A field that a step sets.
#[derive(Debug)]
pub struct Hint {
    pub field: PodField,
    pub template: Template,
    pub origin: Origin,
}

/// A step's resource: JSON in which any string may be a template.
#[derive(Debug)]
pub enum Shape {
    Literal(Value),
    Text(Template),
    /// A lone `{{ expression }}`, which keeps its type.
    Typed(Template),
    List(Vec<Shape>),
    Map(Vec<(String, Shape)>),
}

/// What templates can read.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts<'a> {
    pub namespace: &'a str,
    pub name: PodName,
    pub user: &'a str,
    pub groups: &'a [GroupName],
    pub queue: &'a str,
    pub role: &'a str,
    pub app: &'a str,
    pub labels: Labels,
    pub annotations: Labels,
    /// Whole numbers: CPU in thousandths, and memory in bytes.
    pub requests: BTreeMap<&'a str, i64>,
    /// These three are known only at the gate.
    pub executors: u32,
    pub executor_resources: Resources,
    pub min_resources: Resources,
}

impl<'a> Facts<'a> {
    pub fn of(
        pod: &'a Pod,
        namespace: &'a str,
        user: &'a User,
        labels: &'a Labels,
        annotations: &'a Labels,
    ) -> Self {
        let asked = pod.queue_info.as_ref().map(|queue_info| &queue_info.requested_queue);
        let text = |value: Option<&'a smol_str::SmolStr>| value.map_or("", |value| value.as_str());
        Self {
            namespace,
            name: pod.id.name(),
            user: &user.name,
            groups: &user.groups,
            queue: text(
                annotations.get(keys::ASSIGNED_QUEUE).or(annotations.get(keys::QUEUE)).or(asked),
            ),
            role: Role::of(labels).map_or("", Role::as_str),
            app: text(labels.get(keys::SPARK_APP).or(annotations.get(keys::ASSIGNED_APP))),
            labels: labels.clone(),
            annotations: annotations.clone(),
            requests: pod
                .requests
                .iter()
                .map(|(name, amount)| (name, amount.whole_number(name)))
                .collect(),
            ..Self::default()
        }
    }
}

impl std::fmt::Debug for Step {
    /// Leaves out the conf, which may hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step")
            .field("hints", &self.hints)
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}

impl Default for Templates {
    fn default() -> Self {
        let mut environment = Environment::new();
        environment.set_fuel(Some(FUEL));
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_keep_trailing_newline(true);
        environment.add_filter("label", |text: String| syntax::label_safe(&text));
        Self(environment)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadTemplate {
    #[error("{}", describe(.0))]
    Syntax(#[from] minijinja::Error),
    #[error("unknown variable {name}; the known ones are {known}")]
    UnknownVariable { name: String, known: String },
}

/// Why a step that compiled has failed for one pod.
#[derive(Debug, thiserror::Error)]
pub enum StepFailure {
    #[error("{}", describe(.0))]
    Render(#[from] minijinja::Error),
    #[error(transparent)]
    NotJson(#[from] serde_json::Error),
}

fn describe(error: &minijinja::Error) -> String {
    error
        .detail()
        .map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}

impl Templates {
    pub fn text(&mut self, source: &str) -> Result<Template, BadTemplate> {
        self.0.add_template_owned(source.to_owned(), source.to_owned())?;
        let template = self.0.get_template(source)?;
        let facts = serde_json::json!(Facts::default());
        let names =
            facts.as_object().into_iter().flat_map(|facts| facts.keys()).map(String::as_str);
        let known: BTreeSet<&str> = names.chain(["conf"]).collect();
        let is_known = |name: &String| {
            known.contains(name.as_str()) || self.0.globals().any(|(global, _)| global == name)
        };
        if let Some(unknown) =
            template.undeclared_variables(false).into_iter().filter(|name| !is_known(name)).min()
        {
            let known = Vec::from_iter(known).join(", ");
            return Err(BadTemplate::UnknownVariable { name: unknown, known });
        }
        // Filters are looked up only as they run.
        match template.render(&facts) {
            Err(error)
                if matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest) =>
            {
                Err(error.into())
            }
            _ => Ok(Template(source.into())),
        }
    }

    fn expression(&mut self, source: &str, then: &str) -> Result<Template, BadTemplate> {
        self.0.compile_expression_owned(source.to_owned())?;
        self.text(&format!("{{{{ ({source}){then} | tojson }}}}"))
    }

    pub fn condition(&mut self, source: &str) -> Result<Template, BadTemplate> {
        self.expression(source, " | bool")
    }

    pub fn shape(&mut self, value: &Value) -> Result<Shape, BadTemplate> {
        Ok(match value {
            Value::String(text) if text.contains('{') => {
                let lone = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
                match lone.filter(|inner| !inner.contains("}}")) {
                    Some(expression) => Shape::Typed(self.expression(expression, "")?),
                    None => Shape::Text(self.text(text)?),
                }
            }
            Value::Array(items) => {
                Shape::List(items.iter().map(|item| self.shape(item)).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| Ok((key.clone(), self.shape(value)?));
                Shape::Map(fields.iter().map(field).collect::<Result<_, BadTemplate>>()?)
            }
            other => Shape::Literal(other.clone()),
        })
    }

    /// `None` if the step is not for this pod.
    pub fn run<'a>(
        &'a self,
        step: &'a Step,
        role: Option<Role>,
        facts: &Facts<'_>,
    ) -> Result<Option<Run<'a>>, StepFailure> {
        if step.role.is_some_and(|wanted| Some(wanted) != role) {
            return Ok(None);
        }
        let context =
            minijinja::context! { conf => step.conf, ..minijinja::Value::from_serialize(facts) };
        let run = Run { templates: self, context };
        let applies = match &step.when {
            Some(when) => run.text(when)? == "true",
            None => true,
        };
        Ok(applies.then_some(run))
    }
}

impl Step {
    pub fn changes_plain_pods(&self) -> bool {
        self.role.is_none() && !self.is_built_in && !self.hints.is_empty()
    }

    /// Whether a driver has to stop at the gate for this step.
    pub fn needs_gate(&self) -> bool {
        self.resource.is_some() || self.task_groups
    }
}

/// One step, for one pod.
pub struct Run<'a> {
    templates: &'a Templates,
    context: minijinja::Value,
}

impl Run<'_> {
    pub fn text(&self, template: &Template) -> Result<String, StepFailure> {
        Ok(self.templates.0.get_template(&template.0)?.render(&self.context)?)
    }

    pub fn value(&self, shape: &Shape) -> Result<Value, StepFailure> {
        match shape {
            Shape::Literal(value) => Ok(value.clone()),
            Shape::Text(template) => self.text(template).map(Value::from),
            Shape::Typed(template) => Ok(serde_json::from_str(&self.text(template)?)?),
            Shape::List(items) => items.iter().map(|item| self.value(item)).collect(),
            Shape::Map(fields) => {
                fields.iter().map(|(key, shape)| Ok((key.clone(), self.value(shape)?))).collect()
            }
        }
    }
}

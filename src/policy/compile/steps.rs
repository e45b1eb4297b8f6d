//! Compiling a rule's feature steps.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::settings::{Conf, set_pairs};
use super::validate::{check_resource, check_step_key, check_value};
use super::{Compiler, beside};
use crate::model::syntax::Quoted;
use crate::model::{PodField, Role};
use crate::policy::diagnostic::SourceLocation;
use crate::policy::document::{BuiltIn, StepSection};
use crate::policy::steps::{BadTemplate, Hint, Step, Templates};
use crate::policy::stored::Kind;
use crate::spark;

const VOLCANO_CLASS: &str = "org.apache.spark.deploy.k8s.features.VolcanoFeatureStep";
/// The name that Spark gives an application's `PodGroup`.
const POD_GROUP: &str = "{{ app }}-podgroup";
/// The condition of every built-in step, which holds only for Spark pods.
const SPARK_ONLY: &str = "role and app";

impl Compiler<'_> {
    /// Reads Spark's `pod.featureSteps`. berth runs no Java, so it knows only Volcano's class,
    /// which it has a built-in step for.
    pub(super) fn steps_of_conf(&mut self, conf: &Conf<'_>) -> Vec<Step> {
        let mut steps = Vec::new();
        for role in Role::ALL {
            let Some(written) = conf.get(&spark::role_key(role, spark::FEATURE_STEPS)) else {
                continue;
            };
            for class in written.value.split(',').map(str::trim).filter(|class| !class.is_empty()) {
                if class == VOLCANO_CLASS {
                    let step = self.built_in(BuiltIn::Volcano, None, conf, written.value_at);
                    steps.extend(step.map(|step| Step { role: Some(role), ..step }));
                } else {
                    self.warn(
                        written.value_at,
                        format!(
                            "berth cannot run the class {}; declare a step in berth.yaml",
                            Quoted(class)
                        ),
                    );
                }
            }
        }
        steps
    }

    pub(super) fn step(
        &mut self,
        file: &Path,
        section: &Spanned<StepSection>,
        conf: &Conf<'_>,
    ) -> Option<Step> {
        let StepSection { role, when, set, resource, built_in, pod_group_template_file } =
            &section.value;
        let at = SourceLocation::of(file, section);
        let hints = set_pairs(file, set);
        if hints.is_empty() && resource.is_none() && built_in.is_none()
            || built_in.is_some() && resource.is_some()
        {
            self.error(at, "a step needs `set`, and at most one of `resource` and `builtIn`");
            return None;
        }
        if pod_group_template_file.is_some() && *built_in != Some(BuiltIn::Volcano) {
            self.error(at, "podGroupTemplateFile needs `builtIn: volcano`");
        }
        if resource.is_some() && *role == Some(Role::Executor) {
            self.error(at, "a resource is made once, for the driver; remove `role`");
        }

        let pod_group = pod_group_template_file
            .as_ref()
            .map(|name| (beside(file, name), SourceLocation::of(file, name)));
        let mut step = match built_in {
            Some(kind) => self.built_in(*kind, pod_group, conf, at)?,
            None => Step::default(),
        };
        let mut sources = Vec::new();
        for (field, written) in hints {
            sources.push(written.value.clone());
            self.or_report(written.key_at, check_step_key(&field));
            if !written.value.is_empty() && !written.value.contains('{') {
                self.or_report(written.value_at, check_value(&field, &written.value));
            }
            let template = self.policy.templates.text(&written.value);
            if let Some(template) = self.or_report(written.value_at, template) {
                step.hints.push(Hint { field, template, origin: written.value_at.origin() });
            }
        }
        if let Some(when) = when {
            sources.push(when.value.clone());
            let mut condition = self.policy.templates.condition(&when.value);
            if built_in.is_some() && condition.is_ok() {
                let both = format!("{SPARK_ONLY} and ({})", when.value);
                condition = self.policy.templates.condition(&both);
            }
            step.when = self.or_report(SourceLocation::of(file, when), condition);
        }
        if let Some(resource) = resource {
            sources.push(resource.value.to_string());
            let at = SourceLocation::of(file, resource);
            step.resource = self.or_report(at, check_resource(&resource.value)).and_then(|()| {
                let shape = self.policy.templates.shape(&resource.value);
                self.or_report(at, shape)
            });
        }
        let is_named = |key: &str| sources.iter().any(|source| source.contains(key));
        for (key, written) in conf.iter().filter(|(key, _)| is_named(key)) {
            self.check_encoding(written);
            step.conf.insert(key.into(), written.value.as_str().into());
        }
        Some(Step { role: *role, ..step })
    }

    fn built_in(
        &mut self,
        kind: BuiltIn,
        pod_group: Option<(PathBuf, SourceLocation<'_>)>,
        conf: &Conf<'_>,
        at: SourceLocation<'_>,
    ) -> Option<Step> {
        let mut group = json!({
            "kind": "PodGroup",
            "spec": {"minMember": 1, "minResources": "{{ minResources }}"},
        });
        if kind == BuiltIn::Volcano {
            let of_conf = || {
                let written = conf.get(spark::POD_GROUP_TEMPLATE)?;
                Some((self.local_file(written, conf)?, written.value_at))
            };
            if let Some((file, named_at)) = pod_group.or_else(of_conf) {
                let own: Value = self.yaml_file(&file, Kind::PodGroupTemplate, Some(named_at))?;
                json_patch::merge(&mut group, &own);
            }
        }
        let step = built_in_step(kind, group, &mut self.policy.templates, at);
        self.or_report(at, step)
    }
}

fn built_in_step(
    kind: BuiltIn,
    mut group: Value,
    templates: &mut Templates,
    at: SourceLocation<'_>,
) -> Result<Step, BadTemplate> {
    let when = Some(templates.condition(SPARK_ONLY)?);
    let mut step = Step { when, is_built_in: true, ..Step::default() };
    let mut set = |field, source| {
        templates
            .text(source)
            .map(|template| step.hints.push(Hint { field, template, origin: at.origin() }))
    };
    let api_version = match kind {
        BuiltIn::Volcano => {
            set(PodField::Annotation("scheduling.k8s.io/group-name".into()), POD_GROUP)?;
            step.scheduler = Some(("volcano", at.origin()));
            "scheduling.volcano.sh/v1beta1"
        }
        BuiltIn::Coscheduling => {
            set(PodField::Label("scheduling.x-k8s.io/pod-group".into()), POD_GROUP)?;
            "scheduling.x-k8s.io/v1alpha1"
        }
        BuiltIn::Yunikorn => {
            set(PodField::Annotation(spark::TASK_GROUP_NAME.into()), "spark-{{ role }}")?;
            set(PodField::Label("queue".into()), "{{ queue }}")?;
            step.scheduler = Some(("yunikorn", at.origin()));
            return Ok(Step { task_groups: true, ..step });
        }
    };
    let identity = json!({"apiVersion": api_version, "metadata": {"name": POD_GROUP}});
    json_patch::merge(&mut group, &identity);
    Ok(Step { resource: Some(templates.shape(&group)?), ..step })
}

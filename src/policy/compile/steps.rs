//! Compiling a rule's feature steps.

use std::path::Path;

use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::settings::{Conf, check_key, check_value, set_pairs};
use super::{Compiler, beside};
use crate::model::syntax::Quoted;
use crate::model::{PodField, Role, keys};
use crate::policy::diagnostic::SourceLocation;
use crate::policy::document::{BuiltIn, StepSection};
use crate::policy::steps::Step;
use crate::policy::stored::Kind;
use crate::spark;

const VOLCANO_CLASS: &str = "org.apache.spark.deploy.k8s.features.VolcanoFeatureStep";
/// Spark's name for it.
const POD_GROUP: &str = "{{ app }}-podgroup";

const SPARK_ONLY: &str = "role and app";

impl Compiler<'_> {
    /// Spark's own list, in which the one class that berth has a twin of selects that.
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
        let at = SourceLocation::yaml(file, section.referenced);
        let hints = set_pairs(file, set);
        if [!hints.is_empty(), resource.is_some(), built_in.is_some()].iter().all(|given| !given)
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
            .map(|name| (beside(file, name), SourceLocation::yaml(file, name.referenced)));
        let mut step = match built_in {
            Some(kind) => self.built_in(*kind, pod_group, conf, at)?,
            None => Step::default(),
        };
        let mut sources = Vec::new();
        for (target, written) in hints {
            sources.push(written.value.clone());
            self.or_report(written.key_at, |_| {
                check_key(&target, None).and_then(|()| check_late(&target))
            });
            if !written.value.is_empty() && !written.value.contains('{') {
                self.or_report(written.value_at, |_| check_value(&target, &written.value));
            }
            let template = self.or_report(written.value_at, |compiler| {
                compiler.policy.templates.text(&written.value)
            });
            step.hints
                .extend(template.map(|template| (target, template, written.value_at.origin())));
        }
        if let Some(when) = when {
            sources.push(when.value.clone());
            step.when = self.or_report(SourceLocation::yaml(file, when.referenced), |compiler| {
                let own = compiler.policy.templates.condition(&when.value)?;
                if built_in.is_none() {
                    return Ok(own);
                }
                compiler.policy.templates.condition(&format!("{SPARK_ONLY} and ({})", when.value))
            });
        }
        if let Some(resource) = resource {
            sources.push(resource.value.to_string());
            step.resource =
                self.or_report(SourceLocation::yaml(file, resource.referenced), |compiler| {
                    check_resource(&resource.value)?;
                    compiler.policy.templates.shape(&resource.value)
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
        pod_group: Option<(std::path::PathBuf, SourceLocation<'_>)>,
        conf: &Conf<'_>,
        at: SourceLocation<'_>,
    ) -> Option<Step> {
        let (annotation, label) =
            (|key: &str| PodField::Annotation(key.into()), |key: &str| PodField::Label(key.into()));
        let mut group = json!({"kind": "PodGroup", "spec": {"minMember": 1, "minResources": "{{ minResources }}"}});
        let (hints, scheduler, api_version) = match kind {
            BuiltIn::Volcano => {
                let written = conf.get(spark::POD_GROUP_TEMPLATE);
                if let Some((file, named_at)) = pod_group
                    .or_else(|| Some((self.local_file(written?, conf)?, written?.value_at)))
                {
                    json_patch::merge(
                        &mut group,
                        &self.yaml_file::<Value>(&file, Kind::PodGroupTemplate, Some(named_at))?,
                    );
                }
                (
                    vec![(annotation("scheduling.k8s.io/group-name"), POD_GROUP)],
                    Some("volcano"),
                    Some("scheduling.volcano.sh/v1beta1"),
                )
            }
            BuiltIn::Coscheduling => (
                vec![(label("scheduling.x-k8s.io/pod-group"), POD_GROUP)],
                None,
                Some("scheduling.x-k8s.io/v1alpha1"),
            ),
            BuiltIn::Yunikorn => (
                vec![
                    (annotation(spark::TASK_GROUP_NAME), "spark-{{ role }}"),
                    (label("queue"), "{{ queue }}"),
                ],
                Some("yunikorn"),
                None,
            ),
        };
        json_patch::merge(
            &mut group,
            &json!({"apiVersion": api_version, "metadata": {"name": POD_GROUP}}),
        );
        self.or_report(at, |compiler| {
            let templates = &mut compiler.policy.templates;
            Ok(Step {
                when: Some(templates.condition(SPARK_ONLY)?),
                hints: hints
                    .into_iter()
                    .map(|(target, source)| Ok((target, templates.text(source)?, at.origin())))
                    .collect::<Result<_, String>>()?,
                scheduler: scheduler.map(|name| (name, at.origin())),
                resource: api_version.map(|_| templates.shape(&group)).transpose()?,
                is_built_in: true,
                task_groups: kind == BuiltIn::Yunikorn,
                ..Step::default()
            })
        })
    }
}

fn check_late(target: &PodField) -> Result<(), String> {
    match target {
        PodField::Label(key) | PodField::Annotation(key)
            if [keys::QUEUE, keys::APP_ID].contains(&key.as_str()) =>
        {
            Err(format!("steps run after the choice of queue; set {key} with the rule's own `set`"))
        }
        _ => Ok(()),
    }
}

fn check_resource(resource: &Value) -> Result<(), String> {
    // These go into a URL, so no pod may have a say in them.
    let is_plain = |key: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "./-".contains(c);
        resource[key].as_str().is_some_and(|text| !text.is_empty() && text.chars().all(is_allowed))
    };
    if is_plain("apiVersion") && is_plain("kind") && resource["metadata"]["name"].is_string() {
        return Ok(());
    }
    Err("a resource needs a plain apiVersion and kind, and a metadata.name such as \"{{ app }}-group\"".into())
}

//! Compiling what a rule sets: its `set`, its pod templates, and each value.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use serde_saphyr::Spanned;
use smol_str::SmolStr;

use super::Compiler;
use super::validate::{check_key, check_value};
use crate::model::syntax::Quoted;
use crate::model::target::canonical;
use crate::model::{PodField, Role, SchedulerName, keys};
use crate::policy::diagnostic::SourceLocation;
use crate::policy::document::{Pairs, PodTemplate, SetSection, Text};
use crate::policy::{Setting, Settings, template};
use crate::spark;

/// A value, with the places to blame for its key and for itself.
pub struct LocatedValue<'a> {
    pub value: String,
    pub key_at: SourceLocation<'a>,
    pub value_at: SourceLocation<'a>,
}

impl<'a> LocatedValue<'a> {
    pub fn yaml(file: &'a Path, key: &Text, value: &Text) -> Self {
        Self {
            value: value.value.clone(),
            key_at: SourceLocation::of(file, key),
            value_at: SourceLocation::of(file, value),
        }
    }
}

/// Spark conf by key; a later value replaces an earlier one.
pub type Conf<'a> = BTreeMap<String, LocatedValue<'a>>;

pub fn set_pairs<'f>(file: &'f Path, set: &SetSection) -> Vec<(PodField, LocatedValue<'f>)> {
    let each = |pairs: &Pairs, target: fn(SmolStr) -> PodField| -> Vec<_> {
        pairs
            .0
            .iter()
            .map(|(key, value)| {
                (target(key.value.as_str().into()), LocatedValue::yaml(file, key, value))
            })
            .collect()
    };
    (set.scheduler_name.iter())
        .map(|name| (PodField::SchedulerName, LocatedValue::yaml(file, name, name)))
        .chain(each(&set.labels, PodField::Label))
        .chain(each(&set.annotations, PodField::Annotation))
        .chain(each(&set.node_selector, PodField::NodeSelector))
        .collect()
}

impl Compiler<'_> {
    pub(super) fn plain_settings(&mut self, pairs: Vec<(PodField, LocatedValue<'_>)>) -> Settings {
        pairs
            .into_iter()
            .map(|(target, written)| (target.clone(), self.setting(&target, &written, None)))
            .collect()
    }

    pub(super) fn template_settings(&mut self, file: &Path, template: &PodTemplate) -> Settings {
        for (field, likely) in &template.not_applied {
            // berth knows every field at the top of a pod, and within its affinity.
            let is_unknown = field.value.starts_with("spec.affinity.")
                || !field.value.contains('.') && field.value != "status";
            let (at, field) = (SourceLocation::of(file, field), Quoted(&field.value));
            match likely {
                Some(likely) => {
                    self.error(at, format!("a pod has no field {field}; did you mean `{likely}`?"))
                }
                None if is_unknown => self.error(at, format!("a pod has no field {field}")),
                None => self.warn(at, format!("berth does not apply the template's {field}")),
            }
        }
        let mut pairs = set_pairs(file, &template.set);
        // Spark overwrites these in a template.
        pairs.retain(|(field, _)| match field {
            PodField::Label(key) => !spark::is_reserved_label(key, None),
            _ => true,
        });
        if let Some(name) = &template.priority_class {
            pairs.push((PodField::PriorityClass, LocatedValue::yaml(file, name, name)));
        }
        let mut settings = self.plain_settings(pairs);

        let mut insert = |field, json: &Spanned<Value>, checked| {
            let at = SourceLocation::of(file, json);
            self.or_report(at, checked);
            let value = canonical(&json.value).to_string().into();
            settings.insert(field, Setting { value, expands: false, origin: at.origin() });
        };
        if let Some(terms) = &template.required_nodes {
            insert(PodField::RequiredNodes, terms, template::check_terms(&terms.value));
        }
        for (list, item) in &template.items {
            let field = PodField::Item(*list, list.identity(&item.value));
            insert(field, item, template::check_item(*list, &item.value));
        }
        settings
    }

    /// `role` is that of a Spark key; only those expand placeholders.
    pub(super) fn setting(
        &mut self,
        target: &PodField,
        written: &LocatedValue<'_>,
        role: Option<Role>,
    ) -> Setting {
        let value = match target {
            PodField::SchedulerName if written.value.is_empty() => SchedulerName::DEFAULT,
            _ => written.value.as_str(),
        };
        let expanding = role.filter(|_| {
            matches!(target, PodField::Label(_) | PodField::Annotation(_))
                && spark::has_placeholder(value)
        });
        if let Err(problem) = check_key(target, role) {
            self.error(written.key_at, problem);
        } else {
            let sample = expanding.map_or_else(|| value.to_owned(), |role| sample_of(value, role));
            self.or_report(written.value_at, check_value(target, &sample));
        }
        Setting {
            value: value.into(),
            expands: expanding.is_some(),
            origin: written.value_at.origin(),
        }
    }
}

/// The value with the shortest ids filled in: if that is invalid, it is so for every pod.
fn sample_of(value: &str, role: Role) -> String {
    let labels =
        [(keys::SPARK_ROLE, role.as_str()), (keys::SPARK_APP, "a"), (keys::SPARK_EXECUTOR, "1")];
    spark::expand(value, &labels.into_iter().map(|(k, v)| (k.into(), v.into())).collect())
}

//! From files to a [`Policy`], collecting every finding on the way.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_saphyr::Spanned;

use super::diagnostic::Place;
use super::document::{
    Document, MatchSection, Pairs, QueuesSection, RuleSection, SetSection, Text,
};
use super::{
    Compiled, Diagnostic, Policy, Queues, Reader, Rule, Scope, Setting, Settings, Severity,
    Sources, queues, yaml_options,
};
use crate::model::ask::Ask;
use crate::model::syntax::{self, Malformed, Quoted};
use crate::model::{Labels, Role, SchedulerName, keys};
use crate::queue;
use crate::spark::{self, Key, Target, properties};

/// The rule that `--spark-conf` stands for.
const SHORTCUT_RULE: &str = "spark-conf";

pub fn compile(sources: &Sources, read: Reader<'_>) -> Compiled {
    let mut compiler = Compiler { read, policy: Policy::default(), diagnostics: Vec::new() };
    // First, so that any rule of the policy file can override it.
    if let Some(file) = &sources.spark_conf {
        compiler.shortcut(file);
    }
    if let Some(file) = &sources.config {
        compiler.document(file, sources.queues.is_some());
    }
    if let Some(file) = &sources.queues {
        let config = compiler.queue_file(file, None);
        let selection = compiler.policy.queues.take();
        let everywhere = || Queues {
            config: Arc::default(),
            namespace_labels: Labels::new(),
            cluster_limit: true,
        };
        compiler.policy.queues = Some(Queues { config, ..selection.unwrap_or_else(everywhere) });
    }
    let Compiler { policy, mut diagnostics, .. } = compiler;
    diagnostics.sort();
    diagnostics.dedup();
    let sound = diagnostics.iter().all(|finding| finding.severity != Severity::Error);
    Compiled { policy: sound.then_some(policy), diagnostics }
}

fn beside(file: &Path, name: &Text) -> PathBuf {
    file.parent().unwrap_or(Path::new("")).join(&name.value)
}

struct Compiler<'a> {
    read: Reader<'a>,
    policy: Policy,
    diagnostics: Vec<Diagnostic>,
}

/// A value, with the places to blame for its key and for itself.
struct Written<'a> {
    value: String,
    key_at: Place<'a>,
    value_at: Place<'a>,
}

impl<'a> Written<'a> {
    fn yaml(file: &'a Path, key: &Text, value: &Text) -> Self {
        Self {
            value: value.value.clone(),
            key_at: Place::yaml(file, key.referenced),
            value_at: Place::yaml(file, value.referenced),
        }
    }
}

/// Spark conf by key; a later value replaces an earlier one.
type Conf<'a> = BTreeMap<String, Written<'a>>;

impl Compiler<'_> {
    fn error(&mut self, place: Place<'_>, message: impl Display) {
        self.diagnostics.push(place.finding(Severity::Error, message));
    }

    fn warn(&mut self, place: Place<'_>, message: impl Display) {
        self.diagnostics.push(place.finding(Severity::Warning, message));
    }

    fn checked<'t>(
        &mut self,
        file: &Path,
        text: &'t Text,
        check: fn(&str) -> Result<(), Malformed>,
    ) -> &'t str {
        if let Err(rule) = check(&text.value) {
            let message = format!("{} is not valid: {rule}", Quoted(&text.value));
            self.error(Place::yaml(file, text.referenced), message);
        }
        &text.value
    }

    fn text_of(&mut self, file: &Path, named_at: Option<Place<'_>>) -> Option<String> {
        let reason = match (self.read)(file) {
            Ok(text) => {
                if text.trim().is_empty() {
                    self.warn(Place { file, position: None }, "this file is empty");
                }
                return Some(text);
            }
            Err(reason) => reason,
        };
        match named_at {
            // Conf pasted in place of a file's name must not be quoted.
            Some(place) if file.to_string_lossy().contains([' ', '\n', '=']) => {
                self.error(place, format!("cannot read the file named here: {reason}"));
            }
            Some(place) => self.error(place, format!("cannot read {}: {reason}", file.display())),
            None => self.error(Place { file, position: None }, format!("cannot read it: {reason}")),
        }
        None
    }

    fn shortcut(&mut self, file: &Path) {
        let conf = self.conf_file(file, None);
        let [driver, executor] = self.spark_settings(&conf, &Settings::new());
        self.policy.rules.push(Rule {
            name: SHORTCUT_RULE.into(),
            scope: Scope::default(),
            enforce: false,
            any_pod: Settings::new(),
            driver,
            executor,
        });
    }

    fn queue_file(&mut self, file: &Path, named_at: Option<Place<'_>>) -> Arc<queue::Config> {
        let text = self.text_of(file, named_at);
        text.map(|text| queues::compile(file, &text, &mut self.diagnostics))
            .unwrap_or_default()
            .into()
    }

    fn queues(&mut self, file: &Path, section: &Spanned<QueuesSection>, has_flag: bool) {
        let config = match &section.value.file {
            _ if has_flag => Arc::default(),
            Some(name) => {
                self.queue_file(&beside(file, name), Some(Place::yaml(file, name.referenced)))
            }
            None => {
                return self
                    .error(Place::yaml(file, section.referenced), "`queues` needs a `file`");
            }
        };
        let namespace_labels = self.selector(file, &section.value.namespace_labels);
        let cluster_limit = section.value.cluster_limit.unwrap_or(true);
        self.policy.queues = Some(Queues { config, namespace_labels, cluster_limit });
    }

    fn document(&mut self, file: &Path, has_queues_flag: bool) {
        let Some(text) = self.text_of(file, None) else { return };
        let parsed = serde_saphyr::from_str_with_options::<Option<Document>>(&text, yaml_options());
        let document = match parsed {
            Ok(document) => document.unwrap_or_default(),
            Err(error) => return self.diagnostics.push(Diagnostic::from_yaml(file, &error)),
        };
        for (written, key, expected) in [
            (&document.api_version, "apiVersion", "berth.dev/v1alpha1"),
            (&document.kind, "kind", "Policy"),
        ] {
            if let Some(text) = written.as_ref().filter(|text| text.value != expected) {
                self.error(Place::yaml(file, text.referenced), format!("{key} must be {expected}"));
            }
        }
        if let Some(label) = &document.topology.rack_label {
            self.policy.topology.rack_label = self.checked(file, label, syntax::label_key).into();
        }
        if let Some(label) = &document.topology.zone_label {
            self.policy.topology.zone_label = self.checked(file, label, syntax::label_key).into();
        }
        if let Some(section) = &document.queues {
            self.queues(file, section, has_queues_flag);
        }
        for name in &document.schedulers {
            let name = self.checked(file, name, syntax::name).into();
            self.policy.schedulers.push(name);
        }
        for section in &document.rules {
            self.rule(file, section);
        }
    }

    fn rule(&mut self, file: &Path, section: &Spanned<RuleSection>) {
        let RuleSection { name, scope, enforce, shared_group, spark, set } = &section.value;
        let Some(name) = name.as_ref().filter(|name| !name.value.is_empty()) else {
            return self.error(Place::yaml(file, section.referenced), "this rule needs a `name`");
        };
        if self.policy.rules.iter().any(|rule| *rule.name == name.value) {
            let message = format!("another rule is already named {}", Quoted(&name.value));
            self.error(Place::yaml(file, name.referenced), message);
        }
        if name.value.contains(',') || name.value.contains(char::is_control) {
            let message = "a rule's name cannot hold a comma or a control character";
            self.error(Place::yaml(file, name.referenced), message);
        }

        let mut any_pod = self.set_settings(file, set);
        if let Some(group) = shared_group {
            let value = self.checked(file, group, syntax::name).into();
            any_pod.insert(
                Target::Annotation(keys::SHARED_GROUP.into()),
                Setting { value, expands: false },
            );
        }
        let conf_path = spark.file.as_ref().map(|path| (beside(file, path), path.referenced));
        let mut conf = match &conf_path {
            Some((path, at)) => self.conf_file(path, Some(Place::yaml(file, *at))),
            None => Conf::new(),
        };
        conf.extend(spark.conf.0.iter().map(|(k, v)| (k.value.clone(), Written::yaml(file, k, v))));
        let [driver, executor] = self.spark_settings(&conf, &any_pod);
        let scope = self.scope(file, scope);
        let name = name.value.as_str().into();
        let undoes_its_match = |(key, value): (&smol_str::SmolStr, &smol_str::SmolStr)| {
            let sets = |settings: &Settings| {
                settings.get(&Target::Label(key.clone())).is_some_and(|s| s.value != *value)
            };
            *enforce && [&any_pod, &driver, &executor].into_iter().any(sets)
        };
        if scope.labels.iter().any(undoes_its_match) {
            let message = "this rule overwrites a label that it matches on; match on another label";
            self.error(Place::yaml(file, section.referenced), message);
        }
        self.policy.rules.push(Rule { name, scope, enforce: *enforce, any_pod, driver, executor });
    }

    fn scope(&mut self, file: &Path, section: &MatchSection) -> Scope {
        let namespaces = section.namespaces.as_ref().map(|names| {
            if names.value.as_ref().is_none_or(Vec::is_empty) {
                let message = "an empty list matches no pod; leave it out to match every namespace";
                self.warn(Place::yaml(file, names.referenced), message);
            }
            names
                .value
                .iter()
                .flatten()
                .map(|name| self.checked(file, name, syntax::name).into())
                .collect()
        });
        Scope {
            namespaces,
            namespace_labels: self.selector(file, &section.namespace_labels),
            labels: self.selector(file, &section.labels),
            role: section.role,
        }
    }

    fn selector(&mut self, file: &Path, pairs: &Pairs) -> Labels {
        let pair = |(key, value): &(Text, Text)| {
            let key = self.checked(file, key, syntax::label_key).into();
            (key, self.checked(file, value, syntax::label_value).into())
        };
        pairs.0.iter().map(pair).collect()
    }

    fn set_settings(&mut self, file: &Path, set: &SetSection) -> Settings {
        let each = |pairs: &Pairs, target: fn(smol_str::SmolStr) -> Target| -> Vec<_> {
            (pairs.0.iter())
                .map(|(key, value)| {
                    (target(key.value.as_str().into()), Written::yaml(file, key, value))
                })
                .collect()
        };
        (set.scheduler_name.iter())
            .map(|name| (Target::SchedulerName, Written::yaml(file, name, name)))
            .chain(each(&set.labels, Target::Label))
            .chain(each(&set.annotations, Target::Annotation))
            .chain(each(&set.node_selector, Target::NodeSelector))
            .map(|(target, written)| {
                let setting = self.setting(&target, &written, None);
                (target, setting)
            })
            .collect()
    }

    fn conf_file<'f>(&mut self, file: &'f Path, named_at: Option<Place<'_>>) -> Conf<'f> {
        let place = |position| Place { file, position: Some(position) };
        let text = self.text_of(file, named_at).unwrap_or_default();
        let properties = properties::parse(&text).unwrap_or_else(|error| {
            self.error(place(error.0), error);
            Vec::new()
        });
        (properties.into_iter())
            .map(|property| {
                let (key_at, value_at) = (place(property.key_at), place(property.value_at));
                (property.key, Written { value: property.value, key_at, value_at })
            })
            .collect()
    }

    /// For the driver and the executor: the role's key, then the generic key, then `base`.
    fn spark_settings(&mut self, conf: &Conf<'_>, base: &Settings) -> [Settings; 2] {
        let mut known = Vec::new();
        for (text, written) in conf {
            if let Some(key) = Key::parse(text) {
                let setting = self.setting(&key.target, written, key.role);
                known.push((key, setting));
            } else if let Some(warning) = spark::not_applied(text) {
                self.warn(written.key_at, format!("{}: {warning}", Quoted(text)));
            }
        }
        Role::ALL.map(|role| {
            let mut settings = base.clone();
            for layer in [None, Some(role)] {
                let of_layer = known.iter().filter(|(key, _)| key.role == layer);
                settings
                    .extend(of_layer.map(|(key, setting)| (key.target.clone(), setting.clone())));
            }
            settings
        })
    }

    /// `role` is that of a Spark key; only those expand placeholders.
    fn setting(&mut self, target: &Target, written: &Written<'_>, role: Option<Role>) -> Setting {
        let value = match target {
            Target::SchedulerName if written.value.is_empty() => &SchedulerName::DEFAULT,
            _ => written.value.as_str(),
        };
        let expanding = role.filter(|_| {
            matches!(target, Target::Label(_) | Target::Annotation(_))
                && spark::has_placeholder(value)
        });
        if let Err(problem) = check_key(target, role) {
            self.error(written.key_at, problem);
        } else {
            let sample = expanding.map_or_else(|| value.to_owned(), |role| sample_of(value, role));
            if let Err(problem) = check_value(target, &sample) {
                self.error(written.value_at, problem);
            }
        }
        Setting { value: value.into(), expands: expanding.is_some() }
    }
}

/// The value with the shortest ids filled in: if that is invalid, it is so for every pod.
fn sample_of(value: &str, role: Role) -> String {
    let labels =
        [(keys::SPARK_ROLE, role.as_str()), (keys::SPARK_APP, "a"), (keys::SPARK_EXECUTOR, "1")];
    spark::expand(value, &labels.into_iter().map(|(k, v)| (k.into(), v.into())).collect())
}

fn check_key(target: &Target, role: Option<Role>) -> Result<(), String> {
    let (key, checked) = match target {
        Target::SchedulerName => return Ok(()),
        Target::Label(key) if spark::is_reserved_label(key, role) => {
            return Err(format!("the label {key} is reserved for Spark; remove it"));
        }
        Target::Label(key) if keys::ASKED.contains(&key.as_str()) => {
            return Err(format!("{key} is an annotation, not a label"));
        }
        Target::Annotation(key) if keys::WRITTEN.contains(&key.as_str()) => {
            return Err(format!("only berth writes {key}; remove it"));
        }
        Target::Annotation(key) => (key, syntax::annotation_key(key)),
        Target::Label(key) | Target::NodeSelector(key) => (key, syntax::label_key(key)),
    };
    checked.map_err(|rule| format!("{} is not valid: {rule}", Quoted(key)))
}

fn check_value(target: &Target, value: &str) -> Result<(), String> {
    let checked = match target {
        Target::Annotation(key) => return Ask::check(key, value).map_err(|bad| bad.to_string()),
        Target::SchedulerName => syntax::name(value),
        Target::Label(_) | Target::NodeSelector(_) => syntax::label_value(value),
    };
    checked.map_err(|rule| format!("{} is not valid: {rule}", Quoted(value)))
}

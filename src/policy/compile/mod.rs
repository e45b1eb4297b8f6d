//! From files to a [`Policy`], collecting every finding on the way.

mod reservations;
mod settings;
mod steps;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::SignedDuration;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;
use settings::{Conf, LocatedValue, set_pairs};

use super::diagnostic::SourceLocation;
use super::document::{
    Document, MatchSection, Pairs, QueuesSection, RuleSection, Text, WholeSection,
};
use super::stored::{Kind, Stored};
use super::{
    Compiled, Diagnostic, Policy, Preemption, PreemptionMode, Queues, Reader, Rule, Scope, Setting,
    Settings, Severity, Sources, WholeApplication, empty, queues, yaml_options,
};
use crate::model::syntax::{self, Malformed, Quoted};
use crate::model::{Labels, Namespace, PodField, keys, options};
use crate::policy::text::{self, NotUtf8};
use crate::quota;

/// The rule that `--spark-conf` stands for.
const SHORTCUT_RULE: &str = "spark-conf";

const CONTINUED: &str = "something is wrong with this setting, which goes on past a backslash at the end of its line; remove a stray backslash, or write \\\\ for a real one";

pub fn compile(sources: &Sources, read: Reader<'_>) -> Compiled {
    let mut compiler = Compiler {
        read,
        policy: Policy::default(),
        diagnostics: Vec::new(),
        used: BTreeMap::new(),
        continued: Vec::new(),
    };
    // First, so that any rule of the policy file can override it.
    if let Some(file) = &sources.spark_conf {
        compiler.shortcut(file);
    }
    if let Some(file) = &sources.config {
        compiler.document(file, sources.queues.is_some());
    }
    if let Some(file) = &sources.queues {
        let selection = compiler.policy.queues.take();
        let mode = selection.as_ref().map(|queues| queues.preemption.mode).unwrap_or_default();
        let config = compiler.queue_file(file, None, mode);
        let everywhere = || Queues {
            config: Arc::default(),
            namespace_labels: Labels::new(),
            cluster_limit: true,
            preemption: Preemption::default(),
        };
        compiler.policy.queues = Some(Queues { config, ..selection.unwrap_or_else(everywhere) });
    }
    let Compiler { policy, mut diagnostics, used, continued, .. } = compiler;
    for finding in &mut diagnostics {
        let is_here = |(file, lines): &(PathBuf, RangeInclusive<u64>)| {
            *file == finding.file && finding.line.is_some_and(|line| lines.contains(&line))
        };
        if continued.iter().any(is_here) {
            finding.message = CONTINUED.into();
        }
    }
    diagnostics.sort();
    diagnostics.dedup();
    let sound = diagnostics.iter().all(|finding| finding.severity != Severity::Error);
    let policy = sound.then(|| Policy { stored: Stored::of(&policy, sources, &used), ..policy });
    Compiled { policy, diagnostics }
}

fn beside(file: &Path, name: &Text) -> PathBuf {
    file.parent().unwrap_or(Path::new("")).join(&name.value)
}

struct Compiler<'a> {
    read: Reader<'a>,
    policy: Policy,
    diagnostics: Vec<Diagnostic>,
    /// The text of each file that the policy is made of.
    used: BTreeMap<PathBuf, (Kind, String)>,
    /// Conf settings of several lines. No finding may quote one, as its next line may be a secret.
    continued: Vec<(PathBuf, RangeInclusive<u64>)>,
}

impl Compiler<'_> {
    fn error(&mut self, place: SourceLocation<'_>, message: impl Display) {
        self.diagnostics.push(place.finding(Severity::Error, message));
    }

    fn warn(&mut self, place: SourceLocation<'_>, message: impl Display) {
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
            self.error(SourceLocation::yaml(file, text.referenced), message);
        }
        &text.value
    }

    fn text_of(
        &mut self,
        file: &Path,
        kind: Kind,
        named_at: Option<SourceLocation<'_>>,
    ) -> Option<String> {
        let reason = match (self.read)(file).map(|bytes| text::decode(&bytes).map(String::from)) {
            Err(reason) => reason,
            // Spark reads past a bad byte, so one in a comment or in Spark's own keys does no harm.
            Ok(Err(bad)) if kind != Kind::SparkConf => bad.to_string(),
            Ok(Ok(text) | Err(NotUtf8(text))) => {
                if text.trim().is_empty() && !matches!(kind, Kind::Policy | Kind::Queues) {
                    self.warn(SourceLocation { file, position: None }, "this file is empty");
                }
                self.used.insert(file.into(), (kind, text.clone()));
                return Some(text);
            }
        };
        match named_at {
            // Conf pasted in place of a file's name must not be quoted.
            Some(place) if file.to_string_lossy().contains([' ', '\n', '=']) => {
                self.error(place, format!("cannot read the file named here: {reason}"));
            }
            Some(place) => self.error(place, format!("cannot read {}: {reason}", file.display())),
            None => self.error(
                SourceLocation { file, position: None },
                format!("cannot read it: {reason}"),
            ),
        }
        None
    }

    fn shortcut(&mut self, file: &Path) {
        let conf = self.conf_file(file, None);
        let [driver, executor] = self.spark_settings(&conf, &Settings::new(), &Settings::new());
        let steps = self.steps_of_conf(&conf);
        self.policy.rules.push(Rule {
            name: SHORTCUT_RULE.into(),
            origin: SourceLocation { file, position: None }.origin(),
            driver,
            executor,
            steps,
            ..Rule::default()
        });
    }

    fn or_report<T>(
        &mut self,
        place: SourceLocation<'_>,
        attempt: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Option<T> {
        attempt(self).map_err(|problem| self.error(place, problem)).ok()
    }

    /// `None` also for a file with nothing in it.
    fn yaml_file<T: DeserializeOwned>(
        &mut self,
        file: &Path,
        kind: Kind,
        named_at: Option<SourceLocation<'_>>,
    ) -> Option<T> {
        let text = self.text_of(file, kind, named_at)?;
        let parsed = serde_saphyr::from_str_with_options::<Option<T>>(&text, yaml_options());
        let parsed = parsed
            .map_err(|error| self.diagnostics.push(Diagnostic::from_yaml(file, &error)))
            .ok()?;
        if kind == Kind::Policy {
            self.diagnostics.extend(empty::findings(file, &text, empty::in_policy));
        }
        parsed
    }

    fn time(&mut self, file: &Path, text: Option<&Text>) -> Option<SignedDuration> {
        let text = text?;
        self.or_report(SourceLocation::yaml(file, text.referenced), |_| {
            options::duration(&text.value)
        })
    }

    fn whole(&mut self, file: &Path, section: &WholeSection) -> WholeApplication {
        let defaults = WholeApplication::default();
        let mut time =
            |text: &Option<Text>, default| self.time(file, text.as_ref()).unwrap_or(default);
        WholeApplication {
            one_zone: section.one_zone,
            capacity_wait: time(&section.capacity_wait, defaults.capacity_wait),
            capacity_timeout: time(&section.capacity_timeout, defaults.capacity_timeout),
            hold_time: time(&section.hold_time, defaults.hold_time),
            sizing_wait: time(&section.sizing_wait, defaults.sizing_wait),
        }
    }

    fn queue_file(
        &mut self,
        file: &Path,
        named_at: Option<SourceLocation<'_>>,
        preemption: PreemptionMode,
    ) -> Arc<quota::Config> {
        let text = self.text_of(file, Kind::Queues, named_at);
        let Some((name, text)) =
            text.and_then(|text| queues::extract(file, &text, &mut self.diagnostics))
        else {
            return Arc::default();
        };
        let config = queues::compile(&name, &text, preemption, &mut self.diagnostics);
        // The ConfigMap round the queues may hold YuniKorn's other settings.
        self.used.insert(file.into(), (Kind::Queues, text));
        config.into()
    }

    fn queues(&mut self, file: &Path, section: &Spanned<QueuesSection>, has_flag: bool) {
        let config = match &section.value.file {
            _ if has_flag => Arc::default(),
            Some(name) => self.queue_file(
                &beside(file, name),
                Some(SourceLocation::yaml(file, name.referenced)),
                section.value.preemption,
            ),
            None => {
                return self.error(
                    SourceLocation::yaml(file, section.referenced),
                    "`queues` needs a `file`",
                );
            }
        };
        let namespace_labels = self.selector(file, &section.value.namespace_labels);
        let cluster_limit = section.value.cluster_limit.unwrap_or(true);
        if !cluster_limit && section.value.preemption == PreemptionMode::Evict {
            self.warn(
                SourceLocation::yaml(file, section.referenced),
                "clusterLimit: false has no effect under preemption: Evict",
            );
        }
        let defaults = Preemption::default();
        let preemption = Preemption {
            mode: section.value.preemption,
            min_run_time: self
                .time(file, section.value.min_run_time.as_ref())
                .unwrap_or(defaults.min_run_time),
            evictions_per_minute: section
                .value
                .evictions_per_minute
                .map_or(defaults.evictions_per_minute, |count| count.get() as usize),
        };
        self.policy.queues = Some(Queues { config, namespace_labels, cluster_limit, preemption });
    }

    fn document(&mut self, file: &Path, has_queues_flag: bool) {
        let Some(document) = self.yaml_file::<Document>(file, Kind::Policy, None) else { return };
        for (written, key, expected) in [
            (&document.api_version, "apiVersion", "berth.dev/v1alpha1"),
            (&document.kind, "kind", "Policy"),
        ] {
            if let Some(text) = written.as_ref().filter(|text| text.value != expected) {
                self.error(
                    SourceLocation::yaml(file, text.referenced),
                    format!("{key} must be {expected}"),
                );
            }
        }
        if let Some(label) = &document.topology.rack_label {
            self.policy.topology.rack_label = self.checked(file, label, syntax::label_key).into();
        }
        if let Some(label) = &document.topology.zone_label {
            self.policy.topology.zone_label = self.checked(file, label, syntax::label_key).into();
        }
        if let Some(label) = &document.topology.node_label {
            self.policy.topology.node_label =
                Some(self.checked(file, label, syntax::label_key).into());
        }
        if let Some(section) = &document.queues {
            self.queues(file, section, has_queues_flag);
        }
        self.policy.reservations = self.reservations(file, &document.reservations);
        self.policy.injected_scheduler =
            document.inject_scheduler.as_ref().map(|name| name.value.as_str().into());
        for name in document.schedulers.iter().chain(&document.inject_scheduler) {
            let name = self.checked(file, name, syntax::scheduler_name).into();
            self.policy.schedulers.push(name);
        }
        for section in &document.rules {
            self.rule(file, section);
        }
    }

    fn rule(&mut self, file: &Path, section: &Spanned<RuleSection>) {
        let RuleSection {
            name,
            scope,
            enforce,
            shared_group,
            spark,
            set,
            pod_template,
            steps,
            whole_application,
        } = &section.value;
        let Some(name) = name.as_ref().filter(|name| !name.value.is_empty()) else {
            return self
                .error(SourceLocation::yaml(file, section.referenced), "this rule needs a `name`");
        };
        if self.policy.rules.iter().any(|rule| *rule.name == name.value) {
            let message = format!("another rule is already named {}", Quoted(&name.value));
            self.error(SourceLocation::yaml(file, name.referenced), message);
        }
        if name.value.contains(',') || name.value.contains(char::is_control) {
            let message = "a rule's name cannot hold a comma or a control character";
            self.error(SourceLocation::yaml(file, name.referenced), message);
        }

        let mut set = self.plain_settings(set_pairs(file, set));
        if let Some(group) = shared_group {
            let value = self.checked(file, group, syntax::name).into();
            set.insert(
                PodField::Annotation(keys::SHARED_GROUP.into()),
                Setting {
                    value,
                    expands: false,
                    origin: SourceLocation::yaml(file, group.referenced).origin(),
                },
            );
        }
        let conf_path = spark.file.as_ref().map(|path| (beside(file, path), path.referenced));
        let mut conf = match &conf_path {
            Some((path, at)) => self.conf_file(path, Some(SourceLocation::yaml(file, *at))),
            None => Conf::new(),
        };
        conf.extend(
            spark.conf.0.iter().map(|(k, v)| (k.value.clone(), LocatedValue::yaml(file, k, v))),
        );
        let mut any_pod = pod_template
            .as_ref()
            .map(|inline| self.template_settings(file, inline))
            .unwrap_or_default();
        let [driver, executor] = self.spark_settings(&conf, &any_pod, &set);
        any_pod.extend(set);
        let steps = self
            .steps_of_conf(&conf)
            .into_iter()
            .chain(steps.iter().filter_map(|step| self.step(file, step, &conf)))
            .collect();
        let whole = whole_application.as_ref().map(|section| self.whole(file, section));
        let scope = self.scope(file, scope);
        let name = name.value.as_str().into();
        let undoes_its_match = |(key, value): (&smol_str::SmolStr, &smol_str::SmolStr)| {
            let sets = |settings: &Settings| {
                settings.get(&PodField::Label(key.clone())).is_some_and(|s| s.value != *value)
            };
            *enforce && [&any_pod, &driver, &executor].into_iter().any(sets)
        };
        if scope.labels.iter().any(undoes_its_match) {
            let message = "this rule overwrites a label that it matches on; match on another label";
            self.error(SourceLocation::yaml(file, section.referenced), message);
        }
        self.policy.rules.push(Rule {
            name,
            origin: SourceLocation::yaml(file, section.referenced).origin(),
            scope,
            enforce: *enforce,
            steps,
            whole,
            any_pod,
            driver,
            executor,
        });
    }

    fn scope(&mut self, file: &Path, section: &MatchSection) -> Scope {
        let namespaces = section.namespaces.as_ref().map(|names| {
            if names.value.is_empty() {
                let message = "an empty list matches no pod; leave it out to match every namespace";
                self.warn(SourceLocation::yaml(file, names.referenced), message);
            }
            names.value.iter().map(|name| self.namespace(file, name)).collect()
        });
        Scope {
            namespaces,
            namespace_labels: self.selector(file, &section.namespace_labels),
            labels: self.selector(file, &section.labels),
            role: section.role,
        }
    }

    fn namespace(&mut self, file: &Path, name: &Text) -> Namespace {
        if keys::SYSTEM_NAMESPACES.contains(&name.value.as_str()) {
            let message =
                format!("no pod of {} is ever sent to berth; remove it from this list", name.value);
            self.error(SourceLocation::yaml(file, name.referenced), message);
        }
        self.checked(file, name, syntax::name).into()
    }

    fn selector(&mut self, file: &Path, pairs: &Pairs) -> Labels {
        let pair = |(key, value): &(Text, Text)| {
            let key = self.checked(file, key, syntax::label_key).into();
            (key, self.checked(file, value, syntax::label_value).into())
        };
        pairs.0.iter().map(pair).collect()
    }
}

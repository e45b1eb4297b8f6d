//! The operator's files, handed in as text, validated and compiled once.
//!
//! A compiled policy holds only what berth applies. Other conf values may be secrets, so they are
//! dropped here, and no diagnostic quotes a line of a file.

mod compile;
mod diagnostic;
mod document;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use diagnostic::{Diagnostic, Severity, yaml_options};
use smol_str::SmolStr;

use crate::model::{Labels, Namespace, Role, RuleName, SchedulerName, Topology};
use crate::spark::Target;

#[derive(Debug, Default)]
pub struct Policy {
    pub topology: Topology,
    /// Besides the default one, the names under which a stock kube-scheduler runs.
    schedulers: Vec<SchedulerName>,
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Rule {
    pub name: RuleName,
    pub scope: Scope,
    pub enforce: bool,
    any_pod: Settings,
    driver: Settings,
    executor: Settings,
}

/// Which pods a rule is for. Every part that is given must match.
#[derive(Debug, Default)]
pub struct Scope {
    namespaces: Option<Vec<Namespace>>,
    namespace_labels: Labels,
    labels: Labels,
    role: Option<Role>,
}

pub type Settings = BTreeMap<Target, Setting>;

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: SmolStr,
    /// Whether Spark's placeholders in the value are to be filled in.
    pub expands: bool,
}

/// Where a policy comes from.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub config: Option<PathBuf>,
    pub spark_conf: Option<PathBuf>,
}

/// Gives the text of a file, or why it cannot.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Result<String, String>;

pub struct Compiled {
    /// `None` if any diagnostic is an error.
    pub policy: Option<Policy>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Policy {
    pub fn compile(sources: &Sources, read: Reader<'_>) -> Compiled {
        compile::compile(sources, read)
    }

    /// Other schedulers follow no nomination and call no extender.
    pub fn is_kube_scheduler(&self, name: &SchedulerName) -> bool {
        name.is_unset() || self.schedulers.contains(name)
    }

    pub fn reads_namespace_labels(&self) -> bool {
        self.rules.iter().any(|rule| !rule.scope.namespace_labels.is_empty())
    }
}

impl Rule {
    pub fn settings(&self, role: Option<Role>) -> &Settings {
        match role {
            None => &self.any_pod,
            Some(Role::Driver) => &self.driver,
            Some(Role::Executor) => &self.executor,
        }
    }
}

impl Scope {
    pub fn matches(
        &self,
        namespace: &Namespace,
        namespace_labels: &Labels,
        labels: &Labels,
    ) -> bool {
        let within =
            |wanted: &Labels, had: &Labels| wanted.iter().all(|(k, v)| had.get(k) == Some(v));
        self.namespaces.as_ref().is_none_or(|names| names.contains(namespace))
            && self.role.is_none_or(|role| Role::of(labels) == Some(role))
            && within(&self.namespace_labels, namespace_labels)
            && within(&self.labels, labels)
    }
}

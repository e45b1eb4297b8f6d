//! YuniKorn's `queues.yaml`, with all of its validation.

mod amounts;
mod config_map;
mod document;
mod limits;
mod preemption;
mod rules;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use document::{Document, Partition};
use serde_saphyr::{Location, Spanned};

use super::diagnostic::SourceLocation;
use super::document::Text;
use super::{Diagnostic, PreemptionMode, Severity, empty, yaml_options};
use crate::model::syntax::Quoted;
use crate::quota::{Config, Lines};

/// The queues' own text, from within a ConfigMap if need be, and the name to report its mistakes under.
pub fn extract(
    file: &Path,
    text: &str,
    findings: &mut Vec<Diagnostic>,
) -> Option<(PathBuf, String)> {
    config_map::extract(&mut Checker { file, findings, is_used: true, preempts: false }, text)
}

/// The configuration is of no use if an error was added to `findings`.
pub fn compile(
    file: &Path,
    text: &str,
    preemption: PreemptionMode,
    findings: &mut Vec<Diagnostic>,
) -> Config {
    let preempts = preemption != PreemptionMode::Never;
    let parsed = serde_saphyr::from_str_multiple_with_options(text, yaml_options());
    let documents: Vec<Option<Document>> = match parsed {
        Ok(documents) => documents,
        Err(error) => {
            findings.push(Diagnostic::from_yaml(file, &error));
            return Config::default();
        }
    };
    let allowed = if preempts { empty::in_preempting_queues } else { empty::in_queues };
    findings.extend(empty::findings(file, text, allowed));
    let mut checker = Checker { file, findings, is_used: true, preempts };
    let mut documents = documents.into_iter().flatten();
    let config = documents.next().map(|first| checker.document(&first)).unwrap_or_default();
    for partition in documents.flat_map(|later| later.partitions) {
        checker.unused(partition.referenced, "a second YAML document");
    }
    config
}

struct Checker<'a> {
    file: &'a Path,
    findings: &'a mut Vec<Diagnostic>,
    /// Whether this is the partition that berth uses. The others may be for nodes outside Kubernetes.
    is_used: bool,
    /// Whether the keys about preemption have any effect.
    preempts: bool,
}

fn text_of(text: Option<&Text>) -> &str {
    text.map_or("", |text| &text.value)
}

impl Checker<'_> {
    fn report(&mut self, severity: Severity, at: Location, message: impl Display) {
        self.findings.push(SourceLocation::yaml(self.file, at).finding(severity, message));
    }

    fn error(&mut self, at: Location, message: impl Display) {
        self.report(Severity::Error, at, message);
    }

    fn warn(&mut self, at: Location, message: impl Display) {
        self.report(Severity::Warning, at, message);
    }

    fn unused(&mut self, at: Location, what: impl Display) {
        self.report(Severity::Note, at, format!("berth accepts {what} but does not act on it"));
    }

    fn document(&mut self, document: &Document) -> Config {
        if let Some(checksum) = &document.checksum {
            self.unused(checksum.referenced, "checksum");
        }
        let (mut default, mut names) = (None, Vec::new());
        for partition in &document.partitions {
            let name = match text_of(partition.value.name.as_ref()) {
                "" => "default".to_owned(),
                name => name.to_lowercase(),
            };
            if names.contains(&name) {
                self.error(
                    partition.referenced,
                    format!("another partition is named {}", Quoted(&name)),
                );
            }
            self.is_used = name == "default";
            let config = self.partition(partition);
            if self.is_used {
                default = Some(config);
            } else {
                self.unused(partition.referenced, format!("the partition {}", Quoted(&name)));
            }
            names.push(name);
        }
        default.unwrap_or_else(|| {
            let place = match document.partitions.first() {
                Some(first) => SourceLocation::of(self.file, first),
                None => SourceLocation::whole(self.file),
            };
            let message = "no partition is named default, and berth uses only that one";
            self.findings.push(place.finding(Severity::Error, message));
            Config::default()
        })
    }

    fn partition(&mut self, partition: &Spanned<Partition>) -> Config {
        let Partition { placementrules, nodesortpolicy, preemption, usergroupresolver, .. } =
            &partition.value;
        if let Some(sort) = nodesortpolicy {
            self.unused(sort.referenced, "nodesortpolicy");
            if let Some(kind) = &sort.value.kind
                && !matches!(&*kind.value, "" | "fair" | "binpacking")
            {
                self.error(kind.referenced, "the node sort type must be fair or binpacking");
            }
            for (_, weight) in &sort.value.resourceweights.0 {
                if !weight.value.parse::<f64>().is_ok_and(|weight| weight >= 0.0) {
                    self.error(weight.referenced, "a weight must be a number of 0 or more");
                }
            }
        }
        let forbids_preemption =
            preemption.as_ref().is_some_and(|section| self.forbids_preemption(section));
        if let Some(section) = usergroupresolver {
            self.unused(section.referenced, "usergroupresolver");
        }

        let tree = self.tree(partition);
        let rules = self.rules(placementrules, &tree);
        let lines = Lines {
            file: self.file.to_string_lossy().into(),
            of_queues: tree.lines,
            of_rules: placementrules.iter().map(|rule| rule.referenced.line()).collect(),
            of_partition: partition.referenced.line(),
        };
        Config { queues: tree.queues, rules, forbids_preemption, lines }
    }
}

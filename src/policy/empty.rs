//! Keys with nothing under them.
//!
//! That is what is left when the lines below a key are commented out or badly indented. To serde it
//! is the same as no key, which would mean no limit, or every pod.

use std::path::Path;

use super::diagnostic::SourceLocation;
use super::yaml::{self, Content, Node};
use super::{Diagnostic, Severity};

/// Which empty values the key at a path may have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    Neither,
    /// Where `{}` plainly says "none" or "the defaults".
    EmptyMap,
    /// Here and anywhere below, as the content is Kubernetes' or Spark's to judge, or has no effect.
    Both,
}

pub fn in_policy(path: &[&str]) -> Allowed {
    match path {
        ["rules", "podTemplate", _]
        | ["rules", "steps", "resource", _]
        | ["rules", "spark", "conf", _]
        | [.., "set", "labels" | "annotations" | "nodeSelector", _] => Allowed::Both,
        ["rules", "match", ..] | ["queues", ..] | ["reservations", "capacity" | "sharing"] => {
            Allowed::Neither
        }
        _ => Allowed::EmptyMap,
    }
}

pub fn in_queues(path: &[&str]) -> Allowed {
    match path {
        // An empty ACL admits nobody.
        [.., "submitacl" | "adminacl" | "limit"]
        | ["partitions", "nodesortpolicy" | "preemption" | "usergroupresolver"]
        | ["checksum"] => Allowed::Both,
        [.., "properties" | "guaranteed"] => Allowed::EmptyMap,
        _ => Allowed::Neither,
    }
}

/// An empty `enabled` would allow what its writer may have meant to forbid.
pub fn in_preempting_queues(path: &[&str]) -> Allowed {
    if path == ["partitions", "preemption"] { Allowed::EmptyMap } else { in_queues(path) }
}

/// `text` must have been read by serde.
pub fn findings(file: &Path, text: &str, allowed: fn(&[&str]) -> Allowed) -> Vec<Diagnostic> {
    // An editor or a failed download leaves an empty file, and a reload would drop every limit.
    let Some(document) = yaml::parse(text).filter(|document| !document.is_empty_map()) else {
        let message = "there is nothing in this file";
        return vec![SourceLocation::whole(file).finding(Severity::Error, message)];
    };
    let mut search = Search { file, allowed, findings: Vec::new() };
    search.within(&document, &[]);
    search.findings
}

struct Search<'a> {
    file: &'a Path,
    allowed: fn(&[&str]) -> Allowed,
    findings: Vec<Diagnostic>,
}

impl Search<'_> {
    fn within(&mut self, node: &Node, path: &[&str]) {
        match &*node.content {
            Content::Scalar(..) => {}
            Content::Sequence(items) => {
                for item in items {
                    if item.is_null() {
                        self.report(item, "this item is empty; fill it in, or remove it");
                    }
                    self.within(item, path);
                }
            }
            Content::Mapping(entries) => {
                for [key, value] in entries.as_chunks().0 {
                    self.field(key, value, &key.path_within(path));
                }
            }
        }
    }

    fn field(&mut self, key: &Node, value: &Node, path: &[&str]) {
        let allowed = (self.allowed)(path);
        if allowed == Allowed::Both {
            return;
        }
        if value.is_null() || value.is_empty_map() && allowed == Allowed::Neither {
            let name = path.last().unwrap_or(&"").escape_debug();
            self.report(
                key,
                &format!("`{name}` has nothing under it; fill it in, or remove the key"),
            );
        }
        self.within(value, path);
    }

    fn report(&mut self, node: &Node, message: &str) {
        let place = SourceLocation { file: self.file, position: Some(node.position) };
        self.findings.push(place.finding(Severity::Error, message));
    }
}

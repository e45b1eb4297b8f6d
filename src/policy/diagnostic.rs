//! A finding in one of the operator's files.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_saphyr::{Error, Location, MessageFormatter, Options, Spanned, UserMessageFormatter};
use smol_str::SmolStr;

use crate::model::QueuePath;
use crate::model::syntax::closest;
use crate::spark::properties::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// Valid and harmless, but without effect.
    Note,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    pub file: PathBuf,
    /// Line and column are absent when the file itself cannot be read.
    pub line: Option<u64>,
    pub column: Option<u64>,
    pub severity: Severity,
    pub message: String,
}

/// A place in a file.
#[derive(Clone, Copy)]
pub struct SourceLocation<'a> {
    pub file: &'a Path,
    pub position: Option<Position>,
}

/// Where a value was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Origin {
    pub file: SmolStr,
    pub line: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl<'a> SourceLocation<'a> {
    pub fn origin(self) -> Origin {
        Origin {
            file: self.file.to_string_lossy().into(),
            line: self.position.map_or(0, |at| at.line),
        }
    }

    pub fn yaml(file: &'a Path, location: Location) -> Self {
        Self { file, position: Some(Position { line: location.line(), column: location.column() }) }
    }

    /// Where a value is used. For an alias, that is the alias and not its anchor.
    pub fn of<T>(file: &'a Path, value: &Spanned<T>) -> Self {
        Self::yaml(file, value.referenced)
    }

    pub fn whole(file: &'a Path) -> Self {
        Self { file, position: None }
    }

    pub fn finding(self, severity: Severity, message: impl fmt::Display) -> Diagnostic {
        Diagnostic {
            file: self.file.to_owned(),
            line: self.position.map(|at| at.line),
            column: self.position.map(|at| at.column),
            severity,
            message: message.to_string(),
        }
    }
}

impl Diagnostic {
    pub fn origin(&self) -> Origin {
        Origin { file: self.file.to_string_lossy().into(), line: self.line.unwrap_or(0) }
    }

    pub fn from_yaml(file: &Path, error: &Error) -> Self {
        let place = error
            .location()
            .map_or(SourceLocation::whole(file), |at| SourceLocation::yaml(file, at));
        place.finding(Severity::Error, describe(error.without_snippet()))
    }
}

fn describe(error: &Error) -> String {
    let plain = UserMessageFormatter.format_message(error);
    match error {
        Error::Unexpected { expected: "string scalar", .. } => {
            "expected text; put quotes round a value that starts with { or [".into()
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected a map of `key: value` lines".into()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list, such as [a, b]".into()
        }
        Error::SerdeUnknownField { field: written, expected, .. }
        | Error::SerdeUnknownVariant { variant: written, expected, .. } => {
            let likely = closest(written, expected.iter().copied());
            likely.map_or_else(
                || plain.to_string(),
                |word| format!("{plain}; did you mean `{word}`?"),
            )
        }
        _ => plain.into(),
    }
}

/// A level of queues takes two of YAML, a list and a map. The third lets queues that nest too deep
/// get berth's own error and not the parser's.
const MAX_DEPTH: usize = 3 * QueuePath::MAX_DEPTH;

/// Errors never quote the lines around them, where a secret may stand.
pub fn yaml_options() -> Options {
    // Many queues may share one anchor. The limit on what aliases expand to stays.
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false, max_depth: MAX_DEPTH }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(f, ":{line}:{column}")?;
        }
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        write!(f, ": {severity}: {}", self.message)
    }
}

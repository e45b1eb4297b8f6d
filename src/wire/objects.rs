//! Files of Kubernetes objects: JSON or YAML, single objects or lists, one document or several.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::model::object::Named;
use crate::policy::{Diagnostic, yaml_options};

#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error("{0}")]
    Yaml(Diagnostic),
    #[error("{}:{}:{}: {cause}", file.display(), cause.line(), cause.column())]
    Json { file: PathBuf, cause: serde_json::Error },
    #[error("{}: {what}: {cause}", file.display())]
    Object { file: PathBuf, what: String, cause: String },
}

/// An object kept as text, which is far smaller than a tree of values.
pub struct Object<'a> {
    file: &'a Path,
    pub kind: SmolStr,
    pub name: SmolStr,
    pub json: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object")]
struct Head {
    #[serde(default)]
    kind: SmolStr,
    metadata: Option<Named>,
    items: Option<Vec<Box<RawValue>>>,
}

fn typed<T: DeserializeOwned>(file: &Path, what: &str, json: &RawValue) -> Result<T, BadFile> {
    // Tracking the path doubles the time, so it is left to a second reading.
    let read = serde_json::from_str(json.get()).or_else(|_| serde_path_to_error::deserialize(json));
    read.map_err(|error| {
        // The position is within one object's JSON, not the user's file, so the path stands in.
        let text = error.to_string();
        let cause =
            text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause).to_owned();
        BadFile::Object { file: file.into(), what: what.into(), cause }
    })
}

impl Object<'_> {
    pub fn fault(&self, cause: &str) -> BadFile {
        BadFile::Object {
            file: self.file.into(),
            what: format!("a {}", self.kind),
            cause: cause.into(),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, BadFile> {
        typed(self.file, &format!("{} {:?}", self.kind, self.name), &self.json)
    }
}

pub fn read<'a>(file: &'a Path, text: &str) -> Result<Vec<Object<'a>>, BadFile> {
    let mut objects = Vec::new();
    for json in documents(file, text)? {
        collect(file, json, "", &mut objects)?;
    }
    Ok(objects)
}

/// The items of a `NodeList` carry no kind of their own.
fn collect<'a>(
    file: &'a Path,
    json: Box<RawValue>,
    implied_kind: &str,
    objects: &mut Vec<Object<'a>>,
) -> Result<(), BadFile> {
    let what = format!("object {}", objects.len() + 1);
    // serde would quote the text, and it may be a conf file that was given to the wrong flag.
    if !json.get().starts_with('{') {
        return Err(BadFile::Object {
            file: file.into(),
            what,
            cause: "not a Kubernetes object".into(),
        });
    }
    let head: Head = typed(file, &what, &json)?;
    let kind = if head.kind.is_empty() { implied_kind.into() } else { head.kind };
    if let Some(item_kind) = kind.strip_suffix("List").or(head.items.is_some().then_some("")) {
        drop(json);
        return head
            .items
            .into_iter()
            .flatten()
            .try_for_each(|item| collect(file, item, item_kind, objects));
    }
    objects.push(Object { file, kind, name: head.metadata.unwrap_or_default().name, json });
    Ok(())
}

fn documents(file: &Path, text: &str) -> Result<Vec<Box<RawValue>>, BadFile> {
    let bad_json = |cause| BadFile::Json { file: file.into(), cause };
    // YAML can also start with a brace, but then hardly with a quoted key.
    if text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        return serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(bad_json);
    }
    let mut options = yaml_options();
    // A snapshot of a large cluster is past every default limit on size.
    options.budget = serde_saphyr::budget! {
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_total_scalar_bytes: usize::MAX,
    };
    // As kubectl reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    let values: Vec<serde_json::Value> =
        serde_saphyr::from_str_multiple_with_options(text, options)
            .map_err(|error| BadFile::Yaml(Diagnostic::from_yaml(file, &error)))?;
    (values.iter().filter(|value| !value.is_null()))
        .map(|value| serde_json::value::to_raw_value(value).map_err(bad_json))
        .collect()
}

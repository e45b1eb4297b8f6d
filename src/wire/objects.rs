//! Files of Kubernetes objects: JSON or YAML, single objects or lists, one document or several.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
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
struct Head<'a> {
    #[serde(default)]
    kind: SmolStr,
    metadata: Option<Named>,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

fn typed<'a, T: Deserialize<'a>>(
    file: &Path,
    what: &str,
    json: &'a RawValue,
) -> Result<T, BadFile> {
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
    let bad_json = |cause| BadFile::Json { file: file.into(), cause };
    // YAML can also start with a brace, but then hardly with a quoted key.
    let is_json =
        text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    let converted = if is_json { Vec::new() } else { yaml_documents(file, text)? };
    let documents: Vec<&RawValue> = if is_json {
        serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(bad_json)?
    } else {
        converted.iter().map(AsRef::as_ref).collect()
    };
    let mut objects = Vec::new();
    for json in documents {
        objects.extend(collect(file, json, "", objects.len() + 1)?);
    }
    Ok(objects)
}

/// The items of a `NodeList` carry no kind of their own. `number` is that of the first object in the file.
fn collect<'a>(
    file: &'a Path,
    json: &RawValue,
    implied_kind: &str,
    number: usize,
) -> Result<Vec<Object<'a>>, BadFile> {
    let what = format!("object {number}");
    // serde would quote the text, and it may be a conf file that was given to the wrong flag.
    if !json.get().starts_with('{') {
        return Err(BadFile::Object {
            file: file.into(),
            what,
            cause: "not a Kubernetes object".into(),
        });
    }
    let head: Head<'_> = typed(file, &what, json)?;
    let kind = if head.kind.is_empty() { implied_kind.into() } else { head.kind };
    if let Some(item_kind) = kind.strip_suffix("List").or(head.items.is_some().then_some("")) {
        let items = head.items.unwrap_or_default().into_par_iter().enumerate();
        // Collected in order, so that the first fault in the file is the one that is named.
        let items: Vec<_> =
            items.map(|(at, item)| collect(file, item, item_kind, number + at)).collect();
        let items: Vec<Vec<_>> = items.into_iter().collect::<Result<_, _>>()?;
        return Ok(items.into_iter().flatten().collect());
    }
    Ok(vec![Object {
        file,
        kind,
        name: head.metadata.unwrap_or_default().name,
        json: json.to_owned(),
    }])
}

fn yaml_documents(file: &Path, text: &str) -> Result<Vec<Box<RawValue>>, BadFile> {
    let bad_json = |cause| BadFile::Json { file: file.into(), cause };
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

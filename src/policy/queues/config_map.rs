//! Finding `queues.yaml` inside YuniKorn's ConfigMaps.

use std::io::Read as _;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::Checker;
use crate::model::object::Named;
use crate::model::or_default;
use crate::model::syntax::Quoted;
use crate::policy::document::{Pairs, Text};
use crate::policy::{Diagnostic, text, yaml_options};

/// Sixty-four times what a ConfigMap can hold.
const MAX_UNZIPPED: u64 = 64 << 20;
const POLICY_GROUP: &str = "service.policyGroup";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Outer {
    kind: Option<Text>,
    metadata: Option<Named>,
    #[serde(deserialize_with = "or_default")]
    data: Pairs,
    #[serde(deserialize_with = "or_default")]
    binary_data: Pairs,
    /// YuniKorn's examples show a ConfigMap's data with nothing round it.
    #[serde(rename = "queues.yaml")]
    fragment: Option<Text>,
    /// Marks the values of YuniKorn's Helm chart.
    yunikorn_defaults: Option<Spanned<IgnoredAny>>,
    /// The items of a `List`, which is how kubectl prints several ConfigMaps.
    items: Option<Vec<Outer>>,
}

/// The text of the queues, and the name under which to report its mistakes.
pub fn extract(checker: &mut Checker<'_>, text: &str) -> Option<(PathBuf, String)> {
    let documents: Vec<Option<Outer>> =
        serde_saphyr::from_str_multiple_with_options(text, yaml_options())
            .map_err(|error| checker.findings.push(Diagnostic::from_yaml(checker.file, &error)))
            .ok()?;
    let mut maps: Vec<Outer> = documents
        .into_iter()
        .flatten()
        .flat_map(|mut outer| outer.items.take().unwrap_or_else(|| vec![outer]))
        .collect();
    if let Some(fragment) = maps.iter().find_map(|outer| outer.fragment.as_ref()) {
        return Some((within(checker), fragment.value.clone()));
    }
    if let Some(values) = maps.iter().find_map(|outer| outer.yunikorn_defaults.as_ref()) {
        let message = "these are YuniKorn's Helm values; give the text under \
             yunikornDefaults.\"queues.yaml\"";
        checker.error(values.referenced, message);
        return None;
    }
    if maps.iter().all(|outer| outer.kind.is_none()) {
        return Some((checker.file.into(), text.into()));
    }
    if let Some(kind) =
        maps.iter().filter_map(|outer| outer.kind.as_ref()).find(|kind| kind.value != "ConfigMap")
    {
        checker.error(
            kind.referenced,
            format!("this is a {}; give queues.yaml or its ConfigMap", Quoted(&kind.value)),
        );
        return None;
    }

    // yunikorn-configs overrides yunikorn-defaults key by key.
    maps.sort_by_key(|map| {
        map.metadata.as_ref().is_some_and(|metadata| metadata.name != "yunikorn-defaults")
    });
    let entries = || maps.iter().flat_map(|map| map.data.0.iter().chain(&map.binary_data.0));
    let group = entries()
        .rfind(|(key, _)| key.value == POLICY_GROUP)
        .map_or("queues", |(_, group)| &group.value);
    let name = format!("{group}.yaml");
    let wanted = |key: &Text| key.value.trim_end_matches(".gz") == name;
    for (key, _) in entries().filter(|(key, _)| !wanted(key) && key.value != POLICY_GROUP) {
        checker.unused(key.referenced, format!("the ConfigMap key {}", Quoted(&key.value)));
    }
    let Some((key, value)) = entries().rfind(|(key, _)| wanted(key)) else {
        let at = maps.iter().find_map(|map| map.kind.as_ref())?.referenced;
        checker.error(at, format!("this ConfigMap has no key {}", Quoted(&name)));
        return None;
    };
    if key.value == name {
        return Some((within(checker), value.value.clone()));
    }
    match unzipped(&value.value) {
        Ok(text) => Some((within(checker), text)),
        Err(cause) => {
            checker.error(key.referenced, format!("this is not text in gzip and base64: {cause}"));
            None
        }
    }
}

fn within(checker: &Checker<'_>) -> PathBuf {
    format!("{} (within its queues.yaml)", checker.file.display()).into()
}

fn unzipped(base64: &str) -> Result<String, Box<dyn std::error::Error>> {
    let zipped = BASE64_STANDARD.decode(base64.split_whitespace().collect::<String>())?;
    let mut bytes = Vec::new();
    let mut limited = flate2::read::GzDecoder::new(zipped.as_slice()).take(MAX_UNZIPPED);
    limited.read_to_end(&mut bytes)?;
    if limited.limit() == 0 {
        return Err(format!("it unpacks to over {} MiB", MAX_UNZIPPED >> 20).into());
    }
    Ok(text::decode(&bytes).map(String::from)?)
}

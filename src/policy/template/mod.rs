//! Pod templates: the fields that berth merges, and the names of those that it does not.

mod validate;

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
pub use validate::{check_item, check_terms};

use super::document::{Located, PodTemplate, Text};
use crate::model::target::{REQUIRED, TERMS};
use crate::model::{List, or_default, syntax};

/// The fields that berth applies, beside those of [`List`].
const APPLIED: [&[&str]; 6] = [
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["spec", "nodeSelector"],
    &["spec", "schedulerName"],
    &["spec", "priorityClassName"],
    &TERMS,
];

fn applied() -> impl Iterator<Item = &'static [&'static str]> {
    APPLIED.into_iter().chain(List::ALL.map(List::path))
}

/// Whether berth applies the field at `path`, or something within it.
pub fn is_applied(path: &[&str]) -> bool {
    applied().any(|applied| applied.iter().zip(path).all(|(one, other)| one == other))
}

/// One map of the template, at `path`.
struct Level<'a> {
    path: Vec<&'a str>,
    template: &'a mut PodTemplate,
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut template = Self::default();
        Level { path: Vec::new(), template: &mut template }
            .deserialize(deserializer)
            .map(|()| template)
    }
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        // As in Kubernetes, a key with nothing under it is the same as none.
        deserializer.deserialize_option(self)
    }
}

#[derive(Deserialize)]
struct OrEmpty<T: Default + serde::de::DeserializeOwned>(
    #[serde(deserialize_with = "or_default", bound = "")] T,
);

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pod template")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let template = self.template;
        while let Some(key) = map.next_key::<Text>()? {
            let path = [&self.path[..], &[&key.value]].concat();
            if let Some(list) = List::ALL.into_iter().find(|list| list.path() == path) {
                template.items.extend(
                    map.next_value::<OrEmpty<Vec<_>>>()?.0.into_iter().map(|item| (list, item)),
                );
                continue;
            }
            match path[..] {
                ["metadata", "labels"] => template.set.labels = map.next_value::<OrEmpty<_>>()?.0,
                ["metadata", "annotations"] => {
                    template.set.annotations = map.next_value::<OrEmpty<_>>()?.0
                }
                ["spec", "nodeSelector"] => {
                    template.set.node_selector = map.next_value::<OrEmpty<_>>()?.0
                }
                ["spec", "schedulerName"] => template.set.scheduler_name = map.next_value()?,
                ["spec", "priorityClassName"] => template.priority_class = map.next_value()?,
                ["spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"] => {
                    template.required_nodes = map.next_value()?
                }
                _ if is_applied(&path) => map.next_value_seed(Level { path, template })?,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    if !matches!(path[..], ["apiVersion" | "kind"]) {
                        let field =
                            Located(Spanned::new(path.join("."), key.referenced, key.defined));
                        let siblings = applied().filter(|known| known.starts_with(&self.path));
                        let beside =
                            siblings.filter_map(|known| known.get(self.path.len()).copied());
                        template.not_applied.push((field, syntax::closest(&key.value, beside)));
                    }
                }
            }
        }
        Ok(())
    }
}

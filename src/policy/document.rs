//! `berth.yaml` as it is written.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::template::PodTemplate;
use crate::model::object::or_default;
use crate::model::{Resources, Role};

pub type Text = Spanned<String>;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Reclaim {
    #[default]
    Never,
    Evict,
}

/// Declares sections in which every key is optional and an unknown key is an error.
macro_rules! sections {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$meta])*
            #[serde(deserialize_with = "or_default")]
            pub $field: $type,
        )*}
    )*};
}
pub(super) use sections;

sections! {
    struct Document {
        api_version: Option<Text>,
        kind: Option<Text>,
        topology: TopologySection,
        schedulers: Vec<Text>,
        inject_scheduler: Option<Text>,
        queues: Option<Spanned<QueuesSection>>,
        reservations: ReservationsSection,
        rules: Vec<Spanned<RuleSection>>,
    }

    struct ReservationsSection {
        step: Option<Text>,
        lead_time: Option<Text>,
        claim_time: Option<Text>,
        capacity_grace: Option<Text>,
        reclaim: Reclaim,
        reclaim_time: Option<Text>,
        capacity: Option<Resources>,
        namespaces: Vec<Text>,
        sharing: Option<Spanned<SharingSection>>,
    }

    struct SharingSection {
        peak_percent: Option<u32>,
        average_percent: Option<u32>,
        window: Option<Text>,
    }

    struct QueuesSection {
        file: Option<Text>,
        namespace_labels: Pairs,
        cluster_limit: Option<bool>,
    }

    struct TopologySection {
        rack_label: Option<Text>,
        zone_label: Option<Text>,
    }

    struct RuleSection {
        name: Option<Text>,
        #[serde(rename = "match")]
        scope: MatchSection,
        enforce: bool,
        shared_group: Option<Text>,
        spark: SparkSection,
        set: SetSection,
        pod_template: Option<PodTemplate>,
        steps: Vec<Spanned<StepSection>>,
        whole_application: Option<WholeSection>,
    }

    struct StepSection {
        role: Option<Role>,
        when: Option<Text>,
        set: SetSection,
        resource: Option<Spanned<serde_json::Value>>,
        built_in: Option<BuiltIn>,
        pod_group_template_file: Option<Text>,
    }

    struct WholeSection {
        one_zone: bool,
        capacity_wait: Option<Text>,
        hold_time: Option<Text>,
        sizing_wait: Option<Text>,
    }

    struct SparkSection {
        file: Option<Text>,
        conf: Pairs,
    }

    struct SetSection {
        scheduler_name: Option<Text>,
        labels: Pairs,
        annotations: Pairs,
        node_selector: Pairs,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MatchSection {
    /// A list with every item commented out is null, and must not come to mean every namespace.
    #[serde(deserialize_with = "given")]
    pub namespaces: Option<Spanned<Option<Vec<Text>>>>,
    #[serde(deserialize_with = "or_default")]
    pub namespace_labels: Pairs,
    #[serde(deserialize_with = "or_default")]
    pub labels: Pairs,
    pub role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuiltIn {
    Volcano,
    Coscheduling,
    Yunikorn,
}

fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A map of text to text in file order. Any scalar reads as it is written, and null as empty.
#[derive(Default)]
pub struct Pairs(pub Vec<(Text, Text)>);

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Pairs {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of keys to text")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Text, Spanned<Option<String>>>()? {
            let text = value.value.unwrap_or_default();
            self.0.push((key, Spanned::new(text, value.referenced, value.defined)));
        }
        Ok(self)
    }
}

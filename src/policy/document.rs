//! `berth.yaml` as it is written. The comments on its fields go into its JSON Schema.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::model::{List, Resources, Role};
use crate::reservation::Reclaim;

/// For editors.
pub fn schema() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>()
}

/// A value with its place in the file, which the schema sees through.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Located<T>(pub Spanned<T>);

pub type Text = Located<String>;

/// `Audit` reports what `Evict` would do, and changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum PreemptionMode {
    #[default]
    Never,
    Audit,
    Evict,
}

/// Declares sections in which every key is optional and an unknown key is an error. A null reads as
/// no value here, and [`super::empty`] then reports it by name.
macro_rules! sections {
    ($($(#[$outer:meta])* struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, serde::Deserialize)]
        $(#[$outer])*
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$meta])*
            #[serde(deserialize_with = "crate::model::or_default")]
            pub $field: $type,
        )*}
    )*};
}
pub(super) use sections;

sections! {
    #[derive(JsonSchema)]
    #[schemars(title = "berth.yaml")]
    struct Document {
        /// berth.dev/v1alpha1
        api_version: Option<Text>,
        /// Policy
        kind: Option<Text>,
        /// The node labels that name racks and zones.
        topology: TopologySection,
        /// Stock kube-schedulers besides default-scheduler.
        schedulers: Vec<Text>,
        /// A stock kube-scheduler for the pods that berth gates or places.
        inject_scheduler: Option<Text>,
        /// Turns queues on.
        queues: Option<Located<QueuesSection>>,
        /// How Reservations are planned and kept.
        reservations: ReservationsSection,
        /// All that match apply, and the later wins.
        rules: Vec<Located<RuleSection>>,
    }

    #[derive(JsonSchema)]
    struct ReservationsSection {
        /// The grid on which things start, such as 1m.
        step: Option<Text>,
        /// How long before its start room is kept for a booking.
        lead_time: Option<Text>,
        /// How long room is kept for pods that have not come.
        claim_time: Option<Text>,
        /// How long capacity may be short before bookings are planned again.
        capacity_grace: Option<Text>,
        /// Whether pods are evicted to make booked room.
        reclaim: Reclaim,
        /// How long before its start a booking evicts.
        reclaim_time: Option<Text>,
        /// How long before its start a booking keeps out the pods that it could not evict.
        guard_time: Option<Text>,
        /// What there is to book, in place of the nodes.
        #[schemars(with = "Option<Pairs>")]
        capacity: Option<Resources>,
        /// Without queues, those that may book.
        namespaces: Vec<Text>,
        /// Limits on each owner.
        sharing: Option<Located<SharingSection>>,
    }

    #[derive(JsonSchema)]
    struct SharingSection {
        /// Of the capacity, at any moment.
        peak_percent: Option<u32>,
        /// Of the capacity, over the window.
        average_percent: Option<u32>,
        /// A time, such as 24h.
        window: Option<Text>,
    }

    #[derive(JsonSchema)]
    struct QueuesSection {
        /// YuniKorn's queues.yaml, relative to this file.
        file: Option<Text>,
        /// Queue only the namespaces with these labels.
        namespace_labels: Pairs,
        /// Whether a pod with no node stays at the gate if it could take room that another queue is guaranteed.
        cluster_limit: Option<bool>,
        /// Whether pods are evicted to give a queue its guarantee.
        preemption: PreemptionMode,
        /// How long a pod runs before it may be preempted.
        min_run_time: Option<Text>,
        /// No preemption starts while the last minute has seen this many evictions.
        evictions_per_minute: Option<NonZeroU32>,
    }

    #[derive(JsonSchema)]
    #[allow(clippy::struct_field_names, reason = "users write these names")]
    struct TopologySection {
        /// By default berth.dev/rack.
        rack_label: Option<Text>,
        /// By default topology.kubernetes.io/zone.
        zone_label: Option<Text>,
        /// One that differs on every node, for avoid-nodes. By default kubernetes.io/hostname.
        node_label: Option<Text>,
    }

    #[derive(JsonSchema)]
    struct RuleSection {
        /// Required, and recorded on the pods that the rule changes.
        name: Option<Text>,
        /// Every part that is given must match.
        #[serde(rename = "match")]
        scope: MatchSection,
        /// Override the pod's own values.
        enforce: bool,
        /// One spread group for these pods, in every namespace.
        shared_group: Option<Text>,
        /// Spark conf for drivers and executors.
        spark: SparkSection,
        /// Values for any pod.
        set: SetSection,
        /// A pod template for any pod.
        #[schemars(with = "Option<Map<String, Value>>")]
        pod_template: Option<PodTemplate>,
        /// Feature steps, run in order.
        steps: Vec<Located<StepSection>>,
        /// Admit a driver only with room for its executors.
        whole_application: Option<WholeSection>,
    }

    #[derive(JsonSchema)]
    struct StepSection {
        /// Only Spark pods of this role.
        role: Option<Role>,
        /// An expression that must hold.
        when: Option<Text>,
        /// Values, each a template.
        set: SetSection,
        /// An object to create for the driver.
        #[schemars(with = "Option<Map<String, Value>>")]
        resource: Option<Located<Value>>,
        /// A step that berth ships.
        built_in: Option<BuiltIn>,
        /// For the volcano step.
        pod_group_template_file: Option<Text>,
    }

    #[derive(JsonSchema)]
    struct WholeSection {
        /// Keep each application in one zone.
        one_zone: bool,
        /// How long to wait for room before ordering nodes.
        capacity_wait: Option<Text>,
        /// How long an order for nodes lasts without a new one.
        capacity_timeout: Option<Text>,
        /// How long room is kept for executors.
        hold_time: Option<Text>,
        /// How long to wait for the driver's ConfigMap.
        sizing_wait: Option<Text>,
    }

    #[derive(JsonSchema)]
    struct SparkSection {
        /// A spark-defaults.conf, relative to this file.
        file: Option<Text>,
        /// Keys that override the file.
        conf: Pairs,
    }

    #[derive(JsonSchema)]
    struct SetSection {
        /// The pod's scheduler.
        scheduler_name: Option<Text>,
        /// Labels to add.
        labels: Pairs,
        /// Annotations to add.
        annotations: Pairs,
        /// Node labels to require.
        node_selector: Pairs,
    }

    #[derive(JsonSchema)]
    struct MatchSection {
        /// Only these namespaces.
        namespaces: Option<Located<Vec<Text>>>,
        /// Only namespaces with these labels.
        namespace_labels: Pairs,
        /// Only pods with these labels.
        labels: Pairs,
        /// Only Spark pods of this role.
        role: Option<Role>,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BuiltIn {
    Volcano,
    Coscheduling,
    Yunikorn,
}

#[derive(Default)]
pub struct PodTemplate {
    pub set: SetSection,
    pub priority_class: Option<Text>,
    pub required_nodes: Option<Spanned<Value>>,
    pub items: Vec<(List, Spanned<Value>)>,
    /// The path of each field that berth does not apply, and the known field that it may misspell.
    pub not_applied: Vec<(Text, Option<&'static str>)>,
}

impl<T> std::ops::Deref for Located<T> {
    type Target = Spanned<T>;

    fn deref(&self) -> &Spanned<T> {
        &self.0
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl JsonSchema for Pairs {
    fn schema_name() -> Cow<'static, str> {
        "Pairs".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        })
    }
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
            self.0.push((key, Located(Spanned::new(text, value.referenced, value.defined))));
        }
        Ok(self)
    }
}

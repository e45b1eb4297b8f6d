//! The `Reservation` resource. Users store it, so its fields and their meaning must stay.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MAX_BATCHES, MAX_STAGES};
use crate::model::object::Metadata;
use crate::model::options::MAX_PODS;
use crate::model::{Constraints, Resources};

pub const API_VERSION: &str = "berth.dev/v1alpha1";
pub const KIND: &str = "Reservation";

/// Spec and status are read later, so that one malformed object cannot fail a list.
#[derive(Clone, Debug, Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// Book inside this queue's maximum, and not the cluster's capacity alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// Nothing starts before this.
    pub arrival: Timestamp,
    /// Everything ends by this.
    pub deadline: Timestamp,
    #[serde(default)]
    pub interpreter: Interpreter,
    #[serde(default)]
    pub planner: Planner,
    #[serde(default)]
    pub direction: Direction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    #[schemars(length(min = 1, max = MAX_STAGES))]
    pub stages: Vec<Stage>,
}

/// All stages in any order; the first that fits; all in order; or in order with no gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Interpreter {
    #[default]
    All,
    Any,
    Order,
    OrderNoGap,
}

/// Aligned levels the load, and falls back to Greedy, which packs against one edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Planner {
    #[default]
    Aligned,
    Greedy,
}

/// Whether to lean towards the arrival or the deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    #[default]
    Early,
    Late,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.every) != has(self.cron)", "message": "give one of every and cron"}]))]
pub struct Repeat {
    /// A period that divides 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// Five fields. A window as long as from arrival to deadline opens at each time from arrival on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// For cron; UTC by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stage {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// How many containers.
    #[schemars(range(min = 1, max = MAX_PODS))]
    pub count: u32,
    /// How many start together; 1 by default. It must divide count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_PODS))]
    pub gang: Option<u32>,
    /// How long each container runs, such as 30m.
    pub duration: String,
    /// Of one container.
    #[schemars(schema_with = "quantities")]
    pub resources: Resources,
    /// Its room is found on the nodes that have these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// As a pod's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Toleration {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<TolerationOperator>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    effect: Option<TaintEffect>,
    /// It has no effect here, and is taken so that a pod's list can be copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[allow(clippy::struct_field_names, reason = "the name is that of Kubernetes")]
    toleration_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum TolerationOperator {
    Exists,
    Equal,
    Gt,
    Lt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Stage {
    /// `None` if it says nothing of its nodes.
    pub fn constraints(&self) -> Option<Constraints> {
        let constraints = Constraints {
            node_selector: self
                .node_selector
                .iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            tolerations: Vec::deserialize(serde_json::json!(self.tolerations)).ok()?,
            ..Constraints::default()
        };
        (constraints != Constraints::default()).then_some(constraints)
    }
}

fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "maxProperties": 32, "additionalProperties": {
        "x-kubernetes-int-or-string": true,
        "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
    }})
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Phase {
    Accepted,
    Active,
    Finished,
    Rejected,
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<Timestamp>,
    /// Of the first occurrence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BATCHES))]
    pub allocations: Vec<Allocation>,
    /// What the allocations were made for. After a refused update, spec differs from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked: Option<Booked>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub stage: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Booked {
    pub user: String,
    pub spec: Spec,
    /// For cron: windows that open up to this time are booked, except those skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Timestamp,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Keeps the condition's time while its status stays.
    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: String, now: Timestamp) {
        let status = if holds { "True" } else { "False" }.to_owned();
        let unchanged = self.condition(kind).filter(|old| old.status == status);
        let last_transition_time =
            unchanged.map_or(super::timestamp(now.as_second()), |old| old.last_transition_time);
        let (kind, reason) = (kind.into(), reason.into());
        let new = Condition { kind, status, reason, message, last_transition_time };
        let all = self.conditions.drain(..).chain([new]);
        let mut by_kind = BTreeMap::new();
        by_kind.extend(all.map(|condition| (condition.kind.clone(), condition)));
        self.conditions = by_kind.into_values().collect();
    }
}

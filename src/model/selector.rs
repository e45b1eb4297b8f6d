//! Labels, node selector terms, taints and tolerations, matched as the scheduler matches them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::or_default;

/// Labels, annotations or a node selector.
pub type Labels = BTreeMap<SmolStr, SmolStr>;

/// A key and its value.
pub type Label = (SmolStr, SmolStr);

/// A node's labels, sorted by key. Nodes have most in common, so the cache keeps one copy of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeLabels(Box<[Arc<Label>]>);

impl NodeLabels {
    pub fn get(&self, key: &str) -> Option<&SmolStr> {
        Some(&self.0.get(self.0.binary_search_by(|label| label.0.as_str().cmp(key)).ok()?)?.1)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Arc<Label>> {
        self.0.iter_mut()
    }
}

impl From<Labels> for NodeLabels {
    fn from(labels: Labels) -> Self {
        Self(labels.into_iter().map(Arc::new).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// Kept as written, for the API server to judge. It matches nothing here.
    #[serde(untagged)]
    Other(SmolStr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    pub key: SmolStr,
    pub operator: Operator,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<SmolStr>,
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

impl Requirement {
    /// The one field of a node that a term can match.
    pub const NODE_NAME: &str = "metadata.name";

    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = SmolStr>) -> Self {
        let values = values.into_iter().collect();
        Self { key: key.into(), operator, values, unknown: serde_json::Map::new() }
    }

    /// A `matchFields` entry, which takes exactly one name.
    pub fn node_name(operator: Operator, name: &str) -> Self {
        Self::new(Self::NODE_NAME, operator, [name.into()])
    }

    pub(super) fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|v| v == value));
        let order = || {
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(value?.parse::<i64>().ok()?.cmp(&bound))
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(std::cmp::Ordering::is_gt),
            Operator::Lt => order().is_some_and(std::cmp::Ordering::is_lt),
            Operator::Other(_) => false,
        }
    }
}

/// One node selector term. It keeps fields we do not know, because admission copies terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

impl NodeSelectorTerm {
    /// Whether the other term has every requirement of this one.
    pub fn is_part_of(&self, other: &Self) -> bool {
        self.match_expressions.iter().all(|one| other.match_expressions.contains(one))
            && self.match_fields.iter().all(|one| other.match_fields.contains(one))
    }

    pub fn of_labels(match_expressions: Vec<Requirement>) -> Self {
        Self { match_expressions, ..Self::default() }
    }

    /// An empty term matches no node.
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.match_expressions.iter().chain(&self.match_fields)
    }

    /// Whether it wants one key to be in two sets that have nothing in common.
    pub fn is_contradictory(&self) -> bool {
        let sets = || self.requirements().filter(|r| r.operator == Operator::In);
        sets().any(|one| {
            sets().any(|other| {
                one.key == other.key && !one.values.iter().any(|value| other.values.contains(value))
            })
        })
    }

    pub fn matches(&self, name: &str, labels: &NodeLabels) -> bool {
        !self.is_empty()
            && self.match_fields.iter().all(|field| field.accepts(Some(name)))
            && (self.match_expressions.iter())
                .all(|label| label.accepts(labels.get(&label.key).map(SmolStr::as_str)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PreferredSchedulingTerm {
    pub weight: i32,
    pub preference: NodeSelectorTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    key: SmolStr,
    value: SmolStr,
    effect: SmolStr,
}

impl Taint {
    /// Whether Kubernetes put it on a node that is cordoned, not ready or under pressure.
    pub fn is_outage(&self) -> bool {
        self.key.starts_with("node.kubernetes.io/") && !self.is_soft()
    }

    /// What `spec.unschedulable` means to the scheduler.
    pub fn cordon() -> Self {
        let key = "node.kubernetes.io/unschedulable".into();
        Self { key, value: SmolStr::default(), effect: "NoSchedule".into() }
    }

    pub fn is_soft(&self) -> bool {
        self.effect == "PreferNoSchedule"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    #[serde(deserialize_with = "or_default")]
    key: SmolStr,
    #[serde(deserialize_with = "or_default")]
    operator: SmolStr,
    #[serde(deserialize_with = "or_default")]
    value: SmolStr,
    #[serde(deserialize_with = "or_default")]
    effect: SmolStr,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let order = || Some(taint.value.parse::<i64>().ok()?.cmp(&self.value.parse().ok()?));
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                "Gt" => order().is_some_and(std::cmp::Ordering::is_gt),
                "Lt" => order().is_some_and(std::cmp::Ordering::is_lt),
                _ => false,
            }
    }
}

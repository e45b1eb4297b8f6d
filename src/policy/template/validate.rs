//! What the API server would refuse in a template, found as the policy loads and not on every pod.

use serde::Deserialize;
use serde_json::Value;

use crate::model::syntax::{self, Malformed, Quoted};
use crate::model::{Labels, List, NodeSelectorTerm, Operator, Requirement};

/// What is wrong with a toleration, an affinity term or a topology spread constraint.
#[derive(Debug, thiserror::Error)]
pub enum BadItem {
    #[error("{0}")]
    Rule(&'static str),
    #[error("unknown field {}; expected one of {known}", Quoted(field))]
    UnknownField { field: String, known: String },
    #[error("{0} must be text; put quotes round it")]
    NotText(&'static str),
    #[error(transparent)]
    Key(Malformed),
    #[error("topologyKey: {0}")]
    TopologyKey(Malformed),
    #[error(transparent)]
    Term(serde_json::Error),
    #[error("labelSelector: {0}")]
    Selector(serde_json::Error),
}

fn ensure(holds: bool, rule: &'static str) -> Result<(), BadItem> {
    if holds { Ok(()) } else { Err(BadItem::Rule(rule)) }
}

fn known_fields(item: &Value, known: &[&str]) -> Result<(), BadItem> {
    let fields = item.as_object().ok_or(BadItem::Rule("expected a map"))?;
    match fields.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(BadItem::UnknownField { field: key.clone(), known: known.join(", ") }),
        None => Ok(()),
    }
}

fn text<'a>(item: &'a Value, key: &'static str) -> Result<&'a str, BadItem> {
    match &item[key] {
        Value::Null => Ok(""),
        value => value.as_str().ok_or(BadItem::NotText(key)),
    }
}

fn requirements(list: &[Requirement]) -> Result<(), BadItem> {
    list.iter().try_for_each(|requirement| {
        syntax::label_key(&requirement.key).map_err(BadItem::Key)?;
        match (&requirement.operator, requirement.values.len()) {
            (Operator::In | Operator::NotIn, 1..)
            | (Operator::Exists | Operator::DoesNotExist, 0)
            | (Operator::Gt | Operator::Lt, 1) => Ok(()),
            _ => Err(BadItem::Rule(
                "In and NotIn take values, Gt and Lt one value, and Exists and DoesNotExist none",
            )),
        }
    })
}

fn node_term(term: &Value) -> Result<(), BadItem> {
    known_fields(term, &["matchExpressions", "matchFields"])?;
    let term = NodeSelectorTerm::deserialize(term).map_err(BadItem::Term)?;
    requirements(&term.match_expressions).and(requirements(&term.match_fields))
}

fn topology_and_selector(item: &Value) -> Result<(), BadItem> {
    syntax::label_key(text(item, "topologyKey")?).map_err(BadItem::TopologyKey)?;
    let selector = &item["labelSelector"];
    if selector.is_null() {
        return Ok(());
    }
    known_fields(selector, &["matchLabels", "matchExpressions"])?;
    Option::<Labels>::deserialize(&selector["matchLabels"]).map_err(BadItem::Selector)?;
    let expressions = Option::<Vec<Requirement>>::deserialize(&selector["matchExpressions"]);
    requirements(&expressions.map_err(BadItem::Selector)?.unwrap_or_default())
}

fn pod_term(term: &Value) -> Result<(), BadItem> {
    known_fields(
        term,
        &[
            "labelSelector",
            "topologyKey",
            "namespaces",
            "namespaceSelector",
            "matchLabelKeys",
            "mismatchLabelKeys",
        ],
    )?;
    topology_and_selector(term)
}

fn toleration(item: &Value) -> Result<(), BadItem> {
    known_fields(item, &["key", "operator", "value", "effect", "tolerationSeconds"])?;
    let (key, value, effect) = (text(item, "key")?, text(item, "value")?, text(item, "effect")?);
    ensure(
        matches!(effect, "" | "NoSchedule" | "PreferNoSchedule" | "NoExecute"),
        "effect must be NoSchedule, PreferNoSchedule or NoExecute",
    )?;
    ensure(
        item.get("key") != Some(&Value::Null),
        "`key` has no value; to tolerate every taint, remove it",
    )?;
    let seconds = &item["tolerationSeconds"];
    ensure(
        seconds.is_null() || seconds.is_i64() && effect == "NoExecute",
        "tolerationSeconds is a number, and needs the effect NoExecute",
    )?;
    ensure(
        (key.is_empty() || syntax::label_key(key).is_ok()) && syntax::label_value(value).is_ok(),
        "key and value must be valid as a label's",
    )?;
    match text(item, "operator")? {
        "Exists" => ensure(value.is_empty(), "Exists takes no value"),
        "" | "Equal" => ensure(!key.is_empty(), "without a key, the operator must be Exists"),
        _ => Err(BadItem::Rule("operator must be Equal or Exists")),
    }
}

fn spread_constraint(item: &Value) -> Result<(), BadItem> {
    let fields = [
        "maxSkew",
        "topologyKey",
        "whenUnsatisfiable",
        "labelSelector",
        "minDomains",
        "matchLabelKeys",
        "nodeAffinityPolicy",
        "nodeTaintsPolicy",
    ];
    known_fields(item, &fields)?;
    ensure(item["maxSkew"].as_i64() >= Some(1), "maxSkew must be 1 or more")?;
    let when = text(item, "whenUnsatisfiable")?;
    ensure(
        matches!(when, "DoNotSchedule" | "ScheduleAnyway"),
        "whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway",
    )?;
    ensure(
        item["minDomains"].is_null() || when == "DoNotSchedule",
        "minDomains needs DoNotSchedule",
    )?;
    topology_and_selector(item)
}

pub fn check_terms(terms: &Value) -> Result<(), BadItem> {
    let terms = terms.as_array().filter(|terms| !terms.is_empty());
    terms.ok_or(BadItem::Rule("expected a list of terms"))?.iter().try_for_each(node_term)
}

pub fn check_item(list: List, item: &Value) -> Result<(), BadItem> {
    let weighted = |inner: &str| {
        known_fields(item, &["weight", inner])?;
        ensure(
            item["weight"].as_i64().is_some_and(|weight| (1..=100).contains(&weight)),
            "weight must be from 1 to 100",
        )
    };
    match list {
        List::Tolerations => toleration(item),
        List::SpreadConstraints => spread_constraint(item),
        List::PreferredNodes => {
            weighted("preference").and_then(|()| node_term(&item["preference"]))
        }
        List::RequiredPods | List::RequiredApart => pod_term(item),
        List::PreferredPods | List::PreferredApart => {
            weighted("podAffinityTerm").and_then(|()| pod_term(&item["podAffinityTerm"]))
        }
    }
}

//! What we keep of a namespace: its labels, and YuniKorn's annotations.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde_json::Value;
use smol_str::SmolStr;

use super::object::NamespaceObject;
use super::syntax::{self, Quoted, UnknownResource};
use super::{Labels, Namespace, Quantity, ResourceLimits, keys};

const QUOTA: &str = "yunikorn.apache.org/namespace.quota";
const GUARANTEED: &str = "yunikorn.apache.org/namespace.guaranteed";
const MAX_APPS: &str = "yunikorn.apache.org/namespace.maxApps";
/// YuniKorn's older keys, which count only without [`QUOTA`].
const MAX_CPU: &str = "yunikorn.apache.org/namespace.max.cpu";
const MAX_MEMORY: &str = "yunikorn.apache.org/namespace.max.memory";
const MAX_PREFIX: &str = "yunikorn.apache.org/namespace.max.";
const PARENT_QUEUE: &str = "yunikorn.apache.org/parentqueue";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceFacts {
    pub name: Namespace,
    pub labels: Labels,
    pub parent_queue: Option<SmolStr>,
    pub quota: Quota,
    /// The annotations that were meant to set that quota, and cannot be read.
    pub faults: Vec<BadQuota>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub max: ResourceLimits,
    pub guaranteed: ResourceLimits,
    pub max_applications: Option<NonZeroU64>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the namespace's annotation {key} cannot be read: {problem}")]
pub struct BadQuota {
    key: SmolStr,
    problem: Problem,
    /// False for a guarantee, which is safe to ignore: that lets no more pods run.
    is_limit: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("did you mean {0}?")]
    MisspeltKey(&'static str),
    #[error("give a whole number of 1 or more")]
    Count,
    #[error(r#"give a JSON map, such as {{"cpu": "4", "memory": "8Gi"}}"#)]
    Json,
    #[error(transparent)]
    Resource(#[from] UnknownResource),
    #[error("{} is not a quantity such as 4, 500m or 8Gi", Quoted(.0))]
    Quantity(String),
    #[error(
        "to YuniKorn, no amount above zero is no limit at all; give one, or remove the annotation"
    )]
    NoLimit,
}

impl Quota {
    pub fn overridden_by(&self, other: &Self) -> Self {
        let latest = |ours: &ResourceLimits, theirs: &ResourceLimits| {
            if theirs.is_empty() { ours } else { theirs }.clone()
        };
        Self {
            max: latest(&self.max, &other.max),
            guaranteed: latest(&self.guaranteed, &other.guaranteed),
            max_applications: other.max_applications.or(self.max_applications),
        }
    }
}

impl NamespaceFacts {
    /// Whether the shipped webhooks take all its pods, and fail closed.
    pub fn is_enforced(&self) -> bool {
        self.labels.get(keys::ENFORCE).is_some_and(|value| value == "true")
    }

    /// A namespace of which nothing but the name is known.
    pub fn named(name: &Namespace) -> Self {
        let labels = [(keys::NAMESPACE_NAME.into(), (**name).into())].into();
        Self { name: name.clone(), labels, ..Self::default() }
    }

    pub fn unreadable_limit(&self) -> Option<&BadQuota> {
        self.faults.iter().find(|fault| fault.is_limit)
    }

    fn take(&mut self, key: &str, value: &str, annotations: &Labels) -> Result<(), Problem> {
        let quota = &mut self.quota;
        match key {
            PARENT_QUEUE => self.parent_queue = Some(value.into()),
            GUARANTEED => quota.guaranteed = limits(value)?.unless_all_zero(),
            MAX_APPS => {
                quota.max_applications = Some(value.trim().parse().or(Err(Problem::Count))?)
            }
            QUOTA => quota.max = limiting(limits(value)?)?,
            MAX_CPU | MAX_MEMORY if annotations.contains_key(QUOTA) => {}
            MAX_CPU | MAX_MEMORY => {
                let one = limit(key.trim_start_matches(MAX_PREFIX), value)?;
                quota.max = quota.max.least_with(&limiting(ResourceLimits::from_iter([one]))?);
            }
            _ => return likely_meant(key).map_or(Ok(()), |known| Err(Problem::MisspeltKey(known))),
        }
        Ok(())
    }
}

fn likely_meant(key: &str) -> Option<&'static str> {
    let known = [QUOTA, GUARANTEED, MAX_APPS, MAX_CPU, MAX_MEMORY, PARENT_QUEUE];
    let own = key.strip_prefix("yunikorn.apache.org/").unwrap_or_default().to_lowercase();
    let hints = [
        ("guarantee", GUARANTEED),
        ("maxapp", MAX_APPS),
        ("max", QUOTA),
        ("quota", QUOTA),
        ("limit", QUOTA),
    ];
    syntax::closest(key, known)
        .or_else(|| hints.into_iter().find_map(|(word, key)| own.contains(word).then_some(key)))
}

fn limit(name: &str, amount: &str) -> Result<(SmolStr, Quantity), Problem> {
    let name = if name == "vcore" { "cpu" } else { name };
    syntax::resource_name(name, "cpu")?;
    match amount.parse() {
        Ok(parsed) if !amount.trim().starts_with('-') => Ok((name.into(), parsed)),
        _ => Err(Problem::Quantity(amount.into())),
    }
}

fn limits(json: &str) -> Result<ResourceLimits, Problem> {
    let map: BTreeMap<String, Value> = serde_json::from_str(json).or(Err(Problem::Json))?;
    let one = |(name, amount): (&String, &Value)| {
        limit(name, &amount.as_str().map_or_else(|| amount.to_string(), Into::into))
    };
    map.iter().map(one).collect()
}

fn limiting(max: ResourceLimits) -> Result<ResourceLimits, Problem> {
    if max.is_empty() || max.is_all_zero() { Err(Problem::NoLimit) } else { Ok(max) }
}

impl From<NamespaceObject> for NamespaceFacts {
    fn from(NamespaceObject { metadata }: NamespaceObject) -> Self {
        let mut facts = Self {
            name: metadata.name.as_str().into(),
            labels: metadata.labels,
            ..Self::default()
        };
        for (key, value) in &metadata.annotations {
            if let Err(problem) = facts.take(key, value, &metadata.annotations) {
                let is_limit = likely_meant(key) != Some(GUARANTEED);
                facts.faults.push(BadQuota { key: key.clone(), problem, is_limit });
            }
        }
        facts
    }
}

//! A valid `queues.yaml`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Acl, Filter};
use crate::model::{QueuePath, Quota, ResourceLimits};

/// In a limit: each user that the queue does not list, or one pool for all groups that it does not.
pub const WILDCARD: &str = "*";

#[derive(Debug, Default)]
pub struct Config {
    pub queues: BTreeMap<QueuePath, Arc<Settings>>,
    pub rules: Vec<Rule>,
    /// The partition has `preemption.enabled: false`.
    pub forbids_preemption: bool,
    pub lines: Lines,
}

/// Where things are written, for a report to point at.
#[derive(Debug, Default)]
pub struct Lines {
    pub file: SmolStr,
    pub of_queues: BTreeMap<QueuePath, u64>,
    /// Each placement rule's, in order.
    pub of_rules: Vec<u64>,
    pub of_partition: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub is_parent: bool,
    pub submit: Acl,
    pub admin: Acl,
    pub quota: Quota,
    pub order: Order,
    pub preemption: PreemptionKeys,
    /// In file order, which decides the group that an application is charged to.
    pub limits: Vec<Limit>,
    /// For dynamic leaves below: this queue's own, or else its nearest ancestor's.
    pub template: Option<Arc<Template>>,
}

#[derive(Debug, Default)]
pub struct Template {
    pub quota: Quota,
    pub order: Order,
    pub preemption: PreemptionKeys,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// Applications go by share and not by age.
    pub fair: bool,
    /// Priority only breaks ties.
    pub priority_second: bool,
    /// The priorities inside the queue do not show outside it.
    pub fence: bool,
    pub offset: i32,
}

/// What a queue sets itself. The tree looks further up for the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct PreemptionKeys {
    pub policy: Option<PreemptionPolicy>,
    pub delay: Option<SignedDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionPolicy {
    Default,
    /// Pods below it preempt only pods below it.
    Fence,
    /// Its pods are never victims.
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub users: Vec<SmolStr>,
    pub groups: Vec<SmolStr>,
    pub allowance: Allowance,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Allowance {
    #[serde(skip_serializing_if = "ResourceLimits::is_empty")]
    pub resources: ResourceLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applications: Option<NonZeroU64>,
}

#[derive(Debug)]
pub struct Rule {
    pub source: Source,
    pub create: bool,
    pub parent: Option<Box<Rule>>,
    pub filter: Filter,
}

#[derive(Debug)]
pub enum Source {
    Provided,
    User,
    Tag(SmolStr),
    /// In lower case.
    Fixed(SmolStr),
}

impl Config {
    pub fn has_leaf(&self, queue: &QueuePath) -> bool {
        self.queues.get(queue).is_some_and(|settings| !settings.is_parent)
    }

    /// The tags that rules read.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(Rule::sources).filter_map(|source| match source {
            Source::Tag(key) => Some(key.as_str()),
            _ => None,
        })
    }
}

impl Rule {
    pub fn title(&self, position: usize) -> String {
        format!("rule {} ({})", position + 1, self.source.name())
    }

    /// Its own, and those of its parents.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        std::iter::successors(Some(self), |rule| rule.parent.as_deref()).map(|rule| &rule.source)
    }
}

impl Settings {
    pub(super) fn user_allowance(&self, user: &str) -> Option<&Allowance> {
        let listing = |name: &str| {
            self.limits.iter().find(|limit| limit.users.iter().any(|listed| listed == name))
        };
        listing(user).or_else(|| listing(WILDCARD)).map(|limit| &limit.allowance)
    }

    pub(super) fn group_allowance(&self, group: &str) -> Option<&Allowance> {
        let listing =
            self.limits.iter().find(|limit| limit.groups.iter().any(|listed| listed == group));
        listing.map(|limit| &limit.allowance)
    }
}

impl Source {
    pub fn is_of_namespace(&self) -> bool {
        matches!(self, Self::Tag(key) if key == "namespace" || key == "namespace.parentqueue")
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Provided => "provided",
            Self::User => "user",
            Self::Tag(_) => "tag",
            Self::Fixed(_) => "fixed",
        }
    }
}

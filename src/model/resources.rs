//! Amounts of named resources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use smol_str::SmolStr;

use super::Quantity;
use super::quantity::BadQuantity;
use super::syntax::{self, Quoted};

/// Resources as an object lists them, where a zero differs from no entry.
pub type ResourceList = BTreeMap<SmolStr, Quantity>;

/// Amounts of resources, in which one that is absent is zero. The three that every pod has are
/// fields, so that they need no allocation or search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "ResourceList")]
pub struct Resources {
    pub cpu: Quantity,
    pub memory: Quantity,
    pub pods: Quantity,
    /// Sorted by name and free of zeros, so that equal amounts compare equal.
    other: Vec<(SmolStr, Quantity)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum BadPair {
    #[error("{} is not a pair such as cpu=2 or memory=4Gi", Quoted(.0))]
    NoPair(String),
    #[error(transparent)]
    Amount(#[from] BadQuantity),
}

/// For people: "8 cpu, 16Gi memory".
fn in_words<'a>(amounts: impl Iterator<Item = (&'a str, Quantity)>) -> Option<String> {
    let parts: Vec<_> =
        amounts.map(|(name, amount)| format!("{} {name}", amount.rounded())).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

impl Resources {
    pub fn get(&self, name: &str) -> Quantity {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.find(name).map_or(Quantity::ZERO, |at| self.other[at].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        match name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "pods" => self.pods = amount,
            _ => match (self.find(name), amount == Quantity::ZERO) {
                (Ok(at), false) => self.other[at].1 = amount,
                (Ok(at), true) => {
                    self.other.remove(at);
                }
                (Err(at), false) => self.other.insert(at, (name.into(), amount)),
                (Err(_), true) => {}
            },
        }
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.other.binary_search_by(|(known, _)| known.as_str().cmp(name))
    }

    /// The resources that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        [("cpu", self.cpu), ("memory", self.memory), ("pods", self.pods)]
            .into_iter()
            .filter(|(_, amount)| *amount != Quantity::ZERO)
            .chain(self.other.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    /// The extended resources, such as GPUs.
    pub fn extended(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.other
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount))
            .filter(|(name, _)| name.contains('/'))
    }

    /// The largest part of any resource of `whole` that this is, in millionths.
    pub fn dominant_share(&self, whole: &Self) -> u64 {
        let shares = self.iter().filter_map(|(name, amount)| amount.millionths_of(whole.get(name)));
        shares.max().map_or(0, |share| share.max(0).try_into().unwrap_or(u64::MAX))
    }

    fn combine(&mut self, other: &Self, with: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.set(name, with(self.get(name), amount));
        }
    }

    /// The first resource of which `there` has less than this.
    pub fn short_of(&self, there: &Self) -> Option<&str> {
        self.iter().find(|(name, amount)| *amount > there.get(name)).map(|(name, _)| name)
    }

    /// How many times `each` fits in this.
    pub fn holds(&self, each: &Self) -> u32 {
        each.iter().map(|(name, amount)| self.get(name).holds(amount)).min().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours + theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours - theirs);
    }

    /// How much more of each resource this has than `other`.
    pub fn beyond(&self, other: &Self) -> Self {
        let mut excess = self.clone();
        excess.raise_to(other);
        excess.subtract(other);
        excess
    }

    /// How much of this request `there` cannot supply. Unlike [`Resources::beyond`], it leaves out
    /// a resource that is negative in `there` but not requested.
    pub fn lacking_in(&self, there: &Self) -> Self {
        let mut lacking = Self::default();
        for (name, amount) in self.iter() {
            lacking.set(name, (amount - there.get(name)).max(Quantity::ZERO));
        }
        lacking
    }

    pub fn times(&self, count: u32) -> Self {
        let mut product = Self::default();
        self.iter().for_each(|(name, amount)| product.set(name, amount.times(count)));
        product
    }

    /// Reads `cpu=2,memory=4Gi`.
    pub fn from_pairs(text: &str) -> Result<Self, BadPair> {
        let pair = |pair: &str| {
            let split = pair.split_once('=');
            let Some((name, amount)) =
                split.filter(|(name, _)| syntax::label_key(name.trim()).is_ok())
            else {
                return Err(BadPair::NoPair(pair.into()));
            };
            Ok((name.trim().into(), amount.parse()?))
        };
        text.split(',').map(pair).collect::<Result<ResourceList, _>>().map(Self::from)
    }

    /// For people, without the count of pods.
    pub fn in_words(&self) -> String {
        in_words(self.iter().filter(|(name, _)| *name != "pods"))
            .unwrap_or_else(|| "no requests".into())
    }

    /// Makes each resource at least what `other` has.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, Quantity::max);
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, amount.to_string())))
    }
}

impl From<ResourceList> for Resources {
    fn from(list: ResourceList) -> Self {
        let mut resources = Self::default();
        for (name, amount) in list {
            resources.set(&name, amount);
        }
        resources
    }
}

/// Bounds on resources. One that is not named has no bound, and a zero forbids it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimits(ResourceList);

impl ResourceLimits {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.0.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn in_words(&self) -> String {
        in_words(self.iter()).unwrap_or_else(|| "none".into())
    }

    pub fn is_all_zero(&self) -> bool {
        !self.is_empty() && self.0.values().all(|amount| *amount == Quantity::ZERO)
    }

    pub fn unless_all_zero(self) -> Self {
        if self.is_all_zero() { Self::default() } else { self }
    }

    fn merged(&self, other: &Self, with: impl Fn(Quantity, Quantity) -> Quantity) -> Self {
        let mut merged = self.0.clone();
        for (name, theirs) in &other.0 {
            merged
                .entry(name.clone())
                .and_modify(|ours| *ours = with(*ours, *theirs))
                .or_insert(*theirs);
        }
        Self(merged)
    }

    pub fn least_with(&self, other: &Self) -> Self {
        self.merged(other, Quantity::min)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.merged(other, |ours, theirs| ours + theirs)
    }
}

impl FromIterator<(SmolStr, Quantity)> for ResourceLimits {
    fn from_iter<I: IntoIterator<Item = (SmolStr, Quantity)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

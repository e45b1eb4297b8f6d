//! The forms that an annotation's value can take, and what can be wrong with one.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use jiff::SignedDuration;
use smol_str::SmolStr;

use crate::model::resources::BadPair;
use crate::model::syntax::{self, Check, Invalid, Malformed, Quoted};

/// The most names in one list: every node of the largest cluster that Kubernetes supports.
pub const MAX_NAMES: usize = 5000;
/// Every pod of the largest cluster.
pub const MAX_PODS: u32 = 150_000;
/// The most levels above the node in `spread-by`.
pub const MAX_DOMAINS: usize = 4;
const MAX_WAIT: SignedDuration = SignedDuration::from_hours(24 * 365);

pub type Names = BTreeSet<SmolStr>;

#[derive(Debug, thiserror::Error)]
#[error("{} is not a time from 0s to 8760h, such as 500ms, 3s or 2m", Quoted(.0))]
pub struct BadDuration(String);

/// What is wrong with one annotation, apart from any others.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("unknown key; did you mean {0}?")]
    MisspeltKey(&'static str),
    #[error("unknown key; the known ones are {}", .0.join(", "))]
    UnknownKey(Vec<&'static str>),
    #[error(transparent)]
    Duration(#[from] BadDuration),
    #[error("{} is not a whole number from 1 to {MAX_PODS}", Quoted(.0))]
    Count(String),
    #[error("{} is not valid; use {}", Quoted(value), choices.join(" or "))]
    Keyword { value: String, choices: Vec<&'static str> },
    #[error("{0}; separate names with commas")]
    Name(Invalid),
    #[error("it lists {0} names, and the limit is {MAX_NAMES}")]
    TooManyNames(usize),
    #[error("it names nothing; list at least one name, or remove the annotation")]
    NoNames,
    #[error("{} is not zone, rack, node or a node label key", Quoted(.0))]
    Domain(String),
    #[error("write {} without the s", Quoted(.0))]
    PluralDomain(String),
    #[error("name the kind of domain: rack, zone or a node label key")]
    NoDomain,
    #[error("list each level once, widest first, as in zone,rack,node")]
    LevelOrder,
    #[error("the limit is {MAX_DOMAINS} levels above the node")]
    TooManyLevels,
    #[error("it names no level; give one such as zone or node")]
    NoLevels,
    #[error("it is empty; name the group, or remove the annotation")]
    NoGroup,
    #[error("it is not a Reservation's name: {0}")]
    Reservation(Malformed),
    #[error(transparent)]
    Resources(BadPair),
}

pub fn duration(value: &str) -> Result<SignedDuration, BadDuration> {
    if value == "0" {
        return Ok(SignedDuration::ZERO);
    }
    match value.to_ascii_lowercase().parse() {
        Ok(wait) if (SignedDuration::ZERO..=MAX_WAIT).contains(&wait) => Ok(wait),
        _ => Err(BadDuration(value.into())),
    }
}

pub(super) fn count(value: &str) -> Result<NonZeroU32, Problem> {
    match value.parse::<NonZeroU32>() {
        Ok(count) if count.get() <= MAX_PODS => Ok(count),
        _ => Err(Problem::Count(value.into())),
    }
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn names(list: &str, check: Check) -> Result<Names, Problem> {
    let names = items(list).map(|item| syntax::validate(item, check).map(|()| item.into()));
    let names = names.collect::<Result<Names, _>>().map_err(Problem::Name)?;
    if names.len() > MAX_NAMES {
        return Err(Problem::TooManyNames(names.len()));
    }
    Ok(names)
}

/// An empty list is most often a template gone wrong, and must not mean "anywhere".
pub(super) fn required(names: Names) -> Result<Names, Problem> {
    if names.is_empty() { Err(Problem::NoNames) } else { Ok(names) }
}

pub(super) fn keyword<T: Copy>(value: &str, choices: &[(&'static str, T)]) -> Result<T, Problem> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| Problem::Keyword {
        value: value.into(),
        choices: choices.iter().map(|(word, _)| *word).collect(),
    })
}

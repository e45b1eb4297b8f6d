//! What a pod asks of berth, read from its annotations.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use super::syntax::{self, Malformed, Quoted};
use super::{Labels, keys};

/// The most names in one list: every node of the largest cluster that Kubernetes supports.
pub const MAX_NAMES: usize = 5000;

pub type Names = BTreeSet<SmolStr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    pub locality: Locality,
    pub spread: Option<Spread>,
    pub group: Option<SmolStr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub nodes: Names,
    pub racks: Names,
    pub zones: Names,
    pub avoid: Names,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    pub strategy: Strategy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Distributed,
    Packed,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("annotation {key}: {problem}")]
pub struct BadAsk {
    pub key: SmolStr,
    pub problem: String,
}

impl BadAsk {
    fn new(key: &str, problem: impl Into<String>) -> Self {
        let key = key.escape_debug().take(320).collect();
        Self { key, problem: problem.into() }
    }
}

impl Ask {
    pub fn read(annotations: &Labels) -> Result<Self, BadAsk> {
        let mut ask = Self::default();
        for (key, value) in annotations {
            ask.take(key, value)?;
        }
        ask.check_combination()?;
        Ok(ask)
    }

    /// Checks one annotation apart from any others.
    pub fn check(key: &str, value: &str) -> Result<(), BadAsk> {
        Self::default().take(key, value)
    }

    /// Whether berth has any say in where the pod goes.
    pub fn is_placed_by_us(&self) -> bool {
        self.spread.is_some() || self.locality.is_named() || !self.locality.avoid.is_empty()
    }

    fn take(&mut self, key: &str, value: &str) -> Result<(), BadAsk> {
        let ours =
            key.get(..keys::PREFIX.len()).is_some_and(|p| p.eq_ignore_ascii_case(keys::PREFIX));
        if !ours || keys::WRITTEN.contains(&key) {
            return Ok(());
        }
        self.take_ours(key, value.trim()).map_err(|problem| BadAsk::new(key, problem))
    }

    fn take_ours(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            keys::NODES => self.locality.nodes = required(names(value, syntax::name)?)?,
            keys::RACKS => self.locality.racks = required(names(value, syntax::label_value)?)?,
            keys::ZONES => self.locality.zones = required(names(value, syntax::label_value)?)?,
            keys::AVOID_NODES => self.locality.avoid = names(value, syntax::name)?,
            keys::SPREAD => {
                let choices =
                    [("Distributed", Strategy::Distributed), ("Packed", Strategy::Packed)];
                self.spread.get_or_insert_default().strategy = keyword(value, &choices)?;
            }
            keys::SPREAD_GROUP if value.is_empty() => {
                return Err("it is empty; name the group, or remove the annotation".into());
            }
            keys::SPREAD_GROUP => self.group = Some(value.into()),
            _ => return Err(unknown_key(key)),
        }
        Ok(())
    }

    fn check_combination(&self) -> Result<(), BadAsk> {
        let Locality { nodes, racks, zones, avoid } = &self.locality;
        if [nodes, racks, zones].iter().filter(|names| !names.is_empty()).count() > 1 {
            let key = if zones.is_empty() { keys::RACKS } else { keys::ZONES };
            return Err(BadAsk::new(key, "name nodes, racks or zones, but only one of them"));
        }
        if !nodes.is_empty() && nodes.is_subset(avoid) {
            let problem = format!("it rules out every node in {}; leave one", keys::NODES);
            return Err(BadAsk::new(keys::AVOID_NODES, problem));
        }
        Ok(())
    }
}

impl Locality {
    pub fn is_named(&self) -> bool {
        !(self.nodes.is_empty() && self.racks.is_empty() && self.zones.is_empty())
    }
}

fn unknown_key(key: &str) -> String {
    match syntax::closest(key, keys::ASKED.iter().copied()) {
        Some(likely) => format!("unknown key; did you mean {likely}?"),
        None => format!("unknown key; the known ones are {}", keys::ASKED.join(", ")),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn names(list: &str, check: fn(&str) -> Result<(), Malformed>) -> Result<Names, String> {
    let names = items(list)
        .map(|item| match check(item) {
            Ok(()) => Ok(item.into()),
            Err(rule) => {
                Err(format!("{} is not valid: {rule}; separate names with commas", Quoted(item)))
            }
        })
        .collect::<Result<Names, _>>()?;
    if names.len() > MAX_NAMES {
        return Err(format!("it lists {} names, and the limit is {MAX_NAMES}", names.len()));
    }
    Ok(names)
}

/// An empty list is most often a template gone wrong, and must not mean "anywhere".
fn required(names: Names) -> Result<Names, String> {
    if names.is_empty() {
        return Err("it names nothing; list at least one name, or remove the annotation".into());
    }
    Ok(names)
}

fn keyword<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        format!("{} is not valid; use {}", Quoted(value), words.join(" or "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Ask, BadAsk> {
        Ask::read(&pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())
    }

    #[test]
    fn spaces_and_the_case_of_keywords_do_not_matter() {
        assert_eq!(
            read(&[(keys::NODES, " b ,a,\n a,"), (keys::SPREAD, " pACKED ")]).unwrap(),
            read(&[(keys::NODES, "a,b"), (keys::SPREAD, "Packed")]).unwrap(),
        );
    }

    #[test]
    fn a_mistake_names_the_key_and_the_fix() {
        let many = (0..=MAX_NAMES).map(|n| format!("n{n}")).collect::<Vec<_>>().join(",");
        let cases: &[(&[(&str, &str)], &str)] = &[
            (
                &[("berth.dev/node", "a")],
                "berth.dev/node: unknown key; did you mean berth.dev/nodes?",
            ),
            (&[("Berth.dev/nodes", "a")], "did you mean berth.dev/nodes?"),
            (&[("berth.dev/colour", "a")], "the known ones are berth.dev/nodes, "),
            (&[(keys::SPREAD, "wide")], "\"wide\" is not valid; use Distributed or Packed"),
            (&[(keys::NODES, "a b")], "separate names with commas"),
            (&[(keys::NODES, &many)], "the limit is 5000"),
            (&[(keys::ZONES, " , ")], "berth.dev/zones: it names nothing"),
            (&[(keys::NODES, "a"), (keys::AVOID_NODES, "a,b")], "rules out every node"),
        ];
        for (pairs, expected) in cases {
            let message = read(pairs).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn keys_that_berth_writes_and_those_of_others_ask_for_nothing() {
        let ask =
            read(&[(keys::APPLIED, "x"), ("example.com/nodes", "?"), (keys::AVOID_NODES, "")]);
        assert_eq!(ask, Ok(Ask::default()));
    }
}

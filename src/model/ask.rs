//! What a pod asks of berth, read from its annotations.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use jiff::SignedDuration;
use smol_str::SmolStr;

use super::syntax::{self, Malformed, Quoted};
use super::{Labels, Resources, keys};

/// The most names in one list: every node of the largest cluster that Kubernetes supports.
pub const MAX_NAMES: usize = 5000;
/// Every pod of the largest cluster.
pub const MAX_PODS: u32 = 150_000;
/// The most levels above the node in `spread-by`.
pub const MAX_DOMAINS: usize = 4;
/// Spark's `spark.locality.wait`.
const DEFAULT_WAIT: SignedDuration = SignedDuration::from_secs(3);
const MAX_WAIT: SignedDuration = SignedDuration::from_hours(24 * 365);

pub type Names = BTreeSet<SmolStr>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ask {
    pub locality: Locality,
    pub spread: Option<Spread>,
    pub group: Option<SmolStr>,
    pub keep_spread: bool,
    pub gang_size: Option<NonZeroU32>,
    pub reservation: Option<SmolStr>,
    pub stage: Option<SmolStr>,
    pub executors: Option<u32>,
    pub executor_resources: Option<Resources>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub nodes: Names,
    pub racks: Names,
    pub zones: Names,
    pub avoid: Names,
    relax_to: Level,
    wait: Option<SignedDuration>,
}

/// A rung of the locality ladder, narrowest first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Deserialize,
    serde::Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Node,
    Rack,
    Zone,
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spread {
    pub strategy: Strategy,
    /// The levels above the node, widest first.
    pub domains: Vec<Domain>,
    pub by_node: bool,
    pub max_per_node: Option<NonZeroU32>,
    pub max_skew: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Domain {
    Zone,
    Rack,
    Label(SmolStr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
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
            keys::RELAX_TO => {
                let [_, rack, zone, any] = Level::ALL.map(|level| (level.as_str(), level));
                self.locality.relax_to = keyword(value, &[("none", Level::Node), rack, zone, any])?;
            }
            keys::LOCALITY_WAIT => self.locality.wait = Some(duration(value)?),
            keys::SPREAD => {
                let choices = [Strategy::Distributed, Strategy::Packed].map(|s| (s.as_str(), s));
                self.spread().strategy = keyword(value, &choices)?;
            }
            keys::SPREAD_BY => self.spread().set_levels(value)?,
            keys::MAX_PER_NODE => self.spread().max_per_node = Some(count(value)?),
            keys::MAX_SKEW => self.spread().max_skew = Some(count(value)?),
            keys::KEEP_SPREAD => {
                self.keep_spread = keyword(value, &[("true", true), ("false", false)])?
            }
            keys::SPREAD_GROUP if value.is_empty() => {
                return Err("it is empty; name the group, or remove the annotation".into());
            }
            keys::SPREAD_GROUP => self.group = Some(value.into()),
            keys::GANG_SIZE => self.gang_size = Some(count(value)?),
            keys::EXECUTORS => {
                self.executors = Some(if value == "0" { 0 } else { count(value)?.get() })
            }
            keys::EXECUTOR_RESOURCES => {
                self.executor_resources = Some(Resources::from_pairs(value)?)
            }
            keys::RESERVATION => {
                syntax::name(value)
                    .map_err(|rule| format!("it is not a Reservation's name: {rule}"))?;
                self.reservation = Some(value.into());
            }
            keys::STAGE => self.stage = Some(value.into()),
            keys::APP_ID | keys::QUEUE => {}
            _ => return Err(unknown_key(key)),
        }
        Ok(())
    }

    /// Levels or a limit with no strategy mean `Distributed`.
    fn spread(&mut self) -> &mut Spread {
        self.spread.get_or_insert_default()
    }

    fn check_combination(&self) -> Result<(), BadAsk> {
        if self.reservation.is_some() && self.gang_size.is_some() {
            return Err(BadAsk::new(
                keys::GANG_SIZE,
                "with a reservation, set the stage's `gang` instead",
            ));
        }
        if self.reservation.is_none() && self.stage.is_some() {
            return Err(BadAsk::new(keys::STAGE, format!("it needs {}", keys::RESERVATION)));
        }
        let Locality { nodes, avoid, .. } = &self.locality;
        if !nodes.is_empty() && nodes.is_subset(avoid) && !self.locality.has_ladder() {
            let problem = format!("it rules out every node in {}; leave one", keys::NODES);
            return Err(BadAsk::new(keys::AVOID_NODES, problem));
        }
        if self
            .spread
            .as_ref()
            .is_some_and(|s| s.strategy == Strategy::Packed && s.max_skew.is_some())
        {
            return Err(BadAsk::new(
                keys::MAX_SKEW,
                "it contradicts Packed; remove one of the two",
            ));
        }
        Ok(())
    }

    pub fn has_limits(&self) -> bool {
        self.spread.as_ref().is_some_and(|spread| spread.max_per_node.or(spread.max_skew).is_some())
    }
}

impl Locality {
    pub fn is_named(&self) -> bool {
        !(self.nodes.is_empty() && self.racks.is_empty() && self.zones.is_empty())
    }

    fn named_levels(&self) -> impl DoubleEndedIterator<Item = Level> {
        let named = [&self.nodes, &self.racks, &self.zones].map(|names| !names.is_empty());
        Level::ALL.into_iter().zip(named).filter_map(|(level, named)| named.then_some(level))
    }

    pub fn first_rung(&self) -> Level {
        self.named_levels().next().unwrap_or(Level::Any)
    }

    pub fn last_rung(&self) -> Level {
        self.named_levels().next_back().unwrap_or(Level::Any).max(self.relax_to)
    }

    pub fn has_ladder(&self) -> bool {
        self.first_rung() < self.last_rung()
    }

    pub fn wait(&self) -> SignedDuration {
        self.wait.unwrap_or(DEFAULT_WAIT)
    }
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Node, Self::Rack, Self::Zone, Self::Any];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Rack => "rack",
            Self::Zone => "zone",
            Self::Any => "any",
        }
    }
}

impl Strategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Distributed => "Distributed",
            Self::Packed => "Packed",
        }
    }
}

impl Default for Spread {
    fn default() -> Self {
        let strategy = Strategy::Distributed;
        Self { strategy, domains: Vec::new(), by_node: true, max_per_node: None, max_skew: None }
    }
}

impl Spread {
    fn set_levels(&mut self, list: &str) -> Result<(), String> {
        self.by_node = false;
        for item in items(list) {
            let domain = match item.to_ascii_lowercase().as_str() {
                "node" | keys::HOSTNAME => None,
                "zone" => Some(Domain::Zone),
                "rack" => Some(Domain::Rack),
                plural @ ("nodes" | "racks" | "zones") => {
                    return Err(format!("write {} without the s", Quoted(plural)));
                }
                _ => {
                    syntax::label_key(item).map_err(|_| {
                        format!("{} is not zone, rack, node or a node label key", Quoted(item))
                    })?;
                    Some(Domain::Label(item.into()))
                }
            };
            let misplaced = domain.as_ref().is_some_and(|domain| {
                self.domains.contains(domain)
                    || *domain == Domain::Zone && self.domains.contains(&Domain::Rack)
            });
            if self.by_node || misplaced {
                return Err("list each level once, widest first, as in zone,rack,node".into());
            }
            self.by_node = domain.is_none();
            self.domains.extend(domain);
            if self.domains.len() > MAX_DOMAINS {
                return Err(format!("the limit is {MAX_DOMAINS} levels above the node"));
            }
        }
        if self.domains.is_empty() && !self.by_node {
            return Err("it names no level; give one such as zone or node".into());
        }
        Ok(())
    }
}

pub fn duration(value: &str) -> Result<SignedDuration, String> {
    let parsed = if value == "0" {
        Some(SignedDuration::ZERO)
    } else {
        value.to_ascii_lowercase().parse().ok()
    };
    (parsed.filter(|wait| (SignedDuration::ZERO..=MAX_WAIT).contains(wait))).ok_or_else(|| {
        format!("{} is not a time from 0s to 8760h, such as 500ms, 3s or 2m", Quoted(value))
    })
}

fn count(value: &str) -> Result<NonZeroU32, String> {
    (value.parse().ok().filter(|count: &NonZeroU32| count.get() <= MAX_PODS))
        .ok_or_else(|| format!("{} is not a whole number from 1 to {MAX_PODS}", Quoted(value)))
}

fn unknown_key(key: &str) -> String {
    let known = [keys::ASKED, &[keys::APP_ID, keys::QUEUE]].concat();
    match syntax::closest(key, known.iter().copied()) {
        Some(likely) => format!("unknown key; did you mean {likely}?"),
        None => format!("unknown key; the known ones are {}", known.join(", ")),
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
            (&[(keys::RELAX_TO, "row")], "use none or rack or zone or any"),
            (&[(keys::LOCALITY_WAIT, "3")], "such as 500ms, 3s"),
            (&[(keys::LOCALITY_WAIT, "-3s")], "from 0s"),
            (&[(keys::MAX_PER_NODE, "0")], "from 1 to 150000"),
            (&[(keys::SPREAD_BY, "node,zone")], "widest first"),
            (&[(keys::SPREAD_BY, "rack,zone")], "widest first"),
            (&[(keys::SPREAD_BY, "zones")], "without the s"),
            (&[(keys::SPREAD_BY, "a,b,c,d,e")], "the limit is 4"),
            (&[(keys::SPREAD, "Packed"), (keys::MAX_SKEW, "1")], "contradicts Packed"),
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

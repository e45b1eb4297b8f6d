//! What a pod asks of berth, read from its annotations.

mod locality;
mod spread;
mod together;
pub mod values;

use std::num::NonZeroU32;

use smol_str::SmolStr;

pub use locality::{Domains, Level, Locality};
pub use spread::{Domain, Spread, Strategy};
pub use together::Together;
pub use values::{BadDuration, MAX_DOMAINS, MAX_PODS, Names, duration};
use values::{Problem, count, keyword, names, required};

use super::{Labels, Resources, keys, syntax};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SchedulingOptions {
    pub locality: Locality,
    pub spread: Option<Spread>,
    pub group: Option<SmolStr>,
    pub keep_spread: bool,
    pub gang_size: Option<NonZeroU32>,
    pub together: Option<Box<Together>>,
    pub reservation: Option<SmolStr>,
    pub stage: Option<SmolStr>,
    pub executors: Option<u32>,
    pub executor_resources: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("annotation {key}: {problem}")]
pub struct BadOption {
    pub key: SmolStr,
    pub problem: String,
}

impl BadOption {
    fn new(key: &str, problem: impl Into<String>) -> Self {
        let key = key.escape_debug().take(320).collect();
        Self { key, problem: problem.into() }
    }
}

impl SchedulingOptions {
    pub fn read(annotations: &Labels) -> Result<Self, BadOption> {
        let mut options = Self::default();
        for (key, value) in annotations {
            options.take(key, value)?;
        }
        // With `together`, `relax-to` widens the workload's domain and not the pod's own locality.
        if let Some(together) = &mut options.together {
            together.wait = options.locality.wait();
            together.relax_to = std::mem::take(&mut options.locality.relax_to);
        }
        options.check_combination()?;
        Ok(options)
    }

    /// Checks one annotation apart from any others.
    pub fn check(key: &str, value: &str) -> Result<(), BadOption> {
        Self::default().take(key, value)
    }

    /// Whether berth has any say in where the pod goes.
    pub fn is_placed_by_us(&self) -> bool {
        self.spread.is_some() || self.locality.is_named() || !self.locality.avoid.is_empty()
    }

    fn take(&mut self, key: &str, value: &str) -> Result<(), BadOption> {
        let ours =
            key.get(..keys::PREFIX.len()).is_some_and(|p| p.eq_ignore_ascii_case(keys::PREFIX));
        if key == keys::LOCALITY_DOMAINS {
            self.locality.domains = serde_json::from_str(value).unwrap_or_default();
        }
        if !ours || keys::WRITTEN.contains(&key) {
            return Ok(());
        }
        self.take_ours(key, value.trim())
            .map_err(|problem| BadOption::new(key, problem.to_string()))
    }

    fn take_ours(&mut self, key: &str, value: &str) -> Result<(), Problem> {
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
                let choices = [Strategy::Distributed, Strategy::Packed, Strategy::BestFit]
                    .map(|s| (s.as_str(), s));
                self.spread().strategy = keyword(value, &choices)?;
            }
            keys::SPREAD_BY => self.spread().set_levels(value)?,
            keys::MAX_PER_NODE => self.spread().max_per_node = Some(count(value)?),
            keys::MAX_SKEW => self.spread().max_skew = Some(count(value)?),
            keys::KEEP_SPREAD => {
                self.keep_spread = keyword(value, &[("true", true), ("false", false)])?
            }
            keys::SPREAD_GROUP if value.is_empty() => return Err(Problem::NoGroup),
            keys::SPREAD_GROUP => self.group = Some(value.into()),
            keys::GANG_SIZE => self.gang_size = Some(count(value)?),
            keys::TOGETHER => {
                if ["true", "false", "yes", "no", "any", "none"].contains(&&*value.to_lowercase()) {
                    return Err(Problem::NoDomain);
                }
                let domain = Domain::read(value)?.unwrap_or(Domain::Label(keys::HOSTNAME.into()));
                // `read` fills in these two, once it has seen every annotation.
                let (relax_to, wait) = Default::default();
                self.together = Some(Together { domain, relax_to, wait }.into());
            }
            keys::EXECUTORS => {
                self.executors = Some(if value == "0" { 0 } else { count(value)?.get() })
            }
            keys::EXECUTOR_RESOURCES => {
                self.executor_resources =
                    Some(Resources::from_pairs(value).map_err(Problem::Resources)?)
            }
            keys::RESERVATION => {
                syntax::name(value).map_err(Problem::Reservation)?;
                self.reservation = Some(value.into());
            }
            keys::STAGE => self.stage = Some(value.into()),
            keys::APP_ID | keys::QUEUE => {}
            _ => return Err(unknown_key(key)),
        }
        Ok(())
    }

    /// A pod that sets `spread-by` or a limit, and no strategy, gets `Distributed`.
    fn spread(&mut self) -> &mut Spread {
        self.spread.get_or_insert_default()
    }

    fn check_combination(&self) -> Result<(), BadOption> {
        if self.reservation.is_some() && self.gang_size.is_some() {
            return Err(BadOption::new(
                keys::GANG_SIZE,
                "with a reservation, set the stage's `gang` instead",
            ));
        }
        if self.reservation.is_none() && self.stage.is_some() {
            return Err(BadOption::new(keys::STAGE, format!("it needs {}", keys::RESERVATION)));
        }
        let Locality { nodes, avoid, .. } = &self.locality;
        if !nodes.is_empty() && nodes.is_subset(avoid) && !self.locality.has_ladder() {
            let problem = format!("it rules out every node in {}; leave one", keys::NODES);
            return Err(BadOption::new(keys::AVOID_NODES, problem));
        }
        let Some(spread) = &self.spread else { return Ok(()) };
        let contradicting = match spread.strategy {
            Strategy::Packed | Strategy::BestFit if spread.max_skew.is_some() => keys::MAX_SKEW,
            Strategy::BestFit if !spread.domains.is_empty() => keys::SPREAD_BY,
            Strategy::BestFit if self.keep_spread => keys::KEEP_SPREAD,
            _ => return Ok(()),
        };
        let problem = format!("it contradicts {}; remove one of the two", spread.strategy.as_str());
        Err(BadOption::new(contradicting, problem))
    }

    pub fn strategy(&self) -> Option<Strategy> {
        self.spread.as_ref().map(|spread| spread.strategy)
    }

    /// Whether it is placed by where the other pods of its group are.
    pub fn counts_its_group(&self) -> bool {
        self.strategy().is_some_and(|strategy| strategy != Strategy::BestFit)
    }

    pub fn has_limits(&self) -> bool {
        self.spread.as_ref().is_some_and(|spread| spread.max_per_node.or(spread.max_skew).is_some())
    }
}

fn unknown_key(key: &str) -> Problem {
    let known = [keys::OPTIONS, &[keys::APP_ID, keys::QUEUE]].concat();
    match syntax::closest(key, known.iter().copied()) {
        Some(likely) => Problem::MisspeltKey(likely),
        None => Problem::UnknownKey(known),
    }
}

#[cfg(test)]
mod tests {
    use super::values::MAX_NAMES;
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<SchedulingOptions, BadOption> {
        SchedulingOptions::read(
            &pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
        )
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
            (
                &[(keys::SPREAD, "wide")],
                "\"wide\" is not valid; use Distributed or Packed or BestFit",
            ),
            (&[(keys::NODES, "a b")], "separate names with commas"),
            (&[(keys::NODES, &many)], "the limit is 5000"),
            (&[(keys::TOGETHER, "True")], "name the kind of domain"),
            (&[(keys::TOGETHER, "racks")], "without the s"),
            (&[(keys::TOGETHER, "")], "is not zone, rack, node or a node label key"),
            (&[(keys::RELAX_TO, "row")], "use none or rack or zone or any"),
            (&[(keys::LOCALITY_WAIT, "3")], "such as 500ms, 3s"),
            (&[(keys::LOCALITY_WAIT, "-3s")], "from 0s"),
            (&[(keys::MAX_PER_NODE, "0")], "from 1 to 150000"),
            (&[(keys::SPREAD_BY, "node,zone")], "widest first"),
            (&[(keys::SPREAD_BY, "rack,zone")], "widest first"),
            (&[(keys::SPREAD_BY, "zones")], "without the s"),
            (&[(keys::SPREAD_BY, "a,b,c,d,e")], "the limit is 4"),
            (&[(keys::SPREAD, "Packed"), (keys::MAX_SKEW, "1")], "contradicts Packed"),
            (&[(keys::SPREAD, "BestFit"), (keys::SPREAD_BY, "zone")], "contradicts BestFit"),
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
        let options =
            read(&[(keys::APPLIED, "x"), ("example.com/nodes", "?"), (keys::AVOID_NODES, "")]);
        assert_eq!(options, Ok(SchedulingOptions::default()));
    }
}

//! Where a pod may run, and the rungs by which that widens.

use jiff::{SignedDuration, Timestamp};

use super::Names;

/// Spark's `spark.locality.wait`.
const DEFAULT_WAIT: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Locality {
    pub nodes: Names,
    pub racks: Names,
    pub zones: Names,
    pub avoid: Names,
    pub domains: Domains,
    pub(super) relax_to: Level,
    pub(super) wait: Option<SignedDuration>,
}

/// The racks and zones that held the named places at admission, which may have gone since. This is
/// the stored format of `berth.dev/locality-domains`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize, serde::Serialize)]
#[serde(default)]
pub struct Domains {
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub racks: Names,
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub zones: Names,
}

/// A rung of the locality ladder, narrowest first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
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

    pub fn relax_has_no_effect(&self) -> bool {
        self.relax_to > Level::Node && !self.is_named()
    }

    /// The widest rung that is open to a pod whose wait began at `since`, and when the next opens.
    pub fn open_rung(&self, since: Timestamp, now: Timestamp) -> (Level, Option<Timestamp>) {
        let (first, last) = (self.first_rung(), self.last_rung());
        let (mut open, mut opens) = (first, since);
        for rung in Level::ALL.into_iter().filter(|rung| first < *rung && *rung <= last) {
            opens = opens.saturating_add(self.wait()).unwrap_or(Timestamp::MAX);
            if opens > now {
                return (open, Some(opens));
            }
            open = rung;
        }
        (open, None)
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

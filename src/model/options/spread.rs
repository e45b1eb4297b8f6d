//! How a pod wants its group spread.

use std::num::NonZeroU32;

use smol_str::SmolStr;

use super::values::{MAX_DOMAINS, Problem, items};
use crate::model::{keys, syntax};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub strategy: Strategy,
    /// The levels above the node, widest first.
    pub domains: Vec<Domain>,
    pub by_node: bool,
    pub max_per_node: Option<NonZeroU32>,
    pub max_skew: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Zone,
    Rack,
    Label(SmolStr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    Distributed,
    Packed,
    /// Chooses the node that is left with the least room, wherever the rest of the group is.
    BestFit,
}

impl Domain {
    /// `None` for a node.
    pub(super) fn read(text: &str) -> Result<Option<Self>, Problem> {
        match text.to_ascii_lowercase().as_str() {
            "node" | keys::HOSTNAME => Ok(None),
            "zone" => Ok(Some(Self::Zone)),
            "rack" => Ok(Some(Self::Rack)),
            plural @ ("nodes" | "racks" | "zones") => Err(Problem::PluralDomain(plural.into())),
            _ if syntax::label_key(text).is_ok() => Ok(Some(Self::Label(text.into()))),
            _ => Err(Problem::Domain(text.into())),
        }
    }
}

impl Strategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Distributed => "Distributed",
            Self::Packed => "Packed",
            Self::BestFit => "BestFit",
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
    pub(super) fn set_levels(&mut self, list: &str) -> Result<(), Problem> {
        self.by_node = false;
        for item in items(list) {
            let domain = Domain::read(item)?;
            let misplaced = domain.as_ref().is_some_and(|domain| {
                self.domains.contains(domain)
                    || *domain == Domain::Zone && self.domains.contains(&Domain::Rack)
            });
            if self.by_node || misplaced {
                return Err(Problem::LevelOrder);
            }
            self.by_node = domain.is_none();
            self.domains.extend(domain);
            if self.domains.len() > MAX_DOMAINS {
                return Err(Problem::TooManyLevels);
            }
        }
        if self.domains.is_empty() && !self.by_node {
            return Err(Problem::NoLevels);
        }
        Ok(())
    }
}

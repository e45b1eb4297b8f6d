//! Keeping a whole workload in any one rack, zone or other domain.

use jiff::{SignedDuration, Timestamp};

use super::{Domain, Level};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Together {
    pub domain: Domain,
    pub relax_to: Level,
    pub wait: SignedDuration,
}

impl Together {
    /// The domains that are open to a workload whose wait began at `since`, narrowest first, and
    /// when the next opens. A domain of `None` is the whole cluster.
    pub fn open_rungs(
        &self,
        since: Timestamp,
        now: Timestamp,
    ) -> (Vec<Option<Domain>>, Option<Timestamp>) {
        // A custom label may be narrower or wider than a rack, so it widens straight to the zone.
        let first = if self.domain == Domain::Zone { Level::Zone } else { Level::Rack };
        let wider = [(Level::Zone, Some(Domain::Zone)), (Level::Any, None)];
        let (mut open, mut opens) = (vec![Some(self.domain.clone())], since);
        for (level, domain) in wider {
            if first < level && level <= self.relax_to {
                opens = opens.saturating_add(self.wait).unwrap_or(Timestamp::MAX);
                if opens > now {
                    return (open, Some(opens));
                }
                open.push(domain);
            }
        }
        (open, None)
    }
}

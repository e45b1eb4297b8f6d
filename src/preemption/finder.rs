//! The one way of choosing victims, for Reservations and for guarantees.

/// The cluster with some pods taken as evicted. A `V` is one pod, or pods that go together.
pub trait Trial<V> {
    fn set_evicted(&mut self, victim: &V, is_evicted: bool);

    /// How many of the waiting pods could start.
    fn starting(&self) -> u64;

    /// Whether the rules allow all the current victims to be evicted together.
    fn is_allowed(&mut self) -> bool {
        true
    }
}

/// Takes `candidates` in their order until `wanted` pods can start, then spares those that are not needed.
/// So nothing is evicted unless that lets another pod start.
pub fn find_victims<V>(
    trial: &mut impl Trial<V>,
    wanted: u64,
    mut candidates: impl Iterator<Item = V>,
) -> Vec<V> {
    let mut taken = Vec::new();
    while trial.starting() < wanted
        && let Some(candidate) = candidates.next()
    {
        trial.set_evicted(&candidate, true);
        if trial.is_allowed() {
            taken.push(candidate);
        } else {
            trial.set_evicted(&candidate, false);
        }
    }
    spare_needless(trial, taken)
}

/// Spares each of `taken` that the rest can do without, the last first. Returns the rest in that order.
pub fn spare_needless<V>(trial: &mut impl Trial<V>, taken: Vec<V>) -> Vec<V> {
    let most = trial.starting();
    let is_needed = |victim: &V| {
        trial.set_evicted(victim, false);
        let is_needed = trial.starting() < most || !trial.is_allowed();
        if is_needed {
            trial.set_evicted(victim, true);
        }
        is_needed
    };
    taken.into_iter().rev().filter(is_needed).collect()
}

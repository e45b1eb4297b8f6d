//! The limits on every eviction, whether for a Reservation or for a guarantee: disruption budgets,
//! and the API server's earlier refusals.

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::backoff::later;
use crate::model::{IndexMap, Namespace, Pod, PodRef, PodUid, Uid};
use crate::preemption::Obstacle;

/// After this many refusals, none of a namespace's pods is chosen for a while. Otherwise a tenant whose
/// webhook refuses every eviction would be tried pod by pod, and no other ever.
const REFUSALS_OF_NAMESPACE: u8 = 3;
/// Each refusal lengthens the time for which a pod is spared, up to this many pauses. Its namespace
/// is spared for only one, so the other pods there are tried first.
const MOST_PAUSES: u8 = 3;
/// How long after its pause a refusal still counts.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_mins(2);

/// How many of each budget's disruptions the victims that are chosen already will use.
pub type SpentBudgets = IndexMap<Uid, u32>;

#[derive(Clone, Default)]
pub struct Refusals {
    of_pods: IndexMap<PodUid, Refused>,
    of_namespaces: IndexMap<Namespace, Refused>,
}

#[derive(Clone, Default)]
struct Refused {
    count: u8,
    until: Timestamp,
}

impl Refusals {
    pub fn of_pod(&mut self, pod: &PodRef, pause: SignedDuration, now: Timestamp) {
        let own = self.of_pods.entry(pod.uid.clone()).or_default();
        own.count = (own.count + 1).min(MOST_PAUSES);
        own.until = later(now, pause * own.count.into());
    }

    /// Counts a refusal against the namespace. One unanswered request is enough to spare it, since
    /// each takes many seconds.
    pub fn of_namespace(&mut self, namespace: &Namespace, is_unanswered: bool, until: Timestamp) {
        let all = self.of_namespaces.entry(namespace.clone()).or_default();
        let more = if is_unanswered { REFUSALS_OF_NAMESPACE } else { 1 };
        *all = Refused { count: all.count.saturating_add(more), until };
    }

    pub fn spares(&self, pod: &PodRef, now: Timestamp) -> bool {
        self.of_pods.get(&pod.uid).is_some_and(|own| own.until > now)
            || (self.of_namespaces.get(&pod.namespace))
                .is_some_and(|all| all.count >= REFUSALS_OF_NAMESPACE && all.until > now)
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.of_pods.retain(|_, own| later(own.until, REMEMBERED_FOR) > now);
        self.of_namespaces.retain(|_, all| later(all.until, REMEMBERED_FOR) > now);
    }
}

impl Engine {
    /// The disruptions that berth's victims will use. A `PodDisruptionBudget`'s status counts a
    /// victim only once it is terminating.
    pub(super) fn spent_budgets(&self) -> SpentBudgets {
        self.budgets_spent_with(std::iter::empty())
    }

    pub(super) fn budgets_spent_with<'a>(
        &'a self,
        more: impl Iterator<Item = &'a PodUid>,
    ) -> SpentBudgets {
        let mut spent = SpentBudgets::default();
        let victims = self.preemptions.victims().chain(self.reservations.victims()).chain(more);
        for pod in victims.filter_map(|uid| self.cache.pod(uid)).filter(|pod| !pod.is_terminating())
        {
            for budget in self.cache.disruptions.budgets_over(pod) {
                *spent.entry(budget.uid.clone()).or_default() += 1;
            }
        }
        spent
    }

    /// The pod's budget, if it has one, with the disruptions that it has left.
    pub(super) fn budget_of<'a>(
        &'a self,
        pod: &'a Pod,
        spent: &SpentBudgets,
    ) -> Result<Option<(&'a Uid, u32)>, Obstacle> {
        let mut budgets = self.cache.disruptions.budgets_over(pod).map(|budget| {
            let spent = spent.get(&budget.uid).copied().unwrap_or(0);
            (&budget.uid, budget.disruptions_allowed.saturating_sub(spent))
        });
        // The API server evicts no pod that is under two budgets.
        match (budgets.next(), budgets.next()) {
            (budget @ (None | Some((_, 1..))), None) => Ok(budget),
            _ => Err(Obstacle::Budget),
        }
    }
}

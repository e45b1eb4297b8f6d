//! Whether a period has its room, or will have it once it has evicted what it may.

use jiff::Timestamp;

use super::holds::{Forecast, StageHold};
use crate::engine::Engine;
use crate::model::NodeName;
use crate::reservation::Reclaim;

const RIVALS: &str = ". Pods past the gate would take what berth freed, unless the stage's own pods exist and have no lower priority";

impl Engine {
    fn forecast_basis(&mut self, hold: &StageHold) -> (u64, [usize; 3]) {
        self.counts.work += self.pods.len() as u64 / 4;
        let counts = [
            self.reservations.reclaim.warned(),
            self.unschedulable().count(),
            self.pods_to_nominate(hold).count(),
        ];
        (self.cache.disruptions.generation, counts)
    }

    /// How many containers have no room on nodes, and how many have none in their queue.
    pub(super) fn lacks(&self, hold: &StageHold, now: Timestamp) -> [u32; 2] {
        let in_quota = self.containers_in_quota(hold, now).unwrap_or(u32::MAX);
        [hold.short(), hold.uncharged.saturating_sub(in_quota)]
    }

    /// Why the period is not being honoured, or will not be.
    pub(super) fn shortage_of(
        &mut self,
        hold: &mut StageHold,
        is_reclaiming: bool,
        now: Timestamp,
    ) -> Option<String> {
        let lacks @ [nodes, quota] = self.lacks(hold, now);
        if lacks != [0; 2] && !is_reclaiming && self.policy.reservations.reclaim != Reclaim::Never {
            let earlier =
                self.reservations.holds.get(&hold.period).and_then(|earlier| earlier.forecast);
            let basis = self.forecast_basis(hold);
            let known = earlier.filter(|then| {
                let has_shrunk = nodes <= then.lacks[0] && quota <= then.lacks[1];
                then.basis == basis && (then.lacks == lacks || then.left == 0 && has_shrunk)
            });
            let left = known.map_or_else(|| self.warn_victims(hold, now), |then| then.left);
            hold.forecast = Some(Forecast { lacks, basis: self.forecast_basis(hold), left });
            if left == 0 {
                return None;
            }
        }
        if nodes > 0 {
            let cause = if hold.is_limited_by_rivals { RIVALS } else { "" };
            return Some(format!("the nodes have no room for {nodes} of its containers{cause}"));
        } else if quota > 0 {
            return Some(format!("its queue has no room for {quota} of its containers"));
        } else if hold.period.start > now.as_second() || hold.unplaced == 0 {
            return None;
        }
        let free_now =
            |(name, count): (&NodeName, &u32)| self.free_on(name).holds(&hold.size).min(*count);
        let blocked = hold.unplaced.saturating_sub(hold.backed.iter().map(free_now).sum());
        if blocked > 0 {
            return Some(format!(
                "pods that are leaving still have the room of {blocked} of its containers"
            ));
        }
        let pods = self.reservations.all.get(&hold.period.reservation)?.pods.iter();
        let failure = pods
            .filter_map(|uid| self.cache.pod(uid))
            .find_map(|pod| pod.unbound.as_ref()?.attempts.failure.as_ref());
        failure.map(|failure| format!("the scheduler has refused one of its pods: {failure}"))
    }
}

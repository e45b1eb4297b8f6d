//! Evicting pods from booked room: the newest first, and no more than are needed.

use foldhash::HashMap;
use jiff::Timestamp;

use super::room::{Free, Kept};
use crate::gate::{Action, Deed, Gate, Notice, Step};
use crate::model::{Pod, QueuePath, Resources, Uid};
use crate::reservation::Tick;

/// How long to try other pods after an eviction was refused, as by a disruption budget.
const SPARE: Tick = 10;

impl Gate {
    pub fn eviction_refused(&mut self, uid: &Uid, now: Timestamp) {
        self.booked.leaving.remove(uid);
        self.booked.spared.insert(uid.clone(), now.as_second() + SPARE);
        self.booked.tended = None;
    }

    /// Newest first. Pods that will have gone anyway, or that run in an open period, are left alone.
    fn evictable<'a>(&self, step: &'a Step<'_>, start: Tick) -> Vec<&'a Pod> {
        let booked = &self.booked;
        let uids = booked
            .tenants
            .iter()
            .rev()
            .map(|(_, uid)| uid)
            .filter(|uid| !booked.spared.contains_key(*uid));
        let stays = |pod: &&Pod| {
            booked
                .leaves(step, pod)
                .is_none_or(|at| at > start && !booked.named.contains_key(&pod.id.uid))
        };
        uids.filter_map(|uid| step.ledger.pod(uid)).filter(stays).collect()
    }

    fn evict(&mut self, pod: &Pod, kept: &Kept) {
        self.booked.leaving.insert(pod.id.uid.clone());
        let notice = Notice::Reclaimed(format!("{}/{}", kept.name.0, kept.name.1));
        self.outbox.push_front(Action { pod: pod.id.clone(), deed: Deed::Evict(notice) });
    }

    pub(super) fn reclaim(&mut self, step: &Step<'_>, kept: &Kept, free: &mut Free<'_>) {
        let start = kept.span.start.max(step.now.as_second() + 1);
        while let Some((queue, over)) = self.lacks_quota(step, kept) {
            let helps = |pod: &&Pod| {
                let is_in = self.quota.books.member(&pod.id.uid).is_some_and(|member| {
                    member.assignment.queue.lineage().any(|above| above == &*queue)
                });
                is_in
                    && over
                        .iter()
                        .any(|(name, _)| pod.requests.iter().any(|(used, _)| used == name))
            };
            let Some(pod) = self.evictable(step, start).into_iter().find(helps) else { break };
            self.evict(pod, kept);
            pod.node
                .as_ref()
                .and_then(|node| free.get_mut(&**node))
                .into_iter()
                .for_each(|(_, left)| left.add(&pod.requests));
        }

        let mut missing = free.values().fold(kept.unplaced, |missing, (_, left)| {
            missing.saturating_sub(left.holds(&kept.size))
        });
        let mut marked: HashMap<&str, Vec<&Pod>> = HashMap::default();
        for pod in if missing > 0 { self.evictable(step, start) } else { Vec::new() } {
            let Some((node, left)) =
                pod.node.as_ref().and_then(|node| free.get_mut(&**node)).filter(|_| missing > 0)
            else {
                continue;
            };
            let (group, before) = (marked.entry(&node.name).or_default(), left.holds(&kept.size));
            let with = |pods: &[&Pod]| {
                let mut freed = left.clone();
                for pod in pods {
                    freed.add(&pod.requests);
                }
                freed
            };
            group.push(pod);
            let gained = (with(group).holds(&kept.size) - before).min(missing);
            if gained == 0 {
                continue;
            }
            // The last pod may have made earlier ones needless.
            for at in (0..group.len()).rev() {
                let spared = group.remove(at);
                if with(group).holds(&kept.size) < before + gained {
                    group.insert(at, spared);
                }
            }
            (*left, missing) = (with(group), missing - gained);
            group.drain(..).for_each(|pod| self.evict(pod, kept));
        }
    }

    /// A queue that will be too full for the booking when it opens, and by what.
    pub(super) fn lacks_quota(
        &self,
        step: &Step<'_>,
        kept: &Kept,
    ) -> Option<(QueuePath, Resources)> {
        let (books, start) = (&self.quota.books, kept.span.start.max(step.now.as_second() + 1));
        let let_go = self
            .booked
            .members
            .get(&kept.name)
            .into_iter()
            .flatten()
            .filter(|uid| !self.booked.waiting.contains(*uid) && self.quota.is_waiting(uid));
        let wanted = kept.size.times(kept.unclaimed + u32::try_from(let_go.count()).ok()?);
        books.tree.upward(&kept.queue).find_map(|(path, queue)| {
            let mut used = queue.used.resources.clone();
            for member in
                self.booked.gone_by(step, start).filter_map(|pod| books.member(&pod.id.uid))
            {
                if member.stage == crate::queue::Stage::Charged
                    && member.assignment.queue.lineage().any(|above| above == path)
                {
                    used.subtract(&member.cost);
                }
            }
            let mut over = Resources::default();
            for (name, amount) in wanted.iter() {
                let excess =
                    queue.settings.quota.max.get(name).map(|max| used.get(name) + amount - max);
                over.set(name, excess.unwrap_or_default().max(crate::model::Quantity::ZERO));
            }
            (over != Resources::default()).then(|| (path.into(), over))
        })
    }
}

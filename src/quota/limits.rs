//! Every limit of a queue, beside how much of it is in use.

use std::num::NonZeroU64;

use smol_str::SmolStr;

use super::tree::{Holder, Queue, Tree, Usage};
use crate::model::{Assignment, Quantity, QueuePath, ResourceLimits};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitUse {
    pub holder: Holder,
    /// `None` for a limit on running applications.
    pub resource: Option<SmolStr>,
    pub used: Quantity,
    pub max: Quantity,
}

impl LimitUse {
    /// In millionths. A limit of zero that nothing breaks is no sign of a busy queue.
    pub fn share(&self) -> i128 {
        let of_none = if self.used > Quantity::ZERO { i128::MAX } else { 0 };
        self.used.millionths_of(self.max).unwrap_or(of_none)
    }
}

fn uses(
    holder: &Holder,
    (resources, applications): (&ResourceLimits, Option<NonZeroU64>),
    usage: &Usage,
) -> Vec<LimitUse> {
    let resources =
        resources.iter().map(|(name, max)| (Some(name.into()), usage.resources.get(name), max));
    let applications = applications
        .map(|max| (None, Quantity::units(usage.applications), Quantity::units(max.get())));
    let one = |(resource, used, max)| LimitUse { holder: holder.clone(), resource, used, max };
    resources.chain(applications).map(one).collect()
}

impl Queue {
    fn limits_on(&self, holder: &Holder) -> Vec<LimitUse> {
        let (quota, unused) = (&self.settings.quota, Usage::default());
        let allowed = match holder {
            Holder::Everyone => {
                return uses(holder, (&quota.max, quota.max_applications), &self.used);
            }
            Holder::User(user) => self.settings.user_allowance(user),
            Holder::Group(group) => self.settings.group_allowance(group),
        };
        let usage = self.usage_of(holder).unwrap_or(&unused);
        allowed
            .map(|own| uses(holder, (&own.resources, own.applications), usage))
            .unwrap_or_default()
    }

    /// The queue's own limits come first. Then come those of each user and group that it lists or that
    /// runs in it, the most used first.
    pub fn limits(&self) -> Vec<LimitUse> {
        let listed = self.settings.limits.iter().flat_map(|limit| {
            let users = limit.users.iter().map(|name| Holder::User(name.as_str().into()));
            users.chain(limit.groups.iter().map(|name| Holder::Group(name.as_str().into())))
        });
        let mut holders: Vec<_> = listed.chain(self.limited.keys().cloned()).collect();
        holders.sort_unstable();
        holders.dedup();
        let mut personal: Vec<_> =
            holders.iter().flat_map(|holder| self.limits_on(holder)).collect();
        personal.sort_by_key(|limit| std::cmp::Reverse(limit.share()));
        [self.limits_on(&Holder::Everyone), personal].concat()
    }
}

impl Tree {
    /// The limits that a pod with this assignment is under, from its own queue up.
    pub fn limits_over(
        &self,
        Assignment { queue, user, .. }: &Assignment,
    ) -> Vec<(QueuePath, LimitUse)> {
        let (payer, mut all) = (self.payer(queue, user), Vec::new());
        for (path, above) in self.upward(queue).filter(|_| !queue.is_recovery()) {
            let personal = payer.allowances(&above.settings).map(|(holder, _)| holder);
            for holder in [Holder::Everyone].into_iter().chain(personal) {
                all.extend(above.limits_on(&holder).into_iter().map(|limit| (path.into(), limit)));
            }
        }
        all
    }
}

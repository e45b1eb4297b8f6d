//! Which limit keeps a pod waiting, and by how much.

use std::fmt;
use std::num::NonZeroU64;

use smol_str::SmolStr;

use super::tree::{HeldQuota, Holder, Payer, Tree, Usage};
use crate::model::syntax::Counted;
use crate::model::{Assignment, Quantity, QueuePath, ResourceLimits, Resources};

/// Everything that decides whether a pod fits its quotas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub payer: Payer,
    pub cost: Resources,
    pub starts_application: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub queue: QueuePath,
    holder: Holder,
    limit: Exceeded,
    /// The need is that of a whole gang, or of a driver with its executors.
    pub is_of_workload: bool,
}

/// A queue's own limits, or those that it has for one user or group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LimitId {
    pub queue: QueuePath,
    pub holder: Holder,
}

impl LimitId {
    /// Every limit that a pod with this assignment could be under.
    pub fn all_over(Assignment { queue, user, .. }: &Assignment) -> impl Iterator<Item = Self> {
        queue.lineage().flat_map(|queue| {
            let groups = user.groups.iter().cloned().map(Holder::Group);
            let holders = [Holder::Everyone, Holder::User(user.name.clone())];
            holders.into_iter().chain(groups).map(|holder| Self { queue: queue.into(), holder })
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Exceeded {
    Resource { name: SmolStr, wanted: Quantity, used: Quantity, max: Quantity },
    Applications(NonZeroU64),
}

impl Shortfall {
    pub fn can_never_fit(&self) -> bool {
        matches!(self.limit, Exceeded::Resource { wanted, max, .. } if wanted > max)
    }

    /// Whether pods of other queues than `leaf` count towards it, and free it by leaving.
    pub fn is_of_shared_max(&self, leaf: &QueuePath) -> bool {
        self.holder == Holder::Everyone
            && self.queue != *leaf
            && matches!(self.limit, Exceeded::Resource { .. })
            && !self.can_never_fit()
    }

    /// `None` if the limit is on applications.
    pub fn resource(&self) -> Option<&str> {
        if let Exceeded::Resource { name, .. } = &self.limit { Some(name) } else { None }
    }

    pub fn limit(&self) -> LimitId {
        LimitId { queue: self.queue.clone(), holder: self.holder.clone() }
    }
}

impl Demand {
    fn exceeds<'a>(
        &'a self,
        limits: &'a ResourceLimits,
        applications: Option<NonZeroU64>,
        usage: Option<&'a Usage>,
        held: Option<&'a Resources>,
    ) -> impl Iterator<Item = Exceeded> {
        let resources = limits.iter().filter_map(move |(name, max)| {
            let wanted = self.cost.get(name);
            let used = usage.map_or(Quantity::ZERO, |usage| usage.resources.get(name))
                + held.map_or(Quantity::ZERO, |held| held.get(name));
            (wanted > Quantity::ZERO && used + wanted > max).then(|| Exceeded::Resource {
                name: name.into(),
                wanted,
                used,
                max,
            })
        });
        let running = usage.map_or(0, |usage| usage.applications);
        resources.chain(
            applications
                .filter(|max| self.starts_application && running >= max.get())
                .map(Exceeded::Applications),
        )
    }
}

impl Tree {
    /// Every limit that the demand would break, from its own queue up.
    pub fn shortfalls<'a>(
        &'a self,
        demand: &'a Demand,
        held: &'a HeldQuota,
    ) -> impl Iterator<Item = Shortfall> {
        let Payer { queue: path, .. } = &demand.payer;
        let limits = self.upward(path).flat_map(move |(path, queue)| {
            let quota = &queue.settings.quota;
            let own = demand.exceeds(
                &quota.max,
                quota.max_applications,
                Some(&queue.used),
                held.get(path),
            );
            let personal =
                demand.payer.allowances(&queue.settings).flat_map(move |(holder, allowed)| {
                    let exceeded = demand.exceeds(
                        &allowed.resources,
                        allowed.applications,
                        queue.usage_of(&holder),
                        None,
                    );
                    exceeded.map(move |limit| (holder.clone(), limit))
                });
            (own.map(|limit| (Holder::Everyone, limit)).chain(personal)).map(
                move |(holder, limit)| Shortfall {
                    queue: path.into(),
                    holder,
                    limit,
                    is_of_workload: false,
                },
            )
        });
        limits.take(if path.is_recovery() { 0 } else { usize::MAX })
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.holder.in_queue(&self.queue);
        let needer = if self.is_of_workload { "the gang or application" } else { "the pod" };
        match &self.limit {
            Exceeded::Resource { name, wanted, max, .. } if wanted > max => {
                write!(
                    f,
                    "{needer} can never fit: it needs {wanted:#} {name}, and the limit of {subject} is {max:#}"
                )
            }
            Exceeded::Resource { name, wanted, used, max } => {
                let short = *used + *wanted - *max;
                write!(
                    f,
                    "{subject} is {short:#} {name} short: {used:#} of {max:#} is in use, and {needer} needs {wanted:#}"
                )
            }
            Exceeded::Applications(max) => {
                write!(f, "{subject} is at its limit of {}", Counted(max, "running application"))
            }
        }
    }
}

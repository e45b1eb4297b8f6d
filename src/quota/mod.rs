//! YuniKorn's queues as plain rules: the tree, who may use it, where an application goes, and which
//! waiting pod is next.

mod access;
mod application;
mod cache;
mod config;
mod first_pods;
mod guarantees;
mod limits;
mod member;
mod placement;
mod preemption;
mod record;
mod shortfall;
#[cfg(test)]
mod tests;
mod tree;
mod waiting;

pub use access::{Acl, Filter, Names, is_group_name, is_user_name};
pub use cache::QuotaCache;
pub use config::{
    Allowance, Config, Limit, Lines, Order, PreemptionKeys, PreemptionPolicy, Rule, Settings,
    Source, Template, WILDCARD,
};
pub use first_pods::{FirstPod, FirstPods};
pub use guarantees::Entitlement;
pub use limits::LimitUse;
pub use member::{Affiliation, AppRef, Charge, Member, Refusal, Stage};
pub use placement::{Rejection, Submission, Trial, is_unset_tag};
pub use preemption::{CarriedPriority, shared_depth};
pub use record::LimitsRecord;
pub use shortfall::{LimitId, Shortfall};
pub use tree::{HeldQuota, Holder, Queue, Standing, Tree};

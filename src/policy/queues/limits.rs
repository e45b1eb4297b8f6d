//! User and group limits.

use std::collections::BTreeMap;

use serde_saphyr::Spanned;
use smol_str::SmolStr;

use super::{Checker, document};
use crate::model::Quota;
use crate::model::syntax::Quoted;
use crate::policy::document::Text;
use crate::quota::{Allowance, Limit, WILDCARD, is_group_name, is_user_name};

/// What the queues above allow.
#[derive(Clone, Default)]
pub struct Inherited {
    users: BTreeMap<SmolStr, Allowance>,
    groups: BTreeMap<SmolStr, Allowance>,
}

impl Checker<'_> {
    pub(super) fn limits(
        &mut self,
        written: &[Spanned<document::Limit>],
        quota: &Quota,
    ) -> Vec<Limit> {
        let (mut users_seen, mut groups_seen) = (Vec::new(), Vec::new());
        let limit = |entry: &Spanned<document::Limit>| {
            let document::Limit { users, groups, maxresources, maxapplications, .. } = &entry.value;
            let at = entry.referenced;
            if users.is_empty() && groups.is_empty() {
                self.error(at, "a limit needs users or groups");
            }
            if groups_seen.is_empty() && groups.first().is_some_and(|group| group.value == WILDCARD)
            {
                self.error(at, "the group * needs a named group before it");
            }
            let allowance = Allowance {
                resources: self.resource_limits(maxresources),
                applications: self.applications(maxapplications.as_ref()),
            };
            if maxresources.0.is_empty() && allowance.applications.is_none() {
                self.error(at, "a limit needs maxresources, or maxapplications");
            }
            if allowance.resources.is_all_zero() {
                self.error(at, "maxresources cannot be all zeros");
            }
            self.must_fit(at, ("the limit", &allowance.resources), ("the queue's max", &quota.max));
            if let Some(most) =
                quota.max_applications.filter(|most| allowance.applications > Some(*most))
            {
                self.error(
                    at,
                    format!("the limit's maxapplications is more than the queue's of {most}"),
                );
            }
            Limit {
                users: self.holders(users, &mut users_seen, is_user_name),
                groups: self.holders(groups, &mut groups_seen, is_group_name),
                allowance,
            }
        };
        written.iter().map(limit).collect()
    }

    fn holders(
        &mut self,
        names: &[Text],
        seen: &mut Vec<SmolStr>,
        is_valid: fn(&str) -> bool,
    ) -> Vec<SmolStr> {
        let start = seen.len();
        for name in names {
            let problem = if name.value != WILDCARD && !is_valid(&name.value) {
                Some("is not a valid name here")
            } else if seen.iter().any(|earlier| *earlier == name.value) {
                Some("has a limit on this queue already")
            } else {
                seen.iter()
                    .any(|earlier| earlier == WILDCARD)
                    .then_some("comes after *, which has to be last")
            };
            if let Some(problem) = problem {
                self.error(name.referenced, format!("{} {problem}", Quoted(&name.value)));
            }
            seen.push(name.value.as_str().into());
        }
        seen[start..].to_vec()
    }

    /// No limit may be looser than the one above it for the same name, or else for `*`.
    pub(super) fn inherit_limits(
        &mut self,
        written: &[Spanned<document::Limit>],
        limits: &[Limit],
        inherited: &mut Inherited,
    ) {
        let above = inherited.clone();
        for (entry, Limit { users, groups, allowance }) in written.iter().zip(limits) {
            for name in users {
                self.check_against_ancestors(entry, name, allowance, &above.users);
                tighten(inherited.users.entry(name.clone()).or_default(), allowance);
            }
            for name in groups {
                self.check_against_ancestors(entry, name, allowance, &above.groups);
                tighten(inherited.groups.entry(name.clone()).or_default(), allowance);
            }
        }
    }

    fn check_against_ancestors(
        &mut self,
        entry: &Spanned<document::Limit>,
        name: &str,
        allowance: &Allowance,
        above: &BTreeMap<SmolStr, Allowance>,
    ) {
        let Some(outer) = above.get(name).or_else(|| above.get(WILDCARD)) else { return };
        let whose = format!("an ancestor's limit for {name}");
        self.must_fit(
            entry.referenced,
            ("the limit", &allowance.resources),
            (&whose, &outer.resources),
        );
        if let Some(most) =
            outer.applications.filter(|most| allowance.applications.is_none_or(|own| own > *most))
        {
            let problem = format!(
                "{whose} is {most} applications, so this needs maxapplications from 1 to {most}"
            );
            self.error(entry.referenced, problem);
        }
    }
}

fn tighten(inherited: &mut Allowance, own: &Allowance) {
    inherited.resources = inherited.resources.least_with(&own.resources);
    inherited.applications = own.applications;
}

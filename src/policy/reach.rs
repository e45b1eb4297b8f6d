//! Which plain pods and workloads the API server has to send to berth for a policy to hold.
//!
//! The chart's own webhooks take Spark pods, pods with a `berth.dev/` key, game servers and enforced
//! namespaces. This is the rest, as label selectors.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{Policy, Rule, Scope};
use crate::model::{Labels, keys};

/// The API server tries every webhook on every pod, so past this many the selectors drop their pod
/// labels, which lets more of them be joined.
const MAX_FAIL_CLOSED: usize = 64;
/// While berth is down a pod may wait out each webhook's timeout, so past this many they become
/// one.
const MAX_FAIL_OPEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Labelled {
    Namespace,
    Pod,
}

/// Each label must have one of its values. With no labels, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(pub BTreeMap<(Labelled, SmolStr), BTreeSet<SmolStr>>);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// Pods that are refused while berth is down.
    pub pods_fail_closed: Vec<Selector>,
    /// Pods that are created unchanged while berth is down.
    pub pods_fail_open: Vec<Selector>,
    /// Workloads, whose templates have to be stamped with their submitter for queues, and resizes.
    pub workloads_fail_closed: Option<Selector>,
    pub workloads_fail_open: Option<Selector>,
}

impl Reach {
    pub fn of(policy: &Policy) -> Self {
        let (mut reach, mut closed, mut open) = (Self::default(), Vec::new(), Vec::new());
        if let Some(queues) = &policy.queues {
            let selector = Selector::default().and(Labelled::Namespace, &queues.namespace_labels);
            if !selector.limits_namespaces() {
                open.push(selector.clone());
                reach.workloads_fail_open = Some(selector);
            } else if !selector.is_within_enforced_namespaces() {
                closed.push(selector.clone());
                reach.workloads_fail_closed = Some(selector);
            }
        }
        for rule in policy.rules.iter().filter(|rule| rule.changes_plain_pods()) {
            let Some(selector) = Selector::of(&rule.scope) else { continue };
            if rule.enforce
                && selector.limits_namespaces()
                && !selector.is_within_enforced_namespaces()
            {
                closed.push(selector.clone());
            }
            // A rule that fails closed needs this too, as that webhook skips DaemonSets' pods.
            open.push(selector);
        }
        reach.pods_fail_closed = fewest(closed);
        if reach.pods_fail_closed.len() > MAX_FAIL_CLOSED {
            let wider = reach.pods_fail_closed.into_iter().map(Selector::without_pod_labels);
            reach.pods_fail_closed = fewest(wider);
        }
        reach.pods_fail_open = fewest(open);
        if reach.pods_fail_open.len() > MAX_FAIL_OPEN {
            let one = reach.pods_fail_open.into_iter().reduce(|all, next| all.or(&next));
            reach.pods_fail_open = Vec::from_iter(one);
        }
        reach
    }
}

impl Rule {
    /// Whether it can change a pod that is neither a Spark driver nor an executor.
    pub fn changes_plain_pods(&self) -> bool {
        let has_step = self.steps.iter().any(super::Step::changes_plain_pods);
        self.scope.role.is_none() && (!self.any_pod.is_empty() || has_step)
    }
}

/// Selects exactly what the selectors do, with those joined that can be.
fn fewest(selectors: impl IntoIterator<Item = Selector>) -> Vec<Selector> {
    let mut kept: Vec<Selector> = Vec::new();
    for mut selector in selectors {
        while let Some(at) = kept.iter().position(|other| other.joins_exactly(&selector)) {
            selector = kept.remove(at).or(&selector);
        }
        kept.push(selector);
    }
    kept
}

impl Selector {
    /// `None` if it matches nothing.
    fn of(scope: &Scope) -> Option<Self> {
        let mut selector = Self::default()
            .and(Labelled::Namespace, &scope.namespace_labels)
            .and(Labelled::Pod, &scope.labels);
        if let Some(names) = &scope.namespaces {
            let names: BTreeSet<SmolStr> = names.iter().map(|name| (**name).into()).collect();
            let allowed = selector.0.entry((Labelled::Namespace, keys::NAMESPACE_NAME.into()));
            allowed.and_modify(|one| one.retain(|name| names.contains(name))).or_insert(names);
        }
        selector.0.values().all(|values| !values.is_empty()).then_some(selector)
    }

    fn and(mut self, object: Labelled, labels: &Labels) -> Self {
        self.0.extend(
            labels.iter().map(|(key, value)| ((object, key.clone()), [value.clone()].into())),
        );
        self
    }

    /// The narrowest selector that selects all that either does.
    fn or(mut self, other: &Self) -> Self {
        self.0.retain(|key, values| {
            let Some(more) = other.0.get(key) else { return false };
            values.extend(more.iter().cloned());
            true
        });
        self
    }

    /// Whether [`Self::or`] would select nothing that neither does.
    fn joins_exactly(&self, other: &Self) -> bool {
        let differences = || self.0.values().zip(other.0.values()).filter(|(a, b)| a != b).count();
        self.includes(other)
            || other.includes(self)
            || self.0.keys().eq(other.0.keys()) && differences() == 1
    }

    fn includes(&self, other: &Self) -> bool {
        self.0.iter().all(|(key, values)| other.0.get(key).is_some_and(|own| own.is_subset(values)))
    }

    fn without_pod_labels(mut self) -> Self {
        self.0.retain(|(object, _), _| *object == Labelled::Namespace);
        self
    }

    fn limits_namespaces(&self) -> bool {
        self.0.keys().any(|(object, _)| *object == Labelled::Namespace)
    }

    fn is_within_enforced_namespaces(&self) -> bool {
        let values = self.0.get(&(Labelled::Namespace, keys::ENFORCE.into()));
        values.is_some_and(|values| values.iter().eq(["true"]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::model::NamespaceFacts;
    use crate::samples::{policy, seeded};

    fn selects(selectors: &[Selector], namespace: &NamespaceFacts, pod: &Labels) -> bool {
        selectors.iter().any(|selector| {
            selector.0.iter().all(|((object, key), values)| {
                let labels = if *object == Labelled::Pod { pod } else { &namespace.labels };
                labels.get(key).is_some_and(|value| values.contains(value))
            })
        })
    }

    #[test]
    fn rules_for_spark_pods_need_no_webhook_of_their_own() {
        let rules = "rules:
- {name: conf, enforce: true, spark: {conf: {spark.kubernetes.driver.label.a: b}}, wholeApplication: {}}
- {name: role, match: {role: executor}, set: {labels: {a: b}}}
- {name: steps, steps: [{builtIn: volcano}, {role: driver, set: {labels: {a: b}}}]}
- {name: nowhere, match: {namespaces: []}, set: {labels: {a: b}}}";
        assert_eq!(Reach::of(&policy(rules)), Reach::default());
    }

    #[test]
    fn a_rule_for_each_of_many_tenants_makes_few_webhooks() {
        let reach = |scope: &dyn Fn(usize) -> serde_json::Value| {
            let rule = |n| json!({"name": n, "enforce": true, "match": scope(n), "set": {"labels": {"a": "b"}}});
            let reach = Reach::of(&policy(
                &json!({"rules": (0..500).map(rule).collect::<Vec<_>>()}).to_string(),
            ));
            (reach.pods_fail_closed.len(), reach.pods_fail_open.len())
        };
        assert_eq!(reach(&|n| json!({"namespaces": [n]})), (1, 1));
        assert_eq!(reach(&|n| json!({"namespaces": [n], "labels": {"app": n}})), (1, 1));
        assert_eq!(reach(&|n| json!({"labels": {n.to_string(): "a"}})), (0, 1));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn every_matched_pod_is_sent_and_only_enforced_ones_fail_closed(
            rules in vec((any::<bool>(), option::of(vec(0..3, 1..3)), option::of(0..3), option::of(0..3)), 0..14),
        ) {
            let rules = rules.iter().enumerate().map(|(name, (enforce, names, team, app))| {
                let scope = json!({"namespaces": names, "namespaceLabels": team.map(|team| json!({"team": team})), "labels": app.map(|app| json!({"app": app}))});
                let mut rule = json!({"name": name, "enforce": enforce, "set": {"labels": {"a": "b"}}, "match": {}});
                json_patch::merge(&mut rule["match"], &scope);
                rule.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
                rule
            });
            let policy = policy(&json!({"rules": rules.collect::<Vec<_>>()}).to_string());
            let reach = Reach::of(&policy);
            for case in 0..64 {
                let [name, team, app] = [case % 4, case / 4 % 4, case / 16].map(|n| SmolStr::from(n.to_string()));
                let mut namespace = NamespaceFacts::named(&name.as_str().into());
                namespace.labels.insert("team".into(), team);
                let pod = Labels::from([("app".into(), app)]);
                let matching: Vec<_> = policy.matching(&namespace, &pod).collect();
                let is_enforced = matching.iter().any(|rule| {
                    rule.enforce && (rule.scope.namespaces.is_some() || !rule.scope.namespace_labels.is_empty())
                });
                prop_assert_eq!(selects(&reach.pods_fail_closed, &namespace, &pod), is_enforced);
                prop_assert!(matching.is_empty() || selects(&reach.pods_fail_open, &namespace, &pod));
            }
        }
    }
}

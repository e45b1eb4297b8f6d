//! What a pod asks of the scheduler about other pods: affinity, anti-affinity and topology spread.

use std::sync::Arc;

use smol_str::SmolStr;

use super::Namespace;
use super::object::{
    LabelSelector, PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use super::pod_labels::{KeyHash, LabelHash, PodLabels};
use super::selector::{Labels, Operator, Requirement};

/// The weight of a `ScheduleAnyway` constraint, as the strongest preferred anti-affinity.
const SOFT_SPREAD_WEIGHT: i32 = -100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct InterPod {
    /// Only a pod that matches every required affinity term counts for any, so these share a selector.
    pub affinity: Vec<Term>,
    pub anti_affinity: Arc<[Term]>,
    /// The topology spread constraints with `DoNotSchedule`.
    pub spread: Vec<SpreadConstraint>,
    /// Each with its weight, which is negative for pods to keep away from.
    pub preferred: Vec<(i32, Term)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub selector: Arc<PodSelector>,
    pub topology_key: SmolStr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub term: Term,
    pub max_skew: u32,
    pub min_domains: usize,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// A pod's namespace has to be in each.
    scopes: Vec<Scope>,
    tests: Vec<LabelTest>,
    /// Topology spread does not count terminating pods, and affinity does.
    pub skips_terminating: bool,
}

/// The namespaces that are named or, if there is a selector, match it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Scope {
    names: Vec<Namespace>,
    selector: Option<Vec<Requirement>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LabelTest {
    key: KeyHash,
    /// `None` is any value.
    values: Option<Vec<LabelHash>>,
    is_negated: bool,
}

fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Requirement> {
    let equal =
        |(key, value): (&SmolStr, &SmolStr)| Requirement::new(key, Operator::In, [value.clone()]);
    selector.match_labels.iter().map(equal).chain(selector.match_expressions.iter().cloned())
}

impl From<Requirement> for LabelTest {
    fn from(Requirement { key, operator, values, .. }: Requirement) -> Self {
        let tests_value = !matches!(operator, Operator::Exists | Operator::DoesNotExist);
        Self {
            key: KeyHash::of(&key),
            values: tests_value
                .then(|| values.iter().map(|value| LabelHash::of(&key, value)).collect()),
            is_negated: matches!(operator, Operator::NotIn | Operator::DoesNotExist),
        }
    }
}

impl PodSelector {
    /// A missing label selector matches no pod.
    fn new(scope: Scope, labels: Option<&LabelSelector>) -> Self {
        Self {
            scopes: vec![if labels.is_some() { scope } else { Scope::default() }],
            tests: labels.into_iter().flat_map(requirements).map(LabelTest::from).collect(),
            skips_terminating: false,
        }
    }

    pub(super) fn within(namespace: &Namespace, labels: Option<&LabelSelector>) -> Self {
        Self::new(Scope { names: vec![namespace.clone()], selector: None }, labels)
    }

    fn of_term(term: &PodAffinityTerm, own: &Namespace) -> Self {
        let selector = term.namespace_selector.as_ref().map(|one| requirements(one).collect());
        let is_own = term.namespaces.is_empty() && selector.is_none();
        let names = if is_own { vec![own.clone()] } else { term.namespaces.clone() };
        Self::new(Scope { names, selector }, term.label_selector.as_ref())
    }

    /// The one namespace that it can select pods of, if it names only that.
    pub fn only_namespace(&self) -> Option<&Namespace> {
        self.scopes.iter().find_map(|scope| match (&*scope.names, &scope.selector) {
            ([name], None) => Some(name),
            _ => None,
        })
    }

    pub fn reads_namespace_labels(&self) -> bool {
        self.scopes.iter().flat_map(|scope| &scope.selector).any(|selector| !selector.is_empty())
    }

    /// Whether it matches every pod of its namespaces.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// `of_namespace` gives the labels of the pod's namespace. Only a `namespaceSelector` calls it.
    pub fn matches<'a>(
        &self,
        namespace: &Namespace,
        labels: &PodLabels,
        of_namespace: impl Fn() -> Option<&'a Labels>,
    ) -> bool {
        let holds = |one: &Requirement| {
            one.accepts(of_namespace().and_then(|labels| labels.get(&one.key)).map(SmolStr::as_str))
        };
        let is_in = |scope: &Scope| {
            scope.names.contains(namespace)
                || scope.selector.as_ref().is_some_and(|selector| selector.iter().all(holds))
        };
        let passes = |test: &LabelTest| {
            let is_listed =
                |label| test.values.as_ref().is_none_or(|values| values.contains(&label));
            labels.get(test.key).is_some_and(is_listed) != test.is_negated
        };
        self.scopes.iter().all(is_in) && self.tests.iter().all(passes)
    }
}

impl Term {
    fn of(term: &PodAffinityTerm, own: &Namespace) -> Self {
        let selector = PodSelector::of_term(term, own).into();
        Self { selector, topology_key: term.topology_key.clone() }
    }

    /// A pod's required anti-affinity, if it has any. It constrains other pods too, so it is kept
    /// after the pod is bound.
    pub fn anti_affinity(namespace: &Namespace, spec: &PodSpec) -> Option<Arc<[Self]>> {
        let terms = &spec.affinity.as_ref()?.pod_anti_affinity.required;
        (!terms.is_empty()).then(|| terms.iter().map(|term| Self::of(term, namespace)).collect())
    }
}

impl SpreadConstraint {
    fn of(written: &TopologySpreadConstraint, namespace: &Namespace, labels: &Labels) -> Self {
        let mut selector = PodSelector::within(namespace, written.label_selector.as_ref());
        let like_own =
            |key: &SmolStr| Some(Requirement::new(key, Operator::In, [labels.get(key)?.clone()]));
        selector
            .tests
            .extend(written.match_label_keys.iter().filter_map(like_own).map(LabelTest::from));
        selector.skips_terminating = true;
        Self {
            term: Term { selector: selector.into(), topology_key: written.topology_key.clone() },
            max_skew: written.max_skew,
            min_domains: written.min_domains.max(1),
            honours_affinity: written.node_affinity_policy != "Ignore",
            honours_taints: written.node_taints_policy == "Honor",
        }
    }
}

impl InterPod {
    /// `None` if the pod has no pod affinity, anti-affinity or topology spread.
    pub fn of(namespace: &Namespace, labels: &Labels, spec: &PodSpec) -> Option<Arc<Self>> {
        if spec.affinity.is_none() && spec.topology_spread_constraints.is_empty() {
            return None;
        }
        let anti_affinity = Term::anti_affinity(namespace, spec).unwrap_or_default();
        let mut all = Self { anti_affinity, ..Self::default() };
        for written in &spec.topology_spread_constraints {
            let constraint = SpreadConstraint::of(written, namespace, labels);
            if written.when_unsatisfiable == "ScheduleAnyway" {
                all.preferred.push((SOFT_SPREAD_WEIGHT, constraint.term));
            } else {
                all.spread.push(constraint);
            }
        }
        if let Some(affinity) = &spec.affinity {
            let (required, mut joint) = (&affinity.pod_affinity.required, PodSelector::default());
            for one in required.iter().map(|term| PodSelector::of_term(term, namespace)) {
                joint.scopes.extend(one.scopes);
                joint.tests.extend(one.tests);
            }
            let joint = Arc::new(joint);
            let keys = required.iter().map(|term| term.topology_key.clone());
            all.affinity
                .extend(keys.map(|topology_key| Term { selector: joint.clone(), topology_key }));
            for (sign, terms) in [(1, &affinity.pod_affinity), (-1, &affinity.pod_anti_affinity)] {
                let weighted = |one: &WeightedPodAffinityTerm| {
                    (one.weight.saturating_mul(sign), Term::of(&one.pod_affinity_term, namespace))
                };
                all.preferred.extend(terms.preferred.iter().map(weighted));
            }
        }
        (all != Self::default()).then(|| all.into())
    }

    /// The selectors of the terms and constraints that can rule a node out.
    pub fn required(&self) -> impl Iterator<Item = &Arc<PodSelector>> {
        let spread = self.spread.iter().map(|constraint| &constraint.term);
        self.affinity.iter().chain(&*self.anti_affinity).chain(spread).map(|term| &term.selector)
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Arc<PodSelector>> {
        self.required().chain(self.preferred.iter().map(|(_, term)| &term.selector))
    }
}

//! Where pods stand: at the gate, past admission, and over the nodes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::survey::PodSurvey;
use super::{Doctor, Fault, Findings, NAMED, fault, some_of, some_pods};
use crate::engine::{Effect, EffectKind, Engine, Update};
use crate::model::object::PodObject;
use crate::model::{Pod, PodRef, Taint, WorkloadName};
use crate::place::Balance;
use crate::runtime::Settled;
use crate::runtime::explain::ExplainError;

pub fn skipped(survey: &PodSurvey) -> Vec<Fault> {
    if survey.skipped.is_empty() {
        return Vec::new();
    }
    let problem = format!(
        "admission would change {}: berth was down, the pod is outside the webhooks' scope, the rule is newer, or spec.nodeName was set",
        some_pods(&survey.skipped)
    );
    let fix = "create them again. Label their namespace berth.dev/enforce=true to have such pods refused instead";
    vec![fault(problem, fix)]
}

/// Gated pods that can never be released, all for one reason.
struct Hopeless {
    why: String,
    pods: Vec<PodRef>,
}

impl Doctor<'_> {
    pub(super) fn topology(&self, survey: &PodSurvey) -> Vec<Fault> {
        let mut labels = survey.topology_labels.clone();
        if self.policy.rules.iter().any(|rule| rule.whole.is_some_and(|whole| whole.one_zone)) {
            labels.insert(self.policy.topology.zone_label.clone());
        }
        let objects = self.cluster.engine.admission_view().objects;
        // A tainted node, such as one of the control plane, is most often meant to be left out.
        let open = || objects.nodes().filter(|node| node.taints.iter().all(Taint::is_soft));
        let lacking = |label: &smol_str::SmolStr| {
            let nodes = some_of(
                open().filter(|node| node.label(label).is_none()).map(|node| node.name.to_string()),
            );
            let fix = format!(
                "kubectl label node NAME {label}=VALUE, or name your own label under `topology` in berth.yaml"
            );
            (!nodes.is_empty())
                .then(|| fault(format!("{label} is in use, and is not on {nodes}"), fix))
        };
        labels.iter().filter_map(lacking).collect()
    }

    /// A pod may wait at the gate. It is stuck if it could be released and has not been, or never can be.
    pub(super) async fn stuck(&self) -> Findings {
        let Settled { simulation, effects, .. } = self.cluster.settled().await;
        let long_ago = Some(simulation.now.checked_sub(self.grace)?);
        let (mut free, mut hopeless) = (Vec::new(), BTreeMap::new());
        for event in simulation.refusals.values() {
            let is_old = |pod: &&Pod| Some(pod.created.into()) <= long_ago;
            if let Some(pod) = simulation.engine.cache().pod(&event.about).filter(is_old) {
                let first = || Hopeless { why: event.in_words(), pods: Vec::new() };
                hopeless.entry(&*event.reason).or_insert_with(first).pods.push(pod.id.clone());
            }
        }
        for Effect { pod, kind } in effects {
            let unbound =
                simulation.engine.cache().pod(&pod.uid).and_then(|pod| pod.unbound.as_deref());
            match (kind, unbound.filter(|unbound| unbound.created <= long_ago)) {
                (EffectKind::Update(_, Update::Ungate(_)), Some(_)) => free.push(pod),
                (EffectKind::Event(event), Some(unbound))
                    if unbound.gated_by_us && event.is_hopeless() =>
                {
                    let first = || Hopeless { why: event.to_string(), pods: Vec::new() };
                    hopeless.entry(event.reason()).or_insert_with(first).pods.push(pod);
                }
                _ => {}
            }
        }
        let mut faults: Vec<_> = (hopeless.into_values())
            .map(|Hopeless { why, pods }| {
                // The message is the first pod's, and may name its queue or its gang's size.
                let others = match pods.split_first() {
                    Some((_, rest)) if !rest.is_empty() => {
                        format!(". A cause of that kind also holds back {}", some_pods(rest))
                    }
                    _ => String::new(),
                };
                fault(
                    format!("{}: {why}{others}", some_pods(&pods[..1])),
                    "remove that cause, or delete the pod; `berth explain POD` says more",
                )
            })
            .collect();
        if self.is_any_still_gated(&free[..free.len().min(NAMED)]).await? {
            let fix = "see that berth has a leader, and read that replica's log";
            faults.push(fault(
                format!("nothing holds back {}, yet the gate is still there", some_pods(&free)),
                fix,
            ));
        }
        Ok(faults)
    }

    /// Reads the pods again, since they may have been released just after the snapshot was taken.
    async fn is_any_still_gated(&self, pods: &[PodRef]) -> anyhow::Result<bool> {
        for pod in pods {
            let name = WorkloadName::new("Pod", &pod.name());
            match self.cluster.whole_object(&pod.namespace, &name).await {
                Err(ExplainError::NotFound(..)) => {}
                found => {
                    if PodObject::deserialize(found?)?.spec.has_our_gate() {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    pub(super) fn drift(&self) -> Vec<Fault> {
        self.cluster.engine.read(Self::drifted_groups)
    }

    fn drifted_groups(engine: &Engine) -> Vec<Fault> {
        let (cache, snapshot) = (engine.cache(), engine.snapshot(Timestamp::now()));
        let drifted = cache.spread_groups().into_iter().filter_map(|group| {
            let balance = Balance::of(snapshot, &group).filter(Balance::has_drifted)?;
            let fullest = &balance.shares.iter().max_by_key(|share| share.pods)?.node.name;
            let problem = format!("the group {} has a skew of {}", balance.title, balance.skew?);
            let fix = format!(
                "berth never moves a pod: roll the workload, or delete some of its pods on {fullest}"
            );
            Some(fault(problem, fix))
        });
        drifted.collect()
    }
}

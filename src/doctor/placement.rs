//! Where pods stand: at the gate, past admission, and over the nodes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::census::Census;
use super::{Doctor, Fault, Findings, NAMED, fault, some_of, some_pods};
use crate::cluster::explain::NoAnswer;
use crate::gate::{Action, Change, Deed};
use crate::model::object::PodObject;
use crate::model::{PodRef, Taint};
use crate::place::{Balance, Scene};

pub fn skipped(census: &Census) -> Vec<Fault> {
    let problem = format!(
        "admission would change {}: berth was down, the pod is outside the webhooks' scope, the rule is newer, or spec.nodeName was set",
        some_pods(&census.skipped)
    );
    let mend = "create them again. Label their namespace berth.dev/enforce=true to have such pods refused instead";
    Vec::from_iter((!census.skipped.is_empty()).then(|| fault(problem, mend)))
}

impl Doctor<'_> {
    pub(super) fn topology(&self, census: &Census) -> Vec<Fault> {
        let mut labels = census.topology_labels.clone();
        if self.policy.rules.iter().any(|rule| rule.whole.is_some_and(|whole| whole.one_zone)) {
            labels.insert(self.policy.topology.zone_label.clone());
        }
        let state = self.cluster.state.lock();
        // A tainted node, such as one of the control plane, is most often meant to be left out.
        let open = || state.ledger.nodes().filter(|node| node.taints.iter().all(Taint::is_soft));
        let lacking = |label: &smol_str::SmolStr| {
            let nodes = some_of(
                open().filter(|node| node.label(label).is_none()).map(|node| node.name.to_string()),
            );
            let mend = format!(
                "kubectl label node NAME {label}=VALUE, or name your own label under `topology` in berth.yaml"
            );
            (!nodes.is_empty())
                .then(|| fault(format!("{label} is in use, and is not on {nodes}"), mend))
        };
        labels.iter().filter_map(lacking).collect()
    }

    /// Waiting is no fault. Stuck is a pod that could go and has not, or one that never can.
    pub(super) async fn stuck(&self) -> Findings {
        let mut rehearsal = self.cluster.rehearsal(self.policy);
        let long_ago = Some(rehearsal.now.checked_sub(self.grace)?);
        let (mut free, mut hopeless) = (Vec::new(), BTreeMap::<_, (String, Vec<PodRef>)>::new());
        let may_lack_grants = rehearsal.may_lack_grants();
        let actions = self.cluster.rehearse(&mut rehearsal, None).await;
        let is_in_doubt =
            |pod: &PodRef| may_lack_grants && rehearsal.gate.books().member(&pod.uid).is_some();
        for Action { pod, deed } in actions {
            let pending = rehearsal.ledger.pod(&pod.uid).and_then(|pod| pod.pending.as_deref());
            match (deed, pending.filter(|pending| pending.created <= long_ago)) {
                (Deed::Change(_, Change::Ungate(_)), Some(_)) if !is_in_doubt(&pod) => {
                    free.push(pod)
                }
                (Deed::Tell(notice), Some(pending))
                    if pending.gated_by_us && notice.is_hopeless() =>
                {
                    hopeless
                        .entry(notice.reason())
                        .or_insert_with(|| (notice.to_string(), Vec::new()))
                        .1
                        .push(pod);
                }
                _ => {}
            }
        }
        let mut faults: Vec<_> = (hopeless.into_values())
            .map(|(why, pods)| {
                fault(
                    format!("{}: {why}", some_pods(&pods)),
                    "remove that cause, or delete the pod; `berth explain POD` says more",
                )
            })
            .collect();
        if self.is_any_still_gated(&free[..free.len().min(NAMED)]).await? {
            let mend = "see that berth has a leader, and look in its log for failed writes";
            faults.push(fault(
                format!("nothing holds back {}, yet the gate is still there", some_pods(&free)),
                mend,
            ));
        }
        Ok(faults)
    }

    /// The snapshot may have caught them on their way out.
    async fn is_any_still_gated(&self, pods: &[PodRef]) -> anyhow::Result<bool> {
        for pod in pods {
            match self.cluster.whole_pod(&pod.namespace, &pod.name).await {
                Err(NoAnswer::NoSuchPod(..)) => {}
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
        let ledger = &self.cluster.state.lock().ledger;
        let scene = Scene::new(ledger, self.policy, Timestamp::now());
        let drifted = ledger.spread_groups().into_iter().filter_map(|group| {
            let balance = Balance::of(scene, &group).filter(Balance::has_drifted)?;
            let fullest = &balance.shares.iter().max_by_key(|share| share.pods)?.node.name;
            let mend = format!("berth never moves a pod: roll the workload, or delete some of its pods on {fullest}");
            Some(fault(format!("the group {} has a skew of {}", balance.title, balance.skew?), mend))
        });
        drifted.collect()
    }
}

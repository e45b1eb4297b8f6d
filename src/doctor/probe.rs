//! Dry-run pods, which show what the API server really sends to berth.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::installation::Installation;
use super::{Doctor, Findings, fault};
use crate::model::object::PodObject;
use crate::model::{Labels, Namespace, NamespaceFacts, Role, User, keys};
use crate::policy::Rule;
use crate::runtime::{DRY_RUN, create_pod, describe};
use crate::webhook::Trace;

/// In how many namespaces a pod is tried before a check gives up.
const TRIES: usize = 20;
const WIDEN: &str = "berth's leader widens the webhooks to fit the policy in force, so see that this is that policy, that berth runs with --publish-policy, and that its log has no failed write";

/// A pod that is small and restricted, so that neither a quota nor Pod Security refuses it.
fn probe(labels: &Labels) -> Value {
    let amounts = json!({"cpu": "1m", "memory": "1Mi"});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "berth-doctor-", "labels": labels},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe", "image": "probe", "resources": {"requests": amounts, "limits": amounts},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

impl Doctor<'_> {
    async fn dry_run(&self, namespace: &Namespace, pod: &Value) -> kube::Result<PodObject> {
        create_pod(&self.client, namespace, pod, &DRY_RUN).await
    }

    pub(super) async fn webhook(&self, installed: &Installation) -> Findings {
        if installed.webhooks.is_none() {
            let problem = "there is no MutatingWebhookConfiguration named berth";
            return Ok(vec![fault(problem, "install the chart or the manifests")]);
        }
        // Only berth itself refuses this key, so that refusal is its answer.
        let mut pod = probe(&Labels::new());
        pod["metadata"]["annotations"] = json!({"berth.dev/doctor": ""});
        let answer = self.dry_run(&self.namespace, &pod).await.map_err(|error| describe(&error));
        Ok(vec![match answer {
            Err(message) if message.contains("berth.dev/doctor: unknown key") => {
                return Ok(Vec::new());
            }
            Err(message) if message.contains("x509") || message.contains("certificate") => fault(
                format!("the API server does not trust berth: {message}"),
                "make the webhooks' caBundle the CA of berth's certificate; --manage-certs does that by itself",
            ),
            Err(message) if message.contains("failed calling webhook") => fault(
                format!("berth does not answer: {message}"),
                "see that its pods are ready, and that the control plane can reach their port https; the chart's values ports.https and hostNetwork change it",
            ),
            Err(message) => {
                bail!("cannot try a pod in {}; choose another with -n: {message}", self.namespace)
            }
            Ok(_) => fault(
                format!(
                    "a pod that asks for something in {} got past the webhooks",
                    self.namespace
                ),
                "apply the chart's webhook configuration again",
            ),
        }])
    }

    pub(super) async fn scope(&self) -> Findings {
        let mut faults = Vec::new();
        for rule in &self.policy.rules {
            for namespaces in self.namespace_sets(|facts| rule.scope.covers(facts)) {
                if let Some(pod) = self.pod_for(rule, &namespaces[0]).await?
                    && let Some(namespace) = self.out_of_scope(&namespaces, &pod).await?
                {
                    let problem = format!(
                        "the rule {} matches pods that are not sent to berth, as in {namespace}",
                        rule.name
                    );
                    faults.push(fault(problem, WIDEN));
                }
            }
        }
        let is_queued =
            |facts: &NamespaceFacts| self.policy.queues.iter().any(|all| all.selects(facts));
        for namespaces in self.namespace_sets(is_queued) {
            if let Some(namespace) = self.out_of_scope(&namespaces, &probe(&Labels::new())).await? {
                faults.push(fault(
                    format!("queues select {namespace}, whose pods are not sent to berth"),
                    WIDEN,
                ));
            }
        }
        Ok(faults)
    }

    /// The covered namespaces in up to two sets, enforced or not, since each set has its own webhooks.
    /// No set is empty.
    fn namespace_sets(&self, is_covered: impl Fn(&NamespaceFacts) -> bool) -> Vec<Vec<Namespace>> {
        let mut sets = BTreeMap::<_, BTreeSet<_>>::new();
        for facts in self.cluster.engine.admission_view().objects.namespaces() {
            if is_covered(facts) && !keys::SYSTEM_NAMESPACES.contains(&&*facts.name) {
                sets.entry(facts.is_enforced()).or_default().insert(facts.name.clone());
            }
        }
        sets.into_values().map(Vec::from_iter).collect()
    }

    /// The plainest pod that the rule changes.
    async fn pod_for(&self, rule: &Rule, namespace: &Namespace) -> Result<Option<Value>> {
        for role in [None, Some(Role::Driver), Some(Role::Executor)] {
            let mut labels = rule.scope.labels.clone();
            if let Some(role) = role {
                labels.insert(keys::SPARK_ROLE.into(), role.as_str().into());
            }
            let (pod, trace) = (probe(&labels), RefCell::<Trace>::default());
            let object = PodObject::deserialize(&pod)?;
            let lookups = self.cluster.look_up_for(&object, namespace).await?;
            self.cluster
                .decide(&object, &pod.to_string(), &lookups, &User::nobody(), Some(&trace))
                .ok();
            let mut candidates = trace.into_inner().injected.into_iter();
            if candidates.any(|one| one.rule == rule.name && one.overridden_by.is_none()) {
                return Ok(Some(pod));
            }
        }
        Ok(None)
    }

    /// Returns a namespace from which the pod is not sent to berth. The first that accepts the pod
    /// stands for all, since some may refuse it for reasons of their own, such as a quota.
    async fn out_of_scope<'n>(
        &self,
        namespaces: &'n [Namespace],
        pod: &Value,
    ) -> Result<Option<&'n Namespace>> {
        let mut refusal = String::new();
        for namespace in namespaces.iter().take(TRIES) {
            match self.dry_run(namespace, pod).await.map_err(|error| describe(&error)) {
                Ok(made) => {
                    let was_sent =
                        made.metadata.annotations.keys().any(|key| key.starts_with(keys::PREFIX));
                    return Ok((!was_sent).then_some(namespace));
                }
                // Denied by one of berth's webhooks, or sent to one that is down.
                Err(message) if message.contains(".berth.dev\"") => return Ok(None),
                Err(message) => refusal = format!("in {namespace}: {message}"),
            }
        }
        bail!("cannot try a pod {refusal}")
    }
}

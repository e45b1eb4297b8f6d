//! A model API server: objects with resource versions, and one watch that can lag.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::{Kind, WatchEvent};
use crate::engine::{Effect, EffectKind, Outcome, Reply};
use crate::model::object::BudgetObject;
use crate::model::{AppId, Budget, Node, NodeSelectorTerm, Pod, ResourceVersion, keys};
use crate::samples::Sample;
use crate::spark::Size;
use crate::wire::placeholder;
use crate::wire::write::{self, PodPatch, Target};

/// A pod's name is its UID too.
#[derive(Clone)]
pub struct StoredPod {
    pub sample: Sample,
    pub facts: Pod,
}

#[derive(Default)]
pub struct ApiServer {
    pub nodes: BTreeMap<String, Sample>,
    pub node_facts: BTreeMap<String, Node>,
    pub pods: BTreeMap<String, StoredPod>,
    /// By name. Each has a UID of its own, since a name is used again.
    pub placeholders: BTreeMap<String, StoredPod>,
    /// Whether an admission policy refuses new placeholders.
    pub refuses_placeholders: bool,
    /// How many pods of each gang have run to their end.
    pub finished: BTreeMap<AppId, usize>,
    /// Drivers' sizes, by the name of their ConfigMap.
    pub sizes: BTreeMap<String, Size>,
    /// The node affinity of each claim's volume.
    pub volumes: BTreeMap<String, Vec<NodeSelectorTerm>>,
    /// Pod, reason and message.
    pub events: Vec<(String, &'static str, String)>,
    pub created: Vec<Value>,
    pub evicted: Vec<Pod>,
    /// Pods whose updates and evictions a policy refuses.
    pub refused_pods: BTreeSet<String>,
    /// By UID. An eviction uses up one of its disruptions, and only [`ApiServer::put_budget`] restores any.
    pub budgets: BTreeMap<String, Budget>,
    /// How long an evicted pod takes to go.
    pub grace_period: SignedDuration,
    pub watch: VecDeque<WatchEvent>,
    version: u64,
}

impl ApiServer {
    pub fn put_node(&mut self, sample: Sample) {
        let node = sample.node();
        self.nodes.insert(node.name.to_string(), sample);
        self.node_facts.insert(node.name.to_string(), node.clone());
        self.watch.push_back(WatchEvent::Node(node));
    }

    pub fn remove_node(&mut self, name: &str) {
        self.nodes.remove(name);
        self.node_facts.remove(name);
        self.watch.push_back(WatchEvent::Deleted(Kind::Nodes, name.into()));
    }

    /// Gives the pod a new version, and sends that to the watch.
    fn next_version_of(&mut self, sample: Sample) -> StoredPod {
        self.version += 1;
        let sample = sample.version(self.version);
        let facts = sample.facts();
        self.watch.push_back(WatchEvent::Pod(facts.clone()));
        StoredPod { sample, facts }
    }

    pub fn put(&mut self, sample: Sample) {
        let pod = self.next_version_of(sample);
        self.pods.insert(pod.facts.id.name().to_string(), pod);
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(Sample) -> Sample) {
        let stored = self.pods.remove(name).unwrap();
        self.put(edit(stored.sample));
    }

    pub fn delete(&mut self, name: &str) {
        self.pods.remove(name);
        self.watch.push_back(WatchEvent::Deleted(Kind::Pods, name.into()));
    }

    /// For the pods with the label `app=NAME`.
    pub fn put_budget(&mut self, namespace: &str, name: &str, allowed: u32) {
        let object = json!({
            "metadata": {"namespace": namespace, "uid": name},
            "spec": {"selector": {"matchLabels": {"app": name}}},
            "status": {"disruptionsAllowed": allowed},
        });
        let budget = Budget::from(BudgetObject::deserialize(object).unwrap());
        self.watch.push_back(WatchEvent::Budget(budget.clone()));
        self.budgets.insert(name.into(), budget);
    }

    pub fn budget_over(&self, pod: &Pod) -> Option<&Budget> {
        let covers =
            |budget: &&Budget| budget.selector.matches(&pod.id.namespace, &pod.labels, || None);
        self.budgets.values().find(covers).filter(|_| pod.node.is_some() && !pod.is_terminating())
    }

    pub fn put_placeholder(&mut self, sample: Sample) {
        let pod = self.next_version_of(sample);
        self.placeholders.insert(pod.facts.id.name().to_string(), pod);
    }

    pub fn delete_placeholder(&mut self, name: &str) {
        let uid = self.placeholders.remove(name).unwrap().facts.id.whole_uid();
        self.watch.push_back(WatchEvent::Deleted(Kind::Pods, (*uid).into()));
    }

    fn execute_for_placeholder(
        &mut self,
        Effect { pod, kind }: &Effect,
        now: Timestamp,
    ) -> Outcome {
        let (name, existing) = (&*pod.name(), self.placeholders.get(&*pod.name()));
        match kind {
            EffectKind::CreatePlaceholder(..) if self.refuses_placeholders => {
                return Outcome::Refused("a policy forbids it".into());
            }
            EffectKind::CreatePlaceholder(id, shape) if existing.is_none() => {
                let created = Timestamp::from_second(now.as_second()).unwrap();
                let uid = format!("{name}@{}", self.version);
                let more = json!({
                    "metadata": {"uid": uid, "creationTimestamp": created},
                    "spec": {"priority": if shape.is_preemptible { -10 } else { 0 }},
                });
                self.put_placeholder(Sample(placeholder::pod(*id, shape, "berth")).with(more));
            }
            EffectKind::DeletePlaceholder if existing.is_some_and(|one| one.facts.id == *pod) => {
                self.delete_placeholder(name)
            }
            _ => return Outcome::Conflict,
        }
        Outcome::Ok(Reply::Empty)
    }

    /// A bound pod stays for its grace period.
    pub fn terminate(&mut self, name: &str, now: Timestamp) {
        let pod = &self.pods[name].facts;
        if pod.node.is_none() || self.grace_period.is_zero() {
            self.delete(name);
        } else if !pod.is_terminating() {
            let deadline = now + self.grace_period;
            self.edit(name, |pod| pod.with(json!({"metadata": {"deletionTimestamp": deadline}})));
        }
    }

    /// As after a 410: the events that were on their way are lost, and lists take their place.
    pub fn relist(&mut self) {
        let nodes = self.node_facts.values().cloned().map(WatchEvent::Node);
        let pods = self
            .pods
            .values()
            .chain(self.placeholders.values())
            .map(|pod| WatchEvent::Pod(pod.facts.clone()));
        let budgets = self.budgets.values().cloned().map(WatchEvent::Budget);
        self.watch.clear();
        for (kind, objects) in [
            (Kind::Nodes, nodes.collect::<Vec<_>>()),
            (Kind::Budgets, budgets.collect()),
            (Kind::Pods, pods.collect()),
        ] {
            self.watch.push_back(WatchEvent::ListStarted(kind));
            self.watch.extend(objects);
            self.watch.push_back(WatchEvent::ListEnded(kind));
        }
    }

    /// Carries out the effect, but no more than `patches` of an update's requests.
    pub fn execute(
        &mut self,
        effect @ Effect { pod, kind }: &Effect,
        patches: usize,
        now: Timestamp,
    ) -> Outcome {
        let name = &*pod.name();
        if &*pod.namespace == keys::PLACEHOLDER_NAMESPACE {
            return self.execute_for_placeholder(effect, now);
        }
        if let EffectKind::FindVictims(search) = kind {
            return Outcome::Ok(Reply::Victims(search.solve()));
        }
        if let EffectKind::Event(event) = kind {
            self.events.push((name.into(), event.reason(), event.to_string()));
        }
        if let EffectKind::OwnerEvent(owner, event) = kind {
            let about = format!("{}/{}", owner.kind, owner.name);
            self.events.push((about, event.reason(), event.to_string()));
        }
        let Some(current) = self.pods.get(name) else { return Outcome::Conflict };
        let is_write = matches!(
            kind,
            EffectKind::Update(..)
                | EffectKind::Annotate(_)
                | EffectKind::Evict(_)
                | EffectKind::DryRunEviction
        );
        if is_write && self.refused_pods.contains(name) {
            return Outcome::Refused("a policy forbids it".into());
        }
        match kind {
            EffectKind::Update(version, _) if *version != current.facts.version => {
                return Outcome::Conflict;
            }
            EffectKind::Update(version, update) => {
                let written = write::patches(update)
                    .into_iter()
                    .take(patches)
                    .filter(|patch| patch.target != Target::DryRun)
                    .map(|patch| self.patch(name, patch));
                return Outcome::Ok(Reply::Written(written.last().unwrap_or(*version)));
            }
            EffectKind::Annotate(pairs) => _ = self.patch(name, write::annotations(pod, pairs)),
            EffectKind::Evict(_) | EffectKind::DryRunEviction
                if self
                    .budget_over(&current.facts)
                    .is_some_and(|budget| budget.disruptions_allowed == 0) =>
            {
                return Outcome::Refused("it would violate a disruption budget".into());
            }
            EffectKind::Event(_)
            | EffectKind::CountFinished(_)
            | EffectKind::ReadVolumes(_)
            | EffectKind::ReadSize(_)
            | EffectKind::OwnerEvent(..)
            | EffectKind::DryRunEviction
            | EffectKind::FindVictims(_)
            | EffectKind::CheckResourceQuota(_)
            | EffectKind::CreatePlaceholder(..)
            | EffectKind::DeletePlaceholder => {}
            EffectKind::Evict(_) => {
                let pod = current.facts.clone();
                if let Some(budget) = self.budget_over(&pod).cloned() {
                    self.put_budget(&budget.namespace, &budget.uid, budget.disruptions_allowed - 1);
                }
                if !pod.is_terminating() {
                    self.evicted.push(pod);
                }
                self.terminate(name, now);
            }
            EffectKind::Create(resources) => self.created.extend(resources.iter().cloned()),
        }
        self.read(kind).unwrap_or(Outcome::Ok(Reply::Empty))
    }

    /// `None` unless the effect is a read.
    pub fn read(&self, kind: &EffectKind) -> Option<Outcome> {
        Some(match kind {
            EffectKind::CountFinished(gang) => {
                let of_owner =
                    self.finished.get(&gang.app).map(|count| (Some((*gang.app).into()), *count));
                Outcome::Ok(Reply::Finished(of_owner.into_iter().collect()))
            }
            EffectKind::ReadVolumes(claims) => {
                let volumes = claims.iter().map(|claim| self.volumes.get(claim.as_str()).cloned());
                let missing = Outcome::Refused("a claim does not exist".into());
                volumes
                    .collect::<Option<_>>()
                    .map_or(missing, |all| Outcome::Ok(Reply::Volumes(all)))
            }
            EffectKind::ReadSize(sources) => {
                let size = self.sizes.get(sources.conf.as_str()).cloned();
                size.map_or(Outcome::Unknown("not found".into()), |size| {
                    Outcome::Ok(Reply::Size(Ok(size.into())))
                })
            }
            _ => return None,
        })
    }

    /// A patch that changes nothing makes no new version.
    fn patch(&mut self, name: &str, patch: PodPatch) -> ResourceVersion {
        let patched = self.pods[name].sample.clone().with(patch.body);
        if patched.0 != self.pods[name].sample.0 {
            self.put(patched);
        }
        self.pods[name].facts.version
    }
}

//! A model of kube-scheduler, written apart from berth's own idea of what fits.

use serde_json::json;

use super::owners::Rule;
use super::run::Run;
use super::setup::ZONE;
use crate::model::{Node, Pod, Quantity, Taint};
use crate::webhook::Via;

fn selects(pod: &Pod, node: &Node) -> bool {
    let terms = &pod.unbound.as_ref().unwrap().constraints.required;
    terms.is_empty() || terms.iter().any(|term| term.matches(&node.name, &node.labels))
}

impl Run {
    /// The CPU that is left beside the node's bound pods, and its nominated pods of at least this priority.
    pub fn cpu_free_on(&self, node: &Node, asking: &Pod) -> Quantity {
        let is_there = |pod: &&Pod| {
            let nominated = pod
                .unbound
                .as_ref()
                .filter(|_| pod.priority >= asking.priority)
                .and_then(|unbound| unbound.nominated.as_ref());
            pod.id != asking.id && pod.node.as_ref().or(nominated) == Some(&node.name)
        };
        let api = &self.world.api;
        let pods = api.pods.values().chain(api.placeholders.values());
        let pods = pods.map(|pod| &pod.facts).filter(is_there);
        pods.fold(node.allocatable.cpu, |free, pod| free - pod.requests.cpu)
    }

    /// Whether the node meets the [`Rule`] of the pod's owner. Only bound pods count.
    fn keeps_rule(&self, pod: &Pod, node: &Node) -> bool {
        let (api, owner) = (&self.world.api, self.owner_of(&pod.id.name()));
        let peers =
            api.pods.iter().filter(|(name, _)| owner.owns(name)).map(|(_, peer)| &peer.facts);
        let homes: Vec<_> = peers
            .filter_map(|peer| Some((peer, api.node_facts.get(&**peer.node.as_ref()?)?)))
            .collect();
        let in_zone = |of: &Node, home: &Node| of.label(ZONE) == home.label(ZONE);
        match owner.rule() {
            None => true,
            Some(Rule::OnePerNode) => homes.iter().all(|(_, home)| home.name != node.name),
            Some(Rule::AllInOneZone) => {
                homes.is_empty() || homes.iter().any(|(_, home)| in_zone(node, home))
            }
            Some(Rule::EvenOverZones) => {
                let count = |of: &Node| {
                    let counted = homes
                        .iter()
                        .filter(|(peer, home)| !peer.is_terminating() && selects(pod, home));
                    counted.filter(|(_, home)| in_zone(of, home)).count()
                };
                api.node_facts
                    .values()
                    .filter(|other| selects(pod, other))
                    .all(|other| count(node) <= count(other))
            }
            Some(Rule::Volume) => {
                api.volumes.contains_key(&owner.name)
                    && node.label(ZONE).is_some_and(|zone| zone == "z0")
            }
            Some(Rule::Hidden) => &*node.name != "n0",
        }
    }

    /// The filters that are the same for every pod: taints, node affinity and room.
    fn fits(&self, pod: &Pod, node: &Node) -> bool {
        node.taints.iter().all(Taint::is_soft)
            && selects(pod, node)
            && self.cpu_free_on(node, pod) >= pod.requests.cpu
    }

    pub fn feasible_nodes(&self, pod: &Pod) -> Vec<String> {
        let nodes = self.world.api.node_facts.values();
        let feasible = nodes.filter(|node| self.fits(pod, node) && self.keeps_rule(pod, node));
        feasible.map(|node| node.name.to_string()).collect()
    }

    /// A pod that has failed is tried again only when it changes, or when room may have come free.
    pub fn schedulable_pods(&self) -> Vec<String> {
        let is_active = |pod: &Pod| {
            pod.unbound.is_some()
                && !pod.is_gated()
                && self.unschedulable.get(&*pod.id.name()) != Some(&pod.version)
        };
        self.world
            .api
            .pods
            .iter()
            .filter(|(_, pod)| is_active(&pod.facts))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Binds one placeholder, if any fits. Returns whether it did.
    pub fn schedule_a_placeholder(&mut self) -> bool {
        let api = &self.world.api;
        let unbound = api.placeholders.iter().filter(|(_, pod)| pod.facts.node.is_none());
        let pairs = unbound.flat_map(|one| api.node_facts.values().map(move |node| (one, node)));
        let fitting = pairs.filter(|((_, pod), node)| self.fits(&pod.facts, node));
        let fitting: Vec<_> =
            fitting.map(|((name, _), node)| (name.clone(), node.name.clone())).collect();
        let Some((name, node)) = self.rng.choice(fitting) else { return false };
        self.log(format_args!("bind {name} to {node}"));
        self.world.bind_placeholder(&name, &node);
        true
    }

    pub fn calls_extender(&self, name: &str) -> bool {
        self.settings.via != Via::Gate && self.world.api.pods[name].sample.object().spec.is_marked()
    }

    pub fn schedule(&mut self, name: &str) {
        let stored = self.world.api.pods[name].clone();
        let feasible = self.feasible_nodes(&stored.facts);
        let nominee =
            stored.facts.unbound.as_ref().and_then(|unbound| unbound.nominated.as_deref());
        let all: Vec<&str> = feasible.iter().map(String::as_str).collect();
        let nominated: Vec<&str> =
            all.iter().copied().filter(|node| Some(*node) == nominee).collect();
        for mut nodes in [nominated, all].into_iter().filter(|nodes| !nodes.is_empty()) {
            if self.calls_extender(name) {
                // The runtime answers with an error, which the scheduler retries.
                if self.world.engine.cache().is_listing_pods() {
                    return;
                }
                nodes = self.world.filter(&stored.sample, &nodes);
            }
            if let Some(node) = self.rng.choice(nodes) {
                self.log(format_args!("bind {name} to {node}"));
                self.check_binding(name, node);
                // A binding can satisfy the affinity or the spread of a pod that had failed.
                let owner = self
                    .owners
                    .iter()
                    .find(|owner| owner.owns(name))
                    .filter(|owner| owner.rule().is_some());
                self.unschedulable.retain(|pod, _| !owner.is_some_and(|owner| owner.owns(pod)));
                let now = self.world.now;
                let started = json!({"status": {"startTime": now, "nominatedNodeName": null}});
                return self.world.edit(name, |pod| pod.on(node).with(started));
            }
        }
        self.refused_by_extender.remove(name);
        if !feasible.is_empty() {
            self.refused_by_extender.insert(name.into());
        }
        self.log(format_args!("fail {name}"));
        let is_short =
            |node: &Node| self.cpu_free_on(node, &stored.facts) < stored.facts.requests.cpu;
        let lacks_room = self.world.api.node_facts.values().any(is_short);
        self.world.fail_for(name, if lacks_room { "Insufficient cpu" } else { "" });
        self.unschedulable.insert(name.into(), self.world.api.pods[name].facts.version);
    }
}

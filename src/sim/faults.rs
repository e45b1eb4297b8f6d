//! What goes wrong, and what changes under the engine.

use std::collections::BTreeMap;

use serde_json::json;
use strum::VariantArray;

use super::api::StoredPod;
use super::run::Run;
use super::setup::{in_random_rack, random_node};
use crate::engine::{Effect, Input, Outcome};

#[derive(Clone, Copy, Debug, VariantArray)]
enum Fault {
    Crash,
    NewLeader,
    Relist,
    AddNode,
    RemoveNode,
    Cordon,
    Relabel,
    Reload,
    RefuseUpdates,
    AllowUpdates,
    TouchPod,
    DeletePod,
    CancelBooking,
    DeletePlaceholder,
    RefusePlaceholders,
}

fn bound_to(node: &str, pods: &BTreeMap<String, StoredPod>) -> Vec<String> {
    let there = pods.iter().filter(|(_, pod)| pod.facts.node.as_deref() == Some(node));
    there.map(|(name, _)| name.clone()).collect()
}

impl Run {
    /// Answers one effect in flight. Those that are not picked hang.
    pub fn answer_an_effect(&mut self) {
        if self.world.in_flight.is_empty() {
            return;
        }
        let (id, effect) =
            self.world.in_flight.remove(self.rng.usize(..self.world.in_flight.len()));
        let outcome = if self.rng.u8(..8) == 0 {
            self.lose_answer_to(&effect);
            Outcome::Unknown("no answer".into())
        } else {
            self.execute(&effect, usize::MAX)
        };
        self.world.apply(Input::Done(id, outcome));
    }

    /// None, one or all of the effect's requests land.
    fn lose_answer_to(&mut self, effect: &Effect) {
        let patches = self.rng.usize(..3);
        if patches > 0 {
            self.execute(effect, patches);
        }
    }

    /// Whatever lands of the writes in flight does so before the next leader lists.
    fn lose_the_leader(&mut self) {
        for (_, effect) in std::mem::take(&mut self.world.in_flight) {
            self.lose_answer_to(&effect);
        }
        self.excuse_gangs_without_a_record();
    }

    pub fn add_node(&mut self) {
        let node = random_node(self.nodes_made, &mut self.rng);
        self.nodes_made += 1;
        self.put_node(node);
    }

    pub fn relabel_namespaces(&mut self) {
        self.settings.is_selected = self.settings.is_selected.map(|is_selected| !is_selected);
        self.reload();
    }

    pub fn inject_fault(&mut self) {
        let node = self
            .rng
            .choice(self.world.api.nodes.iter())
            .map(|(name, node)| (name.clone(), node.clone()));
        let pod = self.rng.choice(self.world.api.pods.keys()).cloned();
        let fault = Fault::VARIANTS[usize::from(self.rng.u8(..15))];
        self.log(format_args!(
            "{fault:?}, with {:?} and {pod:?}",
            node.as_ref().map(|(name, _)| name)
        ));
        match (fault, node, pod) {
            (Fault::Crash, ..) => {
                self.lose_the_leader();
                self.world.restart();
            }
            (Fault::NewLeader, ..) => {
                self.lose_the_leader();
                self.world.apply(Input::Leading(false));
                self.world.deliver(self.rng.usize(..8));
                while self.world.engine.stand_by(self.world.now) {}
                self.world.elect();
            }
            (Fault::Relist, ..) => self.world.api.relist(),
            (Fault::AddNode, ..) => self.add_node(),
            (Fault::RemoveNode, Some((name, _)), _) => {
                self.world.remove_node(&name);
                for pod in bound_to(&name, &self.world.api.pods) {
                    self.world.delete(&pod);
                }
                for pod in bound_to(&name, &self.world.api.placeholders) {
                    self.world.api.delete_placeholder(&pod);
                }
            }
            (Fault::DeletePlaceholder, ..) => {
                if let Some(name) = self.rng.choice(self.world.api.placeholders.keys()).cloned() {
                    self.world.api.delete_placeholder(&name);
                    self.unschedulable.clear();
                }
            }
            (Fault::RefusePlaceholders, ..) => {
                self.world.api.refuses_placeholders = self.rng.u8(..3) == 0
            }
            (Fault::Cordon, Some((_, node)), _) => {
                let is_cordoned = node.0["spec"]["unschedulable"] == true;
                self.put_node(node.with(json!({"spec": {"unschedulable": !is_cordoned}})));
            }
            (Fault::Relabel, Some((_, node)), _) => {
                let moved = in_random_rack(node, &mut self.rng);
                self.put_node(moved);
            }
            (Fault::Reload, ..) => {
                self.settings.maxima =
                    self.settings.maxima.map(|_| self.settings.other_maxima(&mut self.rng));
                self.reload();
            }
            (Fault::RefuseUpdates, _, Some(pod)) => _ = self.world.api.refused_pods.insert(pod),
            (Fault::AllowUpdates, ..) => {
                self.world.api.refused_pods.clear();
                self.restore_budgets(None);
            }
            // Another controller's write, which makes berth's next one conflict.
            (Fault::TouchPod, _, Some(pod)) => {
                let value = self.rng.u32(..).to_string();
                self.world.edit(&pod, |pod| pod.annotate("touched", &value));
            }
            (Fault::DeletePod, _, Some(pod)) => self.world.api.terminate(&pod, self.world.now),
            (Fault::CancelBooking, ..) if !self.owners.is_empty() && self.rng.u8(..4) == 0 => {
                let index = self.rng.usize(..self.owners.len());
                self.cancel_booking(index);
            }
            _ => {}
        }
    }
}

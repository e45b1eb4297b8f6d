//! The engine and the model API server, joined by a watch and by effects that a test can delay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::api::ApiServer;
use crate::cache::{Cache, Kind, WatchEvent};
use crate::engine::{Effect, EffectId, Engine, Input, Standing};
use crate::model::{Namespace, ReservationId, keys};
use crate::place::{CandidateNode, Verdict};
use crate::policy::Policy;
use crate::reservation::Booking;
use crate::samples::{Sample, at};

pub struct World {
    pub api: ApiServer,
    pub engine: Engine,
    pub now: Timestamp,
    pub bookings: BTreeMap<ReservationId, Arc<Booking>>,
    /// Effects that have started, and have had no answer.
    pub in_flight: Vec<(EffectId, Effect)>,
    /// [`World::settle`] leaves the effects of these namespaces unanswered.
    pub hanging: BTreeSet<Namespace>,
    /// What `/filter` said of each pod, for the scheduler to report.
    refusals: BTreeMap<String, String>,
}

impl World {
    pub fn new(nodes: impl IntoIterator<Item = Sample>) -> Self {
        let mut api = ApiServer::default();
        let engine = Engine::new(Arc::default(), Cache::default());
        for node in nodes {
            api.put_node(node);
        }
        let mut world = Self {
            api,
            engine,
            now: at(0),
            bookings: BTreeMap::new(),
            in_flight: Vec::new(),
            hanging: BTreeSet::new(),
            refusals: BTreeMap::new(),
        };
        world.restart();
        world
    }

    pub fn apply(&mut self, input: Input) {
        self.engine.apply(input, self.now);
    }

    pub fn reload(&mut self, policy: Policy) {
        // The runtime lists the pods again if it had trimmed away what this policy reads.
        if policy.reads_more_than(self.engine.policy()) {
            self.apply(Input::Watch(WatchEvent::PodListWanted));
            self.api.relist();
        }
        self.apply(Input::Policy(policy.into()));
    }

    pub fn book(&mut self, id: ReservationId, booking: Option<Booking>) {
        let booking = booking.map(Arc::new);
        match &booking {
            Some(booking) => self.bookings.insert(id.clone(), booking.clone()),
            None => self.bookings.remove(&id),
        };
        self.apply(Input::Reservation(id, booking.map(Standing::Booked)));
    }

    pub fn put_node(&mut self, node: Sample) {
        let name = node.0["metadata"]["name"].as_str().unwrap();
        let now = Timestamp::from_second(self.now.as_second()).unwrap();
        let created = self.api.node_facts.get(name).map_or(now, |known| known.created.into());
        self.api.put_node(node.with(json!({"metadata": {"creationTimestamp": created}})));
    }

    pub fn bind_placeholder(&mut self, name: &str, node: &str) {
        self.api.put_placeholder(self.api.placeholders[name].sample.clone().on(node));
    }

    pub fn remove_node(&mut self, name: &str) {
        self.api.remove_node(name);
    }

    pub fn create(&mut self, pod: Sample) {
        let created = Timestamp::from_second(self.now.as_second()).unwrap();
        self.api.put(pod.with(json!({"metadata": {"creationTimestamp": created}})));
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(Sample) -> Sample) {
        self.api.edit(name, edit);
    }

    pub fn delete(&mut self, name: &str) {
        self.api.delete(name);
    }

    /// As the scheduler reports a failed attempt.
    pub fn fail(&mut self, name: &str) {
        self.fail_for(name, "");
    }

    pub fn fail_for(&mut self, name: &str, reason: &str) {
        let refusals = self.refusals.remove(name).unwrap_or_default();
        let version = self.api.pods[name].facts.version;
        let (message, now) = (format!("attempt {version}: {reason} {refusals}"), self.now);
        self.edit(name, |pod| pod.unscheduled("Unschedulable", &message, now));
    }

    pub fn deliver(&mut self, events: usize) {
        for event in self.api.watch.drain(..events.min(self.api.watch.len())) {
            self.engine.apply(Input::Watch(event), self.now);
        }
    }

    /// A new process takes over, and has made its lists.
    pub fn restart(&mut self) {
        self.engine = Engine::new(self.engine.policy().clone(), Cache::default());
        self.api.relist();
        self.elect();
        self.deliver(usize::MAX);
    }

    /// The engine is elected, keeping whatever it has in its cache. Its watch has yet to catch up.
    pub fn elect(&mut self) {
        self.in_flight.clear();
        self.apply(Input::Leading(true));
        // A real list is requested after its start is reported. So a list that has yet to start shows every
        // write so far.
        if self.api.watch.iter().any(|event| matches!(event, WatchEvent::ListStarted(Kind::Pods))) {
            self.api.relist();
        }
        self.api.watch.push_back(WatchEvent::PodsCaughtUp);
        for (id, booking) in self.bookings.clone() {
            self.apply(Input::Reservation(id, Some(Standing::Booked(booking))));
        }
    }

    pub fn step(&mut self) {
        self.in_flight.extend(self.engine.step(self.now));
    }

    /// Lets `seconds` pass, then runs until nothing more happens, with every effect answered at once.
    pub fn settle(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        for _ in 0..100_000 {
            self.deliver(usize::MAX);
            self.step();
            let prompt: Vec<_> = self
                .in_flight
                .extract_if(.., |(_, effect)| !self.hanging.contains(&effect.pod.namespace))
                .collect();
            for (id, effect) in &prompt {
                let outcome = self.api.execute(effect, usize::MAX, self.now);
                self.apply(Input::Done(*id, outcome));
            }
            if prompt.is_empty()
                && self.engine.next_wakeup(self.now).is_none_or(|next| next > self.now)
            {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// Asks `/filter`, and returns the nodes that pass.
    pub fn filter<'a>(&mut self, pod: &Sample, names: &[&'a str]) -> Vec<&'a str> {
        let candidates: Vec<_> =
            names.iter().map(|name| CandidateNode { name, node: None }).collect();
        match self.engine.filter(pod.facts(), &candidates, self.now) {
            Verdict::Allowed(names) => names,
            Verdict::Chosen(name) => vec![name],
            Verdict::Refused(nodes) => {
                let reasons: Vec<_> =
                    nodes.iter().map(|(_, refusal)| refusal.to_string()).collect();
                self.refusals.insert(pod.facts().id.name().to_string(), reasons.join(", "));
                Vec::new()
            }
        }
    }

    pub fn annotation(&self, name: &str, key: &str) -> Option<&str> {
        self.api.pods[name].sample.0["metadata"]["annotations"][key].as_str()
    }

    /// How the pod left the gate, or `gated`.
    pub fn outcome(&self, name: &str) -> &str {
        match self.api.pods[name].sample.0["spec"]["schedulingGates"] {
            Value::Null => self.annotation(name, keys::RELEASED).unwrap_or("never gated"),
            _ => "gated",
        }
    }

    /// The nodes that the pod's node affinity allows.
    pub fn allowed(&self, name: &str) -> Vec<String> {
        let pod = self.api.pods[name].sample.object();
        let terms = pod.spec.required_terms();
        (self.api.node_facts.values())
            .filter(|node| {
                terms.is_empty() || terms.iter().any(|term| term.matches(&node.name, &node.labels))
            })
            .map(|node| node.name.to_string())
            .collect()
    }

    pub fn reasons(&self, name: &str) -> Vec<&'static str> {
        self.api.events.iter().filter(|event| event.0 == name).map(|event| event.1).collect()
    }
}

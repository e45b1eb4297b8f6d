//! The controllers that create and replace the owners' pods, and the kubelets that end them.

use super::owners::{Kind, Owner, Rule};
use super::run::Run;
use super::setup::ZONE;
use crate::model::{NamespaceFacts, Pod, Quantity, User, keys};
use crate::place::affinity;
use crate::quota::FirstPod;
use crate::reservation::{BookedStage, Booking, Period, Shifts};
use crate::samples::Sample;
use crate::spark::Size;
use crate::webhook::{self, Context, Tracer};
use crate::wire::patch;

impl Run {
    pub fn add_owner(&mut self) {
        let mut owner = Owner::random(self.owners.len(), self.nodes_made, &mut self.rng);
        if self.settings.preemption.is_some() && self.rng.u8(..4) == 0 {
            let allowed = *owner.disruptions.insert(self.rng.u32(..3));
            self.world.api.put_budget(owner.namespace, &owner.name, allowed);
        }
        match owner.kind {
            Kind::Booked => {
                let start = self.world.now.as_second() + self.rng.i64(1..25);
                let queue = if self.settings.maxima.is_some() { owner.queue } else { "root" };
                let booking = Booking {
                    owner: "ana".into(),
                    queue: queue.into(),
                    accepted: self.world.now,
                    stages: vec![BookedStage::new("main", owner.size())],
                    periods: vec![Period {
                        stage: 0,
                        span: start..start + self.rng.i64(10..40),
                        count: owner.replicas,
                    }],
                    shifts: Shifts::Listed(vec![0]),
                    recurs: false,
                };
                self.world.book(owner.reservation(), Some(booking));
            }
            Kind::Spark { states_size: false } if self.rng.u8(..4) > 0 => {
                let mut each = owner.size();
                each.pods = Quantity::ONE;
                self.world.api.sizes.insert(
                    owner.name.clone(),
                    Size { executors: owner.replicas - 1, each, ..Size::default() },
                );
            }
            _ => {}
        }
        // One claim in four never comes.
        if owner.rule() == Some(Rule::Volume) && self.rng.u8(..4) > 0 {
            self.world
                .api
                .volumes
                .insert(owner.name.clone(), vec![affinity::labelled(ZONE, ["z0".into()])]);
        }
        self.log(format_args!("{owner:?}"));
        self.owners.push(owner);
    }

    pub fn owner_of(&self, pod: &str) -> &Owner {
        self.owners.iter().find(|owner| owner.owns(pod)).unwrap()
    }

    /// Creates one pod, if the owner lacks one. Returns whether it did.
    pub fn reconcile_owner(&mut self, index: usize) -> bool {
        let (owner, pods) = (&self.owners[index], &self.world.api.pods);
        let live = pods
            .iter()
            .filter(|(name, pod)| owner.owns(name) && !pod.facts.is_terminating())
            .count();
        // Only a running driver creates executors.
        let driver = pods.get(&format!("{}-0", owner.name)).map(|driver| &driver.facts);
        let awaits_driver = matches!(owner.kind, Kind::Spark { .. })
            && owner.created > 0
            && !driver.is_some_and(|driver| driver.node.is_some() && !driver.is_terminating());
        if owner.to_create == 0 || live >= owner.replicas as usize || awaits_driver {
            return false;
        }
        let pod = if owner.kind == Kind::Unmanaged {
            owner.next_pod()
        } else {
            self.admit(owner, owner.next_pod())
        };
        self.log(format_args!("create {}", pod.0["metadata"]["name"]));
        self.world.create(pod);
        let owner = &mut self.owners[index];
        owner.to_create -= 1;
        owner.created += 1;
        true
    }

    fn admit(&self, owner: &Owner, mut pod: Sample) -> Sample {
        let (object, namespace) = (pod.object(), NamespaceFacts::named(&owner.namespace.into()));
        let first_pod = |app: &_, user: &_| -> Option<FirstPod> {
            self.first_pods.get(&namespace.name, app, user).cloned()
        };
        let context = Context {
            policy: self.world.engine.policy(),
            via: self.settings.via,
            json: &pod.0.to_string(),
            objects: &self.objects,
            queues: &self.queues,
            first_pod: &first_pod,
            namespace: &namespace,
            creator: &User::recorded(&[(keys::USER.into(), owner.namespace.into())].into())
                .unwrap(),
            found_first_pod: None,
            game_server: None,
            tracer: Tracer::default(),
        };
        let admitted = webhook::admit(&object, &context).unwrap();
        json_patch::patch(&mut pod.0, &patch::for_edits(&object, &admitted.edits)).unwrap();
        pod
    }

    /// As a kubelet reports it. The watch leaves such pods out, so it is seen as a deletion.
    pub fn finish(&mut self, name: &str) {
        let pod: &Pod = &self.world.api.pods[name].facts;
        if let Some(gang) = pod.workload_id() {
            *self.world.api.finished.entry(gang.app.clone()).or_default() += 1;
        }
        self.log(format_args!("finish {name}"));
        self.world.delete(name);
    }

    /// Kubelets remove the pods whose grace period is over.
    pub fn reap(&mut self) {
        let is_over = |pod: &Sample| {
            pod.object().metadata.deletion_timestamp.is_some_and(|at| at <= self.world.now)
        };
        let over = self
            .world
            .api
            .pods
            .iter()
            .filter(|(_, pod)| pod.facts.is_terminating() && is_over(&pod.sample));
        for name in over.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.world.delete(&name);
            self.unschedulable.clear();
        }
    }

    /// Resets each `PodDisruptionBudget`. With `allowed`, every one allows that many disruptions from now on.
    pub fn restore_budgets(&mut self, allowed: Option<u32>) {
        for owner in &mut self.owners {
            if let Some(own) = &mut owner.disruptions {
                *own = allowed.unwrap_or(*own);
                self.world.api.put_budget(owner.namespace, &owner.name, *own);
            }
        }
    }

    pub fn cancel_booking(&mut self, index: usize) {
        self.world.book(self.owners[index].reservation(), None);
    }
}

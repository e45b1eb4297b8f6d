//! Gangs that preempt on a large and full cluster, for a benchmark of the engine alone.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use serde_json::json;

use super::World;
use crate::engine::{EffectKind, Input};
use crate::model::keys;
use crate::samples::{Sample, compile, node, pod};

const PODS_PER_NODE: u32 = 30;
const BORROWERS: usize = 20;
const PODS_PER_OWNER: usize = 50;
const CPUS_PER_MEMBER: u32 = 4;

/// Pods of one CPU fill every node. They are in twenty queues, each with half of them guaranteed.
pub struct FullCluster {
    world: World,
    gangs: usize,
}

pub struct Timing {
    /// From the end of the gang's delay until its victims are tried.
    pub to_plan: Duration,
    /// Until the gang is released.
    pub longest_step: Duration,
}

fn queued(pod: Sample, queue: &str) -> Sample {
    let pod = pod.with(json!({"metadata": {"namespace": queue}}));
    pod.annotate(keys::USER, "ana").annotate(keys::ASSIGNED_QUEUE, &format!("root.{queue}"))
}

impl FullCluster {
    #[must_use]
    #[allow(clippy::missing_panics_doc, reason = "its own policy is valid")]
    pub fn new(nodes: usize) -> Self {
        let pods = nodes * PODS_PER_NODE as usize;
        let queue =
            |name, cpus| json!({"name": name, "resources": {"guaranteed": {"vcore": cpus}}});
        let borrowers = (0..BORROWERS).map(|n| queue(format!("b{n}"), pods / BORROWERS / 2));
        let queues: Vec<_> = borrowers.chain([queue("owner".into(), pods / 2)]).collect();
        let queues = json!({"partitions": [{"queues": queues}]}).to_string();
        let config = "queues: {preemption: Evict, minRunTime: 0s}";
        let mut world = World::new((0..nodes).map(|n| node(&format!("n{n}"), PODS_PER_NODE)));
        world.reload(compile(&[("queues.yaml", &queues), ("berth.yaml", config)]).policy.unwrap());
        for n in 0..pods {
            let (owner, home) = (n / PODS_PER_OWNER, format!("n{}", n * 7919 % nodes));
            let (name, namespace) = (format!("o{owner}"), format!("b{}", owner % BORROWERS));
            if n % (10 * PODS_PER_OWNER) == 0 {
                world.api.put_budget(&namespace, &name, 5);
            }
            let running =
                pod(&format!("{name}-{n}")).owned_by("ReplicaSet", &name).label("app", &name);
            world.create(queued(running, &namespace).annotate(keys::ASSIGNED_APP, &name).on(&home));
        }
        world.settle(0);
        Self { world, gangs: 0 }
    }

    /// Each of the gang's pods needs four CPUs.
    ///
    /// # Panics
    /// If the gang does not start, or evicts more than it needs.
    pub fn preempt_for_gang(&mut self, size: usize) -> Timing {
        self.gangs += 1;
        let (world, name) = (&mut self.world, format!("g{}", self.gangs));
        let names: Vec<_> = (0..size).map(|n| format!("{name}-{n}")).collect();
        for member in &names {
            let container = json!({"resources": {"requests": {"cpu": CPUS_PER_MEMBER}}});
            let member = pod(member)
                .with(json!({"spec": {"containers": [container]}}))
                .gated()
                .owned_by("Job", &name)
                .annotate(keys::ASSIGNED_APP, &name);
            world.create(queued(member, "owner").annotate(keys::GANG_SIZE, &size.to_string()));
        }
        world.api.evicted.clear();
        world.settle(0);
        world.now += SignedDuration::from_secs(61);

        let (start, mut to_plan, mut longest_step) = (Instant::now(), None, Duration::ZERO);
        while world.outcome(&names[0]) == "gated" {
            let step = Instant::now();
            world.deliver(usize::MAX);
            world.step();
            longest_step = longest_step.max(step.elapsed());
            let effects = std::mem::take(&mut world.in_flight);
            assert!(
                !effects.is_empty() || world.engine.next_wakeup(world.now) == Some(world.now),
                "the gang waits"
            );
            for (id, effect) in effects {
                if matches!(effect.kind, EffectKind::DryRunEviction) {
                    to_plan.get_or_insert_with(|| start.elapsed());
                }
                let outcome = world.api.execute(&effect, usize::MAX, world.now);
                let answer = Instant::now();
                world.apply(Input::Done(id, outcome));
                longest_step = longest_step.max(answer.elapsed());
            }
        }
        world.settle(0);
        assert_eq!(world.api.evicted.len(), size * CPUS_PER_MEMBER as usize);
        for member in &names {
            let home = world.outcome(member).trim_start_matches("nominated=").to_owned();
            world.edit(member, |pod| pod.on(&home));
        }
        Timing { to_plan: to_plan.unwrap(), longest_step }
    }
}

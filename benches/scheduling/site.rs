//! A control plane on which batches of pods are scheduled, with berth or with no trace of it.

use std::time::Instant;

use serde_json::Value;

use crate::figures::{float, milliseconds};
use crate::harness::{
    ALL_WEBHOOKS, Berth, Extender, Object, PODS, Plane, Process, Route, Version, Watch, counts,
    is_gated, nodes, pod, pods, render, run, skew, wait_until,
};
use crate::usage::{cpu_time, wait_until_idle};

/// The label `set` and the spread group of every pod.
pub const GROUP: &str = "bench";
/// The CPUs of the nodes, in turn.
const SIZES: [u32; 4] = [8, 32, 16, 64];

#[derive(Clone, Copy)]
pub enum Clock {
    /// The pods exist before the scheduler starts, and neither creation nor start-up is timed.
    FirstToLastBinding,
    /// The pods are created, 16 at a time, under a scheduler that is ready for them.
    CreationToLastBinding,
}

pub struct Sample {
    pub pods_per_second: f64,
    /// Of the scheduler, the API server and berth.
    pub cpu_ms_per_pod: [f64; 3],
    /// Of the whole group, over all nodes.
    pub skew: f64,
    pub bound: Vec<Value>,
}

pub struct Site {
    plane: Plane,
    pub nodes: usize,
    residents: Vec<Value>,
}

impl Site {
    /// The group starts with a pod on each node of the larger half, which the scheduler prefers.
    /// That is its average state as it grows, and a pod on any of those nodes makes the skew 2
    /// however few pods are placed.
    pub fn new(count: usize) -> Self {
        let plane = Plane::start(Version::V1_34, nodes(SIZES.into_iter().cycle().take(count)));
        let residents: Vec<_> = (pods(GROUP, count / 2, |pod| pod).into_iter().enumerate())
            .map(|(n, pod)| pod.on(&format!("n{}", 2 * n + 1)).0)
            .collect();
        plane.api.post_all(PODS, &residents);
        let site = Self { plane, nodes: count, residents };
        site.uninstall();
        site
    }

    /// With the chart's default values.
    fn install(&self, route: Route) -> Berth {
        self.plane.apply_chart(&["guard"], &[]);
        let berth = self.plane.berth(&[&format!("--via={route:?}")]);
        self.plane.register_webhooks(&[], Some("berth/ca.crt"));
        self.plane.wait_for_webhook();
        berth
    }

    /// A peer pays for neither berth's webhooks nor its guard.
    fn uninstall(&self) {
        self.plane.api.delete(ALL_WEBHOOKS);
        let guard = self.plane.write("guard.yaml", &render(&["guard"], &[]));
        run(self.plane.kubectl().args(["delete", "-f", &guard])).ok();
    }

    fn scheduler(&self, route: Option<Route>) -> Process {
        self.plane.scheduler(match route {
            Some(Route::Extender | Route::Both) => Extender::Shipped,
            Some(Route::Gate) | None => Extender::None,
        })
    }

    fn watch_bindings(&self) -> Watch {
        self.plane.watch(&format!("{PODS}?fieldSelector=spec.nodeName!%3D"))
    }

    /// With no `route`, berth is not installed.
    pub fn schedule(&self, batch: Vec<Object>, route: Option<Route>, clock: Clock) -> Sample {
        let berth = route.map(|route| self.install(route));
        let (count, first) = (batch.len(), batch[0].0.clone());
        let create = || {
            let batch = batch.into_iter().map(|pod| pod.label("set", GROUP).label("timed", ""));
            self.plane.api.post_all(PODS, batch);
        };
        let (scheduler, bindings, mut bound, start);
        let mark = |scheduler: &Process| {
            let own = berth.as_ref().map(|berth| cpu_time(&berth.process)).unwrap_or_default();
            (Instant::now(), [cpu_time(scheduler), cpu_time(&self.plane.api_server), own])
        };
        match clock {
            Clock::FirstToLastBinding => {
                let trial = self.plane.api.post(&format!("{PODS}?dryRun=All"), &first).json();
                assert!(!is_gated(&trial), "the work of the gate would go untimed");
                create();
                bindings = self.watch_bindings();
                scheduler = self.scheduler(route);
                bound = vec![bindings.next().0];
                start = mark(&scheduler);
            }
            Clock::CreationToLastBinding => {
                scheduler = self.scheduler(route);
                self.plane.create(&pod("first").label("timed", ""));
                self.plane.bound("first");
                wait_until_idle(&scheduler);
                (bindings, bound) = (self.watch_bindings(), Vec::new());
                start = mark(&scheduler);
                create();
            }
        }
        let timed = count - bound.len();
        bound.extend((0..timed).map(|_| bindings.next().0));
        let end = mark(&scheduler);

        drop((scheduler, bindings));
        if berth.is_some() {
            drop(berth);
            self.uninstall();
        }
        let batch = format!("{PODS}?labelSelector=timed");
        self.plane.api.delete(&batch);
        wait_until("the pods to go", || self.plane.items(&batch).is_empty());
        Sample {
            pods_per_second: float(timed) / (end.0 - start.0).as_secs_f64(),
            cpu_ms_per_pod: [0, 1, 2]
                .map(|at| milliseconds(end.1[at].saturating_sub(start.1[at])) / float(timed)),
            skew: float(skew(&counts(&[&*self.residents, &bound].concat(), self.nodes))),
            bound,
        }
    }
}

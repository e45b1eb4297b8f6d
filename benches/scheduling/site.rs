//! A control plane on which batches of pods are scheduled, with berth or with no trace of it.

use std::fs::File;
use std::path::PathBuf;

use serde_json::Value;

use super::meter::{Meter, Rate};
use crate::figures::float;
use crate::harness::{
    ALL_WEBHOOKS, Berth, Extender, Object, PODS, Plane, Process, Route, Version, Watch, counts,
    is_gated, nodes, pod, pods, render, run, skew, wait_until,
};
use crate::options::Options;
use crate::usage::wait_until_idle;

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
    pub rate: Rate,
    /// Of the whole group, over all nodes.
    pub skew: f64,
    pub bound: Vec<Value>,
}

pub struct Site {
    pub plane: Plane,
    pub nodes: usize,
    residents: Vec<Value>,
    profiles: Option<PathBuf>,
}

impl Site {
    pub fn empty(count: usize, options: &Options) -> Self {
        let plane = Plane::start(Version::V1_34, nodes(SIZES.into_iter().cycle().take(count)));
        let profiles = options.profiles.clone();
        let site = Self { plane, nodes: count, residents: Vec::new(), profiles };
        site.uninstall();
        site
    }

    /// The group starts with a pod on each node of the larger half, which the scheduler prefers.
    /// That is its average state as it grows, and a pod on any of those nodes makes the skew 2
    /// however few pods are placed.
    pub fn with_group(count: usize, options: &Options) -> Self {
        let residents: Vec<_> = (pods(GROUP, count / 2, |pod| pod).into_iter().enumerate())
            .map(|(n, pod)| pod.on(&format!("n{}", 2 * n + 1)).0)
            .collect();
        let site = Self::empty(count, options);
        site.plane.api.post_all(PODS, &residents);
        Self { residents, ..site }
    }

    /// With the chart's default values.
    pub fn install(&self, route: Route, flags: &[&str]) -> Berth {
        self.plane.apply_chart(&["guard"], &[]);
        let berth = self.plane.berth(&[&[&*format!("--via={route:?}")], flags].concat());
        self.plane.register_webhooks(&[], Some("berth/ca.crt"));
        self.plane.wait_for_webhook();
        berth
    }

    /// A peer pays for neither berth's webhooks nor its guard.
    pub fn uninstall(&self) {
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

    /// Returns once it has bound a pod, and is idle again.
    pub fn ready_scheduler(&self, route: Option<Route>) -> Process {
        let scheduler = self.scheduler(route);
        self.plane.create(&pod("first"));
        self.plane.bound("first");
        self.plane.delete("first");
        wait_until_idle(&scheduler);
        scheduler
    }

    pub fn watch_bindings(&self) -> Watch {
        self.plane.watch(&format!("{PODS}?fieldSelector=spec.nodeName!%3D"))
    }

    pub fn meter<'a>(&'a self, scheduler: &'a Process, berth: Option<&'a Berth>) -> Meter<'a> {
        let profiler = self.profiles.as_ref().map(|directory| {
            let setup = if berth.is_some() { "berth" } else { "peer" };
            let name = format!("{}-{setup}.pprof", jiff::Timestamp::now().as_second());
            let request = ["get", "--raw", "/debug/pprof/profile?seconds=15"];
            let file = File::create(directory.join(name)).unwrap();
            self.plane.kubectl().args(request).stdout(file).spawn().unwrap()
        });
        let processes =
            [Some(scheduler), Some(&self.plane.api_server), berth.map(|berth| &berth.process)];
        Meter::start(processes, profiler)
    }

    /// With no `route`, berth is not installed.
    pub fn schedule(&self, batch: Vec<Object>, route: Option<Route>, clock: Clock) -> Sample {
        let berth = route.map(|route| self.install(route, &[]));
        let (count, first) = (batch.len(), batch[0].0.clone());
        let create = || {
            let batch = batch.into_iter().map(|pod| pod.label("set", GROUP).label("timed", ""));
            self.plane.api.post_all(PODS, batch);
        };
        let (scheduler, bindings, mut bound, meter);
        match clock {
            Clock::FirstToLastBinding => {
                let trial = self.plane.api.post(&format!("{PODS}?dryRun=All"), &first).json();
                assert!(!is_gated(&trial), "the work of the gate would go untimed");
                create();
                bindings = self.watch_bindings();
                scheduler = self.scheduler(route);
                bound = vec![bindings.next().0];
                meter = self.meter(&scheduler, berth.as_ref());
            }
            Clock::CreationToLastBinding => {
                scheduler = self.ready_scheduler(route);
                (bindings, bound) = (self.watch_bindings(), Vec::new());
                meter = self.meter(&scheduler, berth.as_ref());
                create();
            }
        }
        let timed = count - bound.len();
        bound.extend((0..timed).map(|_| bindings.next().0));
        let rate = meter.stop(timed);

        drop((scheduler, bindings));
        if berth.is_some() {
            drop(berth);
            self.uninstall();
        }
        let batch = format!("{PODS}?labelSelector=timed");
        self.plane.api.delete(&batch);
        wait_until("the pods to go", || self.plane.items(&batch).is_empty());
        let skew = float(skew(&counts(&[&*self.residents, &bound].concat(), self.nodes)));
        Sample { rate, skew, bound }
    }
}

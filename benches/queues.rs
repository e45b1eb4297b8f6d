//! From quota freed to gate removed, with 1,000 and with 10,000 pods waiting in 1,000 queues.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::figures::{Series, float, interleave, milliseconds, row, table};
use crate::harness::{
    Berth, Object, PODS, Plane, Version, Watch, annotation, is_gated, name_of, pod, wait_until,
};
use crate::options::Scale;
use crate::usage::cpu_time;

const QUEUES: usize = 1000;

/// With `shared`, one limit on the parent binds, so all 1,000 queues compete for each freed CPU.
fn queues(shared: bool) -> String {
    let (parent, leaf) = if shared { (QUEUES, 20) } else { (QUEUES * 20, 1) };
    let leaves: Vec<_> = (0..QUEUES)
        .map(|n| json!({"name": format!("q{n}"), "resources": {"max": {"vcore": leaf}}}))
        .collect();
    let all = json!({"name": "all", "submitacl": "*", "resources": {"max": {"vcore": parent}}, "queues": leaves});
    json!({"partitions": [{"queues": [all]}]}).to_string()
}

fn member(n: usize, queue: &str) -> Object {
    pod(format!("p{n}")).cpu("1").ask("queue", queue)
}

/// A control plane with no scheduler: a pod holds its quota from the moment it is released.
struct Site {
    watch: Watch,
    berth: Berth,
    plane: Plane,
    /// Name and queue, oldest first.
    released: VecDeque<(String, String)>,
    made: usize,
}

impl Site {
    fn new(waiting: usize) -> Self {
        let plane = Plane::start(Version::V1_34, []);
        let berth = plane.install(&["--queues", &plane.write("queues.yaml", &queues(false))]);
        let made = QUEUES + waiting;
        plane
            .api
            .post_all(PODS, (0..made).map(|n| member(n, &format!("root.all.q{}", n % QUEUES))));
        wait_until("every waiting pod to be told", || {
            berth.process.log().matches("WaitingForQuota").count() >= waiting
        });
        let released = (plane.items(PODS).iter().filter(|pod| !is_gated(pod)))
            .map(|pod| {
                (name_of(pod).to_owned(), annotation(pod, "assigned-queue").unwrap().to_owned())
            })
            .collect();
        Self { watch: plane.watch(&format!("{PODS}?")), berth, plane, released, made }
    }

    /// Timed from before the deletion is sent until a watch shows another pod ungated. A new pod
    /// then keeps the number waiting constant.
    fn release_one(&mut self) -> Duration {
        let start = Instant::now();
        self.plane.delete(&self.released.pop_front().unwrap().0);
        let (pod, took) = loop {
            let (pod, is_there) = self.watch.next();
            if is_there && !is_gated(&pod) && pod["metadata"]["deletionTimestamp"].is_null() {
                break (pod, start.elapsed());
            }
        };
        let queue = annotation(&pod, "assigned-queue").unwrap();
        self.plane.create(&member(self.made, queue));
        self.made += 1;
        self.released.push_back((name_of(&pod).to_owned(), queue.to_owned()));
        took
    }
}

pub fn run(scale: Scale) {
    let (rounds, releases) = (scale.rounds(5), scale.of(100));
    // Not scaled, as every queue needs a pod to release.
    let waiting = [1000, 10_000];
    let mut sites = waiting.map(Site::new);
    let columns =
        ["Limit on", "Waiting", "p50, ms", "p99, ms", "berth CPU, ms a release", "Against fewer"];
    table(&format!("{QUEUES} queues, {releases} releases a round."), rounds, &columns);
    for (shared, limit) in [(false, "Each leaf"), (true, "The parent")] {
        for site in sites.iter().filter(|_| shared) {
            site.plane.write("queues.yaml", &queues(true));
            wait_until("the reload", || {
                site.berth.metric("berth_policy_reloads_total{outcome=\"applied\"}") == 1
            });
        }
        let samples = interleave(rounds, sites.each_mut(), |site| {
            let before = cpu_time(&site.berth.process);
            let times: Vec<_> = (0..releases).map(|_| site.release_one()).collect();
            let spent = cpu_time(&site.berth.process).saturating_sub(before);
            (times, milliseconds(spent) / float(releases))
        });
        let cpu = |at: usize| Series::of(&samples[at], |(_, cpu)| *cpu);
        for (at, waiting) in waiting.iter().enumerate() {
            let times = samples[at].iter().flat_map(|(times, _)| times);
            let times = Series::of(times.copied(), milliseconds);
            let [p50, p99] = [50, 99].map(|percent| format!("{:.1}", times.percentile(percent)));
            let against = cpu(at).over(&cpu(0)).show(2);
            row(limit, &[waiting.to_string(), p50, p99, cpu(at).show(2), against]);
        }
    }
}

//! From quota freed to gate removed, with 1,000 and with 10,000 pods waiting in 1,000 queues.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{
    Berth, Object, PODS, Plane, Version, Watch, annotation, is_gated, name_of, pod, wait_until,
};
use crate::{cpu_time, median_and_range};

const QUEUES: usize = 1000;
const ROUNDS: usize = 5;
const RELEASES_A_ROUND: u32 = 100;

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

pub fn run() {
    let mut sites = [1000, 10_000].map(Site::new);
    println!("\n{QUEUES} queues; {ROUNDS} interleaved rounds of {RELEASES_A_ROUND} releases\n");
    println!(
        "| Limit on | Waiting | p50, ms | p99, ms | berth CPU, ms a release | Against 1,000 waiting |\n|---|---|---|---|---|---|"
    );
    for shared in [false, true] {
        for site in sites.iter().filter(|_| shared) {
            site.plane.write("queues.yaml", &queues(true));
            wait_until("the reload", || {
                site.berth.metric("berth_policy_reloads_total{outcome=\"applied\"}") == 1
            });
        }
        let (mut times, mut cpu) = ([const { Vec::new() }; 2], [const { Vec::new() }; 2]);
        for at in (0..ROUNDS).flat_map(|round| [round % 2, (round + 1) % 2]) {
            let before = cpu_time(&sites[at].berth.process);
            times[at].extend((0..RELEASES_A_ROUND).map(|_| sites[at].release_one()));
            let spent = cpu_time(&sites[at].berth.process).saturating_sub(before);
            cpu[at].push(spent.as_secs_f64() * 1000.0 / f64::from(RELEASES_A_ROUND));
        }
        for (at, waiting) in ["1,000", "10,000"].into_iter().enumerate() {
            times[at].sort();
            let [p50, p99] = [50, 99]
                .map(|percent| times[at][times[at].len() * percent / 100].as_secs_f64() * 1000.0);
            println!(
                "| {} | {waiting} | {p50:.1} | {p99:.1} | {} | {} |",
                if shared { "The parent" } else { "Each leaf" },
                median_and_range(cpu[at].iter().copied(), 2),
                median_and_range(cpu[at].iter().zip(&cpu[0]).map(|(own, fewer)| own / fewer), 2),
            );
        }
    }
}

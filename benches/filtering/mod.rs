//! The time of `/filter` on a full cluster, when it is quiet and when it is not.

mod caller;

use std::cell::LazyCell;
use std::time::Duration;

use caller::Caller;
use serde_json::{Value, json};

use crate::constant::Constant;
use crate::feeder::{Cluster, Feeder, Kind, Phase, PodId, Queued, SHUFFLE, node_name};
use crate::figures::{Reach, Series, interleave, judge, row, table};
use crate::options::{Options, Row, Scale};
use crate::server::Addresses;

const ROUNDS: usize = 5;
/// The different pods asked about, in turn.
const PODS: usize = 32;

struct Servers {
    feeder: Feeder,
    constant: Constant,
}

impl Servers {
    fn start(scale: Scale) -> Self {
        let feeder = Feeder::start(Cluster::new(scale.of(5000), Queued::Batch));
        let reply = json!({"NodeNames": [node_name(0)]}).to_string();
        Self { constant: Constant::start(feeder.certificates(), &reply), feeder }
    }

    /// For new executors of running applications. Each is offered other nodes, out of order.
    fn requests(&self, names: usize) -> Vec<String> {
        let cluster = self.feeder.cluster();
        let places = (0..).map(|n| n * SHUFFLE % cluster.pods);
        let executors = places.filter(|place| cluster.workload(*place).0 == Kind::Executor);
        let request = |(n, place)| {
            let mut pod = String::new();
            cluster.write_pod(&mut pod, PodId { place, generation: usize::MAX }, Phase::Unbound, 1);
            let mut pod: Value = pod.parse().unwrap();
            // As under `--via extender`, where the choice is still to be made.
            pod["metadata"]["annotations"].as_object_mut().unwrap().remove("berth.dev/released");
            let names: Vec<_> = (n * 500..n * 500 + names)
                .map(|at: usize| node_name(at * SHUFFLE % cluster.nodes))
                .collect();
            caller::request(&json!({"Pod": pod, "Nodes": null, "NodeNames": names}).to_string())
        };
        executors.take(PODS).enumerate().map(request).collect()
    }

    /// To berth and to the constant.
    fn callers<'a>(&self, is_tls: bool, requests: &'a [String]) -> [Caller<'a>; 2] {
        let tls = is_tls.then(|| self.feeder.certificates());
        [&Addresses::logged_by(&self.feeder.berth.process), &self.constant.addresses].map(
            |addresses| {
                Caller::connect(if is_tls { addresses.tls } else { addresses.plain }, tls, requests)
            },
        )
    }

    fn caption(&self, calls: usize) -> String {
        let cluster = self.feeder.cluster();
        format!(
            "{calls} calls a round over HTTP/1.1, for `Distributed` Spark executors. berth knows {} \
             nodes and {} pods, {} of them queued.",
            cluster.nodes,
            cluster.pods,
            cluster.queued_pods()
        )
    }
}

/// The reach is for TLS, which the shipped scheduler configuration uses.
fn round_trip(servers: &Servers, scale: Scale) {
    let (rounds, calls) = (scale.rounds(ROUNDS), scale.of(1000));
    let columns = ["Request", "berth's p50, ms", "The constant's p50, ms", "Ratio"];
    table(&servers.caption(calls), rounds, &columns);
    let mut reaches = Vec::new();
    for (names, limit) in [(scale.of(500), 1.5), (scale.of(5000), 3.0)] {
        let requests = servers.requests(names);
        for (is_tls, transport) in [(true, "TLS"), (false, "no TLS")] {
            let callers = servers.callers(is_tls, &requests);
            let [own, peer] = interleave(rounds * calls, callers, Caller::call)
                .map(|times| Series::percentiles(&times, rounds, 50));
            let name = format!("{names} names, {} KiB, {transport}", requests[0].len() / 1024);
            row(&name, &[own.show(3), peer.show(3), own.over(&peer).show(2)]);
            if is_tls {
                reaches.push((name, own.over(&peer), Reach::AtMost(limit)));
            }
        }
    }
    judge(reaches);
}

/// The constant is called too: it gets no events, so its p99 shows what sharing the cores costs.
fn churn(servers: &Servers, scale: Scale) {
    let (rounds, calls, names) = (scale.rounds(ROUNDS), scale.of(1500), scale.of(500));
    let requests = servers.requests(names);
    let mut callers = servers.callers(true, &requests);
    let mut call = || {
        interleave(calls, callers.each_mut(), |caller| {
            // So berth is called about every 3 ms, as by a busy scheduler.
            std::thread::sleep(Duration::from_micros(1200));
            caller.call()
        })
    };
    let windows = interleave(rounds, [false, true], |is_busy| {
        servers.feeder.settle();
        if *is_busy {
            servers.feeder.api.churning(Duration::from_millis(1), &mut call)
        } else {
            (call(), 0.0)
        }
    });

    let caption = format!("{} Each has {names} names and uses TLS.", servers.caption(calls));
    let columns =
        ["Cluster", "Pod events/s", "berth's p50, ms", "berth's p99, ms", "The constant's p99, ms"];
    table(&caption, rounds, &columns);
    let [idle, busy] = [("Idle", &windows[0]), ("Busy", &windows[1])].map(|(name, windows)| {
        let [p50, p99, peer] = [(0, 50), (0, 99), (1, 99)].map(|(server, percent)| {
            let times: Vec<_> =
                windows.iter().flat_map(|(times, _)| times[server].clone()).collect();
            Series::percentiles(&times, rounds, percent)
        });
        let rate = Series::of(windows, |(_, rate)| *rate);
        row(name, &[rate.show(0), p50.show(3), p99.show(3), peer.show(3)]);
        p99
    });
    judge([("berth's p99 against idle", busy.over(&idle), Reach::AtMost(2.0))]);
}

pub fn run(options: &Options) {
    let scale = options.scale();
    let servers = LazyCell::new(|| Servers::start(scale));
    options.run(Row::Filter, || round_trip(&servers, scale));
    options.run(Row::Churn, || churn(&servers, scale));
}

//! What placing pods costs the real scheduler, with berth and in the ways that are built in.

mod meter;
mod quota;
mod site;

use std::cell::LazyCell;

use meter::{COLUMNS, Figures, ROUNDS};
use serde_json::{Value, json};
use site::{Clock, GROUP, Sample, Site};

use crate::figures::Reach::{AtLeast, AtMost, NeverOver};
use crate::figures::{Series, interleave, judge, row, table};
use crate::harness::{Object, Route, name_of, node_of, pod};
use crate::options::{Options, Row, Scale};

const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Copy)]
enum Setup {
    Unconstrained,
    NativeSpread,
    Distributed(Route),
    HostnameAffinity,
    NodeNames(Route),
}

/// Three for each pod, like the replicas of a block of data.
fn wanted_nodes(n: usize, nodes: usize) -> [String; 3] {
    [0, 1, 2].map(|replica| format!("n{}", (3 * n + replica) * 7919 % nodes))
}

impl Setup {
    fn name(self) -> String {
        let via = |route: Route| format!("--via {route:?}").to_lowercase();
        match self {
            Self::Unconstrained => "No constraint".into(),
            Self::NativeSpread => "Native topology spread".into(),
            Self::Distributed(route) => format!("`Distributed`, `{}`", via(route)),
            Self::HostnameAffinity => "Node affinity by hostname label".into(),
            Self::NodeNames(route) => format!("`berth.dev/nodes`, `{}`", via(route)),
        }
    }

    fn route(self) -> Option<Route> {
        match self {
            Self::Distributed(route) | Self::NodeNames(route) => Some(route),
            _ => None,
        }
    }

    fn pod(self, n: usize, nodes: usize) -> Object {
        let pod = pod(format!("p{n}"));
        match self {
            Self::Unconstrained => pod,
            Self::NativeSpread => pod.spec(json!({"topologySpreadConstraints": [{
                "maxSkew": 1, "topologyKey": HOSTNAME,
                "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"set": GROUP}},
            }]})),
            Self::Distributed(_) => pod.distributed().ask("spread-group", GROUP),
            Self::HostnameAffinity => pod.spec(json!({"affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{
                    "matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": wanted_nodes(n, nodes)}],
                }]},
            }}})),
            Self::NodeNames(_) => pod.ask("nodes", &wanted_nodes(n, nodes).join(",")),
        }
    }

    fn is_local(self) -> bool {
        matches!(self, Self::HostnameAffinity | Self::NodeNames(_))
    }

    fn measure(self, site: &Site, pods: usize, clock: Clock) -> Sample {
        let batch = (0..pods).map(|n| self.pod(n, site.nodes)).collect();
        let sample = site.schedule(batch, self.route(), clock);
        let is_where_wanted = |pod: &Value| {
            let wanted = wanted_nodes(name_of(pod)[1..].parse().unwrap(), site.nodes);
            wanted.iter().any(|node| node_of(pod) == Some(node))
        };
        assert!(!self.is_local() || sample.bound.iter().all(is_where_wanted));
        sample
    }
}

/// The first setup is the peer. Returns the figures and the skew of each.
fn compare<const N: usize>(
    site: &Site,
    scale: Scale,
    pods: usize,
    clock: Clock,
    setups: [Setup; N],
) -> [(Figures, Series); N] {
    let (pods, rounds) = (scale.of(pods), scale.rounds(ROUNDS));
    let all = interleave(rounds, setups, |setup| setup.measure(site, pods, clock)).map(|samples| {
        let figures = Figures::of(samples.iter().map(|sample| &sample.rate));
        (figures, Series::of(&samples, |sample| sample.skew))
    });
    let span = match clock {
        Clock::FirstToLastBinding => "the first binding",
        Clock::CreationToLastBinding => "the first creation",
    };
    let caption = format!(
        "{pods} pods on {} nodes, from {span} to the last binding. Their group already has a pod \
         on every second node.",
        site.nodes
    );
    table(&caption, rounds, &[&COLUMNS[..], &["Skew"]].concat());
    for (setup, (figures, skew)) in setups.iter().zip(&all) {
        let skew = if setup.is_local() { String::new() } else { skew.show(0) };
        row(&setup.name(), &[figures.cells(&all[0].0), vec![skew]].concat());
    }
    all
}

fn spreading(site: &Site, scale: Scale, pods: usize, reach: f64) {
    let setups = [Setup::Unconstrained, Setup::NativeSpread, Setup::Distributed(Route::Extender)];
    let [(free, _), _, (own, _)] = compare(site, scale, pods, Clock::FirstToLastBinding, setups);
    judge([("Pods/s against no constraint", own.rate.over(&free.rate), AtLeast(reach))]);
}

fn gate(site: &Site, scale: Scale) {
    let setups = [Setup::NativeSpread, Setup::Distributed(Route::Gate)];
    let [(native, _), (own, skew)] =
        compare(site, scale, 600, Clock::CreationToLastBinding, setups);
    judge([
        ("Pods/s against native spread", own.rate.over(&native.rate), AtLeast(1.5)),
        ("Scheduler CPU against native spread", own.cpu[0].over(&native.cpu[0]), AtMost(0.3)),
        ("Skew", skew, NeverOver(1.0)),
    ]);
}

fn locality(site: &Site, scale: Scale) {
    let setups =
        [Setup::HostnameAffinity, Setup::NodeNames(Route::Both), Setup::NodeNames(Route::Gate)];
    let [native, both, gate] = compare(site, scale, 500, Clock::FirstToLastBinding, setups)
        .map(|(figures, _)| figures.rate);
    judge([
        ("Pods/s against the label, with the extender", both.over(&native), AtLeast(4.5)),
        ("Pods/s against the label, without it", gate.over(&native), AtLeast(4.0)),
    ]);
}

pub fn run(options: &Options) {
    let scale = options.scale();
    let large = LazyCell::new(|| Site::with_group(scale.of(5000), options));
    options.run(Row::Quota, || quota::run(&Site::empty(100, options), scale));
    options.run(Row::Spreading, || {
        // As many pods as nodes, which takes the group through every stage of filling them.
        spreading(&Site::with_group(scale.of(1000), options), scale, 1000, 0.9);
        spreading(&large, scale, 600, 1.0);
    });
    options.run(Row::Gate, || gate(&large, scale));
    options.run(Row::Locality, || locality(&large, scale));
}

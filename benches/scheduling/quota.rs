//! What a queue costs plain pods, against having no berth.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread::scope;

use parking_lot::Mutex;
use serde_json::json;

use super::meter::{COLUMNS, Figures, ROUNDS, Rate};
use super::site::Site;
use crate::figures::{Reach, Series, float, interleave, judge, row, table};
use crate::harness::{PODS, Route, name_of, pod, wait_until};
use crate::options::Scale;

const QUOTA: usize = 100;
/// How many deletions may be under way, as if by that many controllers.
const DELETERS: usize = 8;

struct Sample {
    rate: Rate,
    writes_per_pod: f64,
}

/// The number of writes that etcd has taken.
fn revision(site: &Site) -> usize {
    let list = site.plane.api.get(&format!("{PODS}?limit=1")).json();
    list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn measure(site: &Site, pods: usize, config: Option<&str>) -> Sample {
    let plane = &site.plane;
    let berth = config.map(|config| site.install(Route::Gate, &["--config", config]));
    let scheduler = site.ready_scheduler(None);
    let (bindings, before) = (site.watch_bindings(), revision(site));
    let (to_delete, names) = mpsc::channel::<String>();
    let names = Mutex::new(names);
    let meter = site.meter(&scheduler, berth.as_ref());
    scope(|threads| {
        threads.spawn(|| plane.api.post_all(PODS, (0..pods).map(|n| pod(format!("p{n}")))));
        for _ in 0..DELETERS {
            let next = || names.lock().recv().ok();
            threads.spawn(move || std::iter::from_fn(next).for_each(|name| plane.delete(&name)));
        }
        let mut bound = HashSet::new();
        while bound.len() < pods {
            let name = name_of(&bindings.next().0).to_owned();
            if bound.insert(name.clone()) {
                to_delete.send(name).unwrap();
            }
        }
        drop(to_delete);
    });
    let rate = meter.stop(pods);
    let writes_per_pod = float(revision(site) - before) / float(pods);

    wait_until("the pods to go", || plane.items(PODS).is_empty());
    if let Some(berth) = berth {
        assert!(berth.process.log().contains("WaitingForQuota") || pods <= QUOTA, "none waited");
        drop(berth);
        site.uninstall();
    }
    Sample { rate, writes_per_pod }
}

pub fn run(site: &Site, scale: Scale) {
    let (plane, pods, rounds) = (&site.plane, scale.of(1000), scale.rounds(ROUNDS));
    let enforced = json!({"berth.dev/enforce": "true"});
    plane.api.merge("/api/v1/namespaces/default", &json!({"metadata": {"labels": enforced}}));
    let queue = json!({"name": "default", "submitacl": "*", "resources": {"max": {"pods": QUOTA}}});
    plane.write("queues.yaml", &json!({"partitions": [{"queues": [queue]}]}).to_string());
    let config = json!({"queues": {"file": "queues.yaml", "namespaceLabels": enforced}});
    let config = plane.write("berth.yaml", &config.to_string());

    let all = interleave(rounds, [None, Some(&*config)], |config| measure(site, pods, *config));
    let caption = format!(
        "{pods} pods on {} nodes, each deleted once it is bound, from the first creation to the last deletion.",
        site.nodes
    );
    let columns = [&COLUMNS[..], &["Writes to etcd a pod"]].concat();
    table(&caption, rounds, &columns);
    let rates = |at: usize| all[at].iter().map(|sample| &sample.rate);
    let [peer, own] = [0, 1].map(|at| Figures::of(rates(at)));
    for (at, name, figures) in [(0, "No berth", &peer), (1, "A queue for 100 pods", &own)] {
        let writes = Series::of(&all[at], |sample| sample.writes_per_pod).show(1);
        row(name, &[figures.cells(&peer), vec![writes]].concat());
    }
    judge([("Pods/s against no berth", own.rate.over(&peer.rate), Reach::AtLeast(0.75))]);
}

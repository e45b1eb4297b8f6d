//! How long a standby replica takes from its election to its first release.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::feeder::{Cluster, Feeder, Queued, node_name};
use crate::figures::{Reach, Series, judge, row, table};
use crate::harness::{LEASE, pod};
use crate::options::Scale;
use crate::tenants::admitted;

const REPLICA: &str = "berth-0";

struct Election {
    lease: Mutex<Value>,
    won: OnceLock<Instant>,
}

impl Election {
    /// The Lease starts with another holder, for longer than the benchmark takes.
    fn new() -> Arc<Self> {
        let lease = json!({
            "metadata": {"name": "berth", "resourceVersion": "1"},
            "spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600},
        });
        Arc::new(Self { lease: lease.into(), won: OnceLock::new() })
    }

    fn routes(self: Arc<Self>) -> Router {
        let read = async |State(election): State<Arc<Self>>| Json(election.lease.lock().clone());
        let write = async |State(election): State<Arc<Self>>, Json(lease): Json<Value>| {
            election.won.get_or_init(Instant::now);
            election.lease.lock().clone_from(&lease);
            Json(lease)
        };
        let no_former_leader = async || Json(json!({"metadata": {}, "items": []}));
        Router::new()
            .route(LEASE, get(read).put(write))
            .route("/api/v1/namespaces/{namespace}/pods", get(no_former_leader))
            .with_state(self)
    }
}

/// The times of the first list, and from the election to the release.
fn measure(nodes: usize) -> [Duration; 2] {
    let (election, cluster) = (Election::new(), Cluster::new(nodes, Queued::AllButDaemons));
    let flags = ["--leader-elect", &format!("--pod-name={REPLICA}")];
    let start = Instant::now();
    let feeder = Feeder::until_ready(cluster, &flags, election.clone().routes());
    let listed = start.elapsed();

    feeder.wait_until_idle();
    let own = pod(REPLICA).on(&node_name(0));
    feeder.api.create("pods", own.with(json!({"metadata": {"namespace": "berth-system"}})).0);
    let waiting = admitted("team-2-batch", "waiting", "team-2").cpu("1").distributed();
    let released = feeder.api.create("pods", waiting.0);
    feeder.wait_until_idle();
    assert!(released.try_recv().is_err(), "a standby released a pod");

    election.lease.lock()["spec"]["holderIdentity"] = Value::Null;
    released.recv_timeout(Duration::from_mins(1)).expect("a release");
    [listed, election.won.get().unwrap().elapsed()]
}

pub fn run(scale: Scale) {
    let (rounds, nodes) = (scale.rounds(3), scale.of(5000));
    let samples: Vec<_> = (0..rounds).map(|_| measure(nodes)).collect();
    let [list, release] = [0, 1].map(|at| Series::of(&samples, |times| times[at].as_secs_f64()));
    let columns = ["Cluster", "First list, s", "From election to release, s", "Ratio"];
    table("A standby replica is elected while a pod waits.", rounds, &columns);
    let pods = Cluster::new(nodes, Queued::AllButDaemons).pods;
    let ratio = release.over(&list);
    row(&format!("{nodes} nodes, {pods} pods"), &[list.show(1), release.show(2), ratio.show(3)]);
    judge([("The first release against the first list", ratio, Reach::AtMost(0.2))]);
}

//! The busy part of the sample cluster, so that every view has something to show. Its times follow
//! the clock.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::model::{OrderId, PlaceholderId, PlaceholderShape, Quantity, WorkloadId, keys};
use crate::wire::placeholder;

const ZONES: [&str; 3] = ["zone-c", "zone-d", "zone-e"];
const NODES: usize = 48;

fn node(n: usize) -> Value {
    let (name, zone) = (format!("worker-{n:02}"), n / 16);
    let labels = json!({
        keys::HOSTNAME: name, "kubernetes.io/os": "linux", "pool": "workers",
        "topology.kubernetes.io/zone": ZONES[zone], "berth.dev/rack": format!("rack-{}", 10 + n / 8),
    });
    let cpu = if n % 16 == 13 { 2 } else { [8, 16, 8, 32][n % 4] };
    let room = json!({"cpu": cpu, "memory": format!("{}Gi", cpu * 4), "pods": 110});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"allocatable": room}})
}

struct Workload {
    namespace: &'static str,
    name: &'static str,
    cpu: &'static str,
    annotations: Value,
    /// The node of each pod that has one.
    homes: Vec<usize>,
    waiting: usize,
}

impl Workload {
    fn pods(&self, now: Timestamp) -> impl Iterator<Item = Value> {
        (0..self.homes.len() + self.waiting).map(move |n| {
            let age = SignedDuration::from_secs(900 - 47 * i64::try_from(n.min(18)).unwrap_or(0));
            let owner = json!({"kind": "Job", "name": self.name, "uid": self.name, "controller": true});
            let name = format!("{}-{n}", self.name);
            let mut pod = json!({
                "kind": "Pod",
                "metadata": {
                    "namespace": self.namespace, "name": name, "uid": name, "ownerReferences": [owner],
                    "annotations": self.annotations, "creationTimestamp": now.checked_sub(age).ok(),
                },
                "spec": {
                    "nodeSelector": {"pool": "workers"},
                    "containers": [{"name": "main", "resources": {"requests": {"cpu": self.cpu, "memory": "2Gi"}}}],
                },
            });
            if self.annotations.get(keys::GANG_SIZE).is_some() {
                // A gang that ends before the first Reservation is not kept out of its room.
                pod["spec"]["activeDeadlineSeconds"] = 1800.into();
            }
            match self.homes.get(n) {
                Some(home) => pod["spec"]["nodeName"] = format!("worker-{home:02}").into(),
                None => pod["spec"]["schedulingGates"] = json!([{"name": keys::GATE}]),
            }
            pod
        })
    }
}

fn queued(user: &str, queue: &str, app: &str) -> Value {
    let group = if queue == "root.ml" { "researchers" } else { "data-engineers" };
    let mut annotations = json!({
        keys::USER: user, keys::GROUPS: json!([group]).to_string(),
        keys::ASSIGNED_QUEUE: queue, keys::ASSIGNED_APP: app,
    });
    if !queue.ends_with(user) {
        annotations[keys::QUEUE] = queue.into();
    }
    annotations
}

fn workloads() -> [Workload; 7] {
    let with = |mut annotations: Value, key: &str, value: &str| {
        annotations[key] = value.into();
        annotations
    };
    let large = || (0..NODES).filter(|n| n % 4 == 3);
    let roomy = || (0..NODES).filter(|n| n % 16 != 13);
    let level = roomy()
        .chain(roomy())
        .chain((0..NODES).filter(|n| n % 16 == 13 || n % 8 == 1 || n % 8 == 3));
    let workload =
        |namespace, name, cpu, annotations, homes: &mut dyn Iterator<Item = usize>, waiting| {
            Workload { namespace, name, cpu, annotations, homes: homes.collect(), waiting }
        };
    [
        workload(
            "games",
            "arena",
            "1500m",
            json!({keys::SPREAD_BY: "zone,node"}),
            &mut { level },
            0,
        ),
        workload(
            "analytics",
            "ingest",
            "6",
            with(queued("ana", "root.etl", "ingest"), keys::SPREAD, "Distributed"),
            &mut large(),
            0,
        ),
        workload(
            "analytics",
            "report",
            "2",
            with(queued("bo", "root.users.bo", "report"), keys::SPREAD, "Packed"),
            &mut [15; 4].into_iter(),
            4,
        ),
        workload(
            "analytics",
            "notebook",
            "3",
            queued("cy", "root.users.cy", "notebook"),
            &mut [23].into_iter(),
            0,
        ),
        workload(
            "analytics",
            "train",
            "1",
            with(queued("ana", "root.etl", "train"), keys::GANG_SIZE, "4"),
            &mut [].into_iter(),
            2,
        ),
        workload(
            "analytics",
            "pretrain",
            "40",
            with(queued("mia", "root.ml", "pretrain"), keys::GANG_SIZE, "3"),
            &mut [].into_iter(),
            3,
        ),
        workload(
            "etl",
            "nightly",
            "4",
            with(json!({keys::RESERVATION: "nightly"}), keys::STAGE, "extract"),
            &mut [].into_iter(),
            1,
        ),
    ]
}

/// The game servers of `examples/fleet.yaml` and their pods, as the scheduler alone might have placed them.
fn game_servers(now: Timestamp) -> Vec<Value> {
    let lobby = Workload {
        namespace: "games",
        name: "lobby",
        cpu: "500m",
        annotations: json!({keys::SPREAD: "Distributed", keys::SPREAD_GROUP: "lobby"}),
        homes: vec![3, 3, 3, 3, 7, 7, 11, 19],
        waiting: 0,
    };
    let with_server = |mut pod: Value| {
        let name = pod["metadata"]["name"].clone();
        let metadata = json!({"namespace": "games", "name": name, "uid": name, "labels": {"agones.dev/fleet": "lobby"}});
        let owner = json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "name": name, "uid": name, "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["labels"] = json!({"agones.dev/role": "gameserver"});
        [
            json!({"kind": "GameServer", "metadata": metadata, "spec": {"scheduling": "Distributed"}}),
            pod,
        ]
    };
    lobby.pods(now).flat_map(with_server).collect()
}

/// A pod within its queue's guarantee, whose room another queue has borrowed.
fn claimant(now: Timestamp) -> impl Iterator<Item = Value> {
    let annotations = queued("mia", "root.ml", "tune");
    let tune = Workload {
        namespace: "analytics",
        name: "tune",
        cpu: "24",
        annotations,
        homes: Vec::new(),
        waiting: 1,
    };
    let failure = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable",
        "message": "0/54 nodes are available: 54 Insufficient cpu.",
    });
    let refused = json!({
        "metadata": {"annotations": {keys::RELEASED: "unplaced"}, "creationTimestamp": now.checked_sub(SignedDuration::from_mins(20)).ok()},
        "spec": {"schedulingGates": null, "activeDeadlineSeconds": 1800}, "status": {"conditions": [failure]},
    });
    tune.pods(now).collect::<Vec<_>>().into_iter().map(move |mut pod| {
        json_patch::merge(&mut pod, &refused);
        pod
    })
}

/// Those with which the gang that fits no node has ordered larger ones.
fn placeholders() -> impl Iterator<Item = Value> {
    let gang = WorkloadId {
        namespace: "analytics".into(),
        app: "pretrain".into(),
        user: Some("mia".into()),
    };
    let mut shape = PlaceholderShape::default();
    shape.requests.set("cpu", Quantity::units(40));
    (0..3).map(move |rank| {
        placeholder::pod(
            PlaceholderId { order: OrderId::of(&gang), shape: shape.id(), rank },
            &shape,
            "berth",
        )
    })
}

fn reservations(now: Timestamp) -> [Value; 3] {
    let hour = |n: i64| Timestamp::from_second((now.as_second() / 3600 + n) * 3600).ok();
    let stage = |name: &str, count: u32, duration: &str| json!({"name": name, "count": count, "gang": count, "duration": duration, "resources": {"cpu": 4, "memory": "8Gi"}});
    let reservation = |name: &str, (from, to): (i64, i64), stages: Value| {
        let spec = json!({"arrival": hour(from), "deadline": hour(to), "interpreter": "Order", "stages": stages});
        json!({"kind": "Reservation", "metadata": {"namespace": "etl", "name": name}, "spec": spec})
    };
    [
        reservation(
            "nightly",
            (2, 9),
            json!([stage("extract", 60, "2h"), stage("transform", 100, "3h")]),
        ),
        reservation("month-end", (5, 12), json!([stage("close-books", 45, "4h")])),
        reservation("backfill", (3, 8), json!([stage("all", 150, "4h")])),
    ]
}

pub fn objects(now: Timestamp) -> Value {
    let namespace = |name: &str, labels: Value| json!({"kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let mut items = vec![
        namespace("games", json!({})),
        namespace("analytics", json!({"berth.dev/enforce": "true"})),
    ];
    items.extend((0..NODES).map(node).chain(reservations(now)));
    items.extend(workloads().iter().flat_map(|workload| workload.pods(now)));
    items.extend(claimant(now).chain(placeholders()).chain(game_servers(now)));
    json!({"kind": "List", "items": items})
}

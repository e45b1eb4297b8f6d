//! A seed's nodes and policy.

use fastrand::Rng;
use serde_json::json;

use crate::policy::{Policy, PreemptionMode};
use crate::reservation::Reclaim;
use crate::samples::{Sample, compile, node};
use crate::webhook::Via;

pub const NAMESPACES: [&str; 3] = ["etl", "games", "web"];
pub const LEAVES: [&str; 3] = ["root.solo", "root.shared.left", "root.shared.right"];
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const LOCALITY_WAIT: i64 = 3;

#[derive(Clone, Copy)]
pub enum Scenario {
    Usual,
    /// A cluster with larger guarantees, and budgets.
    Preemption(PreemptionMode),
    /// The namespaces get queues and lose them again. One queue also limits applications and users.
    Relabelling,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether the queues select the namespaces. `None` if they always do.
    pub is_selected: Option<bool>,
    pub via: Via,
    /// `None` if there are no queues.
    pub maxima: Option<Maxima>,
    pub cluster_limit: bool,
    /// In CPUs, of `root.solo`.
    solo_guarantee: u32,
    /// In CPUs, of `root.absent`, which never has pods.
    pub absent_guarantee: u32,
    pub reclaim: Reclaim,
    /// Whether what waits for nodes gets placeholders.
    pub orders_nodes: bool,
    pub preemption: Option<Preempting>,
}

#[derive(Clone, Copy, Debug)]
pub struct Preempting {
    pub mode: PreemptionMode,
    /// In CPUs, of `root.shared.left`.
    guarantee: u32,
    min_run_time: u32,
}

/// The queues' maxima, in CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Maxima {
    solo: u32,
    shared: u32,
    left: u32,
}

impl Maxima {
    fn random(rng: &mut Rng) -> Self {
        let shared = rng.u32(4..20);
        Self { solo: rng.u32(3..16), shared, left: rng.u32(2..=shared) }
    }

    pub fn raised_to(self, other: Self) -> Self {
        Self {
            solo: self.solo.max(other.solo),
            shared: self.shared.max(other.shared),
            left: self.left.max(other.left),
        }
    }

    pub fn by_queue(self) -> [(&'static str, u32); 3] {
        [("root.solo", self.solo), ("root.shared", self.shared), ("root.shared.left", self.left)]
    }
}

impl Settings {
    pub fn random(scenario: Scenario, rng: &mut Rng) -> Self {
        let usual = Self {
            is_selected: None,
            via: [Via::Gate, Via::Both, Via::Extender][rng.usize(..3)],
            maxima: (rng.u8(..4) > 0).then(|| Maxima::random(rng)),
            cluster_limit: rng.u8(..4) > 0,
            solo_guarantee: rng.u32(..4),
            absent_guarantee: rng.u32(..2),
            reclaim: [Reclaim::Never, Reclaim::Replaceable, Reclaim::Evict][rng.usize(..3)],
            orders_nodes: rng.bool(),
            preemption: None,
        };
        match scenario {
            Scenario::Usual => usual,
            Scenario::Preemption(mode) => usual.with_preemption(mode, rng),
            Scenario::Relabelling => {
                Self { is_selected: Some(rng.bool()), maxima: Some(Maxima::random(rng)), ..usual }
            }
        }
    }

    /// With queues, and guarantees that are large enough for a gang.
    fn with_preemption(mut self, mode: PreemptionMode, rng: &mut Rng) -> Self {
        self.solo_guarantee = rng.u32(2..9);
        self.preemption =
            Some(Preempting { mode, guarantee: rng.u32(..6), min_run_time: 3 * rng.u32(..2) });
        self.maxima = Some(self.other_maxima(rng));
        self
    }

    /// New maxima, none of which is below a guarantee.
    pub fn other_maxima(&self, rng: &mut Rng) -> Maxima {
        let left = self.guarantee_of("root.shared.left");
        Maxima::random(rng).raised_to(Maxima { solo: self.solo_guarantee, shared: left, left })
    }

    pub fn guarantee_of(&self, leaf: &str) -> u32 {
        match (leaf, self.preemption) {
            ("root.solo", _) => self.solo_guarantee,
            ("root.shared.left", Some(preemption)) => preemption.guarantee,
            _ => 0,
        }
    }

    pub fn policy(&self) -> Policy {
        let capacity_wait = if self.orders_nodes { "5s" } else { "24h" };
        let whole = |one_zone| {
            json!({
                "oneZone": one_zone, "capacityWait": capacity_wait, "capacityTimeout": "100s",
                "holdTime": "60s", "sizingWait": "5s",
            })
        };
        let reclaim = json!({"reclaim": format!("{:?}", self.reclaim), "reclaimTime": "5s"});
        let mut config = Sample(json!({
            "rules": [
                {"name": "whole", "wholeApplication": whole(false)},
                {"name": "zonal", "match": {"namespaces": ["games"]},
                 "wholeApplication": whole(true)},
            ],
            "reservations": {"leadTime": "15s", "claimTime": "15s"},
        }))
        .with(json!({"reservations": reclaim}));
        if self.orders_nodes {
            config = config.with(json!({"reservations": {"capacity": {"cpu": 1000}}}));
        }
        let mut files = Vec::new();
        if let Some(Maxima { solo, shared, left }) = self.maxima {
            let limited = |name, max| json!({"name": name, "resources": {"max": {"vcore": max}}});

            let guaranteed = |queue, cpus| {
                let guarantee = json!({"resources": {"guaranteed": {"vcore": cpus}}});
                if cpus > 0 { Sample(queue).with(guarantee).0 } else { queue }
            };
            let left = guaranteed(limited("left", left), self.guarantee_of("root.shared.left"));
            let mut right = json!({"name": "right"});
            if self.is_selected.is_some() {
                let of_each = json!({"users": ["*"], "maxresources": {"vcore": shared - 1}});
                right =
                    json!({"name": "right", "maxapplications": 1 + solo % 3, "limits": [of_each]});
            }
            let shared = Sample(limited("shared", shared)).with(json!({"queues": [left, right]}));
            let queues = [
                guaranteed(limited("solo", solo), self.solo_guarantee),
                shared.0,
                guaranteed(json!({"name": "absent"}), self.absent_guarantee),
            ];
            let root = json!({
                "name": "root", "submitacl": "*", "queues": queues,
                "properties": {"preemption.delay": "1s"},
            });
            let partition = json!({"placementrules": [{"name": "provided"}], "queues": [root]});
            files.push(("queues.yaml", json!({"partitions": [partition]}).to_string()));
            config = config.with(json!({"queues": {"clusterLimit": self.cluster_limit}}));
            if self.is_selected == Some(false) {
                config = config.with(json!({"queues": {"namespaceLabels": {"queued": "yes"}}}));
            }
            if let Some(Preempting { mode, min_run_time, .. }) = self.preemption {
                let (mode, time) = (format!("{mode:?}"), format!("{min_run_time}s"));
                config = config.with(json!({"queues": {"preemption": mode, "minRunTime": time}}));
            }
        }
        files.push(("berth.yaml", config.0.to_string()));
        let compiled =
            compile(&files.iter().map(|(name, text)| (*name, text.as_str())).collect::<Vec<_>>());
        compiled.policy.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics))
    }
}

/// Each rack is in one zone.
pub fn in_random_rack(node: Sample, rng: &mut Rng) -> Sample {
    let rack = rng.u8(..4);
    node.in_rack(&format!("z{}", rack % 2), &format!("r{rack}"))
}

pub fn random_node(number: usize, rng: &mut Rng) -> Sample {
    let node = in_random_rack(node(&format!("n{number}"), rng.u32(2..9)), rng);
    let taint = json!({"spec": {"taints": [{"key": "pool", "effect": "NoSchedule"}]}});
    if rng.u8(..8) == 0 { node.with(taint) } else { node }
}

//! Workloads of every kind, and their pods.

use fastrand::Rng;
use serde_json::{Value, json};

use super::setup::{LEAVES, NAMESPACES, ZONE};
use crate::model::target::REQUIRED;
use crate::model::{PodUid, ReservationId, Resources, keys};
use crate::samples::{Sample, pod};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// It has `activeDeadlineSeconds`, so it may borrow booked room.
    Brief,
    Spread,
    Packed,
    OnePerNode,
    Skewed,
    InRack(String),
    /// It starts at this node, and widens to its rack.
    Laddered(String),
    BestFit,
    /// It has no controller, so nothing replaces it.
    Bare,
    /// berth pins it, and it has a rule of the scheduler's own too.
    Pinned(Rule),
    /// It asks berth for nothing, and has a rule of the scheduler's own.
    Native(Rule),
    Gang {
        is_skewed: bool,
        rule: Option<Rule>,
    },
    /// A gang in any one rack, which may widen to a zone.
    Together {
        relaxes: bool,
    },
    /// Its first pod is the driver.
    Spark {
        states_size: bool,
    },
    Booked,
    /// berth never sees it at admission.
    Unmanaged,
}

/// The first three are about the pods of the same owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    OnePerNode,
    AllInOneZone,
    EvenOverZones,
    /// Its volume is in the zone `z0`.
    Volume,
    /// Something that berth cannot see keeps it off the node `n0`.
    Hidden,
}

impl Rule {
    fn random(rng: &mut Rng) -> Self {
        [Self::OnePerNode, Self::AllInOneZone, Self::EvenOverZones, Self::Volume, Self::Hidden]
            [rng.usize(..5)]
    }

    fn spec(self, owner: &str) -> Value {
        let selector = json!({"matchLabels": {"app": owner}});
        let required = |key| json!({REQUIRED: [{"labelSelector": selector, "topologyKey": key}]});
        match self {
            Self::OnePerNode => json!({"affinity": {"podAntiAffinity": required(keys::HOSTNAME)}}),
            Self::AllInOneZone => json!({"affinity": {"podAffinity": required(ZONE)}}),
            Self::EvenOverZones => json!({"topologySpreadConstraints": [{
                "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": selector,
            }]}),
            Self::Volume => {
                let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": owner}});
                json!({"volumes": [data]})
            }
            Self::Hidden => json!({}),
        }
    }
}

#[derive(Debug)]
pub struct Owner {
    pub kind: Kind,
    pub name: String,
    pub namespace: &'static str,
    pub queue: &'static str,
    pub replicas: u32,
    cpu: u32,
    priority: i32,
    /// How many more pods it will create.
    pub to_create: u32,
    /// What its `PodDisruptionBudget` allows while all is well, if it has one.
    pub disruptions: Option<u32>,
    pub created: u32,
}

impl Owner {
    pub fn random(number: usize, nodes: usize, rng: &mut Rng) -> Self {
        let kind = match rng.u8(..23) {
            0 => Kind::Plain,
            1 => Kind::Brief,
            2 => Kind::Spread,
            3 => Kind::Packed,
            4 => Kind::OnePerNode,
            5 => Kind::Skewed,
            6 => Kind::InRack(format!("r{}", rng.u8(..4))),
            7 => Kind::Laddered(format!("n{}", rng.usize(..=nodes))),
            8 | 9 => Kind::Gang { is_skewed: rng.u8(..3) == 0, rule: None },
            10 | 11 => Kind::Spark { states_size: rng.bool() },
            12 | 13 => Kind::Booked,
            14 => Kind::BestFit,
            15 => Kind::Bare,
            16 | 17 => Kind::Pinned(Rule::random(rng)),
            18 => Kind::Native(Rule::random(rng)),
            19 => Kind::Gang { is_skewed: false, rule: Some(Rule::random(rng)) },
            20 | 21 => Kind::Together { relaxes: rng.bool() },
            _ => Kind::Unmanaged,
        };
        let namespace =
            if kind == Kind::Unmanaged { "kube-system" } else { NAMESPACES[rng.usize(..3)] };
        let replicas = rng.u32(2..6);
        Self {
            kind,
            name: format!("o{number}"),
            namespace,
            queue: LEAVES[rng.usize(..3)],
            replicas,
            cpu: rng.u32(1..4),
            priority: if rng.u8(..5) == 0 { 100 } else { 0 },
            to_create: replicas + rng.u32(..3),
            disruptions: None,
            created: 0,
        }
    }

    pub fn owns(&self, pod: &str) -> bool {
        pod.split('-').next() == Some(&self.name)
    }

    pub fn is_gang(&self) -> bool {
        matches!(self.kind, Kind::Gang { .. } | Kind::Together { .. })
    }

    pub fn rule(&self) -> Option<Rule> {
        match self.kind {
            Kind::Pinned(rule) | Kind::Native(rule) => Some(rule),
            Kind::Gang { rule, .. } => rule,
            _ => None,
        }
    }

    pub fn size(&self) -> Resources {
        Resources::from_pairs(&format!("cpu={}", self.cpu)).unwrap()
    }

    pub fn reservation(&self) -> ReservationId {
        ReservationId { namespace: self.namespace.into(), name: self.name.as_str().into() }
    }

    /// The UID of every pod that it has created, even those that have gone.
    pub fn uids(&self) -> impl Iterator<Item = PodUid> {
        (0..self.created).map(|index| PodUid::from(&*format!("{}-{index}", self.name)))
    }

    pub fn next_pod(&self) -> Sample {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": self.cpu}}});
        let mut pod = pod(&format!("{}-{}", self.name, self.created))
            .owned_by("ReplicaSet", &self.name)
            .label("app", &self.name)
            .annotate(keys::QUEUE, self.queue)
            .with(json!({
                "metadata": {"namespace": self.namespace},
                "spec": {"containers": [container], "priority": self.priority},
            }));
        if self.is_gang() {
            pod = pod.annotate(keys::GANG_SIZE, &self.replicas.to_string());
        }
        if let Some(rule) = self.rule() {
            pod = pod
                .label("index", &self.created.to_string())
                .with(json!({"spec": rule.spec(&self.name)}));
        }
        match &self.kind {
            Kind::Plain
            | Kind::Native(_)
            | Kind::Unmanaged
            | Kind::Gang { is_skewed: false, .. } => pod,
            Kind::Together { relaxes } => pod
                .annotate(keys::TOGETHER, "rack")
                .annotate(keys::RELAX_TO, if *relaxes { "zone" } else { "none" }),
            Kind::BestFit => pod.annotate(keys::SPREAD, "BestFit"),
            Kind::Bare => pod.with(json!({"metadata": {"ownerReferences": null}})),
            Kind::Pinned(_) => pod.annotate(keys::MAX_PER_NODE, "3"),
            Kind::Brief => pod.with(json!({"spec": {"activeDeadlineSeconds": 8}})),
            Kind::Spread => pod.distributed().annotate(keys::SPREAD_BY, "zone,node"),
            Kind::Packed => pod.packed(),
            Kind::OnePerNode => pod.annotate(keys::MAX_PER_NODE, "1"),
            Kind::Skewed | Kind::Gang { is_skewed: true, .. } => pod.annotate(keys::MAX_SKEW, "1"),
            Kind::InRack(rack) => pod.annotate(keys::RACKS, rack),
            Kind::Laddered(node) => {
                pod.annotate(keys::NODES, node).annotate(keys::RELAX_TO, "rack")
            }
            Kind::Booked => pod.annotate(keys::RESERVATION, &self.name),
            Kind::Spark { states_size } => {
                self.as_spark(pod.label(keys::SPARK_APP, &self.name), *states_size)
            }
        }
    }

    fn as_spark(&self, pod: Sample, states_size: bool) -> Sample {
        if self.created > 0 {
            return pod.label(keys::SPARK_ROLE, "executor");
        }
        let driver = pod.label(keys::SPARK_ROLE, "driver");
        if states_size {
            return driver
                .annotate(keys::EXECUTORS, &(self.replicas - 1).to_string())
                .annotate(keys::EXECUTOR_RESOURCES, &format!("cpu={}", self.cpu));
        }
        let conf = json!({"name": "spark-conf-volume-driver", "configMap": {"name": self.name}});
        driver.with(json!({"spec": {"volumes": [conf]}}))
    }
}

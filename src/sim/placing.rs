//! A large gang on a large cluster, for a benchmark of the engine alone.

use std::time::{Duration, Instant};

use super::World;
use crate::model::keys;
use crate::samples::{node, pod};

const NODES_PER_RACK: usize = 40;
const ZONES: usize = 3;

/// The engine's time from seeing a gang's last pod to its first write, by when every pod has a node. The
/// nodes have 32 CPUs, and each pod has these annotations and needs one.
///
/// # Panics
/// If the gang is not placed.
#[must_use]
pub fn time_to_place(size: usize, nodes: usize, annotations: &[(&str, &str)]) -> Duration {
    let in_rack = |n| {
        let rack = n / NODES_PER_RACK;
        node(&format!("n{n}"), 32).in_rack(&format!("z{}", rack % ZONES), &format!("r{rack}"))
    };
    let mut world = World::new((0..nodes).map(in_rack));
    for n in 0..size {
        if n + 1 == size {
            world.settle(0);
        }
        let member = pod(&format!("g{n}")).gated().owned_by("Job", "g");
        let member = annotations.iter().fold(member, |pod, (key, value)| pod.annotate(key, value));
        world.create(member.annotate(keys::GANG_SIZE, &size.to_string()));
    }
    let start = Instant::now();
    world.deliver(usize::MAX);
    while world.in_flight.is_empty()
        && world.engine.next_wakeup(world.now).is_some_and(|at| at <= world.now)
    {
        world.step();
    }
    let took = start.elapsed();
    assert_eq!(world.engine.cache().assumed_pods(), size);
    took
}

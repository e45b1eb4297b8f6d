//! What a waiting pod needs read: a driver's conf, and claims.

use serde_json::json;

use super::workloads::{WHOLE, gated, member, running, spark, world};
use crate::engine::{Input, Wait};
use crate::model::Resources;
use crate::place::affinity;
use crate::samples::{at, node, pod};
use crate::spark::Size;

#[test]
fn a_conf_that_comes_late_counts_if_its_driver_still_waits() {
    let mut world = world([node("a", 9)], WHOLE, Some(2));
    for name in ["one", "two"] {
        world.create(running(name, name, "a"));
    }
    let conf = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    world.create(spark("x", "x", "driver").with(json!({"spec": {"volumes": [conf]}})));
    world.settle(0);
    world.settle(31);
    assert!(world.reasons("x").contains(&"SizeUnknown"));
    let each = Resources::clone(&pod("").facts().requests);
    world.api.sizes.insert("conf".into(), Size { executors: 1, each, ..Size::default() });
    world.settle(31);
    world.delete("one");
    world.settle(1);
    assert_eq!(gated(&world), "x");
    world.delete("two");
    world.settle(1);
    assert_eq!(gated(&world), "");
}

#[test]
fn a_lone_pods_volume_counts_if_it_is_bound_while_the_pod_waits() {
    let zoned = |name, zone| node(name, 4).in_rack(zone, zone);
    let mut world = world([zoned("a", "z0"), zoned("b", "z1")], WHOLE, Some(1));
    world.create(running("lasting", "lasting", "a"));
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    world.create(member("p", "p").with(json!({"spec": {"volumes": [claim]}})));
    world.settle(1);
    let in_zone = affinity::labelled("topology.kubernetes.io/zone", ["z1".into()]);
    world.api.volumes.insert("data".into(), vec![in_zone]);
    world.settle(30);
    world.delete("lasting");
    world.settle(1);
    assert_eq!(world.outcome("p"), "unplaced");
    let counted_on = world.engine.cache().position(&world.api.pods["p"].facts.id.uid);
    assert_eq!(counted_on.map(|node| &**node), Some("b"));
}

#[test]
fn a_pod_that_lacks_quota_keeps_its_place_while_its_claim_is_read_and_a_simulation_reads_none() {
    let mut world = world([node("a", 4)], WHOLE, Some(1));
    world.create(running("lasting", "lasting", "a"));
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    world.create(member("p", "p").with(json!({"spec": {"volumes": [claim]}})));
    world.restart();
    let mut copy = world.engine.clone();
    copy.begin_simulation(world.now);
    assert_eq!(copy.start_reads(world.now), []);

    world.hanging.insert("default".into());
    world.settle(1);
    assert_eq!(world.engine.wait_of(&world.api.pods["p"].facts), Wait::Quota);
}

#[test]
fn a_simulation_waits_for_a_drivers_conf_as_long_as_the_leader_does() {
    let mut world = world([node("a", 4)], WHOLE, None);
    let conf = json!({"name": "spark-conf-volume-driver", "configMap": {"name": "conf"}});
    world.create(spark("x", "x", "driver").with(json!({"spec": {"volumes": [conf]}})));
    world.restart();
    for (seconds, goes) in [(29, false), (31, true)] {
        let (mut copy, now) = (world.engine.clone(), at(seconds));
        copy.begin_simulation(now);
        for (id, effect) in copy.start_reads(now) {
            copy.apply(Input::Done(id, world.api.read(&effect.kind).unwrap()), now);
        }
        let effects = copy.simulate(None, now);
        assert_eq!(effects.iter().any(|(_, effect)| effect.kind.ungate().is_some()), goes);
    }
}

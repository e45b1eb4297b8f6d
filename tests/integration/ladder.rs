//! Locality that widens with time.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{
    Extender, Object, PODS, Plane, Route, Version, annotation, is_gated, nodes, pod, run,
};

crate::on_each_version!(
    a_pod_widens_on_time_and_never_past_its_last_rung,
    with_no_webhook_the_filter_keeps_the_time
);

fn racked(version: Version) -> Plane {
    let cluster = nodes([1, 1, 64]).into_iter().zip(["r1", "r1", "r2"]);
    Plane::start(version, cluster.map(|(node, rack)| node.in_rack("z", rack)))
}

fn climber(name: &str, wait: &str) -> Object {
    pod(name).cpu("1").ask("nodes", "n0").ask("relax-to", "rack").ask("locality-wait", wait)
}

/// Nothing else happens in the cluster meanwhile.
fn assert_moves_to_its_rack_after_two_seconds(plane: &Plane) {
    let start = Instant::now();
    plane.create(&climber("widens", "2s"));
    assert_eq!(plane.bound("widens"), "n1");
    assert!(start.elapsed() >= Duration::from_secs(2), "{:?}", start.elapsed());
}

fn a_pod_widens_on_time_and_never_past_its_last_rung(version: Version) {
    let plane = racked(version);
    plane.on_routes(&Route::ALL, &[], |_, _| {
        plane.create(&climber("first", "1h"));
        assert_eq!(
            (plane.bound("first"), annotation(&plane.pod("first"), "level")),
            ("n0".into(), Some("node"))
        );
        assert_moves_to_its_rack_after_two_seconds(&plane);
        assert_eq!(annotation(&plane.pod("widens"), "level"), Some("rack"));

        plane.create(&climber("stays", "100ms"));
        assert!(
            plane.unschedulable("stays").contains("1 node(s) didn't match Pod's node affinity")
        );
        plane.delete("widens");
        assert_eq!(plane.bound("stays"), "n1");
        plane.delete("stays");

        plane.create(&climber("patient", "1h"));
        assert!(plane.event("patient", "WaitingForNode").contains("rack, which is not open yet"));
        assert!(is_gated(&plane.pod("patient")));
        plane.delete("first");
        assert_eq!(plane.bound("patient"), "n0");

        let file = plane.write("lost.json", &pod("lost").ask("racks", "r9").to_string());
        let created = run(plane.kubectl().args(["create", "--validate=false", "-f", &file]));
        assert!(
            created
                .stderr
                .contains("Warning: berth: no node of the cluster matches berth.dev/racks")
        );
        plane.event("lost", "UnknownLocality");

        plane.create(&pod("partly-lost").cpu("0").ask("nodes", "absent,n1"));
        assert_eq!(plane.bound("partly-lost"), "n1");
    });
}

fn with_no_webhook_the_filter_keeps_the_time(version: Version) {
    let plane = racked(version);
    plane.api.post_all(PODS, [pod("filler").cpu("1").on("n0")]);
    let _berth = plane.berth(&[]);
    let _scheduler = plane.scheduler(Extender::Changed(json!({"managedResources": null})));
    assert_moves_to_its_rack_after_two_seconds(&plane);
}

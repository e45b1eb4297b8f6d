use serde_json::json;

use super::*;
use crate::samples::{Sample, at, ledger, node, pod};

fn member(name: &str) -> Sample {
    pod(name).distributed()
}

fn peers(ledger: &Ledger, node: &str) -> u32 {
    let view = View::new(ledger, &member("newcomer").facts());
    view.slot(node).map_or(0, |slot| view.peers_on(slot.id).all)
}

fn holding(pod: &Sample) -> Ledger {
    let mut ledger = ledger([node("a", 4), node("b", 4)]);
    ledger.hold(pod.facts(), "a".into(), at(100));
    assert_eq!(peers(&ledger, "a"), 1);
    ledger
}

#[test]
fn asking_again_replaces_the_hold() {
    let mut ledger = holding(&member("p"));
    ledger.hold(member("p").facts(), "b".into(), at(101));
    assert_eq!((peers(&ledger, "a"), peers(&ledger, "b"), ledger.holds()), (0, 1, 1));
}

#[test]
fn a_binding_elsewhere_moves_the_count() {
    let mut ledger = holding(&member("p"));
    ledger.apply_pod(member("p").revision(2).on("b").facts(), at(101));
    assert_eq!((peers(&ledger, "a"), peers(&ledger, "b"), ledger.holds()), (0, 1, 0));
}

#[test]
fn only_a_failure_since_the_hold_ends_it() {
    let fresh = member("p").revision(5);
    let failed_before = fresh.clone().unscheduled("Unschedulable", "full", at(10));
    let was_gated = fresh.clone().unscheduled("SchedulingGated", "gated", at(10));
    let cases = [
        (&fresh, 6, "SchedulerError", "bind failed", 100, true),
        (&fresh, 4, "Unschedulable", "full", 100, false),
        (&fresh, 6, "Unschedulable", "full", 98, false),
        (&fresh, 6, "SchedulingGated", "gated", 100, false),
        (&failed_before, 6, "Unschedulable", "full", 10, false),
        (&failed_before, 6, "SchedulerError", "bind failed", 10, true),
        (&was_gated, 6, "Unschedulable", "full", 10, true),
    ];
    for (case, (asked, revision, reason, message, since, ends)) in cases.into_iter().enumerate() {
        let mut ledger = holding(asked);
        let seen = member("p").revision(revision).unscheduled(reason, message, at(since));
        ledger.apply_pod(seen.facts(), at(101));
        assert_eq!(ledger.holds() == 0, ends, "case {case}");
    }
}

#[test]
fn a_question_that_arrives_after_the_answer_holds_nothing() {
    let mut ledger = ledger([node("a", 4), node("b", 4)]);
    ledger.remove_pod(&"gone".into(), at(0));
    ledger.apply_pod(member("bound").revision(2).on("b").facts(), at(0));
    for name in ["gone", "bound"] {
        ledger.hold(member(name).facts(), "a".into(), at(1));
    }
    assert_eq!((peers(&ledger, "a"), peers(&ledger, "b"), ledger.holds()), (0, 1, 0));
}

#[test]
fn a_hold_that_nothing_ends_expires() {
    let mut ledger = holding(&member("p"));
    assert_eq!(ledger.expire(at(699)), 0);
    assert_eq!(ledger.expire(at(700)), 1);
    assert!(ledger.pods.is_empty());
}

#[test]
fn a_terminating_pod_takes_room_but_leaves_its_group_and_a_finished_one_leaves_both() {
    let mut ledger = ledger([node("a", 4)]);
    let state = |ledger: &Ledger| (peers(ledger, "a"), ledger.nodes.get("a").unwrap().free_share);
    let terminating = member("p").on("a").with(json!({"metadata": {"deletionTimestamp": at(1)}}));
    ledger.apply_pod(terminating.facts(), at(1));
    assert_eq!(state(&ledger), (0, 750_000));
    ledger.apply_pod(terminating.with(json!({"status": {"phase": "Failed"}})).facts(), at(2));
    assert_eq!(state(&ledger), (0, 1_000_000));
}

#[test]
fn a_relist_drops_what_is_gone_and_keeps_holds_taken_meanwhile() {
    let mut ledger = holding(&member("deleted-unseen"));
    ledger.begin_list(Kind::Pods);
    ledger.hold(member("newer-than-list").facts(), "b".into(), at(101));
    ledger.end_list(Kind::Pods, at(102));
    assert_eq!((peers(&ledger, "a"), peers(&ledger, "b")), (0, 1));

    ledger.begin_list(Kind::Nodes);
    ledger.end_list(Kind::Nodes, at(103));
    let names: Vec<_> = ledger.nodes.named().map(|(name, _)| name.to_string()).collect();
    assert_eq!(names, ["b"], "only the slot that is still claimed stays");
    assert_eq!(ledger.node("b"), None);
}

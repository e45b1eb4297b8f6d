//! A Reservation's life as time passes: cron, and lost capacity.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::amount;
use crate::reservation::resource::{Object, Phase, Status};
use crate::reservation::schedule::Schedule;
use crate::reservation::{PlanningContext, ReservationStore, timestamp};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn a_daily_time_comes_once_a_day_across_both_changes_of_the_clocks() {
    let schedule = Schedule::parse("30 2 * * *", "Europe/Berlin").unwrap();
    let from = |start| {
        schedule
            .times(at(start).as_second())
            .take(3)
            .map(|time| timestamp(time).to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        from("2027-03-27T00:00Z"),
        ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
    );
    assert_eq!(
        from("2027-10-30T00:00Z"),
        ["2027-10-30T00:30:00Z", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
    );
}

fn submit(
    store: &mut ReservationStore,
    context: &PlanningContext,
    name: &str,
    mut spec: Value,
    now: Timestamp,
) -> Status {
    spec["stages"] =
        json!([{"name": "all", "count": 1, "duration": "1h", "resources": {"cpu": 4}}]);
    let mut object: Object =
        serde_json::from_value(json!({"metadata": {"uid": name}, "spec": spec})).unwrap();
    store.apply(object.clone(), context, now);
    let status = store.decide(&name.into(), context, false, now).unwrap();
    object.status = json!(status);
    store.apply(object, context, now);
    status
}

#[test]
fn a_clash_within_35_days_is_refused_and_a_later_one_is_skipped() {
    let (mut store, context) = (
        ReservationStore::default(),
        PlanningContext { capacity: amount(4, 4), ..PlanningContext::default() },
    );
    let now = at("2027-01-01T00:00Z");
    let hour = |day: &str| json!({"arrival": format!("{day}T03:00:00Z"), "deadline": format!("{day}T04:00:00Z")});
    let mut nightly = hour("2027-01-01");
    nightly["repeat"] = json!({"cron": "0 3 * * *"});

    submit(&mut store, &context, "far", hour("2027-02-20"), now);
    assert_eq!(submit(&mut store, &context, "nightly", nightly, now).phase, Some(Phase::Accepted));
    let near = submit(&mut store, &context, "near", hour("2027-01-20"), now);
    assert_eq!(
        near.conditions[0].message,
        "stage all does not fit: 0 cpu is free from 2027-01-20T03:00:00Z to 2027-01-20T04:00:00Z, and it needs \
         1 gang of 4; the earliest deadline that would be accepted is 2027-01-20T05:00:00Z"
    );

    let later = store.review(&"nightly".into(), &context, None, at("2027-01-25T12:00Z")).unwrap();
    assert_eq!(later.condition("AllOccurrencesBooked").unwrap().reason, "OccurrenceSkipped");
    assert_eq!(later.booked.unwrap().skipped, [at("2027-02-20T03:00Z")]);
}

#[test]
fn namespaces_take_turns_and_each_goes_in_the_order_of_its_specs() {
    let (mut store, context) = (ReservationStore::default(), PlanningContext::default());
    // The last is a new label on `a1`, which must not cost it its place.
    for (version, name) in ["a3", "a1", "a2", "b1", "b2", "a1"].into_iter().enumerate() {
        let metadata = json!({
            "uid": name, "namespace": name[..1], "generation": 1, "resourceVersion": version.to_string(),
        });
        let object = serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
        store.apply(object, &context, timestamp(0));
    }
    let mut order = Vec::new();
    while let Some(uid) = store.next_to_decide(|uid| !order.contains(&uid.to_string())) {
        order.push(uid.to_string());
    }
    assert_eq!(order, ["a3", "b1", "a1", "b2", "a2"]);
}

#[test]
fn a_node_that_blinks_cancels_nothing_and_one_that_stays_away_does() {
    let (mut store, whole) = (
        ReservationStore::default(),
        PlanningContext { capacity: amount(4, 4), ..PlanningContext::default() },
    );
    let halved = PlanningContext { capacity: amount(2, 2), ..PlanningContext::default() };
    submit(
        &mut store,
        &whole,
        "r",
        json!({"arrival": timestamp(1800), "deadline": timestamp(5400)}),
        timestamp(0),
    );
    let changes = [
        (&halved, 0),
        (&halved, 300),
        (&whole, 301),
        (&halved, 302),
        (&halved, 602),
        (&halved, 603),
    ];
    let changes = changes.map(|(context, second)| {
        store.note_capacity(context, timestamp(second));
        store.review(&"r".into(), context, None, timestamp(second)).map(|status| {
            assert_eq!(status.condition("Honoured").unwrap().status, "False");
            status.phase.unwrap()
        })
    });
    let stands = Some(Phase::Accepted);
    assert_eq!(changes, [stands, stands, None, stands, stands, Some(Phase::Cancelled)]);
}

#[test]
fn a_recurring_request_goes_on_from_an_old_window_and_names_the_day_that_clashes() {
    let (context, now) = (
        PlanningContext { capacity: amount(4, 4), ..PlanningContext::default() },
        at("2027-01-01T12:00Z"),
    );
    for repeat in [json!({"every": "24h"}), json!({"cron": "0 3 * * *"})] {
        let old = json!({"arrival": "2017-01-01T03:00:00Z", "deadline": "2017-01-01T04:00:00Z", "repeat": repeat});
        let booked = submit(&mut ReservationStore::default(), &context, "old", old.clone(), now);
        assert_eq!(booked.allocations[0].start, at("2027-01-02T03:00Z"));
        let (stored, _) = booked.booking(now).unwrap();
        let third = at("2027-01-03T00:00Z").as_second();
        assert_eq!(
            stored.within(third..third + 86_400).next().unwrap().span.start,
            third + 3 * 3600
        );

        let mut store = ReservationStore::default();
        submit(
            &mut store,
            &context,
            "once",
            json!({"arrival": "2027-01-20T03:00:00Z", "deadline": "2027-01-20T04:00:00Z"}),
            now,
        );
        let message = &submit(&mut store, &context, "old", old, now).conditions[0].message;
        assert!(message.contains("from 2027-01-20T03:00:00Z to 2027-01-20T04:00:00Z"), "{message}");
    }
    let typo = json!({"arrival": "0001-01-01T00:00:00Z", "deadline": "2027-01-04T00:00:00Z", "repeat": {"cron": "* * * * *"}});
    assert!(
        submit(&mut ReservationStore::default(), &context, "typo", typo, now).conditions[0]
            .message
            .contains("comes round sooner")
    );
}

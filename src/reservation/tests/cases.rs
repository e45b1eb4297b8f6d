//! The reference cases.

use std::sync::Arc;

use serde_json::Value;

use super::amount;
use crate::model::Resources;
use crate::reservation::allocate::Task;
use crate::reservation::attempt::has_no_gap;
use crate::reservation::booking::Shifts;
use crate::reservation::curve::Curve;
use crate::reservation::plan::Plan;
use crate::reservation::request::{Repeat, Request, Stage};
use crate::reservation::resource::{Direction, Interpreter, Planner};
use crate::reservation::share::Shares;
use crate::reservation::{BookedStage, Booking, Period, PlanningContext, Sharing, Tick, timestamp};

fn reference() -> Value {
    serde_json::from_str(include_str!("../../../tests/fixtures/reservation-cases.json")).unwrap()
}

fn tick(value: &Value) -> Tick {
    value.as_i64().unwrap()
}

fn count(value: &Value) -> u32 {
    tick(value).try_into().unwrap()
}

fn each(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn size(value: &Value) -> Resources {
    amount(value["cpu"].as_i64().unwrap_or(0), value["memory"].as_i64().unwrap_or(0))
}

fn span(value: &Value) -> std::ops::Range<Tick> {
    tick(&value["start"])..tick(&value["end"])
}

fn context(plan: &Value) -> PlanningContext {
    let nodes = plan.get("largest_container").map(size).into_iter().collect();
    let mut context =
        PlanningContext { capacity: size(&plan["capacity"]), nodes, ..PlanningContext::default() };
    (context.settings.step, context.settings.max_period) =
        (tick(&plan["step"]), tick(&plan["max_period"]));
    context.settings.sharing =
        plan.get("policy").filter(|policy| !policy.is_null()).map(|policy| Sharing {
            peak: count(&policy["peak_percent"]),
            average: count(&policy["average_percent"]),
            window: tick(&policy["window"]),
        });
    context
}

fn request(op: &Value, period: Tick) -> Request {
    let request = &op["request"];
    let stage = |(at, stage): (usize, &Value)| Stage {
        nodes: None,
        name: at.to_string().into(),
        count: count(&stage["count"]),
        gang: count(&stage["gang"]),
        duration: tick(&stage["duration"]),
        size: size(&stage["size"]),
    };
    let period = request["period"].as_i64().unwrap_or(period);
    Request {
        owner: request["owner"].as_str().unwrap().into(),
        queue: "root".into(),
        arrival: tick(&request["arrival"]),
        deadline: tick(&request["deadline"]),
        interpreter: match request["interpreter"].as_str().unwrap() {
            "all" => Interpreter::All,
            "any" => Interpreter::Any,
            "order" => Interpreter::Order,
            _ => Interpreter::OrderNoGap,
        },
        planner: if op["planner"] == "greedy" { Planner::Greedy } else { Planner::Aligned },
        direction: if op["direction"] == "late" { Direction::Late } else { Direction::Early },
        repeat: if period == 0 { Repeat::Once } else { Repeat::Every(period) },
        stages: each(&request["stages"]).iter().enumerate().map(stage).collect(),
    }
}

/// Containers running, and their total, with idle time left out.
fn shape(booking: &Booking) -> Vec<(std::ops::Range<Tick>, (u32, Resources))> {
    let mut curve = Curve::<(u32, Resources)>::default();
    for period in &booking.periods {
        curve.change(period.span.clone(), |(count, total)| {
            *count += period.count;
            total.add(&booking.amount(period));
        });
    }
    let busy = curve.over(booking.extent()).filter(|(_, (count, _))| *count > 0);
    busy.map(|(span, load)| (span, load.clone())).collect()
}

fn run(case: &Value, period: Tick) -> Result<(), String> {
    let (mut plan, mut context) = (Plan::default(), context(&case["plan"]));
    let mut clock = (1..).map(timestamp);
    for old in each(&case["existing"]) {
        let pieces = each(&old["curve"]);
        let booking = Booking {
            owner: old["owner"].as_str().unwrap().into(),
            queue: "root".into(),
            accepted: clock.next().unwrap(),
            stages: pieces.iter().map(|piece| BookedStage::new("", size(piece))).collect(),
            periods: (0..pieces.len())
                .map(|stage| Period { stage, span: span(&pieces[stage]), count: 1 })
                .collect(),
            shifts: Shifts::Listed(vec![0]),
            recurs: false,
        };
        plan.insert(old["id"].as_str().unwrap().into(), Arc::new(booking));
    }
    for op in each(&case["ops"]) {
        if op["op"] == "replan" {
            context.capacity = size(&op["capacity"]);
            let cancelled = plan.overbooked(&context, &(0..tick(&op["lookahead"])));
            if serde_json::json!(cancelled) != op["cancelled"] {
                return Err(format!("cancelled {cancelled:?}"));
            }
            for id in &cancelled {
                plan.remove(id);
            }
            continue;
        }
        let id = op["id"].as_str().unwrap().into();
        let old = plan.remove(&id);
        if op["op"] == "delete" {
            continue;
        }
        context.settings.smoothness = op.get("smoothness").map_or(10, count);
        let outcome = plan.propose(&request(op, period), &context, timestamp(0));
        let wanted = op.get("allocation").map(|pieces| {
            each(pieces)
                .iter()
                .map(|piece| (span(piece), (count(&piece["containers"]), size(piece))))
                .collect::<Vec<_>>()
        });
        let got = outcome.as_ref().map(shape);
        if got.is_ok() != (op["expect"] == "accept")
            || wanted.is_some_and(|wanted| Ok(wanted) != got)
        {
            return Err(format!("{id:?} got {:?}", outcome.map(|booking| booking.periods)));
        }
        let new = outcome
            .ok()
            .map(|booking| Arc::new(Booking { accepted: clock.next().unwrap(), ..booking }));
        if let Some(booking) = new.or(old) {
            plan.insert(id, booking);
        }
    }
    Ok(())
}

#[test]
fn every_reference_case_passes() {
    let (reference, mut failures) = (reference(), Vec::new());
    assert_eq!(each(&reference["cases"]).len(), 77);
    for case in each(&reference["cases"]) {
        for period in [0].into_iter().chain(each(&case["repeat_with_periods"]).iter().map(tick)) {
            failures.extend(
                run(case, period)
                    .err()
                    .map(|fault| format!("{} every {period}: {fault}", case["name"])),
            );
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn slots_have_the_reference_fit_and_cost() {
    let slots = &reference()["slot_checks"];
    let (gang, shares) = (&size(&slots["gang"]), Shares::new(&size(&slots["capacity"])));
    let mut stretches = Curve::<(u32, Resources)>::default();
    for piece in each(&slots["free"]) {
        stretches.change(span(piece), |(fit, _)| *fit = size(piece).holds(gang));
    }
    for piece in each(&slots["own"]) {
        stretches.change(span(piece), |(fit, _)| *fit -= size(piece).holds(gang));
    }
    for piece in each(&slots["load"]).iter().chain(each(&slots["own"])) {
        stretches.change(span(piece), |(_, load)| load.add(&size(piece)));
    }
    for check in each(&slots["checks"]) {
        let window = span(check);
        let (start, duration) = (window.start, window.end - window.start);
        let task = Task { window, duration, step: 1, gangs: 1, gang, stretches: stretches.clone() };
        let cost = shares.of(|name| gang.get(name)) * tick(&check["cost_hundredths"]);
        assert_eq!(task.price(start, 0, &shares), (count(&check["fit"]), cost), "{check}");
    }
}

#[test]
fn gaps_are_found_as_in_the_reference() {
    let gaps = &reference()["no_gap_checks"];
    for check in each(&gaps["checks"]) {
        let is_late = check["direction"] == "late";
        let start = |piece: &Value| (if is_late { -tick(&piece[1]) } else { tick(&piece[0]) }, 1);
        let edge = if is_late { -tick(&gaps["placed"][0]) } else { tick(&gaps["placed"][1]) };
        let starts = each(&check["stage"]).iter().map(start).collect();
        assert_eq!(check["passes"], has_no_gap(&starts, 1, Some(edge)), "{check}");
    }
}

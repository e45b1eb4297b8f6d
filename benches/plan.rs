//! How planning time grows with the bookings, and with a finer step.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::figures::{Series, interleave};
use crate::harness::{berth, run as output_of};
use crate::options::Scale;

const WEEK: usize = 7 * 86_400;
const ROUNDS: usize = 5;
/// The same in every row, since each takes room on every day of the horizon.
const DAILY: usize = 5;

fn reservations(count: usize, horizon: usize) -> Value {
    let time = |second: usize| Timestamp::from_second(second.try_into().unwrap()).unwrap();
    let one = |n: usize| {
        // A fixed scatter, so that every run plans the same requests.
        let pick = |salt: usize, range: usize| {
            ((n * 31 + salt).pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 33) % range
        };
        let stage = |at: usize| {
            let gang = 1 + pick(at + 10, 4);
            json!({
                "name": format!("s{at}"), "gang": gang, "count": gang * (1 + pick(at + 13, 8)),
                "duration": format!("{}s", 30 + pick(at + 16, 870)),
                "resources": {"cpu": 1 + pick(at + 19, 4), "memory": format!("{}Gi", 1 + pick(at + 22, 16))},
            })
        };
        let arrival = pick(1, horizon);
        let interpreter = ["All", "Any", "Order", "OrderNoGap"][pick(3, 4)];
        let (planner, direction) =
            (["Aligned", "Greedy"][pick(4, 2)], ["Early", "Late"][pick(5, 2)]);
        json!({"kind": "Reservation", "metadata": {"name": format!("r{n}")}, "spec": {
            "arrival": time(arrival), "deadline": time(arrival + 3600 + pick(2, 7200)),
            "interpreter": interpreter, "planner": planner, "direction": direction,
            "repeat": (n < DAILY).then(|| json!({"every": "24h"})),
            "stages": (0..=pick(6, 3)).map(stage).collect::<Vec<_>>(),
        }})
    };
    json!({"kind": "List", "items": (0..count).map(one).collect::<Vec<_>>()})
}

pub fn run(scale: Scale) {
    let rows = [(1000, WEEK / 10, "1s"), (10_000, WEEK, "1s"), (10_000, WEEK, "60s")]
        .map(|(count, horizon, step)| (scale.of(count), horizon, step));
    let file = tempfile::NamedTempFile::new().unwrap();
    let measure = |&mut (count, horizon, step): &mut (usize, usize, &str)| {
        std::fs::write(&file, reservations(count, horizon).to_string()).unwrap();
        let flags =
            "plan -o json --capacity cpu=1000,memory=4000Gi --now 1970-01-01T00:00:00Z --step";
        let start = Instant::now();
        let plan =
            output_of(berth().args(flags.split(' ')).args([step, "-f"]).arg(file.path())).ok();
        (start.elapsed().as_secs_f64(), plan.matches("\"acceptedAt\"").count())
    };
    let samples = interleave(scale.rounds(ROUNDS), rows, measure);
    let seconds = |at: usize| Series::of(&samples[at], |(seconds, _)| *seconds);
    for (at, (count, _, step)) in rows.iter().enumerate() {
        let seconds = seconds(at).show(2);
        println!("{count} at a step of {step}: {} accepted, {seconds} s", samples[at][0].1);
    }
    let ratio = |other: usize| seconds(1).over(&seconds(other)).show(2);
    println!(
        "ten times the bookings and horizon: {}; a step 60 times finer: {}",
        ratio(0),
        ratio(2)
    );
}

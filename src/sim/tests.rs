use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;

use parking_lot::Mutex;

use super::run::{Log, Run};
use super::setup::Scenario;
use crate::policy::PreemptionMode;

/// Seeds that have failed. They are run whatever the range is.
const REGRESSIONS: &[u64] = &[
    466, 663, 758, 1713, 1722, 1774, 3686, 3936, 4112, 4259, 4645, 43, 572, 941, 1125, 1158, 1429,
    2276, 2320, 2337, 2455, 2597, 51420, 1318, 2415, 2644, 3623, 6134, 6521, 8382, 9492, 11187,
    53726, 54016, 7903, 9148, 9151, 54775, 12477, 14554, 16123, 17083, 22715, 51563, 52311, 57180,
    58661, 63460, 67960, 52632, 61589, 37716, 94367, 2892, 9528, 4670, 103, 109, 117, 231, 234,
    237, 347, 369, 373, 933, 1106, 1939, 2063, 2404, 4220, 4502, 4871, 4887, 4954, 2984, 3644,
    3745, 5259, 6805, 7518, 8522, 9219, 14689, 3588, 5664, 9740, 80, 716, 22108, 22998, 13895,
    22129, 26165, 37798, 38231, 65730, 66044, 67304, 67595, 76161, 76227, 88484,
];
const PREEMPTION_REGRESSIONS: &[u64] = &[
    411, 2289, 0, 11, 15, 31, 113, 246, 2625, 2236, 2843, 73, 89, 1110, 1341, 2250, 2343, 2953,
    5253, 5561, 6032, 11971, 14775, 4048, 4837, 5052, 5071, 6110, 6312, 8496, 145, 2164, 8415,
    9539, 6512, 18970,
];
const RELABELLING_REGRESSIONS: &[u64] = &[
    234, 371, 970, 1259, 5008, 5271, 10625, 1308, 5342, 2174, 3351, 3658, 2006, 5168, 5669, 5744,
    3573, 7301, 231, 937,
];

/// `BERTH_SEEDS=A..B` runs others, and `BERTH_SEEDS=N` prints one seed's effects too.
fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("BERTH_SEEDS") else { return 0..usual };
    let number = |text: &str| text.parse::<u64>().expect("BERTH_SEEDS is N or A..B");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(start, end)| number(start)..number(end))
}

/// Runs the seeds on every core. Returns the reasons of the Events, if there were enough seeds to expect all.
fn run_seeds(
    scenario: Scenario,
    usual: u64,
    regressions: &[u64],
) -> Option<BTreeSet<&'static str>> {
    let (seeds, threads) = (seeds(usual), std::thread::available_parallelism().unwrap().get());
    let (log, regressions) = if seeds.end - seeds.start == 1 {
        (Log::Verbose, &[][..])
    } else {
        (Log::Quiet, regressions)
    };
    let all: Vec<u64> = regressions.iter().copied().chain(seeds).collect();
    let reasons = Mutex::new(BTreeSet::new());
    let failing = |share: &[u64]| -> Vec<u64> {
        let fails = |seed: &u64| {
            let report = catch_unwind(|| Run::from_seed(*seed, scenario, log));
            let report = report.inspect_err(|_| eprintln!("that was seed {seed}"));
            report.map(|report| reasons.lock().extend(report.reasons)).is_err()
        };
        share.iter().copied().filter(fails).take(5).collect()
    };
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let workers: Vec<_> = all
            .chunks(all.len().div_ceil(threads))
            .map(|share| scope.spawn(move || failing(share)))
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!(failed, [0; 0], "these seeds fail");

    (all.len() as u64 >= usual).then(|| reasons.into_inner())
}

#[track_caller]
fn assert_all_seen(seen: Option<BTreeSet<&str>>, expected: &[&str]) {
    let Some(seen) = seen else { return };
    for reason in expected {
        assert!(seen.contains(reason), "no pod got {reason}");
    }
}

#[test]
fn every_invariant_holds_under_every_fault() {
    let expected = [
        "GangEvicted",
        "GangIncomplete",
        "GangRefused",
        "GatheringRoom",
        "NeverFitsQuota",
        "NoRoom",
        "NodesNotOrdered",
        "NodesOrdered",
        "NomineeRefused",
        "OrderWithdrawn",
        "PinnedPodReplaced",
        "Reclaimed",
        "ReservationOver",
        "WaitingBehindGuarantee",
        "WaitingBehindReservation",
        "WaitingForNode",
        "WaitingForQuota",
        "WaitingForReservation",
        "WaitingForRoom",
        "WaitingForVolume",
        "WaitingInLine",
        "WillBeReclaimed",
    ];
    assert_all_seen(run_seeds(Scenario::Usual, 500, REGRESSIONS), &expected);
}

#[test]
fn preemption_keeps_guarantees_budgets_and_gangs_and_comes_to_an_end() {
    let seen = run_seeds(Scenario::Preemption(PreemptionMode::Evict), 200, PREEMPTION_REGRESSIONS);
    assert_all_seen(seen, &["CannotPreempt", "Preempted", "Preempting"]);
}

#[test]
fn pods_and_gangs_come_to_rest_when_namespaces_get_queues_and_lose_them() {
    assert_all_seen(
        run_seeds(Scenario::Relabelling, 100, RELABELLING_REGRESSIONS),
        &["WaitingForQuota"],
    );
}

#[test]
fn an_audit_writes_exactly_what_no_preemption_does() {
    let mut reports = 0;
    for seed in seeds(40) {
        let [never, audit] = [PreemptionMode::Never, PreemptionMode::Audit]
            .map(|mode| Run::from_seed(seed, Scenario::Preemption(mode), Log::Quiet));
        assert_eq!(never.trace, audit.trace, "seed {seed}");
        reports += usize::from(audit.reasons.contains("WouldPreempt"));
    }
    assert!(reports > 0, "no audit found a plan");
}

/// Each hash map has its own random keys, so this fails if their order reaches a decision.
#[test]
fn one_seed_gives_one_trace() {
    let mut traces = BTreeSet::new();
    for seed in 0..40 {
        let scenario = if seed % 2 == 0 {
            Scenario::Preemption(PreemptionMode::Evict)
        } else {
            Scenario::Usual
        };
        let [first, second] = [(); 2].map(|()| Run::from_seed(seed, scenario, Log::Quiet));
        assert_eq!(first.trace, second.trace, "seed {seed}");
        traces.insert(first.trace);
    }
    assert_eq!(traces.len(), 40);
}

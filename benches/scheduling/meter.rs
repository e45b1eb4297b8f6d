//! The rate at which a batch of pods is bound, and the CPU that it takes.

use std::process::Child;
use std::time::{Duration, Instant};

use crate::figures::{Series, float, milliseconds};
use crate::harness::Process;
use crate::usage::cpu_time;

/// On shared cores one round can differ from the next by half.
pub const ROUNDS: usize = 9;
pub const COLUMNS: [&str; 6] =
    ["Setup", "Pods/s", "Against the first", "Scheduler CPU, ms a pod", "API server's", "berth's"];

pub struct Rate {
    pub pods_per_second: f64,
    /// Of the scheduler, the API server and berth.
    pub cpu_ms_per_pod: [f64; 3],
}

/// Times one batch of pods.
pub struct Meter<'a> {
    processes: [Option<&'a Process>; 3],
    start: Instant,
    cpu_before: [Duration; 3],
    profiler: Option<Child>,
}

impl<'a> Meter<'a> {
    /// `profiler` is waited for once the batch has been timed.
    pub fn start(processes: [Option<&'a Process>; 3], profiler: Option<Child>) -> Self {
        Self { processes, cpu_before: cpu_times(processes), start: Instant::now(), profiler }
    }

    pub fn stop(self, pods: usize) -> Rate {
        let (took, cpu) = (self.start.elapsed(), cpu_times(self.processes));
        assert!(self.profiler.is_none_or(|mut child| child.wait().unwrap().success()));
        let spent = |at: usize| milliseconds(cpu[at].saturating_sub(self.cpu_before[at]));
        Rate {
            pods_per_second: float(pods) / took.as_secs_f64(),
            cpu_ms_per_pod: [0, 1, 2].map(|at| spent(at) / float(pods)),
        }
    }
}

fn cpu_times(processes: [Option<&Process>; 3]) -> [Duration; 3] {
    processes.map(|process| process.map(cpu_time).unwrap_or_default())
}

/// One setup's rates over all rounds.
pub struct Figures {
    pub rate: Series,
    pub cpu: [Series; 3],
}

impl Figures {
    pub fn of<'a>(rates: impl Iterator<Item = &'a Rate> + Clone) -> Self {
        Self {
            cpu: [0, 1, 2].map(|at| Series::of(rates.clone(), |rate| rate.cpu_ms_per_pod[at])),
            rate: Series::of(rates, |rate| rate.pods_per_second),
        }
    }

    /// For [`COLUMNS`], after the first.
    pub fn cells(&self, peer: &Self) -> Vec<String> {
        let rates = [self.rate.show(0), self.rate.over(&peer.rate).show(2)];
        rates.into_iter().chain(self.cpu.iter().map(|cpu| cpu.show(2))).collect()
    }
}

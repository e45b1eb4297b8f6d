//! Which benchmarks to run, and at what size.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Row {
    /// Plain pods through a quota, against the same with no berth
    Quota,
    /// Spreading by the extender, against native topology spread
    Spreading,
    /// Spreading by the gate, from creation to binding, against the same
    Gate,
    /// Hard locality by node names, against node affinity by hostname label
    Locality,
    /// Creating a Spark executor, against a constant webhook and an admission policy
    Executor,
    /// The round trip of /filter, against a constant reply
    Filter,
    /// The p99 of /filter while pod events arrive, against the same when idle
    Churn,
    /// Peak memory through a list and a relist, against a tenth of the cluster
    Memory,
    /// A new leader's first release, against its first list
    Failover,
    /// One tenant's admission and release beside another's backlog, against the same with none
    Tenants,
    /// The engine's time to place a gang of 1,000 on 5,000 nodes, against a tenth of both
    Gang,
    /// The engine's time to plan for a gang of 100 among 150,000 pods, against a tenth of both
    Preemption,
    /// `berth preview` on a snapshot of 150,000 pods, against a tenth of them
    Preview,
    /// The waits of the jobs in --trace, against strict first-come-first-served
    Trace,
    /// Planning reservations, against a tenth of them
    Plan,
    /// Releasing quota, against a tenth of the waiting pods
    Queues,
}

#[derive(Parser)]
#[command(bin_name = "benches/run")]
pub struct Options {
    /// What to run [default: all but plan and queues]
    rows: Vec<Row>,
    /// One round at about a tenth of the size, to see that the benchmarks work
    #[arg(long)]
    quick: bool,
    /// Take this many rounds of everything
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Jobs to replay, as CSV: `submit_seconds,duration_seconds,gpus`
    #[arg(long, value_name = "FILE", required_if_eq("rows", "trace"))]
    pub trace: Option<PathBuf>,
    /// How many nodes of 8 GPUs to replay them on
    #[arg(long, value_name = "COUNT", default_value_t = 18)]
    pub trace_nodes: usize,
    /// Save the API server's CPU profile of each batch of pods here, for `go tool pprof`
    #[arg(long, value_name = "DIRECTORY")]
    pub profiles: Option<PathBuf>,
    /// How this program starts itself as a peer
    #[arg(long, hide = true)]
    pub serve_constants: Option<PathBuf>,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
pub struct Scale {
    quick: bool,
    rounds: Option<NonZeroUsize>,
}

impl Scale {
    pub fn of(self, full: usize) -> usize {
        if self.quick { full / 10 } else { full }
    }

    pub fn rounds(self, full: usize) -> usize {
        self.rounds.map_or(if self.quick { 1 } else { full }, NonZeroUsize::get)
    }
}

impl Options {
    pub fn scale(&self) -> Scale {
        Scale { quick: self.quick, rounds: self.rounds }
    }

    /// Runs `measure` under a heading, if its row is wanted.
    pub fn run(&self, row: Row, measure: impl FnOnce()) {
        let is_default = !matches!(row, Row::Plan | Row::Queues);
        if !(self.rows.contains(&row) || self.rows.is_empty() && is_default) {
            return;
        }
        let caveat = if self.quick { " (--quick: scaled down, so no reach applies)" } else { "" };
        println!("## {row:?}{caveat}");
        let start = Instant::now();
        measure();
        let load = std::fs::read_to_string("/proc/loadavg").unwrap();
        let load = load.split(' ').next().unwrap();
        println!("\nTook {} s, and ended at a load of {load}.\n", start.elapsed().as_secs());
    }
}

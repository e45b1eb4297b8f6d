//! Benchmarks of berth, each beside a peer. `benches/run --help` lists them.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a benchmark fails")]

mod constant;
mod executor;
mod failover;
mod feeder;
mod figures;
mod filtering;
mod gang;
#[allow(unused, reason = "shared with the tests, which use all of it")]
#[path = "../tests/integration/harness/mod.rs"]
mod harness;
mod memory;
mod options;
mod plan;
mod preemption;
mod preview;
mod queues;
mod scheduling;
mod server;
mod tenants;
mod trace;
mod usage;

use clap::Parser;
use options::{Options, Row};

fn main() {
    let options = Options::parse();
    if let Some(directory) = &options.serve_constants {
        return constant::serve(directory);
    }
    let scale = options.scale();
    scheduling::run(&options);
    options.run(Row::Executor, || executor::run(scale));
    filtering::run(&options);
    options.run(Row::Memory, || memory::run(scale));
    options.run(Row::Failover, || failover::run(scale));
    options.run(Row::Tenants, || tenants::run(scale));
    options.run(Row::Gang, || gang::run(scale));
    options.run(Row::Preemption, || preemption::run(scale));
    options.run(Row::Preview, || preview::run(scale));
    if let Some(file) = &options.trace {
        options.run(Row::Trace, || trace::run(file, options.trace_nodes));
    }
    options.run(Row::Plan, || plan::run(scale));
    options.run(Row::Queues, || queues::run(scale));
}

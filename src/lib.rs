//! berth is a kube-scheduler extender and admission webhook. Its interface is the command line,
//! the routes and the annotations; this library only lets the binary start.

mod admit;
mod certificates;
mod cli;
mod cluster;
mod doctor;
mod explain;
mod gate;
mod ledger;
mod metrics;
mod model;
mod place;
mod policy;
mod queue;
mod reservation;
mod server;
mod spark;
mod wire;

#[cfg(test)]
mod samples;

pub use cli::run;

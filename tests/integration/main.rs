//! The binary from outside. Tests marked `ignore` need the real programs that `tests/run` fetches.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

mod agones;
mod applications;
mod callers;
mod commands;
mod dashboard;
mod deployments;
mod docs;
mod doctor;
mod enforcing;
mod explain;
mod faults;
mod feasible;
mod gangs;
mod gate;
mod harness;
mod holders;
mod identity;
mod installation;
mod ladder;
mod layers;
mod locality;
mod page;
mod placed_again;
mod placeholders;
mod platforms;
mod preemption;
mod preview;
mod quotas;
mod real_nodes;
mod recovery;
mod replicas;
mod reservations;
mod room;
mod routes;
mod scope;
mod sizing;
mod slips;
mod spark;
mod spark_steps;
mod spreading;
mod stored_policy;
mod templates;
mod ungated;
mod uninstall;

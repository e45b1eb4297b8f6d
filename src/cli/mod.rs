//! Commands and wiring.

mod certs;
mod check;
mod demo;
mod inputs;
mod mutate;
mod plan;
mod release;
mod reload;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "berth", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook and the scheduler extender
    Serve(Box<serve::Serve>),
    /// Validate the policy files
    Check(check::Check),
    /// Print a pod as admission would leave it
    Mutate(mutate::Mutate),
    /// Plan Reservations offline, and show the timeline
    Plan(Box<plan::Plan>),
    /// Remove berth's gate from every pod, for an outage or an uninstall
    Release(release::Release),
    /// Print the definition of the Reservation resource
    Crd,
    /// Write a CA certificate, and a certificate and key signed by it
    Certs(certs::Certs),
}

/// Runs the `berth` command with this process's arguments. The status is 0 for good, 1 for a
/// finding or failure, and 2 for wrong usage.
#[must_use]
pub fn run() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(serve) => block_on(serve.run()),
        Command::Check(check) => check.run(),
        Command::Mutate(mutate) => block_on(mutate.run()),
        Command::Plan(plan) => plan.run(),
        Command::Crd => serde_saphyr::to_string(&crate::reservation::resource::definition())
            .map_err(Into::into)
            .and_then(|yaml| print(&yaml)),
        Command::Release(release) => block_on(release.run()),
        Command::Certs(certs) => certs.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

/// Unlike `println!`, takes a closed pipe quietly, as `berth ... | head` needs.
fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

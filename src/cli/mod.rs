//! Commands and wiring.

mod certs;
mod check;
mod demo;
mod doctor;
mod explain;
mod files;
mod flags;
mod hook;
mod mutate;
mod open_files;
mod output;
mod plan;
mod preview;
mod queues;
mod release;
mod reload;
mod serve;

use std::path::Path;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use output::print;

#[derive(Parser)]
#[command(
    name = "berth",
    version,
    about,
    after_help = "Examples:
  berth serve --demo                 Try it with no cluster
  berth explain -n etl job-exec-1    Why is this pod where it is?
  berth preview --enforce etl        What would enforcing this namespace change?
  berth doctor                       Is the installation sound?"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the webhook and the scheduler extender
    Serve(Box<serve::Serve>),
    /// Say what berth does with a pod or workload, and why
    Explain(Box<explain::Explain>),
    /// Show the queues, or who holds and who waits for one queue's quota
    Queues(queues::Queues),
    /// Say what a policy would change for the workloads that exist
    Preview(Box<preview::Preview>),
    /// Check a live installation, and say how to mend each fault
    Doctor(doctor::Doctor),
    /// Validate the policy files
    Check(check::Check),
    /// Print a pod as admission would leave it
    Mutate(Box<mutate::Mutate>),
    /// Plan Reservations offline, and show the timeline
    Plan(Box<plan::Plan>),
    /// Remove berth's gate from every pod, for an outage or an uninstall
    Release(release::Release),
    /// Print the definition of the Reservation resource
    Crd,
    /// Print a JSON Schema of berth.yaml, for editors
    Schema,
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(berth completion bash)")]
    Completion { shell: clap_complete::Shell },
    /// Write a CA certificate, and a certificate and key signed by it
    Certs(certs::Certs),
    /// What the chart's hooks run
    #[command(hide = true)]
    Hook(hook::Hook),
    /// What a placeholder pod runs: nothing, until it is killed
    #[command(hide = true)]
    Placeholder,
}

/// Runs the `berth` command with this process's arguments. The status is 0 for good, 1 for a
/// finding or failure, and 2 for wrong usage.
#[must_use]
pub fn run() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-berth");
    let matches = with_boolish_switches(Arguments::command())
        .bin_name(if is_plugin { "kubectl berth" } else { "berth" })
        .get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match arguments.command {
        Command::Explain(explain) => block_on(explain.run()),
        Command::Queues(queues) => block_on(queues.run()),
        Command::Preview(preview) => block_on(preview.run()),
        Command::Doctor(doctor) => block_on(doctor.run()),
        Command::Schema => output::json(&crate::policy::schema()),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "berth", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Serve(serve) => block_on(serve.run()),
        Command::Check(check) => check.run(),
        Command::Mutate(mutate) => block_on(mutate.run()),
        Command::Plan(plan) => plan.run(),
        Command::Crd => print_crd(),
        Command::Release(release) => block_on(release.run()),
        Command::Certs(certs) => certs.run(),
        Command::Placeholder => loop {
            std::thread::park();
        },
        Command::Hook(hook) => block_on(hook.run()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::eprint(format_args!("berth: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn print_crd() -> anyhow::Result<()> {
    print(&serde_saphyr::to_string(&crate::reservation::definition())?)
}

/// Lets a switch's variable be 1, yes or on, as well as true.
fn boolish(argument: Arg) -> Arg {
    let is_switch = matches!(argument.get_action(), ArgAction::SetTrue);
    if is_switch { argument.value_parser(BoolishValueParser::new()) } else { argument }
}

fn with_boolish_switches(command: clap::Command) -> clap::Command {
    command.mut_args(boolish).mut_subcommands(with_boolish_switches)
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

//! Writing to standard output and standard error.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::{Args, ValueEnum};

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNSURE: Style = AnsiColor::Yellow.on_default().bold();

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct ReportFlags {
    /// The form of the report
    #[arg(short, long, env = "BERTH_OUTPUT", value_enum, default_value = "text")]
    output: Format,
}

impl ReportFlags {
    pub fn is_json(&self) -> bool {
        self.output == Format::Json
    }
}

/// Unlike `println!`, takes a closed pipe quietly, as `berth ... | head` needs.
fn write(mut sink: impl Write, text: &str) -> Result<()> {
    match writeln!(sink, "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print(text: &str) -> Result<()> {
    write(io::stdout(), text)
}

/// Writes to standard error. A failure is ignored, since there is nowhere to report it.
pub fn eprint(text: impl std::fmt::Display) {
    write(io::stderr(), &text.to_string()).ok();
}

/// The styles show only on a terminal, and not under `NO_COLOR`.
pub fn styled(text: &str) -> Result<()> {
    write(anstream::stdout(), text)
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Escapes control characters, so that text from a cluster cannot send commands to the terminal.
pub fn plain(text: &str) -> String {
    let safe = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(safe).collect()
}

/// Lines up the columns, as kubectl does.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let rows = rows.map(|row| row.map(|cell| plain(&cell)));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print(cells.join("   ").trim_end())
    })
}

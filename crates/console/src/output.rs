//! Tables for people, JSON for scripts, and colour only on a terminal.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use mountwarden_policy::{Verdict, ascii_json, printable};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Fine = 0,
    /// Something is denied, or wrong on the node.
    Findings = 1,
    BadInput = 2,
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        if verdict == Verdict::Deny { Self::Findings } else { Self::Fine }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Good,
    Caution,
    Bad,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Good,
            Verdict::Audit => Self::Caution,
            Verdict::Deny => Self::Bad,
        }
    }
}

/// The text, made harmless, and coloured if standard output is a terminal that wants it.
pub fn paint(tone: Tone, text: impl Display) -> String {
    let text = printable(&text.to_string());
    let wanted = std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    match tone {
        Tone::Good if wanted => format!("\x1b[32m{text}\x1b[0m"),
        Tone::Caution if wanted => format!("\x1b[33m{text}\x1b[0m"),
        Tone::Bad if wanted => format!("\x1b[31m{text}\x1b[0m"),
        _ => text,
    }
}

/// Prints a line. A reader that has gone, such as `head`, is no error, and must not change the exit
/// status.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json_line(value: &impl serde::Serialize) -> Result<()> {
    line(ascii_json(&serde_json::to_string(value)?))
}

/// A remark on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "mountwarden: {}", printable(&text.to_string()));
}

pub fn error(error: &anyhow::Error) {
    note(format!("{error:#}"));
}

/// Aligned columns. A row's tone colours its first cell.
pub fn table<const N: usize>(header: [&str; N], rows: Vec<(Tone, [String; N])>) -> Result<()> {
    let rows: Vec<_> = std::iter::once((Tone::Plain, header.map(str::to_owned)))
        .chain(rows.into_iter().map(|(tone, cells)| (tone, cells.map(|cell| printable(&cell)))))
        .collect();
    let width = |column: usize| {
        rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    for (tone, cells) in &rows {
        let padded = cells.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            paint(if column == 0 { *tone } else { Tone::Plain }, format!("{cell:width$}"))
        });
        line(padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

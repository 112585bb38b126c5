//! One atomic change to the node, which can be shown before it is made.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_console::output::{self, Tone};
use mountwarden_policy::printable;
use similar::TextDiff;

use super::Sysroot;

/// A change to one path. `mode` is for a file that is new, and one with no `text` is removed.
pub enum Step {
    File { path: PathBuf, text: Option<String>, mode: u32 },
    Program { path: PathBuf, bytes: Vec<u8> },
    Link { path: PathBuf, target: PathBuf },
    Remove { path: PathBuf },
}

impl Step {
    pub fn file(path: impl Into<PathBuf>, text: Option<String>) -> Self {
        Self::File { path: path.into(), text, mode: 0o644 }
    }

    pub fn path(&self) -> &Path {
        let (Self::File { path, .. }
        | Self::Program { path, .. }
        | Self::Link { path, .. }
        | Self::Remove { path }) = self;
        path
    }

    pub fn is_needed(&self, root: &Sysroot) -> bool {
        match self {
            Self::File { path, text, .. } => root.read(path).ok().as_ref() != Some(text),
            Self::Program { path, bytes } => !root.holds_program(path, bytes),
            Self::Link { path, target } => root.link_target(path).as_ref() != Some(target),
            Self::Remove { path } => root.symlink_metadata(path).is_ok(),
        }
    }

    pub fn apply(&self, root: &Sysroot) -> Result<()> {
        match self {
            Self::File { path, text, mode } => root.set(path, text.as_deref(), *mode),
            Self::Program { path, bytes } => root.set_program(path, bytes),
            Self::Link { .. } if !self.is_needed(root) => Ok(()),
            Self::Link { path, target } => root.set_link(path, target),
            Self::Remove { path } => root.remove(path),
        }
    }

    /// A text file as a unified diff, and anything else as a line.
    pub fn show(&self, root: &Sysroot) -> Result<()> {
        let path = printable(&self.path().to_string_lossy());
        match self {
            _ if !self.is_needed(root) => Ok(()),
            Self::Program { .. } => output::line(format!("Would write the program {path}")),
            Self::Link { target, .. } => {
                output::line(format!("Would link {path} to {}", target.display()))
            }
            Self::Remove { .. } => output::line(format!("Would remove {path}")),
            Self::File { text: new, .. } => {
                let old = root.read(self.path())?;
                let [(old_name, old), (new_name, new)] = [&old, new].map(|text| match text {
                    Some(text) => (path.as_str(), text.as_str()),
                    None => ("/dev/null", ""),
                });
                let diff = TextDiff::from_lines(old, new);
                let diff = diff.unified_diff().header(old_name, new_name).to_string();
                diff.lines().try_for_each(show_diff_line)
            }
        }
    }
}

fn show_diff_line(line: &str) -> Result<()> {
    let tone = match line.chars().next() {
        Some('+') => Tone::Good,
        Some('-') => Tone::Bad,
        _ => Tone::Plain,
    };
    let parts = Vec::from_iter(line.split('\t').map(|part| output::paint(tone, part)));
    output::line(parts.join("\t"))
}

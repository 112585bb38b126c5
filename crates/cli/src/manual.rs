//! Man pages and shell completions, made from the command line's own help.

use std::path::Path;

use anyhow::{Context, Result};
use mountwarden_console::output::{self, Outcome};

pub fn completions(shell: clap_complete::Shell, mut cli: clap::Command) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "mountwarden", &mut script);
    output::line(String::from_utf8(script)?.trim_end()).map(|()| Outcome::Fine)
}

pub fn pages(dir: &Path, cli: clap::Command) -> Result<Outcome> {
    let written = std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(cli, dir));
    written.with_context(|| format!("writing man pages into {}", dir.display()))?;
    Ok(Outcome::Fine)
}

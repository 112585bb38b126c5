//! Man pages and shell completions, made from the command line's own help.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mountwarden_console::output::{self, Outcome};

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Pages {
    /// Made if it is missing
    dir: PathBuf,
}

impl Completions {
    pub fn run(self, mut cli: clap::Command) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "mountwarden", &mut script);
        output::line(String::from_utf8(script)?.trim_end())?;
        Ok(Outcome::Fine)
    }
}

impl Pages {
    pub fn run(self, cli: clap::Command) -> Result<Outcome> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(cli, &self.dir))
            .with_context(|| format!("writing man pages into {}", self.dir.display()))?;
        Ok(Outcome::Fine)
    }
}

//! `mountwarden doctor`.

mod host;
mod proof;
mod registration;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use mountwarden_console::output::{self, Outcome, Tone};
use mountwarden_engines::{Sysroot, parse_prefix};
use mountwarden_node::settings_file;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Check only the kernel, as before an install
    #[arg(long)]
    kernel: bool,
    /// With --kernel, also check that this directory can hold the programs
    #[arg(long, value_name = "DIR", requires = "kernel", value_parser = parse_prefix)]
    prefix: Option<PathBuf>,
    /// Print a line of JSON for each finding
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    message: String,
    fix: Option<String>,
}

/// Makes the findings of one subject.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finding(self, status: Status, message: impl Display, fix: Option<String>) -> Finding {
        Finding { check: self.0, status, message: format!("{message:#}"), fix }
    }

    fn ok(self, message: impl Display) -> Finding {
        self.finding(Status::Ok, message, None)
    }

    fn warn(self, message: impl Display, fix: impl Into<String>) -> Finding {
        self.finding(Status::Warn, message, Some(fix.into()))
    }

    fn fail(self, message: impl Display, fix: impl Into<String>) -> Finding {
        self.finding(Status::Fail, message, Some(fix.into()))
    }
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let (root, node) = (Sysroot::live()?, settings_file::load());
        let mut findings = host::kernel();
        findings.extend(self.prefix.map(|prefix| host::prefix(&root, &prefix)));
        if !self.kernel {
            // Before the checks that would mend a file in passing.
            findings.extend(host::state(&node));
            findings.extend(registration::all(&root, &node.settings));
            findings.extend(host::policy(&root, &node));
            findings.extend([host::agent(), host::journal()]);
        }

        if self.json {
            findings.iter().try_for_each(output::json_line)?;
        } else {
            output::table(
                ["STATUS", "CHECK", "FINDING"],
                findings.iter().flat_map(rows).collect(),
            )?;
        }
        let has_failed = findings.iter().any(|finding| finding.status == Status::Fail);
        Ok(if has_failed { Outcome::Findings } else { Outcome::Fine })
    }
}

fn rows(finding: &Finding) -> impl Iterator<Item = (Tone, [String; 3])> {
    let (tone, word) = match finding.status {
        Status::Ok => (Tone::Good, "ok"),
        Status::Warn => (Tone::Caution, "warn"),
        Status::Fail => (Tone::Bad, "FAIL"),
    };
    let fix = |fix| (Tone::Plain, [String::new(), String::new(), format!("fix: {fix}")]);
    std::iter::once((tone, [word.into(), finding.check.into(), finding.message.clone()]))
        .chain(finding.fix.iter().map(fix))
}

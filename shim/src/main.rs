//! `mountwarden-shim`: takes runc's command line, judges what starts a process, and then becomes
//! the real runtime.

mod command_line;
mod create;
mod exec;
mod mounts;
mod running;
mod runtime_log;
mod spec_edit;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use command_line::{CommandLine, Verb};
use mountwarden_actions::admission::Refused;
use mountwarden_linux::files;
use mountwarden_node::agent_link::{self, Notice};
use mountwarden_node::runtime::{self, Edits};
use mountwarden_node::{Subject, paths, settings_file};

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let (called_as, args) = (args.next().unwrap_or_default(), Vec::from_iter(args));
    let line = CommandLine::parse(&args);
    let Err(error) = run(called_as.as_ref(), &args, &line);
    runtime_log::report(&line, &Refused::because(error, Subject::default()).to_string());
    ExitCode::FAILURE
}

fn run(called_as: &Path, args: &[OsString], line: &CommandLine) -> Result<Infallible> {
    let node = settings_file::load();
    let runtime = runtime::behind_shim(called_as, &node.settings);
    let edits = runtime.as_deref().map_or(Edits::No, Edits::of);
    match line.verb {
        Verb::Create | Verb::Restore => create::judge(line, &node, edits)?,
        Verb::Exec => exec::judge(line, &node)?,
        Verb::Mounts => mounts::judge(line, &node)?,
        Verb::Kill if Path::new(paths::FUSE_DIR).exists() => agent_link::notify(&Notice::Killing),
        Verb::Kill | Verb::Other => {}
        Verb::Obscured => {
            anyhow::bail!("an unknown option hides which command the runtime would run")
        }
    }
    let runtime = runtime?;
    let is_this_shim = files::identity(&runtime)
        .is_some_and(|file| Some(file) == files::identity("/proc/self/exe"));
    ensure!(
        !is_this_shim,
        "the runtime {} is this shim; name the real one in {}",
        runtime.display(),
        paths::NODE_SETTINGS
    );
    Err(Command::new(&runtime).args(args).exec())
        .with_context(|| format!("running {}", runtime.display()))
}

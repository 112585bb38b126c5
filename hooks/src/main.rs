//! `mountwarden-hook`: judges a container at `createRuntime`, and cleans up at `poststop`.

mod invocation;

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use invocation::{Invocation, Options, State};
use mountwarden_actions::admission::{self, Additions, Candidate, Refused};
use mountwarden_actions::fuse::seccomp::Obstacle;
use mountwarden_actions::plan;
use mountwarden_linux::files;
use mountwarden_node::paths::{EXIT_NOTHING_TO_UNDO, EXIT_REFUSED};
use mountwarden_node::{Bundle, Event, LockedPod, Stage, Subject, settings_file, state};
use mountwarden_policy::spec::MAX_BYTES;
use mountwarden_policy::{Rule, printable};
use rustix::fs::{Mode, OFlags, open};

fn main() -> ExitCode {
    let outcome = match Invocation::parse(std::env::args_os().skip(1)) {
        Ok(Invocation::CreateRuntime(options)) => create_runtime(&options)
            .map_err(|refused| refused.to_string())
            .inspect_err(|it| tell_crun(it)),
        Ok(Invocation::Poststop) => poststop().map_err(|error| {
            let message = printable(&format!("mountwarden could not clean up: {error:#}"));
            Subject::default().log(Event::WARNED, &message);
            message
        }),
        Ok(Invocation::Announced(options)) => match announced(&options) {
            Ok(Ok(Additions { needs_poststop: false, .. })) => return EXIT_NOTHING_TO_UNDO.into(),
            Ok(Ok(Additions { devices, .. })) => {
                serde_json::to_writer(std::io::stdout(), &devices).map_err(|it| it.to_string())
            }
            Ok(Err(refused)) => return fail(&refused.to_string(), EXIT_REFUSED),
            Err(error) => Err(printable(&format!("{error:#}"))),
        },
        Ok(Invocation::Print(text)) => {
            writeln!(std::io::stdout(), "{text}").map_err(|e| e.to_string())
        }
        Err(error) => Err(format!("mountwarden-hook: {error}\n{}", invocation::USAGE)),
    };
    outcome.map_or_else(|reason| fail(&reason, 1), |()| ExitCode::SUCCESS)
}

fn fail(reason: &str, status: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "{reason}");
    status.into()
}

/// crun sends a hook's output to `/dev/null`. What is on crun's own standard error, CRI-O shows in
/// the pod's status.
fn tell_crun(reason: &str) {
    let runtimes = format!("/proc/{}/fd/2", std::os::unix::process::parent_id());
    if fs::read_link("/proc/self/fd/2").is_ok_and(|own| own == Path::new("/dev/null"))
        && fs::metadata(&runtimes).is_ok_and(|it| it.file_type().is_fifo())
        && let Ok(pipe) = open(runtimes, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())
    {
        let _ = rustix::io::write(pipe, format!("{reason}\n").as_bytes());
    }
}

fn announced(options: &Options) -> Result<Result<Additions, Refused>> {
    let (node, json) =
        (settings_file::load(), files::read_past(std::io::stdin(), 8192, MAX_BYTES)?);
    let bundle = Bundle::announced(json, options.engine, &node.settings)?;
    Ok(admission::admit_announced(&node, &bundle, &options.id, options.engine))
}

fn create_runtime(options: &Options) -> Result<(), Refused> {
    let state = State::read().map_err(|error| Refused::because(error, Subject::default()))?;
    let subject = Subject { identity: None, id: Some(&state.id) };
    let pid = state.pid().map_err(|error| Refused::because(error, subject))?;
    let bundle = state.bundle().map_err(|error| Refused::because(error, subject))?;
    let candidate = Candidate {
        id: &state.id,
        bundle: &bundle,
        config: &options.config,
        engine: options.engine,
        stage: Stage::Running(pid),
        restoring: false,
        behind_shim: options.behind_shim,
    };
    admission::admit(&settings_file::load(), &candidate, |judged| {
        if let Some(obstacle) = Obstacle::of(judged) {
            judged.subject().log_for(Some(Rule::Fuse), Event::WARNED, obstacle.advice());
        }
        plan::carry_out(judged, pid)
    })
}

fn poststop() -> Result<()> {
    let State { id, bundle, .. } = State::read()?;
    let key = state::find(&id, &bundle);
    key.map_or(Ok(()), |key| plan::undo(&LockedPod::lock(&key)?, &key))
}

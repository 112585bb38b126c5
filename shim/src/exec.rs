//! Judges what an `exec` adds to its container.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use mountwarden_actions::admission::{Refused, admit_exec};
use mountwarden_linux::files;
use mountwarden_node::settings_file::Loaded;
use mountwarden_policy::quoted;
use mountwarden_policy::spec::{MAX_BYTES, Process, parse_json};

use crate::command_line::CommandLine;
use crate::running;

pub fn judge(line: &CommandLine, node: &Loaded) -> Result<(), Refused> {
    // Without a container, the runtime prints its help.
    let Some(id) = line.id() else { return Ok(()) };
    admit(line, node, id).or_else(|error| Refused::unless_observing(error, id))
}

fn admit(line: &CommandLine, node: &Loaded, id: &str) -> Result<()> {
    let bundle = running::bundle(line, node, id)?;
    let process = process_of(line, &bundle.spec.process)?;
    Ok(admit_exec(node, &bundle, id, &process)?)
}

fn process_of(line: &CommandLine, containers: &Process) -> Result<Process> {
    let mut process = match line.value("process").filter(|path| !path.is_empty()) {
        Some(path) => {
            (|| anyhow::Ok(parse_json(&files::read_regular(path.as_ref(), MAX_BYTES)?)?))()
                .with_context(|| format!("cannot read the process {}", quoted(path)))?
        }
        None => containers.clone(),
    };
    let text = |value: &OsStr| value.to_string_lossy().into_owned();
    let added = line
        .values("cap")
        .map(text)
        .flat_map(|list| Vec::from_iter(list.split(',').map(str::to_owned)));
    process.capabilities.effective.get_or_insert_default().extend(added);
    if let Some(user) = line.value("user").map(text) {
        // What is no number is the runtime's to refuse, and root until it does.
        process.user.uid = user.split(':').next().and_then(|uid| uid.parse().ok()).unwrap_or(0);
    }
    if let Some(switch) = line.value("no-new-privs").map(text) {
        process.no_new_privileges = matches!(switch.to_lowercase().as_str(), "true" | "t" | "1");
    }
    process.apparmor_profile = line.value("apparmor").map_or(process.apparmor_profile, text);
    process.selinux_label = line.value("process-label").map_or(process.selinux_label, text);
    Ok(process)
}

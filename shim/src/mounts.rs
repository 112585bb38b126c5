//! Judges what `crun mounts` does to a running container.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use mountwarden_actions::admission::{Refused, admit_change};
use mountwarden_linux::files;
use mountwarden_node::settings_file::Loaded;
use mountwarden_policy::spec::{MAX_BYTES, Mount, Spec, parse_json};
use mountwarden_policy::{clean, quoted};

use crate::command_line::CommandLine;
use crate::running;

pub fn judge(line: &CommandLine, node: &Loaded) -> Result<(), Refused> {
    // With other operands, the runtime prints its help.
    let [action, id, file] = line.operands[..] else { return Ok(()) };
    let id = &*id.to_string_lossy();
    admit(line, node, action, id, file).or_else(|error| Refused::unless_observing(error, id))
}

fn admit(line: &CommandLine, node: &Loaded, action: &OsStr, id: &str, file: &OsStr) -> Result<()> {
    let read = || anyhow::Ok(parse_json(&files::read_regular(file.as_ref(), MAX_BYTES)?)?);
    let mounts: Vec<Mount> =
        read().with_context(|| format!("cannot read the mounts in {}", quoted(file)))?;
    let bundle = running::bundle(line, node, id)?;
    let mut changed = Spec::parse(&bundle.json)?;
    for mount in mounts {
        if action == "add" {
            changed.mounts.push(as_crun_makes(mount)?);
        } else {
            let stays = |path: &String| !clean(path).starts_with(clean(&mount.destination));
            changed.linux.masked_paths.retain(stays);
            changed.linux.readonly_paths.retain(stays);
        }
    }
    Ok(admit_change(node, &bundle, id, &changed)?)
}

/// crun makes it outside the container, so a file system of the kernel's shows the host's own.
fn as_crun_makes(mount: Mount) -> Result<Mount> {
    let source = match &*mount.kind {
        _ if mount.is_bind() => std::path::absolute(&mount.source)?,
        "proc" => "/proc".into(),
        "sysfs" => "/sys".into(),
        "cgroup" | "cgroup2" => "/sys/fs/cgroup".into(),
        "mqueue" => "/dev/mqueue".into(),
        _ => return Ok(mount),
    };
    Ok(Mount { kind: "bind".into(), source, ..mount })
}

//! `mountwarden/sysctls`: sets a sysctl in the pod's own namespace, or raises one of the node's limits.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use mountwarden_linux::{fd, mounts};
use mountwarden_node::{Event, state};
use mountwarden_policy::sysctl::{self, Setting};
use mountwarden_policy::{HostNamespace, quoted};
use rustix::fs::{OFlags, Uid};
use rustix::thread::{move_into_link_name_space, set_thread_res_uid};

use crate::Start;

pub fn set(start: &Start, setting: &Setting) -> Result<()> {
    let file = Path::new("/proc/sys").join(setting.name.replace('.', "/"));
    match (setting.limit(), sysctl::namespace_of(&setting.name)) {
        (Some(wanted), _) => raise(start, &file, &setting.name, wanted),
        (None, kind) => set_in_pod(start, &file, setting, kind.context("it is the node's")?),
    }
}

fn raise(start: &Start, file: &Path, name: &str, wanted: u64) -> Result<()> {
    // Else a pod that asks for less could write last.
    start.pod()?;
    let _lock = state::lock_host()?;
    let before: u64 = fs::read_to_string(file).map_err(explain)?.trim().parse()?;
    if before < wanted {
        write(file, &wanted.to_string()).map_err(explain)?;
        let message = format!("the node's {name} was raised from {before} to {wanted}");
        start.log(Event::LIMIT_RAISED, message);
    }
    Ok(())
}

fn set_in_pod(start: &Start, file: &Path, setting: &Setting, kind: HostNamespace) -> Result<()> {
    let (Setting { name, value }, process) = (setting, start.process()?);
    let entry = if kind == HostNamespace::Network { "ns/net" } else { "ns/ipc" };
    let namespace = process.open_entry(entry, OFlags::RDONLY)?;
    let is_ours = fd::is_same_file(&namespace, File::open(format!("/proc/self/{entry}"))?)?;
    ensure!(!is_ours, "it shares that namespace with the host");
    let pods_root = Uid::from_raw(process.uid_map()?.to_host(0).unwrap_or(0));

    // `/proc/sys` shows each thread the namespaces that it is in.
    let has_changed = mounts::on_own_thread(|| {
        move_into_link_name_space(namespace.as_fd(), None)?;
        let is_set = |now: String| now.split_whitespace().eq(value.split_whitespace());
        if fs::read_to_string(file).is_ok_and(is_set) {
            return Ok(false);
        }
        let written = write(file, value).or_else(|error| match error.kind() {
            // From Linux 6.9, an IPC namespace takes this only from its own user namespace's root.
            ErrorKind::PermissionDenied => {
                set_thread_res_uid(Uid::ROOT, pods_root, Uid::ROOT)?;
                write(file, value)
            }
            _ => Err(error),
        });
        written.map(|()| true).map_err(explain)
    })?;
    if has_changed {
        start.log(Event::SYSCTL_SET, format!("its pod's {name} was set to {}", quoted(value)));
    }
    Ok(())
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_bytes())
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => anyhow!("this kernel offers a pod no such sysctl"),
        ErrorKind::PermissionDenied => anyhow!("this kernel lets no pod change it"),
        ErrorKind::InvalidInput => anyhow!("the kernel does not take that value"),
        _ => error.into(),
    }
}

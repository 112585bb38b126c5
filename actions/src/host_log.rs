//! `make_writable`: lets the container's user write a host file, or a host directory.

use anyhow::{Context, Result};
use mountwarden_linux::files::if_present;
use mountwarden_linux::{acl, fd};
use mountwarden_node::report::journal::Event;
use mountwarden_node::state::LockedPod;
use mountwarden_node::state::record::Record;
use mountwarden_policy::plan::MakeWritable;
use mountwarden_policy::text::quoted;

use crate::action::Action;
use crate::start::Start;

impl Action for MakeWritable {
    fn apply(&self, start: &mut Start) -> Result<()> {
        make_writable(start, self)
            .with_context(|| format!("cannot make {} writable", quoted(self.bind.host_path())))
    }

    /// Other entries stay, for the container's next start.
    fn undo(pod: &LockedPod, record: &Record) -> Result<()> {
        for entry @ (path, uid) in &record.temporary_acls {
            let in_use = (pod.running()?.iter())
                .any(|other| other.key != record.key && other.temporary_acls.contains(entry));
            if !in_use && let Some(file) = if_present(fd::open_exact(path, fd::ENTRY))? {
                acl::forget(&file, *uid)
                    .with_context(|| format!("revoking access to {}", quoted(path)))?;
            }
        }
        Ok(())
    }
}

fn make_writable(
    start: &mut Start,
    MakeWritable { bind, is_directory }: &MakeWritable,
) -> Result<()> {
    let inside = start.container.process.user.uid;
    // An id-mapped mount shows the host's ids to the container unshifted.
    let uid = match bind.id_mapped {
        true => inside,
        false => {
            start.process()?.uid_map()?.to_host(inside).context("its user has no id on the host")?
        }
    };
    let file = fd::open_exact(&bind.source, fd::ENTRY)?;
    let path = bind.host_path();
    if !is_directory {
        acl::check_fit(&file)?;
    } else if !fd::cached_stat(&file)?.0.is_dir() {
        // The grant allows the bind all the same.
        start.log(Event::WARNED, format!("left as it is: {} is no directory", quoted(path)));
        return Ok(());
    }
    if uid == 0 && start.record.user.is_none() {
        return Ok(());
    }
    if uid != inside {
        start.record.temporary_acls.push((path.clone(), uid));
        start.save()?;
    }
    if acl::allow_writing(&file, uid)? {
        start.log(Event::MADE_WRITABLE, format!("uid {uid} may now write {}", quoted(path)));
    }
    Ok(())
}

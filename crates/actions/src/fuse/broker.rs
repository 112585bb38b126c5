//! Serves one connection from a container, on a thread that serves no other.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mountwarden_linux::mounts::READ_ONLY;
use mountwarden_linux::{Device, fd};
use mountwarden_node::{
    Event, Fuse, FuseMount, Key, LockedPod, Record, Subject, settings_file, state,
};
use mountwarden_policy::{Rule, quoted, shortened};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::caller::{Caller, MountPoint, check_place};
use super::mounter::{Mounter, Order};
use super::options::Options;
use crate::fuse::protocol::{self, Reply, Request};
use crate::fuse::share;
use crate::{View, admission};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps one container's refusals from using up the journal's rate limit for the agent.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);
const MAX_DETACHED: usize = 256;

/// An unmount that root would have failed at too. Daemons try one before they mount.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Futile(String);

pub fn serve(connection: &OwnedFd, key: &Key) {
    let Ok(record) = current(key) else { return };
    let Err(error) = answer(connection, &record) else { return };
    if !error.is::<Futile>() {
        Subject::of(&record).log_for(Some(Rule::Fuse), Event::FUSE_REFUSED, &error);
    }
    let _ =
        protocol::send(connection, &Reply::Refused(shortened(&format!("{error:#}"), 1000)), None);
    std::thread::sleep(PAUSE_AFTER_REFUSAL);
}

fn current(key: &Key) -> Result<Record> {
    state::load(key)?.context("the container has ended")
}

fn answer(connection: &OwnedFd, record: &Record) -> Result<()> {
    set_socket_timeout(connection, Timeout::Recv, Some(TIMEOUT))?;
    set_socket_timeout(connection, Timeout::Send, Some(TIMEOUT))?;
    let Some(request) = protocol::receive(connection)? else { return Ok(()) };
    let caller = Caller::of(connection, record)?;
    match request {
        (Request::Mount { options }, Some(target)) => {
            mount(connection, record, &caller, &options, target)?
        }
        (Request::Unmount { lazy }, Some(target)) => {
            let mount_id = fd::place(target)
                .ok()
                .filter(|place| place.is_mount_root)
                .map(|place| place.mount_id);
            // The caller's own descriptor would keep the mount busy.
            protocol::receive::<Request>(connection)?;
            let mount_id = mount_id.context(Futile("nothing is mounted there".into()))?;
            unmount(&record.key, &caller, mount_id, lazy)?;
        }
        _ => bail!("the request has no mount point"),
    }
    // The work is done, whether or not the caller still listens.
    let _ = protocol::send(connection, &Reply::Done, None);
    Ok(())
}

fn mount(
    connection: &OwnedFd,
    record: &Record,
    caller: &Caller,
    options: &str,
    target: OwnedFd,
) -> Result<()> {
    ensure!(
        admission::allowance(&record.identity).allows_fuse(),
        "no grant of fuse covers this container any more: it has expired or been removed"
    );
    let options = Options::parse(options)?;
    let view = View::of(record)?;
    let point = caller.claim(target, &view, record)?;
    within_limit(record, &view)?;
    share::prepare_mount_point(record, &view, &point.handle)?;
    // Made first, since /proc/mounts lists by age and programs take the last entry for a path.
    let cover = share::own_cover(record, &view, &point.handle)?;
    drop(view);

    let (mounter, device, file_system) = Mounter::start(&order(record, caller, &options, &point)?)?;
    protocol::send(connection, &Reply::Device, Some(device.as_fd()))?;
    drop(device);
    let proceeds = matches!(protocol::receive(connection)?, Some((Request::Proceed, _)));
    ensure!(proceeds, "the daemon went away before the mount");
    let mount = mounter.mount(file_system, options.flags)?;

    let pod = LockedPod::lock(&record.key)?;
    let mut record = current(&record.key)?;
    let view = View::of(&record)?;
    let path = check_place(&point.handle, &view)?;
    record.fuse = Some(within_limit(&record, &view)?);
    if let Some(cover) = cover {
        share::attach(&pod, &mut record, &view, &cover, &point.handle)?;
    }
    let device = fd::place(&mount)?.device;
    record.borrowed.retain(|gone| *gone != device);
    record.fuse.get_or_insert_default().mounts.push(FuseMount { device, owner: caller.0.uid });
    pod.save(&record)?;
    view.enter(|inside| inside.attach(&mount, &point.handle))?;
    Subject::of(&record)
        .log(Event::FUSE_MOUNTED, format!("uid {} mounted FUSE on {}", caller.0.uid, quoted(path)));

    share(&pod, &record, Some(device));
    Ok(())
}

/// The container's FUSE mounts as they are now, if there is room for one more.
fn within_limit(record: &Record, view: &View) -> Result<Fuse> {
    let mut fuse = record.fuse.clone().context("the container was not given FUSE")?;
    let is_attached = |own: &FuseMount| {
        view.own_mounts().any(|mount| mount.is_fuse() && mount.device == own.device)
    };
    fuse.detached.extend(fuse.mounts.extract_if(.., |own| !is_attached(own)).map(|own| own.device));
    fuse.detached.drain(..fuse.detached.len().saturating_sub(MAX_DETACHED));
    let limit = settings_file::load().settings.fuse_max_mounts;
    ensure!(
        (fuse.mounts.len() as u64) < limit,
        "the container has too many FUSE mounts: the limit is {limit}"
    );
    Ok(fuse)
}

fn order(record: &Record, caller: &Caller, options: &Options, point: &MountPoint) -> Result<Order> {
    let process = record.process.dir()?.context("the container has ended")?;
    let (uid, gid) = match record.user_namespace {
        true => (process.uid_map()?.to_container(caller.0.uid))
            .zip(process.gid_map()?.to_container(caller.0.gid))
            .context("the caller is not in the container's user namespace")?,
        false => (caller.0.uid, caller.0.gid),
    };
    // SELinux lets no mount in a user namespace choose its label.
    let label = Some(&record.mount_label).filter(|it| !it.is_empty() && !record.user_namespace);
    let source = options.fsname.as_deref().or(options.subtype.as_deref()).unwrap_or("/dev/fuse");
    let values = [
        ("source", Some(source.to_owned())),
        ("rootmode", Some(format!("{:o}", point.kind.as_raw_mode()))),
        ("user_id", Some(uid.to_string())),
        ("group_id", Some(gid.to_string())),
        ("subtype", options.subtype.clone()),
        ("max_read", options.max_read.map(|bytes| bytes.to_string())),
        ("context", label.cloned()),
    ];
    let read_only = options.flags.contains(READ_ONLY).then_some("ro");
    let switches = options.switches.iter().copied().chain(read_only).map(|key| (key, None));
    let parameters = values.into_iter().filter(|(_, value)| value.is_some()).chain(switches);
    Ok(Order {
        container: record.process,
        user_namespace: record.user_namespace,
        parameters: parameters.map(|(key, value)| (key.into(), value)).collect(),
    })
}

fn unmount(key: &Key, caller: &Caller, mount_id: u64, lazy: bool) -> Result<()> {
    let pod = LockedPod::lock(key)?;
    let mut record = current(key)?;
    let view = View::of(&record)?;
    let mount = view.mounts.get(mount_id).context("the mount is not this container's")?;
    let shown = quoted(&mount.mount_point);
    let is_fuse = mount.is_fuse() && !share::is_cover(mount, &record);
    ensure!(is_fuse, Futile(format!("{shown} is not a FUSE mount")));
    let mut fuse = record.fuse.clone().unwrap_or_default();
    let own = fuse.mounts.iter().position(|own| own.device == mount.device);
    let own = fuse.mounts.remove(
        own.with_context(|| format!("{shown} is not a FUSE mount that this container made"))?,
    );
    ensure!(caller.may_unmount_for(own.owner), "another user mounted {shown}");

    let handle = view.open_mount(mount)?;
    // The last reference to a mount waits for its daemon. This one goes after the lock.
    let last_reference = view.enter(|_| mountwarden_linux::mounts::clone_alone(&handle))?;
    if lazy {
        view.enter(|inside| inside.detach(handle))?;
    } else {
        drop(handle);
        let (dir, name) = view.open_parent(&mount.mount_point)?;
        view.enter(|inside| inside.unmount(dir, name)).context(Futile(shown))?;
    }
    fuse.detached.retain(|device| *device != own.device);
    fuse.detached.push(own.device);
    record.fuse = Some(fuse);
    let saved = pod.save(&record);
    share(&pod, &record, None);
    drop(pod);
    drop(last_reference);
    saved
}

/// Trouble with the pod's other containers does not undo the caller's work.
fn share(pod: &LockedPod, record: &Record, just_mounted: Option<Device>) {
    if let Err(error) = share::update_pod(pod, just_mounted) {
        Subject::of(record).log(Event::WARNED, error);
    }
}

//! The only `unsafe` in mountwarden: calls for which no crate has a safe form.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::process::{Command, Stdio};

use linux_raw_sys::general::{__NR_listmount, __NR_statmount, mnt_id_req, mount_attr, statmount};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::UnshareFlags;

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

pub(crate) fn mount_setattr(
    mount: BorrowedFd,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    propagation: MountPropagationFlags,
    recursive: bool,
) -> io::Result<()> {
    set_mount_attr(mount, [set.bits(), clear.bits(), propagation.bits(), 0], recursive)
}

pub(crate) fn map_ids(mount: BorrowedFd, user_namespace: BorrowedFd) -> io::Result<()> {
    let namespace = user_namespace.as_raw_fd() as u32;
    set_mount_attr(mount, [MountAttrFlags::MOUNT_ATTR_IDMAP.bits(), 0, 0, namespace], false)
}

fn set_mount_attr(mount: BorrowedFd, attr: [u32; 4], recursive: bool) -> io::Result<()> {
    let [attr_set, attr_clr, propagation, userns_fd] = attr.map(u64::from);
    let attr = mount_attr { attr_set, attr_clr, propagation, userns_fd };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, path, size) = (mount.as_raw_fd(), c"".as_ptr(), size_of_val(&attr));
    // SAFETY: the kernel only reads the path and `size` bytes of `attr`, and both outlive the call.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, path, flags, &raw const attr, size)
    })
    .map(drop)
}

/// Runs `work` on a child in a new user namespace. The child exits at once, and its entry in
/// `/proc` serves until it is reaped: so no process is left if this one is killed.
pub(crate) fn with_user_namespace<T>(work: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<T> {
    extern "C" fn exit_at_once(_: *mut libc::c_void) -> libc::c_int {
        0
    }
    let mut stack = [0_u128; 1024];
    let top = stack.as_mut_ptr_range().end.cast();
    // With no exit signal, the child stays even where the engine left SIGCHLD ignored.
    let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    // SAFETY: the child touches only `stack`, which is aligned, and this thread waits until it exits.
    let child = checked(unsafe { libc::clone(exit_at_once, top, flags, std::ptr::null_mut()) })?;
    let child = Pid::from_raw(child as i32).ok_or(io::ErrorKind::InvalidData)?;
    let result = work(child);
    waitpid(Some(child), WaitOptions::from_bits_retain(libc::__WALL as u32))?;
    result
}

/// Linux 6.8 takes this longer form too, while the namespace is 0, our own.
fn request(mnt_id: u64, mnt_ns_id: u64, param: u64) -> mnt_id_req {
    mnt_id_req { size: size_of::<mnt_id_req>() as u32, spare: 0, mnt_id, param, mnt_ns_id }
}

/// What `statmount` writes. Longer paths than fit are left to the table.
#[repr(C)]
pub(crate) struct MountStat {
    pub fields: statmount,
    pub strings: [u8; 1536],
}

pub(crate) fn statmount(mount: u64, namespace: u64, parts: u32) -> io::Result<MountStat> {
    let (request, size) = (request(mount, namespace, parts.into()), size_of::<MountStat>());
    // SAFETY: `stat` holds only integers, so zeros and whatever the kernel writes are values. The
    // kernel reads the request and writes at most `size` bytes, and both outlive the call.
    unsafe {
        let mut stat: MountStat = std::mem::zeroed();
        let call = __NR_statmount.into();
        checked(libc::syscall(call, &raw const request, &raw mut stat, size, 0_usize))?;
        Ok(stat)
    }
}

/// The mounts beneath `base`, from the one past `last`. Returns how many it has written.
pub(crate) fn listmount(base: u64, namespace: u64, last: u64, to: &mut [u64]) -> io::Result<usize> {
    let (request, call) = (request(base, namespace, last), __NR_listmount.into());
    // SAFETY: the kernel reads the request and writes at most `to.len()` ids. Both outlive the call.
    checked(unsafe { libc::syscall(call, &raw const request, to.as_mut_ptr(), to.len(), 0_usize) })
        .map(|count| count as usize)
}

pub(crate) fn mount_namespace_id(namespace: BorrowedFd) -> io::Result<u64> {
    let mut id = 0_u64;
    // SAFETY: this request writes one `u64`, which outlives the call.
    checked(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_MNTNS_ID, &raw mut id) })?;
    Ok(id)
}

/// The user namespace that owns a namespace. For a user namespace, that is its parent.
pub fn owner_of_namespace(namespace: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument, and returns a descriptor that has no other owner.
    unsafe {
        let owner = checked(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))?;
        Ok(OwnedFd::from_raw_fd(owner as RawFd))
    }
}

/// Gives this thread its own root and working directory, which `setns` requires.
pub(crate) fn unshare_directories() -> io::Result<()> {
    // SAFETY: only `FILES` could leave other threads with invalid descriptors, and it is not set.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?)
}

/// Runs `work` on a new thread, with a copy of this moment's descriptors that no other thread
/// shares. Only `socket` goes with it, and no descriptor can leave except through that.
pub fn spawn_with_own_files(socket: OwnedFd, work: fn(OwnedFd)) -> io::Result<()> {
    let (report, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // SAFETY: `work` captures nothing, so it knows no descriptor that another thread opens later.
        let unshared = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) };
        if report.send(unshared).is_ok() && unshared.is_ok() {
            work(socket);
        }
    })?;
    Ok(outcome.recv().map_err(io::Error::other)??)
}

/// Keeps every descriptor but the standard three from the programs that this process runs.
pub fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: it takes no pointer, and with this flag it closes nothing here.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Moves this thread to a copy of its mount namespace.
pub(crate) fn unshare_mounts() -> io::Result<()> {
    // SAFETY: as for `unshare_directories`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?)
}

/// Makes this thread, and no other, reach files as the given user.
pub fn set_file_ids(uid: u32, gid: u32) -> io::Result<()> {
    // SAFETY: these calls take no pointers. They report no errors, so the second of each pair
    // reads back what the first has set.
    let now = unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
    };
    if now == (uid, gid) { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Keeps writers out of a file until it is closed. Fails with `WouldBlock` if one has it open.
pub fn take_read_lease(file: impl AsFd) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: both take integers only. A waiting writer is announced by a signal; SIGURG is
    // ignored by default, where the usual SIGIO would kill us.
    unsafe {
        checked(libc::fcntl(fd, F_SETSIG, libc::SIGURG))?;
        checked(libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK)).map(drop)
    }
}

/// A copy of a descriptor that the parent process passed by its number.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the kernel checks the number, and the copy that it returns has no other owner.
    unsafe {
        let copy = checked(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?;
        Ok(OwnedFd::from_raw_fd(copy as RawFd))
    }
}

/// Runs `work` in a copy of this process. Fails if the process has another thread.
pub fn fork(work: impl FnOnce()) -> io::Result<Pid> {
    ensure_one_thread()?;
    // SAFETY: this is the only thread, and nothing else could have started one since. So the child
    // inherits no held lock, and it leaves by `_exit` without running the parent's destructors.
    match Pid::from_raw(checked(unsafe { libc::fork() })? as i32) {
        Some(child) => Ok(child),
        None => {
            // A panic must not unwind into the parent's code.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            // SAFETY: ends the process.
            unsafe { libc::_exit(0) }
        }
    }
}

/// Creates a configured file system from a new child, which is in the PID namespace that this
/// process has joined, and exits with the child's `errno`. It calls only `clone`, `fsconfig`,
/// `wait4` and `exit_group`, where the C library's `fork` would need more.
pub(crate) fn create_in_child(context: BorrowedFd) -> ! {
    let errno = |result: Result<(), Errno>| result.err().map_or(0, Errno::raw_os_error);
    // SAFETY: this clone takes no pointer, and copies the process as `fork` does. Both sides then
    // make plain system calls only, so neither meets a lock that another thread held.
    let child = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0_usize, 0_usize) };
    let status = match child {
        ..0 => errno(Err(Errno::AGAIN)),
        0 => errno(rustix::mount::fsconfig_create(context)),
        _ => (rustix::process::wait(WaitOptions::empty()).ok().flatten())
            .and_then(|(_, status)| status.exit_status())
            .unwrap_or(errno(Err(Errno::INTR))),
    };
    // SAFETY: ends the process.
    unsafe { libc::_exit(status) }
}

fn ensure_one_thread() -> io::Result<()> {
    // The kernel lists a thread for a moment after it has been joined.
    for _ in 0..200 {
        if std::fs::read_dir("/proc/self/task")?.count() == 1 {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Err(io::Error::other("a process with several threads cannot fork"))
}

/// Lets go of every inherited file but `keep`, by replacing this process with `command`, whose
/// standard input `keep` becomes.
pub fn exec_with_only(keep: OwnedFd, command: &mut Command) -> io::Error {
    use std::os::unix::process::CommandExt;
    // SAFETY: takes integers only, and closes nothing before the exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    command.stdin(keep).stdout(Stdio::null()).stderr(Stdio::null()).exec()
}

/// Keeps the C library to one heap, where it would give each busy thread its own.
pub fn share_one_heap() {
    // SAFETY: takes integers only.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_with_several_threads_does_not_fork() {
        let (keep_alive, wait) = std::sync::mpsc::channel::<()>();
        let other = std::thread::spawn(move || wait.recv());
        let error = super::fork(|| {}).unwrap_err();
        drop((keep_alive, other));
        assert!(error.to_string().contains("several threads"), "{error}");
    }
}

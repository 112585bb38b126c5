//! What a container does to its volume. A thread does it as the container's user, through the
//! container's root, so that it can hold locks and sockets and report the kernel's own errors.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Gid, Uid, inotify};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::scenario::{Access, Member};

/// Paths are relative to the volume.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Append(&'static str),
    Read(&'static str),
    Remove(&'static str),
    Rename(&'static str, &'static str),
    Link(&'static str, &'static str),
    /// Removes a directory with its files, and makes it anew.
    Replace(&'static str),
    List,
    Lock(&'static str),
    Watch(&'static str),
    Events,
    Listen(&'static str),
    Connect(&'static str),
}

/// A running container, with all that it holds open until it ends.
pub struct Actor<'a> {
    member: &'a Member,
    root: File,
    inotify: OwnedFd,
    held: Vec<OwnedFd>,
}

impl<'a> Actor<'a> {
    pub fn new(member: &'a Member, pid: u32) -> Self {
        let inotify = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC);
        let root = File::open(format!("/proc/{pid}/root")).unwrap();
        Self { member, root, inotify: inotify.unwrap(), held: Vec::new() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        let inside = match self.member.access {
            Access::SubPath => path.replacen("data", "part", 1),
            _ => format!("app/{path}"),
        };
        format!("/proc/self/fd/{}/{inside}", self.root.as_raw_fd()).into()
    }

    /// `number` makes each line differ. A listing leaves out the `hidden` names.
    pub fn act(&mut self, op: Op, number: usize, hidden: &[&str]) -> Result<String, Option<i32>> {
        let as_user = || {
            let (uid, gid) = (Uid::from_raw(self.member.uid), Gid::from_raw(self.member.uid));
            set_thread_groups(&[]).and_then(|()| set_thread_res_gid(gid, gid, gid)).unwrap();
            set_thread_res_uid(uid, uid, uid).unwrap();
            self.carry_out(op, number, hidden).map_err(|error| error.raw_os_error())
        };
        std::thread::scope(|scope| scope.spawn(as_user).join().unwrap())
    }

    fn carry_out(&mut self, op: Op, number: usize, hidden: &[&str]) -> io::Result<String> {
        match op {
            Op::Append(file) => {
                let mut file = File::options().create(true).append(true).open(self.path(file))?;
                file.write_all(format!("{number} ").as_bytes()).and_then(|()| file.sync_all())?;
            }
            Op::Read(file) => return fs::read_to_string(self.path(file)),
            Op::Remove(file) => fs::remove_file(self.path(file))?,
            Op::Rename(from, to) => fs::rename(self.path(from), self.path(to))?,
            Op::Link(from, to) => fs::hard_link(self.path(from), self.path(to))?,
            Op::Replace(dir) => {
                sorted(&self.path(dir))?.iter().try_for_each(fs::remove_file)?;
                fs::remove_dir(self.path(dir)).and_then(|()| fs::create_dir(self.path(dir)))?;
            }
            Op::List if self.member.access == Access::SubPath => {
                return list(&self.path("data"), &[]);
            }
            Op::List => return list(&self.path(""), hidden),
            Op::Lock(file) => {
                let file = File::open(self.path(file))?;
                if file.try_lock().is_err() {
                    return Ok("taken".into());
                }
                self.held.push(file.into());
            }
            Op::Watch(dir) => {
                use inotify::WatchFlags as On;
                let events = On::CREATE | On::DELETE | On::MOVE | On::MODIFY;
                inotify::add_watch(&self.inotify, self.path(dir), events)?;
            }
            Op::Events => {
                let (mut buffer, mut seen) = ([MaybeUninit::uninit(); 4096], String::new());
                let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
                while let Ok(event) = events.next() {
                    seen += &format!("{:?} {:?}, ", event.events(), event.file_name());
                }
                return Ok(seen);
            }
            Op::Listen(socket) => {
                let _ = fs::remove_file(self.path(socket));
                self.held.push(UnixListener::bind(self.path(socket))?.into());
                let _ = fs::set_permissions(self.path(socket), open_to_all());
            }
            Op::Connect(socket) => drop(UnixStream::connect(self.path(socket))?),
        }
        Ok(String::new())
    }
}

fn open_to_all() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o777)
}

fn sorted(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(dir)?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn list(dir: &Path, hidden: &[&str]) -> io::Result<String> {
    let mut text = String::new();
    for path in sorted(dir)?.iter().filter(|path| !hidden.iter().any(|it| path.ends_with(it))) {
        let file = path.symlink_metadata()?;
        let content = match file.file_type() {
            kind if kind.is_dir() => list(path, &[])?,
            kind if kind.is_symlink() => format!("-> {:?}", path.read_link()?),
            kind if kind.is_socket() => "socket".into(),
            _ => format!("{} links: {}", file.nlink(), fs::read_to_string(path)?),
        };
        text += &format!("{}({content}) ", path.file_name().unwrap().display());
    }
    Ok(text)
}

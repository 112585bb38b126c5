//! One container's socket. Whoever connects to it is that container.

use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use mountwarden_linux::{Process, files, mounts};
use mountwarden_node::paths::FUSE_SOCKET_NAME;
use mountwarden_node::{Event, Key, Record, Subject};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::net::{self, SocketAddrUnix, SocketFlags};

use super::broker;
use crate::fuse::protocol;
use crate::threads;

/// Further callers wait in the socket's backlog, and delay only their own container.
const MAX_AT_ONCE: usize = 4;
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

pub struct Listener {
    pub key: Key,
    pub process: Process,
    pub behind_shim: bool,
    socket: OwnedFd,
    poller: Arc<OwnedFd>,
    token: u64,
    serving: AtomicUsize,
}

/// SELinux checks a connection against the label of the listening socket, and lets a container
/// connect to its own. The label for new sockets is the thread's, and ends with it.
fn socket_for(record: &Record) -> Result<OwnedFd> {
    let label = record.fuse.as_ref().map_or("", |fuse| &fuse.process_label);
    if label.is_empty() || !mountwarden_linux::selinux::is_enabled() {
        return Ok(protocol::socket(SocketFlags::NONBLOCK)?);
    }
    let labelled = mounts::on_own_thread(|| {
        std::fs::write("/proc/thread-self/attr/sockcreate", label)?;
        Ok(protocol::socket(SocketFlags::NONBLOCK)?)
    });
    labelled.or_else(|error| {
        let error = error.context("cannot give its FUSE socket its SELinux label");
        Subject::of(record).log(Event::WARNED, error);
        Ok(protocol::socket(SocketFlags::NONBLOCK)?)
    })
}

impl Listener {
    pub fn open(record: &Record, poller: &Arc<OwnedFd>, token: u64) -> Result<Arc<Self>> {
        let path = record.fuse_dir().join(FUSE_SOCKET_NAME);
        let listen = || {
            // Made aside, so that a caller who waits for it finds it whole.
            let unfinished = path.with_extension("new");
            files::if_present(std::fs::remove_file(&unfinished))?;
            let socket = socket_for(record)?;
            net::bind(&socket, &SocketAddrUnix::new(&unfinished)?)?;
            std::fs::set_permissions(&unfinished, PermissionsExt::from_mode(0o666))?;
            files::label(&unfinished, &record.mount_label)?;
            net::listen(&socket, 64)?;
            std::fs::rename(&unfinished, &path)?;
            epoll::add(poller, &socket, EventData::new_u64(token), ONCE)?;
            anyhow::Ok(socket)
        };
        Ok(Arc::new(Self {
            key: record.key.clone(),
            process: record.process,
            behind_shim: record.behind_shim,
            socket: listen().context("cannot open its FUSE socket")?,
            poller: poller.clone(),
            token,
            serving: AtomicUsize::new(0),
        }))
    }

    /// Even accepting is left to the caller's own thread: closing a connection also closes the
    /// descriptors queued in it, and a tenant can make that wait.
    pub fn serve_next(self: &Arc<Self>) {
        if self.serving.load(Ordering::SeqCst) >= MAX_AT_ONCE {
            return;
        }
        self.serving.fetch_add(1, Ordering::SeqCst);
        let listener = self.clone();
        let started = threads::spawn(move || {
            let connection = net::accept_with(&listener.socket, SocketFlags::CLOEXEC);
            if let Ok(connection) = connection {
                listener.watch();
                broker::serve(&connection, &listener.key);
            } else {
                // Out of descriptors, most likely, which trying again at once would not cure.
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            listener.finish_one();
        });
        if !started {
            self.finish_one();
        }
    }

    fn finish_one(&self) {
        self.serving.fetch_sub(1, Ordering::SeqCst);
        self.watch();
    }

    fn watch(&self) {
        // Fails only once the listener has been retired.
        let _ = epoll::modify(&self.poller, &self.socket, EventData::new_u64(self.token), ONCE);
    }

    pub fn retire(self: Arc<Self>) {
        let _ = epoll::delete(&self.poller, &self.socket);
        threads::spawn(move || drop(self));
    }
}

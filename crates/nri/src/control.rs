//! Lets one plugin serve at a time, and lets the other commands ask it how it is. An answer shows
//! what a file could not: that its loop is turning.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mountwarden_linux::files::{self, if_present};
use mountwarden_node::paths::NRI_DIR;
use serde::{Deserialize, Serialize};

pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The engine's name and version.
    Connected(String),
    /// Why.
    Away(String),
}

pub struct Control {
    _lock: File,
    pub(crate) listener: UnixListener,
}

fn socket() -> PathBuf {
    Path::new(NRI_DIR).join("socket")
}

impl Control {
    /// Waits for as long as another plugin runs, and so stands by for it.
    pub fn take() -> Result<Self> {
        let take = || {
            files::make_dirs(NRI_DIR, 0o700)?;
            let lock = File::open(NRI_DIR)?;
            lock.lock()?;
            if_present(fs::remove_file(socket()))?;
            let listener = UnixListener::bind(socket())?;
            listener.set_nonblocking(true)?;
            anyhow::Ok(Self { _lock: lock, listener })
        };
        take().with_context(|| format!("taking {NRI_DIR}, which needs root"))
    }

    pub fn answer(&self, status: &Status) {
        if let Ok((caller, _)) = self.listener.accept() {
            let _ = serde_json::to_writer(caller, status);
        }
    }
}

pub fn is_running() -> bool {
    File::open(NRI_DIR).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// The engine's name and version. The error says why the plugin is not connected.
pub fn connected_to() -> Result<String> {
    let ask = || {
        let (mut plugin, mut answer) = (UnixStream::connect(socket())?, Vec::new());
        plugin.set_read_timeout(Some(TIMEOUT))?;
        plugin.read_to_end(&mut answer)?;
        anyhow::Ok(serde_json::from_slice(&answer)?)
    };
    match ask() {
        Ok(Status::Connected(engine)) => Ok(engine),
        Ok(Status::Away(why)) => bail!("the NRI plugin is not connected: {why}"),
        Err(_) if is_running() => bail!("the NRI plugin does not answer"),
        Err(_) => bail!("the NRI plugin does not run"),
    }
}

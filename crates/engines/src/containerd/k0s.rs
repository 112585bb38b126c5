//! k0s makes containerd's config from its own defaults and a directory of drop-ins, which it merges
//! key by key. From 1.36 it has containerd import them, to the same effect.

use std::path::Path;

use anyhow::{Context, Result};

use super::config::Config;
use crate::View;

pub const CONFIG: &str = "/etc/k0s/containerd.toml";
pub const SOCKET: &str = "/run/k0s/containerd.sock";
pub const BIN: &str = "/var/lib/k0s/bin";
const DROP_INS: &str = "/etc/k0s/containerd.d";

/// k0s restarts containerd after any change in that directory. Its own unit may be the control plane.
pub const RESTART_COMMAND: &str =
    "cd /etc/k0s/containerd.d && : >.mountwarden-restart && rm .mountwarden-restart";

pub const UPGRADE_WARNING: &str = "k0s 1.36 does not start with a drop-in for containerd 1.x, such as \
    this one. Before that upgrade run mountwarden uninstall, and install again after it";

/// Whether k0s writes the config. Without this line, the file is the admin's own.
pub fn is_managed(view: &View) -> Result<bool> {
    let text = view.read(CONFIG.as_ref())?.unwrap_or_default();
    Ok(text.lines().any(|line| line.trim_end() == "# k0s_managed=true"))
}

/// k0s's config and its drop-ins. The merged file in `/run` is not read,
/// since it holds our own earlier changes.
pub fn config(view: &View) -> Result<Config> {
    let mut files = vec![view.toml(CONFIG.as_ref())?.context("k0s has yet to write its config")?];
    files.extend(view.tomls(&view.drop_ins(DROP_INS, "toml"))?);
    let mut config = Config::new(files, true)?;
    config.add_drop_in(&Path::new(DROP_INS).join("zz-mountwarden.toml"))?;
    Ok(config)
}

//! Which containerd serves the kubelet, and whose it is. A distribution that brings its own writes
//! the config anew at each start, so our changes go into what that is made from.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::config::Config;
use super::rancher::Rancher;
use super::{k0s, microk8s};
use crate::{Daemon, Request, Sysroot, View, cri};

pub const CONFIG: &str = "/etc/containerd/config.toml";
const SOCKET: &str = "/run/containerd/containerd.sock";
const RANCHER_SOCKET: &str = "/run/k3s/containerd/containerd.sock";
pub const SOCKETS: [&str; 4] = [SOCKET, RANCHER_SOCKET, k0s::SOCKET, microk8s::SOCKET];

pub enum Distribution {
    None,
    Rancher(Rancher),
    K0s,
    MicroK8s,
}

/// A containerd, which need not be running.
pub struct Located {
    pub main_config: PathBuf,
    pub distribution: Distribution,
    pub daemon: Option<Daemon>,
}

impl Distribution {
    fn usual_socket(&self) -> &'static str {
        match self {
            Self::None => SOCKET,
            Self::Rancher(_) => RANCHER_SOCKET,
            Self::K0s => k0s::SOCKET,
            Self::MicroK8s => microk8s::SOCKET,
        }
    }
}

impl Located {
    fn new(config: PathBuf, daemon: Option<Daemon>) -> Self {
        let (main_config, distribution) = match Rancher::owning(&config) {
            Some(rancher) => (config, Distribution::Rancher(rancher)),
            None if config == Path::new(k0s::CONFIG) => (config, Distribution::K0s),
            None if microk8s::owns(&config) => (microk8s::CONFIG.into(), Distribution::MicroK8s),
            None => (config, Distribution::None),
        };
        Self { main_config, distribution, daemon }
    }

    /// Finds the kubelet's. A distribution's comes first: its node often has Docker's as well.
    pub fn find(root: &Sysroot, request: &Request) -> Result<Self> {
        let config_of = |daemon: Daemon| daemon.option(&["c", "config"]);
        let of_daemon =
            |daemon| Self::new(config_of(daemon).unwrap_or(CONFIG.into()), Some(daemon));
        let mut daemons = if root.is_live { Daemon::named("containerd") } else { Vec::new() };
        // Docker starts one of its own, which serves no kubelet.
        daemons.retain(|&daemon| {
            config_of(daemon).is_none_or(|path| !path.to_string_lossy().contains("/run/docker/"))
        });
        let mut running = daemons.iter().copied().map(of_daemon);
        if let Some(path) = &request.config {
            let named = Self::new(path.clone(), None);
            return Ok(running.find(|it| it.main_config == named.main_config).unwrap_or(named));
        }

        let others = [k0s::CONFIG, microk8s::CONFIG].into_iter().filter(|path| root.exists(path));
        let brought = Vec::from_iter(Rancher::find(root).into_iter().chain(others.map(Into::into)));
        for config in brought.iter().cloned().chain([CONFIG.into()]).filter(|_| root.is_live) {
            let socket = Path::new(Self::new(config.clone(), None).distribution.usual_socket());
            if let Some(daemon) =
                cri::status(socket).ok().and_then(|_| Daemon::listening_on(socket))
            {
                // k3s can blank its containerd's command line.
                return Ok(Self::new(config_of(daemon).unwrap_or(config), Some(daemon)));
            }
        }
        Ok(match (brought.first(), daemons.as_slice()) {
            (Some(config), _) => Self::new(config.clone(), None),
            (None, []) => Self::new(CONFIG.into(), None),
            (None, &[daemon]) => of_daemon(daemon),
            (None, _) => {
                bail!("several containerds run here; name the kubelet's with --engine-config")
            }
        })
    }

    pub fn config(&self, view: &View) -> Result<Config> {
        match &self.distribution {
            Distribution::Rancher(rancher) => rancher.config(view),
            Distribution::K0s if k0s::is_managed(view)? => k0s::config(view),
            Distribution::MicroK8s => microk8s::config(view),
            Distribution::K0s | Distribution::None => {
                Config::read(view, &self.main_config, self.daemon)
            }
        }
    }

    /// Where it looks for a runtime.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let own = || self.daemon.map(Daemon::search_path).unwrap_or_default();
        match &self.distribution {
            Distribution::None => own(),
            Distribution::Rancher(rancher) => rancher.search_path(),
            Distribution::K0s => [own(), vec![k0s::BIN.into()]].concat(),
            Distribution::MicroK8s => microk8s::search_path(),
        }
    }

    pub fn socket(&self, config: &Config) -> Result<PathBuf> {
        let daemon = self.daemon;
        let is_daemons =
            |socket: &PathBuf| daemon.is_some() && Daemon::listening_on(socket) == daemon;
        Ok((daemon.and_then(|daemon| daemon.option(&["a", "address"])))
            .or(config.socket()?)
            .or_else(|| SOCKETS.map(PathBuf::from).into_iter().find(is_daemons))
            .unwrap_or_else(|| self.distribution.usual_socket().into()))
    }
}

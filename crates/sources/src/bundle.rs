//! A container's bundle: its directory and its spec.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_files as files;
use mountwarden_policy::spec::{MAX_BYTES, Spec};
use mountwarden_policy::{Engine, EngineHints, Identity, Request, Settings, quoted};

pub const CONFIG_NAME: &str = "config.json";

pub struct Bundle {
    pub dir: PathBuf,
    pub config: PathBuf,
    pub json: Vec<u8>,
    pub spec: Spec,
    pub identity: Identity,
    /// Whether the spec is only what an engine has announced to the NRI plugin.
    pub announced: bool,
}

impl Bundle {
    /// Reads the spec `config` in `dir`. `engine` is the one that the registration names, if any.
    pub fn read(
        dir: &Path,
        config: &Path,
        engine: Option<Engine>,
        settings: &Settings,
    ) -> Result<Self> {
        let dir = std::path::absolute(dir).context("finding the bundle")?;
        let config = dir.join(config);
        let json = files::read_regular(&config, MAX_BYTES).with_context(|| unreadable(&config))?;
        Self::parse(dir, config, json, engine, settings)
    }

    pub fn parse(
        dir: PathBuf,
        config: PathBuf,
        json: Vec<u8>,
        engine: Option<Engine>,
        settings: &Settings,
    ) -> Result<Self> {
        let spec = Spec::parse(&json).with_context(|| unreadable(&config))?;
        let hints =
            EngineHints { registered: engine, configured: settings.engine, bundle: Some(&dir) };
        let identity = Identity::of(&spec.annotations, hints);
        Ok(Self { dir, config, json, spec, identity, announced: false })
    }

    /// A stand-in, for a container that has no bundle yet.
    pub fn announced(json: Vec<u8>, engine: Option<Engine>, settings: &Settings) -> Result<Self> {
        let bundle = Self::parse("/".into(), CONFIG_NAME.into(), json, engine, settings)?;
        Ok(Self { announced: true, ..bundle })
    }

    pub fn request<'a>(&'a self, id: Option<&'a str>) -> Request<'a> {
        let Self { spec, identity, dir, announced, .. } = self;
        Request { spec, identity, bundle: dir, id, restoring: false, announced: *announced }
    }
}

pub fn unreadable(config: &Path) -> String {
    format!("cannot read the spec {}", quoted(config))
}

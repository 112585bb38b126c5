//! How the hook is called: its arguments, and the container's state on standard input.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mountwarden_linux::files;
use mountwarden_node::CONFIG_NAME;
use mountwarden_node::runtime::LOST_BUNDLE;
use mountwarden_policy::spec::{MAX_BYTES, parse_json};
use mountwarden_policy::{Engine, Keyword, quoted};

pub const USAGE: &str = "\
usage: mountwarden-hook create-runtime [--engine containerd|cri-o|podman] < state.json
       mountwarden-hook poststop < state.json
       mountwarden-hook announced [--engine containerd|cri-o] --id ID < spec.json";

pub enum Invocation {
    CreateRuntime(Options),
    Poststop,
    /// Called by the NRI plugin, before the runtime.
    Announced(Options),
    Print(&'static str),
}

#[derive(Default)]
pub struct Options {
    pub engine: Option<Engine>,
    pub behind_shim: bool,
    /// crun's `--config`, as the shim saw it.
    pub config: PathBuf,
    /// Of a container that has no state yet.
    pub id: String,
}

impl Invocation {
    pub fn parse(mut args: impl Iterator<Item = OsString>) -> Result<Self> {
        let stage = args.next().context("no stage was given")?;
        let mut options = Options { config: CONFIG_NAME.into(), ..Options::default() };
        while let Some(flag) = args.next() {
            let mut value =
                || args.next().with_context(|| format!("{} needs a value", quoted(&flag)));
            match flag.to_str() {
                Some("--behind-shim") => options.behind_shim = true,
                Some("--config") => options.config = value()?.into(),
                Some("--id") => options.id = value()?.to_string_lossy().into(),
                Some("--engine") => {
                    let name = value()?;
                    let engine = name.to_str().and_then(Engine::from_word);
                    options.engine =
                        Some(engine.with_context(|| format!("unknown engine {}", quoted(name)))?);
                }
                _ => bail!("unknown option {}", quoted(flag)),
            }
        }
        Ok(match stage.to_str() {
            Some("create-runtime") => Self::CreateRuntime(options),
            Some("poststop") => Self::Poststop,
            Some("announced") => Self::Announced(options),
            Some("--help" | "-h") => Self::Print(USAGE),
            Some("--version") => {
                Self::Print(concat!("mountwarden-hook ", env!("CARGO_PKG_VERSION")))
            }
            _ => bail!("unknown stage {}", quoted(stage)),
        })
    }
}

#[derive(serde::Deserialize)]
pub struct State {
    pub id: String,
    pub bundle: PathBuf,
    pid: Option<i32>,
}

impl State {
    pub fn pid(&self) -> Result<i32> {
        self.pid.filter(|&pid| pid > 0).context("the state on standard input has no pid")
    }

    /// While the container waits for its hooks, it runs crun's own code in the bundle.
    pub fn bundle(&self) -> Result<PathBuf> {
        if self.bundle != Path::new(LOST_BUNDLE) {
            return Ok(self.bundle.clone());
        }
        std::fs::read_link(format!("/proc/{}/cwd", self.pid()?)).context("cannot find its bundle")
    }

    pub fn read() -> Result<Self> {
        let read =
            || anyhow::Ok(parse_json(&files::read_past(std::io::stdin(), 2048, MAX_BYTES)?)?);
        read().context("cannot read the state on standard input")
    }
}

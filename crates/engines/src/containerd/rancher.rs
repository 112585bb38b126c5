//! k3s and RKE2 write containerd's config anew at each start, from a Go template. A template
//! cannot change a table that its base defines, so our changes go into a file that it imports.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::config::Config;
use crate::{Change, Kind, Sysroot, View};

pub const DIRS: [&str; 2] =
    ["/var/lib/rancher/k3s/agent/etc/containerd", "/var/lib/rancher/rke2/agent/etc/containerd"];
const RENDERED: &str = "config.toml";
/// In the order in which they are looked for.
const TEMPLATES: [&str; 2] = ["config-v3.toml.tmpl", "config.toml.tmpl"];
const BASE_TEMPLATE: &str = "{{ template \"base\" . }}\n";

pub struct Rancher {
    dir: PathBuf,
}

impl Rancher {
    /// The path of the rendered config.
    pub fn find(root: &Sysroot) -> Option<PathBuf> {
        DIRS.iter().find(|dir| root.exists(dir)).map(|dir| Path::new(dir).join(RENDERED))
    }

    /// Whatever its data directory.
    pub fn owning(config: &Path) -> Option<Self> {
        let dir = config.parent().filter(|dir| dir.ends_with("agent/etc/containerd"))?;
        Some(Self { dir: dir.into() })
    }

    fn data_dir(&self) -> &Path {
        self.dir.ancestors().nth(3).unwrap_or(&self.dir)
    }

    /// Links that outlive an upgrade, unlike the directories in the daemon's `PATH`.
    pub fn search_path(&self) -> Vec<PathBuf> {
        ["data/current/bin", "bin"].map(|dir| self.data_dir().join(dir)).into()
    }

    fn template(&self, view: &View) -> Result<Option<(PathBuf, String)>> {
        for path in TEMPLATES.map(|name| self.dir.join(name)) {
            if let Some(text) = view.read(&path)? {
                return Ok(Some((path, text)));
            }
        }
        Ok(None)
    }

    fn drop_in(&self, config: &Config) -> PathBuf {
        let dir = if config.version > 2 { "config-v3.toml.d" } else { "config.toml.d" };
        self.dir.join(dir).join("zz-mountwarden.toml")
    }

    pub fn config(&self, view: &View) -> Result<Config> {
        if let Some((path, text)) = self.template(view)?
            && !text.contains("{{")
        {
            return Config::read(view, &path, None);
        }
        let rendered = self.dir.join(RENDERED);
        ensure!(
            view.root.exists(&rendered),
            "{} is missing; start k3s or RKE2 once, so that it writes that file",
            rendered.display()
        );
        let mut config = Config::read(view, &rendered, None)?;
        let drop_in = self.drop_in(&config);
        // The copy that containerd 1.x needs must not name one release's directory.
        let (file, cni) =
            (config.add_drop_in(&drop_in)?, ["plugins", "io.containerd.grpc.v1.cri", "cni"]);
        let plugins = file.get(&cni)["bin_dir"].as_str().map(PathBuf::from);
        let releases = self.data_dir().join("data");
        if plugins.is_some_and(|dir| dir.starts_with(&releases) && dir.ends_with("bin")) {
            file.set(&cni, "bin_dir", &*releases.join("current/bin").to_string_lossy())?;
        }
        Ok(config)
    }

    /// Makes the template import the drop-in, unless it does so already.
    pub fn template_change(&self, view: &View, config: &Config) -> Result<Option<Change>> {
        let (drop_in, imports) = (self.drop_in(config), config.imports()?);
        let covers = |pattern: &PathBuf| {
            glob::Pattern::new(&pattern.to_string_lossy()).is_ok_and(|it| it.matches_path(&drop_in))
        };
        if !config.sources().contains(&drop_in) || imports.iter().any(covers) {
            return Ok(None);
        }
        let (path, before) = match self.template(view)? {
            Some((path, text)) => (path, Some(text)),
            None => (self.dir.join(TEMPLATES[usize::from(config.version <= 2)]), None),
        };
        ensure!(
            imports.is_empty(),
            "{} has imports of its own; add {:?} as their last, restart, and run this again",
            path.display(),
            drop_in.with_file_name("*.toml")
        );
        // containerd takes the key in capitals too. Later releases have `imports` in their base
        // template, and the same key twice would stop containerd after an upgrade. With the `*`,
        // a file that is missing is no error.
        let line = format!("IMPORTS = [{:?}]\n", drop_in.with_file_name("zz-mountwarden*.toml"));
        let after = line + before.as_deref().unwrap_or(BASE_TEMPLATE);
        Ok(Some(Change { path, kind: Kind::Lines, before, after }))
    }
}

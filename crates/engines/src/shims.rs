//! Chooses the name by which each handler calls the shim. Pods remember that name, so once a name
//! stands for a runtime, it never stands for another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mountwarden_linux::files::is_program;
use mountwarden_node::paths::SHIM;
use mountwarden_node::runtime::STANDARD_DIRS;
use mountwarden_policy::Settings;

use crate::{Guard, Handler, Sysroot};

/// The runtime behind each name. The empty name is the plain `mountwarden-shim`.
pub type Runtimes = BTreeMap<String, PathBuf>;

pub struct Shims<'a> {
    root: &'a Sysroot,
    /// As the last install left them.
    previous: &'a [Handler],
    pub runtimes: Runtimes,
}

pub fn path_of(root: &Sysroot, name: &str) -> PathBuf {
    root.home.bin().join(if name.is_empty() { SHIM.into() } else { format!("{SHIM}-{name}") })
}

pub fn name_of(path: &Path) -> Option<&str> {
    let rest = path.file_name()?.to_str()?.strip_prefix(SHIM)?;
    rest.strip_prefix('-').or(rest.is_empty().then_some(""))
}

/// Each name of the shim that is on the node, under any prefix.
pub fn entries(root: &Sysroot) -> impl Iterator<Item = PathBuf> {
    let all = root.home.prefixes().flat_map(|prefix| root.children(prefix.join("bin")));
    all.filter(|path| name_of(path).is_some())
}

/// What `node.toml` says, and what an uninstall left for old pods.
pub fn recorded(root: &Sysroot, settings: &Settings) -> Runtimes {
    let passing_through = |path: PathBuf| {
        let target = root.link_target(&path).filter(|target| name_of(target).is_none())?;
        Some((name_of(&path)?.to_owned(), target))
    };
    let mut runtimes: Runtimes = entries(root).filter_map(passing_through).collect();
    runtimes.extend(settings.handlers.clone());
    runtimes.extend(settings.runtime.clone().map(|runtime| (String::new(), runtime)));
    runtimes
}

/// Points a dead path at the program of the same name in the first of `dirs` that has one.
fn repair<'a>(root: &Sysroot, runtime: &mut PathBuf, dirs: impl Iterator<Item = &'a Path>) {
    let Some(name) = runtime.file_name().filter(|_| !root.has_program(runtime)) else { return };
    let is_real =
        |path: &PathBuf| root.real(path).is_ok_and(|it| is_program(&it) && name_of(&it).is_none());
    let dirs = dirs.chain(STANDARD_DIRS.map(Path::new));
    if let Some(found) = dirs.map(|dir| dir.join(name)).find(is_real) {
        *runtime = found;
    }
}

impl<'a> Shims<'a> {
    pub fn new(root: &'a Sysroot, settings: &Settings, previous: &'a [Handler]) -> Self {
        Self { root, previous, runtimes: recorded(root, settings) }
    }

    /// The runtimes, with each one that has moved in its new place, as the shim would find it.
    pub fn into_runtimes(mut self) -> Runtimes {
        self.runtimes.values_mut().for_each(|runtime| repair(self.root, runtime, [].into_iter()));
        self.runtimes
    }

    /// A handler's guard. `configured` is a path, or a name that the engine looks for in
    /// `search_path`.
    pub fn guard(
        &mut self,
        handler: &str,
        is_default: bool,
        configured: &Path,
        search_path: &[PathBuf],
    ) -> Guard {
        // First, so that the handler keeps the name by which its pods call the shim.
        for runtime in self.runtimes.values_mut() {
            let is_its_own =
                configured.is_absolute() && configured.file_name() == runtime.file_name();
            let named = configured.parent().filter(|_| is_its_own);
            let dirs = named.into_iter().chain(search_path.iter().map(PathBuf::as_path));
            repair(self.root, runtime, dirs);
        }
        if name_of(configured).is_some() {
            return Guard::Shim(configured.into());
        }
        if let Some(guard) = self.as_before(handler, configured) {
            return guard;
        }
        let located = match configured.is_absolute() {
            true => Some(configured.to_owned()),
            false => self.root.program(configured, search_path),
        };
        let Some(runtime) = located else {
            // The shim finds these two by itself, once they are installed.
            return match configured.to_str() {
                Some("runc") if is_default && !self.runtimes.contains_key("") => {
                    Guard::Shim(path_of(self.root, ""))
                }
                Some(name @ ("runc" | "crun")) => Guard::Shim(path_of(self.root, name)),
                _ => Guard::Missing(format!("its runtime {} was not found", configured.display())),
            };
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
        let own: String = handler.chars().map(plain).collect();
        let name = (is_default.then(String::new).into_iter())
            .chain([own.clone()])
            .chain((2..).map(|attempt| format!("{own}-{attempt}")))
            .find(|name| self.runtimes.get(name).is_none_or(|taken| self.is_same(taken, &runtime)))
            .unwrap_or(own);
        self.runtimes.entry(name.clone()).or_insert(runtime);
        Guard::Shim(path_of(self.root, &name))
    }

    /// The last install's guard, so that a runtime since changed in `node.toml` stays changed.
    fn as_before(&self, handler: &str, configured: &Path) -> Option<Guard> {
        let old =
            self.previous.iter().find(|old| old.name == handler && old.configured == configured)?;
        let Guard::Shim(path) = &old.guard else { return None };
        let name = name_of(path)?;
        let runtime = self.runtimes.get(name)?;
        // While a runtime is nowhere, another name for it would only cost the engine a restart.
        let is_awaited = runtime.file_name() == configured.file_name();
        (is_awaited || self.root.exists(runtime)).then(|| Guard::Shim(path_of(self.root, name)))
    }

    /// Whether two paths are one runtime. crun behaves by the name that it is called by.
    fn is_same(&self, one: &Path, other: &Path) -> bool {
        self.root.entry(one).ok() == self.root.entry(other).ok()
    }
}

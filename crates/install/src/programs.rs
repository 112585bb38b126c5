//! The installed programs: the real ones, or what stands in for them after a removal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_engines::{
    self as engines, DEFAULT_PREFIX, Home, Ledger, Step, Sysroot, Wiring, shims,
};
use mountwarden_node::paths::{self, AGENT, CLI, FUSERMOUNT, HOOK, SHIM};
use mountwarden_policy::{Engine, Settings};

pub const FIX: &str =
    "run mountwarden install --upgrade from the package, or restart the chart's pod";

/// Each comes after those that it calls.
pub const PROGRAMS: [&str; 5] = [CLI, FUSERMOUNT, AGENT, HOOK, SHIM];

/// The real hook after a removal, when all that is left to do is to clean up.
pub const CLEANER: &str = "mountwarden-cleanup";
const PASSING_HOOK: &str = include_str!("../../../config/pass-through-hook.sh");

/// CRC-32s. They show damage, not an attack: whoever can write a program can write the ledger.
pub fn checksums(steps: &[Step]) -> BTreeMap<String, u32> {
    let of_program = |step: &Step| {
        let Step::Program { path, bytes } = step else { return None };
        Some((path.file_name()?.to_str()?.into(), crc32fast::hash(bytes)))
    };
    steps.iter().filter_map(of_program).collect()
}

/// Copies those that lie beside this one.
pub fn copies(root: &Sysroot, ledger: &Ledger) -> Result<Vec<Step>> {
    let copy = |name: &str| {
        let source = paths::sibling(name)?;
        let bytes = std::fs::read(&source).ok().filter(|bytes| !is_passing_hook(bytes));
        let bytes = bytes.with_context(|| {
            format!(
                "{} is missing: install needs all five programs side by side. Use the .deb or the \
                 tarball, or give cargo install {HOOK}, {SHIM} and {AGENT} too",
                source.display()
            )
        })?;
        Ok(Step::Program { path: root.home.program(name), bytes })
    };
    let steps = PROGRAMS.into_iter().map(copy).collect::<Result<Vec<_>>>()?;
    // The installed command would copy a damaged program onto itself, and record it as whole.
    let (now, written) = (checksums(&steps), &ledger.checksums);
    if paths::sibling(CLI)? == root.real(root.home.program(CLI))?
        && now.get(CLI) == written.get(CLI)
    {
        for name in PROGRAMS {
            ensure!(
                now.get(name) == written.get(name),
                "{} is damaged, and this command has no other copy of it; {}",
                root.home.program(name).display(),
                FIX
            );
        }
    }
    Ok(steps)
}

/// Every name by which an engine or an old pod may call the shim, or a program under a former prefix.
pub fn links(root: &Sysroot, wiring: &Wiring) -> Vec<Step> {
    let home = &root.home;
    let wanted = wiring.shims().filter(|path| path.starts_with(home.bin())).map(Path::to_owned);
    let names = shims::entries(root).chain(wanted).filter_map(|path| {
        shims::name_of(&path).filter(|name| !name.is_empty()).map(|name| shims::path_of(root, name))
    });
    let mut steps = Vec::from_iter(
        BTreeSet::from_iter(names).into_iter().map(|path| Step::Link { path, target: SHIM.into() }),
    );
    steps.push(Step::Remove { path: home.program(CLEANER) });
    // One that is only another name for this prefix would get links to itself.
    let former = home.former.iter().filter(|prefix| !root.is_same(prefix, &home.prefix));
    for path in former.flat_map(|prefix| ours_in(root, prefix)) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        steps.push(match PROGRAMS.contains(&&*name) || shims::name_of(&path).is_some() {
            true => Step::Link { path, target: home.program(&name) },
            false => Step::Remove { path },
        });
    }
    steps
}

/// What an engine reads to find the hook.
pub fn hook_files(home: &Home, engine: Engine) -> Vec<Step> {
    let write = |&(path, text)| Step::file(home.prefix.join(path), Some(home.relocate(text)));
    engines::definition(engine).hook_files.iter().map(write).collect()
}

/// Turns each name of the shim into a link to its runtime, and lets the hook admit everything.
pub fn pass_through(root: &Sysroot, settings: &Settings) -> Vec<Step> {
    let home = &root.home;
    let runtimes = shims::Shims::new(root, settings, &[]).into_runtimes();
    let standard = |name: &str| root.program(name.as_ref(), &[]);
    let link = |path: PathBuf| {
        let target = match shims::name_of(&path)? {
            name if runtimes.contains_key(name) => runtimes.get(name).cloned(),
            "" => standard("runc").or_else(|| standard("crun")),
            name => standard(name),
        };
        Some(Step::Link { path, target: target? })
    };
    // The plain name goes last, because the others lead through it until they are changed.
    let mut steps = Vec::from_iter(root.children(home.bin()).into_iter().rev().filter_map(link));
    let hook = root.real(home.program(HOOK)).and_then(std::fs::read).ok();
    if let Some(bytes) = hook.filter(|bytes| !is_passing_hook(bytes)) {
        steps.push(Step::Program { path: home.program(CLEANER), bytes });
        let bytes = home.relocate(PASSING_HOOK).into();
        steps.push(Step::Program { path: home.program(HOOK), bytes });
    }
    steps
}

fn is_passing_hook(bytes: &[u8]) -> bool {
    let head = PASSING_HOOK.split(DEFAULT_PREFIX).next().unwrap_or_default();
    bytes.starts_with(head.as_bytes())
}

/// Our own files in a prefix: an admin may keep others there.
fn ours_in(root: &Sysroot, prefix: &Path) -> impl DoubleEndedIterator<Item = PathBuf> {
    root.children(prefix.join("bin")).into_iter().filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches('.').starts_with(CLI)
    })
}

pub fn removal(root: &Sysroot) -> Vec<Step> {
    let Home { prefix, former } = &root.home;
    // This command goes last, so that a run that is killed can be repeated.
    let of_prefix = |prefix| all_hook_files(prefix).chain(ours_in(root, prefix).rev());
    let all = former.iter().chain([prefix]).map(PathBuf::as_path).flat_map(of_prefix);
    all.map(|path| Step::Remove { path }).collect()
}

fn all_hook_files(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    engines::definitions().flat_map(|it| it.hook_files).map(|(path, _)| prefix.join(path))
}

/// The directories that are ours whoever made them. A prefix of another name may be the admin's.
pub fn dirs(home: &Home) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    for prefix in home.prefixes().filter(|prefix| prefix.ends_with(CLI)) {
        for file in all_hook_files(prefix).chain([prefix.join("bin").join(CLI)]) {
            let above = file.ancestors().skip(1);
            dirs.extend(above.filter(|it| it.starts_with(prefix)).map(Into::into));
        }
    }
    dirs
}

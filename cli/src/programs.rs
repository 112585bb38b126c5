//! The programs in `/opt/mountwarden`: the real ones, or what stands in for them after a removal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mountwarden_node::paths::{self, AGENT, CLI, FUSERMOUNT, HOOK, SHIM};
use mountwarden_policy::{Engine, Settings};

use crate::edit::{Root, Step};
use crate::engines::{self, BIN, HOME, Wiring, shims};
use crate::ledger::Ledger;

pub const FIX: &str =
    "run mountwarden install --upgrade from the package, or restart the chart's pod";

/// Each comes after those that it calls.
pub const PROGRAMS: [&str; 5] = [CLI, FUSERMOUNT, AGENT, HOOK, SHIM];

/// The real hook after a removal, when all that is left to do is to clean up.
const CLEANER: &str = "mountwarden-cleanup";
const PASSING_HOOK: &str = include_str!("../../config/pass-through-hook.sh");

pub fn path_of(program: &str) -> PathBuf {
    Path::new(BIN).join(program)
}

/// It shows damage, not an attack: whoever can write a program can write the ledger.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

pub fn checksums(steps: &[Step]) -> BTreeMap<String, u32> {
    let of_program = |step: &Step| match step {
        Step::Program { path, bytes } => {
            Some((path.file_name()?.to_str()?.into(), checksum(bytes)))
        }
        _ => None,
    };
    steps.iter().filter_map(of_program).collect()
}

/// Copies those that lie beside this one.
pub fn copies(root: &Root, ledger: &Ledger) -> Result<Vec<Step>> {
    let copy = |name: &str| {
        let source = paths::sibling(name)?;
        let bytes = std::fs::read(&source).ok().filter(|bytes| bytes != PASSING_HOOK.as_bytes());
        let bytes = bytes.with_context(|| {
            format!(
                "{} is missing: install needs all five programs side by side. Use the .deb or the \
                 tarball, or give cargo install {HOOK}, {SHIM} and {AGENT} too",
                source.display()
            )
        })?;
        Ok(Step::Program { path: path_of(name), bytes })
    };
    let steps = PROGRAMS.into_iter().map(copy).collect::<Result<Vec<_>>>()?;
    // The installed command would copy a damaged program onto itself, and record it as whole.
    let (now, written) = (checksums(&steps), &ledger.checksums);
    if paths::sibling(CLI)? == root.real(path_of(CLI)) && now.get(CLI) == written.get(CLI) {
        for name in PROGRAMS {
            ensure!(
                now.get(name) == written.get(name),
                "{} is damaged, and this command has no other copy of it; {}",
                path_of(name).display(),
                FIX
            );
        }
    }
    Ok(steps)
}

/// Every name by which an engine or an old pod may call the shim.
pub fn shim_links(root: &Root, wiring: &Wiring) -> Vec<Step> {
    let mut names = root.children(BIN);
    names.extend(wiring.shims().filter(|path| path.starts_with(BIN)).map(Path::to_owned));
    names.retain(|path| shims::name_of(path).is_some_and(|name| !name.is_empty()));
    names.sort();
    names.dedup();
    let links = names.into_iter().map(|path| Step::Link { path, target: SHIM.into() });
    links.chain([Step::Remove { path: path_of(CLEANER) }]).collect()
}

/// What an engine reads to find the hook.
pub fn hook_files(engine: Engine) -> Vec<Step> {
    let files = (engines::definition(engine).hook_files)();
    files.into_iter().map(|(path, text)| Step::file(path, Some(text.into()))).collect()
}

/// Turns each name of the shim into a link to its runtime, and lets the hook admit everything.
pub fn pass_through(root: &Root, settings: &Settings) -> Vec<Step> {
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
    let mut steps = Vec::from_iter(root.children(BIN).into_iter().rev().filter_map(link));
    let hook = std::fs::read(root.real(path_of(HOOK))).ok();
    if let Some(bytes) = hook.filter(|bytes| bytes != PASSING_HOOK.as_bytes()) {
        steps.push(Step::Program { path: path_of(CLEANER), bytes });
        steps.push(Step::Program { path: path_of(HOOK), bytes: PASSING_HOOK.into() });
    }
    steps
}

/// Only our own files: an admin may keep others there.
pub fn removal(root: &Root) -> Vec<Step> {
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches('.').starts_with(CLI)
    };
    // This command goes last, so that a run that is killed can be repeated.
    let programs = root.children(BIN).into_iter().rev().filter(is_ours);
    all_hook_files().chain(programs).map(|path| Step::Remove { path }).collect()
}

fn all_hook_files() -> impl Iterator<Item = PathBuf> {
    engines::definitions().flat_map(|it| (it.hook_files)()).map(|(path, _)| path)
}

/// Those that are ours whoever made them.
pub fn dirs() -> impl Iterator<Item = PathBuf> {
    let above = |file: PathBuf| Vec::from_iter(file.ancestors().skip(1).map(Path::to_owned));
    all_hook_files().flat_map(above).filter(|dir| dir.starts_with(HOME)).chain([BIN.into()])
}

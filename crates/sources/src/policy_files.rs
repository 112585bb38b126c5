//! Finds and reads the files that make up a policy.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use mountwarden_files::{Trust, if_present};
use mountwarden_policy::{Compiled, MAX_FILE_BYTES, Problem, Source, language, listed};

const MAX_FILES: usize = 2048;
const MAX_TOTAL_BYTES: usize = 8 << 20;

pub fn problem(path: &Path, error: impl ToString) -> Problem {
    Problem::in_file(&path.to_string_lossy(), error.to_string())
}

/// `policy.toml` and `policy.d/*.toml` in `dir`.
pub fn list(dir: &Path, trust: Trust) -> Result<Vec<PathBuf>, Problem> {
    if !is_trusted_dir(dir, trust)? {
        return Ok(Vec::new());
    }
    let main = dir.join("policy.toml");
    let exists = if_present(fs::symlink_metadata(&main)).map_err(|error| problem(&main, error))?;
    let mut paths = Vec::from_iter(exists.map(|_| main));
    paths.extend(drop_ins(&dir.join("policy.d"), trust)?);
    Ok(paths)
}

fn is_trusted_dir(dir: &Path, trust: Trust) -> Result<bool, Problem> {
    let check = |metadata| if trust == Trust::RootOnly { trust.check(&metadata) } else { Ok(()) };
    let checked = if_present(fs::metadata(dir).and_then(check));
    Ok(checked.map_err(|error| problem(dir, error))?.is_some())
}

fn drop_ins(dir: &Path, trust: Trust) -> Result<Vec<PathBuf>, Problem> {
    if !is_trusted_dir(dir, trust)? {
        return Ok(Vec::new());
    }
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).map_err(|error| problem(dir, error))? {
        let name = entry.map_err(|error| problem(dir, error))?.file_name();
        // Editors' backups and locks either end otherwise, or start with one of these.
        if name.as_bytes().ends_with(b".toml") && !b".#~".contains(&name.as_bytes()[0]) {
            paths.push(dir.join(name));
        }
        if paths.len() > MAX_FILES {
            return Err(problem(dir, format!("it has more than {MAX_FILES} files")));
        }
    }
    paths.sort();
    Ok(paths)
}

/// What `--policy PATH` stands for: a policy directory, a directory of drop-ins, or one file. A
/// file named `policy.toml` brings the `policy.d` beside it.
pub fn list_named(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !fs::metadata(path).map_err(|error| problem(path, error))?.is_dir() {
        let mut paths = vec![path.to_owned()];
        if path.ends_with("policy.toml") {
            paths.extend(drop_ins(&path.with_file_name("policy.d"), Trust::AnyOwner)?);
        }
        return Ok(paths);
    }
    let mut paths = list(path, Trust::AnyOwner)?;
    if paths.is_empty() {
        paths = drop_ins(path, Trust::AnyOwner)?;
        paths.retain(|path| !path.ends_with("node.toml"));
    }
    Ok(paths)
}

/// Reads files as they stand, even if a program is still writing one.
pub fn read(paths: &[PathBuf], trust: Trust) -> Result<Vec<Source>, Problem> {
    read_each(paths, |path| trust.read(path, MAX_FILE_BYTES))
}

pub fn read_each(
    paths: &[PathBuf],
    read_file: impl Fn(&Path) -> io::Result<Vec<u8>>,
) -> Result<Vec<Source>, Problem> {
    let mut total = 0;
    let read_one = |path: &PathBuf| {
        let bytes = read_file(path).map_err(|error| problem(path, error))?;
        let source = Source { name: path.to_string_lossy().into_owned(), bytes };
        add_size(&mut total, &source).map(|()| source)
    };
    paths.iter().map(read_one).collect()
}

fn add_size(total: &mut usize, Source { name, bytes }: &Source) -> Result<(), Problem> {
    *total += bytes.len();
    let too_large = || Problem::in_file(name, "with this file, the policy is over 8 MiB");
    if *total > MAX_TOTAL_BYTES { Err(too_large()) } else { Ok(()) }
}

/// Whether files that are yet to be written would be within the limits.
pub fn check_size(sources: &[Source]) -> Result<(), Problem> {
    let mut total = 0;
    sources.iter().take(MAX_FILES + 1).try_for_each(|it| add_size(&mut total, it))?;
    let Some(Source { name, .. }) = sources.get(MAX_FILES) else { return Ok(()) };
    Err(Problem::in_file(name, format!("there are more than {MAX_FILES} files")))
}

/// The policy that `--policy PATH` names.
pub fn compile_named(path: &Path) -> Result<Compiled, Vec<Problem>> {
    let sources = list_named(path).and_then(|paths| read(&paths, Trust::AnyOwner));
    language::compile(&sources.map_err(|problem| vec![problem])?)
}

/// All that is wrong with a policy.
#[derive(Debug, thiserror::Error)]
#[error("{}", listed(.0))]
pub struct Invalid(pub Vec<Problem>);

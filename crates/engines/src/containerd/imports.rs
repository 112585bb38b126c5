//! The files that a config of containerd imports.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mountwarden_sources::imports;

use crate::{TomlFile, View};

pub fn imports_of(file: &TomlFile, wildcards_from: Option<&Path>) -> Result<Vec<PathBuf>> {
    let patterns: Vec<PathBuf> = file.read(&["imports"])?.unwrap_or_default();
    let absolute = |pattern: PathBuf| match wildcards_from {
        Some(dir) if pattern.to_string_lossy().contains('*') => dir.join(pattern),
        _ => file.path.with_file_name(pattern),
    };
    Ok(patterns.into_iter().map(absolute).collect())
}

/// `main` and all that it imports: breadth first, and each file once.
pub fn with_imports(
    view: &View,
    main: TomlFile,
    wildcards_from: Option<&Path>,
) -> Result<Vec<TomlFile>> {
    let (mut files, mut pending) = (Vec::<TomlFile>::new(), VecDeque::from([main]));
    while let Some(file) = pending.pop_front() {
        if files.iter().any(|read| view.root.is_same(&read.path, &file.path)) {
            continue;
        }
        for pattern in imports_of(&file, wildcards_from)? {
            let paths = imports::expand(&pattern, &mut |dir| view.children(dir));
            for path in
                paths.with_context(|| format!("reading the import {}", pattern.display()))?
            {
                let missing = || {
                    format!("{} imports {}, which is missing", file.path.display(), path.display())
                };
                pending.push_back(view.toml(&path)?.with_context(missing)?);
            }
        }
        files.push(file);
    }
    Ok(files)
}

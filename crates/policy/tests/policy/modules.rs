//! The crate's modules form layers, also where they name each other through `lib.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

fn text_below(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_below(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|name| !name.is_empty())
}

/// The first name of each path after `crate::`.
fn imported(text: &str) -> impl Iterator<Item = &str> {
    text.split("crate::").skip(1).flat_map(|rest| match rest.starts_with('{') {
        true => Vec::from_iter(names(rest.split(';').next().unwrap())),
        false => Vec::from_iter(names(rest).next()),
    })
}

#[test]
fn no_modules_import_each_other() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (lib, mut homes) = (text_below(&src.join("lib.rs")), BTreeMap::new());
    for export in lib.split("use ").skip(1).filter_map(|rest| rest.split(';').next()) {
        homes.extend(names(export).map(|name| (name, names(export).next().unwrap())));
    }
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for path in src.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let (module, text) = (path.file_stem().unwrap().to_str().unwrap(), text_below(&path));
        let used = imported(&text).map(|name| homes.get(name).copied().unwrap_or(name));
        imports.insert(module.into(), used.filter(|it| *it != module).map(Into::into).collect());
    }
    assert!(imports["rules"].contains("container"));
    while let Some((leaf, _)) =
        imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)))
    {
        imports.remove(&leaf.clone());
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {imports:#?}");
}

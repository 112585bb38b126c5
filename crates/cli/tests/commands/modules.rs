use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

fn text_below(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_below(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path after `crate::`.
fn imported(text: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        path.trim().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect::<String>()
    };
    let names = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(first_name).collect(),
        None => vec![first_name(rest)],
    };
    text.split("crate::").skip(1).flat_map(names).collect()
}

#[test]
fn no_modules_import_each_other() {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let others = imported(&text_below(&path)).into_iter().filter(|other| other != name);
        imports.entry(name.into()).or_default().extend(others);
    }
    assert!(imports["install"].contains("engines"));
    while let Some((leaf, _)) =
        imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)))
    {
        imports.remove(&leaf.clone());
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {imports:#?}");
}

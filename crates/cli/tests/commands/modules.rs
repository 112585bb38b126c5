use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

#[rustfmt::skip]
const CRATES: [&str; 16] = [
    "agent", "cel", "cli", "console", "containers", "engines", "install", "kube", "linux", "manifest",
    "nri", "plugin", "review", "scan", "sources", "status",
];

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

/// The modules of a crate that are in a circle of imports, or import one.
fn in_circles(name: &str) -> BTreeMap<String, BTreeSet<String>> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in std::fs::read_dir(src).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let others = imported(&text_below(&path)).into_iter().filter(|other| other != name);
        imports.entry(name.into()).or_default().extend(others);
    }
    assert!(name != "install" || imports["doctor"].contains("coverage"));
    while let Some((leaf, _)) =
        imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)))
    {
        imports.remove(&leaf.clone());
    }
    imports
}

#[test]
fn no_modules_import_each_other() {
    for name in CRATES {
        let circles = in_circles(name);
        assert!(
            circles.is_empty(),
            "in {name}, these are in a circle, or import one: {circles:#?}"
        );
    }
}

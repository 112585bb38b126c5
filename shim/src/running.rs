//! Finds the spec of a container that runs already.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mountwarden_node::settings_file::Loaded;
use mountwarden_node::{Bundle, CONFIG_NAME, runtime};
use mountwarden_policy::Identity;

use crate::command_line::CommandLine;

/// A container that cannot be found is taken to have nothing, and to be no one's.
pub fn bundle(line: &CommandLine, node: &Loaded, id: &str) -> Result<Bundle> {
    if let Some(dir) = bundle_dir(line, id) {
        return Bundle::read(&dir, CONFIG_NAME.as_ref(), None, &node.settings);
    }
    let nothing = br#"{"root": {"path": ""}}"#.into();
    let bundle = Bundle::parse("/".into(), PathBuf::new(), nothing, None, &node.settings)?;
    Ok(Bundle { identity: Identity::Disputed, ..bundle })
}

fn bundle_dir(line: &CommandLine, id: &str) -> Option<PathBuf> {
    let state_dirs = runtime::state_dirs(line.value("root").map(Path::new), id);
    let recorded = state_dirs.iter().find_map(|dir| runtime::recorded(dir).ok()?);
    // For a runtime whose state we cannot read: containerd keeps the log in the bundle.
    let beside_log = || {
        Path::new(line.value("log")?).parent().filter(|dir| dir.ends_with(id)).map(Path::to_owned)
    };
    recorded.map(|container| container.bundle).or_else(beside_log)
}

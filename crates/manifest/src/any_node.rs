//! What holds on any node. The machine that runs `check` has no say.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mountwarden_policy::manifest::follow_system_links;
use mountwarden_policy::{Host, Labels, quoted};

pub struct AnyNode<'a> {
    pub now: i64,
    /// The Namespaces in the input.
    pub namespaces: &'a BTreeMap<String, Labels>,
}

impl Host for AnyNode<'_> {
    fn now(&self) -> i64 {
        self.now
    }

    fn resolve(&self, path: &Path) -> PathBuf {
        follow_system_links(path)
    }

    fn follow_system_links(&self, path: &Path) -> PathBuf {
        follow_system_links(path)
    }

    fn namespace_labels(&self, namespace: &str) -> Result<Labels, String> {
        let lack = || format!("the input lacks the Namespace {}", quoted(namespace));
        self.namespaces.get(namespace).cloned().ok_or_else(lack)
    }
}
